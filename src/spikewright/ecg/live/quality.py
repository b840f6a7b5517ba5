"""Finding spans that cannot be read: gaps, flat lines, clipping and noise."""

from typing import Any

import numpy as np

from spikewright.ecg.live.state import BLOCKS, CLIPPING, FLAT, GAP, NOISE, RATE, RING, ticks
from spikewright.engine.jit import called, inlined

BLOCK = ticks(0.2)
_GUARD = ticks(0.25)  # The step into or out of a fault looks like a beat.
_JOIN, _PAST_PEAK = ticks(1.5), ticks(0.1)
_FLAT_SECONDS, _CLIPPED_SECONDS = 0.5, 0.02
_CLIPPED_SLOPE = 2.0  # ranges a second
# The envelope's floor as a share of its peaks; as a share of the usual beat, unless the peaks grew with it.
_TURNS_NOISY, _STAYS_NOISY = 0.24, 0.14
_DROWNED, _NOT_JUST_TALL = 0.35, 0.16
_SILENCE = ticks(4)


@called
def mark_unreadable(s: Any, start: int, end: int, reason: int, spans: np.ndarray) -> None:
    """Spans that nearly touch become one, under the first one's reason. None covers a beat that is out already."""
    after_beats = int(s.last_time) + _PAST_PEAK if s.beats else 0
    if s.span_end and start > s.span_end + _JOIN:
        close_span(s, spans)
    elif s.span_end and s.beats and s.last_time >= s.span_end:
        close_span(s, spans)
        start = after_beats
    if not s.span_end:
        s.span_start, s.span_reason = max(start, s.closed_end, after_beats), reason
    s.span_end = max(s.span_end, end, s.span_start + 1)


@called
def close_span(s: Any, spans: np.ndarray) -> None:
    spans[s.spans_out, 0], spans[s.spans_out, 1], spans[s.spans_out, 2] = s.span_start, s.span_end, s.span_reason
    s.spans_out += 1
    s.closed_end, s.span_end = s.span_end, 0


@inlined
def is_readable(s: Any, tick: int) -> bool:
    return tick >= s.closed_end and not s.span_start <= tick < s.span_end


@inlined
def checked_sample(s: Any, value: float, spans: np.ndarray) -> float:
    """Watch one raw sample, and return it or, in a gap, the last good one."""
    if not abs(value) < 1e15:
        now = int(s.samples * RATE / s.fs)
        mark_unreadable(s, now - _GUARD, now + _GUARD, GAP, spans)
        return s.held
    if not s.has_signal:
        s.has_signal, s.offset, s.held = True, value, value
        s.highest[0] = s.highest[1] = s.lowest[0] = s.lowest[1] = value
    same = value == s.held
    s.run, s.run_entry = (s.run + 1) * same, s.run_entry if same else value - s.held
    s.held, s.highest[0], s.lowest[0] = value, max(s.highest[0], value), min(s.lowest[0], value)
    if s.run >= max(_CLIPPED_SECONDS * s.fs, 3):
        # A true peak is rounded. A clipped one is entered steeply and then stays level at the extreme.
        highest, lowest = max(s.highest[0], s.highest[1]), min(s.lowest[0], s.lowest[1])
        is_clipped = (value >= highest or value <= lowest) and abs(s.run_entry) * s.fs > _CLIPPED_SLOPE * (
            highest - lowest
        )
        is_flat = s.run >= _FLAT_SECONDS * s.fs
        if is_flat or is_clipped:
            start, now = int((s.samples - s.run) * RATE / s.fs), int(s.samples * RATE / s.fs)
            mark_unreadable(s, start - _GUARD, now + _GUARD, FLAT if is_flat else CLIPPING, spans)
    return value


@called
def check_block(s: Any, now: int, last_beat: int, level: float, spans: np.ndarray) -> None:
    """A heart leaves quiet moments between its beats. Noise leaves none: the envelope's floor nears its peaks."""
    floor, peak, block = np.float32(np.inf), np.float32(0), now // BLOCK
    for tick in range(now - BLOCK + 1, now + 1):
        floor, peak = min(floor, s.envelope[tick & RING - 1]), max(peak, s.envelope[tick & RING - 1])
    s.floors[block % BLOCKS], s.peaks[block % BLOCKS] = floor, peak
    floors, peaks = 0.0, 0.0
    for index in range(BLOCKS):
        floors, peaks = floors + s.floors[index] / BLOCKS, max(peaks, s.peaks[index])
    if block >= BLOCKS:
        is_even = floors > (_STAYS_NOISY if s.is_noisy else _TURNS_NOISY) * max(peaks, level)
        s.is_noisy = is_even or (level > 0 and floors > _DROWNED * level and floors > _NOT_JUST_TALL * peaks)
    if s.is_noisy:
        mark_unreadable(s, now - BLOCKS * BLOCK, now + BLOCK, NOISE, spans)
    elif now - max(last_beat, 0) > _SILENCE:
        mark_unreadable(s, last_beat + 2 * _GUARD if last_beat > 0 else 0, now - 2 * _GUARD, FLAT, spans)
    elif s.span_end and now > s.span_end + _JOIN + BLOCKS * BLOCK:
        close_span(s, spans)
    if block % 10 == 0:  # Extremes are those of the last two to four seconds.
        s.highest[1], s.lowest[1], s.highest[0], s.lowest[0] = s.highest[0], s.lowest[0], s.held, s.held
