"""The float network as an ONNX file, whose input is "x" and output "logits". Several of either are packed."""

from functools import partial, reduce
from math import prod
from typing import Any, assert_never

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from spikewright.exporters.formulas import written
from spikewright.exporters.geometry import padded_slice
from spikewright.network.activations import operation_for
from spikewright.network.float_network import INPUT, Network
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
    Layer,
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
from spikewright.network.resampling import Taps

_OPSET, _IR_VERSION = 20, 9
_UFUNCS = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "absolute": "Abs"}
_UFUNCS |= {"maximum": "Max", "minimum": "Min"}  # The rest have NumPy's names.


def to_onnx(network: Network, batch: int | None = None, half: bool = False) -> bytes:
    """For any batch size, or a fixed one. With `half`, weights are stored as FP16."""
    writer, names = _Writer(half), {INPUT: "x"}
    for node in network.nodes:
        names[node.name] = writer.layer(
            node.layer, [names[name] for name in node.inputs], network.shapes[node.inputs[0]]
        )
    last = network.nodes[-1].name
    writer.nodes.append(helper.make_node("Identity", [names[last]], ["logits"]))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch or "batch", *network.shapes[source]])]
        for name, source in (("x", INPUT), ("logits", last))
    )
    graph = helper.make_graph(writer.nodes, "float network", inputs, outputs, writer.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="spikewright"
    ).SerializeToString()


class _Writer:
    def __init__(self, half: bool) -> None:
        self._half = half
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _constant(self, values: Any) -> str:
        array, name = np.asarray(values), f"constant{len(self.constants)}"
        is_half = (
            self._half and array.dtype.kind == "f" and array.size > 1 and np.abs(array).max() < np.finfo(np.float16).max
        )
        kind = np.float16 if is_half else np.float32 if array.dtype.kind == "f" else np.int64
        self.constants.append(numpy_helper.from_array(array.astype(kind), name))
        return self._node("Cast", name, to=TensorProto.FLOAT) if is_half else name

    def _node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"{kind.lower()}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _padded(self, x: str, before: Shape, after: Shape, fill: float = 0.0) -> str:
        return self._node("Pad", x, [0, *before, 0, *after], fill) if any(before + after) else x

    def _ufunc(self, name: str, *operands: Any) -> str:
        y = self._node(_UFUNCS.get(name, name.title()), *operands)
        return self._node("Cast", y, to=TensorProto.FLOAT) if name == "greater" else y

    def _native(self, layer: Activation, x: str) -> str | None:
        if layer.function == "clip":
            return self._node("Clip", x, *map(float, layer.parameters))
        found = operation_for("onnx", layer.function, tuple(map(float, layer.parameters)))
        return self._node(found[0], x, **found[1]) if found else None

    def _resampled(self, x: str, taps: Taps, axis: int, later_axes: int) -> str:
        parts = []
        for sources, weights in zip(taps.sources.T, taps.weights.T.astype(float), strict=True):
            picked = self._node("Gather", x, sources, axis=axis)
            parts.append(
                picked if (weights == 1).all() else self._node("Mul", picked, weights.reshape(-1, *[1] * later_axes))
            )
        return reduce(partial(self._node, "Add"), parts)

    def _conv_transpose(self, x: str, layer: ConvTranspose) -> str:
        conv, (before, after) = layer.conv, layer.margins
        weight = layer.turned(conv.weight, conv.groups)
        form = {"strides": layer.spacing, "dilations": conv.window.dilation, "group": conv.groups}
        if max(before + after) <= 0:
            return self._node("ConvTranspose", x, weight, conv.bias, pads=np.negative(before + after).tolist(), **form)
        y = self._padded(self._node("ConvTranspose", x, weight, **form), (0, *before), (0, *after))
        return self._node("Add", y, conv.bias.reshape(-1, *[1] * len(before)))

    def layer(self, layer: Layer, inputs: list[str], shape: Shape) -> str:
        x = inputs[0]
        match layer:
            case Dense() if len(shape) == 1:
                return self._node("Gemm", x, layer.weight, layer.bias, transB=1)
            case Dense():
                return self._node("Add", self._node("MatMul", x, layer.weight.T), layer.bias)
            case Conv(window=window) | AvgPool(window=window) | MaxPool(window=window):
                form, margins = (
                    {"kernel_shape": window.size, "strides": window.stride},
                    window.padding_before + window.padding_after,
                )
                if isinstance(layer, Conv) and min(margins) >= 0:
                    form["pads"] = margins
                else:
                    fill = float(np.finfo(np.float32).min) if isinstance(layer, MaxPool) else 0.0
                    x = self._padded(x, (0, *window.padding_before), (0, *window.padding_after), fill)
                if isinstance(layer, AvgPool):
                    return self._node("AveragePool", x, dilations=window.dilation, **form)
                if isinstance(layer, MaxPool):
                    return self._node("MaxPool", x, dilations=window.dilation, **form)
                return self._node(
                    "Conv", x, layer.weight, layer.bias, dilations=window.dilation, group=layer.groups, **form
                )
            case Affine():
                return self._node("Add", self._node("Mul", x, layer.gain.astype(float)), layer.shift.astype(float))
            case Relu(cap=cap):
                return self._node("Relu", x) if cap is None else self._node("Clip", x, 0.0, float(cap))
            case Slice():
                before, after, picks = padded_slice(layer, shape)
                starts, ends, steps = zip(*((each.start, each.stop, each.step) for each in picks), strict=True)
                return self._node(
                    "Slice", self._padded(x, before, after), starts, ends, range(1, len(shape) + 1), steps
                )
            case Reshape():
                return self._node("Reshape", x, [-1, *layer.shape])
            case Transpose():
                return self._node("Transpose", x, perm=[0, *(axis + 1 for axis in layer.axes)])
            case Add():
                return reduce(lambda total, other: self._node("Add", total, other), inputs)
            case Concat():
                return self._node("Concat", *inputs, axis=layer.axis + 1)
            case Activation():
                return written(layer, x, self._native, self._ufunc)
            case Prelu():
                return self._node("PRelu", x, layer.slope.astype(float))
            case Multiply():
                return self._node("Mul", *inputs)
            case Resize():
                for axis, taps in enumerate(layer.axes, 2):
                    x = self._resampled(x, taps, axis, len(shape) - axis)
                return x
            case ConvTranspose():
                return self._conv_transpose(x, layer)
            case InputPart():
                part = self._node("Slice", x, [layer.start], [layer.start + prod(layer.shape)], [1])
                return self._node("Reshape", part, [-1, *layer.shape])
            case Outputs():
                return self._node("Concat", *(self._node("Flatten", each) for each in inputs), axis=1)
            case _:
                assert_never(layer)
