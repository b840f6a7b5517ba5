"""TFLite operators on constants alone: the shape arithmetic before a RESHAPE, and the unpacking of weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spikewright.importers.graph import MOST_VALUES, Unsupported
from spikewright.importers.tflite_schema import Table


def strided_index(options: Table, shape: tuple[int, ...], *bounds: np.ndarray) -> tuple[Any, ...]:
    """What STRIDED_SLICE's starts, ends, steps and bit masks say, as a NumPy index without an ellipsis."""
    index: list[Any] = []
    for place, (start, end, step) in enumerate(zip(*(each.tolist() for each in bounds), strict=True)):
        bit = 1 << place
        if options.ellipsis & bit:
            index.append(...)
        elif options.new_axis & bit:
            index.append(None)
        elif options.shrinks & bit:
            index.append(0 if options.from_start & bit else start)
        else:
            end += start * options.end_is_length
            index.append(
                slice(None if options.from_start & bit else start, None if options.to_end & bit else end, step)
            )
    index += [...] * (... not in index)
    at = index.index(...)
    index[at : at + 1] = [slice(None)] * (len(shape) - len(index) + 1 + index.count(None))
    return tuple(index)


def sized_index(starts: np.ndarray, sizes: np.ndarray) -> tuple[slice, ...]:
    """SLICE's, where a size of -1 means the rest."""
    pairs = zip(starts.tolist(), sizes.tolist(), strict=True)
    return tuple(slice(start, None if size < 0 else start + size) for start, size in pairs)


def _broadcast(value: np.ndarray, shape: np.ndarray) -> np.ndarray:
    if shape.prod(dtype=float) > MOST_VALUES:
        raise Unsupported(f"it makes a constant of shape {tuple(shape.tolist())}")
    return np.broadcast_to(value, shape)


def _reshape(options: Table, x: np.ndarray, shape: np.ndarray | None = None) -> np.ndarray:
    return x.reshape(shape if shape is not None and shape.ndim == 1 else options.shape)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *inputs: function(*inputs)


RESHAPING: dict[str, Callable[..., Any]] = {
    "RESHAPE": _reshape,
    "SQUEEZE": lambda options, x: x.squeeze(tuple(options.axes) or None),
    "EXPAND_DIMS": lambda _, x, axis: np.expand_dims(x, axis.item()),
}
"""From the options and the inputs. These look at no value, so they also give an activation's new shape."""

CONSTANT_OPERATORS: dict[str, Callable[..., Any]] = {
    **RESHAPING,
    # Constants are read as dense real values in the first place.
    **dict.fromkeys(("DEQUANTIZE", "QUANTIZE", "DENSIFY", "CAST"), lambda _, x: x),
    "SHAPE": lambda _, x: np.array(x.shape),
    "STRIDED_SLICE": lambda options, x, *bounds: x[strided_index(options, x.shape, *bounds)],
    "SLICE": lambda _, x, starts, sizes: x[sized_index(starts, sizes)],
    "PACK": lambda options, *parts: np.stack(parts, options.axis),
    "UNPACK": lambda options, x: list(np.moveaxis(x, options.axis, 0)),
    "CONCATENATION": lambda options, *parts: np.concatenate(parts, options.axis),
    "GATHER": lambda options, x, indices: x.take(indices, options.axis),
    "REDUCE_PROD": lambda options, x, axes: x.prod(tuple(axes.ravel()), keepdims=bool(options.keeps_axes)),
    "FILL": lambda _, shape, value: _broadcast(value, shape),
    "BROADCAST_TO": _plain(_broadcast),
    "TRANSPOSE": _plain(np.transpose),
    "ADD": _plain(np.add),
    "SUB": _plain(np.subtract),
    "MUL": _plain(np.multiply),
    "DIV": _plain(np.divide),
    "FLOOR_DIV": _plain(np.floor_divide),
    "FLOOR_MOD": _plain(np.mod),
    "MAXIMUM": _plain(np.maximum),
    "MINIMUM": _plain(np.minimum),
    "NEG": _plain(np.negative),
    "SQRT": _plain(np.sqrt),
    "RSQRT": lambda _, x: x**-0.5,
}
