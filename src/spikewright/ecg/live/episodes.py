"""Opening and closing episodes and unreadable spans, in one record of fixed size. Time is in ticks."""

from typing import Any

import numpy as np

from spikewright.ecg.live.classes import BEAT_CLASSES
from spikewright.ecg.live.quality import JOIN
from spikewright.ecg.live.state import NOT_ECG, ticks
from spikewright.engine.portable import called, inlined

KINDS = {
    "asystole": "Asystole",
    "vf": "Ventricular flutter or fibrillation",
    "vt": "Ventricular tachycardia",
    "asystole-or-lead-off": "Flat line: asystole or a lost lead",
    "pause": "Pause",
    "af": "Atrial fibrillation",
    "bradycardia": "Bradycardia",
    "tachycardia": "Tachycardia",
    "v-run": "Ventricular run",
    "s-run": "Supraventricular run",
    "bigeminy": "Ventricular bigeminy",
    "trigeminy": "Ventricular trigeminy",
    "signal-lost": "Signal lost",
}
"""The kinds of episode with their titles, the most urgent first."""
ASYSTOLE, VF, VT, FLAT_LINE, PAUSE, AF, BRADYCARDIA, TACHYCARDIA, V_RUN, S_RUN, BIGEMINY, TRIGEMINY, LOST = range(13)
EPISODE, SPAN, STILL_OPEN = 0, 1, -1
NOTICE = np.dtype([("what", "i4"), ("code", "i4"), ("start", "i8"), ("end", "i8")], align=True)
"""EPISODE or SPAN, its kind or reason, its start, and its end or STILL_OPEN."""
NOTICES_A_FINDING = 2 * len(KINDS)
"""The most that one finding, or the end of the recording, can cause."""
BEAT = np.dtype([("sample", "i8"), ("label", "i4"), ("confidence", "f4"), ("row", "i4")], align=True)
"""`row` counts the candidates of one call."""
PAST_PEAK = ticks(0.1)

DECISIONS = np.dtype(
    [
        # By kind. Evidence is for an episode that has not begun, and against one that has.
        ("is_open", "i1", len(KINDS)),
        ("starts", "i8", len(KINDS)),
        ("ends", "i8", len(KINDS)),  # of the last one that closed
        ("evidence", "f4", len(KINDS)),
        ("onsets", "i8", len(KINDS)),  # where the evidence for it began
        ("supports", "i8", len(KINDS)),  # up to where it surely lasted
        # The unreadable span, which is open while its end is not 0
        ("span_start", "i8"),
        ("span_end", "i8"),
        ("span_reason", "i8"),
        ("span_votes", "i8"),  # for its being no ECG, less those for noise
        ("open_span", "i8", 3),  # for callers: its start and end in samples, and its reason
        ("closed_end", "i8"),
        ("fault_end", "i8"),
        ("is_clipped", "?"),  # the latest fault
        # Windows
        ("noise", "f4"),  # the latest one's chance of it
        ("organised", "f4"),
        ("hum_count", "i8"),
        ("last_hum", "i8"),
        ("first_swing", "i8"),  # the end of the first window since the last beat whose baseline swings, or 0
        ("last_still", "i8"),
        ("is_noisy", "?"),
        ("no_ecg", "f4"),  # evidence
        ("ventricular", "f4"),  # the latest one's chance
        ("fibrillation", "f4"),  # from 0 for tachycardia to 1
        ("last_ventricular", "i8"),
        ("is_arrested", "?"),  # no beat since asystole or a long fibrillation
        # Beats that were given out
        ("beats", "i8"),
        ("last_beat", "i8"),
        ("last_interval", "i8"),
        ("usual_width", "f4"),  # of the normal ones
        ("last_agonal", "i8"),
        ("quick_count", "i8"),  # of complexes in a row that are too quick to be agonal
        ("last_escape", "i8"),
        ("escape_count", "i8"),
        ("stray_count", "i8"),  # of candidates in a row that are pacing spikes or P waves
        ("is_usual_normal", "?"),  # The usual shape has been labelled N in a steady rhythm.
        ("last_s", "i8"),
        ("run_label", "i8"),
        ("run_count", "i8"),
        ("run_start", "i8"),
        ("run_confidence", "f4"),  # the sum over its beats
        ("last_v", "i8"),
        ("since_v", "i8"),  # beats
        ("pattern", "i8"),  # beats from one V to the next, and how often and since when that has held
        ("pattern_count", "i8"),
        ("pattern_start", "i8"),
        ("chances", "f4", len(BEAT_CLASSES)),  # of each class, for the finding in hand
        # How much of the output arrays one call has filled.
        ("beats_out", "i4"),
        ("notices_out", "i4"),
    ],
    align=True,
)


@called
def _notify(d: Any, notices: np.ndarray, what: int, code: int, start: int, end: int) -> None:
    notice = notices[d.notices_out]
    notice.what, notice.code, notice.start, notice.end = what, code, start, end
    d.notices_out += 1


@inlined
def _plain(number: int) -> int:
    """Numba would compile a function anew for each constant that it is called with."""
    return np.int64(number)  # type: ignore[return-value]


@called
def _begin(d: Any, notices: np.ndarray, kind: int, start: int) -> None:
    if not d.is_open[kind]:
        d.is_open[kind], d.evidence[kind] = True, 0.0
        d.starts[kind] = d.supports[kind] = max(start, d.ends[kind])
        _notify(d, notices, _plain(EPISODE), kind, d.starts[kind], _plain(STILL_OPEN))


@called
def _finish(d: Any, notices: np.ndarray, kind: int, end: int) -> None:
    d.evidence[kind] = 0.0
    if d.is_open[kind]:
        d.is_open[kind], d.ends[kind] = False, max(end, d.starts[kind] + 1)
        _notify(d, notices, _plain(EPISODE), kind, d.starts[kind], d.ends[kind])


@inlined
def begin(d: Any, notices: np.ndarray, kind: int, start: int) -> None:
    _begin(d, notices, _plain(kind), start)


@inlined
def finish(d: Any, notices: np.ndarray, kind: int, end: int) -> None:
    _finish(d, notices, _plain(kind), end)


@inlined
def support(d: Any, kind: int, end: int) -> None:
    d.evidence[kind], d.supports[kind] = 0.0, max(d.supports[kind], end)


@inlined
def weigh(d: Any, kind: int, amount: float, start: int, end: int) -> float:
    """Add a stretch's evidence for (or, if negative, against) an episode, and return the sum that argues for a change.

    The sum never falls below zero, and where it last left zero is where the change began: Page's cumulative sum."""
    if not d.is_open[kind] and not d.evidence[kind]:
        d.onsets[kind] = start
    d.evidence[kind] = max(d.evidence[kind] + (-amount if d.is_open[kind] else amount), 0.0)
    if d.is_open[kind] and not d.evidence[kind]:
        support(d, kind, end)
    return d.evidence[kind]


@inlined
def span_reason(d: Any) -> int:
    return NOT_ECG if d.span_votes > 0 else d.span_reason


@called
def close_span(d: Any, notices: np.ndarray, latest_end: int) -> None:
    if d.span_end:
        end = min(d.span_end, latest_end)
        if end > d.span_start:
            d.closed_end = end
            _notify(d, notices, _plain(SPAN), span_reason(d), d.span_start, end)
        d.span_end = 0


@called
def _mark_unreadable(d: Any, notices: np.ndarray, start: int, end: int, reason: int) -> None:
    if start > d.span_end + JOIN:
        close_span(d, notices, d.span_end)
    after_beats = d.last_beat + PAST_PEAK if d.beats else 0
    start = max(start, d.closed_end, after_beats, d.ends[VT], d.ends[VF], d.ends[ASYSTOLE])
    if not d.span_end:
        d.span_start, d.span_reason, d.span_votes = start, reason, 0
    d.span_start = min(d.span_start, start)
    if end > d.span_start:
        d.span_end = max(d.span_end, end)


@inlined
def mark_unreadable(d: Any, notices: np.ndarray, start: int, end: int, reason: int) -> None:
    """Spans that nearly touch become one, under the first one's reason. None covers a beat that is out already."""
    _mark_unreadable(d, notices, start, end, _plain(reason))
