"""All that the front end remembers, as one record of fixed size. Time is in ticks of the internal rate."""

import numpy as np

RATE = 160
RING = 1024
"""Ticks of history; tick n lies at n & (RING - 1)."""
POWER_RING = 512
"""The same for the slopes' power, which is not needed once a candidate has been described."""
STRIDE = 16
"""Ticks that are filtered together."""
RAW_SAMPLES = 256
WAVE_SAMPLES, P_SAMPLES = 64, 16
WINDOW, COARSE = 512, 4
"""Ticks that the rhythm network sees at once, and how many of them make one point for its autocorrelations."""
QUEUE, RECENT, INTERVALS, SHAPES, BLOCKS, HABITS = 16, 8, 32, 8, 4, 24
REASONS = ("gap", "flat", "clipping", "noise", "not-ecg")
GAP, FLAT, CLIPPING, NOISE, NOT_ECG = range(5)
NEVER, ENDLESS = -100 * RATE, 1 << 62
FIRST_INTERVAL = 0.8
"""The seconds between beats, until some have been measured."""
FRACTION_BITS = 48
"""Binary places of a position between two samples."""

FEATURE_GROUPS = {"wave": WAVE_SAMPLES, "difference": WAVE_SAMPLES, "timing": 26, "context": 38, "history": 32}
"""The parts of a beat's row of features, in order, with their sizes."""
FEATURES, WINDOW_FEATURES = sum(FEATURE_GROUPS.values()), 80


def ticks(seconds: float) -> int:
    return round(seconds * RATE)


CANDIDATE, ODD_WINDOW, PLAIN_WINDOW, FAULT = range(4)
FINDING = np.dtype(
    [
        ("kind", "i8"),  # A candidate beat and an odd window each come with a row of features.
        ("start", "i8"),  # of a fault; of the quiet before a candidate; of a window
        ("end", "i8"),  # of a fault; a candidate's tick; of a window
        ("reason", "i8"),  # of a fault
        ("settled", "i8"),  # of a window: no candidate of any size before this tick is still to come
        ("peak", "f4"),  # of a candidate, in ticks from `end`
        ("width", "f4"),  # of a candidate
        ("strength", "f4"),  # a candidate's height as a share of the person's usual one
        ("distance", "f4"),  # of a candidate's shape from the usual one
        ("is_swinging", "?"),  # a window whose baseline moves by more than the height of a beat
        ("is_humming", "?"),  # a window whose last raw samples span that height more than usual
        ("is_busy", "?"),  # a candidate with no quiet moment after it
        ("is_irregular", "?"),  # a candidate in a rhythm that could be atrial fibrillation
        ("is_steady", "?"),  # a candidate of the usual shape, on time in a rhythm that has long been regular
        ("is_spike", "?"),  # a candidate far sharper than any QRS
        ("is_clipped", "?"),  # a candidate
        ("is_cut", "?"),  # a candidate that the recording ends inside
        ("is_railed", "?"),  # a flat line far from where the signal was
    ],
    align=True,
)
"""What the front end reports, in the order in which it finds out."""

STATE = np.dtype(
    [
        # Input
        ("fs", "f4"),
        ("period_samples", "i8"),  # take exactly as long as `period_ticks`
        ("period_ticks", "i8"),
        ("samples", "i8"),
        ("group", "i4"),  # samples that are summed into one of `raw`
        ("group_sum", "f4"),
        ("group_count", "i4"),
        ("raw", "f4", RAW_SAMPLES),
        ("raw_count", "i4"),
        ("raw_span", "i4"),  # how many of `raw` are kept for one tick; the filter takes the last of them
        ("raw_step", "i8"),  # from one tick to the next, with FRACTION_BITS
        ("raw_fraction", "i8"),  # by which the next tick lies past a sample
        ("held", "f4"),
        ("end_tick", "i8"),  # of the recording, once it has ended
        ("end_offset", "f4"),  # the share of a tick that it lasted longer
        # Filters
        ("tick", "i8"),
        ("high_pass", "f4", 2),  # its last two outputs
        ("smooth", "f4", RING),  # before the high-pass
        ("wave", "f4", RING),
        ("power", "f4", POWER_RING),
        ("stride", "i4"),
        ("stride_wave", "f4", 2 * STRIDE),
        ("stride_power", "f4", 2 * STRIDE),
        ("envelope", "f4", RING),
        # Quality
        ("run", "i8"),  # how many times the latest sample has been repeated
        ("shortest_clipping", "i4"),  # the least such run that can be a fault
        ("highest", "f4", 2),
        ("lowest", "f4", 2),
        ("before_run", "f4", 2),  # Repeated values go to the second place, which saves a branch for each sample.
        ("is_railed", "?"),
        ("step", "f4"),  # of the converter, or 0 while none has shown
        ("is_coarse", "?"),  # The level run may be a baseline that moves by less than a step.
        ("gap_first", "i8"),  # samples
        ("gap_end", "i8"),
        ("marked_first", "i8"),  # samples: the start of the latest fault, and where its last tick ends
        ("marked_until", "i8"),
        ("floors", "f4", BLOCKS),
        ("peaks", "f4", BLOCKS),
        ("floor", "f4"),
        ("is_busy", "?"),
        ("last_busy", "i8"),
        ("fault_start", "i8"),
        ("fault_end", "i8"),
        ("fault_reason", "i8"),
        ("earlier_fault_end", "i8"),
        ("blind_end", "i8"),  # of the last fault that was more than clipping
        ("has_new_fault", "?"),
        # Detection: the peak being watched, the best one passed over, and candidates found but not yet released.
        ("peak_tick", "i8"),
        ("peak_height", "f4"),
        ("spare_tick", "i8"),
        ("spare_height", "f4"),
        ("noise_height", "f4"),
        ("level", "f4"),
        ("usual_interval", "f4"),
        ("found", "i8"),
        ("released", "i8"),
        ("beat_ticks", "i8", QUEUE),
        ("beat_offsets", "f4", QUEUE),  # ticks from those to the centre of the slopes' power
        ("beat_heights", "f4", QUEUE),
        ("beat_sharpness", "f4", QUEUE),
        # The recent beats
        ("beats", "i8"),
        ("last_tick", "i8"),
        ("last_offset", "f4"),
        ("last_height", "f4"),
        ("last_sharpness", "f4"),
        ("height_count", "i8"),
        ("heights", "f4", RECENT),
        ("sorted_heights", "f4", RECENT),
        ("interval_count", "i8"),
        ("intervals", "f4", INTERVALS),
        ("sorted_intervals", "f4", INTERVALS),
        ("long_interval", "f4"),
        ("skipped_interval", "f4"),
        ("last_unlikeness", "f4"),
        ("usual_unlikeness", "f4"),
        ("usual_p_unlikeness", "f4"),
        ("recent_unlikeness", "f4"),
        ("recent_change", "f4"),
        ("recent_width", "f4"),
        ("odd_share", "f4"),
        ("last_odd", "i8"),
        ("shapes", "f4", (SHAPES, WAVE_SAMPLES)),
        ("shape_counts", "f4", SHAPES),
        ("shape_timings", "f4", SHAPES),
        ("usual", "i8"),
        ("beat_wave", "f4", WAVE_SAMPLES),
        ("last_wave", "f4", WAVE_SAMPLES),
        ("next_wave", "f4", WAVE_SAMPLES),
        # The person: slow means over their usual beats, which a ventricular rhythm or noise does not move.
        ("own_count", "i8"),
        ("own_height", "f4"),
        ("own_sharpness", "f4"),
        ("own_width", "f4"),
        ("own_interval", "f4"),
        ("own_size", "f4"),
        ("usual_hum", "f4"),
        # The atria: P waves, and the intervals between usual beats.
        ("p_wave", "f4", P_SAMPLES),
        ("last_p_wave", "f4", P_SAMPLES),
        ("mean_p_wave", "f4", P_SAMPLES),
        ("late_p_wave", "f4", P_SAMPLES),
        ("late_count", "i8"),
        ("was_usual", "?"),
        ("conducted_count", "i8"),
        ("conducted", "f4", INTERVALS),
        ("habits", "f4", HABITS),
        # Room for a window's features
        ("window", "f4", WINDOW + 4),
        ("coarse", "f4", 2 * WINDOW // COARSE),
        ("correlations", "f4", WINDOW // COARSE // 2),
        # How much of the output arrays one call has filled.
        ("findings_out", "i4"),
        ("beats_out", "i4"),
        ("windows_out", "i4"),
    ],
    align=True,
)
