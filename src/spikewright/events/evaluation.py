"""Scoring an event model through its stream, with the operations that takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, naming
from spikewright.evaluation.costs import Operations
from spikewright.evaluation.metrics import Confusion
from spikewright.events.dataset import Recording
from spikewright.events.formats import read
from spikewright.events.stream import Stream
from spikewright.files.progress import progress


@dataclass(frozen=True, eq=False)
class EventEvaluation:
    confusion: Confusion
    events: int
    kept_events: int
    layers: dict[str, Operations]  # in all

    def as_dict(self) -> dict[str, Any]:
        total, recordings = sum(self.layers.values(), Operations()), int(self.confusion.counts.sum())
        counts = {"recording": recordings, "event": self.events, "kept_event": self.kept_events}
        return {
            "recordings": recordings,
            "accuracy": self.confusion.accuracy,
            "macro_f1": self.confusion.macro_f1,
            "confusion": self.confusion.counts.tolist(),
            "events": self.events,
            "kept_events": self.kept_events,
            **{f"per_{name}": (total / count).as_dict() for name, count in counts.items()},
            "layers": {name: (each / self.kept_events).as_dict() for name, each in self.layers.items()},
        }


def class_numbers(recordings: list[Recording], class_names: tuple[str, ...]) -> np.ndarray:
    numbers = {name.lower(): index for index, name in enumerate(class_names)} | {
        name: index for index, name in enumerate(class_names)
    }
    found = [numbers.get(each.label, numbers.get(each.label.lower())) for each in recordings]
    if None in found:
        unknown = recordings[found.index(None)].label
        raise SpikewrightError(f"the model has no class {unknown!r}; it knows {', '.join(class_names)}")
    return np.array(found)


def evaluate_events(
    stream: Stream, recordings: list[Recording], *, first: int | None = None, every_event: bool = False
) -> EventEvaluation:
    """Each recording's label is the prediction after its last event, or after its `first` events.

    `every_event` also predicts after each kept event, which changes the operations but no label.
    """
    if not recordings:
        raise SpikewrightError("there are no recordings to score")
    names = stream.model.class_names
    truth, labels = class_numbers(recordings, names), []
    layers: dict[str, Operations] = {}
    events = kept = 0
    for recording in progress(recordings, "Scoring"):
        clip = read(recording.path)[:first]
        stream.reset()
        with naming(recording.path):
            size = stream.keep_every if every_event else len(clip) + 1
            for start in range(0, len(clip) or 1, size):
                stream.push(clip[start : start + size])
                label = stream.predict().label
            if label is None:
                raise SpikewrightError("it has no events to classify")
        labels.append(names.index(label))
        events, kept = events + len(clip), kept + stream.counts.kept
        layers = {name: layers.get(name, Operations()) + each for name, each in stream.operations.items()}
    return EventEvaluation(Confusion.of(truth, np.array(labels), len(names)), events, kept, layers)
