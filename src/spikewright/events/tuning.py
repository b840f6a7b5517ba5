"""Fine-tuning an event model on a folder of recordings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikewright.conversion.finetune import finetune
from spikewright.errors import SpikewrightError
from spikewright.events.dataset import Dataset, Labelled
from spikewright.events.evaluation import class_numbers
from spikewright.events.presets import survey
from spikewright.models.events import EventModel


class _ReadWhenNeeded(Sequence[np.ndarray]):
    def __init__(self, recordings: list[Labelled]) -> None:
        self._recordings = recordings

    def __len__(self) -> int:
        return len(self._recordings)

    def __getitem__(self, index: Any) -> Any:
        return self._recordings[index].events()


def finetune_events(model: EventModel, dataset: Dataset, **settings: Any) -> EventModel:
    """Train on `dataset.train`, whose classes are among the model's, with the `settings` of `finetune`."""
    if not dataset.train:
        raise SpikewrightError("there are no training recordings to fine-tune on, only test recordings")
    labels, rule, found = class_numbers(dataset.train, model.class_names), model.network.rule, survey(dataset.train)
    if found.width > rule.width or found.height > rule.height:
        raise SpikewrightError(
            f"the recordings reach {found.width}x{found.height} pixels, past the model's {rule.width}x{rule.height}: "
            "crop them to that, or make a model for them with `spikewright events train`"
        )
    tuned = finetune(model, _ReadWhenNeeded(dataset.train), labels, **settings)
    record = tuned.provenance["finetuning"] | {"data": dataset.fingerprint}
    return replace(tuned, provenance=tuned.provenance | {"finetuning": record})
