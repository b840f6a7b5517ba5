"""Compiled code for one node of one layer: listing spikes, weighting them, and firing.

An entry is three int32: a step, a row of weights, and the value that multiplies the row. A spike is 1, a
spike that is no longer sent is -1, and an input feature is its value.
"""

import numpy as np

from spikewright.engine.graph import neighbours, plan
from spikewright.engine.graph.plan import STEPS_A_WORD, WIDTH
from spikewright.engine.jit import Pointer, called, inlined
from spikewright.engine.layout import BLOCK
from spikewright.engine.neurons import fire
from spikewright.engine.vectors import at, keep_rolled, load, lowest_bit, mask_bits, resize, splat, store, view


@inlined
def ints(state: Pointer, offset: int) -> Pointer:
    return view(at(state, offset), np.int32)


@inlined
def layer_at(state: Pointer, index: int) -> Pointer:
    return at(state, state[plan.LAYERS] + index * plan.LAYER_FIELDS)


@inlined
def level_at(state: Pointer, index: int) -> Pointer:
    return at(state, state[plan.LEVELS] + index * plan.LEVEL_FIELDS)


@inlined
def spikes_of(state: Pointer, layer: Pointer, node: int) -> Pointer:
    return at(state, layer[plan.SPIKES] + node * layer[plan.WORDS])


@inlined
def sums_of(state: Pointer, layer: Pointer, node: int) -> Pointer:
    return at(ints(state, layer[plan.SUMS]), node * state[plan.STEPS] * layer[WIDTH])


@inlined
def list_spikes(layer: Pointer, new: Pointer, old: Pointer, is_change: bool, first_row: int, entries: Pointer) -> int:
    """Entries for the spikes in `new` or, with `is_change`, for their difference from `old`. Returns how many."""
    count = step = channel = 0
    for word in range(layer[plan.WORDS]):
        bits = new[word] ^ old[word] if is_change else new[word]
        while bits:
            bit = lowest_bit(bits)
            entries[3 * count], entries[3 * count + 1] = step + (bit >> 4), first_row + channel + (bit & 15)
            entries[3 * count + 2] = (new[word] >> bit & 1) * 2 - 1 if is_change else 1
            count += 1
            bits &= bits - 1
        channel += BLOCK
        if channel == layer[WIDTH]:
            step, channel = step + STEPS_A_WORD, 0
    return count


@inlined
def deliver(entries: Pointer, count: int, rows: Pointer, width: int, sums: Pointer) -> None:
    for index in range(count):
        keep_rolled()
        entry = at(entries, 3 * index)
        target, row, value = at(sums, entry[0] * width), at(rows, entry[1] * width), entry[2]
        for lane in range(0, width, BLOCK):
            keep_rolled()
            store(at(target, lane), load(at(target, lane), BLOCK) + resize(load(at(row, lane), BLOCK), 32) * value)


@inlined
def _divided(value: float, divisor: int) -> np.int32:
    """To the nearest, halves up. Exact in float64, where division has vector instructions."""
    return np.int32(np.floor((value + (divisor >> 1)) / divisor))


@inlined
def mean_of_members(state: Pointer, weights: Pointer, layer: Pointer, node: int, members: int, out: Pointer) -> None:
    sums, gains, width = sums_of(state, layer, node), at(weights, layer[plan.WEIGHTS]), layer[WIDTH]
    for step in range(state[plan.STEPS]):
        for channel in range(width):
            out[step * width + channel] = _divided(np.float64(sums[step * width + channel]) * gains[channel], members)
    layer[plan.MULTIPLIES] += state[plan.STEPS] * layer[plan.CHANNELS]


@called
def gather(state: Pointer, weights: Pointer, index: int, node: int, degree: int, sums: Pointer) -> None:
    """Work out a convolution's currents afresh, from the node itself and the neighbours in FOUND.

    The first layer's input is constant, so it fills only the first step.
    """
    layer, before = layer_at(state, index), layer_at(state, max(index - 1, 0))
    found, attributes = at(state, state[plan.FOUND]), at(state, state[plan.ATTRIBUTES])
    entries, features = ints(state, state[plan.ENTRIES]), view(at(state, state[plan.FEATURES]), np.uint8)
    is_mean = not at(state, state[plan.RULE])[neighbours.PAST_ONLY]
    steps, width = state[plan.STEPS] if index else 1, layer[WIDTH]
    for lane in range(0, steps * width, BLOCK):
        store(at(sums, lane), splat(0, 32, BLOCK))
    found[degree], attributes[degree] = node, layer[plan.ROOT]
    count = heard = 0
    for edge in range(degree + 1):
        heard, first_row = count, attributes[edge] * layer[plan.INPUTS]
        if index:
            spikes = spikes_of(state, before, found[edge])
            count += list_spikes(before, spikes, spikes, False, first_row, at(entries, 3 * count))
        else:
            for feature in range(layer[plan.INPUTS]):
                value = features[found[edge] * neighbours.MOST_FEATURES + feature]
                entries[3 * count], entries[3 * count + 1], entries[3 * count + 2] = 0, first_row + feature, value
                count += value != 0
    rows = at(weights, layer[plan.WEIGHTS])
    deliver(entries, heard, rows, width, sums)
    if is_mean and degree > 1:
        for lane in range(steps * width):
            sums[lane] = _divided(np.float64(sums[lane]), degree)
        layer[plan.MULTIPLIES] += steps * layer[plan.CHANNELS]
    deliver(at(entries, 3 * heard), count - heard, rows, width, sums)
    # One-hot features, like spikes, only pick rows to add.
    layer[plan.MULTIPLIES if is_mean and index == 0 else plan.SYNOPS] += count * layer[plan.CHANNELS]


@called
def run_neurons(state: Pointer, layer: Pointer, currents: Pointer, stride: int, bias_row: int, spikes: Pointer) -> None:
    """Run a node's neurons through all steps, from a fresh start."""
    width, steps = layer[WIDTH], state[plan.STEPS]
    biases, thresholds = at(ints(state, layer[plan.BIAS]), bias_row * width), ints(state, layer[plan.THRESHOLD])
    for block in range(width // BLOCK):
        bias, threshold = load(at(biases, block * BLOCK), BLOCK), load(at(thresholds, block * BLOCK), BLOCK)
        potential = threshold >> 1
        for first in range(0, steps, STEPS_A_WORD):
            bits = 0
            for step in range(first, min(first + STEPS_A_WORD, steps)):
                keep_rolled()
                current = load(at(currents, step * stride + block * BLOCK), BLOCK) + bias
                potential, _, fired, _ = fire(potential + current, potential, threshold, False, False, False)
                bits |= mask_bits(fired) << (step - first) * BLOCK
            spikes[(first >> 2) * (width >> 4) + block] = bits
    layer[plan.UPDATES] += steps * layer[plan.CHANNELS]
