"""Keras layers in the builder's terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from spikewright.importers.builder import NO_SPIKING_FORM, Builder, Head, Padding, Pool, Unsupported
from spikewright.network.layers import AvgPool, Concat, MaxPool


@dataclass(frozen=True)
class KerasLayer:
    config: dict[str, Any]
    inputs: list[str]
    weights: list[np.ndarray]
    is_flipped: bool
    arguments: Any  # of the call, in a functional model

    @property
    def x(self) -> str:
        return self.inputs[0]

    @property
    def is_channels_last(self) -> bool:
        return self.config.get("data_format", "channels_last") == "channels_last"

    def expect(self, count: int) -> list[np.ndarray]:
        if len(self.weights) != count or any(each.dtype.kind != "f" and each.ndim for each in self.weights):
            raise Unsupported(f"the file has {len(self.weights)} weight arrays for it, not {count} of floats")
        return self.weights

    def kernels_and_bias(self, kernels: int) -> list[Any]:
        has_bias = self.config.get("use_bias", True)
        return self.expect(kernels + has_bias) + [None] * (not has_bias)


Handler = Callable[[Builder, KerasLayer], str]


def _activated(builder: Builder, layer: KerasLayer, x: str) -> str:
    name = layer.config.get("activation") or "linear"
    if isinstance(name, dict):  # a function or a layer, saved as an object
        if name["class_name"] == "ReLU":
            return _relu(builder, KerasLayer(name["config"], [x], [], False, None))
        name = name["config"] if isinstance(name["config"], str) else name["class_name"]
    if name in ("relu", "relu6"):
        return builder.clamp(x, 0, 6 if name == "relu6" else None)
    if name in ("softmax", "softmax_v2", "log_softmax", "sigmoid"):
        return builder.add(Head(name.removesuffix("_v2"), len(builder.shape(x)) - 1), x)
    if name != "linear":
        raise Unsupported(f"its activation is {name}, and {NO_SPIKING_FORM}")
    return x


def _relu(builder: Builder, layer: KerasLayer) -> str:
    # Keras 2 saved some numbers as {"type": "ndarray", "value": 6.0}.
    slope, threshold, cap = (
        value["value"] if isinstance(value := layer.config.get(key), dict) else value
        for key in ("negative_slope", "threshold", "max_value")
    )
    if slope or threshold:
        raise Unsupported(f"it has a slope or a threshold, and {NO_SPIKING_FORM}")
    return builder.clamp(layer.x, 0, cap)


def _on_channels_first(work: Callable[[Builder, KerasLayer, str], str]) -> Handler:
    def handler(builder: Builder, layer: KerasLayer) -> str:
        x, last = layer.x, len(builder.shape(layer.x)) - 1
        y = work(builder, layer, builder.transpose(x, [last, *range(last)]) if layer.is_channels_last else x)
        y = builder.transpose(y, [*range(1, len(builder.shape(y))), 0]) if layer.is_channels_last else y
        return _activated(builder, layer, y)

    return handler


def _convolve(builder: Builder, layer: KerasLayer, x: str, kernel: np.ndarray, bias: Any, is_depthwise: bool) -> str:
    config, size = layer.config, np.array(kernel.shape[:-2])
    kernel = np.flip(kernel, tuple(range(len(size)))) if layer.is_flipped else kernel
    kernel = kernel.reshape(*size, 1, -1) if is_depthwise else kernel
    dilation = config.get("dilation_rate", 1)
    paddings: dict[str, Padding] = {"valid": (0, 0), "same": "same", "causal": ((size - 1) * dilation, 0)}
    weight, groups = np.moveaxis(kernel, (-1, -2), (0, 1)), builder.shape(x)[0] // kernel.shape[-2]
    return builder.conv(x, weight, bias, config["strides"], dilation, paddings[config["padding"]], groups)


def _conv(is_depthwise: bool, builder: Builder, layer: KerasLayer, x: str) -> str:
    kernel, bias = layer.kernels_and_bias(1)
    return _convolve(builder, layer, x, kernel, bias, is_depthwise)


def _separable(builder: Builder, layer: KerasLayer, x: str) -> str:
    depthwise, pointwise, bias = layer.kernels_and_bias(2)
    x = _convolve(builder, layer, x, depthwise, None, is_depthwise=True)
    return builder.conv(x, np.moveaxis(pointwise, (-1, -2), (0, 1)), bias, 1, 1, (0, 0), 1)


def _pool(kind: Pool, builder: Builder, layer: KerasLayer, x: str) -> str:
    size, padding = layer.config["pool_size"], layer.config["padding"]
    return builder.pool(kind, x, size, layer.config.get("strides") or size, "same" if padding == "same" else (0, 0))


def _global_pool(kind: Pool, builder: Builder, layer: KerasLayer, x: str) -> str:
    return builder.reduce(kind, x, range(1, len(builder.shape(x))), layer.config.get("keepdims", False))


def _pad(key: str, sign: int, builder: Builder, layer: KerasLayer, x: str) -> str:
    before, after = np.vstack([(0, 0), sign * np.broadcast_to(layer.config[key], (len(builder.shape(x)) - 1, 2))]).T
    return builder.pad(x, before.tolist(), after.tolist())


def _dense(builder: Builder, layer: KerasLayer) -> str:
    kernel, bias = layer.kernels_and_bias(1)
    return _activated(builder, layer, builder.dense(layer.x, kernel.T, bias))


def _batch_norm(builder: Builder, layer: KerasLayer) -> str:
    scale, centre = layer.config.get("scale", True), layer.config.get("center", True)
    *learned, mean, variance = layer.expect(2 + scale + centre)
    axis = builder.axis(layer.x, np.ravel(layer.config["axis"]).item())
    gamma, beta = learned[0] if scale else None, learned[-1] if centre else None
    return builder.batch_norm(layer.x, axis, mean, variance, gamma, beta, layer.config["epsilon"])


def _normalisation(builder: Builder, layer: KerasLayer) -> str:
    config, shape = layer.config, builder.shape(layer.x)
    axes = [] if config["axis"] is None else [builder.axis(layer.x, dim) for dim in np.ravel(config["axis"]).tolist()]
    kept = [length if axis in axes else 1 for axis, length in enumerate(shape)]
    given = layer.expect(3)[:2] if config.get("mean") is None else (config["mean"], config["variance"])
    # Keras 3 saves an array as {"class_name": "__numpy__", "config": {"value": [...]}}.
    arrays = (np.array(each["config"]["value"] if isinstance(each, dict) else each) for each in given)
    mean, variance = (each.reshape(kept) if each.size > 1 else each.ravel() for each in arrays)
    deviation = np.maximum(np.sqrt(variance), 1e-7)
    return builder.affine(layer.x, *((deviation, mean) if config.get("invert") else (1 / deviation, -mean / deviation)))


def _flatten(builder: Builder, layer: KerasLayer) -> str:
    x, shape = layer.x, builder.shape(layer.x)
    return builder.reshape(
        x if layer.is_channels_last else builder.transpose(x, [*range(1, len(shape)), 0]), [prod(shape)]
    )


def _merge(symbol: str, builder: Builder, layer: KerasLayer) -> str:
    """Keras 3 saves `x + y` and `x / 255` under the same class names as its merging layers."""
    if len(layer.inputs) > 1:
        return builder.sum(*layer.inputs) if symbol == "+" else builder.arithmetic(symbol, *layer.inputs[:2])
    sides = layer.arguments["args"] if isinstance(layer.arguments, dict) else []
    if sorted(isinstance(side, int | float) for side in sides) != [False, True]:
        raise Unsupported("its other operand is neither an activation nor a number")
    return builder.arithmetic(symbol, *(side if isinstance(side, int | float) else layer.x for side in sides))


_SPATIAL: dict[str, Callable[[Builder, KerasLayer, str], str]] = {
    "Conv": partial(_conv, False),
    "DepthwiseConv": partial(_conv, True),
    "SeparableConv": _separable,
    "MaxPooling": partial(_pool, MaxPool),
    "AveragePooling": partial(_pool, AvgPool),
    "GlobalMaxPooling": partial(_global_pool, MaxPool),
    "GlobalAveragePooling": partial(_global_pool, AvgPool),
    "ZeroPadding": partial(_pad, "padding", 1),
    "Cropping": partial(_pad, "cropping", -1),
}
# These act only in training.
_IDLE = (
    "InputLayer Identity Dropout SpatialDropout1D SpatialDropout2D GaussianDropout AlphaDropout GaussianNoise "
    "ActivityRegularization RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast RandomBrightness"
)
LAYERS: dict[str, Handler] = {
    **{f"{name}{axes}D": _on_channels_first(work) for name, work in _SPATIAL.items() for axes in (1, 2)},
    **dict.fromkeys(_IDLE.split(), lambda _, layer: layer.x),
    "Dense": _dense,
    "Activation": lambda builder, layer: _activated(builder, layer, layer.x),
    "ReLU": _relu,
    "Relu": _relu,
    "Softmax": lambda builder, layer: builder.add(Head("softmax", len(builder.shape(layer.x)) - 1), layer.x),
    "BatchNormalization": _batch_norm,
    "Normalization": _normalisation,
    "Rescaling": lambda builder, layer: builder.affine(layer.x, layer.config["scale"], layer.config["offset"]),
    "Flatten": _flatten,
    "Reshape": lambda builder, layer: builder.reshape(
        layer.x, np.empty(builder.shape(layer.x), []).reshape(layer.config["target_shape"]).shape
    ),
    "Permute": lambda builder, layer: builder.transpose(layer.x, [dim - 1 for dim in layer.config["dims"]]),
    "Concatenate": lambda builder, layer: builder.add(
        Concat(builder.axis(layer.x, layer.config["axis"])), *layer.inputs
    ),
    "Average": lambda builder, layer: builder.affine(builder.sum(*layer.inputs), 1 / len(layer.inputs)),
    **{
        name: partial(_merge, symbol)
        for name, symbol in zip(("Add", "Subtract", "Multiply", "TrueDivide"), "+-*/", strict=True)
    },
}
