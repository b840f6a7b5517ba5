"""The float network as an INT8 TFLite file that takes and gives float32, one sample a call.

It follows LiteRT's quantisation: symmetric weights scaled by channel, and activations scaled to their range on
calibration data. Google's converter would do the same, but needs TensorFlow. An activation that has no
INT8 operator is computed in float, as are a PReLU and interpolation.
"""

from dataclasses import replace
from functools import partial, reduce
from math import prod
from typing import Any, assert_never

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.exporters.formulas import written
from spikewright.exporters.geometry import padded_slice
from spikewright.exporters.tflite_file import File, Scale, Tensor, scale_of, schema
from spikewright.network.activations import operation_for
from spikewright.network.batches import as_float32, batches, evenly
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.kernel import Kernel, as_grid
from spikewright.network.layers import (
    Activation,
    Add,
    Affine,
    AvgPool,
    Concat,
    Conv,
    ConvTranspose,
    Dense,
    InputPart,
    MaxPool,
    Multiply,
    Outputs,
    Prelu,
    Relu,
    Reshape,
    Resize,
    Shape,
    Slice,
    Transpose,
)

_MOST_SAMPLES = 1000
_UFUNCS = {"subtract": "SUB", "multiply": "MUL", "divide": "DIV", "negative": "NEG", "absolute": "ABS"}
_FIXED_SCALES = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}  # of the output, as LiteRT demands
_INT8_ACTIVATIONS = ("HARD_SWISH", "LEAKY_RELU", "GELU", "ELU", *_FIXED_SCALES)
_OPTIONS = {"LEAKY_RELU": "LeakyRelu", "GELU": "Gelu"} | {name: name.title() for name in ("ADD", "SUB", "MUL", "DIV")}


def to_tflite(network: Network, x: np.ndarray) -> bytes:
    x, scaling = as_float32(evenly(x, _MOST_SAMPLES)), None
    readers = network.readers[INPUT]
    if len(network.input_shape) == 1 and all(isinstance(node.layer, Dense) for node in readers):
        # Features in unlike units cannot share eight bits, so each is first put on 0 to 1, in float.
        low, reach = x.min(axis=0), np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
        nodes = (
            replace(node, layer=Dense(layer.weight * reach, layer.bias + layer.weight @ low))
            if node in readers and isinstance(layer := node.layer, Dense)
            else node
            for node in network.nodes
        )
        network, scaling = replace(network, nodes=tuple(nodes)), Affine(1 / reach, -low / reach)
        x = scaling.apply(x)
    return _Writer(network, _ranges(network, x), scaling).content


def _ranges(network: Network, x: np.ndarray) -> dict[str, tuple[float, float]]:
    ranges: dict[str, tuple[float, float]] = {}
    for rows in batches(len(x), max(map(prod, network.shapes.values())), "Calibrating INT8"):
        batch = as_float32(x[rows], rows.start)
        for name, y in (
            (INPUT, batch),
            *((name, np.array([y.min(), y.max()])) for name, y in network.activations(batch)),
        ):
            low, high = ranges.get(name, (0.0, 0.0))
            ranges[name] = min(low, float(y.min())), max(high, float(y.max()))
    return ranges


def _as_stored(values: np.ndarray, shape: Shape, is_image: bool) -> np.ndarray:
    """A constant that is broadcast over a tensor of that shape."""
    values = np.reshape(values, (1,) * (len(shape) - np.ndim(values)) + np.shape(values)[-len(shape) :])
    return values.reshape(as_grid(values.shape)).transpose(1, 2, 0) if is_image else values


class _Writer:
    """A tensor is kept in the network's own order of axes or, around windows, as (1, height, width, channels)."""

    def __init__(self, network: Network, ranges: dict[str, tuple[float, float]], scaling: Affine | None) -> None:
        self._network, self._ranges, self._file = network, ranges, File()
        source = x = self._file.tensor((1, *network.input_shape), None)
        for name, values in (("MUL", scaling.gain), ("ADD", scaling.shift)) if scaling else ():
            x = self._file.operator(
                name, [x, self._file.constant(values[None], np.float32)], x.shape, None, name.title()
            )
        # Each of several inputs gets a scale of its own, once it is cut out.
        self._plain = {INPUT: x if network.input_parts else self._rescaled(x, scale_of(*ranges[INPUT]))}
        self._images: dict[str, Tensor] = {}
        for node in network.nodes:
            self._write(node)
        last = self._as_plain(network.nodes[-1].name)
        self.content = self._file.finished(source, self._floats(last))

    def _reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        return (
            x if x.shape == shape else self._file.operator("RESHAPE", [x, self._file.constant(shape)], shape, x.scale)
        )

    def _transposed(self, x: Tensor, axes: Shape) -> Tensor:
        shape, moved = tuple(x.shape[axis] for axis in axes), [axis for axis in axes if x.shape[axis] > 1]
        if moved == sorted(moved):
            return self._reshaped(x, shape)
        return self._file.operator("TRANSPOSE", [x, self._file.constant(axes)], shape, x.scale)

    def _rescaled(self, x: Tensor, scale: Scale) -> Tensor:
        return x if x.scale == scale else self._file.operator("QUANTIZE", [x], x.shape, scale)

    def _floats(self, x: Tensor) -> Tensor:
        return self._file.operator("DEQUANTIZE", [x], x.shape, None) if x.scale else x

    def _ufunc(self, name: str, *operands: Any) -> Tensor:
        """In float. An operand may be a constant that is broadcast."""
        name, shape = _UFUNCS.get(name, name.upper()), next(each.shape for each in operands if isinstance(each, Tensor))
        inputs = [each if isinstance(each, Tensor) else self._file.constant(each, np.float32) for each in operands]
        if name == "GREATER":  # Its own result would be of a third type.
            return self._ufunc("maximum", self._ufunc("sign", self._ufunc("subtract", *inputs)), 0.0)
        return self._file.operator(name, inputs, shape, None, _OPTIONS.get(name, ""))

    def _native(self, scale: Scale | None, layer: Activation, x: Tensor) -> Tensor | None:
        """In INT8 if there is a `scale`."""
        found = operation_for("tflite", layer.function, layer.parameters)
        if found is None or (scale and found[0] not in _INT8_ACTIVATIONS):
            return None
        name, options = found
        return self._file.operator(
            name, [x], x.shape, scale and _FIXED_SCALES.get(name, scale), _OPTIONS.get(name, ""), **options
        )

    def _activation(self, x: Tensor, layer: Activation, scale: Scale) -> Tensor:
        return self._native(scale, layer, x) or self._rescaled(
            written(layer, self._floats(x), partial(self._native, None), self._ufunc), scale
        )

    def _resized(self, x: Tensor, layer: Resize, scale: Scale) -> Tensor:
        """`x` is an image."""
        moving = layer.resampling
        x = x if moving.only_copies else self._floats(x)
        for axis, taps in ((1, moving.rows), (2, moving.columns)):
            shape = (*x.shape[:axis], len(taps.sources), *x.shape[axis + 1 :])
            sources = np.where(taps.weights == 0, x.shape[axis], taps.sources) if x.scale else taps.sources
            if sources.max() == x.shape[axis]:  # Zeros are copied from one more row or column.
                x = self._padded(x, (0,) * 4, tuple(int(each == axis) for each in range(4)))
            parts = [
                self._file.operator("GATHER", [x, self._file.constant(each)], shape, x.scale, "Gather", axis=axis)
                for each in sources.T
            ]
            if not x.scale:
                weights = taps.weights.T.reshape(len(parts), -1, *[1] * (3 - axis))
                parts = [self._ufunc("multiply", *pair) for pair in zip(parts, weights, strict=True)]
            x = reduce(partial(self._ufunc, "add"), parts)
        return x if x.scale else self._rescaled(x, scale)

    def _padded(self, x: Tensor, before: Shape, after: Shape, lowest: bool = False) -> Tensor:
        if not any(before + after):
            return x
        assert x.scale
        inputs = [x, self._file.constant(np.transpose([before, after]))]
        inputs += [self._file.constant([(-128 - x.scale[1]) * x.scale[0]], np.int8, *x.scale)] if lowest else []
        shape = tuple(np.sum([x.shape, before, after], axis=0).tolist())
        return self._file.operator("PADV2" if lowest else "PAD", inputs, shape, x.scale)

    def _sliced(self, x: Tensor, layer: Slice) -> Tensor:
        """`layer` is over all stored axes."""
        before, after, picks = padded_slice(layer, x.shape)
        x = self._padded(x, before, after)
        bounds = [self._file.constant([getattr(each, part) for each in picks]) for part in ("start", "stop", "step")]
        return (
            x
            if x.shape == layer.shape
            else self._file.operator("STRIDED_SLICE", [x, *bounds], layer.shape, x.scale, "StridedSlice")
        )

    def _as_plain(self, name: str) -> Tensor:
        if name not in self._plain:
            turned = self._transposed(self._images[name], (0, 3, 1, 2))
            self._plain[name] = self._reshaped(turned, (1, *self._network.shapes[name]))
        return self._plain[name]

    def _as_image(self, name: str) -> Tensor:
        if name not in self._images:
            grid = self._reshaped(self._plain[name], (1, *as_grid(self._network.shapes[name])))
            self._images[name] = self._transposed(grid, (0, 2, 3, 1))
        return self._images[name]

    def _scale(self, node: Node) -> Scale:
        """Before a ReLU, the ReLU's own range: clipping to it leaves the ReLU nothing to do."""
        readers = self._network.readers[node.name]
        return scale_of(
            *self._ranges[readers[0].name if len(readers) == 1 and isinstance(readers[0].layer, Relu) else node.name]
        )

    def _weights(self, x: Tensor, weight: np.ndarray, bias: np.ndarray, axis: int = 0) -> list[Tensor]:
        assert x.scale
        largest = np.abs(np.moveaxis(weight, axis, 0)).reshape(len(bias), -1).max(axis=1)
        steps = np.maximum(largest / 127, np.abs(bias) / x.scale[0] / 2**30).clip(1e-12).astype(np.float32)
        return [
            x,
            self._file.constant(weight, np.int8, steps, axis=axis),
            self._file.constant(bias, np.int32, steps * x.scale[0]),
        ]

    def _window(self, node: Node, layer: Conv | ConvTranspose | AvgPool | MaxPool) -> Tensor:
        x, shape, write = self._as_image(node.inputs[0]), self._network.shapes[node.inputs[0]], self._file.operator
        if isinstance(layer, ConvTranspose):
            x, layer = self._resized(x, layer.spreading(shape), self._scale(node)), layer.conv
            shape = (shape[0], *x.shape[1:3][3 - len(shape) :])
        kernel: Kernel = layer.kernel(shape) if isinstance(layer, Conv) else layer.window.mean_kernel(shape)
        (top, bottom), (left, right) = kernel.margins(*x.shape[1:3])
        if max(kernel.dilation) > 1 and not isinstance(layer, Conv):
            raise SpikewrightError(f"TFLite has no form of layer {node.name!r}, a dilated pool")
        if isinstance(layer, Conv) and min(top, left, *layer.window.padding_after) < 0:
            size = (1, x.shape[1] + top + bottom, x.shape[2] + left + right, x.shape[3])
            x = self._sliced(x, Slice((0, -top, -left, 0), (1,) * 4, size))
            top = bottom = left = right = 0
        x = self._padded(x, (0, top, left, 0), (0, max(bottom, 0), max(right, 0), 0), isinstance(layer, MaxPool))
        size, taps = (1, *kernel.size, len(kernel.weight)), kernel.weight.shape[2:]
        form = {"padding": schema.Padding.VALID, "strideH": kernel.stride[0], "strideW": kernel.stride[1]}
        if not isinstance(layer, Conv):
            name = "MAX_POOL_2D" if isinstance(layer, MaxPool) else "AVERAGE_POOL_2D"
            return write(name, [x], size, x.scale, "Pool2D", filterHeight=taps[0], filterWidth=taps[1], **form)
        form |= {"dilationHFactor": kernel.dilation[0], "dilationWFactor": kernel.dilation[1]}
        if kernel.is_depthwise and kernel.groups > 1:
            inputs = self._weights(x, kernel.weight.transpose(1, 2, 3, 0), layer.bias, axis=3)
            return write(
                "DEPTHWISE_CONV_2D", inputs, size, self._scale(node), "DepthwiseConv2D", depthMultiplier=1, **form
            )
        inputs = self._weights(x, kernel.regrouped(1)[0].transpose(0, 2, 3, 1), layer.bias)
        return write("CONV_2D", inputs, size, self._scale(node), "Conv2D", **form)

    def _affine(self, x: Tensor, layer: Affine, node: Node, is_image: bool) -> Tensor:
        shape, (low, high) = self._network.shapes[node.name], self._ranges[node.name]
        for name, values in (("MUL", layer.gain), ("ADD", layer.shift)):
            values = _as_stored(values, shape, is_image)
            scale = scale_of(low - layer.shift.max(), high - layer.shift.min()) if name == "MUL" else self._scale(node)
            operand = self._file.constant(values[None], np.int8, *scale_of(values.min(), values.max()))
            x = self._file.operator(name, [x, operand], x.shape, scale, name.title())
        return x

    def _write(self, node: Node) -> None:
        layer, scale, shape, write = (
            node.layer,
            self._scale(node),
            (1, *self._network.shapes[node.name]),
            self._file.operator,
        )
        if isinstance(layer, Conv | ConvTranspose | AvgPool | MaxPool):
            self._images[node.name] = self._window(node, layer)
            return
        if isinstance(layer, Resize):
            self._images[node.name] = self._resized(self._as_image(node.inputs[0]), layer, scale)
            return
        same_shapes = isinstance(layer, Concat | Slice | Multiply) or all(
            self._network.shapes[name] == shape[1:] for name in node.inputs
        )
        is_image = (
            node.inputs[0] in self._images
            and same_shapes
            and not isinstance(layer, Dense | Reshape | Transpose | Outputs)
        )
        inputs = [(self._as_image if is_image else self._as_plain)(name) for name in node.inputs]
        # For each stored axis, the network's axis with the batch as 0; an image's missing ones are like the batch.
        axes = (0, *(0, 0, *range(2, len(shape)))[-2:], 1) if is_image else range(len(shape))
        x, stored = inputs[0], tuple(shape[axis] for axis in axes)
        match layer:
            case Dense():
                y = write(
                    "FULLY_CONNECTED",
                    self._weights(x, layer.weight, layer.bias),
                    shape,
                    scale,
                    "FullyConnected",
                    keepNumDims=True,
                )
            case Affine():
                y = self._affine(x, layer, node, is_image)
            case Relu():
                y = self._rescaled(x, scale_of(*self._ranges[node.name]))
            case Slice():
                start, step = ((first, *values) for first, values in ((0, layer.start), (1, layer.step)))
                y = self._sliced(
                    x,
                    replace(
                        layer, start=tuple(start[a] for a in axes), step=tuple(step[a] for a in axes), shape=stored
                    ),
                )
            case Reshape():
                y = self._reshaped(x, shape)
            case Transpose():
                y = self._transposed(x, (0, *(axis + 1 for axis in layer.axes)))
            case Add():
                y = x
                for count, other in enumerate(inputs[1:], 2):
                    partial_sum = scale_of(*np.sum([self._ranges[name] for name in node.inputs[:count]], axis=0))
                    y = write("ADD", [y, other], stored, scale if count == len(inputs) else partial_sum, "Add")
            case Concat():
                parts = [self._rescaled(each, scale) for each in inputs]
                y = write("CONCATENATION", parts, stored, scale, "Concatenation", axis=list(axes).index(layer.axis + 1))
            case Activation():
                y = self._activation(x, layer, scale)
            case Prelu():
                x, slope = self._floats(x), _as_stored(layer.slope, shape[1:], is_image)
                below = self._ufunc("multiply", self._ufunc("minimum", x, 0.0), slope)
                y = self._rescaled(self._ufunc("add", self._ufunc("maximum", x, 0.0), below), scale)
            case Multiply():
                y = write("MUL", inputs, stored, scale, "Mul")
            case InputPart():
                part = self._sliced(x, Slice((0, layer.start), (1, 1), (1, prod(shape))))
                y = self._rescaled(self._reshaped(part, shape), scale)
            case Outputs():
                parts = [self._reshaped(self._floats(each), (1, prod(each.shape))) for each in inputs]
                y = write("CONCATENATION", parts, shape, None, "Concatenation", axis=1)
            case _:
                assert_never(layer)
        (self._images if is_image else self._plain)[node.name] = y
