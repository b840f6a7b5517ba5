"""ONNX operators in the builder's terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
from onnx import TensorProto

from spikewright.importers.builder import Builder, Padding, Pool
from spikewright.importers.graph import Head, Unsupported, as_node
from spikewright.network.activations import names_in
from spikewright.network.layers import AvgPool, Concat, MaxPool

_MOST_PICKS = 64
_LARGEST_FILL = 1000  # Subtracting a larger one would cost the values their precision.
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


@dataclass(frozen=True)
class Operator:
    inputs: list[Any]  # a node's name, an array, or None
    attributes: dict[str, Any]
    opset: int
    batch: int
    outputs: int

    @property
    def x(self) -> str:
        return as_node(self.inputs[0])

    def get(self, name: str, position: int | None = None, default: Any = None) -> Any:
        """Later opsets turned many attributes into inputs; this finds either."""
        value = self.inputs[position] if position is not None and position < len(self.inputs) else None
        if isinstance(value, str):
            raise Unsupported(
                "it multiplies two activations as matrices, as attention does"
                if name in ("B", "W")
                else f"an activation stands where a constant is expected, as its {name or 'statistics'}"
            )
        return self.attributes.get(name, default) if value is None else value


def _padding(op: Operator) -> Padding:
    mode, pads = op.get("auto_pad", default=b"NOTSET"), op.get("pads") or [0, 0]
    if mode.startswith(b"SAME"):
        return "same" if mode == b"SAME_UPPER" else "same_lower"
    return (0, 0) if mode == b"VALID" else (pads[: len(pads) // 2], pads[len(pads) // 2 :])


def _conv(builder: Builder, op: Operator) -> str:
    stride, dilation, groups = (op.get(name, default=1) for name in ("strides", "dilations", "group"))
    return builder.conv(op.x, op.get("W", 1), op.get("B", 2), stride, dilation, _padding(op), groups)


def _conv_transpose(builder: Builder, op: Operator) -> str:
    weight, lengths = op.get("W", 1), np.array(builder.shape(op.x)[1:])
    stride, dilation, groups = (op.get(name, default=1) for name in ("strides", "dilations", "group"))
    extra, padding = np.array(op.get("output_padding", default=0)), _padding(op)
    if isinstance(padding, str) or op.get("output_shape"):
        full = (lengths - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1 + extra
        excess = full - np.array(op.get("output_shape", default=lengths * stride))[-len(lengths) :]
        if not op.get("output_shape"):  # ONNX Runtime adds nothing for a kernel that is shorter than its stride.
            excess = np.maximum(excess, 0)
        before = np.maximum(excess + (padding != "same"), 0) // 2
        padding = before, excess - before
    return builder.conv_transpose(
        op.x, weight, op.get("B", 2), stride, dilation, (padding[0], padding[1] - extra), groups
    )


def _resize(builder: Builder, op: Operator) -> str:
    """Also Upsample, which is like Resize before opset 11."""
    is_old, shape = op.opset < 11, np.array([op.batch, *builder.shape(op.x)])
    dims, scales, size = op.get("axes", default=slice(None)), np.ones(len(shape), np.float32), shape.copy()
    if np.size(given := op.get("scales", 1 if is_old else 2, [])):
        scales[dims] = given
        size = np.floor(shape.astype(np.float32) * scales).astype(int)
    else:
        size[dims] = op.get("sizes", 3)
        scales[dims] = size[dims] / shape[dims]
        if (policy := op.get("keep_aspect_ratio_policy", default=b"stretch")) != b"stretch":
            scales[dims] = (min if policy == b"not_larger" else max)(scales[dims])
            size = np.floor(shape * scales + 0.5).astype(int)
    mode = op.get("mode", default=b"nearest").decode().removeprefix("bi")
    if (scales == 1).all():
        return op.x
    if scales[0] != 1:
        raise Unsupported("it works along the batch axis")
    if op.get("antialias") and scales.min() < 1:
        raise Unsupported("it smooths before it shrinks (antialias)")
    coordinates = op.get("coordinate_transformation_mode", default=b"asymmetric" if is_old else b"half_pixel").decode()
    old_rounding = b"floor" if scales.min() >= 1 else b"ceil"
    rounding = op.get("nearest_mode", default=old_rounding if is_old else b"round_prefer_floor").decode()
    # An axis that keeps its length serves as the channels: the first, or else the last.
    axes = np.roll(np.arange(len(shape) - 1), int(scales[1] != 1))
    if scales[1:][axes[0]] != 1:
        raise Unsupported("it resizes the channels, or more than two axes")
    x, size, scales = builder.transpose(op.x, axes.tolist()), size[1:][axes[1:]], scales[1:][axes[1:]]
    y = builder.resize(x, size.tolist(), mode, coordinates, rounding, scales=scales.tolist(), divides=True)
    return builder.transpose(y, np.argsort(axes).tolist())


def _activation(name: str, builder: Builder, op: Operator) -> str:
    settings = {key: value.decode() if isinstance(value, bytes) else value for key, value in op.attributes.items()}
    return builder.named_activation(op.x, "onnx", name, settings)


def _swish(builder: Builder, op: Operator) -> str:
    gate = builder.activation(builder.affine(op.x, op.get("alpha", default=1)), "sigmoid")
    return builder.arithmetic("*", op.x, gate)


def _expand(builder: Builder, op: Operator) -> str:
    shape = np.broadcast_shapes((op.batch, *builder.shape(op.x)), tuple(op.get("shape", 1)))
    if shape[0] != op.batch or (op.batch > 1 and len(shape) > len(builder.shape(op.x)) + 1):
        raise Unsupported("it works along the batch axis")
    return builder.expand(op.x, shape[1:])


def _extreme(kind: Any, builder: Builder, op: Operator) -> str:
    return reduce(partial(builder.extreme, kind), sorted(op.inputs, key=lambda each: not isinstance(each, str)))


def _compare(symbol: str, builder: Builder, op: Operator) -> str:
    return builder.compare(symbol, *op.inputs)


def _gemm(builder: Builder, op: Operator) -> str:
    if op.get("transA"):
        raise Unsupported("it transposes the batch axis")
    weight = op.get("B", 1) if op.get("transB") else op.get("B", 1).T
    # Older files leave the flattening to Gemm.
    shape = builder.shape(op.x)
    x = op.x if shape[-1:] == weight.shape[-1:] else builder.reshape(op.x, [prod(shape)])
    if isinstance([*op.inputs, None][2], str):
        return builder.sum(
            builder.dense(x, weight * op.get("alpha", default=1)),
            builder.affine(op.inputs[2], op.get("beta", default=1)),
        )
    return builder.dense(x, weight * op.get("alpha", default=1), op.get("C", 2, 0) * op.get("beta", default=1))


def _batch_norm(builder: Builder, op: Operator) -> str:
    if op.get("training_mode") or op.outputs > 1:  # Before opset 14, further outputs were what said so.
        raise Unsupported("it normalises by the statistics of each batch, not by stored ones")
    gamma, beta, mean, variance = (op.get("", position) for position in range(1, 5))
    return builder.batch_norm(op.x, 0, mean, variance, gamma, beta, op.get("epsilon", default=1e-5))


def _pool(kind: Pool, builder: Builder, op: Operator) -> str:
    size, stride, dilation = (op.get(name, default=1) for name in ("kernel_shape", "strides", "dilations"))
    if kind is AvgPool and np.max(dilation) > 1 and isinstance(_padding(op), str):
        raise Unsupported("it is dilated and padded automatically, which ONNX and its runtime do in different ways")
    ceil, counts = bool(op.get("ceil_mode")), bool(op.get("count_include_pad"))
    return builder.pool(kind, op.x, size, stride, _padding(op), dilation=dilation, ceil=ceil, counts_padding=counts)


def _global_pool(kind: Pool, builder: Builder, op: Operator) -> str:
    return builder.reduce(kind, op.x, range(1, len(builder.shape(op.x))), keep=True)


def _reduce(kind: Pool, is_sum: bool, builder: Builder, op: Operator) -> str:
    dims = list(op.get("axes", 1, []))
    if not dims and op.get("noop_with_empty_axes"):
        return op.x
    axes = [builder.axis(op.x, int(dim)) for dim in dims or [0]]
    return builder.reduce(kind, op.x, axes, bool(op.get("keepdims", default=1)), is_sum)


def _arithmetic(symbol: str, builder: Builder, op: Operator) -> str:
    inputs = sorted(op.inputs, key=lambda each: not isinstance(each, str)) if symbol == "+" else op.inputs
    return reduce(partial(builder.arithmetic, symbol), inputs)


def _concat(builder: Builder, op: Operator) -> str:
    if not all(isinstance(each, str) for each in op.inputs):
        raise Unsupported("it joins a constant to an activation")
    return builder.add(Concat(builder.axis(op.x, op.get("axis"))), *op.inputs)


def _pad(builder: Builder, op: Operator) -> str:
    amounts = np.zeros((2, len(builder.shape(op.x)) + 1), int)
    amounts[:, op.get("axes", 3, slice(None))] = np.reshape(op.get("pads", 1), (2, -1))
    fill, is_constant = np.sum(op.get("value", 2, 0)), op.get("mode", default=b"constant") == b"constant"
    if amounts[:, 0].any():
        raise Unsupported("it works along the batch axis")
    if amounts.any() and not (is_constant and abs(fill) <= _LARGEST_FILL):
        raise Unsupported(f"only padding with a constant of up to {_LARGEST_FILL:,} is converted")
    before, after = amounts[:, 1:].tolist()
    return builder.pad(op.x, before, after, fill)


def _slice(builder: Builder, op: Operator) -> str:
    x, starts = op.x, op.get("starts", 1)
    dims, steps = op.get("axes", 3, range(len(starts))), op.get("steps", 4, [1] * len(starts))
    for dim, *bounds in np.array([dims, starts, op.get("ends", 2), steps]).T.tolist():
        if dim != 0 or len(range(op.batch)[slice(*bounds)]) != op.batch:
            x = builder.slice(x, builder.axis(x, dim), slice(*bounds))
    return x


def _split(builder: Builder, op: Operator) -> list[str]:
    axis = builder.axis(op.x, op.get("axis", default=0))
    ends = np.cumsum(op.get("split", 1, [-(-builder.shape(op.x)[axis] // op.outputs)] * op.outputs)).tolist()
    return [builder.slice(op.x, axis, slice(start, end)) for start, end in zip([0, *ends], ends, strict=False)]


def _gather(builder: Builder, op: Operator) -> str:
    indices = np.asarray(op.get("indices", 1))
    if not isinstance(op.inputs[0], str) or not 0 < indices.size <= _MOST_PICKS:
        raise Unsupported(f"only picking up to {_MOST_PICKS} fixed indices of an activation is converted")
    shape, axis = builder.shape(op.x), builder.axis(op.x, op.get("axis", default=0))
    parts = [builder.slice(op.x, axis, slice(index, index + 1 or None)) for index in indices.ravel().tolist()]
    joined = builder.add(Concat(axis), *parts) if len(parts) > 1 else parts[0]
    return builder.reshape(joined, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


def _rearranged(change: Callable[[Operator, np.ndarray], np.ndarray], builder: Builder, op: Operator) -> str:
    """NumPy works out the new shape, on an array that takes no memory."""
    try:
        shape = change(op, np.empty((op.batch, *builder.shape(op.x)), [])).shape
    except ValueError as error:
        raise Unsupported(f"it does not fit its input of shape {builder.shape(op.x)} ({error})") from None
    return builder.reshape(op.x, shape[shape[:1] == (op.batch,) :])


def _reshape(op: Operator, like: np.ndarray) -> np.ndarray:
    return like.reshape([size or like.shape[axis] for axis, size in enumerate(op.get("shape", 1).tolist())])


def _transpose(builder: Builder, op: Operator) -> str:
    order = op.get("perm") or range(len(builder.shape(op.x)), -1, -1)
    return builder.transpose(op.x, [builder.axis(op.x, dim) for dim in order[1:]])


def _dropout(_: Builder, op: Operator) -> str:
    if op.get("training_mode", 2) and op.get("ratio", 1, 0.5):
        raise Unsupported("it is in training mode, so its output is random")
    return op.x


def _cast(_: Builder, op: Operator) -> str:
    if op.get("to") not in _FLOATS:
        raise Unsupported("it rounds to integers, or to floats of under 16 bits")
    return op.x


def _softmax(kind: str, builder: Builder, op: Operator) -> str:
    shape, axis = builder.shape(op.x), builder.axis(op.x, op.get("axis", default=-1 if op.opset >= 13 else 1))
    # Before opset 13 it ran over all the axes from `axis` on.
    x = op.x if op.opset >= 13 else builder.reshape(op.x, (*shape[:axis], prod(shape[axis:])))
    return builder.reshape(builder.add(Head(kind, axis), x), shape)


OPERATORS: dict[str, Callable[[Builder, Operator], str | list[str]]] = {
    **{name: partial(_activation, name) for name in names_in("onnx")},
    "Swish": _swish,
    "PRelu": lambda builder, op: builder.prelu(op.x, op.get("slope", 1)),
    "Pow": lambda builder, op: builder.power(*op.inputs),
    "Max": partial(_extreme, "max"),
    "Min": partial(_extreme, "min"),
    "Greater": partial(_compare, ">"),
    "GreaterOrEqual": partial(_compare, ">="),
    "Less": partial(_compare, "<"),
    "LessOrEqual": partial(_compare, "<="),
    "Where": lambda builder, op: builder.choose(*op.inputs),
    "Expand": _expand,
    "Resize": _resize,
    "Upsample": _resize,
    "ConvTranspose": _conv_transpose,
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": lambda builder, op: builder.dense(op.x, op.get("B", 1).T),
    "BatchNormalization": _batch_norm,
    "Relu": lambda builder, op: builder.clamp(op.x, 0),
    "Clip": lambda builder, op: builder.clamp(op.x, op.get("min", 1), op.get("max", 2)),
    "MaxPool": partial(_pool, MaxPool),
    "AveragePool": partial(_pool, AvgPool),
    "GlobalMaxPool": partial(_global_pool, MaxPool),
    "GlobalAveragePool": partial(_global_pool, AvgPool),
    "ReduceMax": partial(_reduce, MaxPool, False),
    "ReduceMean": partial(_reduce, AvgPool, False),
    "ReduceSum": partial(_reduce, AvgPool, True),
    **{
        name: partial(_arithmetic, symbol)
        for name, symbol in zip(("Add", "Sum", "Sub", "Mul", "Div"), "++-*/", strict=True)
    },
    "Neg": lambda builder, op: builder.affine(op.x, -1),
    "Concat": _concat,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Reshape": partial(_rearranged, _reshape),
    "Flatten": partial(_rearranged, lambda op, like: like.reshape(prod(like.shape[: op.get("axis", default=1)]), -1)),
    "Squeeze": partial(_rearranged, lambda op, like: like.squeeze(tuple(op.get("axes", 1, ())) or None)),
    "Unsqueeze": partial(_rearranged, lambda op, like: np.expand_dims(like, tuple(op.get("axes", 1)))),
    "Transpose": _transpose,
    "Identity": lambda _, op: op.x,
    "Dropout": _dropout,
    "Cast": _cast,
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
}
