"""Scoring an event model through its stream, with the operations that takes."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, describe, naming
from spikewright.evaluation.costs import Operations
from spikewright.evaluation.metrics import Confusion
from spikewright.events.classify import open_for
from spikewright.events.dataset import Labelled, LabelledFile
from spikewright.events.stream import Stream
from spikewright.models.events import EventModel
from spikewright.network.batches import spans
from spikewright.runtime.parallel import Workers, attempt

_RECORDINGS_A_TASK = 64


@dataclass(frozen=True, eq=False)
class EventEvaluation:
    confusion: Confusion  # with one more class, "none of these", if that was ever the answer
    class_count: int
    events: int
    kept_events: int
    layers: dict[str, Operations]  # in all
    faults: list[str]  # of the files that could not be scored

    def as_dict(self) -> dict[str, Any]:
        total, recordings = sum(self.layers.values(), Operations()), int(self.confusion.counts.sum())
        kept = max(self.kept_events, 1)  # The noise filter may have dropped them all.
        counts = {"recording": recordings, "event": self.events, "kept_event": kept}
        return {
            "recordings": recordings,
            "accuracy": self.confusion.accuracy,
            "macro_f1": float(np.nanmean(self.confusion.f1[: self.class_count])),
            "confusion": self.confusion.counts.tolist(),
            "events": self.events,
            "kept_events": self.kept_events,
            **{f"per_{name}": (total / count).as_dict() for name, count in counts.items()},
            "faults": self.faults,
            "layers": {name: (each / kept).as_dict() for name, each in self.layers.items()},
        }


def class_numbers(recordings: list[Labelled], class_names: tuple[str, ...]) -> np.ndarray:
    numbers = {name.lower(): index for index, name in enumerate(class_names)} | {
        name: index for index, name in enumerate(class_names)
    }
    found = [numbers.get(each.label, numbers.get(each.label.lower())) for each in recordings]
    if None in found:
        unknown = recordings[found.index(None)].label
        raise SpikewrightError(f"the model has no class {unknown!r}; it knows {', '.join(class_names)}")
    return np.array(found)


Scored = tuple[int, int, int, dict[str, Operations]]
"""A recording's label, events, kept events and operations."""


def evaluate_events(
    model: EventModel,
    recordings: list[Labelled],
    *,
    first: int | None = None,
    every_event: bool = False,
    workers: Workers | None = None,
) -> EventEvaluation:
    """Each recording's label is the prediction after its last event, or after its `first` events.

    `every_event` also predicts after each kept event, which changes the operations but no label.
    """
    if not recordings:
        raise SpikewrightError("there are no recordings to score")
    truth, parts = class_numbers(recordings, model.class_names), spans(len(recordings), _RECORDINGS_A_TASK)
    work, tasks = partial(_score_all, model, first, every_event), [recordings[rows] for rows in parts]
    # Predicting after every event is bound by Python, so there threads would only take turns.
    outcomes = [each for part in (workers or Workers()).results(work, tasks, "Scoring", every_event) for each in part]
    faults = [describe(each) for each in outcomes if isinstance(each, Exception)]
    if len(faults) == len(outcomes):
        raise SpikewrightError(f"no recording could be scored. The first: {faults[0]}")
    labels, events, kept, counts = zip(*(each for each in outcomes if isinstance(each, tuple)), strict=True)
    truth = truth[[isinstance(each, tuple) for each in outcomes]]
    layers = {name: sum((each[name] for each in counts), Operations()) for name in counts[0]}
    confusion = Confusion.of(truth, np.array(labels), max(model.class_count, max(labels) + 1))
    return EventEvaluation(confusion, model.class_count, sum(events), sum(kept), layers, faults)


def _score_all(
    model: EventModel, first: int | None, every_event: bool, recordings: list[Labelled]
) -> list[Scored | Exception]:
    usual = Stream(model)

    def score(recording: Labelled) -> Scored:
        is_file = isinstance(recording, LabelledFile)
        clip = (open_for(model, Path(recording.name)).whole() if is_file else recording.events())[:first]
        with naming(recording.name):
            # As in `classify`, a recording that reaches past the model's area is shrunk to fit, or is a scene.
            width, height = (
                max(side, int(clip[axis].max(initial=0)) + 1) for side, axis in zip(usual.sensor, "xy", strict=True)
            )
            stream = usual if (width, height) == usual.sensor else Stream(model, sensor=(width, height))
            stream.reset()
            size = stream.keep_every if every_event else len(clip) + 1
            for start in range(0, len(clip) or 1, size):
                stream.push(clip[start : start + size])
                label = stream.predict().label
            if stream.is_empty:
                raise SpikewrightError("it has no events to classify")
        return (*model.class_names, None).index(label), len(clip), stream.counts.kept, stream.operations

    return [attempt(score, recording) for recording in recordings]
