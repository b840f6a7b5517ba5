"""PyTorch's primitive (ATen) operations in the builder's terms.

Each handler gets the operation's arguments under their names in its schema, with a node's name in place of an
activation and an array in place of any other tensor, and the shape of the output.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from spikewright.importers.builder import Builder, Pool
from spikewright.importers.graph import Head, Unsupported, as_node
from spikewright.network.activations import names_in
from spikewright.network.layers import AvgPool, Concat, MaxPool, Shape


class Call(dict[str, Any]):
    """Text arguments, such as a padding mode, come wrapped in a list so that they cannot pass for nodes."""

    shape: Shape

    @property
    def x(self) -> str:
        return self.node(next(iter(self)))

    def node(self, argument: str) -> str:
        return as_node(self[argument])

    def constant(self, argument: str) -> Any:
        if isinstance(self[argument], str):
            raise Unsupported("it multiplies two activations as matrices, as attention does")
        return self[argument]


def _convolution(builder: Builder, call: Call) -> str:
    if call.get("transposed"):
        return _transposed_convolution(builder, call)
    amount = 0 if call["padding"] == ["valid"] else call["padding"]
    weight, bias = call.constant("weight"), call.constant("bias")
    padding: Any = "same" if amount == ["same"] else (amount, amount)
    return builder.conv(call.x, weight, bias, call["stride"], call["dilation"], padding, call["groups"])


def _transposed_convolution(builder: Builder, call: Call) -> str:
    weight, bias = call.constant("weight"), call.constant("bias")
    crop = call["padding"], np.subtract(call["padding"], call["output_padding"])
    return builder.conv_transpose(call.x, weight, bias, call["stride"], call["dilation"], crop, call["groups"])


def _upsample(mode: str, coordinates: str, builder: Builder, call: Call) -> str:
    given = [call[name] for name in ("scales", "scales_h", "scales_w") if name in call]
    scales = call.get("scale_factors") or given or [None] * len(call.shape[1:])
    # Whatever the scale was, PyTorch's linear resizing copies an axis that keeps its length. Its 2-D nearest one does
    # too, and doubles an axis exactly.
    exact = (1,) if mode == "linear" else (1, 2) if coordinates == "asymmetric" and len(scales) == 2 else ()
    ratios = np.divide(call.shape[1:], builder.shape(call.x)[1:])
    scales = [None if ratio in exact else scale for scale, ratio in zip(scales, ratios, strict=True)]
    coordinates = "align_corners" if call.get("align_corners") else coordinates
    return builder.resize(call.x, call.shape[1:], mode, coordinates, scales=scales)


def _activation(name: str, builder: Builder, call: Call) -> str:
    settings = {key: value[0] if isinstance(value, list) else value for key, value in call.items()}
    return builder.named_activation(call.x, "aten", name, settings)


def _prelu(builder: Builder, call: Call) -> str:
    return builder.prelu(call.x, call.constant("weight").reshape(-1, *[1] * (len(call.shape) - 1)))


def _clamp(builder: Builder, call: Call) -> str:
    return builder.clamp(call.x, call.get("min", call.get("min_val")), call.get("max", call.get("max_val")))


def _extreme(kind: Any, builder: Builder, call: Call) -> str:
    if "other" in call:
        return builder.extreme(kind, call["self"], call["other"])
    if kind == "min":
        raise Unsupported("only the minimum of two tensors is converted, not that along an axis")
    return _reduce(MaxPool, False, builder, call)


def _compare(symbol: str, builder: Builder, call: Call) -> str:
    return builder.compare(symbol, call["self"], call["other"])


def _glu(builder: Builder, call: Call) -> str:
    axis = builder.axis(call.x, call["dim"])
    value, gate = (
        builder.slice(call.x, axis, half) for half in (slice(call.shape[axis]), slice(call.shape[axis], None))
    )
    return builder.arithmetic("*", value, builder.activation(gate, "sigmoid"))


def _addmm(builder: Builder, call: Call) -> str:
    return builder.dense(
        call.node("mat1"), call.constant("mat2").T * call["alpha"], call.constant("self") * call["beta"]
    )


def _batch_norm(builder: Builder, call: Call) -> str:
    if call.get("training") or call["running_mean"] is None:
        raise Unsupported("it normalises by the statistics of each batch, not by stored ones")
    statistics = map(call.constant, ("running_mean", "running_var", "weight", "bias"))
    return builder.batch_norm(call.x, 0, *statistics, epsilon=call["eps"])  # type: ignore[misc]


def _pool(kind: Pool, builder: Builder, call: Call) -> str:
    if call.get("divisor_override"):
        raise Unsupported("it has a divisor of its own")
    size, padding = call["kernel_size"], (call["padding"], call["padding"])
    options = {"dilation": call.get("dilation", 1), "counts_padding": call.get("count_include_pad", False)}
    return builder.pool(kind, call.x, size, call["stride"] or size, padding, ceil=call["ceil_mode"], **options)


def _reduce(kind: Pool, is_sum: bool, builder: Builder, call: Call) -> str:
    axes = [builder.axis(call.x, dim) for dim in np.atleast_1d(call.get("dim") or 0).tolist()]
    return builder.reduce(kind, call.x, axes, call["keepdim"], is_sum)


def _arithmetic(symbol: str, builder: Builder, call: Call, sides: tuple[str, str] = ("self", "other")) -> str:
    if call.get("rounding_mode"):
        raise Unsupported("it rounds")
    left, right, factor = call[sides[0]], call[sides[1]], call.get("alpha", 1)
    if factor != 1:
        right = builder.affine(right, factor) if isinstance(right, str) else right * factor
    return builder.arithmetic(symbol, left, right)


def _concatenate(builder: Builder, call: Call) -> str:
    nodes = [each for each in call["tensors"] if isinstance(each, str) or each.size]
    if not all(isinstance(each, str) for each in nodes):
        raise Unsupported("it joins a constant to an activation, as an attention model does with its class token")
    return builder.add(Concat(builder.axis(nodes[0], call["dim"])), *nodes)


def _pad(builder: Builder, call: Call) -> str:
    amounts = np.array([*call["pad"], *[0] * 2 * len(call.shape)])[: 2 * len(call.shape)]
    before, after, (mode,) = amounts[-2::-2].tolist(), amounts[::-2].tolist(), call.get("mode", ["constant"])
    if mode != "constant":
        return builder.pad_with_copies(call.x, before, after, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))
    if call["value"]:
        raise Unsupported("it pads with a constant other than zero")
    return builder.pad(call.x, before, after)


def _pixel_shuffle(builder: Builder, call: Call) -> str:
    factor, (_, *size) = call["upscale_factor"], builder.shape(call.x)
    return builder.rearrange(call.x, (call.shape[0], factor, factor, *size), (0, 3, 1, 4, 2), call.shape)


def _pixel_unshuffle(builder: Builder, call: Call) -> str:
    factor, (height, width) = call["downscale_factor"], call.shape[-2:]
    parts = builder.shape(call.x)[0], height, factor, width, factor
    return builder.rearrange(call.x, parts, (0, 2, 4, 1, 3), call.shape)


def _channel_shuffle(builder: Builder, call: Call) -> str:
    parts = call["groups"], call.shape[0] // call["groups"], prod(call.shape[1:])
    return builder.rearrange(call.x, parts, (1, 0, 2), call.shape)


def _repeat(builder: Builder, call: Call) -> str:
    x = call.x
    for axis, count in enumerate(call["repeats"][1:]):
        x = builder.add(Concat(axis), *[x] * count) if count > 1 else x
    return x


def _slice(builder: Builder, call: Call) -> str:
    if call.shape == builder.shape(call.x):
        return call.x
    return builder.slice(call.x, builder.axis(call.x, call["dim"]), slice(call["start"], call["end"], call["step"]))


def _permute(builder: Builder, call: Call) -> str:
    order = list(call.get("dims") or range(len(call.shape) + 1))
    if "dim0" in call:
        order[call["dim0"]], order[call["dim1"]] = order[call["dim1"]], order[call["dim0"]]
    return builder.transpose(call.x, [builder.axis(call.x, dim) for dim in order[1:]])


def _copy(_: Builder, call: Call) -> str:
    if call.get("train") or not getattr(call.get("dtype"), "is_floating_point", True):
        raise Unsupported("it drops or rounds values even in evaluation mode")
    return call.x


def _head(kind: str, builder: Builder, call: Call) -> str:
    return builder.add(Head(kind, builder.axis(call.x, call["dim"])), call.x)


COMPARISONS = {"gt": ">", "lt": "<", "ge": ">=", "le": "<="}
_BY_NAMES: dict[str, Callable[[Builder, Call], str]] = {
    **{name: partial(_activation, name) for name in names_in("aten")},
    **{name: partial(_compare, symbol) for name, symbol in COMPARISONS.items()},
    "where": lambda builder, call: builder.choose(*call.values()),
    "prelu prelu_kernel": _prelu,
    "glu": _glu,
    "pow": lambda builder, call: builder.power(*call.values()),
    "rsqrt": lambda builder, call: builder.power(call.x, -0.5),
    "expm1": lambda builder, call: builder.affine(builder.activation(call.x, "exp"), 1, -1),
    "log1p": lambda builder, call: builder.activation(builder.affine(call.x, 1, 1), "log"),
    "max maximum": partial(_extreme, "max"),
    "min minimum": partial(_extreme, "min"),
    "expand expand_as broadcast_to": lambda builder, call: builder.expand(call.x, call.shape),
    "conv_transpose1d conv_transpose2d": _transposed_convolution,
    "upsample_nearest1d upsample_nearest2d": partial(_upsample, "nearest", "asymmetric"),
    "upsample_nearest_exact1d upsample_nearest_exact2d": partial(_upsample, "nearest", "tf_half_pixel_for_nn"),
    "upsample_linear1d upsample_bilinear2d": partial(_upsample, "linear", "half_pixel"),
    "linear": lambda builder, call: builder.dense(call.x, call.constant("weight"), call.constant("bias")),
    "matmul mm": lambda builder, call: builder.dense(call.x, call.constant(list(call)[1]).T),
    "addmm": _addmm,
    "conv1d conv2d convolution": _convolution,
    "batch_norm native_batch_norm_legit_no_training": _batch_norm,
    "relu": lambda builder, call: builder.clamp(call.x, 0),
    "relu6": lambda builder, call: builder.clamp(call.x, 0, 6),
    "clamp clip clamp_min clamp_max hardtanh": _clamp,
    "max_pool1d max_pool2d max_pool2d_with_indices": partial(_pool, MaxPool),
    "avg_pool1d avg_pool2d": partial(_pool, AvgPool),
    "adaptive_avg_pool1d adaptive_avg_pool2d": lambda builder, call: builder.adaptive_pool(
        AvgPool, call.x, call.shape[1:]
    ),
    "adaptive_max_pool1d adaptive_max_pool2d": lambda builder, call: builder.adaptive_pool(
        MaxPool, call.x, call.shape[1:]
    ),
    "mean": partial(_reduce, AvgPool, False),
    "sum": partial(_reduce, AvgPool, True),
    "amax": partial(_reduce, MaxPool, False),
    "add": partial(_arithmetic, "+"),
    "sub": partial(_arithmetic, "-"),
    "rsub": partial(_arithmetic, "-", sides=("other", "self")),
    "mul multiply": partial(_arithmetic, "*"),
    "div divide true_divide": partial(_arithmetic, "/"),
    "neg": lambda builder, call: builder.affine(call.x, -1),
    "cat": _concatenate,
    "pad constant_pad_nd": _pad,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "channel_shuffle": _channel_shuffle,
    "repeat": _repeat,
    "slice": _slice,
    "select": lambda builder, call: builder.select(call.x, builder.axis(call.x, call["dim"]), call["index"]),
    "permute transpose": _permute,
    "view reshape flatten unflatten squeeze unsqueeze unsafe_view": lambda builder, call: builder.reshape(
        call.x, call.shape
    ),
    "alias clone contiguous detach dropout feature_dropout alpha_dropout to to_copy lift_fresh_copy": _copy,
    **{kind: partial(_head, kind) for kind in ("softmax", "log_softmax")},
}
OPERATIONS = {name: handler for names, handler in _BY_NAMES.items() for name in names.split()}
"""By ATen name without underscores at either end. Others are tried through PyTorch's decompositions."""
