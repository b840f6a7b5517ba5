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
    assert (recording.steps == 15 + snn.circuit.delays[snn.circuit.readout.name]).all()
    for population in snn.circuit.populations[:-1]:
        assert recording.spikes[population.name].any()
        assert not recording.spikes[population.name][:, : snn.circuit.delays[population.name]].any()
        mantissas = np.unique(population.threshold) / 64
        assert len(mantissas) <= 8
        assert any((mantissas % 2**e == 0).all() and mantissas.max() / 2**e <= 255 for e in range(8))
        for weights in (projection.kernel.weight / 64 for projection in population.heard):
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
    assert tuned.circuit.neuron.target == "loihi"
    assert relative_error(tuned.run(x).logits, outputs(model, x)) < 0.3


def test_saturation_is_reported():
    model = nn.Sequential(linear([[1], [-1]], [0, 0.001]), nn.ReLU(), linear([[1, 1]]))
    snn = convert_roughly(model, np.linspace(0, 1, 30)[:, None], timesteps=2000, target="loihi", percentile=100)
    assert snn.provenance["saturation"]["1"]["below"] > 0.3
    assert snn.provenance["saturation"]["2"] == {"above": 0, "below": 0}
    longer = replace(snn, circuit=replace(snn.circuit, timesteps=16_000))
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
    assert max(np.abs(p.kernel.weight).max() for each in narrow.circuit.populations for p in each.heard) == 127
    assert relative_error(narrow.run(x).logits, wide.run(x).logits) < 0.05
