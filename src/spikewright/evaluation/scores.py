"""What `evaluate` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spikewright.evaluation.costs import Costs
from spikewright.evaluation.metrics import Confusion
from spikewright.evaluation.tasks import REGRESSION


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` returns. Names that start with `ann_` are the float network's.

    Attributes:
        task: "classification", "multi-label" or "regression", or None if that could not be told.
        code: The spike code, or None for a network that was trained as a spiking one.
        timesteps: The steps of a full run.
        mean_steps: The steps that a sample took on average, which is fewer with early exit.
        labels: The spiking network's class numbers, of shape (samples,).
        ann_labels: The float network's class numbers.
        agreement: The share of labels on which the two networks agree, from 0 to 1.
        output_error: The root mean square difference of their outputs, in standard deviations of the float ones.
        confusion: The spiking network's scores against the true classes, or None if there were none.
        ann_confusion: The same for the float network.
        scores: The scores against true values or label sets, such as "rmse", where those were given.
        costs: The operations and the estimated energy of one sample.
    """

    task: str | None
    code: str | None
    timesteps: int
    mean_steps: float
    labels: np.ndarray
    ann_labels: np.ndarray
    agreement: float
    output_error: float
    confusion: Confusion | None
    ann_confusion: Confusion | None
    scores: dict[str, float]
    costs: Costs

    def __repr__(self) -> str:
        figures = (
            {"accuracy": self.confusion.accuracy, "in float": self.ann_confusion.accuracy}
            if self.confusion and self.ann_confusion
            else {}
        )
        figures |= {} if self.task == REGRESSION else {"agreement": self.agreement}
        parts = [f"{name} {value:.2%}" for name, value in figures.items()]
        parts += [f"{name} {value:.4g}" for name, value in self.scores.items()]
        parts += [f"output error {self.output_error:.2%}", f"{self.costs.total.energy_nj:,.1f} nJ a sample"]
        return f"<Evaluation of {len(self.labels):,} samples: {', '.join(parts)}>"

    def as_dict(self) -> dict[str, Any]:
        """All figures, with the keys that `spikewright evaluate --json` prints."""
        figures: dict[str, Any] = {"samples": len(self.labels)}
        figures |= {name: getattr(self, name) for name in ("task", "code", "timesteps", "mean_steps", "output_error")}
        if self.task != REGRESSION:
            figures["agreement"] = self.agreement
        for prefix, confusion in (("", self.confusion), ("ann_", self.ann_confusion)):
            if confusion is not None:
                figures[f"{prefix}accuracy"], figures[f"{prefix}macro_f1"] = confusion.accuracy, confusion.macro_f1
                figures[f"{prefix}confusion"] = confusion.counts.tolist()
        return figures | self.scores | self.costs.as_dict()
