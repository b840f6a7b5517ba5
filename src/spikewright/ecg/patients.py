"""The inter-patient protocol: who is trained on, who is tested on, and the scores."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.aami import aami_metrics
from spikewright.ecg.dataset import locate
from spikewright.ecg.formats.recordings import Recording
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.matching import NO_BEAT, compare
from spikewright.ecg.summary import label_recording
from spikewright.errors import SpikewrightError, describe, naming
from spikewright.evaluation.metrics import Confusion
from spikewright.files.folders import children
from spikewright.models.spiking import SpikingNetwork
from spikewright.runtime.parallel import Workers

# The test half of MIT-BIH (de Chazal et al. 2004).
DS2 = frozenset(
    map(
        str,
        (100, 103, 105, 111, 113, 117, 121, 123, 200, 202, 210, 212, 213, 214, 219, 221, 222, 228, 231, 232, 233, 234),
    )
)


def find_records(sources: Iterable[str | Path]) -> list[Path]:
    """The headers in these folders or named databases, and in their subfolders."""
    headers = []
    for source in sources:
        folder = locate(source)
        entries = children(folder) if folder.is_dir() else [folder]
        entries += [inner for entry in entries if entry.is_dir() for inner in children(entry)]
        found = [entry for entry in entries if entry.suffix == ".hea"]
        if not found:
            raise SpikewrightError(f"{folder} holds no WFDB records (.hea)")
        headers += found
    return headers


def unseen_records(headers: list[Path], model: SpikingNetwork) -> list[Path]:
    trained = model.provenance.get("training", {}).get("records", [])
    return [header for header in headers if header.stem not in trained]


def figures_of(counts: np.ndarray) -> dict[str, Any]:
    """Missed beats and false detections count against every figure that they can."""
    confusion, found = Confusion(counts), int(counts[:NO_BEAT, :NO_BEAT].sum())
    missed, false = int(counts[:, NO_BEAT].sum()), int(counts[NO_BEAT].sum())
    classes = {
        name: {"sensitivity": each["recall"], "predictivity": each["precision"]}
        for name, each in aami_metrics(confusion).items()
    }
    f1 = confusion.f1[:NO_BEAT]
    return {
        "beats": found + missed,
        "missed": missed,
        "false": false,
        "sensitivity": found / (found + missed) if found + missed else None,
        "predictivity": found / (found + false) if found + false else None,
        "accuracy": confusion.accuracy if counts.any() else None,
        "macro_f1": float(np.nanmean(f1)) if counts.any() else None,
        "classes": classes,
        "confusion": counts.tolist(),
    }


@dataclass(frozen=True, eq=False)
class PatientScores:
    counts: dict[str, np.ndarray]  # by record, as `matching.compare` gives them
    unreadable_seconds: float
    faults: list[str]  # of the records that could not be scored

    def as_dict(self) -> dict[str, Any]:
        """Gross figures, which weigh each beat alike, and those of each record."""
        figures = figures_of(np.sum(list(self.counts.values()), axis=0))
        figures |= {"unreadable_s": self.unreadable_seconds, "faults": self.faults}
        if "232" in self.counts and len(self.counts) > 1:  # It holds three quarters of DS2's S beats.
            others = [counts for name, counts in self.counts.items() if name != "232"]
            figures["s_without_232"] = figures_of(np.sum(others, axis=0))["classes"]["S"]
        return figures | {"records": {name: figures_of(counts) for name, counts in self.counts.items()}}


def score_patients(model: SpikingNetwork, headers: list[Path], workers: Workers | None = None) -> PatientScores:
    """From samples to labels through `Monitor`, on each record's default lead."""
    counts, unreadable, faults = {}, 0.0, []
    outcomes = (workers or Workers()).attempts(partial(_score_record, model), headers, "Scoring records")
    for header, outcome in zip(headers, outcomes, strict=True):
        if isinstance(outcome, Exception):
            faults.append(describe(outcome))
        else:
            counts[str(header.with_suffix("")) if header.stem in counts else header.stem] = outcome[0]
            unreadable += outcome[1]
    if not counts:
        raise SpikewrightError(f"no record could be scored. The first: {faults[0]}")
    return PatientScores(counts, unreadable, faults)


def _score_record(model: SpikingNetwork, header: Path) -> tuple[np.ndarray, float]:
    record = read_record(header)
    with naming(header):
        log = label_recording(Recording(record.name, record.fs, "", iter([record.signal])), model)
    return compare(record, log.samples, log.labels), log.summary()["unreadable_s"]
