"""From the front end's findings and the networks' logits to beats, episodes and unreadable spans."""

from typing import Any

import numpy as np

from spikewright.ecg.live.beat_rules import (
    SHORTEST_ASYSTOLE,
    SHORTEST_PAUSE,
    SOME_VENTRICULAR,
    begin_ventricular,
    end_beat_episodes,
    is_ventricular,
    report_pause,
    watch_fibrillation,
    watch_patterns,
    watch_rate,
    watch_runs,
)
from spikewright.ecg.live.classes import ARTEFACT, FIBRILLATION, NO_ECG, NOISY, ORGANISED, STILL, TACHYCARDIA, N, S, V
from spikewright.ecg.live.clock import sample_at
from spikewright.ecg.live.episodes import (
    ASYSTOLE,
    FLAT_LINE,
    KINDS,
    LOST,
    PAST_PEAK,
    SPAN,
    STILL_OPEN,
    V_RUN,
    VF,
    VT,
    begin,
    close_span,
    finish,
    mark_unreadable,
    span_reason,
    support,
    weigh,
)
from spikewright.ecg.live.features import FAMILIAR
from spikewright.ecg.live.quality import GUARD, JOIN
from spikewright.ecg.live.state import CANDIDATE, CLIPPING, FAULT, FLAT, GAP, NOISE, ODD_WINDOW, RATE, WINDOW, ticks
from spikewright.engine.portable import called, entry, exp, inlined, log

_KIND_COUNT = len(KINDS)
_HALF_STEP = ticks(0.3)  # half the time from one window to the next
_T_WAVE = ticks(0.6)  # from a beat until its T wave is over
_BEAT_DELAY = ticks(2)  # the longest that a beat waits before it is given out
_MOST_A_WINDOW = 3.0  # The rhythm network's log odds are clipped to this, then summed up to the following limits.
_VENTRICULAR_BEGINS, _VENTRICULAR_ENDS, _ASYSTOLE_ENDS = 7.0, 8.0, 24.0
_SURELY_NO_ECG, _MOST_NO_ECG = 5.0, 40.0
_SOME_NOISE, _TURNS_NOISY, _STAYS_NOISY = 0.1, 0.8, 0.5  # a window's chances of noise
_SURE_IN_NOISE, _SURE_OF_ECTOPIC = 0.97, 0.9  # the chance that N needs in an unreadable span; any other, in some noise
_SURE_OF_BEAT, _LIKELY_BEAT, _LIKELY_ARTEFACT, _SURE_OF_ARTEFACT = 0.06, 0.25, 0.6, 0.85  # chances of an artefact
_DOUBT_IF_CLIPPED = 1.0  # taken from a clipped window's log odds of a ventricular rhythm
_SURE_OF_NORMAL, _SLOW_BEAT_WEIGHT = 0.9, 4  # Such a beat, after a second of quiet, counts as this many.
_P_WAVE_STRENGTH, _UNFAMILIAR = 0.18, 0.6  # a share of the usual beat's height; a distance from its shape
_FEW_STRAYS = 2  # in a row, which make a silence a possible asystole
_ESCAPE_INTERVAL = ticks(2.2)  # the longest in an escape rhythm
_HUM_WINDOWS = 3  # in a row, as one alone may just end on a beat
_SUSTAINED = ticks(10)  # of ventricular fibrillation, which then counts as an arrest
_BEATS_LOST, _RHYTHM_LOST = ticks(8), ticks(60)  # without a beat: ends rates, runs and patterns; ends AF too
_FEW_BEATS, _SURELY_AN_ECG = 4, 20  # beats given out, after which a silence is an alarm; the signal stays an ECG
_AGONAL_WIDTH, _AGONAL_STRENGTH = 1.25, 0.8  # An agonal complex passes these shares of the usual width and height.
_AGONAL_INTERVAL, _RECOVERED_BEATS = ticks(0.9), 5  # This many shorter intervals in a row are a rhythm again.
_QUICK_COMPLEXES = 3  # So many such intervals already stop the complexes from counting as a standstill.
_LIKELY_STILL, _SURELY_ORGANISED = 0.5, 0.9  # a window's chances
_LIKELY_VENTRICULAR, _SURELY_VENTRICULAR = 0.5, 0.9
_ARTEFACT_IN_VT = 0.9  # the chance of an artefact that drops a candidate in a sure ventricular tachycardia
# Fibrillation's share of the ventricular windows: to begin as VF, to turn from VT to VF, and to turn back.
_BEGINS_AS_VF, _TURNS_VF, _TURNS_VT = 0.6, 0.75, 0.15
_FIBRILLATION_GAIN = 0.2  # the weight of each window in that share
_ECG_BIAS = 1.0  # log odds by which each finding leans towards the present belief about whether this is an ECG
_AF_WHILE_VENTRICULAR = -1.0  # the log odds of atrial fibrillation that a beat in a ventricular rhythm counts for
_WIDTH_MEMORY = 64  # normal beats
_LEAST_CHANCE = 1e-6  # keeps log odds finite


@inlined
def _log_odds(chance: float) -> float:
    odds = (chance + _LEAST_CHANCE) / (1 - chance + _LEAST_CHANCE)
    return min(max(log(odds), -_MOST_A_WINDOW), _MOST_A_WINDOW)


@inlined
def _softmax(logits: np.ndarray, chances: np.ndarray) -> None:
    highest, total = logits[0], 0.0
    for logit in logits:
        highest = max(highest, logit)
    for index in range(len(chances)):
        chances[index] = exp(logits[index] - highest) if index < len(logits) else 0.0
        total += chances[index]
    for index in range(len(chances)):
        chances[index] /= total


@inlined
def _has_seen_a_heart(d: Any) -> bool:
    return not d.no_ecg and (d.beats >= _FEW_BEATS or d.last_ventricular > 0)


@called
def _take_fault(d: Any, notices: np.ndarray, fault: Any) -> None:
    could_be_still = fault.reason == FLAT and not fault.is_railed
    if (fault.reason == CLIPPING and is_ventricular(d)) or (could_be_still and d.is_open[ASYSTOLE]):
        return
    d.is_clipped = fault.reason == CLIPPING
    for kind in range(ASYSTOLE, ASYSTOLE + 1 if d.is_clipped else VT + 1):
        finish(d, notices, kind, max(fault.start, d.supports[kind]))
    mark_unreadable(d, notices, fault.start, fault.end, fault.reason)
    d.fault_end = fault.end
    is_lasting = fault.reason != CLIPPING and fault.end - max(fault.start, d.last_beat) >= SHORTEST_ASYSTOLE + GUARD
    if is_lasting and _has_seen_a_heart(d) and not (d.is_open[FLAT_LINE] or d.is_open[LOST]):
        begin(d, notices, LOST if fault.reason == GAP or fault.is_railed else FLAT_LINE, d.span_start)


@called
def _end_lost_signal(d: Any, notices: np.ndarray, end: int) -> None:
    finish(d, notices, FLAT_LINE, end)
    finish(d, notices, LOST, end)


@called
def _watch_ventricles(d: Any, notices: np.ndarray, middle: int, chances: np.ndarray) -> None:
    d.ventricular = 0.0 if d.no_ecg else chances[TACHYCARDIA] + chances[FIBRILLATION]
    kind, amount = VF if d.is_open[VF] else VT, _log_odds(d.ventricular)
    if d.fault_end > middle - WINDOW // 2 and d.is_clipped and not d.is_open[kind]:
        amount -= _DOUBT_IF_CLIPPED
    if amount > 0:
        is_first = not (d.is_open[kind] or d.evidence[kind])
        gain = 1.0 if is_first else _FIBRILLATION_GAIN
        d.fibrillation += (chances[FIBRILLATION] / d.ventricular - d.fibrillation) * gain
    evidence = weigh(d, kind, amount, middle - _HALF_STEP, middle + _HALF_STEP)
    if not d.is_open[kind]:
        if evidence >= _VENTRICULAR_BEGINS * (1 + d.is_open[ASYSTOLE]):
            start, d.evidence[kind] = d.onsets[kind], 0.0
            kind = VF if d.fibrillation > _BEGINS_AS_VF else VT
            begin_ventricular(d, notices, kind, start)
            support(d, kind, middle + _HALF_STEP)
    elif evidence >= _VENTRICULAR_ENDS:
        finish(d, notices, kind, d.supports[kind])
    elif not evidence and (d.fibrillation < _TURNS_VT if kind == VF else d.fibrillation > _TURNS_VF):
        finish(d, notices, kind, d.supports[kind])
        begin(d, notices, VT + VF - kind, d.ends[kind])
        kind = VT + VF - kind
    if d.is_open[kind]:
        d.is_arrested |= d.supports[kind] - d.starts[kind] > _SUSTAINED and kind == VF
        d.last_ventricular = d.supports[kind]


@inlined
def _doubt_ecg(d: Any, amount: float) -> None:
    """Add evidence that the signal is no ECG. A pulse wave does not follow many true beats."""
    d.no_ecg = min(max(d.no_ecg + amount, 0.0), _MOST_NO_ECG) if d.beats < _SURELY_AN_ECG else 0.0


@called
def _begin_standstill(d: Any, notices: np.ndarray, window: Any) -> None:
    last_sign_of_life = max(d.last_beat, d.last_ventricular)
    # A short span that opened in this silence was the start of it.
    is_recent = window.end - max(last_sign_of_life, d.fault_end) < 2 * SHORTEST_ASYSTOLE
    start = max(last_sign_of_life if is_recent else window.start, d.closed_end, d.fault_end)
    if window.settled - start < WINDOW - _T_WAVE or d.evidence[VT]:
        return
    # An amplifier that is knocked out of its range shows the same as a heart that stops. An open lead picks up hum.
    is_knocked = (
        window.is_swinging and is_recent and not d.is_arrested and d.last_beat > d.last_ventricular + _SUSTAINED
    )
    is_humming = d.last_hum == window.end and not d.is_arrested
    if is_knocked or is_humming:
        mark_unreadable(d, notices, start, window.end, NOISE if is_humming else FLAT)
        begin(d, notices, LOST if is_humming else FLAT_LINE, d.span_start)
    elif d.last_hum > window.start and not d.is_arrested:
        mark_unreadable(d, notices, start, window.end - _HALF_STEP, NOISE)
    else:
        close_span(d, notices, start)
        begin(d, notices, ASYSTOLE, start)
        support(d, ASYSTOLE, window.settled)
        d.is_arrested = True


@called
def _take_window(d: Any, notices: np.ndarray, window: Any, chances: np.ndarray) -> None:
    now = window.end
    if now > d.span_end + JOIN + _BEAT_DELAY:
        _end_lost_signal(d, notices, d.span_end)
        close_span(d, notices, d.span_end)
    if now - d.last_beat > _BEATS_LOST:
        end_beat_episodes(d, notices, now - d.last_beat > _RHYTHM_LOST or d.is_open[VF] + d.is_open[ASYSTOLE] > 0)
    if now < WINDOW // 2 - _HALF_STEP:
        return
    if now < d.fault_end and not is_ventricular(d):
        if d.is_clipped:  # Ventricular waves are often far taller than the beats that the gain was set for.
            _watch_ventricles(d, notices, now - WINDOW // 2, chances)
        return
    if window.kind == ODD_WINDOW and d.no_ecg > _SURELY_NO_ECG:  # Then only a clear ECG counts against it.
        _doubt_ecg(d, _log_odds(chances[NO_ECG] + chances[NOISY] + chances[STILL]) + _ECG_BIAS)
    elif window.kind == ODD_WINDOW or d.no_ecg <= _SURELY_NO_ECG:
        _doubt_ecg(d, _log_odds(chances[NO_ECG]) - _ECG_BIAS)
    _watch_ventricles(d, notices, now - WINDOW // 2, chances)
    d.noise, d.organised = chances[NOISY] + chances[NO_ECG], chances[ORGANISED]
    d.is_noisy = d.no_ecg > 0 or d.noise > (_STAYS_NOISY if d.is_noisy else _TURNS_NOISY)
    if is_ventricular(d):
        return
    last_sign_of_life = max(d.last_beat, d.last_ventricular)
    is_silent = window.settled - last_sign_of_life >= SHORTEST_ASYSTOLE
    is_agonal = d.is_arrested and now - d.last_agonal < SHORTEST_ASYSTOLE and d.quick_count < _QUICK_COMPLEXES
    is_agonal = is_agonal and d.supports[VF] > d.last_beat
    looks_still = chances[STILL] > _LIKELY_STILL
    d.hum_count = d.hum_count + 1 if window.kind == ODD_WINDOW and window.is_humming else 0
    if d.hum_count >= _HUM_WINDOWS and now - last_sign_of_life > SHORTEST_ASYSTOLE:
        d.last_hum = now
    if window.kind == ODD_WINDOW and window.start > d.last_beat + _HALF_STEP:
        d.first_swing = d.first_swing or (now if window.is_swinging else 0)
        d.last_still = window.start if looks_still else d.last_still
    is_back = window.start > max(d.fault_end, d.last_hum) and not window.is_humming
    if d.is_open[LOST] and is_back and is_silent and looks_still:  # The signal is back, but no beat with it.
        finish(d, notices, LOST, window.start)
        begin(d, notices, FLAT_LINE, window.start)
    is_doubtful = d.is_open[FLAT_LINE] + d.is_open[LOST] > 0
    is_still = looks_still or is_agonal or (d.last_hum == now and not (window.is_swinging or d.is_arrested))
    if d.is_open[ASYSTOLE]:
        if weigh(d, ASYSTOLE, 1.0 if is_agonal else _log_odds(chances[STILL]), now, window.start) >= _ASYSTOLE_ENDS:
            finish(d, notices, ASYSTOLE, d.supports[ASYSTOLE])
    elif is_silent and _has_seen_a_heart(d) and is_still and not is_doubtful:
        _begin_standstill(d, notices, window)
    elif d.is_noisy:
        after_beats = max(d.last_beat + _T_WAVE if d.beats else 0, window.start - _BEAT_DELAY)
        mark_unreadable(d, notices, min(now - _BEAT_DELAY, after_beats), now - _HALF_STEP, NOISE)
        d.span_votes += 1 if d.no_ecg else -1
    elif is_doubtful or (window.settled - last_sign_of_life >= SHORTEST_ASYSTOLE + _BEAT_DELAY and not d.evidence[VT]):
        # Until now, this could have been a pause whose closing beat was not out yet.
        start = last_sign_of_life + _T_WAVE if last_sign_of_life else 0
        mark_unreadable(d, notices, start, (now if is_doubtful else window.settled) - _BEAT_DELAY, NOISE)
        if d.stray_count >= _FEW_STRAYS and d.span_end and not is_doubtful:
            begin(d, notices, FLAT_LINE, d.span_start)


@called
def _shows_life(d: Any, candidate: Any, chances: np.ndarray) -> bool:
    """After an arrest a beat must be beyond doubt. Slow complexes far wider than the person's own are agonal."""
    if d.usual_width and candidate.width > _AGONAL_WIDTH * d.usual_width:
        if chances[ARTEFACT] < _SURE_OF_BEAT and d.organised > _SURELY_ORGANISED:
            # If they keep coming, it is an escape rhythm.
            d.escape_count = d.escape_count + 1 if candidate.end - d.last_escape < _ESCAPE_INTERVAL else 0
            d.last_escape = candidate.end
            if d.escape_count >= _RECOVERED_BEATS:
                return True
        if candidate.strength > _AGONAL_STRENGTH:
            d.quick_count = d.quick_count + 1 if candidate.end - d.last_agonal < _AGONAL_INTERVAL else 0
            d.last_agonal = candidate.end
        if d.quick_count < _RECOVERED_BEATS and d.supports[VF] > d.last_beat:
            return False
    if candidate.distance < FAMILIAR:
        return chances[ARTEFACT] < _LIKELY_ARTEFACT
    return chances[ARTEFACT] < _SURE_OF_BEAT or (chances[ARTEFACT] < _LIKELY_BEAT and d.organised > _SURELY_ORGANISED)


@inlined
def _is_stray(d: Any, candidate: Any) -> bool:
    """A pacing spike or a P wave that the ventricles do not answer."""
    is_small = candidate.is_spike or candidate.strength < _P_WAVE_STRENGTH
    return is_small and candidate.distance > _UNFAMILIAR and d.beats >= 2 * _FEW_BEATS


@called
def _label(d: Any, candidate: Any, chances: np.ndarray) -> int:
    """The class of the beat, or ARTEFACT if it is to be left out."""
    label, tick = N, candidate.end
    for other in range(ARTEFACT):
        label = other if chances[other] > chances[label] else label
    if d.is_open[VF] and (d.ventricular > _LIKELY_VENTRICULAR or tick < d.supports[VF]):
        return ARTEFACT
    if d.is_arrested and not d.is_open[VT] and not _shows_life(d, candidate, chances):
        return ARTEFACT
    if d.is_open[VT] and d.ventricular > _SURELY_VENTRICULAR and tick - d.starts[VT] > WINDOW:
        # The rhythm outweighs the shape.
        chances[V] = max(chances[V], d.ventricular * (1 - chances[ARTEFACT]))
        return V if chances[ARTEFACT] < _ARTEFACT_IN_VT else ARTEFACT
    if candidate.is_clipped and not d.is_open[VT]:
        return ARTEFACT
    if _is_stray(d, candidate) and (candidate.is_spike or label != N):
        return ARTEFACT
    # An ectopic beat is early or of another shape, however odd the person's usual beat may look.
    is_conducted = label == S or (label == V and d.is_usual_normal and d.ventricular < SOME_VENTRICULAR)
    if candidate.is_steady and is_conducted:
        label, chances[N] = N, chances[N] + chances[label]
    # A normal beat is worse to lose than to invent, unless there is other reason for doubt.
    most_doubt = _SURE_OF_ARTEFACT if label == N else _LIKELY_ARTEFACT
    if candidate.is_busy and candidate.distance > FAMILIAR and label != V:
        most_doubt = _SURE_OF_BEAT
    is_doubtful = chances[ARTEFACT] > (most_doubt if d.beats >= _FEW_BEATS else min(most_doubt, _LIKELY_BEAT))
    if is_doubtful or d.no_ecg or tick < d.closed_end or (candidate.is_cut and label != N):
        return ARTEFACT
    if d.span_start <= tick < d.span_end and (label != N or chances[N] < _SURE_IN_NOISE or tick < d.fault_end):
        return ARTEFACT
    if label != N and d.noise > _SOME_NOISE and chances[label] < _SURE_OF_ECTOPIC:
        return N if chances[N] > chances[ARTEFACT] else ARTEFACT
    return label


@called
def _take_beat(d: Any, notices: np.ndarray, candidate: Any, label: int, af_log_odds: float, chances: np.ndarray) -> int:
    """Return its label in the light of the rhythm."""
    tick = max(candidate.end, d.last_beat + 1)
    if d.span_start < tick:
        _end_lost_signal(d, notices, min(d.span_end, tick))
        close_span(d, notices, tick - PAST_PEAK)
    finish(d, notices, VF, min(d.supports[VF], tick))
    was_still, interval = d.is_open[ASYSTOLE], tick - d.last_beat
    finish(d, notices, ASYSTOLE, tick)
    is_unbroken = d.beats and not was_still and d.last_beat >= max(d.closed_end, d.ends[VF])
    if is_unbroken and interval >= SHORTEST_PAUSE:
        is_quiet = candidate.start <= d.last_beat + _T_WAVE or (d.last_still > d.last_beat and interval < 2 * WINDOW)
        has_swung = 0 < d.first_swing < tick - PAST_PEAK  # A later window holds this beat, which spans as much.
        if is_quiet and not has_swung and d.last_beat + PAST_PEAK >= d.last_ventricular:
            report_pause(d, notices, tick)
        else:  # Something as steep or as large as a beat lies in between, so it may be no pause.
            is_unbroken = False
            if not (is_ventricular(d) or d.span_end):
                mark_unreadable(d, notices, d.last_beat + GUARD, tick - GUARD, NOISE)
                close_span(d, notices, tick)
    if is_unbroken:
        watch_rate(d, notices, tick, interval)
    else:
        d.run_count = d.last_interval = 0
    af_log_odds = _AF_WHILE_VENTRICULAR if is_ventricular(d) else af_log_odds
    if watch_fibrillation(d, notices, tick, af_log_odds, chances[ARTEFACT]) and label == S:
        label = N
    watch_runs(d, notices, tick, label, chances[label])
    watch_patterns(d, notices, tick, label)
    d.beats, d.last_beat, d.is_arrested, d.first_swing = d.beats + 1, tick, False, 0
    if label == N:
        d.usual_width += (candidate.width - d.usual_width) / min(d.beats, _WIDTH_MEMORY)
    if candidate.is_steady and label == N:
        d.is_usual_normal = True
    elif candidate.distance > FAMILIAR and (d.is_open[V_RUN] or d.is_open[VT]):
        d.is_usual_normal = False  # This shape may become the usual one.
    d.last_s = tick + PAST_PEAK if label == S else d.last_s
    return label


@called
def _end_recording(d: Any, notices: np.ndarray, end: int) -> None:
    is_alive = is_ventricular(d) or d.is_open[ASYSTOLE]
    if not is_alive and (end - d.last_beat >= SHORTEST_ASYSTOLE or (d.is_noisy and d.span_end)):
        mark_unreadable(d, notices, d.last_beat + _T_WAVE if d.beats else 0, end, NOISE)
    _end_lost_signal(d, notices, min(d.span_end, end))
    close_span(d, notices, end)
    for kind in range(_KIND_COUNT):
        goes_on = kind == ASYSTOLE or (not d.evidence[kind] and end - d.supports[kind] < WINDOW and d.last_s < end)
        finish(d, notices, kind, end if goes_on else d.supports[kind])


@inlined
def _give_in_samples(d: Any, s: Any, notices: np.ndarray) -> None:
    """Turn the notices' ticks into samples, and drop the spans that then hold none."""
    kept = 0
    for index in range(d.notices_out):
        old, new = notices[index], notices[kept]
        new.what, new.code, new.start = old.what, old.code, min(sample_at(s, old.start, 0.0), s.samples)
        new.end = STILL_OPEN if old.end == STILL_OPEN else min(sample_at(s, old.end, 0.0), s.samples)
        kept += new.what != SPAN or new.start < new.end
    d.notices_out = kept
    if d.span_end:
        d.open_span[0], d.open_span[1] = sample_at(s, d.span_start, 0.0), sample_at(s, d.span_end, 0.0)
        d.open_span[2] = span_reason(d)


@entry
def decide(
    state: np.ndarray,
    front_end: np.ndarray,
    findings: np.ndarray,
    beat_logits: np.ndarray,
    af_logits: np.ndarray,
    window_logits: np.ndarray,
    is_last: bool,
    beats: np.ndarray,
    notices: np.ndarray,
) -> tuple[int, int]:
    """Return how many beats and notices were written, both with their times in samples."""
    d, s, candidates, irregular, windows = state[0], front_end[0], 0, 0, 0
    chances = d.chances
    d.beats_out = d.notices_out = 0
    for index in range(len(findings)):
        finding = findings[index]
        if finding.kind == FAULT:
            _take_fault(d, notices, finding)
        elif finding.kind == CANDIDATE:
            _softmax(beat_logits[candidates], chances)
            if d.no_ecg:
                # A slow heart has few beats to set against the windows between them.
                is_slow = chances[N] > _SURE_OF_NORMAL and finding.end - finding.start > RATE
                _doubt_ecg(d, (_log_odds(chances[ARTEFACT]) + _ECG_BIAS) * (_SLOW_BEAT_WEIGHT if is_slow else 1))
            af_log_odds = af_logits[irregular, 1] - af_logits[irregular, 0] if finding.is_irregular else -np.inf
            irregular += finding.is_irregular
            d.stray_count = d.stray_count + 1 if _is_stray(d, finding) else 0
            shape = _label(d, finding, chances)
            if shape != ARTEFACT:
                label = _take_beat(d, notices, finding, shape, af_log_odds, chances)
                beat = beats[d.beats_out]
                beat.sample = max(min(sample_at(s, finding.end, finding.peak), s.samples - 1), 0)
                beat.label, beat.row = label, candidates
                beat.confidence = min(chances[label] + (chances[shape] if label != shape else 0.0), 1.0)
                d.beats_out += 1
            candidates += 1
        else:
            if finding.kind == ODD_WINDOW:
                _softmax(window_logits[windows], chances)
                windows += 1
            else:
                for other in range(len(chances)):
                    chances[other] = other == ORGANISED
            _take_window(d, notices, finding, chances)
    if is_last:
        _end_recording(d, notices, s.end_tick + (s.end_offset > 0))
    _give_in_samples(d, s, notices)
    return d.beats_out, d.notices_out
