"""Finding beats among the peaks of the slope envelope. Every rule is relative, so gain and polarity do not matter."""

from typing import Any

from spikewright.ecg.live.state import QUEUE, RATE, RING, ticks
from spikewright.engine.jit import called, inlined

REFRACTORY = ticks(0.2)
_T_WAVE = ticks(0.38)
_OLDEST_SPARE = ticks(1.6)
_PATIENCE = ticks(2)
_CENTROID_REACH = ticks(0.075)
_BEND_REACH = ticks(0.06)
# Fitted to DS1, the paced records and svdb. Intervals are shares of the usual one.
_LEVEL_SHARE, _NOISE_SHARE = 0.425, 0.5
_BENDS_TO_SLOPES, _SHARPNESS_POWER = 14.0, 0.125
_ONE_COMPLEX = 0.235 * RATE
_CLEAR_OF_FLOOR = 6
_T_WAVE_HEIGHT = 0.44
_OVERDUE, _EARLIEST_SPARE, _SPARE_HEIGHT = 1.24, 0.37, 0.56
_SPLIT_INTERVAL, _SPLITTER_HEIGHT = 1.4, 0.75
_NEVER = -10 * RATE


@inlined
def last_beat(s: Any) -> int:
    return s.beat_ticks[(s.found - 1) % QUEUE] if s.found else _NEVER


@inlined
def expected_height(s: Any, now: int) -> float:
    """The recent beats' height, which halves each second once none has come for two."""
    overdue = now - last_beat(s) - _PATIENCE
    return s.level * 0.5 ** (overdue / RATE) if overdue > 0 else s.level


@called
def _accept(s: Any, tick: int, height: float) -> None:
    if s.found > s.released:
        # Hindsight: a small peak that splits one normal interval, or comes before any true beat, was none.
        last = (s.found - 1) % QUEUE
        before = (s.found - 2) % QUEUE
        if tick - s.beat_ticks[last] < _ONE_COMPLEX:
            if height < s.beat_heights[last]:
                return
            s.found -= 1
        elif s.found == 1 or s.level == 0:
            s.found -= s.beat_heights[last] < 0.4 * height
        elif tick - s.beat_ticks[before] < _SPLIT_INTERVAL * s.usual_interval * RATE:
            s.found -= s.beat_heights[last] < _SPLITTER_HEIGHT * min(height, s.beat_heights[before], s.level * 1.1)
    # The centre of the slopes' power moves smoothly with the signal, where the highest sample would jump.
    weight = moment = 0.0
    for offset in range(-_CENTROID_REACH, _CENTROID_REACH + 1):
        power = s.power[(tick + offset) & RING - 1] * (1 - (offset / (_CENTROID_REACH + 1)) ** 2)
        weight, moment = weight + power, moment + power * offset
    slot = s.found % QUEUE
    s.beat_ticks[slot], s.beat_heights[slot] = tick, height
    s.beat_times[slot] = tick + (moment / weight if weight else 0.0)
    s.found += 1
    s.spare_height = 0


@called
def judge_peak(s: Any, tick: int, height: float) -> None:
    # P and T waves can be as steep as a small beat, but they are not as sharp.
    bends = 0.0
    for centre in range(tick - _BEND_REACH, tick + _BEND_REACH + 1):
        bends += (
            s.wave[(centre - 2) & RING - 1] - 2 * s.wave[centre & RING - 1] + s.wave[(centre + 2) & RING - 1]
        ) ** 2
    height *= (_BENDS_TO_SLOPES * bends / height**2) ** _SHARPNESS_POWER
    since, previous = tick - last_beat(s), s.beat_heights[(s.found - 1) % QUEUE] if s.found else 0.0
    level = expected_height(s, tick) if s.level else previous * (since < _PATIENCE)
    if since > _PATIENCE and height < _CLEAR_OF_FLOOR * s.floors.mean():
        return  # However low expectations have sunk, a beat stands out from what is around it.
    noise = min(s.noise_height, 0.6 * level)
    threshold = _LEVEL_SHARE * level + _NOISE_SHARE * noise
    is_t_wave = since < _T_WAVE and height < min(_T_WAVE_HEIGHT * previous, 1.5 * level)
    if height > threshold and not is_t_wave:
        if since > _OVERDUE * s.usual_interval * RATE and s.spare_height and tick - s.spare_tick > _T_WAVE:
            _accept(s, s.spare_tick, s.spare_height)
        _accept(s, tick, height)
        return
    s.noise_height += (height - s.noise_height) / 8
    if since > max(_T_WAVE, _EARLIEST_SPARE * s.usual_interval * RATE) and height > max(
        _SPARE_HEIGHT * threshold, s.spare_height
    ):
        s.spare_tick, s.spare_height = tick, height


@inlined
def watch_envelope(s: Any, now: int) -> None:
    """A peak is judged once nothing higher has followed it for the refractory time."""
    height = s.envelope[(now - 1) & RING - 1]
    if height > s.peak_height and s.envelope[(now - 2) & RING - 1] <= height > s.envelope[now & RING - 1]:
        s.peak_tick, s.peak_height = now - 1, height
    elif s.peak_height and now - s.peak_tick >= REFRACTORY:
        judge_peak(s, s.peak_tick, s.peak_height)
        s.peak_height = 0
    if s.spare_height:
        # When a beat is overdue, the best peak that was passed over is taken after all.
        if now - s.spare_tick > _OLDEST_SPARE:
            s.spare_height = 0
        elif now - REFRACTORY - last_beat(s) > _OVERDUE * s.usual_interval * RATE:
            _accept(s, s.spare_tick, s.spare_height)
