"""A spiking network beside its float network, on the same samples."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.engine.result import labels_of
from spikewright.errors import SpikewrightError
from spikewright.evaluation.costs import Costs, count_operations
from spikewright.evaluation.metrics import Confusion, checked_labels
from spikewright.models.loading import load_as
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_float32, checked_samples, spans
from spikewright.runtime.parallel import Workers

_UPDATES_A_TASK = 1 << 27  # of neurons
_VALUES_A_TASK = 1 << 22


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
    snn: SpikingNetwork | str | Path,
    x: Any,
    y: Any = None,
    *,
    threads: int | None = None,
    early_exit: bool = False,
    cluster: str | None = None,
    device: str | None = None,
) -> Evaluation:
    """Run both networks on `x`, count the operations and, given class numbers or one-hot rows `y`, score them.

    The samples are spread over `threads` (by default one a core), or over the Dask scheduler at `cluster`.
    With a `device`, "cpu" or "cuda", the tensor engine runs there in place of the compiled one.
    """
    snn, workers = load_as(SpikingNetwork, snn), Workers(1 if device else threads, cluster)
    x = checked_samples(x, snn.input_shape)
    if len(x) == 0:
        raise SpikewrightError("there are no samples to evaluate")
    truth = None if y is None else checked_labels(y, len(x), snn.class_count)
    size = max(
        min(
            _UPDATES_A_TASK * (64 if device else 8 if cluster else 1) // snn.circuit.updates,
            _VALUES_A_TASK // x[0].size,
        ),
        1,
    )
    tasks = [(rows.start, x[rows]) for rows in spans(len(x), size)]
    answers, steps, activity = [], 0, dict.fromkeys(snn.circuit.grids, np.zeros((), np.int64))
    for found, taken, sent in workers.results(partial(_run_both, snn, early_exit, device), tasks, "Evaluating"):
        answers.append(found)
        steps, activity = steps + taken, {name: activity[name] + spikes for name, spikes in sent.items()}
    labels, ann_labels = np.concatenate(answers, axis=1)
    spiking, ann = (
        None if truth is None else Confusion.of(truth, each, snn.class_count) for each in (labels, ann_labels)
    )
    costs = Costs(count_operations(snn.circuit, activity, len(x), steps / len(x)), snn.float_network.multiplies)
    return Evaluation(snn.timesteps, steps / len(x), labels, ann_labels, spiking, ann, costs)


def _run_both(
    snn: SpikingNetwork, early_exit: bool, device: str | None, task: tuple[int, np.ndarray]
) -> tuple[np.ndarray, int, dict[str, np.ndarray]]:
    """Both networks' labels, the steps in all, and each neuron's spikes."""
    x = as_float32(task[1], task[0])
    if device is None:
        result, activity = (snn.exiting if early_exit else snn.compiled).activity(x, 1)
    else:
        from spikewright.engine.tensor import TensorEngine

        result, activity = TensorEngine(snn.circuit, early_exit, device).activity(x)
    return np.stack([result.labels, labels_of(snn.float_network.run(x))]), int(result.steps.sum()), activity
