"""Other people's trained models. Conversions calibrate on the first 200 images and score on others."""

import json

import numpy as np
import pytest
from helpers import assert_same_recordings, convert_roughly, spikewright

import spikewright as sw
from spikewright.importers.any_model import import_model

LENET = "snntoolbox/models/lenet5/keras"


def images(data, name):
    file = np.load(data / "models" / ("cifar10_test_1000.npz" if "resnet" in name else "mnist_test.npz"))
    x, y = file["x"], file["y"].ravel()
    if name == "resnet20.onnx":
        return ((x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2), y
    return x if "resnet" in name else (x / 255).reshape((-1, 784) if "mlp" in name else x.shape), y


@pytest.mark.parametrize(
    ("name", "accuracy"),
    [
        *(("resnet20.onnx", 0.904), ("resnet8.h5", 0.870), ("mnist_allconv.h5", 0.9860), ("mnist_cnn.keras", 0.9952)),
        *(("mnist_mlp.onnx", 0.9808), (f"{LENET}/98.96.h5", 0.9896)),
    ],
)
def test_each_imports_to_its_listed_accuracy(data, name, accuracy):
    x, y = images(data, name)
    logits = import_model(data / "models" / name, x).network.run(x)
    assert (logits.argmax(axis=1) == y).mean() == pytest.approx(accuracy, abs=1e-6)


@pytest.mark.parametrize("name", ["mnist_allconv.h5", "mnist_cnn.keras", "mnist_mlp.onnx", f"{LENET}/98.96.h5"])
def test_defaults_keep_the_accuracy_in_64_steps(data, name):
    x, y = images(data, name)
    result = sw.evaluate(sw.convert(data / "models" / name, x[:200]), x[200:4200], y[200:4200])
    assert result.timesteps <= 64
    assert result.confusion.accuracy >= result.ann_confusion.accuracy - 0.005


def test_resnet20_at_8_steps_on_both_engines(data):
    x, y = images(data, "resnet20.onnx")
    snn = convert_roughly(data / "models/resnet20.onnx", x[:200], timesteps=8)
    assert (snn.run(x[200:]).labels == y[200:]).mean() >= 0.8975 - 0.015
    binary = convert_roughly(data / "models/resnet20.onnx", x[:200], timesteps=8, neuron="binary")
    errors = [each.provenance["conversion"]["logit_error"] for each in (snn, binary)]
    assert errors[0] < errors[1] / 2  # In a deep network, taking spikes back is what saves the steps.
    assert_same_recordings(*(snn.run(x[:2], record=True, engine=engine) for engine in ("cpu", "tensor")))


def test_snn_toolboxs_own_example(data, tmp_path):
    done = spikewright("convert", data / "models" / LENET / "config", "--json", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (result["timesteps"], result["samples"]) == (30, 100)
    assert result["accuracy"] >= 0.98
    assert result["ignored"] == ["output.log_vars", "output.plot_vars", "simulation.batch_size"]
    assert "no x_norm.npz" in result["notes"][0]
    assert sw.load(tmp_path / "98.96_spiking.safetensors").timesteps == 30
