"""Layers that once gave a traceback, or took memory by the square of their size."""

import tracemalloc

import numpy as np
import pytest
import torch
from helpers import Wired, normal, outputs, relative_error
from torch import nn

import spikewright as sw
from spikewright.conversion.lowering import lower
from spikewright.importers.pytorch import import_module


def test_a_global_max_pool_straight_after_a_1d_convolution():
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(4, 3))
    x = normal(200, 2, 16)
    assert relative_error(sw.convert(model, x, timesteps=256).run(x).logits, outputs(model, x)) < 0.02


@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2)])
@pytest.mark.parametrize("after", [nn.ReLU, lambda: nn.MaxPool2d(2), lambda: nn.Conv2d(8, 8, 3, padding=1)])
def test_an_average_that_leaves_out_padding_takes_memory_in_proportion(window, after):
    layers = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.AvgPool2d(*window, count_include_pad=False), after()]
    model, x = nn.Sequential(*layers), normal(3, 1, 64, 64)
    network = import_module(model, x)
    tracemalloc.start()
    stages = lower(network, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    *_, (_, readout) = stages.activations(x)
    assert np.allclose(readout.reshape(3, -1)[:, stages.output_order], outputs(model, x), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"timesteps": 256}])
def test_large_flattened_branches_before_a_dense_layer(options):
    def wiring(m, x):
        return m.last(torch.cat([m.narrow(x).relu().flatten(1), m.wide(x).relu().flatten(1)], 1))

    model = Wired(wiring, narrow=nn.Conv1d(1, 8, 3), wide=nn.Conv1d(1, 8, 9), last=nn.Linear(8 * (998 + 992), 3))
    x = normal(60, 1, 1000)
    assert relative_error(sw.convert(model, x, **options).run(x).logits, outputs(model, x)) < 0.05


def test_a_gain_for_each_position_is_named():
    gains = torch.rand(8, 40, 40)
    model = Wired(lambda m, x: (m.first(x) * gains).relu(), first=nn.Conv2d(1, 8, 1))
    with pytest.raises(sw.SpikewrightError, match="12,800 values has a gain of its own"):
        sw.convert(model, normal(9, 1, 40, 40))


def test_the_global_mean_of_a_sum_takes_no_weight_for_each_position():
    def wiring(m, x):
        x = m.first(x).relu()
        return m.last((x + m.second(x).relu()).mean((2, 3)))

    model = Wired(wiring, first=nn.Conv2d(2, 8, 3), second=nn.Conv2d(8, 8, 3, padding=1), last=nn.Linear(8, 3))
    x = normal(200, 2, 24, 24)
    snn = sw.convert(model, x)
    assert snn.circuit.weight_count < 1.2 * snn.float_network.weight_count
    assert sw.evaluate(snn, x).output_error < 0.03
