"""Exports of other frameworks' default neurons, beside their own outputs. `benchmarks/record_nir.py` records them."""

import warnings
from itertools import pairwise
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


def traced(*nodes, batch=(1,)):
    """A chain of three neurons a layer, in the form that NIRTorch writes."""
    named = {"input": nir.Input(np.array([*batch, 3]))} | {str(index): node for index, node in enumerate(nodes)}
    named["output"] = nir.Output(np.array([*batch, 3]))
    return nir.NIRGraph(named, list(pairwise(named)), type_check=False)


ONES = np.ones(3, np.float32)
COPY = nir.Affine(np.eye(3, dtype=np.float32), 0 * ONES)


@pytest.mark.parametrize(
    ("dt", "exporters_dt", "tau"), [(1e-4, 1e-3, 1e-2), (2e-3, 1e-3, 1e-2), (1e-4, 1e-4, 5e-2), (1, 1e-3, 5)]
)
def test_norses_exporter_may_have_another_step_than_the_cells(dt, exporters_dt, tau):
    with pytest.warns(UserWarning, match=f"taken as exported with dt={exporters_dt:g},"):
        network = sw.load(traced(COPY, nir.LI(exporters_dt * tau * ONES, ONES, 0 * ONES)), dt=dt)
    assert network.start().step(ONES) == pytest.approx(dt / tau * ONES, rel=1e-2)


def test_sinabs_may_learn_a_time_constant_below_a_step():
    taus = np.array([0.5, 4, 9], np.float32)
    with pytest.warns(UserWarning, match="drops tau_syn and norm_input"):
        network = sw.load(traced(COPY, nir.LI(taus, ONES, 0 * ONES), batch=()), dt=1)
    assert network.run_sequence([[ONES, 0 * ONES]]).outputs[0, 1] == pytest.approx(np.exp(-1 / taus), abs=1e-3)


def test_what_an_exporter_drops_is_warned_of():
    with pytest.warns(UserWarning, match="drops the neurons' own biases"):
        sw.load(RECORDED / "rockpool-lif.nir", dt=1e-3, reset="soft")
    with pytest.warns(UserWarning, match="drops v_reset"):
        sw.load(traced(COPY, nir.LIF(1e-2 * ONES, ONES, -0.5 * ONES, ONES)), dt=1e-3)
    assert "own biases" in sw.load(RECORDED / "rockpool-lif.nir", dt=1e-3, written_by="rockpool").description


def test_sinabs_sends_dozens_of_spikes_at_once():
    with pytest.warns(UserWarning, match="reset 'hard'.*min_v_mem.*IAFCell"):
        network = sw.load(traced(COPY, nir.IF(ONES, ONES), batch=()), dt=1)
    assert network.start().step([20.5, 41.5, 3.5]).tolist() == [20, 41, 3]


def test_numbered_nodes_in_float32_may_be_made_by_hand():
    leaky = nir.CubaLIF(5e-3 * ONES, 1e-2 * ONES, ONES, 0 * ONES, ONES)
    for nodes in (COPY, leaky), (nir.Linear(COPY.weight), nir.IF(ONES, ONES)):
        assert sw.load(traced(*nodes, batch=()), dt=1e-3).provenance["written_by"] == "nir"


def test_the_warning_names_the_reset_that_matches_snntorchs_reset_to_zero():
    with pytest.warns(UserWarning, match="give the reset 'refractory'"):
        sw.load(RECORDED / "snntorch-zero.nir", dt=1e-4)


def test_a_module_that_the_exporter_left_out_is_named():
    (graph := traced(COPY, COPY)).nodes["1"] = None
    with pytest.raises(sw.SpikewrightError, match="node '1' is None"):
        sw.load(graph, dt=1e-3)
