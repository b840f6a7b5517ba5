"""Classification metrics from a confusion matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.batches import as_numbers, is_one_hot

_MOST_UNLIKE_OUTPUTS = 64


def checked_labels(y: Any, samples: int, classes: int) -> np.ndarray:
    """Class numbers from integer or one-hot labels."""
    labels = as_numbers(y, "labels")
    if labels.shape == (samples, classes) and is_one_hot(labels):
        return labels.argmax(axis=1)
    if labels.shape not in ((samples,), (samples, 1)):
        raise SpikewrightError(
            f"labels of shape {labels.shape} are neither {samples} class numbers nor one-hot rows of {classes}"
        )
    known = np.isin(labels.ravel(), np.arange(classes))
    if not known.all():
        raise SpikewrightError(
            f"sample {known.argmin()} has the label {labels.flat[known.argmin()]}, not one of 0 to {classes - 1}"
        )
    return labels.ravel().astype(np.int64)


def output_spreads(means: np.ndarray, variances: np.ndarray, shapes: Sequence[tuple[int, ...]] = ()) -> np.ndarray:
    """What each output's error is measured against: its own standard deviation, as offsets and units say nothing.

    `shapes` are those of a model's several outputs.
    """
    if len(shapes) > 1:
        parts = np.split(np.stack([means, variances]), np.cumsum([prod(shape) for shape in shapes])[:-1], axis=1)
        return np.concatenate([output_spreads(*part) for part in parts])
    spreads, overall = np.sqrt(variances), np.sqrt(variances.mean() + means.var()) or np.abs(means).max() or 1.0
    if len(spreads) > _MOST_UNLIKE_OUTPUTS:  # such as an image's pixels, where a quiet one need not be finer
        spreads = np.maximum(spreads, np.sqrt(variances.mean()) / 2)
    return np.where(spreads > 1e-5 * np.abs(means), spreads, overall)


def worst_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest root mean square error of an output, relative to how much that output varies."""
    found, expected = (each.reshape(len(each), -1).astype(np.float64) for each in (found, expected))
    errors = np.sqrt(((found - expected) ** 2).mean(axis=0))
    return float((errors / output_spreads(expected.mean(axis=0), expected.var(axis=0))).max())


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


@dataclass(frozen=True, eq=False)
class Confusion:
    """A confusion matrix, and the scores that follow from it. All scores are shares, from 0 to 1.

    `recall`, `precision`, `false_positive_rate` and `f1` have the shape (classes,), with NaN for a class that has
    nothing to divide by.

    Attributes:
        counts: The number of samples, indexed as `counts[true, predicted]`.
    """

    counts: np.ndarray

    @staticmethod
    def of(truth: np.ndarray, predicted: np.ndarray, classes: int) -> "Confusion":
        return Confusion(np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes))

    @property
    def accuracy(self) -> float:
        """The share of samples whose label is right."""
        return float(self.counts.trace() / self.counts.sum())

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.counts.diagonal(), self.counts.sum(axis=1))

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.counts.diagonal(), self.counts.sum(axis=0))

    @property
    def false_positive_rate(self) -> np.ndarray:
        return _ratio(self.counts.sum(axis=0) - self.counts.diagonal(), self.counts.sum() - self.counts.sum(axis=1))

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.counts.diagonal(), self.counts.sum(axis=0) + self.counts.sum(axis=1))

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur or are predicted."""
        return float(np.nanmean(self.f1))
