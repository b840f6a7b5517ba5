"""ONNX's quantised operators, and those of ONNX Runtime's own that its quantiser writes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from spikewright.importers.graph import Unsupported
from spikewright.importers.onnx_operators import OPERATORS, Operator
from spikewright.importers.quantised import Quantisation, QuantisedBuilder

RUNTIME_DOMAIN = "com.microsoft"


def _quantisation(op: Operator, position: int, like: Any, axis: int = 0, dtype: Any = np.uint8) -> Quantisation:
    """From the scale at that position and the zero after it. For a constant `like`, they may vary along `axis`."""
    scale, zero = op.get("scale", position, np.ones(())), op.get("zero point", position + 1, np.zeros((), dtype))

    def spread(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64)
        if values.size == 1 or isinstance(like, str):
            return values.squeeze()
        if block := op.get("block_size"):
            return values.take(np.arange(like.shape[axis]) // block, axis)
        return values.reshape((-1,) + (1,) * (like.ndim - 1 - axis % like.ndim))

    return Quantisation(spread(scale), spread(zero), zero.dtype)


def _real(builder: QuantisedBuilder, op: Operator, position: int, axis: int = 0) -> Any:
    """The input at that position, which its scale and zero follow."""
    x = op.inputs[position]
    quantisation = _quantisation(op, position + 1, x, axis)
    return builder.dequantise(x, quantisation) if isinstance(x, str) else quantisation.real(x)


def _quantise(builder: QuantisedBuilder, op: Operator) -> Any:
    x, dtype = op.inputs[0], helper.tensor_dtype_to_np_dtype(op.get("output_dtype") or helper.TensorProto.UINT8)
    quantisation = _quantisation(op, 1, x, op.get("axis", default=1), dtype)
    if isinstance(x, str):
        return builder.quantise(x, quantisation)
    if quantisation.dtype.kind not in "iu":
        raise Unsupported(f"it quantises to {quantisation.dtype}")
    limits = np.iinfo(quantisation.dtype)
    integers = np.rint(x / quantisation.scale.astype(x.dtype)) + quantisation.zero
    return integers.clip(limits.min, limits.max).astype(quantisation.dtype)


def _in_float(kind: str, builder: QuantisedBuilder, op: Operator, inputs: list[Any], output: int) -> Any:
    """The float operator, quantised by the scale at the position `output`, if there is one."""
    if op.get("channels_last"):
        raise Unsupported("it is laid out for one of ONNX Runtime's kernels; give the model from before its optimiser")
    y = OPERATORS[kind](builder, replace(op, inputs=inputs, opset=op.get("opset", default=op.opset)))
    assert isinstance(y, str)
    return y if op.get("scale", output) is None else builder.quantise(y, _quantisation(op, output, y))


def _plain(kind: str, count: int, builder: QuantisedBuilder, op: Operator) -> Any:
    return _in_float(kind, builder, op, [_real(builder, op, 3 * each, -1) for each in range(count)], 3 * count)


def _weighted(kind: str, bias_at: int, output: int, builder: QuantisedBuilder, op: Operator) -> Any:
    """A bias has the scale of the products."""
    bias, axis = op.get("bias", bias_at), 0 if kind == "Conv" or op.get("transB") else 1
    bias = None if bias is None else bias * op.get("scale", 1) * op.get("scale", 4) * op.get("alpha", default=1)
    return _in_float(kind, builder, op, [_real(builder, op, 0), _real(builder, op, 3, axis), bias], output)


def _concat(builder: QuantisedBuilder, op: Operator) -> Any:
    return _in_float("Concat", builder, op, [_real(builder, op, each) for each in range(2, len(op.inputs), 3)], 0)


def _of_integers(kind: str, axis: int, builder: QuantisedBuilder, op: Operator) -> Any:
    """Only the zeros are taken off. The nodes that follow apply the scales."""
    weight, zero = op.get("B", 1), op.get("zero point", 2, np.zeros(()))
    unscaled = _quantisation(replace(op, inputs=[None, op.get("zero point", 3)]), 0, weight, axis)
    x = builder.affine(op.x, 1, -zero.astype(float)) if zero.any() else op.x
    return OPERATORS[kind](builder, replace(op, inputs=[x, unscaled.real(weight)]))


def _quantise_dynamically(builder: QuantisedBuilder, op: Operator) -> list[Any]:
    """Its range is the tensor's own and cuts nothing off, so the real values can pass for the integers."""
    builder.is_quantised = True
    return [op.x, np.ones((), np.float32), np.zeros((), np.uint8)]


QUANTISED_OPERATORS: dict[str, Callable[[QuantisedBuilder, Operator], Any]] = {
    "QuantizeLinear": _quantise,
    "DequantizeLinear": lambda builder, op: _real(builder, op, 0, op.get("axis", default=1)),
    "DynamicQuantizeLinear": _quantise_dynamically,
    "ConvInteger": partial(_of_integers, "Conv", 0),
    "MatMulInteger": partial(_of_integers, "MatMul", -1),
    "QLinearConv": partial(_weighted, "Conv", 8, 6),
    "QGemm": partial(_weighted, "Gemm", 6, 7),
    "QLinearConcat": _concat,
    **{f"QLinear{kind}": partial(_plain, kind, 2) for kind in ("MatMul", "Add", "Mul")},
    **{
        f"QLinear{kind}": partial(_plain, kind, 1)
        for kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}
