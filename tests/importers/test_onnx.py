import models
import numpy as np
import onnx
import pytest
import torch
from helpers import normal, outputs, relative_error
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import spikewright as sw
from spikewright.importers.any_model import import_model

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


def export(model, x, path, opset, dynamic=False):
    axes = {"x": {0: "batch"}} if dynamic else None
    torch.onnx.export(
        model.eval(),
        (torch.from_numpy(x),),
        path,
        input_names=["x"],
        opset_version=opset,
        dynamic_axes=axes,
        dynamo=False,
    )
    return path


@pytest.mark.parametrize(("opset", "batch"), [(11, 1), (13, 4), (20, None)])
@pytest.mark.parametrize("build", models.ALL)
def test_what_pytorch_exports(build, opset, batch, tmp_path):
    model, shape = build()
    x = normal(9, *shape)
    path = export(model, x[: batch or 2], tmp_path / "model.onnx", opset, dynamic=batch is None)
    assert relative_error(import_model(path, x).network.run(x).ravel(), outputs(model, x).ravel()) < 1e-5


def write(path, nodes, shape, opset, **constants):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, size) for name, size in (("x", shape), ("y", None))]
    listed = [helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in tensors] * (opset < 9)
    graph = helper.make_graph(nodes, "graph", [ends[0], *listed], ends[1:], tensors)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=3 if opset < 9 else 8), path
    )
    return path


def node(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), [output], **attributes)


# Each import is checked against ONNX Runtime, and a warning that it could not be fails a test.
def test_the_way_that_cntk_writes_opset_7(tmp_path):
    nodes = [
        node("Reshape", "parameter matrix_shape", "matrix"),
        node("Div", "x scale", "scaled"),
        node("Conv", "scaled kernel", "conv", auto_pad="SAME_UPPER", kernel_shape=[4, 4]),
        node("Add", "conv bias", "biased"),
        node("Relu", "biased", "relu"),
        node("MaxPool", "relu", "pool", kernel_shape=[3, 3], strides=[3, 3], auto_pad="SAME_LOWER"),
        node("Pad", "pool", "padded", pads=[0, 0, 1, 0, 0, 0, 0, 0]),
        node("Slice", "padded", "sliced", starts=[0], ends=[-1], axes=[2]),
        node("Reshape", "sliced row", "flat"),
        node("MatMul", "flat matrix", "product"),
        node("Softmax", "product", "y"),
    ]
    weights = {
        "parameter": normal(2, 3, 3, 4),
        "kernel": normal(2, 1, 4, 4),
        "bias": normal(2, 1, 1),
        "scale": np.float32(255),
    }
    path = write(tmp_path / "m.onnx", nodes, [1, 1, 8, 8], 7, matrix_shape=[18, 4], row=[1, 18], **weights)
    assert sw.convert(path, 255 * normal(300, 1, 8, 8)).run(255 * normal(5, 1, 8, 8)).logits.shape == (5, 4)


def test_the_way_that_tf2onnx_writes_channel_last_models(tmp_path):
    nodes = [
        node("Unsqueeze", "x one", "image"),
        node("Transpose", "image", "first", perm=[0, 3, 1, 2]),
        node("Conv", "first kernel", "conv", pads=[0, 1, 0, 1]),
        node("Transpose", "conv", "last", perm=[0, 2, 3, 1]),
        node("Squeeze", "last one", "sequence"),
        node("Mul", "sequence gain", "scaled"),
        node("Clip", "scaled low high", "relu6"),
        node("Transpose", "relu6", "again", perm=[0, 2, 1]),
        node("AveragePool", "again", "pooled", kernel_shape=[3], pads=[1, 1]),
        node("Transpose", "pooled", "back", perm=[0, 2, 1]),
        node("ReduceMean", "back", "mean", axes=[1], keepdims=0),
        node("Gemm", "mean matrix", "logit", alpha=0.5),
        node("Sigmoid", "logit", "y"),
    ]
    weights = {
        "kernel": normal(5, 2, 1, 3),
        "gain": normal(1, 1, 5),
        "matrix": normal(5, 1),
        "low": np.float32(0),
        "high": np.float32(6),
    }
    path, x = write(tmp_path / "m.onnx", nodes, ["unk__1", "unk__2", 2], 13, one=[1], **weights), normal(300, 9, 2)
    snn = sw.convert(path, x)
    assert (snn.run(x).labels == (snn.float_network.run(x)[:, 0] > 0)).mean() > 0.95


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = nn.GRU(4, 3)

    def forward(self, x):
        return self.memory(x[:, None])[0]


@pytest.mark.filterwarnings("ignore:Exporting a model")
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)), "LayerNormalization in layer '/1/Layer"),
        (Recurrent(), "GRU in layer '/memory/GRU'"),
    ],
)
def test_what_cannot_be_converted_is_named(model, message, tmp_path):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.convert(export(model, normal(1, 4), tmp_path / "m.onnx", 20), normal(20, 4))


def test_a_recurrent_layer_is_named_and_not_the_data(tmp_path):
    gru = node("GRU", "x w r", "y", hidden_size=2)
    path = write(tmp_path / "m.onnx", [gru], [5, 1, 4], 14, w=normal(1, 6, 4), r=normal(1, 6, 2))
    with pytest.raises(sw.SpikewrightError, match="unsupported GRU in layer 'y'"):
        sw.convert(path, normal(20, 5, 4))


@pytest.mark.parametrize("bias", [np.tile(normal(3), (3, 1)), np.full((3, 1), 2, np.float32), normal(1, 3)])
def test_a_gemm_may_repeat_its_bias_for_each_sample(bias, tmp_path):
    weight, x = normal(4, 3), normal(5, 4)
    path = write(tmp_path / "m.onnx", [node("Gemm", "x w b", "y", beta=2.0)], [3, 4], 13, w=weight, b=bias)
    assert relative_error(import_model(path, x).network.run(x), x @ weight + 2 * bias[0]) < 1e-6


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Gemm", "x w matrix", "y")], r"Gemm in layer 'y'.*differs from one sample"),
        ([node("Gemm", "x w column", "y")], r"Gemm in layer 'y'.*differs from one sample"),
        ([node("Dropout", "x half yes", "y")], "Dropout in layer 'y'.*training mode"),
        ([node("RandomNormal", "", "noise", shape=[3]), node("Add", "x noise", "y")], "RandomNormal.*random"),
        ([helper.make_node("Dropout", ["x"], ["z", "mask"]), node("Cast", "mask", "y", to=1)], "its first output"),
    ],
)
def test_what_would_change_an_operators_meaning_is_named(nodes, message, tmp_path):
    constants = {"w": normal(3, 3), "matrix": normal(3, 3), "column": normal(3, 1), "half": np.float32(0.5)}
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.convert(write(tmp_path / "m.onnx", nodes, [3, 3], 13, yes=True, **constants), normal(20, 3))


def test_padding_before_a_max_pool_is_zeros(tmp_path):
    nodes = [node("Pad", "x pads", "padded"), node("MaxPool", "padded", "y", kernel_shape=[2], strides=[2])]
    path, x = write(tmp_path / "m.onnx", nodes, [1, 1, 2], 13, pads=[0, 0, 1, 0, 0, 1]), -np.ones((4, 1, 2))
    assert not import_model(path, x).network.run(x).any()


def test_a_file_newer_than_the_runtime_converts_with_a_warning(tmp_path):
    path = write(tmp_path / "m.onnx", [node("Relu", "x", "y")], [1, 4], 999)
    with pytest.warns(sw.SpikewrightWarning, match="not checked"):
        import_model(path, normal(20, 4))


def test_an_attribute_that_no_opset_has_is_refused(tmp_path):
    path = write(tmp_path / "m.onnx", [node("Relu", "x", "y", slope=0.1)], [1, 4], 13)
    with pytest.raises(sw.SpikewrightError, match=r"not a whole ONNX model.*slope"):
        sw.convert(path, normal(20, 4))


def test_bad_files_are_named(tmp_path):
    path = write(tmp_path / "m.onnx", [helper.make_node("Run", ["x"], ["y"], domain="custom")], [1, 4], 13)
    with pytest.raises(sw.SpikewrightError, match="custom operators and control flow are never run"):
        sw.convert(path, normal(20, 4))
    write(path, [node("Relu", "x", "y")], [1, 4], 13)
    with pytest.raises(sw.SpikewrightError, match=r"shape \(20, 5\), but the network takes \(samples, 4\)"):
        sw.convert(path, normal(20, 5))
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(sw.SpikewrightError, match=r"m.onnx: it is not a whole ONNX model"):
        sw.convert(path, normal(20, 4))
