"""Compiled code for a pool: the spikes of a cluster's members, counted for each step and channel, and their mean.

The counts are bytes, so that a word's take one line of the cache. They wrap around once a cluster has more than
FEW_MEMBERS, and for as long as it does, the counts are also kept in 32 bits.
"""

import numpy as np

from spikewright.engine.events import plan
from spikewright.engine.events.instructions import floor_scaled, spread_bits
from spikewright.engine.events.nodes import divided, sums_of
from spikewright.engine.events.plan import STEPS_A_WORD, WORD_BITS
from spikewright.engine.jit import Pointer, called, inlined
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import at, count_bits, keep_rolled, load, resize, store, view

# What happens to a member of a cluster. Each value is also the change in the number of members.
ENTERS, STAYS, LEAVES = np.int64(1), np.int64(0), np.int64(-1)


@inlined
def counts_of(state: Pointer, pool: Pointer, cell: int) -> Pointer:
    return at(view(at(state, pool[plan.COUNTS]), np.int8), cell * pool[plan.WORDS] * WORD_BITS)


@called
def _count_in_crowd(state: Pointer, pool: Pointer, cell: int, members: int, word: int, coming: int, going: int) -> None:
    sums, counts = at(sums_of(state, pool, cell), word * WORD_BITS), at(counts_of(state, pool, cell), word * WORD_BITS)
    before = resize(load(counts, WORD_BITS), 32) if members == pool[plan.FEW_MEMBERS] else load(sums, WORD_BITS)
    store(sums, before - spread_bits(coming) + spread_bits(going))


@inlined
def count_spikes(state: Pointer, pool: Pointer, cell: int, members: int, new: Pointer, old: Pointer, move: int) -> None:
    """Count a member that ENTERS with `new`, LEAVES with `old`, or STAYS and changes. `members` is from before that."""
    counts, changes = counts_of(state, pool, cell), 0
    for word in range(pool[plan.WORDS]):
        keep_rolled()
        coming, going = 0 if move == LEAVES else new[word], 0 if move == ENTERS else old[word]
        if members >= pool[plan.FEW_MEMBERS]:
            _count_in_crowd(state, pool, cell, members, word, coming, going)
        store(counts, load(counts, WORD_BITS) - spread_bits(coming) + spread_bits(going))
        counts, changes = at(counts, WORD_BITS), changes + count_bits(coming ^ going)
    pool[plan.SYNOPS] += changes


@inlined
def mean_of_members(state: Pointer, weights: Pointer, pool: Pointer, cell: int, members: int, out: Pointer) -> None:
    """A pool's currents: its gain times the mean of the spikes of a cluster's members."""
    counts, sums, gains = counts_of(state, pool, cell), sums_of(state, pool, cell), at(weights, pool[plan.WEIGHTS])
    # As in `divided`. With few members, float32 is off by at most 1/256, and the quotient keeps 1/254 from a whole one.
    half, reciprocal = np.float32(members >> 1) + np.float32(0.5), np.float32(1) / np.float32(members)
    for word in range(pool[plan.WORDS]):
        first = word * WORD_BITS
        if members > pool[plan.FEW_MEMBERS]:
            for lane in range(WORD_BITS):
                out[first + lane] = divided(np.float64(sums[first + lane]) * gains[word * BLOCK + (lane & 15)], members)
        else:
            gain = resize(load(at(gains, word * BLOCK), BLOCK), 32)
            for step in range(STEPS_A_WORD):
                products = gain * load(at(counts, first + step * BLOCK), BLOCK)
                store(at(out, first + step * BLOCK), floor_scaled(products, half, reciprocal))
    pool[plan.MULTIPLIES] += state[plan.STEPS] * pool[plan.CHANNELS]
