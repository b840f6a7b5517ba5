"""A whole recording's beats and episodes: their summary, and their files."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.annotations import wfdb_annotations
from spikewright.ecg.beats import CLASSES
from spikewright.ecg.formats.recordings import Recording
from spikewright.ecg.live.beat_rules import SHORTEST_PAUSE
from spikewright.ecg.live.episodes import KINDS
from spikewright.ecg.live.state import RATE
from spikewright.ecg.monitor import Beat, Episode, Model, Monitor, Span
from spikewright.ecg.variability import time_domain
from spikewright.errors import SpikewrightError
from spikewright.files.kinds import BEAT_ANNOTATIONS
from spikewright.files.outputs import write_output

NOTICE = "Research software, not a medical device."
RATE_INTERVALS = 8
"""The lowest and the highest heart rate are means over this many intervals in a row."""
_GOOD_QUALITY, _CLEARLY_BETTER = 0.93, 0.04  # below which other leads are tried, and by how much one must win
_PEAK_SLACK_SECONDS = 0.1  # Episodes are timed by where a beat was detected, which is this near to its peak.

Watcher = Callable[[Monitor, list[Beat]], None]
"""Called after each chunk. The monitor's lists then hold only what that chunk began or ended."""


@dataclass(frozen=True, eq=False)
class BeatLog:
    """All that a monitor found in one recording, from which summaries and figures are made.

    Attributes:
        fs: The sampling rate in hertz.
        sample_count: The length of the recording in samples.
        samples: The sample of each beat's peak, of shape (beats,).
        labels: Each beat's index into `CLASSES`, of shape (beats,).
        unreadable: The spans that could not be read.
        episodes: The episodes, in the order of their starts.
        confidences: Each beat's confidence, from 0 to 1.
    """

    fs: float
    sample_count: int
    samples: np.ndarray
    labels: np.ndarray
    unreadable: list[Span]
    episodes: list[Episode] = field(default_factory=list)
    confidences: np.ndarray | None = None

    @staticmethod
    def of(monitor: Monitor, beats: Sequence[Beat]) -> "BeatLog":
        """Make the log from a monitor and all the beats that it has returned."""
        samples, labels = np.array([(each.sample, CLASSES.index(each.label)) for each in beats], int).reshape(-1, 2).T
        with monitor.lock:
            count, spans, episodes = monitor.sample_count, list(monitor.unreadable), list(monitor.episodes)
        episodes = _upheld(episodes, monitor.fs)
        return BeatLog(monitor.fs, count, samples, labels, spans, episodes, np.array([b.confidence for b in beats]))

    def spans_of(self, *kinds: str) -> np.ndarray:
        """Rows of start and end of these episodes. One that still lasts ends with the recording."""
        spans = [(each.start, each.end or self.sample_count) for each in self.episodes if each.kind in kinds]
        return np.array(spans, np.int64).reshape(-1, 2)

    def is_within(self, kind: str, samples: np.ndarray) -> np.ndarray:
        """Which of these samples lie in an episode of this kind."""
        return np.searchsorted(self.spans_of(kind).ravel(), samples, "right") % 2 == 1

    def seconds_of(self, *kinds: str) -> float:
        """The total duration of the episodes of these kinds."""
        return float(np.diff(self.spans_of(*kinds)).sum() / self.fs)

    @property
    def unreadable_seconds(self) -> float:
        return sum(span.end - span.start for span in self.unreadable) / self.fs

    @property
    def is_ecg(self) -> bool:
        other = sum(span.end - span.start for span in self.unreadable if span.reason == "not-ecg")
        return other <= self.sample_count / 2

    @property
    def quality(self) -> float:
        """From 0 to 1: the share of time that shows a heart at work, times the beats' mean confidence."""
        lost = (self.unreadable_seconds + self.seconds_of("asystole")) * self.fs / self.sample_count
        return (1 - lost) * (float(self.confidences.mean()) if self.confidences is not None and len(self.labels) else 1)

    @property
    def intervals(self) -> np.ndarray:
        """Seconds since the beat before; NaN for the first, and after an unreadable span, fibrillation or asystole.

        Also NaN where it is as long as a pause but was not found to be one, so that beats must have been missed."""
        intervals = np.diff(self.samples, prepend=np.nan) / self.fs
        long = np.flatnonzero(intervals > SHORTEST_PAUSE / RATE + _PEAK_SLACK_SECONDS)
        intervals[long[~self.is_within("pause", (self.samples[long - 1] + self.samples[long]) / 2)]] = np.nan
        breaks = np.r_[[span.start for span in self.unreadable], self.spans_of("vf", "asystole").mean(axis=1)]
        after = np.searchsorted(self.samples, np.asarray(breaks))
        intervals[after[after < len(intervals)]] = np.nan
        return intervals

    @property
    def rates(self) -> np.ndarray:
        """Beats a minute over the intervals up to each beat, or NaN."""
        intervals = self.intervals
        count = min(RATE_INTERVALS, len(intervals) - 1)
        return 60 / np.convolve(intervals, np.full(count, 1 / count))[: len(intervals)] if count > 0 else intervals

    def variability(self) -> dict[str, float | None] | None:
        """The heart-rate variability of the intervals between normal beats, outside atrial fibrillation and pauses."""
        is_normal, intervals = self.labels == 0, self.intervals
        intervals[~(is_normal & np.roll(is_normal, 1))] = np.nan
        for kind in ("af", "pause"):
            intervals[1:][self.is_within(kind, (self.samples[:-1] + self.samples[1:]) / 2)] = np.nan
        return time_domain(intervals, self.samples, self.fs)

    def _rate_figures(self) -> dict[str, float | None]:
        intervals, rates = (each[~np.isnan(each)] for each in (self.intervals, self.rates))
        asystoles = np.diff(self.spans_of("asystole")) / self.fs
        return {
            "heart_rate_bpm": 60 / float(intervals.mean()) if len(intervals) else None,
            "lowest_rate_bpm": float(rates.min()) if len(rates) else None,
            "highest_rate_bpm": float(rates.max()) if len(rates) else None,
            "longest_pause_s": float(max(intervals.max(initial=0), asystoles.max(initial=0))) or None,
        }

    def summary(self) -> dict[str, Any]:
        """The figures that `spikewright ecg classify --json` prints. Keys that end in `_s` are in seconds."""
        fs, beats = self.fs, len(self.samples)
        counts = dict(zip(CLASSES, np.bincount(self.labels, minlength=len(CLASSES)).tolist(), strict=True))
        lengths = {kind: np.diff(self.spans_of(kind)) / fs for kind in KINDS}
        return {
            "episodes": [
                {"kind": kind, "start_s": start / fs, "end_s": end and end / fs} for kind, start, end in self.episodes
            ],
            "episode_totals": {
                kind: {"count": len(each), "total_s": float(each.sum()), "longest_s": float(each.max())}
                for kind, each in lengths.items()
                if len(each)
            },
            "is_ecg": self.is_ecg,
            "fs": fs,
            "duration_s": self.sample_count / fs,
            "beats": beats,
            "counts": counts,
            **self._rate_figures(),
            "hrv": self.variability(),
            "s_burden": counts["S"] / beats if beats else None,
            "v_burden": counts["V"] / beats if beats else None,
            "unreadable_s": self.unreadable_seconds,
            "unreadable": [
                {"start_s": span.start / fs, "end_s": span.end / fs, "reason": span.reason} for span in self.unreadable
            ],
        }

    def table(self) -> bytes:
        """The content of `NAME_beats.csv`, which has a row for each beat."""
        confidences = np.full(len(self.samples), np.nan) if self.confidences is None else self.confidences
        columns = (np.ascontiguousarray(each).data for each in (self.samples, self.labels, self.intervals, confidences))
        rows = (
            f"{sample},{sample / self.fs:.3f},{CLASSES[label]},{interval:.3f},{confidence:.3f}\n".replace("nan", "")
            for sample, label, interval, confidence in zip(*columns, strict=True)
        )
        table = BytesIO()  # Row by row: a list of them all would take several times the file's size.
        table.writelines(map(str.encode, chain(["sample,time_s,label,rr_s,confidence\n"], rows)))
        return table.getvalue()

    def annotations(self) -> bytes:
        """The content of `NAME.spk`, a WFDB annotation file."""
        beats = list(zip(self.samples.tolist(), map(CLASSES.__getitem__, self.labels.tolist()), strict=True))
        episodes = {kind: self.spans_of(kind) for kind in KINDS}
        return wfdb_annotations(self.fs, self.sample_count, beats, episodes, self.unreadable)

    def write_annotations(self, path: Path) -> None:
        """Write the beats, episodes and unreadable spans as a WFDB annotation file."""
        write_output(path, BEAT_ANNOTATIONS, self.annotations())


def _upheld(episodes: Iterable[Episode], fs: float) -> list[Episode]:
    """In order of their start, without those that the monitor took back by ending them where they began."""
    upheld = (each for each in episodes if each.end is None or each.end - each.start > _PEAK_SLACK_SECONDS * fs)
    return sorted(upheld, key=lambda episode: episode.start)


def clock(seconds: float) -> str:
    return f"{int(seconds // 3600)}:{int(seconds % 3600 // 60):02}:{int(seconds % 60):02}"


def doubts(summary: dict[str, Any]) -> list[str]:
    """What a reader must know before any figure."""
    has_findings = summary["beats"] or summary["episodes"]
    sentences = {
        "This signal does not look like an ECG.": not summary["is_ecg"],
        "Trust the findings only if part of it is one.": not summary["is_ecg"] and has_findings,
        "No heartbeat could be read, so a still heart cannot be ruled out.": not has_findings,
    }
    return [sentence for sentence, holds in sentences.items() if holds]


def heart_facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The summary's rates, longest pause and variability in words, as far as they are known."""
    figures = summary | (summary["hrv"] or {})
    forms = {
        "heart_rate_bpm": ("Mean heart rate", "{:.0f} a minute"),
        "lowest_rate_bpm": ("Lowest heart rate", "{:.0f} a minute"),
        "highest_rate_bpm": ("Highest heart rate", "{:.0f} a minute"),
        "longest_pause_s": ("Longest pause", "{:,.1f} s"),
        "sdnn_ms": ("SDNN", "{:.0f} ms"),
        "rmssd_ms": ("RMSSD", "{:.0f} ms"),
        "pnn50": ("pNN50", "{:.1%}"),
    }
    return [(title, form.format(figures[key])) for key, (title, form) in forms.items() if figures.get(key) is not None]


def label_recording(recording: Recording, model: Model, watch: Watcher | None = None, **models: Any) -> BeatLog:
    """`models` are the monitor's other networks, and its learning. Beats take 13 bytes each, so weeks fit."""
    monitor = Monitor(recording.fs or 0, model, **models)
    samples, labels, confidences, spans, episodes = array("q"), array("b"), array("f"), [], []
    for chunk in chain(recording.chunks, [None]):
        beats = monitor.flush() if chunk is None else monitor.push(chunk)
        samples.extend([beat.sample for beat in beats])
        labels.extend([CLASSES.index(beat.label) for beat in beats])
        confidences.extend([beat.confidence for beat in beats])
        if watch:
            watch(monitor, beats)
        spans += monitor.unreadable
        episodes += [each for each in monitor.episodes if each.end is not None]
        monitor.unreadable.clear()
        monitor.episodes.clear()
    if monitor.sample_count == 0:
        raise SpikewrightError("it holds no samples")
    beat_columns = np.asarray(samples, np.int64), np.array(labels, np.int64)
    episodes = _upheld(episodes, monitor.fs)
    return BeatLog(monitor.fs, monitor.sample_count, *beat_columns, spans, episodes, np.asarray(confidences))


def label_best_lead(leads: Sequence[Recording], label: Callable[[Recording], BeatLog]) -> tuple[Recording, BeatLog]:
    """The first lead unless it reads badly and another reads clearly better. Others are read only while that may be."""
    best, log = leads[0], label(leads[0])
    first = f"the first {best.lead}" if any(each.lead == best.lead for each in leads[1:]) else best.lead
    reason = f"it reads better than {first}, whose quality is {log.quality:.0%}"
    for lead in leads[1:]:
        if log.quality >= _GOOD_QUALITY:
            break
        if (other := label(lead)).quality > log.quality + _CLEARLY_BETTER:
            best, log = replace(lead, lead_reason=reason), other
    return best, log
