"""Faults that the samples show by themselves: gaps, flat lines and clipping. Noise is the rhythm network's to find."""

from typing import Any

import numpy as np

from spikewright.ecg.live.clock import first_sample_of, tick_at
from spikewright.ecg.live.state import BLOCKS, CLIPPING, FLAT, GAP, RATE, RING, ticks
from spikewright.engine.portable import called, inlined

BLOCK = ticks(0.2)
GUARD = ticks(0.25)  # The step into or out of a fault looks like a beat.
JOIN = ticks(1.5)
CLIPPED_SECONDS, _FLAT_SECONDS, _COARSE_FLAT_SECONDS = 0.02, 0.5, 2.0
_BRIDGED_SECONDS, _LOSSY_SECONDS = 0.01, 10
_FEWEST_STEPS, _COARSE_STEPS = 8, 80  # of the converter, over the range of the signal
_ONE_STEP = 1.5  # steps of the converter, below which a change is a single one
_RAILED, _STAYS_RAILED_SECONDS = 0.25, 0.1  # The first is a share of the earlier range, by which a line lies beyond it.
_EXTREME_BLOCKS = 10
_CLIPPED_SLOPE = 2.0  # ranges a second
# The envelope's floor as a share of its peaks; as a share of the usual beat, unless the peaks grew with it.
_TURNS_BUSY, _STAYS_BUSY = 0.24, 0.14
_DROWNED, _NOT_JUST_TALL = 0.35, 0.16


@inlined
def _mark_fault(s: Any, first_sample: int, sample: int, reason: int) -> None:
    # A microcontroller divides 64-bit numbers slowly, so a fault that goes on is measured once a tick.
    if first_sample != s.marked_first or sample >= s.marked_until:
        start, tick = tick_at(s, first_sample) - GUARD, tick_at(s, sample)
        if start > s.fault_end + JOIN:
            s.earlier_fault_end, s.fault_start = s.fault_end, start
        s.fault_end, s.marked_first, s.marked_until = tick + GUARD, first_sample, first_sample_of(s, tick + 1)
    s.fault_reason, s.has_new_fault = reason, True
    s.blind_end = s.blind_end if reason == CLIPPING else s.fault_end


@inlined
def is_in_fault(s: Any, tick: int) -> bool:
    return tick < s.earlier_fault_end or s.fault_start <= tick < s.fault_end


@called
def mark_gap(s: Any, sample: int) -> None:
    """A link that keeps dropping samples would hide everything, so there the last value may stand in for a moment."""
    is_lossy = s.gap_end > 0 and sample - s.gap_end < _LOSSY_SECONDS * s.fs
    s.gap_first, s.gap_end = s.gap_first if sample == s.gap_end else sample, sample + 1
    if not is_lossy or sample - s.gap_first >= max(int(_BRIDGED_SECONDS * s.fs), 1):
        _mark_fault(s, s.gap_first, sample, GAP)


@called
def check_level_run(s: Any, sample: int, run: int, value: float, entry: float) -> None:
    """For a value that has come `run` more times, after a step of `entry`."""
    if sample < s.marked_until and sample - run == s.marked_first and s.fault_reason == FLAT:
        return  # This line is already marked up to the end of this tick.
    highest, lowest = max(s.highest[0], s.highest[1]), min(s.lowest[0], s.lowest[1])
    # A true peak is rounded. A clipped one is entered steeply and then stays level at the extreme.
    is_extreme, size, entry = value >= highest or value <= lowest, highest - lowest, abs(entry)
    if not is_extreme and 0 < entry < (s.step or size / _FEWEST_STEPS):
        s.step = entry
    # On a coarse converter any slow wave is a staircase, which is entered by one step.
    is_stair = entry < _ONE_STEP * s.step
    is_clipped = is_extreme and not is_stair and entry * s.fs > _CLIPPED_SLOPE * size
    if run * RATE <= BLOCK * s.fs:  # Later, the extremes are those of the level line itself.
        beyond = max(value - s.highest[1], s.lowest[1] - value)
        s.is_railed = beyond > _RAILED * (s.highest[1] - s.lowest[1]) or (
            s.is_railed and run > _STAYS_RAILED_SECONDS * s.fs
        )
        s.is_coarse = is_stair and size < _COARSE_STEPS * s.step
    if run >= (_COARSE_FLAT_SECONDS if s.is_coarse else _FLAT_SECONDS) * s.fs:
        _mark_fault(s, sample - run, sample, FLAT)
    elif is_clipped:
        _mark_fault(s, sample - run, sample, CLIPPING)


@called
def check_block(s: Any, now: int, level: float) -> None:
    """An organised heart leaves quiet moments between its beats. Nothing is learned from a signal that is too busy."""
    floor, peak, block = np.inf, 0.0, now // BLOCK
    for tick in range(now - BLOCK + 1, now + 1, 2):
        floor, peak = min(floor, s.envelope[tick & RING - 1]), max(peak, s.envelope[tick & RING - 1])
    s.floors[block % BLOCKS], s.peaks[block % BLOCKS] = floor, peak
    s.floor, peaks = 0.0, 0.0
    for index in range(BLOCKS):
        s.floor, peaks = s.floor + s.floors[index] / BLOCKS, max(peaks, s.peaks[index])
    if block >= BLOCKS:
        is_even = s.floor > (_STAYS_BUSY if s.is_busy else _TURNS_BUSY) * max(peaks, level)
        s.is_busy = is_even or (level > 0 and s.floor > _DROWNED * level and s.floor > _NOT_JUST_TALL * peaks)
    if s.is_busy:
        s.last_busy = now
    if block % _EXTREME_BLOCKS == 0:  # Extremes are those of the last two to four seconds.
        s.highest[1], s.lowest[1], s.highest[0], s.lowest[0] = s.highest[0], s.lowest[0], s.held, s.held
