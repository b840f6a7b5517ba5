import models
import numpy as np
import pytest
import torch
from helpers import Wired, convert_roughly, normal, outputs, relative_error
from torch import nn

import spikewright as sw
from spikewright.conversion.fold import fold_batch_norm
from spikewright.conversion.lowering import lower
from spikewright.conversion.merging import Relays
from spikewright.conversion.temporal.sensitivity import sensitivities
from spikewright.importers.pytorch import import_module
from spikewright.network.kernel import Kernel
from spikewright.training.circuit_model import CircuitModel

CODES = ["first-spike", "radix"]


@pytest.mark.parametrize("relays", [Relays(True, True), Relays(False, True)])
@pytest.mark.parametrize("build", [*models.ALL, models.bottlenecks, models.preactivation])
def test_lowering_with_relays_is_exact(build, relays):
    model, shape = build()
    x = normal(6, *shape)
    stages = lower(fold_batch_norm(import_module(model, x)), x, relays)
    *_, (_, readout) = stages.activations(x)
    assert relative_error(readout.reshape(6, -1)[:, stages.output_order], outputs(model, x)) < 1e-5


@pytest.mark.parametrize("code", [None, *CODES])
@pytest.mark.parametrize("build", [*models.ALL, models.bottlenecks, models.preactivation])
def test_each_code_keeps_the_outputs_on_new_data(build, code):
    model, shape = build()
    snn, x = sw.convert(model, normal(600, *shape), code=code), normal(300, *shape, seed=1)
    assert snn.code in ([code] if code else CODES)
    assert sw.evaluate(snn, x).output_error < 0.04


@pytest.mark.parametrize("build", [models.bottlenecks, models.preactivation])
def test_linear_layers_are_not_merged_where_that_inflates_the_network(build):
    model, shape = build()
    snn = sw.convert(model, normal(100, *shape))
    assert snn.circuit.weight_count < 1.2 * snn.float_network.weight_count
    costs = sw.evaluate(snn, normal(20, *shape, seed=1)).costs
    assert costs.total.energy_nj < costs.ann_energy_nj


def test_the_rate_code_relays_only_a_network_that_merging_would_inflate_badly():
    def converted(width):
        layers = [nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 8), nn.Linear(8, width), nn.ReLU()]
        return convert_roughly(nn.Sequential(*layers, nn.Linear(width, 2)), normal(30, 4), timesteps=4)

    assert len(converted(40).circuit.populations) == 3
    assert (wide := converted(600)).circuit.weight_count < 2 * wide.float_network.weight_count


def test_a_transposed_kernel_is_the_kernels_gradient():
    rng = np.random.default_rng(0)
    for groups, inputs, padding in ((1, 3, (1, 2)), (6, 1, (-1, 0)), (2, 2, (4, -2))):
        kernel = Kernel(rng.normal(size=(6, inputs, 3, 2)), (4, 3), (2, 1), padding, (1, 3), groups)
        x, y = rng.normal(size=(2, groups * inputs, 7, 6)), rng.normal(size=(2, 6, 4, 3))
        assert np.vdot(kernel.apply(x), y) == pytest.approx(np.vdot(x, kernel.apply_transposed(y, (7, 6))))


def test_sensitivities_are_pytorchs_gradients():
    model = nn.Sequential(nn.Conv2d(2, 5, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(45, 4))
    x = normal(9, 2, 8, 8)
    current = model[0](torch.from_numpy(x)).detach().requires_grad_()
    best = model[1:](current).topk(2).values
    (best[:, 0] - best[:, 1]).sum().backward()
    found = sensitivities(lower(import_module(model, x), x), x, np.full(4, np.inf), 1)["1"]
    assert found == pytest.approx(current.grad.square().sum((0, 2, 3)).numpy() / 9, rel=0.02)


def test_a_layer_that_matters_less_gets_fewer_levels():
    parts = {name: nn.Sequential(nn.Linear(8, 200), nn.ReLU(), nn.Linear(200, 200)) for name in ("loud", "quiet")}
    snn = sw.convert(Wired(lambda m, x: m.loud(x) + m.quiet(x) / 10, **parts), normal(300, 8), code="first-spike")
    assert snn.circuit.levels["loud.1"] > 2 * snn.circuit.levels["quiet.1"]


def test_the_default_takes_nearly_the_least_energy_and_far_less_than_rates(problem):
    model, x, _, test, truth = problem
    results = {code: sw.evaluate(sw.convert(model, x, code=code), test, truth) for code in (None, *CODES, "rate")}
    energy = {code: each.costs.total.energy_nj for code, each in results.items()}
    assert energy[None] < 1.15 * min(energy[code] for code in CODES)
    assert energy[None] < min(0.5 * energy["rate"], 0.5 * results[None].costs.ann_energy_nj)
    assert all(each.agreement > 0.98 for each in results.values())


@pytest.mark.parametrize(
    "option",
    [{"timesteps": 9}, {"neuron": "binary"}, {"reset": "soft"}, {"percentile": 99}, {"normalise": "layer"}],
)
def test_options_of_the_rate_code_select_it(problem, option):
    model, x = problem[0], problem[1][:60]
    assert convert_roughly(model, x, **option).code == "rate"
    with pytest.raises(sw.SpikewrightError, match=f"{next(iter(option))} belongs to the rate code"):
        sw.convert(model, x, code="radix", **option)


@pytest.mark.parametrize("code", CODES)
def test_weights_have_the_bits_asked_for(code):
    model, shape = models.residual()
    snn = convert_roughly(model, normal(60, *shape), code=code, weight_bits=6)
    assert max(np.abs(p.kernel.weight).max() for each in snn.circuit.populations for p in each.spike_inputs) == 31


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("build", models.ALL)
def test_training_sees_the_levels_and_spikes_that_the_engine_gives(build, code):
    model, shape = build()
    x = normal(30, *shape)
    snn = convert_roughly(model, x, code=code)
    module, result = CircuitModel(snn.circuit), snn.run(x)
    # The engine also rounds the input's sum, which now and then moves a level by one.
    assert relative_error(module(x).detach().numpy(), result.logits.reshape(30, -1)) < 0.01
    assert module.spike_cost.item() == pytest.approx(result.synops.mean(), rel=0.02)


@pytest.mark.parametrize(
    "options", [{"code": "first-spike"}, {"code": "radix"}, {"code": "first-spike", "target": "loihi"}]
)
def test_finetuning_keeps_the_code_and_the_penalty_saves_spikes(problem, options, tmp_path):
    model, x, y, test, truth = problem
    snn = convert_roughly(model, x, **options)
    tuned = sw.finetune(snn, x, y, epochs=4, spike_penalty=0.5, learning_rate=0.02)
    assert (tuned.code, tuned.timesteps, tuned.circuit.arithmetic) == (snn.code, snn.timesteps, snn.circuit.arithmetic)
    assert (tuned.run(test).labels == truth).mean() > (snn.run(test).labels == truth).mean() - 0.01
    if "target" not in options:  # There every neuron fires once.
        assert tuned.run(test).synops.mean() < 0.85 * snn.run(test).synops.mean()
    tuned.save(tmp_path / "tuned")
    assert sw.load(tmp_path / "tuned").is_finetuned


@pytest.mark.parametrize("code", CODES)
def test_the_diagnosis_follows_the_levels(code):
    model, shape = models.bottlenecks()
    snn, x = sw.convert(model, normal(100, *shape), code=code), normal(20, *shape, seed=1)
    layers, spikes = sw.diagnose(snn, x), snn.run(x[:20], record=True).spikes
    assert list(layers) == list(spikes)
    assert all(layer.correlation > 0.98 and layer.saturated < 0.1 for layer in layers.values())
    assert all(layer.rate == pytest.approx(np.abs(spikes[name]).sum(1).mean()) for name, layer in layers.items())


@pytest.mark.parametrize("form", ["arrays", "tensors", "pairs", "loader", "samples", "generator"])
def test_batches_calibrate_as_one_array_does(form):
    model, x = nn.Sequential(nn.Linear(6, 30), nn.ReLU(), nn.Linear(30, 4)), normal(96, 6)
    pairs = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.zeros(96))
    given = {
        "arrays": np.split(x, 3),
        "tensors": list(torch.from_numpy(x).split(40)),
        "pairs": list(torch.utils.data.DataLoader(pairs, 32)),
        "loader": torch.utils.data.DataLoader(pairs, 25),
        "samples": list(x),
        "generator": (part for part in np.split(x, 3)),
    }[form]
    snn = sw.convert(model, given)
    assert snn.input_shape == (6,)
    assert np.array_equal(snn.run(x if form == "generator" else given).logits, sw.convert(model, x).run(x).logits)


def test_a_list_of_images_is_not_taken_for_batches():
    model, shape = models.residual()
    assert convert_roughly(model, list(normal(20, *shape))).input_shape == shape


def test_a_layer_that_hears_both_the_input_and_fine_levels_keeps_its_weights():
    model = Wired(lambda m, x: m.head((x + 0.3 * x.clamp(0, 0.5)).relu()), head=nn.Linear(5, 2))
    x = normal(11, 5)
    snn = convert_roughly(model, x, task="regression")  # So few samples get thousands of levels.
    assert sw.evaluate(snn, x).output_error < 0.01


def test_finetuning_keeps_the_weight_bits_that_were_asked_for():
    model, x = nn.Sequential(nn.Linear(5, 30), nn.ReLU(), nn.Linear(30, 3)), normal(200, 5)
    tuned = sw.finetune(sw.convert(model, x, weight_bits=10), x, epochs=1)
    assert 256 <= np.abs(tuned.circuit.readout.projections[0].kernel.weight).max() < 512


def test_an_activation_that_is_always_zero():
    parts = {"dead": nn.Linear(5, 4), "live": nn.Linear(5, 4), "last": nn.Linear(4, 3)}
    model, x = (
        Wired(lambda m, x: m.last(m.dead(x).clamp(0, 0) + m.live(x).relu()), **parts),
        normal(99, 5),
    )
    assert relative_error(sw.convert(model, x).run(x).logits, outputs(model, x)) < 0.02
