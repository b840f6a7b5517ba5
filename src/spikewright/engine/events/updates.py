"""Compiled code that carries changes up through the layers, and stops wherever spikes stay the same.

Whatever changes a node's input marks it. Marked nodes are recomputed when a prediction is asked for, so
many events in one place cost one update.
"""

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events.ages import age_level
from spikewright.engine.events.delivery import deliver
from spikewright.engine.events.nodes import (
    CONSTANT,
    VARYING,
    gather,
    ints,
    layer_at,
    level_at,
    run_neurons,
    spikes_of,
    sums_of,
)
from spikewright.engine.events.plan import TARGETS_A_SPIKE
from spikewright.engine.events.pools import STAYS, count_spikes, mean_of_members
from spikewright.engine.jit import Pointer, called, inlined
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import (
    at,
    count_bits,
    keep_rolled,
    load,
    lowest_bit,
    mask_bits,
    view,
)
from spikewright.network.graph_network import COUNT_LEVELS

# A node's flags. A marked node is recomputed. A stale one's kept sums are wrong too, as its neighbours have changed.
MARKED, STALE = 1, 2


@inlined
def flags_of(state: Pointer, layer: Pointer) -> Pointer:
    return view(at(state, layer[plan.FLAGS]), np.int8)


@inlined
def mark(state: Pointer, layer: Pointer, node: int, flags: int) -> None:
    """It has no branch, which would often be mispredicted. With no `flags` it does nothing."""
    known, count = at(flags_of(state, layer), node), layer[plan.DIRTY_COUNT]
    was = known[0]
    ints(state, layer[plan.DIRTY])[count], known[0] = node, was | flags
    layer[plan.DIRTY_COUNT] = count + (flags & ~was & MARKED)


@called
def mark_all_layers(state: Pointer, level_index: int, node: int) -> None:
    level = level_at(state, level_index)
    for index in range(level[plan.FIRST_LAYER], level[plan.END_LAYER]):
        mark(state, layer_at(state, index), node, MARKED | STALE)


@inlined
def mark_means_around(state: Pointer, level: Pointer, cluster: int) -> None:
    """A cluster has appeared or vanished. Even if it has no spikes, that changes its neighbours' means."""
    for index in range(level[plan.FIRST_LAYER], level[plan.END_LAYER]):
        layer = layer_at(state, index)
        for direction in range(8 * layer[plan.IS_MEAN]):
            other = cluster + state[level[plan.STEPS_TO] + direction]
            if ints(state, level[plan.MEMBERS])[other]:
                mark(state, layer, other, MARKED)


@inlined
def _joined_around(state: Pointer, level: Pointer, cluster: int) -> int:
    """A bit for each direction in which a cluster has an edge."""
    if at(state, state[plan.RULE])[neighbours.HAS_CROSSING_EDGES]:
        return mask_bits(load(at(ints(state, state[plan.LINKS]), 8 * cluster), 8) > 0)
    middle, columns = at(ints(state, level[plan.MEMBERS]), cluster - 1), level[plan.COLUMNS]
    above, beside = mask_bits(load(at(middle, -columns), 4) > 0), mask_bits(load(middle, 4) > 0)
    below = mask_bits(load(at(middle, columns), 4) > 0)
    return above & 7 | (beside & 1) << 3 | (beside & 4) << 2 | (below & 7) << 5


@called
def find_neighbours(state: Pointer, level_index: int, node: int) -> int:
    """Fill FOUND and ATTRIBUTES with a node's neighbours in the window, and return how many there are."""
    rule, found, attributes = (
        at(state, state[plan.RULE]),
        at(state, state[plan.FOUND]),
        at(state, state[plan.ATTRIBUTES]),
    )
    degree = 0
    if level_index:
        level = level_at(state, level_index)
        joined = _joined_around(state, level, node)
        for direction in range(8):
            other = node + state[level[plan.STEPS_TO] + direction]
            found[degree], attributes[degree] = other, direction
            degree += joined >> direction & 1
    else:
        most, lengths = rule[neighbours.MOST_NEIGHBOURS], ints(state, state[plan.EDGE_ATTRIBUTES])
        for edge in range(node * most, node * most + ints(state, state[plan.EDGE_COUNTS])[node]):
            other = state[state[plan.EDGE_NODES] + edge]
            found[degree], attributes[degree] = other & state[plan.RING_MASK], lengths[edge]
            degree += other >= state[plan.OLDEST]
        later = ints(state, state[plan.FIRST_LATER])[node]
        while later:  # The list holds each edge's index plus one, so that zero can end it.
            found[degree], attributes[degree] = (later - 1) // most, lengths[later - 1]
            degree += 1
            later = ints(state, state[plan.NEXT_LATER])[later - 1]
    state[plan.GRAPH_STEPS] += 8 if level_index else degree
    return degree


@inlined
def add_to_pool(state: Pointer, pool: Pointer, cell: int, new: Pointer, old: Pointer, move: int) -> None:
    members = ints(state, level_at(state, pool[plan.LEVEL])[plan.MEMBERS])[cell]
    count_spikes(state, pool, cell, np.int64(members), new, old, move)
    mark(state, pool, cell, MARKED)


@inlined
def _add_to_readout(state: Pointer, weights: Pointer, layer: Pointer, node: int, new: Pointer, old: Pointer) -> None:
    """Apply a last-layer node's changed spikes to the classes' totals."""
    totals, classes, block = at(state, state[plan.TOTALS]), state[plan.CLASSES], 0
    first_row = ints(state, state[plan.REGIONS])[node] * layer[plan.CHANNELS]
    for word in range(layer[plan.WORDS]):
        coming, changed = new[word], new[word] ^ old[word]
        while changed:
            bit = lowest_bit(changed)
            row = at(weights, state[plan.READOUT_WEIGHTS] + (first_row + block * BLOCK + (bit & 15)) * classes)
            for label in range(classes):
                keep_rolled()
                totals[label] += row[label] * ((coming >> bit & 1) * 2 - 1)
            changed &= changed - 1
        block = 0 if block + 1 == layer[plan.BLOCKS] else block + 1


@inlined
def _aim_around(state: Pointer, level: Pointer, after: Pointer, node: int, is_present: bool) -> int:
    """Mark a cluster and its neighbours in a layer that keeps sums, and make those sums the TARGETS.

    Spare sums stand in for the missing and the stale ones. Returns how many are not spare.
    """
    targets, flags, dirty = at(state, state[plan.TARGETS]), flags_of(state, after), ints(state, after[plan.DIRTY])
    size, sums, spares = after[plan.SUMS_STRIDE], 2 * after[plan.SUMS], 2 * state[plan.SPARE_SUMS]  # in int32
    joined, steps = _joined_around(state, level, node) | is_present << 8, at(state, level[plan.STEPS_TO])
    count, heard = after[plan.DIRTY_COUNT], 0
    for direction in range(TARGETS_A_SPIKE):
        other, attribute = (node + steps[direction], 7 - direction) if direction < 8 else (node, direction)
        is_joined, was = joined >> direction & 1, flags[other]
        hears = is_joined & (was & STALE == 0)
        targets[attribute] = sums + other * size if hears else spares + attribute * size
        dirty[count], flags[other] = other, was | is_joined * MARKED
        count, heard = count + (is_joined & ~was), heard + hears
    after[plan.DIRTY_COUNT] = count
    state[plan.GRAPH_STEPS] += 8
    return heard


@inlined
def _mark_around(state: Pointer, after: Pointer, node: int, is_present: bool) -> None:
    found, degree = at(state, state[plan.FOUND]), find_neighbours(state, after[plan.LEVEL], node)
    found[degree] = node
    for edge in range(degree + is_present):
        mark(state, after, found[edge], MARKED)


@inlined
def _recompute(state: Pointer, weights: Pointer, index: int, node: int, members: int, new: Pointer) -> None:
    """Work out a node's spikes in one layer, into `new`."""
    layer, currents = layer_at(state, index), ints(state, state[plan.CURRENTS])
    bias_row, keeps_sums = 0, layer[plan.KEEPS_SUMS]
    if layer[plan.IS_POOL]:
        mean_of_members(state, weights, layer, node, members, currents)
        for power in range(1, COUNT_LEVELS):
            bias_row += members >= 1 << power
        if layer[plan.LEVEL] == 1:
            bias_row += COUNT_LEVELS * age_level(state, node, members)
    else:
        currents = sums_of(state, layer, node) if keeps_sums else currents
        if not keeps_sums or flags_of(state, layer)[node] & STALE:
            degree = find_neighbours(state, layer[plan.LEVEL], node)
            gather(state, weights, index, node, at(state, state[plan.FOUND]), degree, currents)
    if index:
        run_neurons(state, layer, currents, VARYING, bias_row, new)
    else:
        run_neurons(state, layer, currents, CONSTANT, bias_row, new)


@inlined
def update(state: Pointer, weights: Pointer, index: int, node: int) -> None:
    """Recompute a marked node, and pass any change in its spikes to the next layer or the readout."""
    layer, new = layer_at(state, index), at(state, state[plan.NEW_SPIKES])
    level, old = level_at(state, layer[plan.LEVEL]), spikes_of(state, layer, node)
    if layer[plan.LEVEL]:
        members = ints(state, level[plan.MEMBERS])[node]
    elif (node - state[plan.OLDEST]) & state[plan.RING_MASK] < state[plan.NEXT_NODE] - state[plan.OLDEST]:
        members = 1
    else:
        return  # It left the window after it was marked, and its spikes were taken out of its cluster then.
    if members:
        _recompute(state, weights, index, node, members, new)
    else:
        for word in range(layer[plan.WORDS]):
            new[word] = 0
    count = 0
    for word in range(layer[plan.WORDS]):
        keep_rolled()
        count += count_bits(new[word] ^ old[word])
    if count == 0:
        return
    layer[plan.CHANGES] += count
    after = layer_at(state, index + 1)
    if index + 1 == state[plan.LAYER_COUNT]:
        _add_to_readout(state, weights, layer, node, new, old)
        state[plan.READOUT_ADDS] += count * state[plan.CLASSES]
    elif after[plan.IS_POOL]:
        cells = ints(state, level[plan.PARENTS] if layer[plan.LEVEL] else state[plan.CELLS])
        add_to_pool(state, after, np.int64(cells[node]), new, old, STAYS)
    elif after[plan.KEEPS_SUMS]:
        after[plan.SYNOPS] += _aim_around(state, level, after, node, members > 0) * count * after[plan.CHANNELS]
        deliver(state, weights, layer, after, new, old)
    else:
        _mark_around(state, after, node, members > 0)
    for word in range(layer[plan.WORDS]):
        keep_rolled()
        old[word] = new[word]
