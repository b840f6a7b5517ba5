"""Two networks' outputs beside each other and beside the truth, added up a batch at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.evaluation.metrics import checked_labels, output_spreads
from spikewright.evaluation.tasks import CLASSIFICATION, MULTI_LABEL, REGRESSION
from spikewright.network.batches import as_float32, as_numbers
from spikewright.network.layers import Shape


def checked_truth(y: Any, samples: int, outputs: int, task: str | None, classes: int = 0) -> tuple[str, np.ndarray]:
    """The task, which `y` settles where the model left it open, and `y` as class numbers or as a row a sample.

    Of several outputs, class numbers are those of the first, which has `classes` scores.
    """
    truth = as_numbers(y, "labels")
    # A sigmoid on one output may as well give a share as a class.
    is_share = outputs == 1 and truth.dtype.kind == "f" and bool((truth % 1).any())
    task = REGRESSION if is_share else task
    if task != CLASSIFICATION and len(truth) == samples and truth.size == samples * outputs:
        rows = as_float32(truth.reshape(samples, outputs), what="truth")
        is_binary = np.isin(rows, (0, 1)).all()
        if task == MULTI_LABEL and not is_binary:
            return REGRESSION, rows
        if task or not is_binary:
            return task or REGRESSION, rows
        if outputs > 1 and (rows.sum(axis=1) != 1).any():
            return MULTI_LABEL, rows
    try:
        return CLASSIFICATION, checked_labels(truth, samples, max(classes or outputs, 2))
    except SpikewrightError:
        if task in (MULTI_LABEL, REGRESSION):
            wanted = f"a {task} model with {outputs:,} outputs needs {samples:,} rows of as many"
            raise SpikewrightError(f"the truth has shape {truth.shape}, but {wanted}") from None
        raise


class Comparison:
    def __init__(self, task: str | None, head: str | None, shapes: Sequence[Shape] = ()) -> None:
        self._shapes = shapes  # of a model's several outputs
        self._task, self._head, self._samples = task, head, 0
        self._origin: Any = None  # Taking it off keeps the variance of outputs with large offsets exact.
        self._sums: Any = 0  # by output: the float one's value and square, the error's square, and equal signs
        self._against_truth: Any = None

    def add(self, found: np.ndarray, expected: np.ndarray, truth: np.ndarray | None) -> None:
        found, expected = (each.reshape(len(each), -1).astype(np.float64) for each in (found, expected))
        self._origin = expected[0] if self._origin is None else self._origin
        terms = expected - self._origin, (expected - self._origin) ** 2, (found - expected) ** 2
        self._sums += np.array([each.sum(axis=0) for each in (*terms, (found > 0) == (expected > 0))])
        self._samples += len(found)
        if truth is not None and self._task != CLASSIFICATION:
            both = np.stack([found, expected])
            if self._task == REGRESSION and self._head == "sigmoid":
                both = (1 + np.tanh(both / 2)) / 2
            marks = (both - truth) ** 2 if self._task == REGRESSION else (both > 0) == truth
            self._against_truth = marks.mean(axis=2).sum(axis=1) + (
                0 if self._against_truth is None else self._against_truth
            )

    @property
    def output_error(self) -> float:
        means, squares, errors, _ = self._sums / self._samples
        spreads = output_spreads(self._origin + means, np.maximum(squares - means**2, 0), self._shapes)
        return _rounded(np.sqrt((errors / spreads**2).mean()))

    @property
    def label_agreement(self) -> float:
        return float(self._sums[-1].mean() / self._samples)

    @property
    def scores(self) -> dict[str, float]:
        if self._against_truth is None:
            return {}
        means = self._against_truth / self._samples
        name, (spiking, ann) = ("rmse", np.sqrt(means)) if self._task == REGRESSION else ("label_accuracy", means)
        return {name: _rounded(spiking), f"ann_{name}": _rounded(ann)}


def _rounded(mean: float) -> float:
    """Further digits of a sum depend on how the samples were batched."""
    return float(f"{mean:.6g}")
