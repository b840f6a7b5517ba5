"""Compiled code for events that enter and leave the sliding window."""

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events.ages import add_time
from spikewright.engine.events.instructions import prefetch
from spikewright.engine.events.neighbours import (
    HAS_CROSSING_EDGES,
    IS_UNDIRECTED,
    has_left,
    join,
    pixel_index,
    write_features,
)
from spikewright.engine.events.nodes import (
    CONSTANT,
    VARYING,
    features_of,
    gather,
    ints,
    layer_at,
    level_at,
    record_of,
    run_neurons,
    spikes_of,
)
from spikewright.engine.events.occupancy import add_ages, occupy, vacate
from spikewright.engine.events.pools import ENTERS, LEAVES, counts_of
from spikewright.engine.events.updates import (
    MARKED,
    add_to_pool,
    find_neighbours,
    mark,
    mark_all_layers,
    mark_means_around,
)
from spikewright.engine.jit import Pointer, called, inlined
from spikewright.engine.vectors import at, count_bits, keep_rolled

AHEAD = 8  # Memory is asked for this many events before they enter or leave.


@called
def _count_member(state: Pointer, cell: int, change: int) -> None:
    """Count an event that ENTERS or LEAVES a cluster. A cluster that appears or vanishes is counted a level up."""
    for index in range(1, state[plan.LEVEL_COUNT]):
        level = level_at(state, index)
        members = ints(state, level[plan.MEMBERS])
        members[cell] += change
        mark(state, layer_at(state, level[plan.FIRST_LAYER]), cell, MARKED)
        if members[cell] != (change > 0):
            return
        level[plan.OCCUPIED] += change
        mark_all_layers(state, index, cell)
        if not at(state, state[plan.RULE])[HAS_CROSSING_EDGES]:
            mark_means_around(state, level, cell)
        cell = ints(state, level[plan.PARENTS])[cell] if index + 1 < state[plan.LEVEL_COUNT] else 0


@called
def _count_edges(state: Pointer, node: int, change: int) -> None:
    """Mark the neighbours of a node that ENTERS or LEAVES, and count its undirected edges between clusters."""
    found, cells, links = at(state, state[plan.FOUND]), ints(state, state[plan.CELLS]), ints(state, state[plan.LINKS])
    steps = at(state, level_at(state, 1)[plan.STEPS_TO])
    for edge in range(find_neighbours(state, 0, node)):
        mark_all_layers(state, 0, found[edge])
        if not at(state, state[plan.RULE])[HAS_CROSSING_EDGES]:
            continue
        here, there = np.int64(cells[node]), np.int64(cells[found[edge]])
        for direction in range(8):
            if there - here == steps[direction]:
                links[8 * here + direction] += change
                links[8 * there + 7 - direction] += change
                if links[8 * here + direction] == (change > 0):
                    mark_all_layers(state, 1, here)
                    mark_all_layers(state, 1, there)


@inlined
def _pool_node(state: Pointer, node: int, change: int) -> None:
    """Put a node that ENTERS, and the spikes of its last layer, into its cluster, or take out one that LEAVES."""
    last, cell = layer_at(state, state[plan.EVENT_LAYERS] - 1), np.int64(ints(state, state[plan.CELLS])[node])
    spikes, members = spikes_of(state, last, node), ints(state, level_at(state, 1)[plan.MEMBERS])
    add_to_pool(state, layer_at(state, state[plan.EVENT_LAYERS]), cell, spikes, spikes, change)
    add_time(state, cell, record_of(state, node)[plan.TIME], change)
    if members[cell] > (change < 0):  # The cluster neither appears nor vanishes.
        members[cell] += change
    else:
        _count_member(state, cell, change)


@inlined
def _cell_of(state: Pointer, x: int, y: int) -> int:
    level = level_at(state, 1)
    return ((y * level[plan.RECIPROCAL] >> 32) + 1) * level[plan.COLUMNS] + (x * level[plan.RECIPROCAL] >> 32) + 1


@inlined
def _prefetch_cluster(state: Pointer, cell: int) -> None:
    prefetch(counts_of(state, layer_at(state, state[plan.EVENT_LAYERS]), cell))
    prefetch(at(ints(state, level_at(state, 1)[plan.MEMBERS]), cell))
    prefetch(at(state, state[plan.TIME_SUMS] + cell))


@inlined
def prefetch_place(state: Pointer, rule: Pointer, x: int, y: int) -> None:
    """Ask for what an event will read. In a large view, little of that is still in the cache."""
    pixel, starts = pixel_index(rule, x, y), at(state, state[plan.PATCH_STARTS])
    prefetch(at(state, state[plan.STAMPS] + pixel))
    for patch in range(state[plan.PATCH_COUNT]):
        keep_rolled()
        prefetch(at(ints(state, state[plan.LATEST]), pixel + starts[patch] + plan.PATCH // 2))


@inlined
def expire(state: Pointer, rule: Pointer, newest: int) -> None:
    """Pass over the nodes that are too old, or too many before node number `newest`, so that no new node joins them."""
    number, mask = state[plan.FIRST_FRESH], state[plan.RING_MASK]
    while number < state[plan.NEXT_NODE]:
        if not has_left(rule, number, record_of(state, number & mask)[plan.TIME], newest, state[plan.NOW]):
            break
        if not rule[IS_UNDIRECTED]:
            prefetch(at(ints(state, state[plan.LATEST]), ints(state, state[plan.PIXELS])[number + AHEAD & mask]))
            vacate(state, number & mask)
        _prefetch_cluster(state, np.int64(ints(state, state[plan.CELLS])[number & mask]))
        number += 1
    state[plan.FIRST_FRESH] = number


@called
def remove_before(state: Pointer, end: int) -> None:
    """Take expired nodes out of the graph and their clusters."""
    while state[plan.OLDEST] < end:
        node = state[plan.OLDEST] & state[plan.RING_MASK]
        if at(state, state[plan.RULE])[IS_UNDIRECTED]:
            _count_edges(state, node, LEAVES)
        _pool_node(state, node, LEAVES)
        state[plan.OLDEST] += 1


@inlined
def _waiting(state: Pointer, place: int) -> tuple[int, Pointer, int]:
    """One of the WAITING nodes, its neighbours and its degree."""
    node = state[plan.NEXT_NODE] - state[plan.WAITING] + place & state[plan.RING_MASK]
    room = at(state, state[plan.RULE])[neighbours.MOST_NEIGHBOURS] + 1
    return node, at(state, state[plan.FOUND] + place * room), state[state[plan.DEGREES] + place]


@inlined
def _fix_spikes(state: Pointer, weights: Pointer, index: int, is_constant: bool) -> None:
    """With edges from the past alone, a node's spikes are known on arrival and never change."""
    layer, currents = layer_at(state, index), ints(state, state[plan.CURRENTS])
    for place in range(state[plan.WAITING]):
        node, found, degree = _waiting(state, place)
        spikes = spikes_of(state, layer, node)
        gather(state, weights, index, node, found, degree, currents)
        run_neurons(state, layer, currents, is_constant, 0, spikes)
        for word in range(layer[plan.WORDS]):
            keep_rolled()
            layer[plan.CHANGES] += count_bits(spikes[word])


@called
def admit_waiting(state: Pointer, weights: Pointer) -> None:
    """Each stage takes all the nodes in turn. They seldom depend on each other, so the processor can overlap them."""
    for place in range(state[plan.WAITING]):
        node, found, degree = _waiting(state, place)
        add_ages(state, at(state, state[plan.RULE]), node, found, degree)
    _fix_spikes(state, weights, np.int64(0), CONSTANT)
    for index in range(1, state[plan.EVENT_LAYERS]):
        _fix_spikes(state, weights, index, VARYING)
    for place in range(state[plan.WAITING]):
        remove_before(state, state[state[plan.FRESH_THEN] + place])
        _pool_node(state, _waiting(state, place)[0], ENTERS)
    state[plan.WAITING] = 0


@called
def _keep_edges(state: Pointer, number: int, x: int, y: int) -> int:
    """Store a new node's undirected edges, and return how many. Its spikes wait for the next prediction."""
    found, attributes = at(state, state[plan.FOUND]), at(state, state[plan.ATTRIBUTES])
    node, times = number & state[plan.RING_MASK], at(state, state[plan.TIMES])
    times[node] = state[plan.NOW]
    search = at(state, state[plan.LATEST]), at(state, state[plan.PREVIOUS]), times, state[plan.RING_MASK]
    degree = join(at(state, state[plan.RULE]), number, state[plan.OLDEST], x, y, search, found, attributes)
    first_later, first = (
        ints(state, state[plan.FIRST_LATER]),
        node * at(state, state[plan.RULE])[neighbours.MOST_NEIGHBOURS],
    )
    ints(state, state[plan.EDGE_COUNTS])[node], first_later[node] = degree, 0
    for edge in range(degree):
        other = found[edge] & state[plan.RING_MASK]
        state[state[plan.EDGE_NODES] + first + edge] = found[edge]
        ints(state, state[plan.EDGE_ATTRIBUTES])[first + edge] = attributes[edge]
        ints(state, state[plan.NEXT_LATER])[first + edge], first_later[other] = first_later[other], first + edge + 1
    for index in range(state[plan.EVENT_LAYERS]):
        layer = layer_at(state, index)
        for word in range(layer[plan.WORDS]):
            spikes_of(state, layer, node)[word] = 0
    mark_all_layers(state, 0, node)
    _count_edges(state, node, ENTERS)
    _pool_node(state, node, ENTERS)
    return degree


@inlined
def arrive(state: Pointer, x: int, y: int, polarity: int) -> None:
    """Make a node of a kept event, at the present time."""
    rule, number = at(state, state[plan.RULE]), state[plan.NEXT_NODE]
    expire(state, rule, number)
    if rule[IS_UNDIRECTED]:
        remove_before(state, state[plan.FIRST_FRESH])
    node, cell = number & state[plan.RING_MASK], _cell_of(state, x, y)
    if number == 1:
        state[plan.FIRST_TIME] = state[plan.NOW]
    record_of(state, node)[plan.TIME], ints(state, state[plan.CELLS])[node] = state[plan.NOW], cell
    write_features(rule, x, y, state[plan.NOW] - state[plan.FIRST_TIME], polarity, features_of(state, node))
    state[plan.NEXT_NODE] += 1
    if rule[IS_UNDIRECTED]:
        degree = _keep_edges(state, number, x, y)
    else:
        place = state[plan.WAITING]
        state[plan.WAITING] += 1
        degree = occupy(state, rule, node, pixel_index(rule, x, y), _waiting(state, place)[1])
        state[state[plan.DEGREES] + place], state[state[plan.FRESH_THEN] + place] = degree, state[plan.FIRST_FRESH]
        _prefetch_cluster(state, cell)
    state[plan.GRAPH_STEPS] += rule[neighbours.OFFSET_COUNT] + degree * (1 + rule[neighbours.AGE_LIMIT_COUNT])
