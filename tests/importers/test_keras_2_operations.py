"""Keras 2's operator layers, in the form that it saves them. Keras 3 cannot write these."""

import json

import h5py
import numpy as np
import pytest
from helpers import normal

import spikewright as sw
from spikewright.importers.any_model import import_model

X = ["x", 0, 0]
ALL = {"start": None, "stop": None, "step": None}


def function(name, first=X, kind="TFOpLambda", **keywords):
    return kind, {"function": name}, [[*first, keywords | {"name": None}]]


def graph_node(op, inputs=1, constants=None, **attributes):
    config = {"node_def": {"op": op, "attr": attributes}, "constants": constants or {}}
    return "TensorFlowOpLayer", config, [[[*X, {}]] * inputs]


def imported(layer, x, folder):
    kind, config, calls = layer
    layers = [
        {"class_name": "InputLayer", "name": "x", "config": {"batch_input_shape": [None, 2, 3]}, "inbound_nodes": []},
        {"class_name": kind, "name": "it", "config": config, "inbound_nodes": calls},
    ]
    model = {"layers": layers, "input_layers": [X], "output_layers": [["it", 0, 0]]}
    with h5py.File(folder / "model.h5", "w") as file:
        file.attrs.update(
            keras_version="2.15.0", model_config=json.dumps({"class_name": "Functional", "config": model})
        )
        file.create_group("model_weights")
    return import_model(folder / "model.h5", x).network


BACKWARDS = {"class_name": "__tuple__", "items": [{"class_name": "__ellipsis__"}, ALL | {"step": -1}]}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (function("__operators__.add", y=X), lambda x: 2 * x),
        (function("math.multiply", y=[1.0, 2.0, 3.0]), lambda x: x * [1, 2, 3]),
        (function("math.subtract", ["_CONSTANT_VALUE", -1, 2.0], y=X), lambda x: 2 - x),
        (function("nn.leaky_relu", alpha=0.1), lambda x: np.maximum(x, 0.1 * x)),
        (function("nn.bias_add", bias=[1.0, 2.0, 3.0], data_format="NHWC"), lambda x: np.add(x, [1, 2, 3])),
        (function("math.reduce_mean", axis=1, keepdims=True), lambda x: x.mean(1, keepdims=True)),
        (function("compat.v1.transpose", perm=[0, 2, 1], conjugate=False), lambda x: x.swapaxes(1, 2)),
        (function("__operators__.getitem", kind="SlicingOpLambda", slice_spec=BACKWARDS), lambda x: x[..., ::-1]),
        (graph_node("Mul", 2), lambda x: x * x),
        (graph_node("Sub", constants={"0": 2.0}), lambda x: 2 - x),
        (graph_node("Mean", constants={"1": [2]}, keep_dims={"b": False}), lambda x: x.mean(2)),
        (graph_node("ConcatV2", 2, {"2": -1}), lambda x: np.concatenate([x, x], -1)),
        (("Activation", {"activation": "hard_sigmoid"}, [[[*X, {}]]]), lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    ],
)
def test_operators_are_followed(layer, expected, tmp_path):
    x = 2 * normal(5, 2, 3)
    assert imported(layer, x, tmp_path).run(x) == pytest.approx(expected(x), abs=1e-6)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (function("linalg.matmul", b=X), r"layer 'it' \(linalg.matmul\)"),
        (function("math.reduce_mean", axis=X), "its axis must be a constant"),
        (function("nn.relu", leak=1), "the argument 'leak'"),
        (graph_node("PyFunc"), r"layer 'it' \(PyFunc\)"),
    ],
)
def test_others_are_named(layer, message, tmp_path):
    with pytest.raises(sw.SpikewrightError, match=message):
        imported(layer, normal(5, 2, 3), tmp_path)
