"""Every element-wise activation but the ReLU, each described once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Function:
    apply: Callable[..., np.ndarray]  # of an array, and then of the activation's parameters
    # Where it is straight between bends, as the rate code needs: from the parameters, the places of those bends.
    bends: Callable[..., tuple[float, ...]] | None = None


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


FUNCTIONS = {
    "clip": Function(lambda x, low, high: np.clip(x, low, high), lambda low, high: (low, high)),
    "leaky-relu": Function(lambda x, slope: np.where(x > 0, x, x * slope), lambda _: (0,)),
    "hard-swish": Function(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "sigmoid": Function(_sigmoid),
    "silu": Function(lambda x: x * _sigmoid(x)),
    "tanh": Function(np.tanh),
}
