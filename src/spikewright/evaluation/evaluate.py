"""A spiking network beside its float network, on the same samples."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.engine.loading import load_as
from spikewright.engine.model import MOST_THREADS, SpikingNetwork
from spikewright.engine.result import labels_of
from spikewright.errors import SpikewrightError, require_count
from spikewright.evaluation.costs import Costs, count_operations
from spikewright.evaluation.metrics import Confusion, checked_labels
from spikewright.network.batches import checked_samples


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Fields that start with `ann_` are the float network's. Without labels there are no confusion matrices."""

    timesteps: int
    mean_steps: float  # fewer, with early exit
    labels: np.ndarray
    ann_labels: np.ndarray
    confusion: Confusion | None
    ann_confusion: Confusion | None
    costs: Costs

    @property
    def agreement(self) -> float:
        return float((self.labels == self.ann_labels).mean())

    def as_dict(self) -> dict[str, Any]:
        figures: dict[str, Any] = {
            "samples": len(self.labels),
            "timesteps": self.timesteps,
            "mean_steps": self.mean_steps,
            "agreement": self.agreement,
        }
        for prefix, confusion in (("", self.confusion), ("ann_", self.ann_confusion)):
            if confusion is not None:
                figures[f"{prefix}accuracy"], figures[f"{prefix}macro_f1"] = (
                    confusion.accuracy,
                    confusion.macro_f1,
                )
                figures[f"{prefix}confusion"] = confusion.counts.tolist()
        return figures | self.costs.as_dict()


def evaluate(
    snn: SpikingNetwork | str | Path, x: Any, y: Any = None, *, threads: int | None = None, early_exit: bool = False
) -> Evaluation:
    """Run both networks on `x`, count the operations and, given class numbers or one-hot rows `y`, score them."""
    snn = load_as(SpikingNetwork, snn)
    x = checked_samples(x, snn.input_shape)
    if len(x) == 0:
        raise SpikewrightError("there are no samples to evaluate")
    truth = None if y is None else checked_labels(y, len(x), snn.class_count)
    threads = None if threads is None else require_count("threads", threads, MOST_THREADS)
    result, activity = (snn.exiting if early_exit else snn.compiled).activity(x, threads)
    labels = result.labels, labels_of(snn.float_network.run(x))
    spiking, ann = (None if truth is None else Confusion.of(truth, each, snn.class_count) for each in labels)
    steps = float(result.steps.mean())
    costs = Costs(count_operations(snn.circuit, activity, len(x), steps), snn.float_network.multiplies)
    return Evaluation(snn.timesteps, steps, *labels, spiking, ann, costs)
