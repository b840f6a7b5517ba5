"""A whole recording's beats: their summary, and their files."""

import tempfile
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.formats.recordings import Recording
from spikewright.ecg.live.frontend import Span
from spikewright.ecg.monitor import Beat, Monitor
from spikewright.errors import SpikewrightError
from spikewright.files.kinds import BEAT_ANNOTATIONS, BEAT_TABLE
from spikewright.files.outputs import write_output
from spikewright.models.spiking import SpikingNetwork

NOTICE = "Research software, not a medical device."


@dataclass(frozen=True, eq=False)
class BeatLog:
    fs: float
    sample_count: int
    samples: np.ndarray
    labels: np.ndarray  # indices into CLASSES
    unreadable: list[Span]

    @staticmethod
    def of(monitor: Monitor, beats: Sequence[Beat]) -> "BeatLog":
        """From all the beats that the monitor has given."""
        samples, labels = np.array([(each.sample, CLASSES.index(each.label)) for each in beats], int).reshape(-1, 2).T
        with monitor.lock:
            return BeatLog(monitor.fs, monitor.sample_count, samples, labels, list(monitor.unreadable))

    @property
    def intervals(self) -> np.ndarray:
        """Seconds since the beat before; NaN for the first, and after an unreadable span."""
        samples = self.samples
        intervals = np.diff(samples, prepend=np.nan) / self.fs
        after_spans = np.searchsorted(samples, [span.start for span in self.unreadable])
        intervals[after_spans[after_spans < len(samples)]] = np.nan
        return intervals

    def summary(self) -> dict[str, Any]:
        fs, spans, beats = self.fs, self.unreadable, len(self.samples)
        counts = dict(zip(CLASSES, np.bincount(self.labels, minlength=len(CLASSES)).tolist(), strict=True))
        intervals = self.intervals[~np.isnan(self.intervals)]
        return {
            "fs": fs,
            "duration_s": self.sample_count / fs,
            "beats": beats,
            "counts": counts,
            "heart_rate_bpm": 60 / float(intervals.mean()) if len(intervals) else None,
            "s_burden": counts["S"] / beats if beats else None,
            "v_burden": counts["V"] / beats if beats else None,
            "unreadable_s": sum(span.end - span.start for span in spans) / fs,
            "unreadable": [
                {"start_s": span.start / fs, "end_s": span.end / fs, "reason": span.reason} for span in spans
            ],
        }

    def write_table(self, path: Path) -> None:
        rows = (
            f"{sample},{sample / self.fs:.3f},{CLASSES[label]},{interval:.3f}\n".replace("nan", "")
            for sample, label, interval in zip(
                self.samples.tolist(), self.labels.tolist(), self.intervals.tolist(), strict=True
            )
        )
        write_output(path, BEAT_TABLE, "".join(["sample,time_s,label,rr_s\n", *rows]).encode())

    def write_annotations(self, path: Path) -> None:
        """An unreadable span is a noise mark (~) of subtype -1, and its end one of subtype 0, as in MIT-BIH."""
        import wfdb

        edges = np.array([span[:2] for span in self.unreadable], np.int64).ravel()
        samples = np.concatenate([edges, self.samples])
        symbols = np.array(["~"] * len(edges) + [CLASSES[label] for label in self.labels], str)
        subtypes = np.concatenate([np.resize([-1, 0], len(edges)), np.zeros(len(self.samples), int)])
        order = np.argsort(samples, kind="stable")
        marks = wfdb.Annotation("beats", "spk", samples[order], symbols[order].tolist(), subtypes[order], fs=self.fs)
        with tempfile.TemporaryDirectory() as folder:
            wfdb.write_annotations(Path(folder, "beats.spk"), marks)
            write_output(path, BEAT_ANNOTATIONS, Path(folder, "beats.spk").read_bytes())


def label_recording(
    recording: Recording, model: SpikingNetwork, watch: Callable[[list[Beat], list[Span]], None] | None = None
) -> BeatLog:
    """`watch` is told of the beats and spans that each chunk settles. Beats take nine bytes each, so weeks fit."""
    monitor, samples, labels = Monitor(recording.fs or 0, model), array("q"), array("b")
    for chunk in chain(recording.chunks, [None]):
        known = len(monitor.unreadable)
        beats = monitor.flush() if chunk is None else monitor.push(chunk)
        samples.extend(beat.sample for beat in beats)
        labels.extend(CLASSES.index(beat.label) for beat in beats)
        if watch:
            watch(beats, monitor.unreadable[known:])
    if monitor.sample_count == 0:
        raise SpikewrightError("it holds no samples")
    return BeatLog(
        monitor.fs, monitor.sample_count, np.array(samples, np.int64), np.array(labels, np.int64), monitor.unreadable
    )
