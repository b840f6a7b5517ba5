"""TFLite operators in the builder's terms. TFLite's images are channel-last, and the builder's channel-first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spikewright.importers.builder import Padding, Pool
from spikewright.importers.graph import Head, Unsupported, as_node
from spikewright.importers.quantised import QuantisedBuilder
from spikewright.importers.tflite_constants import RESHAPING, sized_index, strided_index
from spikewright.network.activations import names_in
from spikewright.network.layers import AvgPool, Concat, MaxPool, Shape

_MINUS_INFINITY = -1e30


class CrossesBatch(Unsupported):
    """An operator works along the first axis. With a batch of one, that can count as an axis of the sample."""

    def __init__(self) -> None:
        super().__init__("it works along the batch axis")


@dataclass(frozen=True)
class Bordered:
    """An image padded with minus infinity, which only a max pool can take."""

    node: str
    margins: np.ndarray  # before and after, for rows and columns


@dataclass(frozen=True)
class Operator:
    builder: QuantisedBuilder
    inputs: list[Any]  # a node's name, an array, or None
    options: Any
    outputs: int
    batch: Shape  # the length of the batch axis that the nodes leave out, or empty where they have every axis

    @property
    def x(self) -> str:
        return self.activation(0)

    @property
    def shape(self) -> Shape:
        """Of the first input, as the file counts axes."""
        return self.batch + self.builder.shape(self.x)

    def activation(self, position: int) -> str:
        return as_node(self.inputs[position])

    def constant(self, position: int) -> Any:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, str):
            raise Unsupported("its weights or sizes depend on the input")
        return value

    def axis(self, dim: Any, rank: int) -> int:
        """The node's axis for one of the file's, which may be negative."""
        axis = range(rank)[np.asarray(dim).item()] - len(self.batch)
        if axis < 0:
            raise CrossesBatch
        return axis

    def without_batch(self, shape: Shape) -> Shape:
        if shape[: len(self.batch)] != self.batch or len(shape) == len(self.batch) == 1:
            raise CrossesBatch
        return shape[len(self.batch) :]

    def on_image(self, layer: Callable[[str], str], x: str | None = None) -> str:
        """Apply a channel-first layer."""
        x = x or self.x
        if not self.batch or len(self.builder.shape(x)) != 3:
            raise Unsupported(f"it needs one image a sample, and got {self.builder.shape(x)}")
        return self.builder.transpose(layer(self.builder.transpose(x, (2, 0, 1))), (1, 2, 0))

    @property
    def stride(self) -> tuple[int, int]:
        return self.options.stride_h, self.options.stride_w

    @property
    def padding(self) -> Padding:
        return (0, 0) if self.options.is_valid else "same"


def _conv(op: Operator, weight: np.ndarray, groups: int) -> str:
    builder, x, padding = op.builder, op.x, op.padding
    dilation = op.options.dilation_h or 1, op.options.dilation_w or 1
    if op.constant(3) is not None:  # from around a dilated convolution
        if padding == "same" or max(*op.stride, *dilation) > 1:
            raise Unsupported("it is padded or strided inside SPACE_TO_BATCH_ND")
        dilation, padding = op.constant(3), tuple((op.constant(4) - op.constant(5)).T)
        if len(dilation) == 1:
            kernel = weight.reshape(*weight.shape[:2], -1)
            y = builder.conv(builder.transpose(x, (1, 0)), kernel, op.constant(2), 1, dilation, padding, groups)
            return builder.transpose(y, (1, 0))
    return op.on_image(lambda x: builder.conv(x, weight, op.constant(2), op.stride, dilation, padding, groups))


def _full_conv(op: Operator) -> str:
    weight = op.constant(1).transpose(0, 3, 1, 2)
    return _conv(op, weight, max(op.shape[-1] // weight.shape[1], 1))


def _transposed_conv(op: Operator, x: str, size: Any, bias: Any, stride: Any, is_valid: bool) -> str:
    """The gradient of a convolution over an image of that `size`, which decides the padding."""
    weight, stride = op.constant(1).transpose(3, 0, 1, 2), np.array(stride)
    if stride.min() < 1:
        raise Unsupported("its stride must be positive")
    before = np.maximum((-(-size // stride) - 1) * stride + weight.shape[2:] - size, 0) // 2 * (not is_valid)
    after = (np.array(op.builder.shape(x)[:2]) - 1) * stride + weight.shape[2:] - size - before
    return op.on_image(lambda x: op.builder.conv_transpose(x, weight, bias, stride, 1, (before, after), 1), x)


def _mediapipe_transposed_conv(op: Operator) -> str:
    padding, *stride = op.options.view(np.int32)[[0, 2, 1]].tolist()
    is_valid = padding == 2
    size = np.multiply(op.shape[1:3], stride) + is_valid * np.subtract(op.constant(1).shape[1:3], stride)
    return _transposed_conv(op, op.x, size, op.constant(2), stride, is_valid)


def _pool(kind: Pool, op: Operator) -> str:
    x, size, padding = op.inputs[0], (op.options.size_h, op.options.size_w), op.padding
    if isinstance(bordered := x, Bordered):
        if padding == "same":
            raise Unsupported("it pads an image that is padded with minus infinity already")
        x, padding = bordered.node, tuple(bordered.margins)
    elif op.shape[2:3] == size[1:] == (1,) and op.builder.is_reshaped(x):
        # TensorFlow lays a 1-D signal out as a row for convolutions, and as a column for pools. It must stay a row.
        signal = op.builder.transpose(op.builder.reshape(x, op.shape[1::2]), (1, 0))
        pooled = op.builder.transpose(op.builder.pool(kind, signal, size[0], op.stride[0], padding), (1, 0))
        return op.builder.reshape(pooled, np.insert(op.builder.shape(pooled), 1, 1).tolist())
    return op.on_image(lambda x: op.builder.pool(kind, x, size, op.stride, padding), x)


def _fully_connected(op: Operator) -> str:
    if op.options.is_shuffled:
        raise Unsupported("its weights are shuffled for an old kernel")
    weight, x = op.constant(1), op.x
    if not op.options.keeps_axes:
        x = op.builder.reshape(x, op.without_batch(np.empty(op.shape, []).reshape(-1, weight.shape[-1]).shape))
    return op.builder.dense(x, weight, op.constant(2))


def _matmul(op: Operator) -> str:
    if isinstance(op.inputs[1], str) or not isinstance(op.inputs[0], str) or op.options.transposes_left:
        raise Unsupported("only an activation times constant weights is converted, and not attention")
    weight = op.constant(1)
    weight = weight.reshape(weight.shape[-2:]) if weight.shape[:-2].count(1) == weight.ndim - 2 else weight
    return op.builder.dense(op.x, weight if op.options.transposes_right else weight.T)


def _aligned(op: Operator) -> list[Any]:
    """The inputs, with as many axes for each activation as broadcasting gives them."""
    shapes = [op.batch + op.builder.shape(each) if isinstance(each, str) else each.shape for each in op.inputs]
    rank = max(map(len, shapes))
    return [
        op.builder.reshape(each, op.without_batch((1,) * (rank - len(shape)) + shape))
        if isinstance(each, str)
        else each
        for each, shape in zip(op.inputs, shapes, strict=True)
    ]


def _arithmetic(symbol: str, op: Operator) -> str:
    return op.builder.arithmetic(symbol, *_aligned(op))


def _activation(name: str, op: Operator) -> str:
    settings = {key: getattr(op.options, key) for key in ("alpha", "approximate") if hasattr(op.options, key)}
    return op.builder.named_activation(op.x, "tflite", name, settings)


def _softmax(kind: str, op: Operator) -> str:
    beta = op.options.beta if kind == "softmax" else 1
    return op.builder.add(Head(kind, op.axis(-1, len(op.shape))), op.x if beta == 1 else op.builder.affine(op.x, beta))


def _fake_quant(op: Operator) -> str:
    """Its range is moved so that zero falls on an integer."""
    steps = 2**op.options.bits - 1 - op.options.is_narrow
    step = (op.options.high - op.options.low) / steps
    below = np.clip(round(-op.options.low / step), 0, steps).item()
    return op.builder.within_range(op.x, -below * step, (steps - below) * step)


def _reduce(kind: Pool, is_sum: bool, op: Operator) -> str:
    axes, rank = sorted({op.axis(dim, len(op.shape)) for dim in op.constant(1).ravel()}), len(op.builder.shape(op.x))
    builder, keeps = op.builder, bool(op.options.keeps_axes)
    if not axes:
        return op.x
    if rank - 1 in axes or rank > 3:
        return builder.reduce(kind, op.x, axes, keeps, is_sum)
    first = builder.transpose(op.x, (rank - 1, *range(rank - 1)))
    pooled = builder.reduce(kind, first, [axis + 1 for axis in axes], keeps, is_sum)
    return builder.transpose(pooled, (*range(1, len(builder.shape(pooled))), 0))


def _concatenation(op: Operator, parts: list[str], dim: int) -> str:
    axis = op.axis(dim, len(op.batch + op.builder.shape(parts[0])))
    return op.builder.add(Concat(axis), *parts) if len(parts) > 1 else parts[0]


def _activations(op: Operator) -> list[str]:
    return [op.activation(position) for position in range(len(op.inputs))]


def _pack(op: Operator) -> str:
    shape = op.without_batch(np.expand_dims(np.empty(op.shape, []), op.options.axis).shape)
    return _concatenation(op, [op.builder.reshape(each, shape) for each in _activations(op)], op.options.axis)


def _unpack(op: Operator) -> list[str]:
    axis = op.axis(op.options.axis, len(op.shape))
    return [op.builder.select(op.x, axis, index) for index in range(op.outputs)]


def _split(op: Operator, x: str, dim: Any, sizes: Any = None) -> list[str]:
    shape = op.builder.shape(x)
    axis = op.axis(dim, len(op.batch + shape))
    sizes = np.full(op.outputs, shape[axis] // op.outputs) if sizes is None else sizes
    ends = np.cumsum(np.where(sizes < 0, shape[axis] - sizes[sizes >= 0].sum(), sizes)).tolist()
    return [op.builder.slice(x, axis, slice(start, end)) for start, end in zip([0, *ends], ends, strict=False)]


def _indexed(op: Operator, index: tuple[Any, ...]) -> str:
    """`index` is NumPy's: slices, single indices and None."""
    x, shape = op.x, op.shape
    result = op.without_batch(np.empty(shape, [])[(*index, ...)].shape)
    for dim, each in enumerate(each for each in index if each is not None):
        bounds = each if isinstance(each, slice) else slice(each, each + 1 or None)
        if range(shape[dim])[bounds] != range(shape[dim]):
            x = op.builder.slice(x, op.axis(dim, len(shape)), bounds)
    return op.builder.reshape(x, result)


def _gather(op: Operator) -> str:
    if not isinstance(op.inputs[0], str):
        raise Unsupported("it looks its input up in a table")
    indices = op.constant(1)
    if indices.ndim > 1 or op.options.batch_axes or (np.diff(indices.ravel()) != 1).any():
        raise Unsupported("only picking one index or a run of them is converted")
    picked = slice(int(indices[0]), int(indices[-1]) + 1) if indices.ndim else indices.item()
    return _indexed(op, (*[slice(None)] * (op.options.axis % len(op.shape)), picked))


def _margins(op: Operator) -> np.ndarray:
    """Before and after each axis of the node."""
    margins = op.constant(1).reshape(len(op.shape), 2).T
    if margins[:, : len(op.batch)].any():
        raise CrossesBatch
    return margins[:, len(op.batch) :]


def _pad(op: Operator) -> str | Bordered:
    builder, margins = op.builder, _margins(op)
    value = 0 if op.constant(2) is None else op.constant(2).item()
    if value < _MINUS_INFINITY:
        if margins.shape[1] != 3 or margins[:, 2].any():
            raise Unsupported("only a max pool's rows and columns can be padded with minus infinity")
        return Bordered(op.x, margins[:, :2])
    before, after = margins.tolist()
    return builder.pad(op.x, before, after, value)


def _resize(mode: str, op: Operator) -> str:
    coordinates, rounding = "asymmetric", "floor"
    if op.options.aligns_corners:
        coordinates, rounding = "align_corners", "round_prefer_ceil"
    elif op.options.half_pixel:
        coordinates = "half_pixel" if mode == "linear" else "tf_half_pixel_for_nn"
    return op.on_image(lambda x: op.builder.resize(x, op.constant(1).tolist(), mode, coordinates, rounding))


def _mirror_pad(op: Operator) -> str:
    margins, mode = _margins(op).T.tolist(), "symmetric" if op.options.repeats_edge else "reflect"
    lengths = op.builder.shape(op.x)
    if len(margins) != 3 or any(margins[2]) or (np.max(margins, axis=1) > lengths).any():
        raise Unsupported("only an image's rows and columns can be mirrored, and only once")
    before, after = np.roll(margins, 1, axis=0).T.tolist()
    return op.on_image(lambda x: op.builder.pad_with_copies(x, before, after, mode))


def _shuffle_blocks(to_space: bool, op: Operator) -> str:
    builder, block, (rows, columns, channels) = op.builder, op.options.block, op.without_batch(op.shape)
    if to_space:
        parts, shape = (rows, columns, block, block, channels // block**2), (rows * block, columns * block)
    else:
        parts, shape = (rows // block, block, columns // block, block, channels), (rows // block, columns // block)
    return builder.rearrange(op.x, parts, (0, 2, 1, 3, 4), (*shape, rows * columns * channels // (shape[0] * shape[1])))


def _reshaped(name: str, op: Operator) -> str:
    """NumPy works out the new shape, on an array that takes no memory."""
    sizes = map(op.constant, range(1, len(op.inputs)))
    return op.builder.reshape(op.x, op.without_batch(RESHAPING[name](op.options, np.empty(op.shape, []), *sizes).shape))


def _transpose(op: Operator) -> str:
    return op.builder.transpose(op.x, [op.axis(dim, len(op.shape)) for dim in op.constant(1)[len(op.batch) :]])


OPERATORS: dict[str, Callable[[Operator], Any]] = {
    "CONV_2D": _full_conv,
    "DEPTHWISE_CONV_2D": lambda op: _conv(op, op.constant(1).transpose(3, 0, 1, 2), op.shape[-1]),
    "TRANSPOSE_CONV": lambda op: _transposed_conv(
        op, op.activation(2), op.constant(0)[1:3], op.constant(3), op.stride, op.options.is_valid
    ),
    "Convolution2DTransposeBias": _mediapipe_transposed_conv,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matmul,
    "AVERAGE_POOL_2D": partial(_pool, AvgPool),
    "MAX_POOL_2D": partial(_pool, MaxPool),
    "MEAN": partial(_reduce, AvgPool, False),
    "SUM": partial(_reduce, AvgPool, True),
    "REDUCE_MAX": partial(_reduce, MaxPool, False),
    **{name: partial(_arithmetic, symbol) for name, symbol in zip(("ADD", "SUB", "MUL", "DIV"), "+-*/", strict=True)},
    "ADD_N": lambda op: op.builder.sum(*_activations(op)),
    "NEG": lambda op: op.builder.affine(op.x, -1),
    "MAXIMUM": lambda op: op.builder.extreme("max", *_aligned(op)),
    "MINIMUM": lambda op: op.builder.extreme("min", *_aligned(op)),
    "POW": lambda op: op.builder.power(op.x, op.constant(1)),
    "RELU": lambda op: op.builder.clamp(op.x, 0),
    "RELU6": lambda op: op.builder.clamp(op.x, 0, 6),
    "RELU_0_TO_1": lambda op: op.builder.clamp(op.x, 0, 1),
    "PRELU": lambda op: op.builder.prelu(op.x, op.constant(1)),
    **{name: partial(_activation, name) for name in names_in("tflite")},
    # Converters spell SELU, ELU with another alpha and the like with these.
    "GREATER": lambda op: op.builder.compare(">", *_aligned(op)),
    "LESS": lambda op: op.builder.compare("<", *_aligned(op)),
    **dict.fromkeys(("SELECT", "SELECT_V2"), lambda op: op.builder.choose(*_aligned(op))),
    "BROADCAST_TO": lambda op: op.builder.expand(op.x, op.without_batch(tuple(op.constant(1).tolist()))),
    "SOFTMAX": partial(_softmax, "softmax"),
    "LOG_SOFTMAX": partial(_softmax, "log_softmax"),
    "CONCATENATION": lambda op: _concatenation(op, _activations(op), op.options.axis),
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": lambda op: _split(op, op.activation(1), op.constant(0)),
    "SPLIT_V": lambda op: _split(op, op.x, op.constant(2), op.constant(1)),
    "SLICE": lambda op: _indexed(op, sized_index(op.constant(1), op.constant(2))),
    "STRIDED_SLICE": lambda op: _indexed(op, strided_index(op.options, op.shape, *map(op.constant, (1, 2, 3)))),
    "GATHER": _gather,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "RESIZE_BILINEAR": partial(_resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "nearest"),
    "DEPTH_TO_SPACE": partial(_shuffle_blocks, True),
    "SPACE_TO_DEPTH": partial(_shuffle_blocks, False),
    **{name: partial(_reshaped, name) for name in RESHAPING},
    "TRANSPOSE": _transpose,
    "FAKE_QUANT": _fake_quant,
    # What these change is their output's type, and with it its range.
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "CAST"), lambda op: op.x),
}
FUSED_ACTIVATIONS = (None, "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
