import models
import nir
import numpy as np
import pytest
import torch
from helpers import convert_roughly, linear, normal, spikewright
from torch import nn

import spikewright as sw
from spikewright.exporters.to_nir import to_nir
from spikewright.hardware.bench import noise_for


def test_tflite_takes_features_in_unlike_units(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 3))
    model[0].running_mean[:], model[0].running_var[:] = torch.tensor([[1000, 40, 0], [500**2, 100, 0.01]])
    np.save(tmp_path / "x.npy", x := normal(200, 3) * [500, 10, 0.1] + [1000, 40, 0])
    sw.convert(model, x).save(tmp_path / "snn")
    printed = spikewright("export", "snn", "--to", "tflite", "--data", "x.npy", "-o", "a.tflite", cwd=tmp_path).stdout
    assert float(printed.split("within ")[1].rstrip("%.\n")) < 8


def run_nir(content, x, folder):
    """NIR's equations by Euler's method, with an edge that closes a cycle taking a step."""
    (folder / "graph.nir").write_bytes(content)
    graph = nir.read(folder / "graph.nir")
    x, state, before, total = x.reshape(len(x), -1)[:, graph.metadata["input_order"]], {}, {}, 0

    def value(name):
        if name not in now:
            node, now[name] = graph.nodes[name], before.get(name, 0)
            sources = [source for source, target in graph.edges if target == name]
            inflow = sum(before.get(source, 0) if source.endswith("_reset") else value(source) for source in sources)
            match node:
                case nir.Affine():
                    now[name] = inflow @ node.weight.T + node.bias
                case nir.Conv1d() | nir.Conv2d():
                    arrays = (torch.tensor(each).double() for each in (inflow, node.weight, node.bias))
                    now[name] = getattr(torch, f"conv{inflow.ndim - 2}d")(
                        *arrays, node.stride.tolist(), node.padding.tolist()
                    ).numpy()
                case nir.CubaLIF():
                    current, potential = state.get(name, (0, 0))
                    current = current + (node.w_in * inflow - current) / node.tau_syn
                    potential = potential + (node.v_leak - potential + node.r * current) / node.tau_mem
                    now[name] = 1.0 * (potential > node.v_threshold)
                    state[name] = current, np.where(now[name], node.v_reset, potential)
                case nir.IF():
                    potential = state.get(name, 0) + node.r * inflow
                    now[name] = 1.0 * (potential > node.v_threshold)
                    state[name] = np.where(now[name], node.v_reset, potential)
                case _:
                    now[name] = inflow.reshape(len(x), -1)
        return now[name]

    for _ in range(graph.metadata["timesteps"]):
        now = {"input": x.reshape(len(x), *graph.nodes["input"].input_type["input"]).astype(float)}
        total = total + value("output")
        before = {name: value(name) for name in graph.nodes}
    return total / graph.metadata["timesteps"]


@pytest.mark.parametrize(("reset", "rate"), [("soft", 0.6), ("hard", 0.5)])
def test_nir_keeps_the_meaning_of_the_reset_and_the_start(reset, rate, tmp_path):
    model = nn.Sequential(linear([[1]]), nn.ReLU(), linear([[1]]))
    snn = convert_roughly(model, np.array([[0.0], [1.0]]), timesteps=100, percentile=100, neuron="binary", reset=reset)
    # The second input fires once only because its potential starts at a half.
    assert run_nir(to_nir(snn), np.array([[0.6], [0.007]]), tmp_path).ravel() == pytest.approx([rate, 0.01], abs=1e-4)


@pytest.mark.parametrize(
    "build",
    [models.residual, models.depthwise, models.norm_after_relu, "heartbeat-thesis", "heartbeat-fast", "heartbeat"],
)
def test_nir_gives_the_engines_logits(build, tmp_path):
    if isinstance(build, str):
        x = noise_for(snn := sw.load(build), 20)
    else:
        model, shape = build()
        if build is models.depthwise:  # A bias before a padded convolution would differ at the borders.
            nn.init.zeros_(model[4].bias)
        snn = convert_roughly(model, x := normal(20, *shape), timesteps=16, neuron="binary")
    expected = snn.run(x).logits
    assert np.median(np.abs(run_nir(to_nir(snn), x, tmp_path) - expected)) < 0.02 * expected.std()


@pytest.mark.parametrize(
    ("build", "neuron", "message"),
    [
        (models.pools, "binary", "'1': it has no max pool"),
        (models.residual, "signed", "no signed"),
    ],
)
def test_what_nir_cannot_say_is_refused(build, neuron, message):
    model, shape = build()
    with pytest.raises(sw.SpikewrightError, match=message):
        to_nir(convert_roughly(model, normal(20, *shape), timesteps=4, neuron=neuron))
