"""Compiled code that carries changes up through the layers, and stops wherever spikes stay the same.

Whatever changes a node's input marks it. Marked nodes are recomputed when a prediction is asked for, so
many events in one place cost one update.
"""

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events.ages import age_level
from spikewright.engine.events.nodes import (
    deliver,
    gather,
    ints,
    layer_at,
    level_at,
    list_changes,
    mean_of_members,
    run_neurons,
    spikes_of,
    sums_of,
)
from spikewright.engine.events.plan import STEPS_A_WORD
from spikewright.engine.jit import Pointer, called, inlined
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import (
    at,
    bits_mask,
    count_bits,
    keep_rolled,
    load_rows,
    lowest_bit,
    store_rows,
    view,
    where,
)
from spikewright.network.graph_network import COUNT_LEVELS

# A node's flags. A marked node is recomputed. A stale one's kept sums are wrong too, as its neighbours have changed.
MARKED, STALE = 1, 2
_MARKED_BITS = 0x0101010101010101  # of eight nodes
_FEW_MARKED = 256
# What happens to a member of a cluster. Each value is also the change in the number of members.
ENTERS, STAYS, LEAVES = np.int64(1), np.int64(0), np.int64(-1)


@inlined
def _flags(state: Pointer, layer: Pointer) -> Pointer:
    return view(at(state, layer[plan.FLAGS]), np.int8)


@inlined
def mark(state: Pointer, layer: Pointer, node: int, flags: int) -> None:
    known = _flags(state, layer)
    if not known[node]:
        ints(state, layer[plan.DIRTY])[layer[plan.DIRTY_COUNT]] = node
        layer[plan.DIRTY_COUNT] += 1
    known[node] |= flags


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
        members, links = ints(state, level[plan.MEMBERS]), ints(state, state[plan.LINKS])
        for direction in range(8):
            other = node + state[level[plan.STEPS_TO] + direction]
            found[degree], attributes[degree] = other, direction
            degree += (links[8 * node + direction] if rule[neighbours.HAS_CROSSING_EDGES] else members[other]) > 0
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
    """Update a cluster's spike counts for a member that ENTERS with `new`, LEAVES with `old`, or STAYS and changes."""
    sums, width, lane = sums_of(state, pool, cell), pool[plan.WIDTH], 0
    for word in range(pool[plan.WORDS]):
        keep_rolled()
        coming, going = 0 if move == LEAVES else new[word], 0 if move == ENTERS else old[word]
        counts = load_rows(at(sums, lane), width, STEPS_A_WORD, BLOCK)
        counts = where(bits_mask(coming), counts + 1, counts)
        store_rows(at(sums, lane), width, STEPS_A_WORD, where(bits_mask(going), counts - 1, counts))
        pool[plan.SYNOPS] += count_bits(coming ^ going)
        lane += BLOCK
        if lane == width:
            sums, lane = at(sums, STEPS_A_WORD * width), 0
    mark(state, pool, cell, MARKED)


@inlined
def _add_to_readout(state: Pointer, weights: Pointer, layer: Pointer, node: int, count: int) -> None:
    """Apply a last-layer node's `count` changed spikes to the classes' totals."""
    entries, totals, classes = ints(state, state[plan.ENTRIES]), at(state, state[plan.TOTALS]), state[plan.CLASSES]
    first_row = ints(state, state[plan.REGIONS])[node] * layer[plan.CHANNELS]
    for entry in range(count):
        row = at(weights, state[plan.READOUT_WEIGHTS] + (first_row + entries[3 * entry + 1]) * classes)
        for label in range(classes):
            totals[label] += row[label] * entries[3 * entry + 2]
    state[plan.READOUT_ADDS] += count * classes


@inlined
def _tell_neighbours(state: Pointer, weights: Pointer, after: Pointer, node: int, count: int, is_present: bool) -> None:
    """Mark a node and its neighbours in the next layer. Where that keeps sums, add the `count` changed spikes."""
    found, attributes = at(state, state[plan.FOUND]), at(state, state[plan.ATTRIBUTES])
    degree = find_neighbours(state, after[plan.LEVEL], node)
    found[degree] = node
    for edge in range(degree + is_present):
        other = found[edge]
        if after[plan.KEEPS_SUMS] and not _flags(state, after)[other] & STALE:
            attribute = 7 - attributes[edge] if edge < degree else after[plan.ROOT]
            rows = at(weights, after[plan.WEIGHTS] + attribute * after[plan.INPUTS] * after[plan.WIDTH])
            deliver(ints(state, state[plan.ENTRIES]), count, rows, after[plan.WIDTH], sums_of(state, after, other))
            after[plan.SYNOPS] += count * after[plan.CHANNELS]
        mark(state, after, other, MARKED)


@inlined
def _recompute(state: Pointer, weights: Pointer, index: int, node: int, members: int, new: Pointer) -> None:
    """Work out a node's spikes in one layer, into `new`."""
    layer, currents = layer_at(state, index), ints(state, state[plan.CURRENTS])
    bias_row, keeps_sums = 0, layer[plan.KEEPS_SUMS]
    if layer[plan.IS_POOL]:
        mean_of_members(state, weights, layer, node, members, currents)
        while members >> bias_row > 1 and bias_row < COUNT_LEVELS - 1:
            bias_row += 1
        if layer[plan.LEVEL] == 1:
            bias_row += COUNT_LEVELS * age_level(state, node, members)
    else:
        currents = sums_of(state, layer, node) if keeps_sums else currents
        if not keeps_sums or _flags(state, layer)[node] & STALE:
            gather(state, weights, index, node, find_neighbours(state, layer[plan.LEVEL], node), currents)
    run_neurons(state, layer, currents, layer[plan.WIDTH] if index else 0, bias_row, new)


@inlined
def _update(state: Pointer, weights: Pointer, index: int, node: int) -> None:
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
    is_last, after = index + 1 == state[plan.LAYER_COUNT], layer_at(state, index + 1)
    if index + 1 == level[plan.END_LAYER] and not is_last:
        cells = ints(state, level[plan.PARENTS] if layer[plan.LEVEL] else state[plan.CELLS])
        add_to_pool(state, after, cells[node], new, old, STAYS)
    else:
        if is_last or after[plan.KEEPS_SUMS]:
            list_changes(layer, new, old, ints(state, state[plan.ENTRIES]))
        if is_last:
            _add_to_readout(state, weights, layer, node, count)
        else:
            _tell_neighbours(state, weights, after, node, count, members > 0)
    for word in range(layer[plan.WORDS]):
        keep_rolled()
        old[word] = new[word]


@inlined
def _mark_aged(state: Pointer) -> None:
    """Mark the clusters whose age level has risen only because time has passed."""
    level, due = level_at(state, 1), at(state, state[plan.DUE])
    pool, members, earliest = layer_at(state, level[plan.FIRST_LAYER]), ints(state, level[plan.MEMBERS]), plan.NEVER
    for cell in range(level[plan.CELL_COUNT]):
        when = due[cell] if members[cell] else plan.NEVER
        if when <= state[plan.NOW]:
            mark(state, pool, cell, MARKED)
        else:
            earliest = min(earliest, when)
    state[plan.NEXT_DUE] = earliest
    state[plan.GRAPH_STEPS] += level[plan.CELL_COUNT]


@inlined
def _sort_marked(state: Pointer, layer: Pointer) -> None:
    """List many marked clusters row by row, so that the neighbours of each are still in the cache from the last."""
    cells, count = level_at(state, layer[plan.LEVEL])[plan.CELL_COUNT], 0
    if layer[plan.LEVEL] and layer[plan.DIRTY_COUNT] > max(cells >> 6, _FEW_MARKED):
        for word in range((cells + 7) >> 3):
            flags = state[layer[plan.FLAGS] + word] & _MARKED_BITS
            while flags:
                ints(state, layer[plan.DIRTY])[count] = 8 * word + (lowest_bit(flags) >> 3)
                count, flags = count + 1, flags & flags - 1


@inlined
def settle(state: Pointer, weights: Pointer) -> None:
    """Update every marked node, layer by layer."""
    if state[plan.NEXT_DUE] <= state[plan.NOW]:
        _mark_aged(state)
    for index in range(state[plan.LAYER_COUNT]):
        layer = layer_at(state, index)
        _sort_marked(state, layer)
        for place in range(layer[plan.DIRTY_COUNT]):
            node = np.int64(ints(state, layer[plan.DIRTY])[place])
            _update(state, weights, index, node)
            _flags(state, layer)[node] = 0
        layer[plan.DIRTY_COUNT] = 0
