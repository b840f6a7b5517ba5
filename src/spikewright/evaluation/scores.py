"""What `evaluate` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spikewright.evaluation.costs import Costs
from spikewright.evaluation.metrics import Confusion
from spikewright.evaluation.tasks import REGRESSION


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Fields that start with `ann_` are the float network's. Only class labels give confusion matrices."""

    task: str | None
    code: str | None  # None for a network that was trained as a spiking one
    timesteps: int
    mean_steps: float  # fewer, with early exit
    labels: np.ndarray
    ann_labels: np.ndarray
    agreement: float  # on the best class or, for a multi-label model, on each label
    output_error: float  # root mean square, in standard deviations of the float network's outputs
    confusion: Confusion | None
    ann_confusion: Confusion | None
    scores: dict[str, float]  # against the true values or label sets, where those were given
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
        figures: dict[str, Any] = {"samples": len(self.labels)}
        figures |= {name: getattr(self, name) for name in ("task", "code", "timesteps", "mean_steps", "output_error")}
        if self.task != REGRESSION:
            figures["agreement"] = self.agreement
        for prefix, confusion in (("", self.confusion), ("ann_", self.ann_confusion)):
            if confusion is not None:
                figures[f"{prefix}accuracy"], figures[f"{prefix}macro_f1"] = confusion.accuracy, confusion.macro_f1
                figures[f"{prefix}confusion"] = confusion.counts.tolist()
        return figures | self.scores | self.costs.as_dict()
