"""Teaching a whole recording from a file of labels, and carrying those labels into its results."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.formats.beat_labels import MONITOR_LABEL, NO_LABEL, BeatLabels
from spikewright.ecg.formats.recordings import Recording
from spikewright.ecg.learning import Examples, Learner, Learning, is_passed_over
from spikewright.ecg.live.classes import ARTEFACT
from spikewright.ecg.live.frontend import Found, FrontEnd
from spikewright.ecg.live.state import CANDIDATE
from spikewright.ecg.matching import MATCH_SECONDS, match
from spikewright.ecg.networks import Model, beat_network
from spikewright.ecg.summary import BeatLog
from spikewright.errors import SpikewrightError, warn

_LEAST_MATCHED = 2 / 3  # of a file's beats. Those of another recording match about four times in ten.


@dataclass(frozen=True, eq=False)
class TaughtLog(BeatLog):
    """The beats of a monitor with learning. Its table says which labels are the monitor's own."""

    is_corrected: np.ndarray | None = None

    @staticmethod
    def after(log: BeatLog, **changes: Any) -> "TaughtLog":
        return TaughtLog(**{each.name: getattr(log, each.name) for each in fields(BeatLog)} | changes)

    def table(self) -> bytes:
        own = np.array(CLASSES)[self.labels]
        if self.is_corrected is not None:
            own[self.is_corrected] = ""
        rows, table = zip(BytesIO(super().table()), [MONITOR_LABEL, *own.tolist()], strict=True), BytesIO()
        table.writelines(b"%s,%s\n" % (row.rstrip(), cell.encode()) for row, cell in rows)
        return table.getvalue()


@dataclass(frozen=True, eq=False)
class Corrections:
    """The beats that a file teaches, and those that it passes over, in order of time."""

    path: Path
    seconds: np.ndarray
    labels: np.ndarray
    is_taught: np.ndarray

    @staticmethod
    def of(path: Path, given: BeatLabels, log: BeatLog, until: float | None = None) -> "Corrections":
        """`log` is what the monitor said before. Labels after `until` seconds are not used."""
        found = log.samples / log.fs
        partners = match(found, given.seconds, MATCH_SECONDS)
        is_used = given.seconds < (np.inf if until is None else until)
        expected = is_used & (given.labels != ARTEFACT)
        if len(strays := given.seconds[expected & (partners < 0)]) > (1 - _LEAST_MATCHED) * expected.sum():
            raise SpikewrightError(
                f"{path} does not fit this recording: at {len(strays):,} of its {expected.sum():,} beats "
                f"the monitor finds none, the first at {strays[0]:,.3f} s"
            )
        own = np.append(log.labels, NO_LABEL)[partners] if given.monitor_labels is None else given.monitor_labels
        is_taught = is_used & ((given.labels != own) | (not given.is_monitors))
        if not is_taught.any():
            warn(f"{path} corrects no beat" + f" in the first {until or 0:g} s" * (until is not None))
        unlisted = np.setdiff1d(np.arange(len(found)), partners)
        seconds, labels = np.r_[given.seconds, found[unlisted]], np.r_[given.labels, log.labels[unlisted]]
        is_taught = np.r_[is_taught, np.zeros(len(unlisted), bool)]
        rows = np.flatnonzero(is_taught | is_passed_over(seconds, seconds[is_taught]))
        rows = rows[seconds[rows].argsort(kind="stable")]
        return Corrections(path, seconds[rows], labels[rows], is_taught[rows])

    def learned(self, recording: Recording, model: Model, earlier: Learning | None = None) -> Learning:
        """Reads the recording up to the last correction."""
        network = beat_network(model)
        if self.labels.max(initial=0) >= len(network.model.class_names or ()):
            raise SpikewrightError(f"{self.path} marks artefacts, which a model of version 0.1 cannot learn")
        learner = Learner(network, earlier)
        for found in _findings(recording):
            seconds = found.candidate_seconds
            partners = match(self.seconds, seconds, MATCH_SECONDS)
            rows, is_steady = np.flatnonzero(partners >= 0), found.findings["is_steady"]
            is_steady, partners = is_steady[found.findings["kind"] == CANDIDATE][rows], partners[rows]
            learner.add(
                Examples(
                    seconds[rows], found.features[rows], is_steady, self.labels[partners], self.is_taught[partners]
                )
            )
            if seconds.max(initial=0) > self.seconds.max(initial=0):
                break
        return learner.learning

    def applied(self, log: BeatLog) -> TaughtLog:
        """The taught beats take the file's labels, whatever the monitor now says of them. Artefacts are left out."""
        seconds, given = self.seconds[self.is_taught], self.labels[self.is_taught]
        partners = match(seconds, log.samples / log.fs, MATCH_SECONDS)
        if len(missed := np.setdiff1d(np.flatnonzero(given != ARTEFACT), partners)):
            warn(
                f"the monitor reports no beat for {len(missed):,} of the labels in {self.path}, the first at "
                f"{seconds[missed[0]]:,.3f} s; the results lack them"
            )
        is_corrected = partners >= 0
        labels = np.where(is_corrected, np.append(given, NO_LABEL)[partners], log.labels)
        confidences = np.where(is_corrected, 1.0, np.nan if log.confidences is None else log.confidences)
        columns = {"samples": log.samples, "labels": labels, "confidences": confidences, "is_corrected": is_corrected}
        return TaughtLog.after(log, **{name: column[labels != ARTEFACT] for name, column in columns.items()})


def _findings(recording: Recording) -> Iterator[Found]:
    front = FrontEnd(recording.fs or 0)
    for chunk in recording.chunks:
        for start in range(0, len(chunk), front.samples_a_call):
            if found := front.take(chunk[start : start + front.samples_a_call]):
                yield found
    if found := front.take(np.zeros(0), is_last=True):
        yield found
