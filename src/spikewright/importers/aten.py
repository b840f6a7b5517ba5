"""What PyTorch's primitive (ATen) operations mean in Spikewright's layers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch

from spikewright.network import layers
from spikewright.network.graph import NetworkBuilder
from spikewright.network.layers import Layer, Shape, Window


class Unsupported(Exception):
    """Says why; the tracer adds which operation and layer."""


@dataclass
class Call:
    """One traced operation, with its arguments under their names in the ATen schema."""

    name: str
    arguments: dict[str, Any]
    output_shape: Shape
    builder: NetworkBuilder
    node_of: Callable[[Any], str | None]
    head: Callable[[torch.Tensor], torch.Tensor] | None = None

    def __getitem__(self, argument: str) -> Any:
        return self.arguments[argument]

    @property
    def input(self) -> torch.Tensor:
        return next(iter(self.arguments.values()))

    @property
    def input_shape(self) -> Shape:
        return tuple(self.input.shape[1:])

    def node(self, tensor: Any) -> str:
        node = self.node_of(tensor)
        if node is None:
            raise Unsupported("a constant stands where an activation is expected")
        return node

    def constant(self, value: Any, absent: np.ndarray | float = 0.0) -> np.ndarray:
        if self.node_of(value) is not None:
            raise Unsupported("it multiplies two activations")
        value = absent if value is None else value
        return np.array(value.detach().float().cpu().numpy() if torch.is_tensor(value) else value, np.float32)

    def axis(self, dim: int, rank: int | None = None) -> int:
        axis = dim % (rank or self.input.ndim) - 1
        if axis < 0:
            raise Unsupported("it works along the batch axis")
        return axis

    def emit(self, *chain: Layer, source: str | None = None) -> str:
        node = source or self.node(self.input)
        for layer in chain:
            node = self.builder.add(self.name, layer, node)
        return node


def _window(call: Call, size: Shape, stride: Shape, padding: Shape, dilation: Shape = (1,)) -> Window:
    axes = len(call.input_shape) - 1
    if axes not in (1, 2):
        raise Unsupported(f"it needs (samples, channels, 1 or 2 more axes), and got {tuple(call.input.shape)}")
    size, stride, padding, dilation = (
        tuple(np.broadcast_to(values, axes).tolist()) for values in (size, stride or size, padding, dilation)
    )
    # Taken from the output's size, the far padding also covers ceil_mode.
    needed = (np.array(call.output_shape[1:]) - 1) * stride + (np.array(size) - 1) * dilation + 1
    after = np.maximum(needed - call.input_shape[1:] - padding, 0)
    return Window(size, stride, dilation, padding, tuple(after.tolist()))


def _weights(call: Call) -> tuple[np.ndarray, np.ndarray]:
    weight = call.constant(call["weight"])
    return weight, call.constant(call["bias"], np.zeros(len(weight)))


def _convolution(call: Call) -> str:
    weight, bias = _weights(call)
    if call.arguments.get("transposed"):
        raise Unsupported("transposed convolutions are not converted")
    padding = call["padding"]
    if isinstance(padding, str):
        padding = (np.array(weight.shape[2:]) - 1) * call["dilation"] // 2 if padding == "same" else 0
    window = _window(call, weight.shape[2:], call["stride"], padding, call["dilation"])
    return call.emit(layers.Conv(weight, bias, window, call["groups"]))


def _matmul(call: Call) -> str:
    weight = call.constant(call["other"] if "other" in call.arguments else call["mat2"])
    if weight.ndim != 2:
        raise Unsupported("its weights must be a matrix")
    return call.emit(layers.Dense(weight.T, np.zeros(weight.shape[1], np.float32)))


def _batch_norm(call: Call) -> str:
    if call["training"] or call["running_mean"] is None:
        raise Unsupported("it normalises by the statistics of each batch, not by stored ones")
    gain = call.constant(call["weight"], 1.0) / np.sqrt(call.constant(call["running_var"]) + call["eps"])
    shift = call.constant(call["bias"]) - gain * call.constant(call["running_mean"])
    by_channel = (-1,) + (1,) * (len(call.input_shape) - 1)
    return call.emit(layers.Affine(gain.reshape(by_channel), shift.reshape(by_channel)))


def _clamp(call: Call) -> str:
    low, high = (*list(call.arguments.values())[1:], None)[:2]
    if torch.is_tensor(low) or torch.is_tensor(high) or low != 0 or (high is not None and high <= 0):
        raise Unsupported("only a clamp from zero upward is a ReLU")
    return call.emit(layers.Relu(None if high in (None, np.inf) else float(high)))


def _max_pool(call: Call) -> str:
    window = _window(call, call["kernel_size"], call["stride"], call["padding"], call["dilation"])
    return call.emit(layers.MaxPool(window))


def _avg_pool(call: Call) -> str:
    pool = layers.AvgPool(_window(call, call["kernel_size"], call["stride"], call["padding"]))
    # Windows over the border may have their own divisors: ask PyTorch what it makes of ones.
    ones = torch.ones(1, *call.input_shape)
    function = torch.ops.aten.avg_pool1d if ones.ndim == 3 else torch.ops.aten.avg_pool2d
    gain = function(ones, *list(call.arguments.values())[1:]).numpy()[0] / pool.apply(ones.numpy())[0]
    return call.emit(pool) if np.allclose(gain, 1) else call.emit(pool, _affine(gain, 0))


def _whole_windows(shape: Shape, size: Shape) -> Window:
    if len(size) not in (1, 2):
        raise Unsupported("a pool has one or two axes")
    if any(np.remainder(shape[1:], size)):
        raise Unsupported(f"the pooled size {size} must divide the input's {shape[1:]}")
    return Window.tiling(tuple(np.floor_divide(shape[1:], size).tolist()))


def _adaptive_pool(pool: Callable[[Window], Layer], call: Call) -> str:
    return call.emit(pool(_whole_windows(call.input_shape, call.output_shape[1:])))


def _reduce(pool: Callable[[Window], Layer], call: Call) -> str:
    dims, shape = call.arguments.get("dim"), call.input_shape
    axes = sorted(call.axis(dim) for dim in np.atleast_1d(0 if dims is None or dims == [] else dims).tolist())
    turn: list[Layer] = []
    if 0 in axes:  # Pools leave the first axis alone, so the axes that stay go there.
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        shape, size = (prod(call.output_shape), *(shape[axis] for axis in axes)), (1,) * len(axes)
        turn = [layers.Transpose((*kept, *axes)), layers.Reshape(shape)]
    else:
        size = tuple(1 if axis in axes else length for axis, length in enumerate(shape))[1:]
    return call.emit(*turn, pool(_whole_windows(shape, size)), layers.Reshape(call.output_shape))


def _sum(call: Call) -> str:
    terms = prod(call.input_shape) // prod(call.output_shape)
    return call.emit(_affine(terms, 0), source=_reduce(layers.AvgPool, call))


def _affine(gain: Any, shift: Any) -> layers.Affine:
    return layers.Affine(np.asarray(gain, np.float32), np.asarray(shift, np.float32))


def _operands(call: Call) -> tuple[torch.Tensor, np.ndarray]:
    """The activation and the constant of an elementwise operation, the constant without a batch axis."""
    activation, other = call["self"], call["other"]
    if call.node_of(activation) is None:
        activation, other = other, activation
    constant = call.constant(other)
    if activation.shape[1:] != call.output_shape or constant.ndim > activation.ndim:
        raise Unsupported("it broadcasts an activation")
    return activation, constant[0] if constant.ndim == activation.ndim else constant


def _add(sign: int, call: Call) -> str:
    first, second = call.node_of(call["self"]), call.node_of(call["other"])
    factor = sign * call["alpha"]
    if first is None or second is None:
        activation, constant = _operands(call)
        layer = _affine(1, factor * constant) if second is None else _affine(factor, constant)
        return call.emit(layer, source=call.node(activation))
    if call["self"].shape != call["other"].shape:
        raise Unsupported("it broadcasts an activation")
    second = second if factor == 1 else call.emit(_affine(factor, 0), source=second)
    return call.builder.add(call.name, layers.Add(), first, second)


def _multiply(call: Call) -> str:
    activation, constant = _operands(call)
    return call.emit(_affine(constant, 0), source=call.node(activation))


def _divide(call: Call) -> str:
    if call.node_of(call["other"]) is not None or call.arguments.get("rounding_mode"):
        raise Unsupported("only plain division by a constant is linear")
    return call.emit(_affine(1 / _operands(call)[1], 0))


def _concatenate(call: Call) -> str:
    axis = call.axis(call["dim"], len(call.output_shape) + 1)
    return call.builder.add(
        call.name, layers.Concat(axis), *(call.node(each) for each in call["tensors"] if each.numel())
    )


def _whole(shape: Shape) -> layers.Slice:
    return layers.Slice((0,) * len(shape), (1,) * len(shape), shape)


def _pad(call: Call) -> str:
    before = [*call["pad"][::2], *[0] * call.input.ndim][: len(call.input_shape)]
    if call.arguments.get("mode", "constant") != "constant" or call["value"]:
        raise Unsupported("only padding with zeros is converted")
    return call.emit(replace(_whole(call.output_shape), start=tuple(-amount for amount in reversed(before))))


def _slice(call: Call) -> str:
    if call.output_shape == call.input_shape:
        return call.emit()
    axis, shape = call.axis(call["dim"]), list(call.input_shape)
    selects = "index" in call.arguments
    bounds = (call["index"], call["index"] + 1 or None) if selects else (call["start"], call["end"], call["step"])
    picked = range(shape[axis])[slice(*bounds)]
    start, step = [0] * len(shape), [1] * len(shape)
    start[axis], step[axis], shape[axis] = picked.start, picked.step, len(picked)
    return call.emit(layers.Slice(tuple(start), tuple(step), tuple(shape)), layers.Reshape(call.output_shape))


def _permute(call: Call) -> str:
    order = list(call.arguments.get("dims") or range(call.input.ndim))
    if "dim0" in call.arguments:
        order[call["dim0"]], order[call["dim1"]] = order[call["dim1"]], order[call["dim0"]]
    return call.emit(layers.Transpose(tuple(map(call.axis, order[1:]))))


def _reshape(call: Call) -> str:
    return call.emit(layers.Reshape(call.output_shape))


def _copy(call: Call) -> str:
    dtype = call.arguments.get("dtype")
    if call.arguments.get("train") or (dtype is not None and not dtype.is_floating_point):
        raise Unsupported("it drops or rounds values even in evaluation mode")
    return call.emit()


def _head(function: Callable[..., torch.Tensor], call: Call) -> str:
    call.head = partial(function, dim=call["dim"]) if "dim" in call.arguments else function
    return call.emit()


REARRANGEMENTS = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "unsafe_view")
_BY_NAMES: dict[str, Callable[[Call], str]] = {
    "linear": lambda call: call.emit(layers.Dense(*_weights(call))),
    "matmul mm": _matmul,
    "conv1d conv2d convolution": _convolution,
    "batch_norm": _batch_norm,
    "relu": lambda call: call.emit(layers.Relu()),
    "clamp clamp_min hardtanh": _clamp,
    "max_pool1d max_pool2d": _max_pool,
    "avg_pool1d avg_pool2d": _avg_pool,
    "adaptive_avg_pool1d adaptive_avg_pool2d": partial(_adaptive_pool, layers.AvgPool),
    "adaptive_max_pool1d adaptive_max_pool2d": partial(_adaptive_pool, layers.MaxPool),
    "mean": partial(_reduce, layers.AvgPool),
    "sum": _sum,
    "amax max": partial(_reduce, layers.MaxPool),
    "add": partial(_add, 1),
    "sub": partial(_add, -1),
    "rsub": lambda call: call.emit(_affine(-call["alpha"], _operands(call)[1])),
    "mul": _multiply,
    "div": _divide,
    "neg": lambda call: call.emit(_affine(-1, 0)),
    "cat": _concatenate,
    "pad constant_pad_nd": _pad,
    "slice select": _slice,
    "permute transpose": _permute,
    " ".join(REARRANGEMENTS): _reshape,
    "alias clone contiguous detach dropout feature_dropout alpha_dropout to to_copy": _copy,
    "softmax": partial(_head, torch.softmax),
    "log_softmax": partial(_head, torch.log_softmax),
    "sigmoid": partial(_head, torch.sigmoid),
}
OPERATIONS = {name: handler for names, handler in _BY_NAMES.items() for name in names.split()}
"""By ATen name without underscores at either end. Others are tried through PyTorch's decompositions."""
