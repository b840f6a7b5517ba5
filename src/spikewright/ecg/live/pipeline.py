"""The front end's loop: resample, filter, and at each tick watch for beats and release those that are due."""

from typing import Any

import numpy as np
from numba import njit

from spikewright.ecg.live.detection import REFRACTORY, expected_height, judge_peak, last_beat, watch_envelope
from spikewright.ecg.live.features import LONGEST_INTERVAL, describe
from spikewright.ecg.live.quality import BLOCK, check_block, checked_sample, close_span, is_readable
from spikewright.ecg.live.state import BLOCKS, QUEUE, RATE, RAW_RING, RING, ticks
from spikewright.engine.jit import called, entry, inlined

_PHASES = 64
_CUTOFF, _HALF_WIDTH = 36.0, 0.06  # hertz and seconds: mains hum at 50 and 60 Hz is over 40 dB down
_SLOPE_REACH = 3
_SMOOTHING = np.hanning(18)[1:-1].astype(np.float32)
_LAG = _SLOPE_REACH + len(_SMOOTHING) // 2  # ticks by which the envelope trails the wave
_EARLIEST_RELEASE = (BLOCKS + 1) * BLOCK - _LAG
_LATEST_RELEASE = ticks(1.8)
_LONGEST_AFTER = (_LATEST_RELEASE - REFRACTORY) / RATE
_FIRST_BEATS = 2
_PEAK_REACH = ticks(0.05)
# A second-order Butterworth high-pass at 1 Hz, against baseline wander.
_WARPED = np.tan(np.pi * 1.0 / RATE)
_GAIN = 1 / (1 + np.sqrt(2) * _WARPED + _WARPED**2)
_FEEDBACK = 2 * (_WARPED**2 - 1) * _GAIN, (1 - np.sqrt(2) * _WARPED + _WARPED**2) * _GAIN


def resampling_filters(fs: float) -> np.ndarray:
    """A windowed-sinc low-pass for each of the places where a tick can fall between two samples."""
    half = int(_HALF_WIDTH * fs)
    seconds = (np.arange(1 - half, half + 1) - (np.arange(_PHASES)[:, None] + 0.5) / _PHASES) / fs
    taps = np.sinc(2 * _CUTOFF * seconds) * np.i0(4 * np.sqrt(np.maximum(1 - (seconds * fs / half) ** 2, 0)))
    return (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)


@njit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True)
def _dot(values: np.ndarray, first: int, weights: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(weights)):
        total += values[np.uint64(first + index)] * weights[index]
    return total


@inlined
def _tallest_waiting(s: Any) -> float:
    tallest = 0.0
    for beat in range(s.released, s.found):
        tallest = max(tallest, s.beat_heights[beat % QUEUE])
    return tallest


@called
def _release(s: Any, peaks: np.ndarray, features: np.ndarray) -> None:
    slot, following = s.released % QUEUE, (s.released + 1) % QUEUE
    s.released += 1
    tick, time = s.beat_ticks[slot], s.beat_times[slot]
    # The first beats set what is expected of the next, so they must stand up to all that were found since.
    if not is_readable(s, tick) or (s.beats < _FIRST_BEATS and s.beat_heights[slot] < 0.3 * _tallest_waiting(s)):
        return
    is_unbroken = s.beats and s.last_time >= max(s.closed_end, s.span_end if s.span_start < tick else 0)
    before = min((time - s.last_time) / RATE, LONGEST_INTERVAL) if is_unbroken else 0.0
    has_next = s.found > s.released
    after = min((s.beat_times[following] - time) / RATE, _LONGEST_AFTER) if has_next else _LONGEST_AFTER
    is_cut_short = s.span_end > tick or not (has_next or s.tick - _LAG - tick >= _LATEST_RELEASE)
    describe(s, time, s.beat_heights[slot], before, 0.0 if is_cut_short else max(after, 0.1), features[s.beats_out])
    s.last_time, top = time, tick
    for other in range(tick - _PEAK_REACH, tick + _PEAK_REACH + 1):
        top = other if abs(s.wave[other & RING - 1]) > abs(s.wave[top & RING - 1]) else top
    left, middle, right = s.wave[(top - 1) & RING - 1], s.wave[top & RING - 1], s.wave[(top + 1) & RING - 1]
    bend = left - 2 * middle + right
    peaks[s.beats_out] = top + (min(max((left - right) / (2 * bend), -0.5), 0.5) if bend else 0.0)
    s.beats_out += 1


@inlined
def _tick(s: Any, value: float, peaks: np.ndarray, features: np.ndarray, spans: np.ndarray) -> None:
    filtered = _GAIN * value + s.high_pass[0]
    s.high_pass[0] = -2 * _GAIN * value - _FEEDBACK[0] * filtered + s.high_pass[1]
    s.high_pass[1] = _GAIN * value - _FEEDBACK[1] * filtered
    s.wave[s.tick & RING - 1] = filtered
    centre, slope = s.tick - _SLOPE_REACH, np.float32(0)
    for reach in range(1, _SLOPE_REACH + 1):
        slope += s.wave[(centre + reach) & RING - 1] - s.wave[(centre - reach) & RING - 1]
    s.power[centre & RING - 1] = s.power[RING + (centre & RING - 1)] = slope * slope
    now = s.tick - _LAG
    s.envelope[now & RING - 1] = np.sqrt(_dot(s.power, (centre + 1 - len(_SMOOTHING)) & RING - 1, _SMOOTHING))
    s.tick += 1
    if now < 2:
        return
    watch_envelope(s, now)
    if now % BLOCK == 0:
        check_block(s, now, last_beat(s), expected_height(s, now), spans)
    if s.found > s.released:
        age = now - s.beat_ticks[s.released % QUEUE]
        if age >= (_EARLIEST_RELEASE if s.found > s.released + 1 and s.beats else _LATEST_RELEASE):
            _release(s, peaks, features)


@entry
def advance(
    state: np.ndarray,
    filters: np.ndarray,
    samples: np.ndarray,
    is_last: bool,
    peaks: np.ndarray,
    features: np.ndarray,
    spans: np.ndarray,
) -> tuple[int, int]:
    """Take samples, and return how many beats (their peaks in ticks, and features) and spans were written."""
    s, taps = state[0], filters.shape[1]
    s.beats_out = s.spans_out = 0
    step, count = s.fs / s.group / RATE, len(samples)
    place = s.tick * step
    # At the end, the last value is held long enough for the filters and a last beat's wave to pass.
    for index in range(count + (int(0.6 * s.fs) if is_last else 0)):
        value = checked_sample(s, samples[index], spans) if index < count else s.held
        s.group_sum += value - s.offset
        s.samples += 1
        if s.samples < (s.groups + 1) * s.group:
            continue
        s.raw[s.groups & RAW_RING - 1] = s.raw[RAW_RING + (s.groups & RAW_RING - 1)] = s.group_sum
        s.groups, s.group_sum = s.groups + 1, 0.0
        while place + taps // 2 < s.groups:
            whole = int(place)
            value = _dot(s.raw, (whole + 1 - taps // 2) & RAW_RING - 1, filters[int((place - whole) * _PHASES)])
            _tick(s, value, peaks, features, spans)
            place = s.tick * step
    if is_last:
        if s.peak_height:
            judge_peak(s, s.peak_tick, s.peak_height)
        while s.found > s.released:
            _release(s, peaks, features)
        if s.span_end:
            close_span(s, spans)
    return s.beats_out, s.spans_out
