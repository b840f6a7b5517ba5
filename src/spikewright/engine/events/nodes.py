"""Compiled code for one node of one layer: weighting spikes, listing their changes, and firing.

An entry is three int32: a step, a channel, and 1 for a new spike or -1 for one that is no longer sent.
"""

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events.plan import STEPS_A_WORD, WIDTH, WORD_BITS
from spikewright.engine.jit import Pointer, called, inlined
from spikewright.engine.neurons import fire
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import (
    at,
    bits_mask,
    count_bits,
    keep_rolled,
    load,
    load_rows,
    lowest_bit,
    mask_bits,
    pair_products,
    reload_memory,
    resize,
    splat,
    store,
    store_rows,
    view,
    where,
)

_TWO_BLOCKS = 2 * BLOCK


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
    return at(ints(state, layer[plan.SUMS]), node * layer[plan.WORDS] * WORD_BITS)


@inlined
def list_changes(layer: Pointer, new: Pointer, old: Pointer, entries: Pointer) -> None:
    """Write an entry for each spike that is in only one of `new` and `old`."""
    step = channel = 0
    for word in range(layer[plan.WORDS]):
        bits = new[word] ^ old[word]
        while bits:
            bit = lowest_bit(bits)
            entries[0], entries[1], entries[2] = step + (bit >> 4), channel + (bit & 15), (new[word] >> bit & 1) * 2 - 1
            entries, bits = at(entries, 3), bits & bits - 1
        channel += BLOCK
        if channel == layer[WIDTH]:
            step, channel = step + STEPS_A_WORD, 0


@inlined
def deliver(entries: Pointer, count: int, rows: Pointer, width: int, sums: Pointer) -> None:
    """For each entry, add its channel's row of weights to its step of `sums`, or subtract it."""
    for index in range(count):
        keep_rolled()
        entry = at(entries, 3 * index)
        target, row, value = at(sums, entry[0] * width), at(rows, entry[1] * width), entry[2]
        for lane in range(0, width - BLOCK, _TWO_BLOCKS):
            keep_rolled()
            weights = resize(load(at(row, lane), _TWO_BLOCKS), 32) * value
            store(at(target, lane), load(at(target, lane), _TWO_BLOCKS) + weights)
        if width & BLOCK:
            weights_left = resize(load(at(row, width - BLOCK), BLOCK), 32) * value
            store(at(target, width - BLOCK), load(at(target, width - BLOCK), BLOCK) + weights_left)


@inlined
def _divided(value: float, divisor: int) -> np.int32:
    """A whole `value` over `divisor`, rounded to the nearest, halves up.

    It multiplies by the reciprocal, which is quicker. The extra 0.5 keeps the true quotient away from whole numbers,
    so the reciprocal's rounding error cannot change the result.
    """
    return np.int32(np.floor((value + ((divisor >> 1) + 0.5)) * (1 / divisor)))


@inlined
def mean_of_members(state: Pointer, weights: Pointer, layer: Pointer, node: int, members: int, out: Pointer) -> None:
    """A pool's currents (steps, channels): its gain times the mean of the spikes of a cluster's members."""
    sums, gains, width = sums_of(state, layer, node), at(weights, layer[plan.WEIGHTS]), layer[WIDTH]
    for step in range(state[plan.STEPS]):
        for channel in range(width):
            out[step * width + channel] = _divided(np.float64(sums[step * width + channel]) * gains[channel], members)
    layer[plan.MULTIPLIES] += state[plan.STEPS] * layer[plan.CHANNELS]


@inlined
def _add_features(state: Pointer, weights: Pointer, layer: Pointer, first: int, end: int, sums: Pointer) -> int:
    """Add the weighted features of edges `first` to `end` to one step of `sums`, and return how many were not zero.

    If `first` is 0, the sums start from zero.
    """
    found, attributes = at(state, state[plan.FOUND]), at(state, state[plan.ATTRIBUTES])
    features, width, pairs = view(at(state, state[plan.FEATURES]), np.int16), layer[WIDTH], layer[plan.INPUTS] // 2
    for lane in range(0, width, BLOCK):
        total, count = load(at(sums, lane), BLOCK) if first else splat(0, 32, BLOCK), 0
        for edge in range(first, end):
            values = at(features, found[edge] * neighbours.MOST_FEATURES)
            rows = at(weights, layer[plan.PAIRED] + 2 * (attributes[edge] * pairs * width + lane))
            for pair in range(pairs):
                keep_rolled()
                total = total + pair_products(load(at(rows, 2 * pair * width), 32), at(values, 2 * pair), 0, 1)
                count += (values[2 * pair] != 0) + (values[2 * pair + 1] != 0)
        store(at(sums, lane), total)
    return count


@inlined
def _add_spikes(state: Pointer, weights: Pointer, index: int, first: int, end: int, sums: Pointer) -> int:
    """Add the weighted spikes of edges `first` to `end` to `sums` (steps, channels), and return how many there were.

    If `first` is 0, the sums start from zero. A word's 64 bits are unpacked to zeros and ones and all multiplied by
    their weights, which is quicker than finding the ones that are set.
    """
    layer, before = layer_at(state, index), layer_at(state, index - 1)
    found, attributes = at(state, state[plan.FOUND]), at(state, state[plan.ATTRIBUTES])
    unpacked, width, blocks = view(at(state, state[plan.ENTRIES]), np.int16), layer[WIDTH], before[WIDTH] >> 4
    count = 0
    for group in range((state[plan.STEPS] + STEPS_A_WORD - 1) >> 2):
        for lane in range(0, width, BLOCK):
            place = at(sums, group * STEPS_A_WORD * width + lane)
            odd = splat(0, 32, WORD_BITS)  # Two running sums let the processor overlap their additions.
            even = load_rows(place, width, STEPS_A_WORD, BLOCK) if first else odd
            for edge in range(first, end):
                words = at(spikes_of(state, before, found[edge]), group * blocks)
                rows = at(weights, layer[plan.PAIRED] + attributes[edge] * blocks * BLOCK * width + 2 * lane)
                for block in range(blocks):
                    count += count_bits(words[block]) * (lane == 0)
                    store(unpacked, where(bits_mask(words[block]), 1, splat(0, 16, WORD_BITS)))
                    reload_memory()
                    for pair in range(0, BLOCK, 4):
                        even = even + pair_products(load(rows, 32), at(unpacked, pair), BLOCK, STEPS_A_WORD)
                        odd = odd + pair_products(
                            load(at(rows, 2 * width), 32), at(unpacked, pair + 2), BLOCK, STEPS_A_WORD
                        )
                        rows = at(rows, 4 * width)
            store_rows(place, width, STEPS_A_WORD, even + odd)
    return count


@called
def gather(state: Pointer, weights: Pointer, index: int, node: int, degree: int, sums: Pointer) -> None:
    """Work out a convolution's currents afresh, from the node itself and the neighbours in FOUND.

    The first layer's input is constant, so it fills only the first step.
    """
    layer = layer_at(state, index)
    state[state[plan.FOUND] + degree], state[state[plan.ATTRIBUTES] + degree] = node, layer[plan.ROOT]
    steps, first, count = state[plan.STEPS] if index else 1, 0, 0
    end = degree if layer[plan.IS_MEAN] and degree > 1 else degree + 1
    while first <= degree:  # A mean takes the neighbours first, and the node itself after dividing.
        if index:
            count += _add_spikes(state, weights, index, first, end, sums)
        else:
            count += _add_features(state, weights, layer, first, end, sums)
        if end == degree:
            for lane in range(steps * layer[WIDTH]):
                sums[lane] = _divided(np.float64(sums[lane]), degree)
            layer[plan.MULTIPLIES] += steps * layer[plan.CHANNELS]
        first, end = end, degree + 1
    # One-hot features, like spikes, only pick rows of weights to add. Coordinates are multiplied by them.
    multiplies = index == 0 and at(state, state[plan.RULE])[neighbours.HAS_COORDINATES] != 0
    layer[plan.MULTIPLIES if multiplies else plan.SYNOPS] += count * layer[plan.CHANNELS]


@called
def run_neurons(state: Pointer, layer: Pointer, currents: Pointer, stride: int, bias_row: int, spikes: Pointer) -> None:
    """Run a node's neurons through all steps, from a fresh start. Each step's currents are `stride` after the last."""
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
                potential, _, fired, _ = fire(
                    potential + current, potential, threshold, signed=False, hard_reset=False, is_strict=False
                )
                bits |= mask_bits(fired) << (step - first) * BLOCK
            spikes[(first >> 2) * (width >> 4) + block] = bits
    layer[plan.UPDATES] += steps * layer[plan.CHANNELS]
