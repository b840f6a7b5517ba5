"""An ECG as spikes: one for each level that the signal crosses, up or down."""

from fractions import Fraction
from typing import Any

import numpy as np

from spikewright.ecg.live.frontend import checked_rate, one_lead
from spikewright.engine.jit import announcing_compilation, entry, inlined
from spikewright.errors import SpikewrightError, require_count

TICK_RATE = 125
MOST_CROSSINGS = 12
"""In one tick. Any more are sent in the next ticks."""
LEVELS_A_PEAK = 20

_FRACTION_BITS, _LARGEST_SAMPLE = 20, 2.0**25  # These keep the sums below within 63 bits.
_LARGEST_OFFSET = 2.0**41  # The limit above holds for a sample's distance from an offset, which may be this large.
_LARGEST_HELD = int(2 * _LARGEST_SAMPLE) << _FRACTION_BITS
_MOST_BEHIND = 4 * MOST_CROSSINGS  # levels; the rest of a larger jump is dropped
_PEAK_REACH = 3  # ticks
_BLOCK_TICKS, _BLOCKS = 2 * TICK_RATE, 15
_MOST_VOTES = 8

_STATE = np.dtype(
    [
        *((name, np.int64) for name in ("tick_length", "sample_length", "fixed_level", "levels_a_peak")),
        *((name, np.int64) for name in ("has_begun", "offset", "held", "filled", "area", "last_area", "ticks")),
        *((name, np.int64) for name in ("reference", "highest", "lowest", "blocks", "usual_height", "votes", "sign")),
        ("recent", np.int64, 8),
        ("heights", np.int64, _BLOCKS),
    ]
)


@inlined
def _follow_peaks(state: Any, value: int) -> None:
    """Keep up the usual height and direction of the sharpest peak in two seconds, which is a QRS complex."""
    tick = state.ticks
    state.recent[tick % 8] = value
    peak = state.recent[(tick - _PEAK_REACH) % 8] * 2 - value - state.recent[(tick - 2 * _PEAK_REACH) % 8]
    state.highest, state.lowest = max(state.highest, peak), min(state.lowest, peak)
    height, lean = max(state.highest, -state.lowest) // 2, np.sign(state.highest + state.lowest)
    state.ticks += 1
    if not state.blocks:
        state.usual_height, state.sign = height, lean
    if state.ticks % _BLOCK_TICKS == 0 and height:  # A flat line or a gap says nothing of either.
        state.heights[state.blocks % _BLOCKS] = height
        state.blocks += 1
        known = min(state.blocks, _BLOCKS)
        state.usual_height = _median(state.heights, known)
        state.votes = min(max(state.votes + lean, -_MOST_VOTES), _MOST_VOTES)
        if abs(state.votes) == _MOST_VOTES or state.blocks < _MOST_VOTES or not state.sign:
            state.sign = np.sign(state.votes) if state.votes else state.sign
        state.highest = state.lowest = 0


@inlined
def _median(values: np.ndarray, count: int) -> int:
    """Of the first `count`; the lower one of two. Sorting would take seconds to compile."""
    median = 0
    for candidate in values[:count]:
        below = 0
        for other in values[:count]:
            below += other < candidate
        if 2 * below < count:
            median = max(median, candidate)
    return median


@inlined
def _end_tick(state: Any) -> int:
    """The tick's signed number of crossings."""
    value = state.area + state.last_area  # The mean of 16 ms holds little of the mains' 50 or 60 Hz.
    state.last_area, state.area, state.filled = state.area, 0, 0
    level = state.fixed_level
    if not level:
        _follow_peaks(state, value)
        level = max(state.usual_height // state.levels_a_peak, 1)
    gap = value - state.reference
    behind, rest = divmod(abs(gap), level)
    crossings = min(behind, MOST_CROSSINGS)
    state.reference = value - np.sign(gap) * ((min(behind, _MOST_BEHIND) - crossings) * level + rest)
    return state.sign * np.sign(gap) * crossings


@inlined
def _shifted(total: int, shift: int, length: int) -> int:
    """An area of that length under samples from which `shift` is taken."""
    return min(max(total - shift * length, -_LARGEST_HELD * length), _LARGEST_HELD * length)


@inlined
def _move_offset(state: Any, whole: int) -> None:
    """Measure from the last sample, as this one is out of range. A jump that is still too large is dropped."""
    shift, length = state.held, state.tick_length
    state.area, state.last_area = _shifted(state.area, shift, state.filled), _shifted(state.last_area, shift, length)
    state.reference = _shifted(state.reference, shift, 2 * length)
    for index in range(len(state.recent)):
        state.recent[index] = _shifted(state.recent[index], shift, 2 * length)
    state.offset += shift
    if abs(whole - state.offset) > _LARGEST_HELD:
        state.offset = whole


@entry
def _encode(states: np.ndarray, samples: np.ndarray, crossings: np.ndarray) -> int:
    """Each sample holds until the next, and a tick adds up the area under them. Returns how many ticks ended."""
    state, count = states[0], 0
    for sample in samples:
        if np.isfinite(sample):
            whole = np.int64(np.rint(min(max(sample, -_LARGEST_OFFSET), _LARGEST_OFFSET) * 2**_FRACTION_BITS))
            if not state.has_begun:
                state.has_begun, state.offset = 1, whole
            if abs(whole - state.offset) > _LARGEST_HELD:
                _move_offset(state, whole)
            state.held = whole - state.offset
        left = state.sample_length
        while left:
            part = min(left, state.tick_length - state.filled)
            state.area += part * state.held
            state.filled += part
            left -= part
            if state.filled == state.tick_length:
                crossings[count] = _end_tick(state)
                count += 1
    return count


class LevelCrossingEncoder:
    """Samples of one lead in; for each tick of 8 ms, the number of levels crossed: positive upwards.

    Samples are rounded to 2**-20 of their unit, and the rest is integer, so chunking cannot matter.

    Args:
        fs: The sampling rate, from 100 to 8,000 Hz.
        level: The distance between levels, in the samples' unit. Without it the encoder follows the last 30 seconds:
            the usual QRS peak is `levels_a_peak` high and points up, so that gain and polarity do not matter.
    """

    def __init__(self, fs: float, level: float | None = None, *, levels_a_peak: int = LEVELS_A_PEAK) -> None:
        self.samples_a_tick = Fraction(checked_rate(fs) / TICK_RATE).limit_denominator(TICK_RATE)
        self._state = state = np.zeros(1, _STATE)
        state["tick_length"], state["sample_length"] = self.samples_a_tick.as_integer_ratio()
        state["levels_a_peak"] = require_count("levels_a_peak", levels_a_peak, 1000)
        if level is not None:
            if not 2.0**-_FRACTION_BITS <= level <= _LARGEST_SAMPLE:
                raise SpikewrightError(f"the level must be from 1e-06 to {_LARGEST_SAMPLE:,.0f}, not {level!r}")
            state["fixed_level"], state["sign"] = round(level * 2**_FRACTION_BITS) * 2 * state["tick_length"], 1
        with announcing_compilation("the level-crossing encoder"):
            self.push(np.zeros(0))

    def push(self, samples: Any) -> np.ndarray:
        """The crossings of the ticks that these samples complete, as int8. NaN marks a missing sample."""
        samples = np.require(one_lead(samples), np.float64, ["C", "A", "W", "E"])
        crossings = np.empty(int(len(samples) / self.samples_a_tick) + 1, np.int8)
        return crossings[: _encode(self._state, samples, crossings)]

    def ticks_of(self, samples: np.ndarray) -> np.ndarray:
        """The ticks in which these samples begin, both counted from zero."""
        return samples.astype(np.int64) * self.samples_a_tick.denominator // self.samples_a_tick.numerator
