"""Keras 3's `keras.ops` and operators, such as `x / 255`, in the builder's terms."""

from functools import partial

import numpy as np

from spikewright.importers.builder import Builder, Head, Pool, Unsupported
from spikewright.importers.keras_layers import LAYERS, Handler, KerasLayer, reshaped
from spikewright.network.layers import AvgPool, MaxPool


def _arithmetic(symbol: str, builder: Builder, call: KerasLayer) -> str:
    return builder.arithmetic(symbol, *call.operands)


def _axes(builder: Builder, call: KerasLayer) -> list[int]:
    """An axis of None means all of them, the batch axis included."""
    dims = call.config.get("axis")
    return [builder.axis(call.x, dim) for dim in np.ravel(0 if dims is None else dims).tolist()]


def _reduce(kind: Pool, is_sum: bool, builder: Builder, call: KerasLayer) -> str:
    if call.config.get("initial") is not None:
        raise Unsupported("it has an initial value")
    return builder.reduce(kind, call.x, _axes(builder, call), call.config.get("keepdims", False), is_sum)


def _reshape(builder: Builder, call: KerasLayer) -> str:
    batch, *shape = call.config["newshape"]
    if batch not in (-1, None):
        raise Unsupported("it fixes the size of the batch")
    return reshaped(builder, call.x, shape)


def _transpose(builder: Builder, call: KerasLayer) -> str:
    order = call.config.get("axes") or range(len(builder.shape(call.x)), -1, -1)
    return builder.transpose(call.x, [builder.axis(call.x, dim) for dim in order[1:]])


def _softmax(builder: Builder, call: KerasLayer) -> str:
    return builder.add(Head("softmax", _axes(builder, call)[0]), call.x)


OPERATIONS: dict[str, Handler] = {
    "Add": partial(_arithmetic, "+"),
    "Subtract": partial(_arithmetic, "-"),
    "Multiply": partial(_arithmetic, "*"),
    **dict.fromkeys(("Divide", "TrueDivide"), partial(_arithmetic, "/")),
    "Negative": lambda builder, call: builder.affine(call.x, -1),
    "Relu": lambda builder, call: builder.clamp(call.x, 0),
    "Relu6": lambda builder, call: builder.clamp(call.x, 0, 6),
    **dict.fromkeys(("Mean", "Average"), partial(_reduce, AvgPool, False)),
    "Sum": partial(_reduce, AvgPool, True),
    **dict.fromkeys(("Max", "Amax"), partial(_reduce, MaxPool, False)),
    "Concatenate": LAYERS["Concatenate"],
    "Reshape": _reshape,
    "Transpose": _transpose,
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Sigmoid": lambda builder, call: builder.add(Head("sigmoid", 0), call.x),
}
