"""Describing a candidate beat against the person's own: their usual beat's shape, and their rhythm.

Beats are sorted into a few running shapes. The usual one is the most frequent, counting early beats less, so
that it stays the normal beat even in bigeminy. It also sets the polarity and the scale.

Stored models take these features by their group's name, so a group's meaning and order are fixed. Add a new one.
"""

from typing import Any

import numpy as np

from spikewright.ecg.live.atria import describe_atria
from spikewright.ecg.live.detection import keep_candidates
from spikewright.ecg.live.maths import TINY, bounded, log_ratio, quantile, remember, unlikeness
from spikewright.ecg.live.state import FEATURE_GROUPS, INTERVALS, QUEUE, RATE, RING, SHAPES, WAVE_SAMPLES, ticks
from spikewright.engine.jit import called, inlined

_PLACES = np.linspace(-1, 1.1, WAVE_SAMPLES)
WAVE_TIMES = (0.2 * _PLACES + 0.14 * _PLACES**3) * RATE
"""Ticks from the beat: 0.34 s before it to 0.41 s after, densest in the QRS."""
_QRS_FIRST, _QRS_END = np.searchsorted(WAVE_TIMES, [-0.09 * RATE, 0.11 * RATE]).tolist()
_P_FIRST, _P_END = np.searchsorted(WAVE_TIMES, [-0.27 * RATE, -0.08 * RATE]).tolist()
_TIMING = 2 * WAVE_SAMPLES
_CONTEXT = _TIMING + FEATURE_GROUPS["timing"]
_HISTORY = _CONTEXT + FEATURE_GROUPS["context"]
DISTANCE_COLUMN, IS_BETWEEN_COLUMN = _TIMING + 19, _HISTORY - 4
REGULARITY_COLUMN, HEIGHT_COLUMN = _TIMING + 17, _CONTEXT + 2
_SAME_SHAPE = 0.12  # `unlikeness` below which a QRS joins a running shape
FAMILIAR = 0.4  # `_qrs_distance` below which a beat looks like the usual one
_OTHER_SHAPE = 0.6  # `_qrs_distance` above which a beat is not the usual one
_SHAPE_MEMORY = 0.995  # Each shape's count fades by this factor a beat.
_SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.2, 3.0  # seconds, to which RR intervals are clipped
_LEVEL_QUANTILE = 0.32  # low, so that tall ectopic beats do not hide the normal ones
_WIDTH_REACH = ticks(0.11)  # on each side of a beat, for its width
_NEAR, _FAR = ticks(0.16), ticks(0.6)  # A beat's surroundings lie between these, on each side.
_BLUNT = 0.85  # share of the person's usual sharpness
_SMALL, _STRAY = 0.6, 0.3  # shares of the person's usual height
_PULSE_SHARPNESS = 0.5  # Usual beats that are blunter than this may be a pulse wave.
_FAST_INTERVAL = 0.56  # seconds; blunt beats that come faster may be a tachycardia, and never become the usual one
_SETTLED_BEATS = 8  # usual beats, after which the person's own means are trusted
_DWARFS = 10  # times the height of the candidates before it
_SPIKE_SHARPNESS, _T_WAVE_END, _NO_T_WAVE = 1.9, ticks(0.5), 0.06  # The last is a share of the usual beat's size.
_LATENESS_COLUMN, _LONG_LATENESS_COLUMN = _TIMING + 8, _TIMING + 11  # against the median and the long mean interval
_ON_TIME, _REGULAR, _STEADY_SHAPE = 0.05, 0.8, 0.25  # a share of the interval; a share of intervals; a distance


@inlined
def _compressed(value: np.float32) -> np.float32:
    """Steep near zero, so that a P wave is not lost beside a QRS twenty times its size."""
    four = np.float32(4)
    return max(min(four * value / np.sqrt(np.float32(1) + np.float32(12) * abs(value)), four), -four)


@called
def _cut(s: Any, time: float, wave: np.ndarray, first: int, end: int) -> None:
    for index in range(first, end):
        place = time + RING + WAVE_TIMES[index]
        tick = int(place)
        before = s.wave[tick & RING - 1]
        wave[index] = before + np.float32(place - tick) * (s.wave[(tick + 1) & RING - 1] - before)


@called
def _cut_beat(s: Any, time: float) -> None:
    _cut(s, time, s.beat_wave, 0, WAVE_SAMPLES)
    if s.beats and time + WAVE_TIMES[-1] > s.last_tick:  # The usual beat stands in for what the end cut off.
        for index in range(1, WAVE_SAMPLES):
            if time + WAVE_TIMES[index] > s.last_tick - 2:
                s.beat_wave[index] = s.beat_wave[index - 1] + s.shapes[s.usual, index] - s.shapes[s.usual, index - 1]
    mean = np.float32(0)
    for index in range(WAVE_SAMPLES):
        mean += s.beat_wave[index]
    for index in range(WAVE_SAMPLES):
        s.beat_wave[index] -= mean / np.float32(WAVE_SAMPLES)


@inlined
def _qrs_distance(one: np.ndarray, other: np.ndarray) -> float:
    return np.sqrt(unlikeness(one, other, _QRS_FIRST, _QRS_END))


@inlined
def _interval(s: Any, back: int) -> float:
    """The latest RR interval is 0; where the history is shorter, its oldest stands in."""
    return s.intervals[(s.interval_count - 1 - min(back, s.interval_count - 1)) & INTERVALS - 1]


@called
def _sort_into_shapes(s: Any, timing: float, is_foreign: bool) -> int:
    """Return the beat's own shape, and update the usual one. A foreign beat never displaces that."""
    own, rarest = -1, 0
    for shape in range(SHAPES):
        s.shape_counts[shape] *= 1.0 if is_foreign and shape == s.usual else _SHAPE_MEMORY
        rarest = shape if s.shape_counts[shape] < s.shape_counts[rarest] else rarest
        # Of two shapes that both fit, the more frequent takes the beat, so that twins do not share them.
        could_take = s.shape_counts[shape] > (0.0 if own < 0 else s.shape_counts[own])
        if could_take and unlikeness(s.beat_wave, s.shapes[shape], _QRS_FIRST, _QRS_END) < _SAME_SHAPE:
            own = shape
    if own < 0:
        own, s.shape_counts[rarest] = rarest, 0
    if not is_foreign or s.shape_counts[own] < max(0.5 * s.shape_counts[s.usual], 1):
        s.shape_counts[own] += 1
    share = np.float32(1 / min(s.shape_counts[own], 16))
    for index in range(WAVE_SAMPLES):
        s.shapes[own, index] += share * (s.beat_wave[index] - s.shapes[own, index])
    s.shape_timings[own] += (timing - s.shape_timings[own]) / min(s.shape_counts[own], 32)
    best = 0.0
    for shape in range(SHAPES):
        if 1.23 * s.shape_counts[shape] > best:  # The most that timing can add.
            standing = s.shape_counts[shape] * np.exp(np.float32(4 * min(s.shape_timings[shape], 0.05)))
            if standing > best:
                s.usual, best = shape, standing
    return own


@called
def _write_waves(s: Any, features: np.ndarray) -> float:
    """The groups "wave" and "difference". Returns the size of the usual QRS."""
    template, scale, skew = s.shapes[s.usual], TINY, 0.0
    for index in range(_QRS_FIRST, _QRS_END):
        value = np.float64(template[index])
        scale, skew = scale + value * value, skew + value * value * value
    size = 2 * np.sqrt(scale / (_QRS_END - _QRS_FIRST))
    gain = np.float32((1 if skew >= 0 else -1) / size)
    for index in range(WAVE_SAMPLES):
        features[index] = s.beat_wave[index] * gain
        features[WAVE_SAMPLES + index] = (s.beat_wave[index] - template[index]) * gain
    for index in range(2 * WAVE_SAMPLES):
        features[index] = _compressed(features[index])
    return size


@called
def _width(s: Any, tick: int) -> float:
    """How far the slopes' power spreads about the beat, in tenths of a second."""
    weight = moment = square = np.float32(0)
    for offset in range(-_WIDTH_REACH, _WIDTH_REACH + 1):
        power, place = s.power[(tick + offset) & RING - 1], np.float32(offset)
        weight, moment, square = weight + power, moment + power * place, square + power * place * place
    return 20 * np.sqrt(abs(square / (weight + TINY) - (moment / (weight + TINY)) ** 2)) / RATE


@called
def _surroundings(s: Any, first: int, end: int) -> tuple[float, float, float]:
    """The envelope's least and mean value, and the range of the signal with its baseline."""
    least, total, high, low = np.float32(np.inf), np.float32(0), np.float32(-np.inf), np.float32(np.inf)
    for tick in range(first, end, 3):
        value, level = s.envelope[tick & RING - 1], s.smooth[tick & RING - 1]
        least, total, high, low = min(least, value), total + value, max(high, level), min(low, level)
    return np.float64(least), 3 * np.float64(total) / (end - first), np.float64(high - low)


@called
def _write_timing(s: Any, before: float, after: float, features: np.ndarray) -> float:
    """Those of the group "timing" that depend on intervals alone. Returns how late the beat is, as a logarithm."""
    count, known = s.interval_count, min(s.interval_count, INTERVALS)
    median = quantile(s.sorted_intervals, count, 0.5)
    short, long = quantile(s.sorted_intervals, count, 0.15), quantile(s.sorted_intervals, count, 0.85)
    regular = repeats = near_median = near_this = 0
    this, earlier, change = _interval(s, 0), _interval(s, 1), 0.0
    near = mean = this
    for back in range(known - 1):
        earliest, step = _interval(s, back + 2), abs(this - earlier)
        regular, change = regular + (step < 0.06 * median), change + min(step, 0.5 * median)
        # Ectopic beats disturb a rhythm in patterns; fibrillation has none.
        repeats += abs(this - earliest) < 0.05 * median
        near_median += abs(earlier - median) < 0.05 * median
        near_this += abs(earlier - before) < 0.05 * before
        near, mean = near + earlier * (back < 7), mean + earlier
        this, earlier = earlier, earliest
    near, mean = near / min(known, 8), mean / known
    s.usual_interval = min(median, near)
    shares = (repeats + 1) / (known + 1), (near_median + 1) / (known + 1), near_this / known
    for index, value in enumerate(shares):
        features[_TIMING + index] = value
    features[_TIMING + 3] = bounded(log_ratio(after, before))
    for index, other in enumerate((mean, near, median, long, short, s.long_interval, _interval(s, 1))):
        features[_TIMING + 6 + index] = bounded(log_ratio(before, other))
    for index, other in enumerate((_interval(s, 1), _interval(s, 2), after, median * median)):
        features[_TIMING + 13 + index] = bounded(log_ratio(other, median))
    features[_TIMING + 17], features[_TIMING + 18] = (regular + 2) / (known + 2), 4 * change / median / (known + 2)
    return features[_TIMING + 6]


@called
def _learn_person(s: Any, height: float, sharpness: float, width: float, interval: float, size: float) -> None:
    share = 1 / min(s.own_count + 1, 48)
    s.own_height += share * (height - s.own_height)
    s.own_sharpness += share * (sharpness - s.own_sharpness)
    s.own_width += share * (width - s.own_width)
    s.own_interval += share * (interval - s.own_interval)
    s.own_size += share * (size - s.own_size)


@called
def forget_faint_start(s: Any) -> None:
    """A recording that begins between slow beats has only hiss to learn from, until a beat dwarfs it."""
    height = s.beat_heights[s.released % QUEUE]
    if s.own_count >= _SETTLED_BEATS or not s.height_count:
        return
    if height < _DWARFS * quantile(s.sorted_heights, s.height_count, 0.9):
        return
    s.beats = s.height_count = s.interval_count = s.own_count = 0
    s.usual_interval = 0.8
    for shape in range(SHAPES):
        s.shape_counts[shape] = 0
    keep_candidates(s, height, np.inf)


@inlined
def is_weak(s: Any, slot: int) -> bool:
    is_blunt = s.beat_sharpness[slot] < _BLUNT * s.own_sharpness
    return s.own_count >= _SETTLED_BEATS and is_blunt and s.beat_heights[slot] < _SMALL * s.own_height


@inlined
def is_spike(s: Any, slot: int) -> bool:
    """Sharper than a QRS, and with no T wave after it."""
    if s.own_count < _SETTLED_BEATS or s.beat_sharpness[slot] < max(_SPIKE_SHARPNESS, 1.3 * s.own_sharpness):
        return False
    tick = s.beat_ticks[slot]
    return _surroundings(s, tick + _WIDTH_REACH, tick + _T_WAVE_END)[2] < _NO_T_WAVE * s.own_size


@inlined
def is_steady(s: Any, features: np.ndarray) -> bool:
    is_on_time = abs(features[_LATENESS_COLUMN]) < _ON_TIME and abs(features[_LONG_LATENESS_COLUMN]) < 2 * _ON_TIME
    is_regular = s.interval_count >= _SETTLED_BEATS and features[REGULARITY_COLUMN] > _REGULAR
    return is_on_time and is_regular and features[DISTANCE_COLUMN] < _STEADY_SHAPE


@called
def describe(s: Any, slot: int, since: float, until: float, features: np.ndarray) -> float:
    """Write a candidate's features, learn from it, and return its width.

    The seconds `since` the last candidate and `until` the next are 0 where they are unknown."""
    tick, time, height, sharpness = s.beat_ticks[slot], s.beat_times[slot], s.beat_heights[slot], s.beat_sharpness[slot]
    following = (slot + 1) % QUEUE if s.found > s.released else slot
    _cut_beat(s, time)
    _cut(s, s.beat_times[following], s.next_wave, _QRS_FIRST, _QRS_END)
    is_first, width, is_busy = s.beats == 0, _width(s, tick), s.last_busy > tick
    distance = 0.0 if is_first else _qrs_distance(s.beat_wave, s.shapes[s.usual])
    next_distance = 0.0 if is_first else _qrs_distance(s.next_wave, s.shapes[s.usual])
    change = 0.0 if is_first else _qrs_distance(s.beat_wave, s.last_wave)
    s.beats += 1
    # Neither noise nor a stray small wave says how tall the next beat will be.
    is_stray = s.own_count > 1 and height < _STRAY * s.own_height and distance > _OTHER_SHAPE and change > 0.5
    if (not is_busy or change < 0.4 or s.height_count < _SETTLED_BEATS) and not is_stray:
        remember(s.heights, s.sorted_heights, s.height_count, height)
        s.height_count += 1
        s.level = quantile(s.sorted_heights, s.height_count, _LEVEL_QUANTILE)

    # An artefact or an interpolated beat falls between two usual beats without moving them. The rhythm skips it.
    before = min(max(since + s.skipped_interval, _SHORTEST_INTERVAL), LONGEST_INTERVAL) if since else 0.0
    median = quantile(s.sorted_intervals, s.interval_count, 0.5) if s.interval_count else 0.0
    is_odd = distance > _OTHER_SHAPE
    is_between = is_odd and next_distance < _OTHER_SHAPE and before > 0 and 0 < until < 1.25 * median - before
    skipped, s.skipped_interval = s.skipped_interval, before if is_between else 0.0
    if (before and not is_between) or not s.interval_count:
        interval = max(before or until or 0.8, _SHORTEST_INTERVAL)
        remember(s.intervals, s.sorted_intervals, s.interval_count, interval)
        s.interval_count += 1
        s.long_interval += (interval - s.long_interval) / min(s.interval_count, 256)
        median = quantile(s.sorted_intervals, s.interval_count, 0.5)
    before, after = before or median, until or median
    lateness = _write_timing(s, before, after, features)

    is_blunt_and_fast = sharpness < _BLUNT * s.own_sharpness and before < _FAST_INTERVAL
    is_faint = is_weak(s, slot) or (height < _SMALL * s.own_height and change > 0.5)
    is_foreign = s.own_count >= _SETTLED_BEATS and distance > FAMILIAR and (is_busy or is_blunt_and_fast or is_faint)
    own = _sort_into_shapes(s, lateness, is_foreign)
    size, template = _write_waves(s, features), s.shapes[s.usual]
    distance = _qrs_distance(s.beat_wave, template)
    p_distance = np.sqrt(unlikeness(s.beat_wave, template, _P_FIRST, _P_END))
    p_high, p_low, all_counts = template[_P_FIRST], template[_P_FIRST], 0.0
    for index in range(_P_FIRST, _P_END):
        p_high, p_low = max(p_high, template[index]), min(p_low, template[index])
    for shape in range(SHAPES):
        all_counts += s.shape_counts[shape]
    features[_TIMING + 4] = s.usual_p_unlikeness
    features[_TIMING + 5] = bounded(_compressed(np.float32((p_high - p_low) / size)))
    shape_figures = (
        distance,
        s.last_unlikeness,
        s.usual_unlikeness,
        p_distance,
        s.shape_counts[own] / all_counts,
        s.shape_timings[own] - s.shape_timings[s.usual],
        log_ratio(height, s.level),
    )
    for index, value in enumerate(shape_figures):
        features[DISTANCE_COLUMN + index] = bounded(value)

    if own == s.usual and not is_foreign:
        _learn_person(s, height, sharpness, width, before, size)
        s.own_count += s.shape_counts[own] > 1.5  # The first of a shape stands in only until there is a second.
    if is_first:
        s.last_height, s.last_sharpness = height, sharpness
    least_before, mean_before, range_before = _surroundings(s, tick - _FAR, tick - _NEAR)
    least_after, mean_after, range_after = _surroundings(s, tick + _NEAR, tick + _FAR)
    ratios = (
        (sharpness, 0.8),
        (sharpness, s.own_sharpness),
        (height, s.own_height),
        (width, 0.5),
        (width, s.own_width),
        (s.beat_heights[following], height),
        (s.beat_sharpness[following], sharpness),
        (s.own_sharpness, 0.8),
        (s.last_height, height),
        (s.last_sharpness, sharpness),
        (before + after, 2 * median),
        (before, 0.7),
        (after, 0.7),
        (since or before, before),
        (before, s.own_interval),
        (least_before, 0.06 * s.level),
        (least_after, 0.06 * s.level),
        (mean_before, 0.15 * s.level),
        (mean_after, 0.15 * s.level),
        (range_before, 0.5 * size),
        (range_after, 0.7 * size),
        (s.noise_height, 0.25 * s.level),
        (s.floor, 0.06 * s.level),
        (s.shape_counts[own], 7.0),
    )
    for index, (value, other) in enumerate(ratios):
        features[_CONTEXT + index] = bounded(log_ratio(value, other))
    others = (
        next_distance,
        change,
        _qrs_distance(s.beat_wave, s.next_wave),
        s.recent_unlikeness,
        s.recent_change,
        s.odd_share,
        4 / (s.beats + 3),
        4 / (s.own_count + 4),
        1.0 * (since == 0),
        1.0 * (until == 0),
        1.0 * is_between,
        1.0 * (skipped > 0),
        1.0 * is_busy,
        1.0 * is_foreign,
    )
    for index, value in enumerate(others):
        features[_CONTEXT + len(ratios) + index] = value
    is_usual = distance < _OTHER_SHAPE
    describe_atria(s, time, before if since else 0.0, size, is_usual, is_between, features[_HISTORY:])

    # The rhythm network need not look at a signal whose beats are sharp, unhurried and mostly the usual one.
    is_plain = distance < 0.45 or (s.last_unlikeness < 0.45 and next_distance < 0.45)
    if not is_plain or s.own_sharpness < _PULSE_SHARPNESS or s.own_count < _SETTLED_BEATS or before < 0.4:
        s.last_odd = tick
    if own == s.usual and before > 0.9 * median:
        s.usual_p_unlikeness += (p_distance - s.usual_p_unlikeness) / min(s.beats, 12)
    s.usual_unlikeness += (min(distance, 0.5) - s.usual_unlikeness) / min(s.beats, 32)
    s.recent_unlikeness += (distance - s.recent_unlikeness) / min(s.beats, 3)
    s.recent_change += (change - s.recent_change) / min(s.beats, 3)
    s.recent_width += (width - s.recent_width) / min(s.beats, 3)
    s.odd_share += ((s.shape_counts[own] < 3) - s.odd_share) / 10
    s.last_unlikeness, s.last_time, s.last_height, s.last_sharpness = distance, time, height, sharpness
    for index in range(WAVE_SAMPLES):
        s.last_wave[index] = s.beat_wave[index]
    return width
