"""Compiled code for one node of one layer: weighting spikes, and firing.

A word of spikes has 16 channels for each of four steps. A node's sums and currents lie in the order of its bits.
"""

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events.plan import BLOCKS, GROUPS, NIBBLE_TABLE, STEPS_A_WORD, WORD_BITS
from spikewright.engine.jit import Lanes, Pointer, inlined
from spikewright.engine.neurons import fire
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import (
    at,
    count_bits,
    keep_rolled,
    load,
    mask_bits,
    pair_products,
    splat,
    store,
    view,
)

VARYING, CONSTANT = False, True  # currents, from step to step


@inlined
def ints(state: Pointer, offset: int) -> Pointer:
    return view(at(state, offset), np.int32)


@inlined
def layer_at(state: Pointer, index: int) -> Pointer:
    return at(state, plan.LAYERS + index * plan.LAYER_FIELDS)


@inlined
def level_at(state: Pointer, index: int) -> Pointer:
    return at(state, state[plan.LEVELS] + index * plan.LEVEL_FIELDS)


@inlined
def record_of(state: Pointer, node: int) -> Pointer:
    return at(state, state[plan.RECORDS] + node * state[plan.RECORD_SIZE])


@inlined
def features_of(state: Pointer, node: int) -> Pointer:
    return view(at(record_of(state, node), plan.FEATURES), np.int16)


@inlined
def attributes_of(state: Pointer, found: Pointer) -> Pointer:
    """Those of the edges to a list of neighbours in FOUND."""
    return at(found, state[plan.ATTRIBUTES] - state[plan.FOUND])


@inlined
def spikes_of(state: Pointer, layer: Pointer, node: int) -> Pointer:
    return at(state, layer[plan.SPIKES] + node * layer[plan.STRIDE])


@inlined
def sums_of(state: Pointer, layer: Pointer, node: int) -> Pointer:
    return at(ints(state, layer[plan.SUMS]), node * layer[plan.SUMS_STRIDE])


@inlined
def divided(value: float, divisor: int) -> np.int32:
    """A whole `value` over `divisor`, rounded to the nearest, halves up.

    It multiplies by the reciprocal, which is quicker. The extra 0.5 keeps the true quotient away from whole numbers,
    so the reciprocal's rounding error cannot change the result.
    """
    return np.int32(np.floor((value + ((divisor >> 1) + 0.5)) * (1 / divisor)))


@inlined
def _add_features(
    state: Pointer, weights: Pointer, layer: Pointer, found: Pointer, first: int, end: int, sums: Pointer
) -> int:
    """Add the weighted features of edges `first` to `end` to one step of `sums`, and return how many were not zero.

    If `first` is 0, the sums start from zero.
    """
    attributes = attributes_of(state, found)
    table, count = at(weights, layer[plan.GATHERED]), 0
    features, stride = features_of(state, np.int64(0)), 4 * state[plan.RECORD_SIZE]
    for block in range(layer[BLOCKS]):
        total, count = load(at(sums, block * BLOCK), BLOCK) if first else splat(0, 32, BLOCK), 0
        for pair in range(layer[plan.INPUTS] >> 1):
            for edge in range(first, end):
                keep_rolled()
                values = at(features, found[edge] * stride + 2 * pair)
                total = total + pair_products(load(at(table, attributes[edge] * 32), 32), values, 0, 1)
                count += (values[0] != 0) + (values[1] != 0)
            table = at(table, (layer[plan.ROOT] + 1) * 32)
        store(at(sums, block * BLOCK), total)
    return count


@inlined
def _with_step(total: Lanes, table: Pointer, bits: int) -> Lanes:
    """Add the weights of the lowest 16 spikes in `bits`. Each four of them pick a row of their summed weights."""
    for byte in range(2):
        low, high = bits >> 8 * byte & 15, ~bits >> 8 * byte + 4 & 15
        rows = at(table, byte * plan.BYTE_ROWS * BLOCK)
        total = total + load(at(rows, (15 + low) * BLOCK), BLOCK) + load(at(rows, high * BLOCK), BLOCK)
    return total


@inlined
def _add_spikes(
    state: Pointer, weights: Pointer, index: int, found: Pointer, first: int, end: int, sums: Pointer
) -> int:
    """Add the weighted spikes of edges `first` to `end` to `sums`, and return how many there were.

    If `first` is 0, the sums start from zero.
    """
    layer, before = layer_at(state, index), layer_at(state, index - 1)
    attributes = attributes_of(state, found)
    sources, blocks, count = before[BLOCKS], layer[BLOCKS], 0
    tables, size = view(at(weights, layer[plan.GATHERED]), np.int32), (layer[plan.ROOT] + 1) * NIBBLE_TABLE
    for block in range(blocks):
        count = 0
        for group in range(state[GROUPS]):
            place = at(sums, (group * blocks + block) * WORD_BITS)
            one = two = three = four = splat(0, 32, BLOCK)
            if first:
                one, two = load(place, BLOCK), load(at(place, BLOCK), BLOCK)
                three, four = load(at(place, 2 * BLOCK), BLOCK), load(at(place, 3 * BLOCK), BLOCK)
            for source in range(sources):
                words = at(state, before[plan.SPIKES] + group * sources + source)
                table_set, stride = at(tables, (block * sources + source) * size), before[plan.STRIDE]
                for edge in range(first, end):
                    keep_rolled()
                    bits, table = words[found[edge] * stride], at(table_set, attributes[edge] * NIBBLE_TABLE)
                    one, two = _with_step(one, table, bits), _with_step(two, table, bits >> 16)
                    three, four = _with_step(three, table, bits >> 32), _with_step(four, table, bits >> 48)
                    count += count_bits(bits)
            store(place, one)
            store(at(place, BLOCK), two)
            store(at(place, 2 * BLOCK), three)
            store(at(place, 3 * BLOCK), four)
    return count


@inlined
def gather(state: Pointer, weights: Pointer, index: int, node: int, found: Pointer, degree: int, sums: Pointer) -> None:
    """Work out a convolution's currents afresh, from the node itself and the neighbours `found`.

    The first layer's input is constant, so it has only one current for each channel.
    """
    layer = layer_at(state, index)
    found[degree], attributes_of(state, found)[degree] = node, layer[plan.ROOT]
    first, count = 0, 0
    end = degree if layer[plan.IS_MEAN] and degree > 1 else degree + 1
    while first <= degree:  # A mean takes the neighbours first, and the node itself after dividing.
        if index:
            count += _add_spikes(state, weights, index, found, first, end, sums)
        else:
            count += _add_features(state, weights, layer, found, first, end, sums)
        if end == degree:
            for lane in range(layer[plan.WORDS] * WORD_BITS if index else layer[BLOCKS] * BLOCK):
                sums[lane] = divided(np.float64(sums[lane]), degree)
            layer[plan.MULTIPLIES] += (state[plan.STEPS] if index else 1) * layer[plan.CHANNELS]
        first, end = end, degree + 1
    # One-hot features, like spikes, only pick rows of weights to add. Coordinates are multiplied by them.
    multiplies = index == 0 and at(state, state[plan.RULE])[neighbours.HAS_COORDINATES] != 0
    layer[plan.MULTIPLIES if multiplies else plan.SYNOPS] += count * layer[plan.CHANNELS]


@inlined
def run_neurons(
    state: Pointer, layer: Pointer, currents: Pointer, is_constant: bool, bias_row: int, spikes: Pointer
) -> None:
    """Run a node's neurons through all steps, from a fresh start."""
    blocks, groups, last_steps = layer[BLOCKS], state[GROUPS], state[plan.LAST_STEPS]
    biases = at(ints(state, layer[plan.BIAS]), bias_row * blocks * BLOCK)
    thresholds = ints(state, layer[plan.THRESHOLD])
    for block in range(blocks):
        bias, threshold = load(at(biases, block * BLOCK), BLOCK), load(at(thresholds, block * BLOCK), BLOCK)
        potential, word, left = threshold >> 1, block, groups
        while True:
            bits, left = 0, left - 1
            for step in range(STEPS_A_WORD):
                place = block * BLOCK if is_constant else word * WORD_BITS + step * BLOCK
                current = load(at(currents, place), BLOCK) + bias
                potential, _, fired, _ = fire(
                    potential + current, potential, threshold, signed=False, hard_reset=False, is_strict=False
                )
                bits |= mask_bits(fired) << step * BLOCK
            if not left:
                break
            spikes[word], word = bits, word + blocks
        spikes[word] = bits & last_steps
    layer[plan.UPDATES] += state[plan.STEPS] * layer[plan.CHANNELS]
