from dataclasses import replace
from pathlib import Path

import models
import numpy as np
import pytest
from helpers import assert_same_recordings, convert_roughly, linear, normal, outputs, relative_error
from torch import nn

import spikewright as sw
from spikewright.network import loihi

STORED = Path(__file__).parent.parent / "stored"


@pytest.mark.parametrize("reset", ["soft", "hard"])
@pytest.mark.parametrize("build", models.WITHOUT_MAX_POOLS)
def test_engines_agree_and_the_numbers_are_the_chips(build, reset):
    model, shape = build()
    snn = convert_roughly(model, normal(40, *shape), timesteps=15, reset=reset, target="loihi")
    x = normal(4, *shape, seed=1)
    recording = snn.run(x, record=True)
    assert_same_recordings(recording, snn.run(x, record=True, engine="tensor"))
    assert np.array_equal(snn.run(x).logits, recording.logits)
    assert (recording.steps == 15 + snn.circuit.schedule[snn.circuit.readout.name].listening.start).all()
    for population in snn.circuit.populations[:-1]:
        assert recording.spikes[population.name].any()
        assert not recording.spikes[population.name][:, : snn.circuit.schedule[population.name].listening.start].any()
        mantissas = np.unique(population.threshold) / 64
        assert len(mantissas) <= 8
        assert any((mantissas % 2**e == 0).all() and mantissas.max() / 2**e <= 255 for e in range(8))
        for weights in (projection.kernel.weight / 64 for projection in population.spike_inputs):
            assert np.isin(weights, np.arange(-256, 255, 2)).all()


def test_the_hard_reset_step_matches_lava_spike_for_spike():
    """The vectors were recorded by benchmarks/record_lava.py, from Lava's bit-accurate LIF and Dense."""
    snn, recorded = sw.load(STORED / "loihi-hard.safetensors"), np.load(STORED / "loihi-hard-lava.npz")
    for engine in ("cpu", "tensor"):
        run = snn.run(recorded["x"], record=True, engine=engine)
        for index, population in enumerate(snn.circuit.populations):
            assert np.array_equal(run.potentials[population.name], recorded[f"v{index}"])
        for index, spikes in enumerate(run.spikes.values()):
            assert np.array_equal(spikes, recorded[f"s{index}"])
            assert 0.02 < spikes.mean() < 0.9
    assert recorded["v0"].min() == -loihi.STATE_LIMIT  # The vectors include clipping.


def test_a_potential_equal_to_the_threshold_does_not_fire():
    model = nn.Sequential(linear([[1]]), nn.ReLU(), linear([[1]]))
    snn = convert_roughly(model, np.array([[0.0], [1.0]]), timesteps=6, percentile=100, target="loihi")
    first, readout = snn.circuit.populations
    exact = replace(first, bias=0 * first.bias + 256, threshold=0 * first.threshold + 512, start=0 * first.start)
    snn = replace(snn, circuit=replace(snn.circuit, populations=(exact, readout)))
    for engine in ("cpu", "tensor"):
        assert snn.run([[0]], record=True, engine=engine).spikes["1"].ravel().tolist() == [0, 0, 1, 0, 1, 0, 1]


def test_default_settings_keep_the_logits_and_survive_saving_and_finetuning(tmp_path):
    model, shape = models.residual()
    x = normal(200, *shape)
    snn = convert_roughly(model, x, target="loihi")
    snn.save(tmp_path / "chip")
    assert relative_error(sw.load(tmp_path / "chip").run(x).logits, outputs(model, x)) < 0.1
    tuned = sw.finetune(convert_roughly(model, x, target="loihi", timesteps=8), x, epochs=1)
    assert tuned.circuit.arithmetic.chip == "loihi"
    assert relative_error(tuned.run(x).logits, outputs(model, x)) < 0.3


def test_saturation_is_reported():
    model = nn.Sequential(linear([[1], [-1]], [0, 0.001]), nn.ReLU(), linear([[1, 1]]))
    snn = convert_roughly(model, np.linspace(0, 1, 30)[:, None], timesteps=2000, target="loihi", percentile=100)
    assert snn.provenance["saturation"]["1"]["below"] > 0.3
    assert snn.provenance["saturation"]["2"] == {"above": 0, "below": 0}
    longer = replace(snn, circuit=replace(snn.circuit, arithmetic=loihi.ARITHMETIC))  # The host no longer drains it.
    with pytest.warns(sw.SpikewrightWarning, match="readout saturates"):
        longer.run(np.ones((1, 1), np.float32))


def test_a_pooled_head_and_outputs_in_unlike_units_keep_their_logits():
    pooled = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    unlike = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2, bias=False))
    unlike[2].weight.data[0] *= 1000
    for model, x in ((pooled, normal(90, 1, 14, 14)), (unlike, normal(200, 8))):
        snn = sw.convert(model, x, timesteps=64, target="loihi")
        assert snn.provenance["conversion"]["logit_error"] < 0.2
        assert sw.convert(snn, x, target="loihi").circuit is snn.circuit


def test_a_narrowing_that_loses_much_is_warned_of():
    model, x = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2)), normal(200, 8)
    model[0].weight.data[:, 0] *= 100  # Beside this input's weights, the others round to nothing.
    x[:, 0] /= 100
    with pytest.warns(sw.SpikewrightWarning, match="narrower numbers"):
        sw.convert(sw.convert(model, x, timesteps=64), x, weight_bits=4)


def test_what_loihi_lacks_is_refused():
    model, shape = models.pools()
    with pytest.raises(sw.SpikewrightError, match="layer '1': it has no max pool"):
        sw.convert(model, normal(20, *shape), target="loihi")
    with pytest.raises(sw.SpikewrightError, match="no signed spikes"):
        sw.convert(model, normal(20, *shape), target="loihi", neuron="signed")
    snn = convert_roughly("heartbeat-fast", normal(20, 1, 100), target="loihi")
    with pytest.raises(sw.SpikewrightError, match="no early exit"):
        snn.run(normal(1, 1, 100), early_exit=True)


@pytest.mark.parametrize("name", ["heartbeat-thesis", "heartbeat-fast"])
def test_the_shipped_models_keep_their_accuracy(data, name):
    snn = sw.load(name)
    splits = sw.ecg.load_splits(data / "mitdb", snn.preprocessing)
    on_chip = sw.convert(name, splits.calibration.x, target="loihi")
    before, after = (sw.evaluate(each, splits.test.x, splits.test.y).confusion for each in (snn, on_chip))
    assert on_chip.timesteps == snn.timesteps
    assert after.accuracy > max(before.accuracy - 0.003, 0.978)
    assert after.macro_f1 > 0.879


@pytest.mark.parametrize("neuron", ["binary", "signed"])
def test_eight_bit_weights(neuron):
    model, shape = models.pools()
    x = normal(60, *shape)
    wide = convert_roughly(model, x, timesteps=32, neuron=neuron)
    narrow = convert_roughly(wide, x, weight_bits=8)
    assert max(np.abs(p.kernel.weight).max() for each in narrow.circuit.populations for p in each.spike_inputs) == 127
    assert relative_error(narrow.run(x).logits, wide.run(x).logits) < 0.05


def test_more_steps_do_not_coarsen_the_readout():
    model = nn.Sequential(nn.Linear(8, 60), nn.ReLU(), nn.Linear(60, 8))
    model[2].bias.data -= 30  # as decibels are
    x, errors = normal(300, 8), []
    for steps in (32, 256, 2048):
        snn = sw.convert(model, x, timesteps=steps, target="loihi", percentile=100)
        errors.append(sw.evaluate(snn, x).output_error)
        assert np.abs(snn.circuit.readout.projections[0].kernel.weight).max() > 15 * loihi.WEIGHT_STEP
    assert errors[2] <= errors[1] < errors[0]
    assert snn.circuit.arithmetic.drains_readout
    assert_same_recordings(*(snn.run(x[:2], record=True, engine=engine) for engine in ("cpu", "tensor")))


@pytest.mark.parametrize("build", models.WITHOUT_MAX_POOLS)
def test_first_spikes_on_loihi_are_those_of_its_own_neuron(build):
    model, shape = build()
    snn, x = convert_roughly(model, normal(60, *shape), code="first-spike", target="loihi"), normal(3, *shape, seed=1)
    recording, circuit = snn.run(x, record=True), snn.circuit
    assert_same_recordings(recording, snn.run(x, record=True, engine="tensor"))
    assert relative_error(recording.logits, outputs(model, x)) < 0.15
    spikes = {name: each.reshape(3, -1, *circuit.grids[name]).astype(float) for name, each in recording.spikes.items()}
    for population in circuit.populations[:-1]:
        assert (spikes[population.name].sum(axis=1) == 1).all()
        assert len(np.unique(population.threshold)) <= 8
        assert not any((p.kernel.weight % 128).any() for p in population.spike_inputs)
        assert np.array_equal(current_based_neurons(circuit, population, x, spikes), spikes[population.name])


def current_based_neurons(circuit, population, x, spikes):
    """Loihi's neuron without decay: u += spikes, v += u, and a spike at v > threshold. Clock spikes do the rest."""
    timing, slope, top = circuit.schedule[population.name], population.threshold[:, None, None], loihi.STATE_LIMIT - 1
    coded = circuit.input.coded(x)
    analogue = sum((p.kernel.apply(coded) for p in population.analogue_inputs), np.zeros((len(x), *population.grid)))
    v = np.floor(analogue / 4096 + 0.5) + population.bias + population.start[:, None, None]
    u, sent = 0 * v, np.zeros_like(spikes[population.name])
    ones = {p: np.ones((1, *circuit.grids[p.source])) for p in population.spike_inputs}
    all_weights = sum(p.kernel.apply(each) for p, each in ones.items())
    for step in range(timing.listening.start, timing.sending.stop):
        pulse = 0
        if step == timing.sending.start:  # Every source has fired once, so a fixed weight leaves only the ramp.
            u, pulse = u - all_weights + slope, top - (population.levels + 1) * slope
        if step == timing.sending[-1]:
            pulse = 2 * loihi.STATE_LIMIT
        v = np.clip(v + u + pulse, -loihi.STATE_LIMIT, loihi.STATE_LIMIT)
        sent[:, step] = (v > top) & ~sent.any(axis=1)
        for p in population.spike_inputs:
            if (then := step - circuit.travel_steps(p.source, population.name)) >= 0:
                u = u + p.kernel.apply(spikes[p.source][:, then])
    return sent


@pytest.mark.parametrize("samples", [0, 60])
def test_a_default_conversion_can_be_estimated_for_loihi(samples):
    model, x = nn.Sequential(nn.Linear(6, 30), nn.ReLU(), nn.Linear(30, 20), nn.ReLU(), nn.Linear(20, 4)), normal(60, 6)
    found = sw.hardware.estimate(sw.convert(model, x), x if samples else None)
    synapses = sum(int(counts.sum()) for counts in found.snn.circuit.fan_outs.values())
    assert (found.snn.code, found.snn.circuit.arithmetic.chip) == ("first-spike", "loihi")
    assert (found.operations["spike"], found.operations["synapse"]) == (50, synapses + 2 * 50)


def test_a_finetuned_networks_headroom_takes_none_of_the_chips_few_levels():
    model = nn.Sequential(nn.Linear(50, 60), nn.ReLU(), nn.Linear(60, 30), nn.ReLU(), nn.Linear(30, 4))
    snn = replace(sw.convert(model, x := normal(600, 50)), is_finetuned=True)
    assert snn.provenance["conversion"]["headroom"] > 2
    assert sw.evaluate(sw.hardware.estimate(snn, x).snn, normal(200, 50, seed=1)).output_error < 0.1


def test_the_radix_code_is_refused():
    with pytest.raises(sw.SpikewrightError, match="cannot double"):
        sw.convert(linear([[1]]), normal(9, 1), code="radix", target="loihi")
