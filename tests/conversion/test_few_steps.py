import models
import numpy as np
import pytest
from event_helpers import random_events, recomputed, untrained
from helpers import convert_roughly, linear, normal, outputs, relative_error
from torch import nn

import spikewright as sw
from spikewright.conversion.diagnosis import where_error_enters
from spikewright.training.circuit_model import CircuitModel
from spikewright.training.trainable_graph import TrainableGraphNetwork


def test_each_means_of_saving_steps_lowers_the_error(problem):
    model, x, _, test, _ = problem

    def error(timesteps=4, **options):
        return relative_error(
            convert_roughly(model, x, timesteps=timesteps, **options).run(test).logits, outputs(model, test)
        )

    plain = error(neuron="binary", percentile=100)
    assert error(neuron="binary", calibrate="none") < plain
    for correction in ("gain", "bias", "potential"):
        assert error(neuron="binary", percentile=100, calibrate=correction) < plain


@pytest.mark.parametrize("neuron", ["binary", "signed"])
@pytest.mark.parametrize("build", models.ALL)
def test_training_sees_the_spikes_that_the_engine_runs(build, neuron):
    model, shape = build()
    x = normal(30, *shape)
    snn = convert_roughly(model, x, timesteps=6, neuron=neuron, calibrate="potential")
    found, expected = CircuitModel(snn.circuit)(x).detach().numpy(), snn.run(x).logits.reshape(30, -1)
    assert np.median(np.abs(found - expected)) < 1e-4 * np.abs(expected).max()


def test_finetuning_gains_accuracy_and_the_penalty_saves_spikes(problem, tmp_path):
    model, x, y, test, truth = problem
    snn = convert_roughly(model, x, timesteps=2, neuron="binary")
    logits = snn.run(test).logits
    tuned, frugal = (
        sw.finetune(snn, x, y, epochs=5, spike_penalty=penalty, learning_rate=0.02) for penalty in (0, 0.5)
    )
    assert (tuned.run(test).labels == truth).mean() > (snn.run(test).labels == truth).mean() + 0.02
    assert frugal.run(test).synops.mean() < 0.8 * tuned.run(test).synops.mean()
    assert np.array_equal(snn.run(test).logits, logits)
    tuned.save(tmp_path / "tuned")
    assert np.array_equal(sw.load(tmp_path / "tuned").run(test).logits, tuned.run(test, engine="tensor").logits)


def test_finetuning_without_labels_nears_the_float_outputs_and_adds_no_synapse():
    model, shape = models.residual()
    x = normal(400, *shape)
    snn = convert_roughly(model, x, timesteps=2, neuron="binary", percentile=100)
    tuned = sw.finetune(snn, x, epochs=3)
    errors = [relative_error(each.run(x).logits, outputs(model, x)) for each in (snn, tuned)]
    assert errors[1] < 0.8 * errors[0]
    assert all((counts <= snn.circuit.fan_outs[name]).all() for name, counts in tuned.circuit.fan_outs.items())


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_same_call_finetunes_an_event_graph(preset):
    from spikewright.engine.events.batch import build_graphs

    model, clips = untrained(preset)[1], [random_events(40, seed) for seed in range(64)]
    labels = np.arange(64) % 2
    for clip, label in zip(clips, labels, strict=True):
        clip["p"] = label
    resumed = TrainableGraphNetwork.resuming(model.network)(
        build_graphs(clips, model.network.rule, model.network.pool_sizes)
    )
    assert np.median(np.abs(resumed.detach().numpy() - recomputed(model, clips))) < 1e-3
    tuned = sw.finetune(model, clips, labels, epochs=25, distillation=0.1, learning_rate=0.05)
    assert (
        (recomputed(model, clips).argmax(1) == labels).mean()
        < 0.8
        < (recomputed(tuned, clips).argmax(1) == labels).mean()
    )


@pytest.mark.parametrize("loss", [0.002, 0.03])
def test_early_exit_keeps_to_its_stated_loss_on_both_engines(problem, loss):
    model, x, *_ = problem
    snn, test = sw.convert(model, x, timesteps=40, exit_loss=loss), normal(5000, 10, seed=5)
    full, early = snn.run(test, record=True), snn.run(test, early_exit=True)
    assert (early.labels != full.labels).mean() < 1.5 * loss + 0.001
    assert early.steps.mean() < 0.6 * 40
    assert early.synops.mean() < 0.6 * full.synops.mean()
    assert np.array_equal(early.logits, full.logits_by_step[np.arange(5000), early.steps - 1])
    reference = snn.run(test[:300], early_exit=True, engine="tensor")
    assert np.array_equal(reference.logits, early.logits[:300])
    assert np.array_equal(reference.counts, early.counts[:300])
    assert sw.evaluate(snn, test, early_exit=True).costs.total.neuron_updates == pytest.approx(148 * early.steps.mean())


def test_the_diagnosis_reports_dead_and_saturated_channels_and_where_error_enters():
    layers = [linear([[1], [1], [1], [1]], [0, 0, 0, -100]), nn.ReLU(), linear([[1, 0, 0, 0]], [-0.9]), nn.ReLU()]
    x = np.linspace(0, 1, 600, dtype=np.float32)[:, None]
    snn = convert_roughly(nn.Sequential(*layers, linear([[1]])), x, timesteps=8, percentile=100)
    first, second = sw.diagnose(snn, x).values()
    assert (first.dead, second.dead) == (0.25, 0)
    assert first.correlation > 0.99 > second.correlation
    assert first.saturated == pytest.approx(0.75 / 16, abs=0.005)
    assert where_error_enters(sw.diagnose(snn, x)) == "3"
    assert sw.diagnose(snn, 4 + x)["1"].saturated == 0.75


def test_heartbeat_fast_meets_its_figures(data):
    snn = sw.load("heartbeat-fast")
    test = sw.ecg.load_splits(data / "mitdb", snn.preprocessing).test
    result = sw.evaluate(snn, test.x, test.y)
    assert (snn.timesteps, snn.circuit.neuron.kind) == (4, "binary")
    assert result.confusion.accuracy >= 0.99
    assert result.confusion.macro_f1 >= 0.945
    assert result.costs.total.energy_nj <= 47.7
