"""Finding candidate beats among the peaks of the slope envelope.

Every rule is relative, so gain and polarity do not matter. The beat network has the last word on each candidate.
"""

from typing import Any

import numpy as np

from spikewright.ecg.live.maths import TINY
from spikewright.ecg.live.state import NEVER, POWER_RING, QUEUE, RATE, RING, ticks
from spikewright.engine.portable import LOG_OF_TWO, called, exp, inlined

REFRACTORY = ticks(0.2)
_T_WAVE, _TALL_T_WAVE = ticks(0.38), ticks(0.34)
_OLDEST_SPARE = ticks(1.6)
_PATIENCE = ticks(2)
_CENTROID_REACH = ticks(0.075)
_CENTROID_TAPER = 1 / (_CENTROID_REACH + 1) ** 2
_BEND_REACH = ticks(0.06)
# Fitted to DS1, the paced records and svdb. Intervals are shares of the usual one.
_LEVEL_SHARE, _NOISE_SHARE = 0.425, 0.5  # The threshold takes these of the beats' height and of the noise's.
_BENDS_TO_SLOPES = 14.0  # brings a narrow QRS's sharpness near 1
_ONE_COMPLEX, _ONE_FAST_COMPLEX = 0.235 * RATE, 0.8  # Peaks nearer than these ticks and this interval are one beat.
_CLEAR_OF_FLOOR = 6  # times the envelope's floor, for a small peak after a silence
# Shares of the expected height: a small peak, and the most that noise, a beat beside a splitter and a T wave count for.
_SMALL_PEAK, _MOST_NOISE, _TALL_BEAT, _TALLEST_T_WAVE = 0.5, 0.6, 1.1, 1.5
_NOISE_MEMORY = 8  # peaks
_T_WAVE_HEIGHT = 0.44  # share of the beat before
_TALL_T_WAVE_HEIGHT, _TALL_T_WAVE_SHARPNESS = 1.1, 0.55  # shares of the beat before
# Search-back: the interval that starts it, the least interval of the spare peak, and its share of the threshold.
_OVERDUE, _EARLIEST_SPARE, _SPARE_HEIGHT = 1.24, 0.37, 0.56
_SPLIT_INTERVAL, _SPLITTER_HEIGHT = 1.4, 0.75  # A peak is dropped between two this near, if under this share of them.
# Shares of the most beat-like first peak: the least and the most height of a beat, and the sharpness to be that peak.
_FIRST_HEIGHT, _SWING_HEIGHT, _SWING_SHARPNESS = 0.36, 2.5, 0.7
_FIRST_LEVEL = 0.8  # share of that peak, which the next beats are expected to reach
_FAINT_BESIDE_SECOND, _FAINT_BESIDE_TALLEST = 0.3, 0.2  # A sharp peak under these shares of the tallest two is noise.
_LONE_SWING = 8  # times the second tallest peak, from which the tallest is no beat


@inlined
def last_beat(s: Any) -> int:
    return s.beat_ticks[(s.found - 1) % QUEUE] if s.found else NEVER


@inlined
def expected_height(s: Any, now: int) -> float:
    """The recent beats' height, which halves each second once none has come for two."""
    overdue = now - last_beat(s) - _PATIENCE
    return s.level * exp(-LOG_OF_TWO * overdue / RATE) if overdue > 0 else s.level


@called
def _sharpness(s: Any, tick: int) -> float:
    """Curvature against slope: near 1 for a narrow QRS, and under a half for a T wave or a pulse."""
    bends = 0.0
    for centre in range(tick - _BEND_REACH, tick + _BEND_REACH + 1):
        middle = s.wave[centre & RING - 1]
        bend = s.wave[(centre - 2) & RING - 1] - middle - middle + s.wave[(centre + 2) & RING - 1]
        bends += bend * bend
    return np.sqrt(_BENDS_TO_SLOPES * bends) / (s.envelope[tick & RING - 1] + TINY)


@called
def _accept(s: Any, tick: int, height: float) -> None:
    if s.found > s.released:
        # Hindsight: a small peak that splits one normal interval was no beat.
        last, before = (s.found - 1) % QUEUE, (s.found - 2) % QUEUE
        if tick - s.beat_ticks[last] < min(_ONE_COMPLEX, _ONE_FAST_COMPLEX * s.usual_interval * RATE):
            if height < s.beat_heights[last]:
                return
            s.found -= 1
        elif s.found > 1 and s.level and tick - s.beat_ticks[before] < _SPLIT_INTERVAL * s.usual_interval * RATE:
            neighbours = min(height, s.beat_heights[before], s.level * _TALL_BEAT)
            s.found -= s.beat_heights[last] < _SPLITTER_HEIGHT * neighbours
    # The centre of the slopes' power moves smoothly with the signal, where the highest sample would jump.
    weight = moment = 0.0
    for offset in range(-_CENTROID_REACH, _CENTROID_REACH + 1):
        power = s.power[(tick + offset) & POWER_RING - 1] * (1 - offset * offset * _CENTROID_TAPER)
        weight, moment = weight + power, moment + power * offset
    slot = s.found % QUEUE
    s.beat_ticks[slot], s.beat_heights[slot], s.beat_sharpness[slot] = tick, height, _sharpness(s, tick)
    s.beat_offsets[slot] = moment / weight if weight else 0.0
    s.found += 1
    s.spare_height = 0


@called
def judge_peak(s: Any, tick: int, height: float) -> None:
    # P and T waves can be as steep as a small beat, but they are not as sharp.
    sharpness, last = _sharpness(s, tick), (s.found - 1) % QUEUE
    height *= np.sqrt(np.sqrt(sharpness))
    since, previous = tick - last_beat(s), s.beat_heights[last] if s.found else 0.0
    level = expected_height(s, tick)
    if since > _PATIENCE and height < _CLEAR_OF_FLOOR * s.floor and height < _SMALL_PEAK * s.level:
        return  # However low expectations have sunk, a beat stands out from what is around it.
    threshold = _LEVEL_SHARE * level + _NOISE_SHARE * min(s.noise_height, _MOST_NOISE * level)
    is_t_wave = since < _T_WAVE and height < min(
        _T_WAVE_HEIGHT * previous, _TALLEST_T_WAVE * level if level else np.inf
    )
    if since < _TALL_T_WAVE and height < _TALL_T_WAVE_HEIGHT * previous:
        is_t_wave |= sharpness < _TALL_T_WAVE_SHARPNESS * s.beat_sharpness[last]
    if height > threshold and not is_t_wave:
        if since > _OVERDUE * s.usual_interval * RATE and s.spare_height and tick - s.spare_tick > _T_WAVE:
            _accept(s, s.spare_tick, s.spare_height)
        _accept(s, tick, height)
        return
    s.noise_height += (min(height, level) - s.noise_height) / _NOISE_MEMORY
    if since > max(_T_WAVE, _EARLIEST_SPARE * s.usual_interval * RATE) and height > max(
        _SPARE_HEIGHT * threshold, s.spare_height
    ):
        s.spare_tick, s.spare_height = tick, height


@called
def watch_envelope(s: Any, first: int, end: int) -> None:
    """A peak is judged once nothing higher has followed it for the refractory time."""
    earlier, height = s.envelope[(first - 2) & RING - 1], s.envelope[(first - 1) & RING - 1]
    for now in range(first, end):
        later = s.envelope[now & RING - 1]
        if (height > s.peak_height) & (earlier <= height) & (height > later):
            s.peak_tick, s.peak_height = now - 1, height
        elif (now - s.peak_tick >= REFRACTORY) & (s.peak_height > 0):
            judge_peak(s, s.peak_tick, s.peak_height)
            s.peak_height = 0
        earlier, height = height, later
    if s.spare_height:
        # When a beat is overdue, the best peak that was passed over is taken after all.
        if end - s.spare_tick > _OLDEST_SPARE:
            s.spare_height = 0
        elif end - REFRACTORY - last_beat(s) > _OVERDUE * s.usual_interval * RATE:
            _accept(s, s.spare_tick, s.spare_height)


@called
def weed_first_candidates(s: Any) -> None:
    """Until there is a level to expect, every peak is taken. Keep those that stand up to the most beat-like one.

    A peak that is far taller and blunter than that one is the amplifier settling, or a hand finding its place."""
    sharpest = 0.0
    for beat in range(s.released, s.found):
        sharpest = max(sharpest, s.beat_sharpness[beat % QUEUE])
    tallest = runner_up = tallest_sharp = 0.0
    for beat in range(s.released, s.found):
        height = s.beat_heights[beat % QUEUE]
        tallest, runner_up = max(tallest, height), max(runner_up, min(tallest, height))
        if s.beat_sharpness[beat % QUEUE] > _SWING_SHARPNESS * sharpest:
            tallest_sharp = max(tallest_sharp, height)
    # Faint noise between wide beats is sharp too.
    is_beat_like = tallest_sharp > _FAINT_BESIDE_SECOND * runner_up and s.found - s.released > 1
    reference = tallest_sharp if is_beat_like else tallest
    if tallest < _LONE_SWING * runner_up and tallest_sharp < _FAINT_BESIDE_TALLEST * tallest:
        reference = tallest
    keep_candidates(s, reference, _SWING_HEIGHT * reference)


@called
def keep_candidates(s: Any, reference: float, tallest: float) -> None:
    """Expect beats of this height, and drop the waiting candidates that are far smaller, or above `tallest`."""
    kept = s.released
    for beat in range(s.released, s.found):
        old, new = beat % QUEUE, kept % QUEUE
        if _FIRST_HEIGHT * reference < s.beat_heights[old] <= tallest:
            s.beat_ticks[new], s.beat_offsets[new] = s.beat_ticks[old], s.beat_offsets[old]
            s.beat_heights[new], s.beat_sharpness[new] = s.beat_heights[old], s.beat_sharpness[old]
            kept += 1
    s.found, s.level = kept, _FIRST_LEVEL * reference
