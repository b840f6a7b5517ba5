"""Compiled code that carries changes up through the layers, and stops wherever spikes stay the same.

Whatever changes a node's input marks it. Marked nodes are recomputed when a prediction is asked for, so
many events in one place cost one update.
"""

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events.ages import age_level
from spikewright.engine.events.instructions import prefetch
from spikewright.engine.events.nodes import (
    CONSTANT,
    VARYING,
    deliver,
    gather,
    ints,
    layer_at,
    level_at,
    run_neurons,
    spikes_of,
    sums_of,
)
from spikewright.engine.events.plan import TARGETS_A_SPIKE, WORD_BITS
from spikewright.engine.events.pools import STAYS, count_spikes, counts_of, mean_of_members
from spikewright.engine.jit import Pointer, called, inlined
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import (
    at,
    count_bits,
    extreme,
    keep_rolled,
    load,
    lowest_bit,
    mask_bits,
    splat,
    view,
    where,
)
from spikewright.network.graph_network import COUNT_LEVELS

# A node's flags. A marked node is recomputed. A stale one's kept sums are wrong too, as its neighbours have changed.
MARKED, STALE = 1, 2
_FEW_MARKED = 128
_BAND = 256  # cells
_AHEAD = 4  # marked nodes


@inlined
def _flags(state: Pointer, layer: Pointer) -> Pointer:
    return view(at(state, layer[plan.FLAGS]), np.int8)


@inlined
def mark(state: Pointer, layer: Pointer, node: int, flags: int) -> None:
    """It has no branch, which would often be mispredicted. With no `flags` it does nothing."""
    known, count = at(_flags(state, layer), node), layer[plan.DIRTY_COUNT]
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
def _is_joined(state: Pointer, level: Pointer, cluster: int, direction: int, other: int) -> bool:
    if at(state, state[plan.RULE])[neighbours.HAS_CROSSING_EDGES]:
        return ints(state, state[plan.LINKS])[8 * cluster + direction] > 0
    return ints(state, level[plan.MEMBERS])[other] > 0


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
        for direction in range(8):
            other = node + state[level[plan.STEPS_TO] + direction]
            found[degree], attributes[degree] = other, direction
            degree += _is_joined(state, level, node, direction, other)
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
def _aim(state: Pointer, after: Pointer, attribute: int, other: int, is_joined: bool) -> bool:
    """Mark a cluster if it `is_joined`, and make its sums the target of an attribute unless they are stale anyway."""
    hears, size = is_joined & (_flags(state, after)[other] & STALE == 0), after[plan.SUMS_STRIDE]
    own, spare = 2 * after[plan.SUMS] + other * size, 2 * state[plan.SPARE_SUMS] + attribute * size  # in int32
    state[state[plan.TARGETS] + attribute] = spare + (own - spare) * hears
    mark(state, after, other, MARKED * is_joined)
    return hears


@inlined
def _aim_around(state: Pointer, level: Pointer, after: Pointer, node: int, is_present: bool) -> int:
    """Fill TARGETS for a cluster's changes to a layer that keeps sums, and return how many are not spare."""
    heard = np.int64(_aim(state, after, TARGETS_A_SPIKE - 1, node, is_present))
    for direction in range(8):
        other = node + state[level[plan.STEPS_TO] + direction]
        heard += _aim(state, after, 7 - direction, other, _is_joined(state, level, node, direction, other))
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
        if not keeps_sums or _flags(state, layer)[node] & STALE:
            degree = find_neighbours(state, layer[plan.LEVEL], node)
            gather(state, weights, index, node, at(state, state[plan.FOUND]), degree, currents)
    if index:
        run_neurons(state, layer, currents, VARYING, bias_row, new)
    else:
        run_neurons(state, layer, currents, CONSTANT, bias_row, new)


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


@inlined
def _mark_aged(state: Pointer) -> None:
    """Mark the clusters whose age level has risen only because time has passed."""
    level, due = level_at(state, 1), at(state, state[plan.DUE])
    pool, members = layer_at(state, level[plan.FIRST_LAYER]), ints(state, level[plan.MEMBERS])
    earliest = never = splat(plan.NEVER, 64, 8)
    for first in range(0, level[plan.CELL_COUNT], 8):
        when = where(load(at(members, first), 8) > 0, load(at(due, first), 8), never)
        is_due = when < state[plan.NOW] + 1
        earliest, cells = where(is_due | (when > earliest), earliest, when), mask_bits(is_due)
        while cells:
            mark(state, pool, first + lowest_bit(cells), MARKED)
            cells &= cells - 1
    state[plan.NEXT_DUE] = extreme(earliest, "min")
    state[plan.GRAPH_STEPS] += level[plan.CELL_COUNT]


@inlined
def _list_marked(state: Pointer, layer: Pointer, first: int, end: int) -> None:
    """Make DIRTY the marked cells from `first` to `end`, in order. Both are multiples of 64."""
    dirty, flags, count = ints(state, layer[plan.DIRTY]), _flags(state, layer), 0
    for start in range(max(first, 0), min(end, level_at(state, layer[plan.LEVEL])[plan.CELL_COUNT]), WORD_BITS):
        marked = mask_bits(load(at(flags, start), WORD_BITS) > 0)
        while marked:
            dirty[count], count, marked = start + lowest_bit(marked), count + 1, marked & marked - 1
    layer[plan.DIRTY_COUNT] = count


@inlined
def _prefetch_pool(state: Pointer, level: Pointer, index: int, cell: int) -> None:
    """Ask for a cluster's counts, and for the sums below it, which no earlier row has touched."""
    pool, after = layer_at(state, index), layer_at(state, index + 1)
    prefetch(counts_of(state, pool, cell))
    if index + 1 < level[plan.END_LAYER] and after[plan.KEEPS_SUMS]:
        sums = sums_of(state, after, cell + level[plan.COLUMNS] + 1)
        for word in range(after[plan.WORDS]):
            keep_rolled()
            for line in range(plan.STEPS_A_WORD):
                prefetch(at(sums, word * WORD_BITS + line * BLOCK))


@inlined
def settle(state: Pointer, weights: Pointer) -> None:
    """Update every marked node, layer by layer.

    A level with many marked clusters is swept from top to bottom instead, each layer a row behind the one before.
    A cluster's sums are then still in the cache when its neighbours change them, and when it fires.
    """
    if state[plan.NEXT_DUE] <= state[plan.NOW]:
        _mark_aged(state)
    for level_index in range(state[plan.LEVEL_COUNT]):
        level = level_at(state, level_index)
        first, end, cells = level[plan.FIRST_LAYER], level[plan.END_LAYER], level[plan.CELL_COUNT]
        sweeps = level_index > 0 and layer_at(state, first)[plan.DIRTY_COUNT] > max(cells >> 6, _FEW_MARKED)
        lag = level[plan.COLUMNS] + WORD_BITS & -WORD_BITS
        for band in range(0, cells + (end - first - 1) * lag if sweeps else 1, _BAND):
            for index in range(first, end):
                layer, start = layer_at(state, index), band - (index - first) * lag
                if sweeps:
                    _list_marked(state, layer, start, start + _BAND)
                dirty, count = ints(state, layer[plan.DIRTY]), layer[plan.DIRTY_COUNT]
                for place in range(count):
                    if sweeps and index == first:
                        _prefetch_pool(state, level, index, dirty[min(place + _AHEAD, count - 1)])
                    node = np.int64(dirty[place])
                    _update(state, weights, index, node)
                    _flags(state, layer)[node] = 0
                layer[plan.DIRTY_COUNT] = 0
