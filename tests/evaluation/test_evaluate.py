import numpy as np
import pytest
import torch
from helpers import linear
from torch import nn

import spikewright as sw
from spikewright.evaluation.metrics import Confusion, checked_labels


def test_operations_of_a_network_counted_on_paper():
    """Three inputs drive three neurons at rates 1, 1/2 and 1/4 for 8 steps: 8, 4 and 2 spikes.

    A padded convolution of width 3 into 2 channels gives the middle neuron 6 synapses and the outer ones 4:
    8 * 4 + 4 * 6 + 2 * 4 = 64 operations. Its first channel copies its input (the outer taps are tiny) and
    its second is never above zero, so it sends 14 spikes, each to 2 readouts: 28 operations.
    """
    first, second = nn.Conv1d(1, 1, 1, bias=False), nn.Conv1d(1, 2, 3, padding=1, bias=False)
    first.weight.data.fill_(1)
    second.weight.data = torch.tensor([[[0.001, 1, 0.001]], [[-1.0, -1, -1]]])
    model = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), linear([[1] * 6, [2] * 6]))
    x = np.array([[[1, 0.5, 0.25]]])
    snn = sw.convert(model, x, timesteps=8, neuron="binary", percentile=100)
    costs = sw.evaluate(snn, np.repeat(x, 3, axis=0)).costs

    assert {name: tuple(vars(layer).values())[:4] for name, layer in costs.layers.items()} == {
        "1": (14, 0, 3, 3 * 8),
        "3": (14, 64, 0, 6 * 8),
        "5": (0, 28, 0, 2 * 8),
    }
    assert snn.run(x).synops.tolist() == snn.run(x, engine="tensor").synops.tolist() == [92]
    assert costs.total.energy_nj * 1000 == pytest.approx(3 * 4.6 + (92 + 88) * 0.9)
    assert costs.ann_multiplies == 3 + 6 * 3 + 12
    assert costs.ann_energy_nj * 1000 == pytest.approx(33 * 4.6)


def test_the_thesis_cnn_has_its_known_multiplies():
    snn = sw.load("heartbeat-thesis")
    x = np.random.default_rng(0).random((200, 1, 187), np.float32)
    costs = sw.evaluate(snn, x, threads=2).costs
    assert costs.ann_multiplies == 103_680
    assert costs.total.synops == pytest.approx(snn.run(x).synops.mean())


def test_metrics_worked_by_hand():
    confusion = Confusion.of(np.array([0, 0, 0, 0, 1, 1, 2]), np.array([0, 0, 0, 1, 1, 0, 0]), 4)
    assert confusion.counts[:3, :2].tolist() == [[3, 1], [1, 1], [1, 0]]
    assert confusion.accuracy == 4 / 7
    np.testing.assert_allclose(confusion.recall, [3 / 4, 1 / 2, 0, np.nan])
    np.testing.assert_allclose(confusion.precision, [3 / 5, 1 / 2, np.nan, np.nan])
    np.testing.assert_allclose(confusion.false_positive_rate, [2 / 3, 1 / 5, 0, 0])
    assert confusion.macro_f1 == pytest.approx((2 / 3 + 1 / 2 + 0) / 3)


@pytest.mark.parametrize("labels", [[2, 0], [[2.0], [0.0]], [[0, 0, 1], [1, 0, 0]]])
def test_labels_may_be_numbers_or_one_hot(labels):
    assert checked_labels(labels, 2, 3).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 3], "sample 1 has the label 3"),
        ([0.5, 1], "label 0.5"),
        ([0], "neither 2"),
        (["N", "V"], "numbers"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        checked_labels(labels, 2, 3)
