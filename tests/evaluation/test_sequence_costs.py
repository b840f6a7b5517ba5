"""Costs, the chip's estimate, the report and the commands, for networks that live in time."""

import json
from dataclasses import replace
from itertools import pairwise

import nir
import numpy as np
import pytest
import torch
from helpers import spikewright
from sequences import chain, dense, number, random_circuit, random_frames

import spikewright as sw
from spikewright.conversion.sequence import from_float
from spikewright.network.sequence import NeuronLayer

LOIHI = sw.hardware.load_chip()


def counted_by_hand():
    """One input drives two neurons, of which one fires at each input. That one has three synapses to the readout."""
    hidden = NeuronLayer("hidden", (dense("input", [[2], [-1]]),), number(1), potential_leak=number(0.25))
    readout = NeuronLayer("out", (dense("hidden", [[1, 1], [2, 0], [3, 1]]),), None, potential_leak=number(0.3))
    return from_float(chain(hidden, readout)), np.array([[1, 0, 1, 0, 2.5]])


def recurrent(neurons=40, delay=1):
    rng = np.random.default_rng(0)
    loop = dense("hidden", rng.normal(size=(neurons, neurons)) / neurons, delay)
    hidden = NeuronLayer("hidden", (dense("input", rng.normal(size=(neurons, 6))), loop), number(1), number(0.1))
    readout = NeuronLayer("out", (dense("hidden", rng.normal(size=(3, neurons)) / 3),), number(1), number(0.1))
    return from_float(chain(hidden, readout, inputs=6)), (rng.random((20, 30, 6)) < 0.3).astype(np.uint8)


def test_operations_counted_by_hand():
    costs = sw.evaluate(*counted_by_hand()).costs
    hidden, out = costs.layers.values()
    # A leak of a quarter is a shift and an addition; one of 0.3 is a multiplication.
    assert (hidden.spikes, hidden.synops, hidden.multiplies, hidden.neuron_updates) == (3, 4, 2, 2 * 2 * 5)
    assert (out.spikes, out.synops, out.multiplies, out.neuron_updates) == (0, 9, 3 * 5, 3 * 5)
    neurons = 35 * 0.9 + 15 * 4.6
    assert costs.total.energy_nj == pytest.approx((13 * 0.9 + 2 * 4.6 + neurons) / 1000)
    assert costs.ann_energy_nj == pytest.approx((5 * (2 + 6) * 4.6 + neurons) / 1000)
    assert costs.energies["papers"].ann_sparse_energy_nj == pytest.approx((15 * 4.6 + neurons) / 1000)


def test_pools_and_delays_do_not_add_to_the_float_networks_multiplies():
    weights, ones, two = np.random.default_rng(0).normal(size=(5, 18)), np.ones(5), np.array([2, 2])
    nodes = {"input": nir.Input(np.array([2, 6, 6])), "pool": nir.SumPool2d(two, two, 0 * two)}
    nodes |= {"flat": nir.Flatten(np.array([2, 3, 3]), 0), "dense": nir.Linear(weights)}
    nodes |= {"delay": nir.Delay(np.arange(5.0)), "neurons": nir.IF(ones, ones), "output": nir.Output(np.array([5]))}
    snn = sw.load(nir.NIRGraph(nodes, list(pairwise(nodes)), type_check=False), dt=1)
    costs = sw.evaluate(snn, np.ones((1, 7, 2, 6, 6))).costs
    assert costs.ann_multiplies == 7 * weights.size
    assert costs.energies["papers"].ann_sparse_energy_nj <= costs.ann_energy_nj


def test_a_loader_and_threads_give_the_same_evaluation():
    snn, x = recurrent()
    y = snn.run_sequence(x).labels
    y[:5] = (y[:5] + 1) % 3
    whole = sw.evaluate(snn, x, y, threads=1)
    loader = torch.utils.data.DataLoader(list(zip(x, y, strict=True)), 3)
    assert sw.evaluate(snn, loader, threads=2).as_dict() == whole.as_dict()
    assert sw.evaluate(snn, list(loader)).as_dict() == whole.as_dict()
    assert (whole.confusion.accuracy, whole.agreement) == (0.75, 1)
    assert whole.costs.total.synops == snn.run_sequence(x).synops.mean()


def test_a_loop_gets_an_output_axon_for_each_core_that_hears_it():
    snn, x = recurrent(200)
    chip = replace(LOIHI, limits=replace(LOIHI.limits, output_axons=300, compartments=64))
    found = sw.hardware.estimate(snn, x, chip=chip)
    hidden = [core for core in found.cores if core.layer == "hidden"]
    listeners = np.zeros(200, int)
    for source, neurons, _ in (axons for core in found.cores for axons in core.axons):
        listeners[neurons] += source == "hidden"
    assert listeners.max() > 2
    assert (np.concatenate([core.messages for core in hidden]) >= listeners).all()
    assert all(core.use["output_axons"] <= 300 for core in hidden)
    assert found.operations["synapse"] == pytest.approx(found.snn.run_sequence(x).synops.mean(), rel=0.05)
    assert (found.as_dict()["run_steps"], found.operations["input_multiply"]) == (32, 0)
    assert len(np.unique(found.snn.float_circuit.layers[0].connections[0].kernel.weight)) <= 255


def test_what_loihi_cannot_run_is_named():
    snn, x = recurrent(delay=9)
    with pytest.raises(sw.SpikewrightError, match="longest delay"):
        sw.hardware.estimate(snn, x)
    with pytest.raises(sw.SpikewrightError, match="typical sequences"):
        sw.hardware.estimate(snn)
    first = NeuronLayer("a", (dense("input", [[1]]), dense("b", [[1]], 1)), number(1))
    second = NeuronLayer("b", (dense("a", [[1]]),), number(1))
    for layers, message in [
        ((first, second), "loop through more"),
        ((replace(first, threshold=None), second), "only spikes"),
    ]:
        with pytest.raises(sw.SpikewrightError, match=message):
            sw.hardware.estimate(from_float(chain(*layers)), np.ones((1, 5, 1)))


def test_the_commands(tmp_path):
    snn, x = recurrent()
    model, data = tmp_path / "m.safetensors", tmp_path / "d.npz"
    snn.save(model)
    np.savez(data, x=x, y=snn.run_sequence(x).labels)
    report = spikewright("report", model, data, "-o", tmp_path / "page.html", "--json")
    assert json.loads(report.stdout)["accuracy"] == 1
    assert "takes 2 of 128 cores" in spikewright("hardware", "map", model, data).stdout
    assert "RAM:" in spikewright("export", model, "--to", "c", "-o", tmp_path / "c", "--data", data).stdout
    (tmp_path / "d.csv").write_text("1,2,3,4,5,6\n" * 3)
    assert "(samples, steps, *frame)" in spikewright("evaluate", model, tmp_path / "d.csv").stderr


def test_a_page_without_labels():
    snn = from_float(random_circuit(4))
    page = sw.report.network_page(snn, random_frames(snn.circuit, 4))
    assert "first sample&#39;s spikes" in page


def test_time_as_the_first_axis_is_named():
    snn = from_float(random_circuit(4))
    x = random_frames(snn.circuit, 4)
    with pytest.raises(sw.SpikewrightError, match="if time is its first axis"):
        sw.evaluate(snn, x.swapaxes(0, 1), np.zeros(len(x), int))
