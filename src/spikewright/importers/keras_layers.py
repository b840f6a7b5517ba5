"""Keras layers in the builder's terms."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from spikewright.importers.builder import Builder, Padding, Pool
from spikewright.importers.graph import Head, Unsupported, as_node, broadcasts_to
from spikewright.importers.keras_configs import is_built_in, plain, plain_name
from spikewright.network.layers import AvgPool, Concat, MaxPool


@dataclass(frozen=True)
class KerasLayer:
    config: dict[str, Any]
    operands: list[Any]  # of the call: each a node's name or a constant
    weights: list[np.ndarray] = field(default_factory=list)
    is_flipped: bool = False
    is_training: bool = False  # whether the model calls it with training=True
    data_formats: frozenset[str] = frozenset()  # of all the model's layers
    version: str = "3"  # of the Keras that saved it

    @property
    def inputs(self) -> list[str]:
        return list(map(as_node, self.operands))

    @property
    def x(self) -> str:
        if len(self.inputs) != 1:
            raise Unsupported(f"it is called on {len(self.inputs)} tensors, not one")
        return self.inputs[0]

    @property
    def is_channels_last(self) -> bool:
        return self.config.get("data_format") != "channels_first"

    def expect(self, count: int) -> list[np.ndarray]:
        if len(self.weights) != count or any(each.dtype.kind != "f" and each.ndim for each in self.weights):
            raise Unsupported(f"the file has {len(self.weights)} weight arrays for it, not {count} of floats")
        return self.weights

    def kernels_and_bias(self, kernels: int) -> list[Any]:
        has_bias = self.config.get("use_bias", True)
        return self.expect(kernels + has_bias) + [None] * (not has_bias)


Handler = Callable[[Builder, KerasLayer], str | list[str]]
_ACTIVATION_LAYERS = ("LeakyReLU", "ELU", "ThresholdedReLU")


def _activated(builder: Builder, layer: KerasLayer, x: str) -> str:
    name = layer.config.get("activation") or "linear"
    if isinstance(name, dict):  # a function or a layer, saved as an object
        saved, name = name, name["config"] if isinstance(name["config"], str) else name["class_name"]
        # Keras 2 states no true module for a function, but this name is TensorFlow's own.
        if not is_built_in(saved) and name != "softmax_v2":
            raise Unsupported(f"its activation is a custom {name}, and code in a model file is never run")
        if name in ("ReLU", "Softmax", "Activation", *_ACTIVATION_LAYERS):
            return str(LAYERS[name](builder, replace(layer, config=saved["config"], operands=[x])))
    return activated(builder, layer, x, name, {})


def activated(builder: Builder, layer: KerasLayer, x: str, name: str, settings: dict[str, Any]) -> str:
    if (name := plain_name(name)) in ("relu", "relu6"):
        return builder.clamp(x, 0, 6 if name == "relu6" else None)
    if name in ("softmax", "softmaxv2", "logsoftmax"):
        return builder.add(Head("softmax", len(builder.shape(x)) - 1), x)
    if name == "hardsigmoid" and layer.version.startswith("2"):  # Keras 3 changed its slope to a sixth.
        return builder.activation(x, "hard-sigmoid", 0.2, 0.5)
    renamed = {"alpha": settings["negative_slope"]} if "negative_slope" in settings else {}
    return x if name == "linear" else builder.named_activation(x, "keras", name, settings | renamed)


def _activation_layer(name: str, builder: Builder, layer: KerasLayer) -> str:
    return activated(builder, layer, layer.x, name, {key: plain(value) for key, value in layer.config.items()})


def _relu(builder: Builder, layer: KerasLayer) -> str:
    slope, threshold, cap = (plain(layer.config.get(key)) for key in ("negative_slope", "threshold", "max_value"))
    x, threshold = layer.x, threshold or 0
    above = builder.clamp(builder.activation(x, "thresholded-relu", threshold, 0) if threshold else x, 0, cap)
    if not slope:
        return above
    return builder.sum(above, builder.affine(builder.clamp(builder.affine(x, -1, threshold), 0), -slope))


def _on_channels_first(work: Callable[[Builder, KerasLayer, str], str]) -> Callable[[Builder, KerasLayer], str]:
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


def _conv_transpose(builder: Builder, layer: KerasLayer, x: str) -> str:
    (kernel, bias), config = layer.kernels_and_bias(1), layer.config
    stride, dilation, extra = np.array(config["strides"]), config.get("dilation_rate", 1), config.get("output_padding")
    extent, is_same = (np.array(kernel.shape[:-2]) - 1) * dilation + 1, config["padding"] == "same"
    if extra is None:  # How much longer the full output is than Keras's:
        excess = extent - stride if is_same else np.minimum(extent - stride, 0)
    else:
        excess = extent // 2 * 2 * is_same - np.array(extra)
    before, kernel = (
        np.maximum(excess, 0) // 2,
        np.flip(kernel, tuple(range(len(extent)))) if layer.is_flipped else kernel,
    )
    weight = np.moveaxis(kernel, (-1, -2), (0, 1))
    return builder.conv_transpose(x, weight, bias, stride, dilation, (before, excess - before), 1)


def _resize(size: Any, coordinates: str | None, builder: Builder, layer: KerasLayer, x: str) -> str:
    config, mode = layer.config, layer.config.get("interpolation", "nearest").removeprefix("bi")
    if any(config.get(f"{how}_aspect_ratio") for how in ("crop_to", "pad_to", "preserve")):
        raise Unsupported("it keeps the aspect ratio")
    if config.get("antialias") and np.less(size, builder.shape(x)[1:]).any():
        raise Unsupported("it smooths before it shrinks (antialias)")
    rounding = "round_prefer_ceil" if coordinates == "align_corners" else "floor"
    centres = "tf_half_pixel_for_nn" if mode == "nearest" else "half_pixel"
    return builder.resize(x, size, mode, coordinates or centres, rounding)


def resized(builder: Builder, layer: KerasLayer, size: Any, coordinates: str | None = None) -> str:
    return _on_channels_first(partial(_resize, size, coordinates))(builder, layer)


def _upsample(builder: Builder, layer: KerasLayer, x: str) -> str:
    # Before Keras became part of TensorFlow, it interpolated as TensorFlow 1 did.
    coordinates = "asymmetric" if re.fullmatch(r"2\.[0-3]\.\d+", layer.version) else None
    return _resize(np.multiply(builder.shape(x)[1:], layer.config["size"]).tolist(), coordinates, builder, layer, x)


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
    if layer.is_training and layer.config.get("trainable", True):  # A frozen one always uses its stored statistics.
        raise Unsupported("it is called with training=True, so it normalises by the statistics of each batch")
    if np.size(layer.config["axis"]) != 1:
        raise Unsupported("it has several axes")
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
    mean, variance = (each.reshape(kept) if each.size > 1 else each.ravel() for each in map(np.array, given))
    deviation = np.maximum(np.sqrt(variance), 1e-7)
    return builder.affine(layer.x, *((deviation, mean) if config.get("invert") else (1 / deviation, -mean / deviation)))


def _flatten(builder: Builder, layer: KerasLayer) -> str:
    x, shape = layer.x, builder.shape(layer.x)
    return builder.reshape(
        x if layer.is_channels_last else builder.transpose(x, [*range(1, len(shape)), 0]), [prod(shape)]
    )


def _rescaling(builder: Builder, layer: KerasLayer) -> str:
    """Under Keras's global setting "channels_first", which no file records, a scale lines up with the first axes
    of an image and not the last. The shapes tell which was meant, or else the other layers' formats."""
    shape, scale = builder.shape(layer.x), np.array(layer.config["scale"])
    leading = scale.reshape(scale.shape + (1,) * (3 - scale.ndim))
    if len(shape) == 3 and scale.ndim < 3 and scale.size > 1 and broadcasts_to(leading.shape, shape):
        if not broadcasts_to(scale.shape, shape):
            scale = leading
        elif np.ptp(scale) and layer.data_formats != {"channels_last"}:
            raise Unsupported(
                f"the file does not say along which axis of {shape} its scale runs; give the scale three axes"
            )
    return builder.affine(layer.x, scale, layer.config["offset"])


def reshaped(builder: Builder, x: str, shape: list[int]) -> str:
    """One length may be -1."""
    known = prod(length for length in shape if length != -1)
    return builder.reshape(x, [prod(builder.shape(x)) // known if length == -1 else length for length in shape])


def _softmax(builder: Builder, layer: KerasLayer) -> str:
    axes = [builder.axis(layer.x, dim) for dim in np.ravel(layer.config.get("axis", -1)).tolist()]
    return builder.add(Head("softmax", axes[0]), layer.x)


def _idle(_: Builder, layer: KerasLayer) -> str:
    return layer.x


def _random(_: Builder, layer: KerasLayer) -> str:
    if layer.is_training and layer.config.get("rate") != 0:
        raise Unsupported("it is called with training=True, so its output is random")
    return layer.x


_SPATIAL: dict[str, Callable[[Builder, KerasLayer, str], str]] = {
    "Conv": partial(_conv, False),
    "DepthwiseConv": partial(_conv, True),
    "SeparableConv": _separable,
    "MaxPooling": partial(_pool, MaxPool),
    "AveragePooling": partial(_pool, AvgPool),
    "GlobalMaxPooling": partial(_global_pool, MaxPool),
    "GlobalAveragePooling": partial(_global_pool, AvgPool),
    "ZeroPadding": partial(_pad, "padding", 1),
    "UpSampling": _upsample,
    "Cropping": partial(_pad, "cropping", -1),
}
_ONLY_IN_TRAINING = (
    "Dropout SpatialDropout1D SpatialDropout2D GaussianDropout AlphaDropout GaussianNoise "
    "RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast RandomBrightness"
)
IDLE_LAYERS: dict[str, Handler] = {
    **dict.fromkeys(("InputLayer", "Identity", "ActivityRegularization"), _idle),
    **dict.fromkeys(_ONLY_IN_TRAINING.split(), _random),
}
LAYERS: dict[str, Handler] = {
    **{f"{name}{axes}D": _on_channels_first(work) for name, work in _SPATIAL.items() for axes in (1, 2)},
    **{f"Conv{axes}DTranspose": _on_channels_first(_conv_transpose) for axes in (1, 2)},
    **{name: partial(_activation_layer, name) for name in _ACTIVATION_LAYERS},
    **IDLE_LAYERS,
    "PReLU": lambda builder, layer: builder.prelu(layer.x, layer.expect(1)[0]),
    "Resizing": lambda builder, layer: resized(builder, layer, (layer.config["height"], layer.config["width"])),
    "Maximum": lambda builder, layer: reduce(partial(builder.extreme, "max"), layer.inputs),
    "Minimum": lambda builder, layer: reduce(partial(builder.extreme, "min"), layer.inputs),
    "Dense": _dense,
    "Activation": lambda builder, layer: _activated(builder, layer, layer.x),
    "ReLU": _relu,
    "Softmax": _softmax,
    "BatchNormalization": _batch_norm,
    "Normalization": _normalisation,
    "Rescaling": _rescaling,
    "Flatten": _flatten,
    "Reshape": lambda builder, layer: reshaped(builder, layer.x, layer.config["target_shape"]),
    "Permute": lambda builder, layer: builder.transpose(layer.x, [dim - 1 for dim in layer.config["dims"]]),
    "Concatenate": lambda builder, layer: builder.add(
        Concat(builder.axis(layer.inputs[0], layer.config["axis"])), *layer.inputs
    ),
    "Average": lambda builder, layer: builder.affine(builder.sum(*layer.inputs), 1 / len(layer.inputs)),
    "Add": lambda builder, layer: builder.sum(*layer.inputs),
    "Subtract": lambda builder, layer: builder.arithmetic("-", *layer.inputs),
    "Multiply": lambda builder, layer: reduce(partial(builder.arithmetic, "*"), layer.operands),
}
_SETTINGS = (
    "name trainable dtype autocast batch_input_shape batch_shape input_shape input_dim units activation use_bias "
    "filters kernel_size strides padding data_format dilation_rate groups depth_multiplier rank pool_size keepdims "
    "cropping max_value negative_slope threshold axis momentum epsilon center scale offset fused synchronized renorm "
    "renorm_clipping renorm_momentum mean variance invert target_shape dims lora_rank lora_alpha quantization_config "
    "alpha theta shared_axes output_padding size interpolation height width crop_to_aspect_ratio pad_to_aspect_ratio "
    "fill_mode fill_value antialias"
)
SETTINGS = frozenset(_SETTINGS.split())
"""Of the layers that are not idle, in Keras 2 and 3, but for initialisers, regularisers and constraints."""
