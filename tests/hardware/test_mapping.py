import json
from dataclasses import replace
from math import prod
from pathlib import Path

import models
import numpy as np
import pytest
from helpers import convert_roughly, normal, spikewright
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import spikewright as sw
from spikewright.hardware import chip as chip_module
from spikewright.hardware.devices import THESIS_DEVICES
from spikewright.hardware.mapping import partition
from spikewright.network.synapses import by_position, synapse_matrix

LOIHI = sw.hardware.load_chip()
LOIHI_TEXT = (Path(chip_module.__file__).parent / "chips/loihi.toml").read_text()


def on_chip(model, shape, **options):
    return convert_roughly(model, normal(12, *shape), timesteps=4, target="loihi", percentile=99, **options)


def probed_synapses(projection, grid):
    """Which source reaches which target, found by running the kernel on one spike at a time."""
    spikes = np.eye(prod(grid)).reshape(-1, grid[1], grid[2], grid[0]).transpose(0, 3, 1, 2)
    return np.stack([by_position(each) for each in projection.kernel.apply(spikes)], axis=1)


@settings(max_examples=25)
@given(
    st.sampled_from(models.WITHOUT_MAX_POOLS),
    st.sampled_from(["soft", "hard"]),
    st.fixed_dictionaries(
        {
            "compartments": st.integers(16, 300),
            "input_axons": st.integers(500, 900),
            "output_axons": st.integers(200, 900),
            "synapse_bytes": st.integers(5000, 20_000),
            "thresholds": st.integers(4, 8),
        }
    ),
)
def test_no_core_is_over_a_limit_and_every_neuron_has_one(build, reset, limits):
    circuit = on_chip(*build(), reset=reset).circuit
    cores = partition(circuit, replace(LOIHI, limits=replace(LOIHI.limits, cores=10_000, **limits)))
    listeners = {each.name: np.zeros(prod(each.grid)) for each in circuit.populations}
    for population in circuit.populations[::-1]:
        own = [core for core in cores if core.layer == population.name]
        assert [n for core in own for n in range(core.neurons.start, core.neurons.stop)] == list(
            range(prod(population.grid))
        )
        matrices = [(p.source, probed_synapses(p, circuit.grids[p.source])) for p in population.spike_inputs]
        for projection, (_, matrix) in zip(population.spike_inputs, matrices, strict=True):
            assert np.array_equal(synapse_matrix(projection.kernel, circuit.grids[projection.source]).toarray(), matrix)
        for core in own:
            count = core.neurons.stop - core.neurons.start
            resets = count * (reset == "soft" and population is not circuit.readout)
            blocks = [(source, matrix[core.neurons] != 0) for source, matrix in matrices]
            assert count + resets == core.use["compartments"]
            assert sum(block.any(axis=0).sum() for _, block in blocks) + resets == core.use["input_axons"]
            assert listeners[population.name][core.neurons].sum() + resets == core.use["output_axons"]
            assert sum(block.sum() for _, block in blocks) + resets <= core.use["synapse_bytes"]
            assert all(core.use[name] <= limit for name, limit in limits.items())
            for source, block in blocks:
                listeners[source] += block.any(axis=0)


def test_a_wide_layer_is_split_and_a_huge_fan_in_is_named():
    wide = on_chip(nn.Sequential(nn.Linear(4, 2000), nn.ReLU(), nn.Linear(2000, 2)), (4,))
    figures = sw.hardware.estimate(wide).as_dict()
    assert [(core["neurons"], core["binding"]) for core in figures["core_use"][:-1]] == [(500, "compartments")] * 4
    deep = nn.Sequential(
        nn.Conv2d(1, 512, 1), nn.ReLU(), nn.Conv2d(512, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(2, 2)
    )
    with pytest.raises(
        sw.SpikewrightError, match=r"one neuron of layer '3' needs 4,\d+ input axons, and a core has 4,096"
    ):
        sw.hardware.estimate(on_chip(deep, (1, 3, 3)))


def test_more_chips_take_what_one_cannot():
    snn = on_chip(nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 1, 1, 24)), (1, 50, 50))
    with pytest.raises(sw.SpikewrightError, match=r"128 cores run out at layer '1'.*compartments"):
        sw.hardware.estimate(snn)
    assert len(sw.hardware.estimate(snn, chips=2).cores) > 144


def test_signed_neurons_and_max_pools_are_refused():
    model, shape = models.pools()
    for neuron, message in (("signed", "no signed spikes"), ("binary", "layer '1': it has no max pool")):
        with pytest.raises(sw.SpikewrightError, match=message):
            sw.hardware.estimate(convert_roughly(model, normal(12, *shape), timesteps=4, neuron=neuron))


def test_the_thesis_cnn_takes_its_nine_cores_less_the_inputs():
    figures = json.loads(spikewright("hardware", "map", "heartbeat-thesis", "--json").stdout)
    assert [core["layer"] for core in figures["core_use"]] == [
        *np.repeat(["relu1", "relu2", "relu3"], 2),
        "relu4",
        "readout",
    ]
    assert (figures["cores"], figures["run_steps"]) == (8, 68)
    assert 0.798 / 2 < figures["spiking_ms"] < 0.798 * 2
    assert figures["edp_ujs"] == pytest.approx(figures["energy_mj"] * figures["latency_ms"])
    assert "Fitted" in spikewright("hardware", "map", "heartbeat-thesis").stdout


def test_the_estimate_counts_the_engines_operations(mitdb):
    found = sw.hardware.estimate("heartbeat-thesis", mitdb.validation.x[::10])
    counted = sw.evaluate(found.snn, mitdb.validation.x[::10]).costs.total
    assert found.operations["synapse"] == pytest.approx(counted.synops + counted.spikes)  # a reset for each spike
    assert found.operations["active_compartment"] == counted.neuron_updates
    assert sw.hardware.estimate("heartbeat-thesis").counted_energy_mj == pytest.approx(found.counted_energy_mj, rel=0.1)


def test_tables_5_and_6_give_table_7():
    cpu, loihi, stick, tpu = THESIS_DEVICES
    # Printed energy and product, and half the last printed digit of the power and of each of those two.
    table_7 = [
        (34.5, 84.6, 0.05, 0.05),
        (0.42, 3.0, 0.0005, 0.05),
        (1.1, 2.0, 0.005, 0.05),
        (0.134, 0.0274, 0.0005, 5e-4),
    ]
    for device, (energy, product, watts, last) in zip(THESIS_DEVICES, table_7, strict=True):
        low, high = (replace(device, dynamic_w=device.dynamic_w + side * watts) for side in (-1, 1))
        assert low.energy_mj - last <= energy <= high.energy_mj + last
        assert low.edp_ujs - last <= product <= high.edp_ujs + last
    ratios = cpu.edp_ujs / loihi.edp_ujs, loihi.edp_ujs / stick.edp_ujs, loihi.edp_ujs / tpu.edp_ujs
    assert [float(f"{ratio:.2g}") for ratio in ratios] == [28, 1.5, 110]


def test_a_users_own_chip(tmp_path):
    text = LOIHI_TEXT.replace("compartments = 1024", "compartments = 8192").replace('= "loihi"', '= "none"')
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(sw.SpikewrightError, match="binding limit is thresholds"):  # Each channel has its own.
        sw.hardware.estimate("heartbeat-thesis", chip=tmp_path / "mine.toml")
    (tmp_path / "mine.toml").write_text(text.replace("Loihi 1", "Mine").replace("thresholds = 8", "thresholds = 32"))
    figures = sw.hardware.estimate("heartbeat-thesis", chip=tmp_path / "mine.toml").as_dict()
    assert (figures["chip"], figures["run_steps"]) == ("Mine", 64)
    assert max(core["compartments"] for core in figures["core_use"]) > 1024


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cores = 128", "cores = 0", "cores must be a whole number above zero"),
        ("cores = 128", "", "limits lacks 'cores'"),
        ("[35.5, 3.8]", "35.5", "synapse must be"),
        ("x86_mw", "cores = 1\nx86_mw", "host has the unknown key"),
        ("[host]", "[host", "not TOML"),
    ],
)
def test_a_bad_chip_file_is_explained(tmp_path, old, new, message):
    (tmp_path / "chip.toml").write_text(LOIHI_TEXT.replace(old, new))
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.hardware.load_chip(tmp_path / "chip.toml")
