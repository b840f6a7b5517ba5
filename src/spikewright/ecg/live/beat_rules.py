"""Episodes that follow from the beats: pauses, fast and slow rates, runs, bigeminy and atrial fibrillation."""

from typing import Any

import numpy as np

from spikewright.ecg.live.classes import S, V
from spikewright.ecg.live.episodes import (
    AF,
    ASYSTOLE,
    BIGEMINY,
    BRADYCARDIA,
    FLAT_LINE,
    LOST,
    PAST_PEAK,
    PAUSE,
    S_RUN,
    TACHYCARDIA,
    TRIGEMINY,
    V_RUN,
    VF,
    VT,
    begin,
    close_span,
    finish,
    support,
    weigh,
)
from spikewright.ecg.live.state import RATE, ticks
from spikewright.engine.portable import called, inlined

SHORTEST_PAUSE, SHORTEST_ASYSTOLE = ticks(2), ticks(4)
SOME_VENTRICULAR = 0.3  # a window's chance, above which it confirms V beats
_VERY_FAST, _FAST, _SLOW = 150, 100, 50  # beats a minute
_RATE_LASTS = 6.0  # seconds of a fast or slow rate that begin its episode, and of another that end it
_RATE_SLACK = 0.05  # share by which the rate must pass back over its limit to count against an open episode
_MOST_A_BEAT = 2.0  # seconds that one interval counts for, so that a single pause is no bradycardia
_SHORTEST_RUN = 3  # beats
_PATTERN_REPEATS = 2  # equal gaps between V beats that make bigeminy or trigeminy
# A fast V run is a tachycardia by its beats alone while it is this short, if very fast or of this mean confidence.
_UNCONFIRMED_RUN, _SURE_RUN = ticks(6), 0.93
# Sums of the fibrillation network's log odds, a beat at a time: to begin an episode, to end it, and to give no S.
_AF_BEGINS, _AF_ENDS, _AF_HIDES_S = 15.0, 30.0, 5.0
_AF_MOST_A_BEAT = 2.5  # of those log odds, either way
_AF_LOSS_BY_DOUBT = 5.0  # False beats make any rhythm look irregular.
_AF_FIRST_BEATS = 8  # Evidence that begins within these dates from the start of the recording.
_AF_LAG = ticks(3)  # by which its features trail a change


@inlined
def is_ventricular(d: Any) -> bool:
    return d.is_open[VT] + d.is_open[VF] > 0


@called
def end_beat_episodes(d: Any, notices: np.ndarray, has_ended: bool) -> None:
    """When the beats stop. Fibrillation may go on behind an unreadable span, but not once the rhythm `has_ended`."""
    for kind in range(AF if has_ended else BRADYCARDIA, TRIGEMINY + 1):
        finish(d, notices, kind, d.supports[kind])
    d.run_count = d.pattern_count = d.last_interval = 0


@called
def begin_ventricular(d: Any, notices: np.ndarray, kind: int, start: int) -> None:
    start = max(start, d.ends[VT], d.ends[VF], d.ends[ASYSTOLE], d.closed_end)
    for other in (ASYSTOLE, FLAT_LINE, LOST):
        finish(d, notices, other, start)
    close_span(d, notices, start)
    finish(d, notices, TACHYCARDIA, min(d.supports[TACHYCARDIA], start))
    finish(d, notices, V_RUN, start)
    begin(d, notices, kind, start)


@called
def watch_fibrillation(d: Any, notices: np.ndarray, tick: int, log_odds: float, doubt: float) -> bool:
    """Return whether this beat may lie in atrial fibrillation. No episode reaches back over a beat labelled S."""
    amount = min(max(log_odds, -_AF_MOST_A_BEAT), _AF_MOST_A_BEAT) - _AF_LOSS_BY_DOUBT * doubt
    evidence = weigh(d, AF, amount, tick - _AF_LAG if d.beats > _AF_FIRST_BEATS else 0, tick + PAST_PEAK)
    if d.is_open[AF] and evidence >= _AF_ENDS:
        finish(d, notices, AF, d.supports[AF])
    elif not d.is_open[AF] and evidence >= _AF_BEGINS:
        begin(d, notices, AF, max(d.onsets[AF], d.last_s, d.ends[VF], d.ends[ASYSTOLE]))
        support(d, AF, tick + PAST_PEAK)
    return d.is_open[AF] > 0 or d.evidence[AF] > _AF_HIDES_S


@called
def watch_rate(d: Any, notices: np.ndarray, tick: int, interval: int) -> None:
    """The rate is that of the last two intervals, so that an early beat and the pause after it cancel."""
    rate = 60 * RATE / (0.5 * (interval + (d.last_interval or interval)))
    seconds, d.last_interval = min(interval / RATE, _MOST_A_BEAT), interval
    for kind in range(BRADYCARDIA, TACHYCARDIA + 1):
        slack = _RATE_SLACK * d.is_open[kind]
        holds = rate < _SLOW * (1 + slack) if kind == BRADYCARDIA else rate > _FAST * (1 - slack)
        if kind == TACHYCARDIA and is_ventricular(d):
            d.evidence[kind] = 0.0
        elif weigh(d, kind, seconds if holds else -seconds, tick - interval, tick) >= _RATE_LASTS:
            if d.is_open[kind]:
                finish(d, notices, kind, d.supports[kind])
            else:
                begin(d, notices, kind, d.onsets[kind])
                support(d, kind, tick)


@called
def report_pause(d: Any, notices: np.ndarray, tick: int) -> None:
    kind = PAUSE if tick - d.last_beat < SHORTEST_ASYSTOLE else ASYSTOLE
    begin(d, notices, kind, d.last_beat)
    finish(d, notices, kind, tick)


@called
def watch_runs(d: Any, notices: np.ndarray, tick: int, label: int, confidence: float) -> None:
    """Three ectopic beats of one class in a row are a run, and a fast ventricular one is a tachycardia."""
    if label != d.run_label or not d.run_count:
        for run in range(V_RUN, S_RUN + 1):
            finish(d, notices, run, d.supports[run])
        d.run_label, d.run_count, d.run_start, d.run_confidence = label, 0, tick, 0.0
    d.run_count, d.run_confidence = d.run_count + 1, d.run_confidence + confidence
    if d.run_count < _SHORTEST_RUN or (label != S and label != V):
        return
    # Beats can be wide for other reasons, so the rhythm network must confirm a run that is long or in doubt.
    rate, is_short = 60 * RATE * (d.run_count - 1) / (tick - d.run_start), tick - d.run_start < _UNCONFIRMED_RUN
    is_plain = is_short and (rate > _VERY_FAST or d.run_confidence > _SURE_RUN * d.run_count)
    is_fast = rate > _FAST and (is_plain or d.ventricular > SOME_VENTRICULAR)
    kind = S_RUN if label == S else VT if is_fast else V_RUN
    if kind == VT and not is_ventricular(d):
        begin_ventricular(d, notices, kind, max(d.run_start - PAST_PEAK, d.supports[V_RUN]))
    elif kind == S_RUN or not is_ventricular(d):
        begin(d, notices, kind, max(d.run_start - PAST_PEAK, d.ends[VT], d.ends[VF]))
    if d.is_open[kind]:
        support(d, kind, tick + PAST_PEAK)


@called
def watch_patterns(d: Any, notices: np.ndarray, tick: int, label: int) -> None:
    """Bigeminy and trigeminy: three or more ventricular beats, each the second or the third beat after the last."""
    d.since_v += 1
    if (label == V) != (d.since_v == d.pattern):
        for pattern in range(BIGEMINY, TRIGEMINY + 1):
            finish(d, notices, pattern, d.supports[pattern])
        d.pattern_count = 0
    if label != V:
        return
    if not d.pattern_count:
        d.pattern, d.pattern_start = d.since_v if d.last_v > d.closed_end else 0, d.last_v
    d.pattern_count, d.since_v, d.last_v = d.pattern_count + 1, 0, tick
    if d.pattern_count >= _PATTERN_REPEATS and 2 <= d.pattern <= 3:
        kind = BIGEMINY if d.pattern == 2 else TRIGEMINY
        begin(d, notices, kind, max(d.pattern_start - PAST_PEAK, d.ends[BIGEMINY], d.ends[TRIGEMINY]))
        support(d, kind, tick + PAST_PEAK)
