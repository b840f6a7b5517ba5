"""PyTorch's primitive (ATen) operations in the builder's terms.

Each handler gets the operation's arguments under their names in its schema, with a node's name in place of an
activation and an array in place of any other tensor, and the shape of the output.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from spikewright.importers.builder import Builder, Head, Pool, Unsupported
from spikewright.network.layers import AvgPool, Concat, MaxPool, Shape


class Call(dict[str, Any]):
    """Text arguments, such as a padding mode, come wrapped in a list so that they cannot pass for nodes."""

    shape: Shape

    @property
    def x(self) -> str:
        return self.node(next(iter(self)))

    def node(self, argument: str) -> str:
        if not isinstance(self[argument], str):
            raise Unsupported("a constant stands where an activation is expected")
        return self[argument]

    def constant(self, argument: str) -> Any:
        if isinstance(self[argument], str):
            raise Unsupported("it multiplies two activations")
        return self[argument]


def _convolution(builder: Builder, call: Call) -> str:
    if call.get("transposed"):
        raise Unsupported("transposed convolutions are not converted")
    amount = 0 if call["padding"] == ["valid"] else call["padding"]
    weight, bias = call.constant("weight"), call.constant("bias")
    padding: Any = "same" if amount == ["same"] else (amount, amount)
    return builder.conv(call.x, weight, bias, call["stride"], call["dilation"], padding, call["groups"])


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
    if "other" in call:
        raise Unsupported("only the maximum along an axis is converted, not that of two tensors")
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
        raise Unsupported("it joins a constant to an activation")
    return builder.add(Concat(builder.axis(nodes[0], call["dim"])), *nodes)


def _pad(builder: Builder, call: Call) -> str:
    if call.get("mode", ["constant"]) != ["constant"] or call["value"]:
        raise Unsupported("only padding with zeros is converted")
    amounts = np.array([*call["pad"], *[0] * 2 * len(call.shape)])[: 2 * len(call.shape)]
    return builder.pad(call.x, amounts[-2::-2].tolist(), amounts[::-2].tolist())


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
    return builder.add(Head(kind, builder.axis(call.x, call["dim"]) if "dim" in call else 0), call.x)


_BY_NAMES: dict[str, Callable[[Builder, Call], str]] = {
    "linear": lambda builder, call: builder.dense(call.x, call.constant("weight"), call.constant("bias")),
    "matmul mm": lambda builder, call: builder.dense(call.x, call.constant(list(call)[1]).T),
    "addmm": _addmm,
    "conv1d conv2d convolution": _convolution,
    "batch_norm native_batch_norm_legit_no_training": _batch_norm,
    "relu": lambda builder, call: builder.clamp(call.x, 0),
    "relu6": lambda builder, call: builder.clamp(call.x, 0, 6),
    "clamp clip clamp_min hardtanh": lambda builder, call: builder.clamp(call.x, *map(call.constant, list(call)[1:])),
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
    "amax max": partial(_reduce, MaxPool, False),
    "add": partial(_arithmetic, "+"),
    "sub": partial(_arithmetic, "-"),
    "rsub": partial(_arithmetic, "-", sides=("other", "self")),
    "mul": partial(_arithmetic, "*"),
    "div": partial(_arithmetic, "/"),
    "neg": lambda builder, call: builder.affine(call.x, -1),
    "cat": _concatenate,
    "pad constant_pad_nd": _pad,
    "slice": _slice,
    "select": lambda builder, call: builder.select(call.x, builder.axis(call.x, call["dim"]), call["index"]),
    "permute transpose": _permute,
    "view reshape flatten unflatten squeeze unsqueeze unsafe_view": lambda builder, call: builder.reshape(
        call.x, call.shape
    ),
    "alias clone contiguous detach dropout feature_dropout alpha_dropout to to_copy lift_fresh_copy": _copy,
    **{kind: partial(_head, kind) for kind in ("softmax", "log_softmax", "sigmoid")},
}
OPERATIONS = {name: handler for names, handler in _BY_NAMES.items() for name in names.split()}
"""By ATen name without underscores at either end. Others are tried through PyTorch's decompositions."""
