"""Compiled code that finds a stream's `PastEdges` in a bitmap of the pixels that have a node in the window.

It gives the edges of `neighbours.join`, which tries the pixels one by one. Here each patch of seven pixels in a row
picks a word from a table, with a bit for each of its occupied pixels at that pixel's rank by distance.
"""

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events.instructions import prefetch
from spikewright.engine.events.nodes import attributes_of, ints, record_of
from spikewright.engine.events.plan import PATCH, WORD_BITS
from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.vectors import at, keep_rolled, lowest_bit, view


@inlined
def _byte_of(state: Pointer, pixel: int) -> Pointer:
    return at(view(at(state, state[plan.BITMAP]), np.uint8), pixel >> 3)


@inlined
def _occupied_ranks(state: Pointer, pixel: int, first_rank: int) -> int:
    """A bit for each of 64 offsets from `pixel`, nearest first, that has a node."""
    starts, patches, ranks = at(state, state[plan.PATCH_STARTS]), state[plan.PATCH_COUNT], 0
    table = at(state, state[plan.PATCH_RANKS] + ((first_rank >> 6) * patches << PATCH))
    for patch in range(patches):
        keep_rolled()
        start = pixel + starts[patch]
        ranks |= table[np.int64(view(_byte_of(state, start), np.uint16)[0]) >> (start & 7) & (1 << PATCH) - 1]
        table = at(table, 1 << PATCH)
    return ranks


@inlined
def occupy(state: Pointer, rule: Pointer, node: int, pixel: int, found: Pointer) -> int:
    """Enter a new node at its pixel. List the nodes that it joins in `found`, and return how many there are.

    Their records are only asked for, so each edge's attribute is left as its offset, for `add_ages`.
    """
    attributes, records, size = attributes_of(state, found), record_of(state, np.int64(0)), state[plan.RECORD_SIZE]
    latest, most, degree = at(ints(state, state[plan.LATEST]), pixel), rule[neighbours.MOST_NEIGHBOURS], 0
    for first_rank in range(0, rule[neighbours.OFFSET_COUNT], WORD_BITS):
        ranks = _occupied_ranks(state, pixel, first_rank)
        while ranks and degree < most:
            offset = first_rank + lowest_bit(ranks)
            other = latest[rule[neighbours.OFFSETS + offset]]
            prefetch(at(records, other * size))
            found[degree], attributes[degree] = other, offset
            degree, ranks = degree + 1, ranks & ranks - 1
        if degree == most:
            break
    latest[0], ints(state, state[plan.PIXELS])[node] = node, pixel
    _byte_of(state, pixel)[0] |= 1 << (pixel & 7)
    return degree


@inlined
def add_ages(state: Pointer, rule: Pointer, node: int, found: Pointer, degree: int) -> None:
    attributes, times = attributes_of(state, found), at(record_of(state, np.int64(0)), plan.TIME)
    size = state[plan.RECORD_SIZE]
    time = times[node * size]
    for edge in range(degree):
        attributes[edge] = neighbours.past_attribute(rule, attributes[edge], time - times[found[edge] * size])


@inlined
def vacate(state: Pointer, node: int) -> None:
    """A node leaves the window. Its pixel is then empty, unless a later node has taken it."""
    pixel = np.int64(ints(state, state[plan.PIXELS])[node])
    _byte_of(state, pixel)[0] &= ~(np.int64(ints(state, state[plan.LATEST])[pixel] == node) << (pixel & 7))
