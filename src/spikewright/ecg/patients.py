"""The inter-patient protocol: who is trained on, who is tested on, and the scores."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.aami import aami_metrics
from spikewright.ecg.beats import CLASSES
from spikewright.ecg.dataset import locate
from spikewright.ecg.episode_scores import compare_episodes, compare_label, episode_figures, label_figures
from spikewright.ecg.formats.recordings import Recording, open_recording
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.formats.rhythm_marks import challenge_labels, read_rhythms
from spikewright.ecg.formats.wfdb_signals import headers_among
from spikewright.ecg.matching import NO_BEAT, compare, compare_by_ec57
from spikewright.ecg.monitor import Model
from spikewright.ecg.summary import label_recording
from spikewright.errors import SpikewrightError, describe, naming
from spikewright.evaluation.metrics import Confusion
from spikewright.files.folders import children
from spikewright.models.sequence import SequenceNetwork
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
    """The headers in these folders or named databases, and in their subfolders, each record once."""
    headers = []
    for source in sources:
        folder = locate(source)
        entries = children(folder) if folder.is_dir() else [folder]
        entries += [inner for entry in entries if entry.is_dir() for inner in children(entry)]
        found = headers_among(entries)
        if not found:
            raise SpikewrightError(f"{folder} holds no WFDB records (.hea)")
        headers += found
    return list({header.resolve(): header for header in headers}.values())


def outside_ds2(headers: list[Path]) -> list[Path]:
    """The records to train on."""
    if not (others := [header for header in headers if header.stem not in DS2]):
        raise SpikewrightError("all of these records belong to DS2, which is kept for testing")
    return others


def unseen_records(headers: list[Path], *models: SpikingNetwork | SequenceNetwork) -> list[Path]:
    trained = {name for model in models for name in model.provenance.get("training", {}).get("records", [])}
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


def ec57_figures_of(counts: np.ndarray) -> dict[str, Any]:
    """Those of `figures_of` that the standard defines, and its false-positive rate for V."""
    figures, v = figures_of(counts), CLASSES.index("V")
    del figures["accuracy"], figures["macro_f1"]
    false = int(counts[[CLASSES.index("N"), CLASSES.index("S"), NO_BEAT], v].sum())
    true_negatives = int(np.delete(np.delete(counts[:, :NO_BEAT], v, 0), v, 1).sum())
    return figures | {
        "classes": {name: figures["classes"][name] for name in ("S", "V")},
        "v_false_positive_rate": false / (false + true_negatives) if false + true_negatives else None,
    }


@dataclass(frozen=True, eq=False)
class RecordScores:
    """Each part is there as far as the record's annotations allow."""

    lead: str
    unreadable_seconds: float
    counts: np.ndarray | None = None  # as `matching.compare` gives them
    ec57_counts: np.ndarray | None = None
    episodes: dict[str, Counter[str]] = field(default_factory=dict)
    label: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class PatientScores:
    records: dict[str, RecordScores]
    faults: list[str]  # of the records that could not be scored

    def as_dict(self) -> dict[str, Any]:
        """Episodes, then beats if any are annotated: by the papers' rule, and under `ec57` by the standard's."""
        records = self.records.items()
        figures: dict[str, Any] = {"episodes": episode_figures(each.episodes for _, each in records)}
        if labelled := label_figures(each.label for _, each in records):
            figures["labelled_recordings"] = labelled
        if counts := {name: each.counts for name, each in records if each.counts is not None}:
            ec57 = {name: each.ec57_counts for name, each in records if each.ec57_counts is not None}
            figures |= {"rule": "papers", **_gross_and_each(counts, figures_of)}
            figures["ec57"] = _gross_and_each(ec57, ec57_figures_of)
        return figures | {
            "leads": {name: each.lead for name, each in records},
            "unreadable_s": sum(each.unreadable_seconds for _, each in records),
            "faults": self.faults,
        }


def _gross_and_each(counts: dict[str, np.ndarray], measure: Callable[[np.ndarray], dict[str, Any]]) -> dict[str, Any]:
    """Gross figures, which weigh each beat alike, and those of each record."""
    total = np.sum(list(counts.values()), axis=0)
    figures = measure(total)
    if "232" in counts and len(counts) > 1:  # It holds three quarters of DS2's S beats.
        figures["s_without_232"] = measure(total - counts["232"])["classes"]["S"]
    return figures | {"records": {name: measure(each) for name, each in counts.items()}}


def score_patients(
    model: Model, headers: list[Path], workers: Workers | None = None, **models: Model | None
) -> PatientScores:
    """From samples to labels through `Monitor`, on each record's default lead. `models` are its other networks."""
    labels = {folder: challenge_labels(folder) for folder in {header.parent for header in headers}}
    labelled = [(header, labels[header.parent].get(header.stem)) for header in headers]
    records: dict[str, RecordScores] = {}
    faults = []
    outcomes = (workers or Workers()).attempts(partial(_score_record, model, models), labelled, "Scoring records")
    for header, outcome in zip(headers, outcomes, strict=True):
        if isinstance(outcome, Exception):
            faults.append(describe(outcome))
        else:
            records[str(header.with_suffix("")) if header.stem in records else header.stem] = outcome
    if not records:
        raise SpikewrightError(f"no record could be scored. The first: {faults[0]}")
    return PatientScores(records, faults)


def _score_record(model: Model, models: dict[str, Any], labelled: tuple[Path, str | None]) -> RecordScores:
    header, label = labelled
    if label:
        recording = open_recording(header)
        with naming(header):
            log = label_recording(recording, model, **models)
        return RecordScores(recording.lead, log.unreadable_seconds, label=compare_label(label, log))
    record = read_record(header)
    rhythms = read_rhythms(header.with_suffix(".atr"), record.fs)
    if not len(record.peaks) and set(rhythms.names) <= {"", "N"}:
        raise SpikewrightError(f"{header} has no beat annotations: {header.stem}.atr marks no beats and no arrhythmia")
    with naming(header):
        log = label_recording(Recording(record.name, record.fs, "", iter([record.signal])), model, **models)
    scores = RecordScores(record.lead_name, log.unreadable_seconds, episodes=compare_episodes(record, rhythms, log))
    if not len(record.peaks):
        return scores
    counts, ec57_counts = compare(record, log.samples, log.labels), compare_by_ec57(record, log.samples, log.labels)
    return replace(scores, counts=counts, ec57_counts=ec57_counts)
