"""Describing a beat against the person's own: their usual beat's shape, and their rhythm.

Beats are sorted into a few running shapes. The usual one is the most frequent, counting early beats less, so
that it stays the normal beat even in bigeminy. It also sets the polarity and the scale.
"""

from typing import Any

import numpy as np

from spikewright.ecg.live.state import INTERVALS, RATE, RECENT, RING, SHAPES, WAVE_SAMPLES
from spikewright.engine.jit import called, inlined

_PLACES = np.linspace(-1, 1.1, WAVE_SAMPLES)
WAVE_TIMES = (0.2 * _PLACES + 0.14 * _PLACES**3) * RATE
"""Ticks from the beat: 0.34 s before it to 0.41 s after, densest in the QRS."""
_QRS_FIRST, _QRS_END = np.searchsorted(WAVE_TIMES, [-0.09 * RATE, 0.11 * RATE]).tolist()
_P_FIRST, _P_END = np.searchsorted(WAVE_TIMES, [-0.27 * RATE, -0.08 * RATE]).tolist()
_SAME_SHAPE = 0.12
_SHAPE_MEMORY = 0.995
_SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.2, 3.0
_LEVEL_QUANTILE = 0.32  # low, so that tall ectopic beats do not hide the normal ones


@inlined
def _sample(s: Any, time: float) -> float:
    tick = int(np.floor(time))
    before = s.wave[tick & RING - 1]
    return before + (time - tick) * (s.wave[(tick + 1) & RING - 1] - before)


@inlined
def _compressed(value: float) -> float:
    """Steep near zero, so that a P wave is not lost beside a QRS twenty times its size."""
    return 4 * value / np.sqrt(1 + 12 * abs(value)) if abs(value) < 12 else np.sign(value) * 4


@called
def _cut(s: Any, time: float) -> None:
    mean = 0.0
    for index in range(WAVE_SAMPLES):
        s.beat_wave[index] = _sample(s, time + WAVE_TIMES[index])
        mean += s.beat_wave[index] / WAVE_SAMPLES
    for index in range(WAVE_SAMPLES):
        s.beat_wave[index] -= mean


@called
def _unlikeness(s: Any, shape: int, first: int, end: int) -> float:
    """From 0 for the same wave over this stretch, whatever its baseline, through 1 for unrelated ones, to 2."""
    mine = theirs = squares = differences = 0.0
    for index in range(first, end):
        a, b = s.beat_wave[index], s.shapes[shape, index]
        mine, theirs, squares, differences = mine + a, theirs + b, squares + a * a + b * b, differences + (a - b) ** 2
    count = end - first
    return (differences - (mine - theirs) ** 2 / count) / (squares - (mine**2 + theirs**2) / count + 1e-30)


@called
def _quantile(s: Any, values: np.ndarray, count: int, share: float) -> float:
    """Of the first `count` values."""
    for index in range(count):
        value, place = values[index], index
        while place and s.scratch[place - 1] > value:
            s.scratch[place] = s.scratch[place - 1]
            place -= 1
        s.scratch[place] = value
    return s.scratch[int(share * (count - 1) + 0.5)]


@inlined
def _interval(s: Any, back: int) -> float:
    """The latest RR interval is 0; where the history is shorter, its oldest stands in."""
    return s.intervals[(s.interval_count - 1 - min(back, s.interval_count - 1)) % INTERVALS]


@inlined
def _mean_interval(s: Any, count: int) -> float:
    total, count = 0.0, min(count, s.interval_count)
    for back in range(count):
        total += _interval(s, back)
    return total / count


@called
def _sort_into_shapes(s: Any, timing: float) -> tuple[int, int]:
    """The beat's own shape, and the usual one."""
    own, rarest = -1, 0
    for shape in range(SHAPES):
        s.shape_counts[shape] *= _SHAPE_MEMORY
        rarest = shape if s.shape_counts[shape] < s.shape_counts[rarest] else rarest
        unlikeness = _unlikeness(s, shape, _QRS_FIRST, _QRS_END) if s.shape_counts[shape] else np.inf
        # Of two shapes that both fit, the more frequent takes the beat, so that twins do not share them.
        if unlikeness < _SAME_SHAPE and (own < 0 or s.shape_counts[shape] > s.shape_counts[own]):
            own = shape
    if own < 0:
        own, s.shape_counts[rarest] = rarest, 0
    s.shape_counts[own] += 1
    share = np.float32(1 / min(s.shape_counts[own], 16))
    for index in range(WAVE_SAMPLES):
        s.shapes[own, index] += share * (s.beat_wave[index] - s.shapes[own, index])
    s.shape_timings[own] += (timing - s.shape_timings[own]) / min(s.shape_counts[own], 32)
    usual, best = own, 0.0
    for shape in range(SHAPES):
        standing = s.shape_counts[shape] * np.exp(4 * min(s.shape_timings[shape], 0.05))
        if standing > best:
            usual, best = shape, standing
    return own, usual


@called
def describe(s: Any, time: float, height: float, before: float, after: float, features: np.ndarray) -> None:
    """Write a beat's features and learn from it. Intervals are in seconds, and 0 where they are unknown."""
    s.heights[s.beats % RECENT] = height
    s.beats += 1
    s.level = _quantile(s, s.heights, min(s.beats, RECENT), _LEVEL_QUANTILE)
    if before or not s.interval_count:
        s.intervals[s.interval_count % INTERVALS] = min(
            max(before or after or 0.8, _SHORTEST_INTERVAL), LONGEST_INTERVAL
        )
        s.interval_count += 1
        s.long_interval += (_interval(s, 0) - s.long_interval) / min(s.interval_count, 256)
    known = min(s.interval_count, INTERVALS)
    median, long = _quantile(s, s.intervals, known, 0.5), s.scratch[int(0.85 * (known - 1) + 0.5)]
    short, near, mean = s.scratch[int(0.15 * (known - 1) + 0.5)], _mean_interval(s, 8), _mean_interval(s, INTERVALS)
    s.usual_interval = min(median, near)
    before, after = _interval(s, 0) if before else median, after or median
    regular = change = repeats = near_median = near_this = 0.0
    for back in range(known - 1):
        step = abs(_interval(s, back) - _interval(s, back + 1)) / median
        regular, change = regular + (step < 0.06), change + min(step, 0.5)
        # Ectopic beats disturb a rhythm in patterns; fibrillation has none.
        repeats += abs(_interval(s, back) - _interval(s, back + 2)) < 0.05 * median
        near_median += abs(_interval(s, back + 1) - median) < 0.05 * median
        near_this += abs(_interval(s, back + 1) - before) < 0.05 * before

    _cut(s, time)
    own, usual = _sort_into_shapes(s, np.log(before / mean))
    template, scale, skew = s.shapes[usual], 1e-30, 0.0
    for index in range(_QRS_FIRST, _QRS_END):
        scale, skew = scale + template[index] ** 2, skew + np.float64(template[index]) ** 3
    gain = (1 if skew >= 0 else -1) / np.sqrt(scale / (_QRS_END - _QRS_FIRST)) / 2
    for index in range(WAVE_SAMPLES):
        features[index] = _compressed(s.beat_wave[index] * gain)
        features[WAVE_SAMPLES + index] = _compressed((s.beat_wave[index] - template[index]) * gain)

    unlikeness = np.sqrt(max(_unlikeness(s, usual, _QRS_FIRST, _QRS_END), 0))
    p_unlikeness = np.sqrt(max(_unlikeness(s, usual, _P_FIRST, _P_END), 0))
    p_wave = template[_P_FIRST:_P_END]
    rhythm = (
        *((repeats + 1) / (known + 1), (near_median + 1) / (known + 1), near_this / known, np.log(after / before)),
        *(s.usual_p_unlikeness, _compressed((p_wave.max() - p_wave.min()) * abs(gain))),
        *(np.log(before / mean), np.log(before / near), np.log(before / median), np.log(before / long)),
        *(np.log(before / short), np.log(before / s.long_interval), np.log(before / _interval(s, 1))),
        *(np.log(_interval(s, 1) / median), np.log(_interval(s, 2) / median), np.log(after / median), np.log(median)),
        *((regular + 2) / (known + 2), 4 * change / (known + 2)),
        *(unlikeness, s.last_unlikeness, s.usual_unlikeness, p_unlikeness),
        *(s.shape_counts[own] / s.shape_counts.sum(), s.shape_timings[own] - s.shape_timings[usual]),
        np.log(height / s.level),
    )
    for index, value in enumerate(rhythm):
        features[2 * WAVE_SAMPLES + index] = min(max(value, -2), 2)
    s.last_unlikeness = unlikeness
    if own == usual and before > 0.9 * median:
        s.usual_p_unlikeness += (p_unlikeness - s.usual_p_unlikeness) / min(s.beats, 12)
    s.usual_unlikeness += (min(unlikeness, 0.5) - s.usual_unlikeness) / min(s.beats, 32)
