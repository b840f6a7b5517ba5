"""The front end's loop: resample and filter a stride at a time, and report the candidates, windows and faults."""

from typing import Any

import numpy as np

from spikewright.ecg.live.atria import is_irregular
from spikewright.ecg.live.clock import end_recording, ticks_since_described, ticks_to_end
from spikewright.ecg.live.detection import (
    REFRACTORY,
    expected_height,
    judge_peak,
    last_beat,
    watch_envelope,
    weed_first_candidates,
)
from spikewright.ecg.live.features import (
    FAMILIAR,
    LONGEST_INTERVAL,
    describe,
    forget_faint_start,
    is_spike,
    is_steady,
    is_weak,
)
from spikewright.ecg.live.maths import TINY, dot
from spikewright.ecg.live.quality import BLOCK, check_block, check_level_run, is_in_fault, mark_gap
from spikewright.ecg.live.state import (
    CANDIDATE,
    FAULT,
    FRACTION_BITS,
    ODD_WINDOW,
    PLAIN_WINDOW,
    POWER_RING,
    QUEUE,
    RATE,
    RING,
    STRIDE,
    WINDOW,
    ticks,
)
from spikewright.ecg.live.windows import describe_window
from spikewright.engine.portable import LANES, called, entry, inlined

STEP = ticks(0.6)
"""Ticks from one window to the next."""
LARGEST_SAMPLE = 1e15
"""One that is no smaller than this counts as missing, as NaN does."""
_MOST_PHASES, _MOST_TAPS = 64, 2048  # The second is over all phases, and keeps the table small enough for firmware.
_SPAN_GROUP = 32
_FRACTION = (1 << FRACTION_BITS) - 1
_CUTOFF, _HALF_WIDTH = 36.0, 0.06  # hertz and seconds: mains hum at 50 and 60 Hz is over 40 dB down
_SLOPE_REACH = 3
_SMOOTHING = np.hanning(18)[1:-1].astype(np.float32)
_OLD_POWERS = len(_SMOOTHING) - 1
_LAG = _SLOPE_REACH + len(_SMOOTHING) // 2  # ticks by which the envelope trails the wave
_EARLIEST_RELEASE, _LATEST_RELEASE = ticks(0.9), ticks(1.7)
_LONGEST_AFTER = (_LATEST_RELEASE - REFRACTORY) / RATE
_PEAK_REACH, _HALF_QRS, _CUT_REACH = ticks(0.05), ticks(0.03), ticks(0.12)
# The quiet before a beat is an envelope under this share of its height, sought from its P wave this far back.
_QUIET_SHARE, _P_REACH, _LONGEST_QUIET = 0.4, ticks(0.15), ticks(4.4)
_ODD_FOR, _MISSING = ticks(3.2), ticks(2.2)  # Windows are odd for so long after an odd beat, or after so long without.
_LASTING_CLIPPING = ticks(1.5)
_FAINT_CANDIDATE = 0.1  # share of the person's usual height, up to which a waiting candidate holds up no window
_HUM_FALLS, _HUM_RISES = 0.5, 0.05  # the weight of one measurement in the usual hum
_SPENT = 1e-15  # The high-pass filter is set to zero below this.
# A second-order Butterworth high-pass at 1 Hz, against baseline wander.
_WARPED = np.tan(np.pi * 1.0 / RATE)
_GAIN = 1 / (1 + np.sqrt(2) * _WARPED + _WARPED**2)
_FEEDBACK, _OLDER_FEEDBACK = 2 * (_WARPED**2 - 1) * _GAIN, (1 - np.sqrt(2) * _WARPED + _WARPED**2) * _GAIN
_TAIL = ticks(0.7)  # At the end, the last value is held this long, for the filters and a last beat's wave to pass.


def resampling_filters(fs: float, places: int) -> tuple[np.ndarray, int, int]:
    """A windowed-sinc low-pass for each of the `places` where a tick can fall between two samples, or for fewer.

    Zeros at their start make their length suit vectors. Also returns how many samples they reach past that place,
    and how many to keep for a tick, which is also the stretch in which hum is measured."""
    half, phases = int(_HALF_WIDTH * fs), min(places, _MOST_PHASES)
    padding = -2 * half % LANES
    while phases * (2 * half + padding) > _MOST_TAPS:
        phases //= 2
    fractions = (np.arange(phases) * _MOST_PHASES // phases + 0.5) / _MOST_PHASES
    seconds = (np.arange(1 - half, half + 1) - fractions[:, None]) / fs
    taps = np.sinc(2 * _CUTOFF * seconds) * np.i0(4 * np.sqrt(np.maximum(1 - (seconds * fs / half) ** 2, 0)))
    taps = np.pad(taps / taps.sum(axis=1, keepdims=True), ((0, 0), (padding, 0)))
    return taps.astype(np.float32), half, 2 * half + -2 * half % _SPAN_GROUP


@inlined
def hand_over(s: Any) -> None:
    """Called when a finding is whole. Python lets them gather; firmware acts on each here, and needs room for one."""


@inlined
def _report(s: Any, findings: np.ndarray, kind: int, start: int, end: int) -> Any:
    finding = findings[s.findings_out]
    finding.kind, finding.start, finding.end = kind, start, end
    s.findings_out += 1
    return finding


@called
def _peak(s: Any, tick: int) -> float:
    """How many ticks from this one the wave is farthest from zero."""
    top, height = tick, abs(s.wave[tick & RING - 1])
    for other in range(tick - _PEAK_REACH, tick + _PEAK_REACH + 1):
        if abs(s.wave[other & RING - 1]) > height:
            top, height = other, abs(s.wave[other & RING - 1])
    left, middle, right = s.wave[(top - 1) & RING - 1], s.wave[top & RING - 1], s.wave[(top + 1) & RING - 1]
    bend = left - 2 * middle + right
    return top - tick + (min(max((left - right) / (2 * bend), -0.5), 0.5) if bend else 0.0)


@called
def _release(s: Any, findings: np.ndarray, features: np.ndarray) -> None:
    slot, following = s.released % QUEUE, (s.released + 1) % QUEUE
    s.released += 1
    tick, offset = s.beat_ticks[slot], s.beat_offsets[slot]
    peak, remaining = _peak(s, tick), ticks_to_end(s, tick)
    # Where clipping goes on, its complexes are described all the same: the rhythm network needs to know them.
    is_clipping = s.blind_end < s.fault_start <= tick < s.fault_end and s.fault_end - s.fault_start > _LASTING_CLIPPING
    if (is_in_fault(s, tick) and not is_clipping) or peak + _HALF_QRS > remaining:
        s.level *= s.beats > 0
        return
    last_break = s.fault_end if s.fault_start < tick else s.earlier_fault_end
    is_unbroken = s.beats > 0 and ticks_since_described(s, last_break) <= 0
    is_unbroken = is_unbroken or (is_clipping and ticks_since_described(s, s.fault_start) < 0)
    since = min((ticks_since_described(s, tick) + offset) / RATE, LONGEST_INTERVAL) if is_unbroken else 0.0
    until = _LONGEST_AFTER
    if s.found > s.released:
        until = min((s.beat_ticks[following] - tick + (s.beat_offsets[following] - offset)) / RATE, until)
    is_cut_short = 0 < s.fault_start - tick < until * RATE or until * RATE > remaining
    quiet, limit = tick - _P_REACH, _QUIET_SHARE * min(s.beat_heights[slot], max(s.level, s.own_height))
    while quiet > tick - _LONGEST_QUIET and s.envelope[quiet & RING - 1] < limit:
        quiet -= 4
    finding = _report(s, findings, CANDIDATE, quiet, tick)
    finding.peak, finding.is_cut = peak, remaining < _CUT_REACH
    finding.width = describe(s, slot, since, 0.0 if is_cut_short else max(until, 0.1), features[s.beats_out])
    finding.strength, finding.distance = s.beat_heights[slot] / (s.own_height + TINY), s.last_unlikeness
    finding.is_busy, finding.is_irregular = s.last_busy > tick, is_irregular(s)
    finding.is_clipped = is_clipping
    finding.is_steady, finding.is_spike = is_steady(s, features[s.beats_out]), is_spike(s, slot)
    s.beats_out += 1
    hand_over(s)


@called
def _raw_range(s: Any) -> float:
    """Of the last tenth of a second or so, before mains hum is filtered out."""
    high = low = s.raw[0]
    for index in range(s.raw_count):
        high, low = max(high, s.raw[index]), min(low, s.raw[index])
    return high - low


@called
def _report_window(s: Any, now: int, findings: np.ndarray, windows: np.ndarray) -> None:
    is_plain = s.beats and now - max(s.last_odd, s.last_busy) > _ODD_FOR and now - last_beat(s) < _MISSING
    finding = _report(s, findings, PLAIN_WINDOW if is_plain else ODD_WINDOW, now - WINDOW, now)
    finding.settled = now - REFRACTORY
    for beat in range(s.released, s.found):
        if s.beat_heights[beat % QUEUE] > _FAINT_CANDIDATE * s.own_height and not is_weak(s, beat % QUEUE):
            finding.settled = min(finding.settled, s.beat_ticks[beat % QUEUE])
    if not is_plain:
        swing = describe_window(s, now, windows[s.windows_out])
        finding.is_swinging = swing > s.own_size
        finding.is_humming = _raw_range(s) > s.own_size + 2 * s.usual_hum
        s.windows_out += 1
    hand_over(s)
    if s.tick % (2 * STEP) == 0 and now - last_beat(s) < RATE and s.last_unlikeness < FAMILIAR:
        # It falls fast and rises slowly, because some of these moments hold a beat.
        change = _raw_range(s) - s.usual_hum
        s.usual_hum += change * (_HUM_FALLS if change < 0 else _HUM_RISES)


@called
def _smooth(powers: np.ndarray, envelope: np.ndarray, count: int) -> None:
    """`count` is no constant, or the compiler would unroll this loop in place of running it on vectors."""
    for index in range(count):
        total = 0.0
        for tap in range(_OLD_POWERS + 1):
            total += powers[np.uint64(index + tap)] * _SMOOTHING[tap]
        envelope[np.uint64(index)] = np.sqrt(total)


@called
def _filter_stride(s: Any, filters: np.ndarray) -> None:
    place, taps, first = s.raw_fraction, filters.shape[1], s.tick
    for tick in range(first, first + STRIDE):
        phase = (place & _FRACTION) * len(filters) >> FRACTION_BITS
        oldest = (place >> FRACTION_BITS) + s.raw_span - taps
        s.smooth[tick & RING - 1] = dot(s.raw, oldest, filters[np.uint64(phase)], taps)
        place += s.raw_step
    # Differences come first, so that the baseline's offset is gone before anything is rounded.
    last, older, value = s.high_pass[0], s.high_pass[1], s.smooth[(first - 1) & RING - 1]
    rise = value - s.smooth[(first - 2) & RING - 1]
    for tick in range(first, first + STRIDE):
        last_rise, rise, value = rise, s.smooth[tick & RING - 1] - value, s.smooth[tick & RING - 1]
        last, older = _GAIN * (rise - last_rise) - _OLDER_FEEDBACK * older - _FEEDBACK * last, last
        s.wave[tick & RING - 1] = last
    # On a flat line the filter would fade into numbers so small that processors slow down on them.
    is_spent = abs(last) + abs(older) < _SPENT
    s.high_pass[0], s.high_pass[1] = 0.0 if is_spent else last, 0.0 if is_spent else older
    # Copies that do not wrap around let the smoothing run on vectors.
    for index in range(STRIDE + 2 * _SLOPE_REACH):
        s.stride_wave[index] = s.wave[(first + index - 2 * _SLOPE_REACH) & RING - 1]
    for index in range(_OLD_POWERS):
        s.stride_power[index] = s.stride_power[STRIDE + index]
    for index in range(STRIDE):
        slope = 0.0
        for offset in range(1, _SLOPE_REACH + 1):
            slope += s.stride_wave[index + _SLOPE_REACH + offset] - s.stride_wave[index + _SLOPE_REACH - offset]
        s.stride_power[_OLD_POWERS + index] = s.power[(first + index - _SLOPE_REACH) & POWER_RING - 1] = slope * slope
    _smooth(s.stride_power, s.stride_wave, s.stride)
    for index in range(STRIDE):
        s.envelope[(first + index - _LAG) & RING - 1] = s.stride_wave[index]
    s.tick += STRIDE
    spent = np.int32(place >> FRACTION_BITS)
    for index in range(s.raw_count - spent):
        s.raw[np.uint64(index)] = s.raw[np.uint64(index + spent)]
    s.raw_fraction, s.raw_count = place & _FRACTION, s.raw_count - spent


@inlined
def _report_fault(s: Any, findings: np.ndarray) -> None:
    if s.has_new_fault:
        finding = _report(s, findings, FAULT, s.fault_start, s.fault_end)
        finding.reason, finding.is_railed, s.has_new_fault = s.fault_reason, s.is_railed, False
        hand_over(s)


@inlined
def _watch_stride(s: Any, findings: np.ndarray, features: np.ndarray, windows: np.ndarray) -> None:
    now = s.tick - _LAG - 1
    _report_fault(s, findings)
    watch_envelope(s, max(now + 1 - STRIDE, 2), now + 1)
    if s.tick % BLOCK == 0:
        check_block(s, now, expected_height(s, now))
    if s.tick % STEP == 0 and ticks_to_end(s, now) > 0:
        _report_window(s, now, findings, windows)
    while s.found > s.released:
        age = now - s.beat_ticks[s.released % QUEUE]
        if age < (_EARLIEST_RELEASE if s.found > s.released + 1 and s.beats else _LATEST_RELEASE):
            break
        if s.level:
            forget_faint_start(s)
            _release(s, findings, features)
        else:
            weed_first_candidates(s)


@called
def _take_samples(s: Any, samples: np.ndarray, first: int, wanted: int) -> int:
    """Check samples from `first` on and add them to `raw`, until that holds `wanted`. Returns the next one's index."""
    end = min(len(samples), first + (wanted - s.raw_count) * s.group - s.group_count)
    held, run, highest, lowest = s.held, s.run, s.highest[0], s.lowest[0]
    count, total, summed, group, long_run = s.raw_count, s.group_sum, s.group_count, s.group, s.shortest_clipping
    for index in range(first, end):
        value = samples[np.uint64(index)]
        if abs(value) < LARGEST_SAMPLE:
            is_same = value == held
            run, s.before_run[int(is_same)] = (run + 1) * is_same, held
            held, highest, lowest = value, max(highest, value), min(lowest, value)
            if run >= long_run:
                s.highest[0], s.lowest[0] = highest, lowest
                check_level_run(s, s.samples + index - first, run, value, value - s.before_run[0])
        else:
            mark_gap(s, s.samples + index - first)
        total, summed = total + held, summed + 1
        if summed == group:
            s.raw[np.uint64(count)] = total
            count, total, summed = count + 1, 0.0, 0
    s.held, s.run, s.highest[0], s.lowest[0] = held, run, highest, lowest
    s.raw_count, s.group_sum, s.group_count, s.samples = count, total, summed, s.samples + end - first
    return end


@entry
def advance(
    state: np.ndarray,
    filters: np.ndarray,
    samples: np.ndarray,
    is_last: bool,
    findings: np.ndarray,
    features: np.ndarray,
    windows: np.ndarray,
) -> tuple[int, int, int]:
    """Take samples, and return how many findings, rows of beat features and rows of window features were written.

    The samples are less the recording's first, so that a large offset costs a float32 no digits."""
    s, taken = state[0], 0
    s.findings_out = s.beats_out = s.windows_out = 0
    while True:
        wanted = np.int32((s.raw_fraction + (STRIDE - 1) * s.raw_step) >> FRACTION_BITS) + s.raw_span
        taken = _take_samples(s, samples, taken, wanted)
        if s.raw_count < wanted:
            if is_last:
                end_recording(s)
            if not is_last or s.tick - s.end_tick > _TAIL:
                break
            for index in range(s.raw_count, wanted):
                s.raw[index] = s.held * s.group
            s.raw_count = wanted
        _filter_stride(s, filters)
        _watch_stride(s, findings, features, windows)
    if is_last:
        if s.peak_height:
            judge_peak(s, s.peak_tick, s.peak_height)
        while s.found > s.released:
            if s.level:
                _release(s, findings, features)
            else:
                weed_first_candidates(s)
    return s.findings_out, s.beats_out, s.windows_out
