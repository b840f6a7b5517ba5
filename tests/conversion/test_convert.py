import copy

import models
import numpy as np
import pytest
import torch
from helpers import Wired, batch_norm, convert_roughly, linear, normal, outputs, relative_error
from torch import nn

import spikewright as sw
from spikewright.conversion.fold import fold_batch_norm
from spikewright.conversion.lowering import lower
from spikewright.importers.pytorch import import_module
from spikewright.network.layers import Affine


def mlp():
    return nn.Sequential(nn.Linear(6, 30), nn.ReLU(), nn.Linear(30, 20), nn.ReLU(), nn.Linear(20, 4))


@pytest.mark.parametrize("build", models.ALL)
def test_folding_and_lowering_are_exact(build):
    model, shape = build()
    x = normal(6, *shape)
    network = fold_batch_norm(import_module(model, x))
    stages = lower(network, x)
    *_, (_, readout) = stages.activations(x)
    assert relative_error(network.run(x), outputs(model, x)) < 1e-5
    assert relative_error(readout.reshape(6, -1)[:, stages.output_order], outputs(model, x)) < 1e-5


def test_batch_norm_is_folded_into_its_neighbour():
    norms = [batch_norm(nn.BatchNorm1d, size) for size in (4, 8, 2)]
    model = nn.Sequential(nn.Conv1d(1, 4, 3), norms[0], nn.ReLU(), nn.Flatten(), norms[1], nn.Linear(8, 2), norms[2])
    network = fold_batch_norm(import_module(model, normal(4, 1, 4)))
    assert not any(isinstance(node.layer, Affine) for node in network.nodes)


@pytest.mark.parametrize("neuron", ["binary", "signed"])
@pytest.mark.parametrize("build", models.ALL)
def test_many_steps_give_the_float_logits(build, neuron):
    model, shape = build()
    x = normal(11, *shape)
    snn = sw.convert(model, x, timesteps=1000, neuron=neuron, percentile=100)
    expected = outputs(model, x)
    assert np.abs(snn.run(x).logits - expected).max() < 0.03 * np.abs(expected - expected.mean(axis=0)).max() + 1e-3


@pytest.mark.parametrize("build", models.ALL)
def test_rates_keep_the_logits_on_new_data(build):
    model, shape = build()
    snn, x = sw.convert(model, normal(600, *shape), code="rate"), normal(200, *shape, seed=1)
    assert relative_error(snn.run(x).logits, outputs(model, x)) < 0.12


@pytest.mark.parametrize("normalise", ["channel", "layer"])
@pytest.mark.parametrize("percentile", [100, 90])
def test_thresholds_stand_for_the_percentile_of_positive_activations(normalise, percentile):
    from spikewright.conversion.rate.normalise import Normalisation, find_scales

    model, x = nn.Sequential(nn.Conv1d(1, 3, 2), nn.ReLU(), nn.Conv1d(3, 1, 1)), normal(900, 1, 700)
    active = outputs(model[:2], x).swapaxes(0, 1)
    rows = active if normalise == "channel" else [active] * 3
    found = find_scales(lower(import_module(model, x), x), x, Normalisation(normalise, percentile))["1"]
    assert found == pytest.approx([np.percentile(row[row > 0], percentile, method="higher") for row in rows], rel=1e-3)


def test_weights_are_integers_and_potentials_start_at_half_the_threshold():
    hidden = sw.convert(mlp(), normal(300, 6)).circuit.populations[1]
    assert hidden.projections[0].kernel.weight.dtype == np.int16
    assert np.array_equal(hidden.start, hidden.threshold // 2)


def test_a_channel_that_never_fires_has_a_finite_scale():
    model = nn.Sequential(linear([[1], [1], [0]], [0, -100, 0]), nn.ReLU(), linear([[1, 5, 5]]))
    snn = sw.convert(model, normal(100, 1), timesteps=200)
    assert np.isfinite(snn.circuit.populations[0].unit).all()
    assert snn.run([[1.0]]).logits[0, 0] == pytest.approx(1, abs=0.02)


def test_negative_logits_and_features_in_unlike_units_keep_their_values():
    mean, spread = np.array([101_325, 0.001, -40]), np.array([50, 0.0002, 3])
    scaling = linear(np.diag(1 / spread), (-mean / spread).tolist())
    model = nn.Sequential(scaling, nn.Linear(3, 40), nn.ReLU(), linear(normal(2, 40), [-300, -310]))
    x = (normal(400, 3) * spread + mean).astype(np.float32)
    expected = outputs(model, x)
    assert (
        np.abs(sw.convert(model, x, timesteps=500, percentile=100).run(x).logits - expected).mean()
        < 0.02 * expected.std(0).min()
    )


def test_a_max_pool_of_trains_in_opposite_phase_keeps_their_rate():
    # Rates of 0.5 and 0.49 from a half-threshold start fire on odd and on even steps.
    conv = nn.Conv1d(1, 1, 1, bias=False)
    conv.weight.data.fill_(1)
    model = nn.Sequential(conv, nn.ReLU(), nn.MaxPool1d(2), nn.Flatten())
    snn = sw.convert(model, np.ones((1, 1, 2)), timesteps=20, percentile=100)
    spikes = snn.run([[[0.501, 0.49]]], record=True).spikes
    assert spikes["1"][0, :, 0].sum(axis=1).tolist() == [1] * 20
    assert spikes["2"].mean() == 0.5


def test_the_chosen_steps_are_the_fewest_that_keep_the_limits():
    model, x = mlp(), normal(900, 6)
    snn = sw.convert(model, x, neuron="binary", normalise="channel", percentile=100)
    fewer = sw.convert(model, x, neuron="binary", normalise="channel", percentile=100, timesteps=snn.timesteps - 1)

    def is_kept(converted):
        check = converted.provenance["conversion"]
        return check["logit_error"] <= 0.1 and check["accuracy_loss"] <= 0.002

    assert is_kept(snn)
    assert not is_kept(fewer)
    assert snn.provenance["conversion"]["held_out"] == 300


def test_a_rare_class_is_kept_where_agreement_alone_would_lose_it():
    # One sample in 500 is of class 1, told by a faint value of a feature that is otherwise strong.
    x = np.ones((6000, 1), np.float32)
    x[::2], x[::500] = 0, 0.02
    model = nn.Sequential(linear([[1], [1]], [0, -0.02]), nn.ReLU(), linear([[0, 0], [100, -102.04]], [1, 0]))
    assert np.flatnonzero(outputs(model, x).argmax(1)).tolist() == list(range(0, 6000, 500))
    few = convert_roughly(model, x, timesteps=1)
    assert (few.run(x).labels == outputs(model, x).argmax(1)).mean() >= 0.998
    assert not few.run(x[::500]).labels.any()
    for code in (None, "rate"):
        assert convert_roughly(model, x, code=code).run(x[::500]).labels.all()


def test_a_network_that_cannot_be_kept_names_the_layer():
    # The second layer amplifies a difference far finer than any rate can carry.
    layers = [linear([[1, 0], [1, 2e-3]], [10, 10]), nn.ReLU(), linear([[-500, 500], [500, -500]]), nn.ReLU()]
    model, x = nn.Sequential(*layers, linear(np.eye(2))), normal(300, 2)
    with pytest.raises(sw.SpikewrightError, match=r"no number of steps.*layer '3'"):
        sw.convert(model, x, code="rate")
    with pytest.raises(sw.SpikewrightError, match=r"no number of levels.*layer '3'"):
        sw.convert(model, x, code="first-spike")
    with pytest.warns(sw.SpikewrightWarning, match="layer '3'"):
        sw.convert(model, x, timesteps=16)


def test_the_users_model_and_data_are_left_unchanged():
    def wiring(m, x):
        x *= 2
        return m.body(x)

    body = nn.Sequential(
        nn.Linear(3, 8), batch_norm(nn.BatchNorm1d, 8), nn.ReLU(), nn.Dropout().eval(), nn.Linear(8, 2)
    )
    model, x = Wired(wiring, body=body), normal(300, 3)
    before, modes, random = (
        copy.deepcopy(model.state_dict()),
        [m.training for m in model.modules()],
        torch.get_rng_state(),
    )
    sw.convert(model, x)
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert [m.training for m in model.modules()] == modes
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert np.array_equal(x, normal(300, 3))
    assert torch.equal(torch.get_rng_state(), random)


def with_nan(row):
    x = normal(50, 6)
    x[row, 1] = np.nan
    return x


@pytest.mark.parametrize(
    ("calibration", "options", "message"),
    [
        (np.zeros((0, 6)), {}, "calibration data is empty"),
        ([], {}, "calibration data is empty"),
        (None, {}, "calibration data must be an array"),
        (with_nan(3), {}, "calibration data holds NaN in sample 3"),
        (with_nan(40), {}, "calibration data holds NaN in sample 40"),
        (normal(9, 7), {}, r"calibration data of shape \(9, 7\)"),
        (normal(9, 6), {"timesteps": 0}, "timesteps must be"),
        (normal(9, 6), {"timesteps": 2.5}, "timesteps must be"),
        (normal(9, 6), {"timesteps": 10**9}, "16,384"),
        (normal(9, 6), {"reset": "none"}, "reset must be"),
        (normal(9, 6), {"neuron": "signed", "reset": "hard"}, "soft reset"),
        (normal(9, 6), {"percentile": 0.999}, "from 50 to 100"),
    ],
)
def test_bad_calls_name_the_cause(calibration, options, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.convert(mlp(), calibration, **options)


def test_outputs_with_large_offsets_are_kept_by_their_own_spread():
    model, x = mlp(), normal(600, 6)
    model[-1].bias.data = torch.tensor([1013.0, 20, -80, 0])
    expected = outputs(model, x)
    assert ((sw.convert(model, x).run(x).logits - expected).std(axis=0) < 0.15 * expected.std(axis=0)).all()


@pytest.mark.parametrize("x", [normal(2, 6), np.zeros((100, 6))])
def test_calibration_data_that_cannot_choose_the_steps_says_so(x):
    with pytest.warns(sw.SpikewrightWarning, match="too little, or too much alike"):
        assert sw.convert(mlp(), x, code="rate").timesteps >= 64
    with pytest.warns(sw.SpikewrightWarning, match="too little, or too much alike"):
        sw.convert(mlp(), x)


def test_a_dense_layer_on_a_sequence_costs_only_its_own_multiplies():
    model, x = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Flatten(), nn.Linear(3200, 3)), normal(9, 200, 64)
    multiplies = sw.evaluate(convert_roughly(model, x, timesteps=2), x).costs.total.multiplies
    assert multiplies == pytest.approx(200 * 64 * 16, rel=0.01)


def test_changed_labels_are_foreseen():
    model = nn.Sequential(nn.Linear(16, 48), nn.ReLU(), nn.Linear(48, 4))
    model[2].weight.data *= 40  # sure of most answers
    snn, x = sw.convert(model, normal(3000, 16), timesteps=24), normal(20_000, 16, seed=1)
    changed = (snn.run(x).labels != snn.float_network.run(x).argmax(axis=1)).mean()
    assert snn.provenance["conversion"]["changes"] == pytest.approx(changed, rel=0.4)
