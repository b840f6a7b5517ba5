import numpy as np
import pytest
import torch
from sequences import chain, dense, number, random_circuit, random_frames
from typer.testing import CliRunner

import spikewright as sw
from spikewright.cli.main import app
from spikewright.conversion.sequence import from_float
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Kernel
from spikewright.network.sequence import Connection, NeuronLayer
from spikewright.training.sequence_model import SequenceModel


def outputs_and_gradients(circuit, x, is_compiled):
    model, x = SequenceModel(circuit), torch.tensor(x, requires_grad=True)
    model.is_compiled = is_compiled
    outputs = model(x)
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    ((outputs * weights).sum() + model.spike_cost / 100).backward()
    return outputs.detach().numpy(), [each.grad for each in (x, *model.parameters()) if each.requires_grad]


@pytest.mark.parametrize("seed", range(24))
def test_any_circuit_runs_as_in_float_and_gets_plain_autograds_gradients(seed):
    circuit = random_circuit(seed)
    x = random_frames(circuit, seed, samples=2, steps=12)
    (outputs, gradients), (plain_outputs, plain_gradients) = (outputs_and_gradients(circuit, x, c) for c in (1, 0))
    expected = from_float(circuit).run_sequence(x, engine="float").outputs
    np.testing.assert_allclose(outputs, expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(plain_outputs, expected, rtol=1e-4, atol=1e-4)
    assert any(each.any() for each in plain_gradients)
    for found, plain in zip(gradients, plain_gradients, strict=True):
        torch.testing.assert_close(found, plain, rtol=1e-3, atol=1e-5 * float(plain.abs().max()))


@pytest.mark.parametrize("steps", [2, 9])
def test_delayed_and_looped_weights_get_the_true_gradient(steps):
    """Integrators are smooth, so a finite difference checks the delays, which both kinds of pass share."""
    rng = np.random.default_rng(0)

    def layer(name, *heard):
        connections = tuple(dense(source, rng.normal(0, 0.3, (3, 3)), delay) for source, delay in heard)
        return NeuronLayer(name, connections, None, number(0.3), number(0.6), bias=number(0.1))

    model = SequenceModel(chain(layer("a", (INPUT, 0), (INPUT, 3), ("a", 2)), layer("b", ("a", 1), ("a", 4)), inputs=3))
    x = torch.tensor(rng.normal(size=(2, steps, 3)))
    model(x).square().sum().backward()
    for parameter in model.parameters():
        direction, losses = torch.tensor(rng.normal(size=parameter.shape)).float(), []
        with torch.no_grad():
            for move in (0.01, -0.02, 0.01):
                parameter += move * direction
                losses.append(float(model(x).square().sum()))
        assert (losses[0] - losses[1]) / 0.02 == pytest.approx(float((parameter.grad * direction).sum()), 0.01, 0.005)


@pytest.mark.parametrize(("is_strict", "spike"), [(True, 0), (False, 1)])
def test_a_spike_at_the_threshold_and_its_slope(is_strict, spike):
    model = SequenceModel(chain(NeuronLayer("a", (dense(INPUT, [[1]]),), number(2), is_strict=is_strict)))
    x = torch.tensor([[[2.0]], [[1.0]], [[5.0]]], requires_grad=True)
    outputs = model(x)
    outputs.sum().backward()
    assert outputs.ravel().tolist() == [spike, 0, 1]
    assert x.grad.ravel().tolist() == pytest.approx([1 / 2, 1 / 8, 1 / 32])


def order_task(count, seed):
    """Two bursts on noisy lines, at any time; the class is which came first. Counting spikes cannot tell."""
    rng = np.random.default_rng(seed)
    x, y, starts = rng.random((count, 24, 4)) < 0.03, rng.integers(2, size=count), rng.integers(10, size=count)
    for sample, label, start in zip(x, y, starts, strict=True):
        sample[start : start + 3, label] = sample[start + 5 : start + 8, 1 - label] = True
    return x, y, starts


@pytest.mark.parametrize("options", [{}, {"recurrent": True}, {"delays": (0, 4), "leaks": (1,)}])
def test_a_fresh_network_learns_the_order_of_events(options):
    fresh, (x, y, _), (test_x, test_y, _) = (
        sw.fresh_network(4, 24, 2, **options),
        order_task(256, 0),
        order_task(200, 1),
    )
    assert (fresh.run_sequence(test_x).labels == test_y).mean() < 0.8
    assert (sw.finetune(fresh, x, y, 10).run_sequence(test_x).labels == test_y).mean() > 0.9


def test_labels_of_single_steps_and_values_are_learned():
    fresh, (x, y, starts) = sw.fresh_network(4, 24, 2), order_task(256, 0)
    labels, answers = np.full(x.shape[:2], -1), (np.arange(len(x)), starts + 9)
    labels[answers] = y
    assert (sw.finetune(fresh, x, labels, 6).run_sequence(x).outputs[answers].argmax(1) == y).mean() > 0.95
    wanted = np.roll(x[..., :2], 1, axis=1) * 1.0
    assert np.square(sw.finetune(fresh, x, wanted, 8).run_sequence(x).outputs - wanted).mean() < 0.5 * wanted.var()


def test_a_spiking_readout_learns_and_the_networks_form_stays():
    rng, (x, y, _) = np.random.default_rng(0), order_task(256, 0)
    weight = rng.normal(0, 0.6, (24, 4)) * (rng.random((24, 4)) < 0.7)
    hidden = NeuronLayer("a", (dense(INPUT, weight),), number(1), number(0.125), reset="soft", reset_value=number(1))
    readout = NeuronLayer("b", (dense("a", np.zeros((2, 24))),), number(1), number(0.25))
    snn = from_float(chain(hidden, readout, inputs=4), weight_bits=8, class_names=("early", "late"))
    tuned = sw.finetune(snn, x, y, 10)
    assert (tuned.run_sequence(x).labels == y).mean() > 0.9
    layer = tuned.float_circuit.layers[0]
    assert ((layer.connections[0].kernel.weight[..., 0, 0] == 0) == (weight == 0)).all()
    assert not layer.bias.any()
    assert (tuned.weight_bits, tuned.class_names, layer.reset) == (8, ("early", "late"), "soft")


def test_one_to_one_connections_stay():
    rng, (x, y, _) = np.random.default_rng(0), order_task(32, 0)
    late_reset = Connection("a", Kernel.diagonal(np.full(2, -1.0), (1, 1)), 1)
    layer = NeuronLayer("a", (dense(INPUT, rng.random((2, 4))), late_reset), number(1), reset="soft")
    heard, reset = sw.finetune(from_float(chain(layer, inputs=4)), x, y, 1).float_circuit.connections
    assert np.abs(heard.kernel.weight - layer.connections[0].kernel.weight).max() > 0.01
    assert (reset.kernel.weight == -1).all()


@pytest.mark.parametrize("by_step", [False, True])
def test_the_command_trains_on_sequences(tmp_path, by_step):
    (x, y, _), paths = order_task(64, 0), [str(tmp_path / name) for name in ("fresh", "data.npz", "trained")]
    sw.fresh_network(4, 24, 2, delays=(0, 5)).save(paths[0])
    np.savez(paths[1], x=x, y=np.where(np.arange(24) > 5, y[:, None], -1) if by_step else y)
    done = CliRunner().invoke(app, ["finetune", *paths[:2], "-o", paths[2], "--learning-rate", "0.1"])
    assert done.exit_code == 0
    assert ("Accuracy" in done.stdout) != by_step
    assert (sw.load(paths[2]).run_sequence(x).labels == y).mean() > 0.85


def test_without_labels_the_penalty_saves_spikes_and_keeps_the_answers():
    x, y, _ = order_task(256, 0)
    trained = sw.finetune(sw.fresh_network(4, 24, 2), x, y, 6, spike_penalty=0)
    thrifty = sw.finetune(trained, x, None, 4, spike_penalty=1, learning_rate=0.005)
    before, after = (each.run_sequence(x, record=True) for each in (trained, thrifty))
    assert after.spikes["hidden1"].sum() < 0.9 * before.spikes["hidden1"].sum()
    assert (after.labels == before.labels).mean() > 0.8


def test_training_is_seeded_and_a_checkpoint_knows_its_data(tmp_path):
    fresh, (x, y, _) = sw.fresh_network(4, 8, 2), order_task(32, 0)
    first, again = (sw.finetune(fresh, x, y, 2, checkpoint=path) for path in (tmp_path / "state", None))
    resumed = sw.finetune(fresh, x, y, 2, checkpoint=tmp_path / "state")
    for other in (again, resumed):
        assert (other.run_sequence(x).outputs == first.run_sequence(x).outputs).all()
    with pytest.raises(sw.SpikewrightError, match="other data"):
        sw.finetune(fresh, x, 1 - y, 2, checkpoint=tmp_path / "state")


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((0, 5, 4)), [], "no samples"),
        (np.zeros((3, 4)), [0, 1, 0], "samples, steps, 4"),
        (np.full((3, 5, 4), np.nan), [0, 1, 0], "NaN"),
        (np.zeros((3, 5, 4)), [0, 1], "a class for each sample"),
        (np.zeros((3, 5, 4)), [0, 1, 2], "sample 2 has the label 2"),
        (np.zeros((3, 5, 4)), np.full((3, 5), 0.5), "step 0 of sample 0"),
        (np.zeros((3, 5, 4)), np.full((3, 5), -1), "no step has a label"),
        (np.zeros((3, 5, 4)), np.full((3, 5, 2), np.inf), "infinite"),
    ],
)
def test_bad_sequences_and_labels_are_named(x, y, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.finetune(sw.fresh_network(4, 8, 2), x, y)


@pytest.mark.parametrize(
    "options", [{"hidden": 0}, {"frame": (2, 2, 2, 2)}, {"leaks": (0,)}, {"delays": (-1,)}, {"hidden": (60_000,) * 2}]
)
def test_a_fresh_network_refuses_bad_sizes(options):
    with pytest.raises(sw.SpikewrightError):
        sw.fresh_network(**{"frame": 4, "hidden": 8, "outputs": 2} | options)


def test_only_a_float_circuit_trains():
    with pytest.raises(sw.SpikewrightError, match="float_circuit"):
        SequenceModel(sw.fresh_network(4, 8, 2).circuit)
