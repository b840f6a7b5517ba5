"""Exports of other frameworks' default neurons, beside their own outputs. `benchmarks/record_nir.py` records them."""

import warnings
from pathlib import Path

import nir
import numpy as np
import pytest

import spikewright as sw

RECORDED = Path(__file__).parent / "recorded"
OUTPUTS = dict(np.load(RECORDED / "outputs.npz"))
X = OUTPUTS.pop("x")
WITH_ZERO_RESET = OUTPUTS.pop("snntorch-zero")
STEPS = {"snntorch": 1e-4, "norse": 1e-3, "sinabs": 1, "rockpool": 1e-3}


@pytest.mark.parametrize("is_object", [False, True])
@pytest.mark.parametrize("name", OUTPUTS)
def test_an_export_gives_its_frameworks_outputs(name, is_object):
    writer, path = name.partition("-")[0], RECORDED / f"{name}.nir"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        network = sw.load(nir.read(path, type_check=False) if is_object else path, dt=STEPS[writer])
    assert network.provenance["written_by"] == writer
    assert [writer in str(each.message).lower() for each in caught] == [True] * (writer != "norse")
    assert f"looks like {writer}" in network.description.lower()
    x, expected = X.reshape(*X.shape[:2], *network.input_shape), OUTPUTS[name]
    assert expected.any()
    assert network.run_sequence(x, engine="float").outputs == pytest.approx(expected, abs=1e-5)
    assert np.isclose(network.run_sequence(x).outputs, expected, atol=1e-4).mean() > 0.99


@pytest.mark.parametrize("options", [{"reset": "hard"}, {"written_by": "nir"}])
def test_what_the_user_says_goes_before_what_is_told(options):
    network = sw.load(RECORDED / "snntorch-synaptic.nir", dt=1e-4, **options)
    assert {each.reset for each in network.circuit.layers} == {"hard"}


def test_snntorchs_delayed_reset_to_zero_is_refractory():
    refractory, hard = (sw.load(RECORDED / "snntorch-zero.nir", dt=1e-4, reset=each) for each in ("refractory", "hard"))
    assert np.array_equal(refractory.run_sequence(X).outputs, WITH_ZERO_RESET)
    assert not np.array_equal(hard.run_sequence(X).outputs, WITH_ZERO_RESET)


def test_sinabs_may_be_held_to_one_spike_a_step():
    network = sw.load(RECORDED / "sinabs-iaf.nir", dt=1, written_by="sinabs", spikes_a_step=1)
    assert (len(network.circuit.layers), network.run_sequence(X).outputs.max(), OUTPUTS["sinabs-iaf"].max()) == (
        2,
        1,
        4,
    )


@pytest.mark.parametrize("tau", [1e-3, 2e-3, 5e-3, 2e-2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_graph_made_by_hand_follows_nir(tau, dtype):
    ones = np.ones(3, dtype)
    for node in nir.LIF(tau * ones, tau / 1e-4 * ones, 0 * ones, ones), nir.IF(ones, ones):
        assert sw.load(nir.NIRGraph.from_list(node), dt=1e-4).provenance["written_by"] == "nir"


@pytest.mark.parametrize("is_object", [False, True])
def test_the_papers_recurrent_network_keeps_its_hard_reset(data, is_object):
    path = data / "nir/braille_noDelay_bias_zero.nir"
    network = sw.load(nir.read(path, type_check=False) if is_object else path, dt=1e-4)
    assert [each.reset for each in network.circuit.layers] == ["hard", "hard"]


@pytest.mark.parametrize("name", ["sinabs-iaf", "sinabs-conv", "rockpool-lif"])
def test_narrow_weights_keep_the_bursts(name):
    writer = name.partition("-")[0]
    network = sw.load(RECORDED / f"{name}.nir", dt=STEPS[writer], written_by=writer, weight_bits=8)
    counts = network.run_sequence(X.reshape(*X.shape[:2], *network.input_shape)).logits
    assert np.abs(counts - OUTPUTS[name].sum(1)).sum() < 0.03 * counts.sum()
