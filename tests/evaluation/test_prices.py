import json
from dataclasses import astuple, replace

import numpy as np
import pytest
import torch
from helpers import convert_roughly, linear, normal, spikewright
from torch import nn

import spikewright as sw
from spikewright.evaluation.prices import load_prices
from spikewright.evaluation.tally import run_counting
from spikewright.importers.any_model import Imported
from spikewright.network.circuit import Circuit
from spikewright.network.codes import FirstSpikeCode, RadixCode, RateCode
from spikewright.network.float_network import Network, Node
from spikewright.network.kernel import Kernel
from spikewright.network.layers import (
    Activation,
    Conv,
    ConvTranspose,
    Dense,
    InputPart,
    Multiply,
    Outputs,
    Reshape,
    Window,
)
from spikewright.network.neurons import IntegrateAndFire, ListenThenFire
from spikewright.network.populations import NEVER, InputCoding, Population, Projection

FLAT = "[arithmetic]\nfloat_add = 1\nfloat_multiply = 9\ninteger_add = 1\ninteger_multiply = 2\n"
X = [[7, 0, 2]]


def on_paper(code):
    """Three neurons whose levels are their inputs, and two readouts with weights (3, -2, 0) and (1, 1, 1)."""
    ones, weight = np.ones(3, np.int32), [[3, -2, 0], [1, 1, 1]]
    is_rate = isinstance(code, RateCode)
    coding = InputCoding((3,), np.arange(3).reshape(3, 1, 1), np.zeros(3), np.ones(3))
    passing = Projection("input", Kernel.diagonal(np.full(3, 4096, np.int16), (1, 1)))
    threshold, levels = (8 * ones, 1) if is_rate else (ones, 7)
    hidden = Population("n", (passing,), 0 * ones[:, None, None], threshold, 0 * ones, np.ones(3), False, 0, levels)
    summing = Projection("n", Kernel(np.array(weight, np.int16)[:, :, None, None], (1, 1)))
    readout = Population("out", (summing,), 0 * ones[:2, None, None], ones[:2] * NEVER, 0 * ones[:2], np.ones(2))
    model = nn.Sequential(linear(np.eye(3).tolist()), nn.ReLU(), linear(weight))
    neuron = IntegrateAndFire() if is_rate else ListenThenFire()
    circuit = Circuit(coding, (hidden, readout), np.arange(2), neuron, code)
    return sw.SpikingNetwork(circuit, convert_roughly(model, normal(20, 3), timesteps=2).float_network)


@pytest.mark.parametrize(
    ("code", "steps", "spikes"), [(RateCode(8), 8, (7, 2)), (FirstSpikeCode(), 7, (1, 1)), (RadixCode(), 4, (2, 1))]
)
def test_neurobench_counts_on_paper(code, steps, spikes):
    """The first neuron's spikes cross two non-zero weights, and the third's one."""
    costs = sw.evaluate(on_paper(code), 5 * X).costs
    expected = 3 + 6 * steps, 2, 2 * spikes[0] + spikes[1], 1 - sum(spikes) / (3 * steps), 1 / 9
    assert astuple(costs.neurobench) == pytest.approx(expected)
    assert astuple(costs.ann_neurobench) == pytest.approx((9 + 6, 2 + 3, 0, 1 / 3, 7 / 15))


def test_neurobench_counts_leave_out_padding():
    convolution = nn.Conv1d(1, 1, 3, padding=1, bias=False)
    convolution.weight.data = torch.tensor([[[0.0, 1, 1]]])
    x = np.float32([[[1, 0, 1]], [[1, 1, 1]]])
    costs = sw.evaluate(convert_roughly(convolution, x, timesteps=2), x).costs
    assert costs.ann_multiplies == 9
    assert astuple(costs.ann_neurobench)[:2] == astuple(costs.neurobench)[:2] == (7, (3 + 5) / 2)


def test_transposed_convolutions_and_gates_are_priced():
    """Three inputs, one of them zero, each reach two outputs. The six outputs are then squared."""
    convolution = Conv(np.ones((1, 1, 2), np.float32), np.zeros(1, np.float32), Window((2,), (1,), (1,), (1,), (1,)))
    nodes = Node("up", ConvTranspose(convolution, (2,)), ("input",)), Node("gate", Multiply(), ("up", "up"))
    network, costs = Network((1, 3), nodes), sw.evaluate(on_paper(RadixCode()), X).costs
    tally = replace(costs.tally, nonzero=run_counting(network, np.float32([X]))[1])
    papers = replace(costs, network=network, tally=tally).energies["papers"]
    assert (papers.ann_energy_nj, papers.ann_sparse_energy_nj) == pytest.approx((12 * 0.0046, 10 * 0.0046))


def test_a_network_with_gates_upsampling_and_several_inputs_and_outputs(monkeypatch):
    def dense(outputs, inputs):
        return Dense(normal(outputs, inputs, seed=outputs), np.zeros(outputs, np.float32))

    spreading = Conv(normal(1, 1, 2), np.zeros(1, np.float32), Window((2,), (1,), (1,), (1,), (1,)))
    nodes = (
        ("a", InputPart("a", 0, (4,)), "input"),
        ("b", InputPart("b", 4, (2,)), "input"),
        ("value", dense(5, 4), "a"),
        ("sum", dense(5, 2), "b"),
        ("share", Activation("sigmoid"), "sum"),
        ("gate", Multiply(), "value", "share"),
        ("scores", dense(3, 5), "gate"),
        ("row", Reshape((1, 5)), "gate"),
        ("wide", ConvTranspose(spreading, (2,)), "row"),
        ("both", Outputs(("scores", "wide")), "scores", "wide"),
    )
    network = Network((6,), tuple(Node(name, layer, tuple(inputs)) for name, layer, *inputs in nodes))
    monkeypatch.setattr("spikewright.conversion.samples.import_model", lambda model, x: Imported(model))
    x = normal(100, 6)
    snn, y = convert_roughly(network, x, code="radix"), network.run(x)[:, :3].argmax(axis=1)
    result, run = sw.evaluate(snn, x, y), snn.run(x)
    costs = result.costs
    assert (result.ann_confusion.accuracy, result.confusion.counts.shape) == (1, (3, 3))
    assert result.labels.tolist() == run.labels.tolist()
    assert costs.neurobench.effective_acs == pytest.approx(run.synops.mean())
    assert costs.neurobench.effective_macs + 5 == pytest.approx(costs.total.multiplies, abs=0.2)
    assert costs.total.energy_nj == pytest.approx(replace(costs.total, energy_nj=np.nan).energy_nj)
    assert 1000 * costs.ann_energy_nj == pytest.approx((20 + 10 + 5 + 15 + 10) * 4.6)
    assert "Spiking recall" in sw.report.network_page(snn, x, y, result=result)
    assert "Outputs against" in sw.report.network_page(snn, x)


def test_energy_at_each_set_of_prices_on_paper():
    """In the radix code: 3 multiplies, 3 spikes, 5 synaptic operations, and 12 and 8 updates."""
    energies = sw.evaluate(on_paper(RadixCode()), X).costs.energies

    def picojoules(name):
        return pytest.approx(1000 * np.array(astuple(energies[name])))

    def add(bits):
        return 0.03 + 0.07 * (bits - 8) / 24 if bits >= 8 else 0.03 * bits / 8

    assert picojoules("papers") == [3 * 4.6 + 25 * 0.9, 15 * 4.6, 5 * 4.6, 15 * 4.6, 5 * 4.6]
    # 4,096 takes 14 bits with a sign, an input 16 and their product 28. The potentials reach 32,768 and 5 * 7.
    multiply = 0.2 + 2.9 * (14 * 16 - 64) / (1024 - 64)
    spiking = 3 * (multiply + add(28)) + 12 * add(17) + (5 + 8) * add(7)
    # The INT8 sums reach 127 * 255 and 3 * 127 * 255.
    first, second = 0.2 + add(16), 0.2 + add(18)
    integer = [spiking, 15 * 4.6, 5 * 4.6, 9 * first + 6 * second, 2 * first + 3 * second]
    assert picojoules("integer") == integer
    # Two reads a multiply, three accesses a synaptic operation, two an update and two a spike; and five drives.
    accesses = np.array([2 * 3 + 3 * 5 + 2 * 20 + 2 * 3 + 5, *2 * [2 * 15 + 2 * 5, 2 * 5 + 2 * 5]])
    assert 1000 * np.array(astuple(energies["memory"])) == pytest.approx(integer + 13.2 * accesses, rel=3e-4)
    assert load_prices("memory").memory_access(8 << 20) == pytest.approx(104.6, abs=0.1)


def test_integer_prices_follow_the_width():
    prices = load_prices("integer")
    assert [prices.add(bits) for bits in (4, 8, 20, 32, 64)] == pytest.approx([0.015, 0.03, 0.065, 0.1, 0.2])
    assert [prices.multiply(*bits) for bits in ((4, 8), (8, 8), (32, 32))] == pytest.approx([0.1, 0.2, 3.1])


def test_a_users_prices_apply_to_every_figure(tmp_path):
    (tmp_path / "mine.toml").write_text("\ufeff" + FLAT, "utf-8", newline="\r\n")
    figures = sw.evaluate(on_paper(RadixCode()), X, prices=tmp_path / "mine.toml").as_dict()
    assert [1000 * figures[f"{each}energy_nj"] for each in ("", "ann_", "int8_")] == pytest.approx([34, 150, 45])
    assert [1000 * each["energy_nj"] for each in figures["layers"].values()] == pytest.approx([21, 13])
    assert list(figures["energies"]) == ["papers", "integer", "memory", str(tmp_path / "mine.toml")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lacks arithmetic"),
        ("add: 1", "not TOML"),
        ("arithmetic = 1", "must be a table"),
        (FLAT + "[memroy]", "unknown key 'memroy'"),
        (FLAT + "[memory]\naccess = 1", r"\[memory\] lacks per_bit_held"),
        *((FLAT.replace("9", bad), "float_multiply must be a number") for bad in ("-1", "nan", "inf", "true", "'9'")),
        *((FLAT.replace("2", bad), "must list widths") for bad in ("{}", "{ int8 = 1 }", "{ 0 = 1 }")),
        (FLAT.replace("2", "{ 8 = [1] }"), "integer_multiply at 8 bits"),
    ],
)
def test_a_bad_price_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "bad.toml").write_text(content)
    with pytest.raises(sw.SpikewrightError, match=f"bad.toml: .*{message}"):
        load_prices(tmp_path / "bad.toml")


def test_the_command_says_where_spikes_lose(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((20, 1, 187), np.float32))
    command = "evaluate", "heartbeat-thesis", tmp_path / "x.npy"
    text = spikewright(*command).stdout
    assert "At the prices 'memory', spikes lose to all the others." in text
    assert "Effective ACs" in text
    figures = json.loads(spikewright(*command, "--prices", "integer", "--json").stdout)
    assert figures["energy_nj"] == figures["energies"]["integer"]["energy_nj"] > figures["int8_energy_nj"]
    refused = spikewright(*command, "--prices", "integers")
    assert (refused.returncode, "papers, integer, memory or a TOML file" in refused.stderr) == (1, True)
