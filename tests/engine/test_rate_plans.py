"""The ways in which the compiled rate engine may do the same work all give the tensor engine's results."""

from dataclasses import replace
from itertools import pairwise

import models
import numpy as np
import pytest
import torch
from helpers import Wired, assert_same_recordings, convert_roughly, linear, normal
from torch import nn

from spikewright.engine.rate import packing
from spikewright.engine.rate.plan import RUNS, TASKS, WINDOW
from spikewright.engine.rate.tasks import KIND, REUSES_LISTS, TASK_FIELDS

TABLES = {packing.TABLES_16, packing.TABLES_32}


def tasks_of(snn):
    table = snn.compiled._plan.table
    return table[table[TASKS] : table[RUNS]].reshape(-1, TASK_FIELDS)


def with_rates(snn, rate):
    return replace(snn, activity=replace(snn.activity, rates=dict.fromkeys(snn.activity.rates, rate)))


def assert_exact(snn, x):
    """Recordings and plain runs take different loops, so both are compared."""
    expected, plain = snn.run(x, record=True, engine="tensor"), snn.run(x)
    assert_same_recordings(snn.run(x, record=True), expected)
    assert np.array_equal(plain.logits, expected.logits)
    assert np.array_equal(plain.synops, expected.synops)
    return expected


def convolutions(*widths):
    layers = [each for sizes in pairwise(widths) for each in (nn.Conv1d(*sizes, 3), nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(widths[-1] * (22 - 2 * len(widths)), 3))


@pytest.mark.parametrize("neuron", ["binary", "signed"])
@pytest.mark.parametrize("timesteps", [1, 6, WINDOW, 2 * WINDOW + 3])
def test_recorded_rates_choose_between_tables_and_lists_and_change_no_spike(neuron, timesteps):
    snn = convert_roughly(convolutions(2, 16, 16, 32), normal(20, 2, 20), timesteps=timesteps, neuron=neuron)
    busy, quiet, unknown = with_rates(snn, 0.2), with_rates(snn, 0.001), replace(snn, activity=None)
    assert TABLES <= set(tasks_of(busy)[:, KIND]) == set(tasks_of(unknown)[:, KIND])
    assert not TABLES & set(tasks_of(quiet)[:, KIND])
    for each in (busy, quiet):
        assert assert_exact(each, normal(3, 2, 20, seed=1)).synops.all()


@pytest.mark.parametrize("options", [{"neuron": "binary"}, {"neuron": "signed"}, {"reset": "hard"}])
def test_a_network_that_hardly_fires_gets_lists_and_skips_no_spike(options):
    model, x = convolutions(2, 32, 32), normal(30, 2, 20)
    model[0].bias.data -= 1.6
    snn = convert_roughly(model, x, timesteps=2 * WINDOW + 9, percentile=100, **options)
    assert not TABLES & set(tasks_of(snn)[:, KIND])
    assert 0 < np.abs(assert_exact(snn, x).spikes["1"]).mean() < 0.005


def test_a_layer_with_more_sources_than_a_list_can_number():
    model = nn.Sequential(nn.Conv1d(1, 16, 1), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 4200, 2))
    assert_exact(convert_roughly(model, normal(4, 1, 4200), timesteps=3, neuron="binary"), normal(2, 1, 4200))


def test_the_tiles_of_a_dense_layer_share_their_lists():
    random = np.random.default_rng(0)
    layers = (linear(random.normal(size=size)) for size in ((600, 5), (192, 600), (3, 192)))
    model = nn.Sequential(next(layers), nn.ReLU(), next(layers), nn.ReLU(), next(layers))
    snn = convert_roughly(model, normal(40, 5), timesteps=WINDOW + 5, neuron="signed")
    assert tasks_of(snn)[:, REUSES_LISTS].sum() == 2
    assert_exact(snn, normal(3, 5))


@pytest.mark.parametrize("lowest", [-32767, -32768])
def test_the_most_extreme_weights_are_exact(lowest):
    model, shape = models.depthwise()
    snn = convert_roughly(model, normal(20, *shape), timesteps=9, neuron="signed")

    def extreme(projection):
        weight = np.where(projection.kernel.weight < 0, lowest, 32767).astype(np.int16)
        return replace(projection, kernel=replace(projection.kernel, weight=weight))

    populations = (replace(each, projections=tuple(map(extreme, each.projections))) for each in snn.circuit.populations)
    snn = replace(snn, circuit=replace(snn.circuit, populations=tuple(populations)))
    assert any((spikes < 0).any() for spikes in assert_exact(snn, normal(3, *shape)).spikes.values())


def test_on_loihi_a_shallow_branch_outlasts_the_lists_of_a_deep_one():
    def wiring(m, x):
        x = m.stem(x).relu()
        deep = (m.third(m.second(m.first(x).relu()).relu()) + m.shortcut(x)).relu()
        return m.head(torch.cat([deep, m.shallow(x).relu()], dim=1))

    parts = {name: nn.Linear(64, 64) for name in ("first", "second", "third", "shortcut", "shallow")}
    model = Wired(wiring, stem=nn.Linear(5, 64), head=nn.Linear(128, 3), **parts)
    assert_exact(convert_roughly(model, normal(40, 5), timesteps=WINDOW - 1, code="rate", target="loihi"), normal(3, 5))
