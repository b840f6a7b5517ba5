"""Describing a candidate beat against the person's own: their usual beat's shape, and their rhythm.

Beats are sorted into a few running shapes. The usual one is the most frequent, counting early beats less, so
that it stays the normal beat even in bigeminy. It also sets the polarity and the scale.

Stored models take these features by their group's name, so a group's meaning and order are fixed. Add a new one.
"""

from typing import Any

import numpy as np

from spikewright.ecg.live import columns
from spikewright.ecg.live.atria import describe_atria
from spikewright.ecg.live.clock import ticks_to_end
from spikewright.ecg.live.detection import keep_candidates
from spikewright.ecg.live.maths import TINY, bounded, log_ratio, quantile, remember, unlikeness
from spikewright.ecg.live.state import (
    FIRST_INTERVAL,
    INTERVALS,
    POWER_RING,
    QUEUE,
    RATE,
    RING,
    SHAPES,
    WAVE_SAMPLES,
    ticks,
)
from spikewright.engine.portable import called, exp, inlined

_PLACES = np.linspace(-1, 1.1, WAVE_SAMPLES)
WAVE_TIMES = ((0.2 * _PLACES + 0.14 * _PLACES**3) * RATE).astype(np.float32)
"""Ticks from the beat: 0.34 s before it to 0.41 s after, densest in the QRS."""
_QRS_FIRST, _QRS_END = np.searchsorted(WAVE_TIMES, [-0.09 * RATE, 0.11 * RATE]).tolist()
_P_FIRST, _P_END = np.searchsorted(WAVE_TIMES, [-0.27 * RATE, -0.08 * RATE]).tolist()
_LEAD = ticks(0.5)  # more than a wave reaches back, so that dropping a place's fraction rounds it down
_SAME_SHAPE = 0.12  # `unlikeness` below which a QRS joins a running shape
FAMILIAR = 0.4  # `_qrs_distance` below which a beat looks like the usual one
_OTHER_SHAPE = 0.6  # `_qrs_distance` above which a beat is not the usual one
_PLAIN_SHAPE = 0.45  # `_qrs_distance` below which a beat gives the rhythm network no reason to look
_UNCHANGED, _CHANGED = 0.4, 0.5  # `_qrs_distance` from the candidate before
_MOST_FOREIGN = 0.5  # share of the usual shape's count, up to which foreign beats add to their own
_RARE_COUNT = 3  # A shape with a lower count is rare.
# A shape stands by its count times exp(weight * lateness). The last is the most that this factor can be.
_TIMING_WEIGHT, _MOST_LATENESS, _MOST_BY_TIMING = 4, 0.05, 1.23
_SHAPE_MEMORY = 0.995  # Each shape's count fades by this factor a beat.
_SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.2, 3.0  # seconds, to which RR intervals are clipped
_HURRIED = 0.4  # seconds; the rhythm network looks at beats that come faster
_SAME_INTERVAL, _REGULAR_STEP = 0.05, 0.06  # shares of an interval, by which another may differ from it
_NOT_EARLY, _ONE_INTERVAL = 0.9, 1.25  # shares of the median: the least for a beat on time, the most around a skip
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
_SPIKE_TO_OWN = 1.3  # A pacing spike also has this many times the person's usual sharpness.
_ON_TIME, _REGULAR, _STEADY_SHAPE = 0.05, 0.8, 0.25  # a share of the interval; a share of intervals; a distance


@inlined
def _compressed(value: float) -> float:
    """Steep near zero, so that a P wave is not lost beside a QRS twenty times its size."""
    return max(min(4 * value / np.sqrt(1 + 12 * abs(value)), 4.0), -4.0)


@called
def _log_feature(value: float, other: float) -> float:
    return bounded(log_ratio(value, other))


@called
def _cut(s: Any, slot: int, wave: np.ndarray, first: int, end: int) -> None:
    start, offset = s.beat_ticks[slot] - _LEAD, s.beat_offsets[slot] + _LEAD
    for index in range(first, end):
        place = offset + WAVE_TIMES[index]
        whole = int(place)
        before = s.wave[(start + whole) & RING - 1]
        wave[index] = before + (place - whole) * (s.wave[(start + whole + 1) & RING - 1] - before)


@called
def _cut_beat(s: Any, slot: int) -> None:
    _cut(s, slot, s.beat_wave, 0, WAVE_SAMPLES)
    remaining = ticks_to_end(s, s.beat_ticks[slot]) - s.beat_offsets[slot]
    if s.beats and WAVE_TIMES[WAVE_SAMPLES - 1] > remaining:  # The usual beat stands in for what the end cut off.
        for index in range(1, WAVE_SAMPLES):
            if WAVE_TIMES[index] > remaining - 2:
                s.beat_wave[index] = s.beat_wave[index - 1] + s.shapes[s.usual, index] - s.shapes[s.usual, index - 1]
    mean = 0.0
    for index in range(WAVE_SAMPLES):
        mean += s.beat_wave[index]
    for index in range(WAVE_SAMPLES):
        s.beat_wave[index] -= mean / WAVE_SAMPLES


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
    if not is_foreign or s.shape_counts[own] < max(_MOST_FOREIGN * s.shape_counts[s.usual], 1.0):
        s.shape_counts[own] += 1
    share = 1 / min(s.shape_counts[own], 16.0)
    for index in range(WAVE_SAMPLES):
        s.shapes[own, index] += share * (s.beat_wave[index] - s.shapes[own, index])
    s.shape_timings[own] += (timing - s.shape_timings[own]) / min(s.shape_counts[own], 32.0)
    best = 0.0
    for shape in range(SHAPES):
        if _MOST_BY_TIMING * s.shape_counts[shape] > best:
            standing = s.shape_counts[shape] * exp(_TIMING_WEIGHT * min(s.shape_timings[shape], _MOST_LATENESS))
            if standing > best:
                s.usual, best = shape, standing
    return own


@called
def _write_waves(s: Any, features: np.ndarray) -> float:
    """The groups "wave" and "difference". Returns the size of the usual QRS."""
    template, scale, skew = s.shapes[s.usual], TINY, 0.0
    for index in range(_QRS_FIRST, _QRS_END):
        scale += template[index] * template[index]
    size = 2 * np.sqrt(scale / (_QRS_END - _QRS_FIRST))
    gain = 1 / size
    for index in range(_QRS_FIRST, _QRS_END):
        value = template[index] * gain
        skew += value * value * value
    gain = gain if skew >= 0 else -gain
    for index in range(WAVE_SAMPLES):
        features[index] = s.beat_wave[index] * gain
        features[WAVE_SAMPLES + index] = (s.beat_wave[index] - template[index]) * gain
    for index in range(2 * WAVE_SAMPLES):
        features[index] = _compressed(features[index])
    return size


@called
def _width(s: Any, tick: int) -> float:
    """How far the slopes' power spreads about the beat, in tenths of a second."""
    weight = moment = square = 0.0
    for offset in range(-_WIDTH_REACH, _WIDTH_REACH + 1):
        power = s.power[(tick + offset) & POWER_RING - 1]
        weight, moment, square = weight + power, moment + power * offset, square + power * offset * offset
    centre = moment / (weight + TINY)
    return 20 * np.sqrt(abs(square / (weight + TINY) - centre * centre)) / RATE


@called
def _surroundings(s: Any, first: int, end: int) -> tuple[float, float, float]:
    """The envelope's least and mean value, and the range of the signal with its baseline."""
    least, total, high, low = np.inf, 0.0, -np.inf, np.inf
    for tick in range(first, end, 3):
        value, level = s.envelope[tick & RING - 1], s.smooth[tick & RING - 1]
        least, total, high, low = min(least, value), total + value, max(high, level), min(low, level)
    return least, 3 * total / (end - first), high - low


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
        regular, change = regular + (step < _REGULAR_STEP * median), change + min(step, 0.5 * median)
        # Ectopic beats disturb a rhythm in patterns; fibrillation has none.
        repeats += abs(this - earliest) < _SAME_INTERVAL * median
        near_median += abs(earlier - median) < _SAME_INTERVAL * median
        near_this += abs(earlier - before) < _SAME_INTERVAL * before
        near, mean = near + earlier * (back < 7), mean + earlier
        this, earlier = earlier, earliest
    near, mean = near / min(known, 8), mean / known
    s.usual_interval = min(median, near)
    previous = _interval(s, 1)
    features[columns.REPEATING_SHARE] = (repeats + 1) / (known + 1)
    features[columns.SHARE_NEAR_MEDIAN] = (near_median + 1) / (known + 1)
    features[columns.SHARE_NEAR_BEFORE] = near_this / known
    features[columns.AFTER_TO_BEFORE] = _log_feature(after, before)
    features[columns.BEFORE_TO_MEAN] = _log_feature(before, mean)
    features[columns.BEFORE_TO_RECENT_MEAN] = _log_feature(before, near)
    features[columns.BEFORE_TO_MEDIAN] = _log_feature(before, median)
    features[columns.BEFORE_TO_LONG] = _log_feature(before, long)
    features[columns.BEFORE_TO_SHORT] = _log_feature(before, short)
    features[columns.BEFORE_TO_LASTING_MEAN] = _log_feature(before, s.long_interval)
    features[columns.BEFORE_TO_PREVIOUS] = _log_feature(before, previous)
    features[columns.PREVIOUS_TO_MEDIAN] = _log_feature(previous, median)
    features[columns.EARLIER_TO_MEDIAN] = _log_feature(_interval(s, 2), median)
    features[columns.AFTER_TO_MEDIAN] = _log_feature(after, median)
    features[columns.MEDIAN_TO_SECOND] = _log_feature(median, 1.0)
    features[columns.REGULARITY] = (regular + 2) / (known + 2)
    features[columns.INTERVAL_CHANGE] = 4 * change / median / (known + 2)
    return features[columns.BEFORE_TO_MEAN]


@inlined
def _write_surroundings(s: Any, tick: int, size: float, features: np.ndarray) -> None:
    least_before, mean_before, range_before = _surroundings(s, tick - _FAR, tick - _NEAR)
    least_after, mean_after, range_after = _surroundings(s, tick + _NEAR, tick + _FAR)
    features[columns.LEAST_BEFORE_TO_LEVEL] = _log_feature(least_before, 0.06 * s.level)
    features[columns.LEAST_AFTER_TO_LEVEL] = _log_feature(least_after, 0.06 * s.level)
    features[columns.MEAN_BEFORE_TO_LEVEL] = _log_feature(mean_before, 0.15 * s.level)
    features[columns.MEAN_AFTER_TO_LEVEL] = _log_feature(mean_after, 0.15 * s.level)
    features[columns.RANGE_BEFORE_TO_SIZE] = _log_feature(range_before, 0.5 * size)
    features[columns.RANGE_AFTER_TO_SIZE] = _log_feature(range_after, 0.7 * size)
    features[columns.NOISE_TO_LEVEL] = _log_feature(s.noise_height, 0.25 * s.level)
    features[columns.FLOOR_TO_LEVEL] = _log_feature(s.floor, 0.06 * s.level)


@inlined
def _write_build(s: Any, slot: int, following: int, width: float, features: np.ndarray) -> None:
    """The candidate's height, sharpness and width, against the person's own and its neighbours'."""
    height, sharpness = s.beat_heights[slot], s.beat_sharpness[slot]
    features[columns.HEIGHT_TO_LEVEL] = _log_feature(height, s.level)
    features[columns.SHARPNESS_TO_USUAL] = _log_feature(sharpness, 0.8)
    features[columns.SHARPNESS_TO_OWN] = _log_feature(sharpness, s.own_sharpness)
    features[columns.HEIGHT_TO_OWN] = _log_feature(height, s.own_height)
    features[columns.WIDTH_TO_USUAL] = _log_feature(width, 0.5)
    features[columns.WIDTH_TO_OWN] = _log_feature(width, s.own_width)
    features[columns.NEXT_HEIGHT_TO_THIS] = _log_feature(s.beat_heights[following], height)
    features[columns.NEXT_SHARPNESS_TO_THIS] = _log_feature(s.beat_sharpness[following], sharpness)
    features[columns.OWN_SHARPNESS_TO_USUAL] = _log_feature(s.own_sharpness, 0.8)
    features[columns.LAST_HEIGHT_TO_THIS] = _log_feature(s.last_height, height)
    features[columns.LAST_SHARPNESS_TO_THIS] = _log_feature(s.last_sharpness, sharpness)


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
    s.usual_interval = FIRST_INTERVAL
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
    if s.own_count < _SETTLED_BEATS or s.beat_sharpness[slot] < max(_SPIKE_SHARPNESS, _SPIKE_TO_OWN * s.own_sharpness):
        return False
    tick = s.beat_ticks[slot]
    _least, _mean, t_wave = _surroundings(s, tick + _WIDTH_REACH, tick + _T_WAVE_END)
    return t_wave < _NO_T_WAVE * s.own_size


@inlined
def is_steady(s: Any, features: np.ndarray) -> bool:
    lateness, lasting_lateness = features[columns.BEFORE_TO_MEDIAN], features[columns.BEFORE_TO_LASTING_MEAN]
    is_on_time = abs(lateness) < _ON_TIME and abs(lasting_lateness) < 2 * _ON_TIME
    is_regular = s.interval_count >= _SETTLED_BEATS and features[columns.REGULARITY] > _REGULAR
    return is_on_time and is_regular and features[columns.DISTANCE] < _STEADY_SHAPE


@called
def describe(s: Any, slot: int, since: float, until: float, features: np.ndarray) -> float:
    """Write a candidate's features, learn from it, and return its width.

    The seconds `since` the last candidate and `until` the next are 0 where they are unknown."""
    tick, height, sharpness = s.beat_ticks[slot], s.beat_heights[slot], s.beat_sharpness[slot]
    following = (slot + 1) % QUEUE if s.found > s.released else slot
    _cut_beat(s, slot)
    _cut(s, following, s.next_wave, _QRS_FIRST, _QRS_END)
    is_first, width, is_busy = s.beats == 0, _width(s, tick), s.last_busy > tick
    distance = 0.0 if is_first else _qrs_distance(s.beat_wave, s.shapes[s.usual])
    next_distance = 0.0 if is_first else _qrs_distance(s.next_wave, s.shapes[s.usual])
    change = 0.0 if is_first else _qrs_distance(s.beat_wave, s.last_wave)
    s.beats += 1
    # Neither noise nor a stray small wave says how tall the next beat will be.
    is_stray = s.own_count > 1 and height < _STRAY * s.own_height and distance > _OTHER_SHAPE and change > _CHANGED
    if (not is_busy or change < _UNCHANGED or s.height_count < _SETTLED_BEATS) and not is_stray:
        remember(s.heights, s.sorted_heights, s.height_count, height)
        s.height_count += 1
        s.level = quantile(s.sorted_heights, s.height_count, _LEVEL_QUANTILE)

    # An artefact or an interpolated beat falls between two usual beats without moving them. The rhythm skips it.
    before = min(max(since + s.skipped_interval, _SHORTEST_INTERVAL), LONGEST_INTERVAL) if since else 0.0
    median = quantile(s.sorted_intervals, s.interval_count, 0.5) if s.interval_count else 0.0
    is_odd = distance > _OTHER_SHAPE
    is_between = is_odd and next_distance < _OTHER_SHAPE and before > 0 and 0 < until < _ONE_INTERVAL * median - before
    skipped, s.skipped_interval = s.skipped_interval, before if is_between else 0.0
    if (before and not is_between) or not s.interval_count:
        interval = max(before or until or FIRST_INTERVAL, _SHORTEST_INTERVAL)
        remember(s.intervals, s.sorted_intervals, s.interval_count, interval)
        s.interval_count += 1
        s.long_interval += (interval - s.long_interval) / min(s.interval_count, 256)
        median = quantile(s.sorted_intervals, s.interval_count, 0.5)
    before, after = before or median, until or median
    lateness = _write_timing(s, before, after, features)

    is_blunt_and_fast = sharpness < _BLUNT * s.own_sharpness and before < _FAST_INTERVAL
    is_faint = is_weak(s, slot) or (height < _SMALL * s.own_height and change > _CHANGED)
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
    features[columns.MEAN_P_DISTANCE] = s.usual_p_unlikeness
    features[columns.P_HEIGHT] = bounded(_compressed((p_high - p_low) / size))
    features[columns.DISTANCE] = distance
    features[columns.LAST_DISTANCE] = s.last_unlikeness
    features[columns.MEAN_DISTANCE] = s.usual_unlikeness
    features[columns.P_DISTANCE] = p_distance
    features[columns.SHAPE_SHARE] = s.shape_counts[own] / all_counts
    features[columns.SHAPE_LATENESS] = bounded(s.shape_timings[own] - s.shape_timings[s.usual])

    if own == s.usual and not is_foreign:
        _learn_person(s, height, sharpness, width, before, size)
        s.own_count += s.shape_counts[own] > 1.5  # The first of a shape stands in only until there is a second.
    if is_first:
        s.last_height, s.last_sharpness = height, sharpness
    _write_build(s, slot, following, width, features)
    _write_surroundings(s, tick, size, features)
    features[columns.BOTH_TO_TWO_MEDIANS] = _log_feature(before + after, 2 * median)
    features[columns.BEFORE_TO_USUAL] = _log_feature(before, 0.7)
    features[columns.AFTER_TO_USUAL] = _log_feature(after, 0.7)
    features[columns.SINCE_TO_BEFORE] = _log_feature(since or before, before)
    features[columns.BEFORE_TO_OWN] = _log_feature(before, s.own_interval)
    features[columns.SHAPE_COUNT_TO_USUAL] = _log_feature(s.shape_counts[own], 7.0)
    features[columns.NEXT_DISTANCE] = next_distance
    features[columns.CHANGE] = change
    features[columns.NEXT_CHANGE] = _qrs_distance(s.beat_wave, s.next_wave)
    features[columns.RECENT_DISTANCE] = s.recent_unlikeness
    features[columns.RECENT_CHANGE] = s.recent_change
    features[columns.RARE_SHAPE_SHARE] = s.odd_share
    features[columns.FEW_BEATS] = 4 / (s.beats + 3)
    features[columns.FEW_USUAL_BEATS] = 4 / (s.own_count + 4)
    features[columns.IS_BEFORE_UNKNOWN] = since == 0
    features[columns.IS_AFTER_UNKNOWN] = until == 0
    features[columns.IS_BETWEEN] = is_between
    features[columns.FOLLOWS_ONE_BETWEEN] = skipped > 0
    features[columns.IS_BUSY] = is_busy
    features[columns.IS_FOREIGN] = is_foreign
    is_usual = distance < _OTHER_SHAPE
    describe_atria(s, slot, before if since else 0.0, size, is_usual, is_between, features[columns.HISTORY :])

    # The rhythm network need not look at a signal whose beats are sharp, unhurried and mostly the usual one.
    is_plain = distance < _PLAIN_SHAPE or (s.last_unlikeness < _PLAIN_SHAPE and next_distance < _PLAIN_SHAPE)
    if not is_plain or s.own_sharpness < _PULSE_SHARPNESS or s.own_count < _SETTLED_BEATS or before < _HURRIED:
        s.last_odd = tick
    if own == s.usual and before > _NOT_EARLY * median:
        s.usual_p_unlikeness += (p_distance - s.usual_p_unlikeness) / min(s.beats, 12)
    s.usual_unlikeness += (min(distance, 0.5) - s.usual_unlikeness) / min(s.beats, 32)
    s.recent_unlikeness += (distance - s.recent_unlikeness) / min(s.beats, 3)
    s.recent_change += (change - s.recent_change) / min(s.beats, 3)
    s.recent_width += (width - s.recent_width) / min(s.beats, 3)
    s.odd_share += ((s.shape_counts[own] < _RARE_COUNT) - s.odd_share) / 10
    s.last_unlikeness, s.last_height, s.last_sharpness = distance, height, sharpness
    s.last_tick, s.last_offset = tick, s.beat_offsets[slot]
    for index in range(WAVE_SAMPLES):
        s.last_wave[index] = s.beat_wave[index]
    return width
