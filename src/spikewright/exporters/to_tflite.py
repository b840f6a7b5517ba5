"""The float network as an INT8 TFLite file that takes and gives float32, one sample a call.

It follows LiteRT's quantisation: symmetric weights scaled by channel, and activations scaled to their range on
calibration data. Google's converter would do the same, but needs TensorFlow.
"""

from dataclasses import replace
from math import prod

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.exporters.geometry import padded_slice
from spikewright.exporters.tflite_file import File, Scale, Tensor, scale_of, schema
from spikewright.network.batches import as_float32, batches
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.kernel import Kernel, as_grid
from spikewright.network.layers import (
    Add,
    Affine,
    AvgPool,
    Concat,
    Conv,
    Dense,
    MaxPool,
    Relu,
    Reshape,
    Shape,
    Slice,
    Transpose,
)

_MOST_SAMPLES = 1000


def to_tflite(network: Network, x: np.ndarray) -> bytes:
    x, scaling = as_float32(x[:: -(-len(x) // _MOST_SAMPLES)]), None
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


class _Writer:
    """A tensor is kept in the network's own order of axes or, around windows, as (1, height, width, channels)."""

    def __init__(self, network: Network, ranges: dict[str, tuple[float, float]], scaling: Affine | None) -> None:
        self._network, self._ranges, self._file = network, ranges, File()
        source = x = self._file.tensor((1, *network.input_shape), None)
        for name, values in (("MUL", scaling.gain), ("ADD", scaling.shift)) if scaling else ():
            x = self._file.operator(
                name, [x, self._file.constant(values[None], np.float32)], x.shape, None, name.title()
            )
        self._plain = {INPUT: self._file.operator("QUANTIZE", [x], source.shape, scale_of(*ranges[INPUT]))}
        self._images: dict[str, Tensor] = {}
        for node in network.nodes:
            self._write(node)
        last = self._as_plain(network.nodes[-1].name)
        self.content = self._file.finished(source, self._file.operator("DEQUANTIZE", [last], last.shape, None))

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

    def _window(self, node: Node, layer: Conv | AvgPool | MaxPool) -> Tensor:
        x, shape, write = self._as_image(node.inputs[0]), self._network.shapes[node.inputs[0]], self._file.operator
        kernel: Kernel = layer.kernel(shape) if isinstance(layer, Conv) else layer.window.mean_kernel(shape)
        (top, bottom), (left, right) = kernel.margins(*x.shape[1:3])
        if min(top, left) < 0 or (max(kernel.dilation) > 1 and not isinstance(layer, Conv)):
            raise SpikewrightError(f"TFLite has no form of layer {node.name!r}")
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
            values = np.reshape(values, (1,) * (len(shape) - np.ndim(values)) + np.shape(values)[-len(shape) :])
            values = values.reshape(as_grid(values.shape)).transpose(1, 2, 0) if is_image else values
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
        if isinstance(layer, Conv | AvgPool | MaxPool):
            self._images[node.name] = self._window(node, layer)
            return
        same_shapes = isinstance(layer, Concat | Slice) or all(
            self._network.shapes[name] == shape[1:] for name in node.inputs
        )
        is_image = node.inputs[0] in self._images and same_shapes and not isinstance(layer, Dense | Reshape | Transpose)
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
        (self._images if is_image else self._plain)[node.name] = y
