"""A whole recording's beats: their summary, and their files."""

import tempfile
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.monitor import Beat, Monitor
from spikewright.files.atomic import write_atomically


class BeatLog:
    """Nine bytes a beat, so that weeks of them fit."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._samples, self._labels = monitor, array("q"), array("b")

    def add(self, beats: Iterable[Beat]) -> None:
        for sample, label in beats:
            self._samples.append(sample)
            self._labels.append(CLASSES.index(label))

    @property
    def samples(self) -> np.ndarray:
        return np.array(self._samples, np.int64)

    @property
    def labels(self) -> np.ndarray:
        return np.array(self._labels, np.int64)

    @property
    def intervals(self) -> np.ndarray:
        """Seconds since the beat before; NaN for the first, and after an unreadable span."""
        samples = self.samples
        intervals = np.diff(samples, prepend=np.nan) / self._monitor.fs
        after_spans = np.searchsorted(samples, [span.start for span in self._monitor.unreadable])
        intervals[after_spans[after_spans < len(samples)]] = np.nan
        return intervals

    def summary(self) -> dict[str, Any]:
        fs, spans, beats = self._monitor.fs, self._monitor.unreadable, len(self._samples)
        counts = dict(zip(CLASSES, np.bincount(self.labels, minlength=len(CLASSES)).tolist(), strict=True))
        intervals = self.intervals[~np.isnan(self.intervals)]
        return {
            "fs": fs,
            "duration_s": self._monitor.sample_count / fs,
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
            f"{sample},{sample / self._monitor.fs:.3f},{CLASSES[label]},{interval:.3f}\n".replace("nan", "")
            for sample, label, interval in zip(self._samples, self._labels, self.intervals.tolist(), strict=True)
        )
        write_atomically(path, "".join(["sample,time_s,label,rr_s\n", *rows]).encode())

    def write_annotations(self, path: Path) -> None:
        """An unreadable span is a noise mark (~) of subtype -1, and its end one of subtype 0, as in MIT-BIH."""
        import wfdb

        edges = np.array([span[:2] for span in self._monitor.unreadable], np.int64).ravel()
        samples = np.concatenate([edges, self.samples])
        symbols = np.array(["~"] * len(edges) + [CLASSES[label] for label in self._labels], str)
        subtypes = np.concatenate([np.resize([-1, 0], len(edges)), np.zeros(len(self._samples), int)])
        order = np.argsort(samples, kind="stable")
        marks = wfdb.Annotation(
            "beats", "spk", samples[order], symbols[order].tolist(), subtypes[order], fs=self._monitor.fs
        )
        with tempfile.TemporaryDirectory() as folder:
            wfdb.write_annotations(Path(folder, "beats.spk"), marks)
            write_atomically(path, Path(folder, "beats.spk").read_bytes())
