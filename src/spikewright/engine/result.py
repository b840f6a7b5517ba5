"""What a run returns."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Literal

import numpy as np

Shapes = tuple[tuple[int, ...], ...]
Quantity = Literal["spikes", "potentials"]


def labels_of(logits: np.ndarray) -> np.ndarray:
    """The class of each row of logits. A single logit is a sigmoid's: class 1 when it is above zero."""
    if logits.ndim != 2:
        logits = logits.reshape(len(logits), np.prod(logits.shape[1:], dtype=int))
    return logits.argmax(1) if logits.shape[1] > 1 else (logits[:, 0] > 0).astype(np.int64)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def margins_of(logits: np.ndarray) -> np.ndarray:
    """How far the highest logit along the last axis leads the next; a single logit's distance from zero."""
    if logits.shape[-1] == 1:
        return np.abs(logits[..., 0])
    second, first = np.moveaxis(np.partition(logits, -2, axis=-1)[..., -2:], -1, 0)
    return first - second


class Result:
    """What `SpikingNetwork.run` returns.

    Attributes:
        logits: The outputs before any final softmax or sigmoid, in the float network's units, as float32 of shape
            (samples, *output shape). Several outputs are flattened and put side by side.
    """

    __slots__ = ("counts", "logits", "shapes")

    def __init__(self, logits: np.ndarray, counts: np.ndarray, shapes: Shapes = ()) -> None:
        self.logits, self.shapes = logits, shapes  # those of several outputs
        self.counts = counts  # a row for each sample: its synaptic operations, and its steps

    @staticmethod
    def empty(samples: int, logit_shape: tuple[int, ...]) -> "Result":
        return Result(np.empty((samples, *logit_shape), np.float32), np.empty((samples, 2), np.int64))

    @property
    def synops(self) -> np.ndarray:
        """The synaptic operations that each sample took, of shape (samples,)."""
        return self.counts[:, 0]

    @property
    def steps(self) -> np.ndarray:
        """The steps that each sample ran, of shape (samples,). They differ only with early exit."""
        return self.counts[:, 1]

    @property
    def labels(self) -> np.ndarray:
        """The class number of each sample, of shape (samples,). Of several outputs, the first decides."""
        return labels_of(self.outputs[0] if self.shapes else self.logits)

    @property
    def outputs(self) -> tuple[np.ndarray, ...]:
        """An array of shape (samples, *its shape) for each output of the model."""
        if not self.shapes:
            return (self.logits,)
        parts = np.split(self.logits, np.cumsum([prod(shape) for shape in self.shapes])[:-1], axis=1)
        return tuple(part.reshape(len(part), *shape) for part, shape in zip(parts, self.shapes, strict=True))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.logits):,} samples: logits {self.logits.shape}>"


class Recording(Result):
    """A `Result` with the history of the run, from `run(x, record=True)`.

    Spikes and potentials can take far more memory than the rest, so the run is repeated when they are first read.

    Attributes:
        logits_by_step: Of shape (samples, steps, *output shape). Step t has what a run of t + 1 steps would answer.
    """

    def __init__(
        self, result: Result, logits_by_step: np.ndarray, trace: Callable[[Quantity], dict[str, np.ndarray]]
    ) -> None:
        super().__init__(result.logits, result.counts)
        self.logits_by_step = logits_by_step
        self._trace = trace

    @property
    def labels_by_step(self) -> np.ndarray:
        """The class number after each step, of shape (samples, steps)."""
        samples, steps, *shape = self.logits_by_step.shape
        each_step = Result(self.logits_by_step.reshape(samples * steps, *shape), self.counts, self.shapes)
        return each_step.labels.reshape(samples, steps)

    @cached_property
    def spikes(self) -> dict[str, np.ndarray]:
        """By layer name, the spikes (-1, 0 or 1), of shape (samples, steps, *layer shape)."""
        return self._trace("spikes")

    @cached_property
    def potentials(self) -> dict[str, np.ndarray]:
        """By layer name, the integer potentials after any reset, of shape (samples, steps, *layer shape)."""
        return self._trace("potentials")
