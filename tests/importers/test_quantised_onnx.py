"""ONNX Runtime's quantiser and PyTorch write the files, and ONNX Runtime says what they compute."""

import numpy as np
import pytest
import torch
from helpers import Wired, normal, outputs, relative_error
from torch import nn

import spikewright as sw
from spikewright.conversion.lowering import Relays, lower
from spikewright.importers.any_model import import_model
from spikewright.importers.onnx_runtime import onnx_session

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:torch")
X = normal(64, 2, 8, 8)


def residual(m, x):
    x = nn.functional.max_pool2d(nn.functional.relu6(4 * m.first(x)), 2)
    x = torch.cat([torch.relu(x + m.second(x)), nn.functional.leaky_relu(m.third(x))], 1)
    return m.last(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def run(path):
    session = onnx_session(path.read_bytes(), optimise=False)
    return np.concatenate([session.run(None, {"x": sample[None]})[0] for sample in X])


def exported(model, path):
    torch.onnx.export(model.eval(), (torch.from_numpy(X[:1]),), path, input_names=["x"], dynamo=False, opset_version=17)
    return path


@pytest.fixture
def source(tmp_path):
    convs = {name: nn.Conv2d(size, 4, 3, padding=1) for name, size in (("first", 2), ("second", 4), ("third", 4))}
    path = exported(Wired(residual, **convs, last=nn.Linear(8, 5)), tmp_path / "float.onnx")
    run(path)  # This turns the runtime's telemetry off before its quantiser is imported.
    return path


def stage_count(path):
    return len(lower(import_model(path, X).network, X, Relays(True, True)).stages)


@pytest.mark.parametrize(
    ("form", "activations", "weights", "options"),
    [
        ("QDQ", "QInt8", "QInt8", {}),
        ("QDQ", "QUInt8", "QInt8", {"per_channel": True}),
        ("QDQ", "QInt8", "QInt8", {"extra_options": {"AddQDQPairToWeight": True, "ActivationSymmetric": True}}),
        ("QDQ", "QInt16", "QInt8", {"extra_options": {"UseQDQContribOps": True}}),
        ("QOperator", "QUInt8", "QUInt8", {}),
        ("QOperator", "QUInt8", "QInt8", {"per_channel": True, "reduce_range": True}),
        ("dynamic", "", "QUInt8", {}),
    ],
)
def test_what_onnx_runtimes_quantiser_writes(form, activations, weights, options, source, tmp_path):
    from onnxruntime import quantization as q

    class Samples(q.CalibrationDataReader):
        rest = iter(X)

        def get_next(self):
            return next(({"x": sample[None]} for sample in self.rest), None)

    path, options = tmp_path / "quantised.onnx", options | {"weight_type": q.QuantType[weights]}
    if form == "dynamic":
        q.quantize_dynamic(source, path, **options)
    else:
        q.quantize_static(
            source, path, Samples(), q.QuantFormat[form], activation_type=q.QuantType[activations], **options
        )
    snn, expected = sw.convert(path, X), run(path)
    assert relative_error(snn.float_network.run(X), expected) < 0.01
    assert relative_error(snn.run(X).logits, expected) < 0.02
    assert stage_count(path) == stage_count(source)


@pytest.mark.parametrize("is_converted", [False, True], ids=["fake quantisation", "quantised modules"])
def test_what_pytorch_writes(is_converted, tmp_path):
    from torch.ao import quantization as q

    layers = nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 5)
    model = nn.Sequential(q.QuantStub(), *layers, q.DeQuantStub())
    model.qconfig = q.QConfig(
        q.default_fake_quant.with_args(quant_max=255, reduce_range=False), q.default_per_channel_weight_fake_quant
    )
    model = q.prepare_qat(q.fuse_modules_qat(model, [["1", "2"]]))
    outputs(model, X / 2)  # The ranges are then too narrow, and so matter.
    model.apply(q.disable_observer)
    path = exported(q.convert(model) if is_converted else model, tmp_path / "m.onnx")
    assert relative_error(import_model(path, X).network.run(X), run(path)) < 0.02
