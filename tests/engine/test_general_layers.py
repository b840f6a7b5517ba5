"""Any activation, gates, upsampling, and several inputs and outputs, as spiking networks."""

import tracemalloc
import warnings
from dataclasses import replace
from math import prod

import numpy as np
import pytest
import torch
from helpers import Wired, assert_same_recordings, convert_roughly, normal, relative_error, with_few_levels
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import spikewright as sw
from spikewright.network.populations import LADDER_REACH, ladder_middle, ladder_rung
from spikewright.training.circuit_model import CircuitModel


def conv(inputs, outputs, size=3):
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


def curved():
    return nn.Sequential(conv(2, 18), nn.SiLU(), conv(18, 5), nn.GELU(), conv(5, 3), nn.Tanh()), [(2, 6, 5)]


def bent():
    prelu = nn.PReLU(4)
    prelu.weight.data.normal_()
    layers = [conv(2, 8), nn.LeakyReLU(0.1), nn.MaxPool2d(2), conv(8, 5), nn.Hardtanh(-0.2, 0.3), conv(5, 4), prelu]
    return nn.Sequential(*layers, conv(4, 2)), [(2, 6, 6)]


def squeeze_and_excite():
    def wiring(m, x):
        x = F.hardswish(m.stem(x))
        return m.last(x * F.hardsigmoid(3 * m.expand(m.reduce(x.mean((2, 3), keepdim=True)).relu())))

    return Wired(wiring, stem=conv(2, 18), reduce=conv(18, 9, 1), expand=conv(9, 18, 1), last=conv(18, 3, 1)), [
        (2, 9, 10)
    ]


def spatial_gate():
    def wiring(m, x):
        x = m.stem(x).relu()
        x = torch.sigmoid(m.where(x)) * x
        return m.last((x - x.mean((2, 3), keepdim=True)).relu())

    return Wired(wiring, stem=conv(2, 6), where=conv(6, 1), last=conv(6, 2)), [(2, 5, 6)]


def gated_linear_unit():
    parts = {"value": nn.Linear(7, 20), "gate": nn.Linear(7, 20), "last": nn.Linear(20, 3)}
    return Wired(lambda m, x: m.last(m.value(x) * m.gate(x).sigmoid()), **parts), [(7,)]


def upsampling():
    def wiring(m, x):
        x = m.stem(x).relu()
        near = m.after(F.interpolate(x, scale_factor=2.0)).relu()
        smooth = F.interpolate(x, size=(8, 10), mode="bilinear", align_corners=True)
        return m.last(torch.cat([near, smooth, m.up(x)], 1))

    return Wired(
        wiring, stem=conv(2, 17), after=conv(17, 4), up=nn.ConvTranspose2d(17, 3, 4, 2, 1), last=conv(24, 2)
    ), [(2, 4, 5)]


def decoder():
    layers = [nn.Linear(5, 24), nn.ReLU(), nn.Unflatten(1, (4, 6)), nn.ConvTranspose1d(4, 3, 3, 3), nn.ELU()]
    return nn.Sequential(*layers, nn.Upsample(scale_factor=2, mode="linear")), [(5,)]


class TwoWays(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.both, self.scores, self.map = conv(2, 4), nn.Linear(9, 16), nn.Linear(16, 3), conv(4, 2)

    def forward(self, image, facts):
        features = self.stem(image).relu()
        hidden = self.both(torch.cat([features.mean((2, 3)), facts / 100], 1)).relu()
        return self.scores(hidden), 1000 * self.map(features), hidden


def two_ways():
    return TwoWays(), [(2, 6, 6), (5,)]


def second_output_adds_the_input():
    parts = {"hidden": nn.Linear(5, 9), "first": nn.Linear(9, 3), "second": nn.Linear(9, 5)}
    return Wired(lambda m, x: (m.first(y := m.hidden(x).relu()), m.second(y) + x), **parts), [(5,)]


def joined_heads(size=8):
    """As a detector's: the anchors of two grids in one list. A dense layer reads them too."""

    def wiring(m, x):
        fine = m.stem(x).relu()
        heads = m.fine(fine), m.coarse(F.max_pool2d(fine, 2))
        anchors = torch.cat([each.permute(0, 2, 3, 1).reshape(len(x), -1, 2) for each in heads], 1)
        return anchors.transpose(1, 2), m.last(torch.cat([fine.flatten(1), anchors.flatten(1)], 1))

    parts = {"stem": conv(2, 3), "fine": conv(3, 4), "coarse": conv(3, 6), "last": nn.Linear(17 * size**2 // 2, 2)}
    return Wired(wiring, **parts), [(2, size, size)]


NETWORKS = [curved, bent, squeeze_and_excite, spatial_gate, gated_linear_unit, upsampling, decoder, two_ways]
NETWORKS += [second_output_adds_the_input, joined_heads]


def samples(count, shapes, seed=0):
    inputs = tuple(normal(count, *shape, seed=seed + 10 * number) * 100**number for number, shape in enumerate(shapes))
    return inputs if len(inputs) > 1 else inputs[0]


@pytest.mark.parametrize("code", ["first-spike", "radix"])
@pytest.mark.parametrize("build", NETWORKS)
def test_each_output_is_kept_and_the_engines_agree(build, code, tmp_path):
    model, shapes = build()
    sw.convert(model, samples(400, shapes), code=code).save(tmp_path / "model")
    snn, x = sw.load(tmp_path / "model"), samples(100, shapes, seed=1)
    with torch.no_grad():
        expected = tree_leaves(model(*map(torch.from_numpy, tree_leaves(x))))
    for found, wanted in zip(snn.run(x).outputs, expected, strict=True):
        assert found.shape == wanted.shape
        assert (found - wanted.numpy()).std() < 0.06 * wanted.std(0).square().mean().sqrt()

    snn, few = with_few_levels(snn, 40) if code == "first-spike" else snn, samples(7, shapes, seed=2)
    tree_leaves(few)[0][:2] *= np.float32([[30], [1e-3]]).reshape(2, *[1] * len(shapes[0]))
    with warnings.catch_warnings(action="ignore", category=sw.SpikewrightWarning):
        assert_same_recordings(*(snn.run(few, record=True, engine=engine) for engine in ("cpu", "tensor")))


@pytest.mark.parametrize("build", NETWORKS)
def test_finetuning_starts_from_the_engines_outputs_and_saves_spikes(build):
    model, shapes = build()
    x = samples(200, shapes)
    snn = sw.convert(model, x)
    result, flat = snn.run(x), np.hstack([each.reshape(200, -1) for each in tree_leaves(x)])
    assert relative_error(CircuitModel(snn.circuit)(flat).detach().numpy(), result.logits.reshape(200, -1)) < 0.02
    tuned = sw.finetune(snn, x, epochs=2, spike_penalty=3)
    assert tuned.run(x).synops.mean() < result.synops.mean()
    assert sw.evaluate(tuned, x).output_error < 0.5


def test_a_gates_multiplies_are_counted_as_multiplies():
    model, shapes = gated_linear_unit()
    costs = sw.evaluate(sw.convert(model, samples(100, shapes)), samples(5, shapes)).costs
    assert costs.total.multiplies == pytest.approx(2 * 7 * 20 + 20, abs=2)  # A weight may round to zero.
    assert costs.ann_multiplies == 2 * 7 * 20 + 20 + 20 * 3


def test_a_global_mean_takes_no_weight_for_each_position():
    model, shapes = squeeze_and_excite()
    snn = sw.convert(model, samples(100, shapes))
    assert snn.circuit.weight_count < 1.2 * snn.float_network.weight_count < prod(shapes[0][1:]) * 18


def test_joined_heads_take_no_weight_for_each_pair_of_values():
    model, shapes = joined_heads(64)
    snn = sw.convert(model, samples(30, shapes))
    assert snn.circuit.weight_count < 1.2 * snn.float_network.weight_count


def test_a_recordings_labels_are_those_of_the_first_output():
    model, shapes = two_ways()
    run = sw.convert(model, samples(50, shapes)).run(samples(9, shapes), record=True)
    assert np.array_equal(run.labels_by_step[:, -1], run.labels)


def test_a_classifier_with_more_outputs_is_judged_and_trained_on_the_first():
    parts = {"hidden": nn.Linear(5, 30), "scores": nn.Linear(30, 3), "values": nn.Linear(30, 5)}
    model = Wired(lambda m, x: (m.scores(y := m.hidden(x).relu()), 1000 * m.values(y)), **parts)
    snn = sw.convert(model, x := normal(600, 5), task="classification")
    kept = sw.evaluate(snn, x)
    assert kept.agreement > 0.97
    assert kept.output_error < 0.025
    labels = x[:, :3].argmax(1)
    before, after = snn.run(x), sw.finetune(snn, x, labels, distillation=0, learning_rate=0.05).run(x)
    assert (after.labels == labels).mean() > 0.8
    assert relative_error(after.outputs[1], before.outputs[1]) < 0.3


def test_a_long_upsampled_signal_takes_memory_in_proportion():
    model = nn.Sequential(nn.Conv1d(1, 2, 9), nn.ReLU(), nn.Upsample(scale_factor=2), nn.Conv1d(2, 1, 9))
    sw.convert(model, normal(12, 1, 20))  # Loading the engine is not counted.
    tracemalloc.start()
    sw.convert(model, normal(12, 1, 8000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # A weight for each pair of positions would take a gigabyte.


def test_no_chip_is_mapped_as_if_it_had_no_upsampling():
    model, shapes = upsampling()
    chip = replace(sw.hardware.load_chip(), arithmetic="none")
    chip = replace(chip, limits=replace(chip.limits, signed_spikes=True))
    with pytest.raises(sw.SpikewrightError, match="no gates, upsampling"):
        sw.hardware.estimate(sw.convert(model, samples(30, shapes)), chip=chip)


def test_a_small_channel_beside_a_large_one_keeps_its_digits():
    model = nn.Sequential(nn.Linear(1, 2, bias=False), nn.SiLU(), nn.Linear(2, 2, bias=False))
    model[0].weight.data, model[2].weight.data = torch.tensor([[20.0], [0.02]]), torch.eye(2)
    assert sw.evaluate(sw.convert(model, normal(600, 1)), normal(200, 1, seed=1)).output_error < 0.03


@pytest.mark.parametrize("digits", [7, 10])
def test_rungs_have_no_gaps_and_hold_their_middles(digits):
    sizes = np.unique(np.geomspace(1, LADDER_REACH // 2, 400_000).astype(np.int64)) - 1
    rungs = ladder_rung(sizes, digits)
    assert np.array_equal(np.unique(rungs), np.arange(rungs[-1] + 1))
    assert (np.abs(ladder_middle(rungs, digits) - sizes) <= sizes / 2 ** (digits + 1) + 0.5).all()


@pytest.mark.parametrize("options", [{"timesteps": 400}, {"code": "first-spike", "target": "loihi"}])
def test_rates_and_loihi_take_bent_activations_as_relus(options):
    model = nn.Sequential(
        nn.Linear(6, 20), nn.LeakyReLU(0.2), nn.Linear(20, 9), nn.Hardtanh(-0.3, 0.4), nn.Linear(9, 4)
    )
    assert sw.evaluate(convert_roughly(model, normal(400, 6), **options), normal(99, 6, seed=1)).output_error < 0.1


@pytest.mark.parametrize("options", [{"code": "rate"}, {"code": "first-spike", "target": "loihi"}])
@pytest.mark.parametrize(
    ("build", "named"), [(curved, "the activation silu"), (upsampling, "upsampling"), (two_ways, "several inputs")]
)
def test_rates_and_loihi_name_what_they_cannot_run(build, named, options):
    model, shapes = build()
    with pytest.raises(sw.SpikewrightError, match=f"neither the rate code nor Loihi can run {named}"):
        sw.convert(model, samples(20, shapes), **options)
