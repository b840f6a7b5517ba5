"""From the sums of a strip's block of channels to its levels, and to the synaptic operations that those cost.

Each stage is a short loop of its own. The processor overlaps more of their rounds than it would of one long loop's.
"""

from collections.abc import Callable

import numpy as np

from spikewright.engine.jit import Lanes, Pointer, called, inlined
from spikewright.engine.temporal import plan
from spikewright.engine.temporal.level_vectors import (
    in_channel_order,
    ladder_rungs,
    lane_bit_counts,
    looked_up,
    neighbour_products,
    quotients,
)
from spikewright.engine.temporal.products import BLOCK
from spikewright.engine.vectors import at, keep_rolled, load, resize, splat, store, total, view, where

_PAIRS = BLOCK // 2


@inlined
def _mask_and_factors(rows: Pointer) -> tuple[Lanes, Lanes]:
    return load(rows, BLOCK), load(view(at(rows, BLOCK), np.float32), BLOCK)


@called
def _climb(table: Pointer, layer: Pointer, block: int, memory: Pointer, first: int, count: int) -> None:
    """Find each sum's place on the layer's ladder. The places wait where the strip's levels will go."""
    constants = at(table, layer[plan.CONSTANTS] + block * layer[plan.BLOCK_SIZE])
    sums, places = view(memory, np.int32), view(at(memory, plan.STRIP_LEVELS), np.int16)
    biases, digits = at(table, layer[plan.BIAS_PLACES] + first), layer[plan.LADDER_DIGITS]
    lowest, highest = splat(layer[plan.LADDER_FIRST], 16, BLOCK), splat(layer[plan.LADDER_LAST], 16, BLOCK)
    mask, factors = _mask_and_factors(at(constants, plan.LADDER_SCALING))
    for position in range(count):
        keep_rolled()
        biased = load(at(sums, position * BLOCK), BLOCK) + load(at(constants, biases[position]), BLOCK)
        rungs = ladder_rungs(biased, mask, factors, digits)
        rungs = where(rungs < highest, rungs, highest)
        store(at(places, position * BLOCK), where(rungs > lowest, rungs, lowest) - lowest)


def _sender(item_size: int, has_ladder: bool) -> Callable[..., None]:
    """The loop is so short that deciding these two in it would show."""

    @called
    def send(table: Pointer, layer: Pointer, block: int, memory: Pointer, first: int, count: int) -> None:
        constants = at(table, layer[plan.CONSTANTS] + block * layer[plan.BLOCK_SIZE])
        targets, biases = at(table, layer[plan.TARGETS] + first), at(table, layer[plan.BIAS_PLACES] + first)
        ladder, after_ladder = at(table, layer[plan.LADDER]), load(at(constants, plan.AFTER_LADDER), BLOCK)
        mask, reciprocal = _mask_and_factors(at(constants, plan.THRESHOLD_SCALING))
        lowest, rungs = splat(layer[plan.LOWEST], 16, BLOCK), splat(layer[plan.RUNGS], 16, BLOCK)
        channels, sums = at(memory, block * BLOCK * item_size), view(memory, np.int32)
        for position in range(count):
            keep_rolled()
            sent = at(view(at(memory, plan.STRIP_LEVELS), np.int16), position * BLOCK)
            target = at(channels, targets[position])
            if has_ladder:
                potential = looked_up(ladder, sent) + after_ladder
            else:
                potential = load(at(sums, position * BLOCK), BLOCK) + load(at(constants, biases[position]), BLOCK)
            if item_size == 4:  # a readout
                store(target, in_channel_order(potential))
                continue
            # The circuit keeps its thresholds to few enough digits that float32 divides by them exactly.
            levels = quotients(potential & mask, reciprocal, rungs) + lowest
            store(sent, levels)
            if item_size == 1:
                store(target, resize(levels, 8))
            else:
                store(target, levels)

    return send


_send_bytes, _send_words, _read_out = (_sender(item_size, has_ladder=False) for item_size in (1, 2, 4))
_send_bytes_from_ladder, _send_words_from_ladder = (_sender(item_size, has_ladder=True) for item_size in (1, 2))


@inlined
def send(table: Pointer, layer: Pointer, block: int, memory: Pointer, first: int, count: int) -> None:
    """Turn a strip's sums into levels, which go to the layer's buffer and to the strip's own."""
    if layer[plan.LADDER_DIGITS]:
        _climb(table, layer, block, memory, first, count)
        if layer[plan.ITEM_SIZE] == 2:
            _send_words_from_ladder(table, layer, block, memory, first, count)
        else:
            _send_bytes_from_ladder(table, layer, block, memory, first, count)
    elif layer[plan.ITEM_SIZE] == 2:
        _send_words(table, layer, block, memory, first, count)
    elif layer[plan.ITEM_SIZE] == 1:
        _send_bytes(table, layer, block, memory, first, count)
    else:
        _read_out(table, layer, block, memory, first, count)


@inlined
def _spike_counts(levels: Lanes, rule: int) -> Lanes:
    if rule == plan.ONE_A_DIGIT:
        half = levels >> 1  # Each signed digit is a bit in which n / 2 and 3 n / 2 differ.
        return lane_bit_counts(half ^ (levels + half))
    ones = splat(1, 16, BLOCK)
    return ones if rule == plan.ALWAYS_ONE else where(levels == 0, 0, ones)


@called
def count_synops(
    table: Pointer, layer: Pointer, block: int, memory: Pointer, first: int, count: int, counts: Pointer
) -> None:
    """Add what the strip's levels cost to each sample's count."""
    places, sent = at(table, layer[plan.FAN_OUT_PLACES] + first), view(at(memory, plan.STRIP_LEVELS), np.int16)
    rule, positions = table[plan.SPIKE_RULE], layer[plan.POSITIONS]
    all_fan_outs = view(at(table, layer[plan.FAN_OUTS]), np.int16)
    for part in range(layer[plan.FAN_OUT_PARTS]):
        fan_outs = at(all_fan_outs, (part * layer[plan.BLOCKS] + block) * layer[plan.FAN_OUT_SIZE])
        done, sample = 0, first // positions
        while done < count:
            synops, end = splat(0, 32, _PAIRS), min((sample + 1) * positions - first, count)
            while done < end:
                keep_rolled()
                spikes = _spike_counts(load(at(sent, done * BLOCK), BLOCK), rule)
                synops = synops + neighbour_products(spikes, load(at(fan_outs, places[done]), BLOCK))
                done += 1
            counts[2 * sample] += total(synops) << part * plan.FAN_OUT_BITS
            sample += 1
