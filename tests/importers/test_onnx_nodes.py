"""ONNX's own test cases, for every operator that is read. Each gives ONNX's outputs, or is refused by its name.

A case's first axis is taken as the batch, and its other inputs as weights. Cases on integers are left out.
"""

import importlib
import pkgutil
import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from scipy import special

import spikewright as sw
from spikewright.importers.any_model import import_model
from spikewright.importers.onnx_operators import OPERATORS
from spikewright.network.activations import names_in
from spikewright.network.batches import packed

COUNTED_WITH = (1, 24)  # Older releases of ONNX have fewer cases.
COUNTS = """
Abs:1 Add:2 AveragePool:16 BatchNormalization:2 Cast:7 Celu:2 Clip:9 Concat:6 Conv:6 ConvTranspose:10 Div:1 Dropout:5
Elu:3 Erf:1 Exp:2 Expand:1 Flatten:3 Gather:2 Gelu:4 Gemm:12 GlobalAveragePool:2 GlobalMaxPool:3 Greater:2
GreaterOrEqual:2 HardSigmoid:3 HardSwish:1 Identity:2 LeakyRelu:3 Less:2 LessOrEqual:2 Log:2 LogSoftmax:15 MatMul:1
Max:6 MaxPool:12 Min:6 Mish:1 Mul:3 Neg:2 PRelu:1 Pad:3 Pow:1 Reciprocal:1 ReduceMax:7 ReduceMean:6 ReduceSum:8 Relu:1
Reshape:6 Resize:22 Selu:3 Shrink:2 Sigmoid:2 Sign:1 Slice:5 Softmax:6 Softplus:2 Softsign:2 Split:5 Sqrt:2 Squeeze:2
Sub:3 Sum:3 Swish:1 Tanh:2 ThresholdedRelu:3 Transpose:2 Unsqueeze:6 Upsample:1 Where:2
"""
PASSES = {name: int(count) for name, count in (each.split(":") for each in COUNTS.split())}
JOINS = [
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Sum",
    "Max",
    "Min",
    "Concat",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Where",
]
ELEMENT_WISE = [*names_in("onnx"), *JOINS, "Relu", "Clip", "Neg", "Pow", "Swish", "Dropout", "Identity", "Cast"]
ELEMENT_WISE.remove("Concat")


@cache
def cases():
    """Importing a module is what makes its cases. To import them all, as ONNX does, takes many times longer."""
    wanted = {name.lower() for name in OPERATORS} | {"batchnorm", "greaterequal", "lessequal"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    return [case for case in node_cases._NodeTestCases if len(case.model.graph.node) == 1]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def prepared(case, operator):
    """The model with its weights inside, its inputs, and its outputs. None unless it works on floats."""
    graph, (given, expected) = case.model.graph, case.data_sets[0]
    given = dict(zip((each.name for each in graph.input), map(as_array, given), strict=True))
    first = next(iter(given.values()))
    if getattr(first, "dtype", None) not in (np.float16, np.float32, np.float64, bool) or not np.size(first):
        return None
    names = [
        name
        for name, x in given.items()
        if x is first or (operator in JOINS and x.shape[:1] == first.shape[:1] and x.ndim == first.ndim)
    ]
    # A lone row is one sample.
    inputs = {name: given[name][None] if first.ndim < 2 and operator in ELEMENT_WISE else given[name] for name in names}
    # Alone, some operators would leave a network with no layers, and others are read only after a lower bound.
    is_finite = np.isfinite(first.reshape(len(first), -1)).all(axis=1) if first.ndim > 1 else slice(None)
    inputs = {name: x[is_finite] for name, x in inputs.items()}
    expected = [np.asarray(as_array(y)).astype(float) for y in expected]
    expected = expected if np.all(is_finite) else [y[is_finite] for y in expected]
    nodes, name = list(graph.node), names[0]
    if first.dtype != bool:
        x = inputs.pop(name)
        is_bounded = operator in ("Log", "Sqrt", "Reciprocal") and x.min() > 0
        given["bound"], inputs = x.min(), {"source": x if is_bounded else -x} | inputs
        nodes.insert(0, helper.make_node(*("Max", ["source", "bound"]) if is_bounded else ("Neg", ["source"]), [name]))
    ends = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    outputs = [helper.make_tensor_value_info(each.name, each.type.tensor_type.elem_type, None) for each in graph.output]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in given.items() if name not in names]
    model = helper.make_model(
        helper.make_graph(nodes, case.name, ends, outputs, weights),
        opset_imports=case.model.opset_import,
        ir_version=max(case.model.ir_version, 4),
    )
    return model, inputs, expected


def with_head(node, logits):
    axis = next((each.i for each in node.attribute if each.name == "axis"), -1)
    heads = {"Softmax": special.softmax, "LogSoftmax": special.log_softmax, "Sigmoid": lambda x, _: special.expit(x)}
    return heads[node.op_type](logits, axis) if node.op_type in heads else logits


@pytest.mark.filterwarnings("ignore:the import was not checked")
@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_onnxs_own_cases(operator, tmp_path):
    passes, is_counted = 0, tuple(map(int, onnx.__version__.split(".")[:2])) >= COUNTED_WITH
    if not is_counted and operator in ("Cast", "Resize"):
        pytest.skip("older releases of ONNX expect other outputs in a case of each")
    for case in (each for each in cases() if each.model.graph.node[0].op_type == operator):
        if not (parts := prepared(case, operator)):
            continue
        model, inputs, expected = parts
        onnx.save(model, tmp_path / "case.onnx")
        try:
            network = import_model(tmp_path / "case.onnx", inputs).network
        except sw.SpikewrightError as refusal:
            if f"unsupported {operator} in layer" not in str(refusal):
                raise
            continue
        found = with_head(model.graph.node[-1], network.run(inputs))
        expected = packed(y.reshape(len(found), -1) for y in expected)
        tolerance = 2e-3 if "16" in case.name else 1e-6
        assert found.reshape(expected.shape) == pytest.approx(expected, rel=case.rtol, abs=tolerance), case.name
        passes += 1
    has_cases = any(each.model.graph.node[0].op_type == operator for each in cases())
    assert passes >= (PASSES[operator] if is_counted else has_cases)
