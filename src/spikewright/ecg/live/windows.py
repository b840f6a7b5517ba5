"""Describing the last 3.2 seconds as a whole, for rhythms that have no beats to describe. Gain does not matter."""

from typing import Any

import numpy as np

from spikewright.ecg.live.clock import ticks_since_described
from spikewright.ecg.live.maths import TINY, bounded, dot, log_ratio
from spikewright.ecg.live.state import COARSE, QUEUE, RATE, RING, WINDOW
from spikewright.engine.portable import LANES, abs_lanes, called, inlined, lanes, sum_lanes, zero_lanes

PERIODICITY_COLUMN = 15
"""Of the wave's highest autocorrelation, doubled. The next is of its lag, as the logarithm of a share of 0.35 s."""
_POINTS = WINDOW // COARSE
_FEW_OWN_BEATS = 3  # usual beats, which do not yet say what the person's are like
_LAGS, _ENVELOPE_LAGS, _PARTS = 32, _POINTS // 2, 8
_BAND_HERTZ = np.array([1, 1.8, 2.6, 3.4, 4.2, 5.2, 6.5, 8, 11, 15])
# A tapered cosine transform of the autocorrelation is a smooth spectrum.
_BANDS = (
    np.cos(2 * np.pi * _BAND_HERTZ[:, None] * np.arange(_LAGS) * COARSE / RATE)
    * np.cos(np.pi / 2 * np.arange(_LAGS) / _LAGS) ** 2
    * np.r_[0.5, np.ones(_LAGS - 1)]
    / 4
).astype(np.float32)
_SHARES_OF_PEAK = np.array([0.08, 0.18, 0.35, 0.6], np.float32)


@inlined
def _put(features: np.ndarray, place: int, values: Any) -> int:
    for index, value in enumerate(values):
        features[place + index] = bounded(value)
    return place + len(values)


@called
def _put_moments(wave: np.ndarray, first: int, end: int, features: np.ndarray, place: int) -> int:
    """How fast, how peaked and how lopsided a stretch is, then its size. `wave` has a mean square of one overall."""
    sizes = squares = cubes = fourths = slopes = slope_cubes = slope_fourths = bends = zero_lanes()
    for index in range(first, end, LANES):
        left, value, right = lanes(wave, index), lanes(wave, index + 2), lanes(wave, index + 4)
        slope, bend = right - left, left + right - value - value
        square, slope_square = value * value, slope * slope
        sizes, squares = sizes + abs_lanes(value), squares + square
        cubes, fourths = cubes + square * value, fourths + square * square
        slopes, slope_cubes = slopes + slope_square, slope_cubes + slope_square * slope
        slope_fourths, bends = slope_fourths + slope_square * slope_square, bends + bend * bend
    count = end - first
    power, slope_power = sum_lanes(squares) / count + 1e-12, sum_lanes(slopes) / count + 1e-12
    figures = (
        0.5 * log_ratio(slope_power, 0.6 * power),
        0.5 * log_ratio(sum_lanes(bends) / count, 0.15 * slope_power),
        log_ratio(sum_lanes(fourths) / count, 4 * power * power),
        log_ratio(sum_lanes(slope_fourths) / count, 6 * slope_power * slope_power),
        0.5 * abs(sum_lanes(cubes) / count) / (power * np.sqrt(power)),
        0.5 * abs(sum_lanes(slope_cubes) / count) / (slope_power * np.sqrt(slope_power)),
        5 * (sum_lanes(sizes) / count / np.sqrt(power) - 0.7),
        0.5 * log_ratio(power, 1.0),
    )
    return _put(features, place, figures)


@called
def _put_periodicity(s: Any, lags: int, features: np.ndarray, place: int) -> int:
    """Autocorrelate `coarse`. Its highest value past the first zero, that lag, its lowest value, and that lag."""
    mean = 0.0
    for point in range(_POINTS):
        mean += s.coarse[point]
    for point in range(_POINTS):
        s.coarse[point] -= mean / _POINTS
    power = dot(s.coarse, 0, s.coarse, _POINTS) + TINY
    highest, lowest, period, trough = 0.0, 0.0, lags, lags
    for lag in range(lags):
        value = dot(s.coarse, lag, s.coarse, _POINTS) / power  # Zeros follow the points.
        s.correlations[lag] = value
        if value < lowest:
            lowest, trough = value, lag
        elif lowest < 0 and value > highest:
            highest, period = value, lag
    figures = 2 * highest, log_ratio(1.0 * period, 14.0), 2 * lowest, log_ratio(1.0 * trough, 8.0)
    return _put(features, place, figures)


@called
def _describe_wave(s: Any, start: int, features: np.ndarray) -> tuple[int, float]:
    """Returns how many features it wrote, and the wave's root mean square."""
    for index in range(WINDOW + 4):
        s.window[index] = s.wave[(start + index - 2) & RING - 1]
    size = np.sqrt(dot(s.window, 0, s.window, WINDOW) / WINDOW) + TINY
    gain = 1 / size
    for index in range(WINDOW + 4):
        s.window[index] *= gain
    place = _put_moments(s.window, 0, WINDOW, features, 0) - 1  # The size of the whole is always one.
    place = _put_moments(s.window, WINDOW // 4, 3 * WINDOW // 4, features, place)
    for point in range(_POINTS):
        total = 0.0
        for index in range(COARSE):
            total += s.window[COARSE * point + index]
        s.coarse[point] = total
    place = _put_periodicity(s, _LAGS, features, place)
    for band in range(len(_BANDS)):
        features[place + band] = 1.5 * np.sqrt(max(dot(s.correlations, 0, _BANDS[band], _LAGS), 0.0)) - 0.5
    return place + len(_BANDS), size


@called
def _describe_envelope(s: Any, start: int, features: np.ndarray, place: int) -> tuple[int, float, float]:
    """Returns the next feature's place, and the envelope's peak and mean."""
    peak = total = TINY
    for point in range(_POINTS):
        s.coarse[point] = s.envelope[(start + COARSE * point) & RING - 1]
        peak, total = max(peak, s.coarse[point]), total + s.coarse[point]
    for point in range(_POINTS):
        s.coarse[point] /= peak
    for share in _SHARES_OF_PEAK:
        below = 0
        for point in range(_POINTS):
            below += s.coarse[point] < share
        features[place] = 2 * below / _POINTS - 1
        place += 1
    for part in range(_PARTS):
        high, low = 0.0, 1.0
        for point in range(part * _POINTS // _PARTS, (part + 1) * _POINTS // _PARTS):
            high, low = max(high, s.coarse[point]), min(low, s.coarse[point])
        features[place], features[place + 1] = 2 * high - 1, 3 * np.sqrt(low) - 1
        place += 2
    return _put_periodicity(s, _ENVELOPE_LAGS, features, place), peak, total / _POINTS


@called
def _describe_candidates(s: Any, start: int, features: np.ndarray, place: int) -> int:
    count, heights, lowest, sharpness = 0, TINY, np.inf, 0.0
    shortest, longest, later = 1.0 * WINDOW, 0.0, 0.0
    while count < min(s.found, QUEUE - 1) and s.beat_ticks[(s.found - 1 - count) % QUEUE] >= start:
        slot = (s.found - 1 - count) % QUEUE
        heights, lowest = heights + s.beat_heights[slot], min(lowest, s.beat_heights[slot])
        sharpness += s.beat_sharpness[slot] * s.beat_heights[slot]
        time = s.beat_ticks[slot] - start + s.beat_offsets[slot]
        if count:
            shortest, longest = min(shortest, later - time), max(longest, later - time)
        count, later = count + 1, time
    sharpness, longest, is_known = sharpness / heights, max(longest, shortest), 1.0 * (s.own_count > _FEW_OWN_BEATS)
    figures = (
        count / 5 - 1,
        log_ratio(shortest, 0.5 * RATE),
        log_ratio(longest, 0.5 * RATE),
        min(4.0 * log_ratio(longest, shortest), 2.0),
        min(lowest * count / heights, 1.0) if count else 0.0,
        log_ratio(sharpness, 0.8),
        is_known * log_ratio(sharpness, s.own_sharpness),
        is_known * log_ratio(0.5 * (shortest + longest), s.own_interval * RATE),
    )
    return _put(features, place, figures)


@called
def describe_window(s: Any, end: int, features: np.ndarray) -> float:
    """Also returns the range of the signal with its baseline."""
    start = end - WINDOW
    place, size = _describe_wave(s, start, features)
    place, peak, mean = _describe_envelope(s, start, features, place)
    place = _describe_candidates(s, start, features, place)
    high = low = s.smooth[start & RING - 1]
    for tick in range(start, end, 2 * COARSE):
        high, low = max(high, s.smooth[tick & RING - 1]), min(low, s.smooth[tick & RING - 1])
    late_peak = TINY
    for tick in range(end - WINDOW // 2, end, COARSE):
        late_peak = max(late_peak, s.envelope[tick & RING - 1])
    # Sizes are set against the person's usual beat, once there has been one.
    is_known = 1.0 * (s.own_count > _FEW_OWN_BEATS)
    figures = (
        0.5 * is_known * log_ratio(peak, s.own_height),
        0.5 * is_known * log_ratio(mean, 0.2 * s.own_height),
        0.5 * is_known * log_ratio(late_peak, s.own_height),
        0.5 * is_known * log_ratio(size, 0.25 * s.own_size),
        is_known * log_ratio(s.own_sharpness, 0.8),
        is_known * log_ratio(s.own_interval, 0.7),
        is_known * log_ratio(s.recent_width, s.own_width),
        log_ratio(s.recent_width, 0.5),
        s.recent_unlikeness,
        s.recent_change,
        s.last_unlikeness,
        s.odd_share,
        is_known,
        8 / (s.own_count + 8),
        log_ratio(high - low, 6 * size),
        log_ratio(mean, 0.3 * peak),
        2 * max(-start, 0) / WINDOW,
        min(ticks_since_described(s, end) / WINDOW, 2.0),
        1.0 * s.is_busy,
    )
    _put(features, place, figures)
    return high - low
