"""All that the front end remembers, as one record of fixed size. Time is in ticks of the internal rate."""

import numpy as np

RATE = 160
RING = 1024
"""Ticks of history; tick n lies at n & (RING - 1)."""
RAW_RING = 128
WAVE_SAMPLES, RHYTHM_FEATURES = 64, 26
FEATURES = 2 * WAVE_SAMPLES + RHYTHM_FEATURES
QUEUE, RECENT, INTERVALS, SHAPES, BLOCKS = 16, 8, 32, 8, 4
REASONS = ("gap", "flat", "clipping", "noise")
GAP, FLAT, CLIPPING, NOISE = range(4)


def ticks(seconds: float) -> int:
    return round(seconds * RATE)


STATE = np.dtype(
    [
        # Input. `raw` holds each sample twice, so that any stretch of it is contiguous.
        ("fs", "f8"),
        ("samples", "i8"),
        ("group", "i8"),  # samples that are averaged into one of `raw`
        ("group_sum", "f8"),
        ("groups", "i8"),
        ("raw", "f4", 2 * RAW_RING),
        ("offset", "f8"),
        ("held", "f8"),
        ("has_signal", "?"),
        # Filters
        ("tick", "i8"),
        ("high_pass", "f8", 2),
        ("wave", "f4", RING),
        ("power", "f4", 2 * RING),
        ("envelope", "f4", RING),
        # Quality
        ("run", "i8"),
        ("run_entry", "f8"),
        ("highest", "f8", 2),
        ("lowest", "f8", 2),
        ("floors", "f4", BLOCKS),
        ("peaks", "f4", BLOCKS),
        ("is_noisy", "?"),
        ("span_start", "i8"),
        ("span_end", "i8"),
        ("span_reason", "i8"),
        ("closed_end", "i8"),
        # Detection: the peak being watched, the best one passed over, and beats found but not yet released.
        ("peak_tick", "i8"),
        ("peak_height", "f8"),
        ("spare_tick", "i8"),
        ("spare_height", "f8"),
        ("noise_height", "f8"),
        ("level", "f8"),
        ("usual_interval", "f8"),
        ("found", "i8"),
        ("released", "i8"),
        ("beat_ticks", "i8", QUEUE),
        ("beat_times", "f8", QUEUE),
        ("beat_heights", "f8", QUEUE),
        # The person: what their readable beats have been like.
        ("beats", "i8"),
        ("last_time", "f8"),
        ("heights", "f8", RECENT),
        ("interval_count", "i8"),
        ("intervals", "f8", INTERVALS),
        ("long_interval", "f8"),
        ("last_unlikeness", "f8"),
        ("usual_unlikeness", "f8"),
        ("usual_p_unlikeness", "f8"),
        ("shapes", "f4", (SHAPES, WAVE_SAMPLES)),
        ("shape_counts", "f8", SHAPES),
        ("shape_timings", "f8", SHAPES),
        ("scratch", "f8", INTERVALS),
        ("beat_wave", "f4", WAVE_SAMPLES),
        # How much of the output arrays one call has filled.
        ("beats_out", "i8"),
        ("spans_out", "i8"),
    ],
    align=True,
)
