"""Circuits that conversion seldom makes, at the limits of the temporal engine's short cuts."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_same_recordings, convert_roughly, linear, normal

import spikewright as sw
from spikewright.engine.temporal.plan import QUIET_LIMIT
from spikewright.engine.temporal.planner import make_plan
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RadixCode
from spikewright.network.kernel import Kernel
from spikewright.network.neurons import ListenThenFire
from spikewright.network.populations import (
    INPUT_LIMIT,
    INPUT_RANGE,
    NEVER,
    WEIGHT_LIMIT,
    InputCoding,
    Ladder,
    Population,
    Projection,
)
from spikewright.network.resampling import Resampling, Taps

pytestmark = pytest.mark.filterwarnings("ignore::spikewright.SpikewrightWarning")


def layer(name, *projections, threshold=1, **fields):
    ones = np.ones(projections[0].kernel.grid[0], np.int32)
    return Population(name, projections, 0 * ones[:, None, None], threshold * ones, 0 * ones, 1.0 * ones, **fields)


def passing(source, length, gain=1, resampling=None, **geometry):
    """One channel of that length, times the gain."""
    return Projection(source, replace(Kernel.diagonal(np.int16([gain]), (1, length)), **geometry), resampling)


def network(grid, *layers):
    """Its coded input is the input as it is."""
    cells, readout = np.arange(np.prod(grid)), layers[-1]
    coding = InputCoding(cells.shape, cells.reshape(grid), np.zeros(grid[0]), np.ones(grid[0]))
    circuit = Circuit(coding, layers, np.arange(np.prod(readout.grid)), ListenThenFire(), RadixCode())
    float_network = convert_roughly(linear(np.ones((1, len(cells)))), normal(8, len(cells))).float_network
    return sw.SpikingNetwork(circuit, float_network)


def checked_logits(snn, x):
    """One sample a call, and all together, are as the tensor engine has them."""
    x = np.float32(x)
    stepped = snn.run(x, record=True, engine="tensor")
    assert_same_recordings(snn.run(x, record=True), stepped)
    assert np.array_equal(np.concatenate([snn.run(each[None]).logits for each in x]), stepped.logits)
    return stepped.logits


@pytest.mark.parametrize("inputs", [12, 40])
def test_large_weights_on_the_input_overflow_at_no_loudness(inputs):
    weights = np.full((33, inputs, 1, 1), WEIGHT_LIMIT, np.int16)
    weights[16:32] = 0  # a whole block
    snn = network((inputs, 1, 1), layer("out", Projection("input", Kernel(weights, (1, 1))), threshold=NEVER))
    peaks = np.array([INPUT_RANGE, QUIET_LIMIT, -QUIET_LIMIT, QUIET_LIMIT + 1, -2 * QUIET_LIMIT, INPUT_LIMIT, 3])
    sums = np.outer(peaks, weights.sum(axis=(1, 2, 3)))
    assert np.array_equal(checked_logits(snn, peaks[:, None].repeat(inputs, 1)), np.floor(sums / INPUT_RANGE + 0.5))


def test_a_fan_out_beyond_16_bits_is_counted():
    hidden = layer("n", passing("input", 1, INPUT_RANGE), highest_level=100)
    wide = Projection("n", Kernel(np.ones((70_000, 1, 1, 1), np.int16), (1, 1)))
    snn = network((1, 1, 1), hidden, layer("out", wide, threshold=NEVER))
    assert snn.run(np.float32([[0], [8], [7]])).synops.tolist() == [0, 70_000, 140_000]


@pytest.mark.parametrize("first", [-60_000, -40, -5, 3, 20, 60_000])
@pytest.mark.parametrize("highest", [100, 1000])
def test_a_ladder_may_lie_partly_or_wholly_out_of_reach(first, highest):
    ladder = Ladder(np.int32([2]), np.int32([2**13 + 1]), 1, first, np.arange(1, 91, dtype=np.int32))
    hidden = layer("n", passing("input", 1, WEIGHT_LIMIT), highest_level=highest, ladder=ladder)
    snn = network((1, 1, 1), hidden, layer("out", passing("n", 1), threshold=NEVER))
    sizes = np.rint(np.geomspace(1, INPUT_LIMIT, 30))
    logits = checked_logits(snn, np.concatenate([-sizes[::-1], [0], sizes])[:, None]).ravel()
    assert (np.diff(logits) >= 0).all()
    assert logits.min() > 0


def test_a_gate_multiplies_by_the_zeros_of_a_spread_source():
    values = layer("values", passing("input", 5, INPUT_RANGE), lowest_level=-300, highest_level=300)
    gains = layer("gains", passing("values", 3), highest_level=9)
    spread = passing("gains", 5, resampling=Resampling(Taps.picking(np.arange(1)), Taps.spreading(3, 2)))
    gate = layer("gate", spread, passing("values", 5), lowest_level=-3000, highest_level=3000, is_product=True)
    snn = network((1, 1, 5), values, gains, gate, layer("out", passing("gate", 5), threshold=NEVER))
    assert checked_logits(snn, [[2, 3, 20, 7, -300]]).tolist() == [[4, 0, 60, 0, -2700]]


def test_a_max_pool_may_have_two_sources():
    up = layer("up", passing("input", 2, INPUT_RANGE), highest_level=50)
    down = layer("down", passing("input", 2, -INPUT_RANGE), highest_level=50)
    window = passing("up", 2), passing("down", 2), passing("down", 2, padding=(0, 1))
    pool = layer("pool", *window, highest_level=50, is_max_pool=True)
    snn = network((1, 1, 2), up, down, pool, layer("out", passing("pool", 2), threshold=NEVER))
    assert checked_logits(snn, [[3, -4], [-9, 5], [7, 2]]).tolist() == [[3, 4], [9, 9], [7, 2]]


def test_layers_take_turns_with_their_memory_and_find_their_borders_clear():
    layers = [layer("0", passing("input", 600, INPUT_RANGE), highest_level=1000)]
    for number in range(12):
        shifted = passing(str(number), 600, padding=(0, (-1) ** number * (number + 1)))
        layers.append(layer(str(number + 1), shifted, highest_level=100 if number % 3 else 1000))
    snn = network((1, 1, 600), *layers, layer("out", passing("12", 600), threshold=NEVER))
    logits = checked_logits(snn, np.full((3, 600), 77))
    assert set(logits.ravel()) == {0, 77}
    buffers = make_plan(snn.circuit).buffers.values()
    extent = max(each.start for each in buffers) - min(each.start for each in buffers)
    assert extent < sum(each.sample_size for each in buffers) / 2
