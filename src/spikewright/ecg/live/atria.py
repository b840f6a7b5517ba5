"""The feature group "history": how regular the conducted beats have been, and whether P waves come before them."""

from typing import Any

import numpy as np

from spikewright.ecg.live.maths import TINY, bounded, dot, log_ratio, quantile
from spikewright.ecg.live.state import HABITS, INTERVALS, P_SAMPLES, RATE, RING
from spikewright.engine.portable import called, inlined

_P_START, _P_STEP = -0.255 * RATE, 2  # ticks: up to 0.06 s before the beat
_RAMP = (np.linspace(-1, 1, P_SAMPLES) / np.linalg.norm(np.linspace(-1, 1, P_SAMPLES))).astype(np.float32)
_MEMORY, _SHORT_MEMORY = 20, 6  # beats
_COMPARED = 16
_LONG_QUANTILE, _NEARLY_LONG = 0.8, 0.95  # A beat is late from this share of that quantile of the intervals.
_STEADY = 0.75  # the steadiness of intervals that differ by a twentieth
_STEADINESS, _RECENT_STEADINESS = 2, 19  # places in `habits`


@called
def _cut_p_wave(s: Any, beat_tick: int, offset: float, size: float) -> None:
    """Less its mean and slope, which belong to the baseline and the T wave before."""
    tick, mean, gain = beat_tick + int(offset + _P_START + RING + 0.5), 0.0, 1 / size
    for index in range(P_SAMPLES):
        place = tick + _P_STEP * index
        s.p_wave[index] = (s.wave[place & RING - 1] + s.wave[(place + 1) & RING - 1]) * gain
        mean += s.p_wave[index] / P_SAMPLES
    slope = dot(s.p_wave, 0, _RAMP, P_SAMPLES)
    for index in range(P_SAMPLES):
        s.p_wave[index] -= mean + slope * _RAMP[index]


@inlined
def _power(wave: np.ndarray) -> float:
    return dot(wave, 0, wave, P_SAMPLES) + TINY


@called
def _cosine(one: np.ndarray, other: np.ndarray) -> float:
    return dot(one, 0, other, P_SAMPLES) / (np.sqrt(_power(one)) * np.sqrt(_power(other)))


@inlined
def _conducted(s: Any, back: int) -> float:
    """The logarithm of an interval between two usual beats; the latest is 0."""
    return s.conducted[(s.conducted_count - 1 - min(back, s.conducted_count - 1)) & INTERVALS - 1]


@inlined
def _nearness(difference: float, reach: float) -> float:
    """1 for no difference, a half at `reach`, and 0 from twice that."""
    return max(1 - abs(difference) * (0.5 / reach), 0.0)


@called
def _learn_habits(s: Any, interval: float, p_likeness: float, p_steadiness: float) -> None:
    s.conducted[s.conducted_count & INTERVALS - 1] = log_ratio(interval, 0.8)
    s.conducted_count += 1
    if s.conducted_count < 2:
        return
    this, last, second, third = _conducted(s, 0), _conducted(s, 1), _conducted(s, 2), _conducted(s, 3)
    step, earlier_step, compared = this - last, last - second, min(s.conducted_count - 1, _COMPARED)
    close = near = twin = 0.0
    for back in range(1, compared + 1):
        difference, other_step = this - _conducted(s, back), _conducted(s, back) - _conducted(s, back + 1)
        close, near = close + _nearness(difference, 0.02), near + _nearness(difference, 0.06)
        twin = max(twin, _nearness(abs(difference) + abs(step - other_step), 0.04))  # The same two intervals again.
    slow = (
        _nearness(step, 0.015),
        _nearness(step, 0.04),
        _nearness(step, 0.1),
        _nearness(step, 0.25),
        twin,
        _nearness(this - second, 0.025),
        _nearness(this - second, 0.08),
        _nearness(this - third, 0.025),
        _nearness(this - third, 0.08),
        _nearness(step - earlier_step, 0.05),
        1.0 * (step * earlier_step > 0),
        2 * close / compared,
        near / compared,
        this,
        1.0 * (step > 0),
        p_likeness,
        p_steadiness,
        0.25 * bounded(0.5 * log_ratio(_power(s.p_wave), 0.2)),
    )
    for index, value in enumerate(slow):
        s.habits[index] += (value - s.habits[index]) / min(s.conducted_count - 1, _MEMORY)
    for index, value in enumerate((slow[0], slow[2], twin, slow[11], p_likeness, p_steadiness)):
        place = len(slow) + index
        s.habits[place] += (value - s.habits[place]) / min(s.conducted_count - 1, _SHORT_MEMORY)


@called
def describe_atria(
    s: Any, slot: int, interval: float, size: float, is_usual: bool, is_between: bool, features: np.ndarray
) -> None:
    """`interval` is 0 where it is unknown, and `size` is that of the usual QRS."""
    _cut_p_wave(s, s.beat_ticks[slot], s.beat_offsets[slot], size)
    likeness, steadiness = _cosine(s.p_wave, s.mean_p_wave), _cosine(s.p_wave, s.last_p_wave)
    # Where early beats outnumber the others, the P wave of the late ones is still the sinus node's.
    late_likeness, late_agreement = _cosine(s.p_wave, s.late_p_wave), _cosine(s.mean_p_wave, s.late_p_wave)
    if is_usual:
        if interval and s.was_usual:
            _learn_habits(s, interval, likeness, steadiness)
        is_late = interval >= _NEARLY_LONG * quantile(s.sorted_intervals, s.interval_count, _LONG_QUANTILE)
        s.late_count += is_late
        share = 1 / min(s.conducted_count + 1, 12)
        late_share = 1 / min(s.late_count, 8) if is_late else 0.0
        for index in range(P_SAMPLES):
            s.mean_p_wave[index] += share * (s.p_wave[index] - s.mean_p_wave[index])
            s.late_p_wave[index] += late_share * (s.p_wave[index] - s.late_p_wave[index])
            s.last_p_wave[index] = s.p_wave[index]
    s.was_usual = is_usual or (is_between and s.was_usual)
    for index in range(HABITS):
        features[index] = bounded(2 * s.habits[index] - 0.5)
    mean_power = _power(s.mean_p_wave)
    figures = (
        likeness,
        steadiness,
        late_likeness,
        late_agreement,
        4 / (s.conducted_count + 3),
        0.5 * log_ratio(mean_power, 0.1),
        0.5 * log_ratio(_power(s.p_wave), mean_power),
        0.5 * log_ratio(_power(s.late_p_wave), mean_power),
    )
    for index, value in enumerate(figures):
        features[HABITS + index] = bounded(value)


@inlined
def is_irregular(s: Any) -> bool:
    """False where intervals have differed from one to the next by less than a twentieth, lately and for long."""
    return min(s.habits[_STEADINESS], s.habits[_RECENT_STEADINESS]) < _STEADY
