"""Activations in another format's terms: by its own operation where it has one, and else by following the formula."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from spikewright.network.activations import FUNCTIONS
from spikewright.network.layers import Activation

Ufunc = Callable[..., Any]
"""Writes the NumPy ufunc of that name, for operands that are the format's tensors or numbers. A truth is a float."""
Native = Callable[[Activation, Any], Any]
"""Writes the format's own operation for an activation of a tensor, or gives None."""


class _Symbol(NDArrayOperatorsMixin):
    """Stands for an array in a formula, and has each operation on it written."""

    dtype = np.float32

    def __init__(self, tensor: Any, write: Ufunc) -> None:
        self.tensor, self._write = tensor, write

    def __array_ufunc__(self, ufunc: np.ufunc, _method: str, *operands: Any, **_: Any) -> "_Symbol":
        given = (each.tensor if isinstance(each, _Symbol) else float(each) for each in operands)
        if ufunc is np.log1p:  # Few formats have it.
            return _Symbol(self._write("log", self._write("add", *given, 1.0)), self._write)
        return _Symbol(self._write(ufunc.__name__, *given), self._write)


def written(layer: Activation, x: Any, native: Native, write: Ufunc) -> Any:
    """The format's tensor for the activation of its tensor `x`."""
    if not layer.steps:
        if (y := native(layer, x)) is not None:
            return y
        if gate := FUNCTIONS[layer.function].gate:
            return write("multiply", x, written(Activation(gate), x, native, write))
    symbol: Any = _Symbol(x, write)
    result: Any = layer.apply(symbol)
    return result.tensor
