"""Compiled code for the order in which marked nodes are updated.

Few marked nodes are taken from their lists, layer by layer. A level with many is swept from top to bottom, a band of
cells at a time, with each layer a row behind the one before. A cluster's sums then come into the cache only once.
"""

import numpy as np

from spikewright.engine.events import plan
from spikewright.engine.events.instructions import prefetch
from spikewright.engine.events.nodes import ints, layer_at, level_at, spikes_of, sums_of
from spikewright.engine.events.plan import STEPS_A_WORD, WORD_BITS
from spikewright.engine.events.pools import counts_of
from spikewright.engine.events.updates import MARKED, flags_of, mark, update
from spikewright.engine.jit import Pointer, called, inlined
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import at, extreme, keep_rolled, load, lowest_bit, mask_bits, splat, where

_FEW_MARKED = 128
_BAND = 64  # cells: a bit for each makes a word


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
def _marked_in_band(state: Pointer, layer: Pointer, first: int) -> int:
    return mask_bits(load(at(flags_of(state, layer), first), _BAND) > 0)


@inlined
def _list_band(state: Pointer, level: Pointer, layer: Pointer, first: int) -> None:
    """Make DIRTY the marked cells of a band."""
    marked, count = _marked_in_band(state, layer, first) if 0 <= first < level[plan.CELL_COUNT] else 0, 0
    while marked:
        ints(state, layer[plan.DIRTY])[count] = first + lowest_bit(marked)
        count, marked = count + 1, marked & marked - 1
    layer[plan.DIRTY_COUNT] = count


@inlined
def _near_marked(state: Pointer, level: Pointer, first: int) -> int:
    """A bit for each cell of a band that is marked in the level's pool, or lies next to one that is."""
    pool, columns, near = layer_at(state, level[plan.FIRST_LAYER]), level[plan.COLUMNS], 0
    if first + columns < level[plan.CELL_COUNT]:
        for row in range(-1, 2):
            near |= _marked_in_band(state, pool, first + row * columns)
    return near | near << 1 | near >> 1


@called
def _prefetch_cells(state: Pointer, level: Pointer, first: int, wanted: int, most: int) -> int:
    """Ask for the counts and sums of some of a band's `wanted` cells, and return the rest."""
    while wanted and most:
        cell, wanted, most = first + lowest_bit(wanted), wanted & wanted - 1, most - 1
        prefetch(counts_of(state, layer_at(state, level[plan.FIRST_LAYER]), cell))
        for index in range(level[plan.FIRST_LAYER] + 1, level[plan.END_LAYER]):
            layer = layer_at(state, index)
            prefetch(spikes_of(state, layer, cell))
            for word in range(layer[plan.WORDS] * layer[plan.KEEPS_SUMS]):
                keep_rolled()
                for step in range(STEPS_A_WORD):
                    prefetch(at(sums_of(state, layer, cell), word * WORD_BITS + step * BLOCK))
    return wanted


@called
def _update_listed(state: Pointer, weights: Pointer, index: int, ahead: int, wanted: int) -> int:
    """Between nodes, it asks for the `wanted` cells of the band `ahead`. Returns those that are left."""
    layer = layer_at(state, index)
    for place in range(layer[plan.DIRTY_COUNT]):
        if wanted:
            wanted = _prefetch_cells(state, level_at(state, layer[plan.LEVEL]), ahead, wanted, np.int64(1))
        node = np.int64(ints(state, layer[plan.DIRTY])[place])
        update(state, weights, index, node)
        flags_of(state, layer)[node] = 0
    layer[plan.DIRTY_COUNT] = 0
    return wanted


@inlined
def _sweep(state: Pointer, weights: Pointer, level: Pointer) -> None:
    first, end, lag = level[plan.FIRST_LAYER], level[plan.END_LAYER], level[plan.COLUMNS] + _BAND & -_BAND
    for band in range(0, level[plan.CELL_COUNT] + (end - first - 1) * lag, _BAND):
        ahead = band + lag + _BAND
        wanted = _near_marked(state, level, ahead)
        for index in range(first, end):
            _list_band(state, level, layer_at(state, index), band - (index - first) * lag)
            wanted = _update_listed(state, weights, index, ahead, wanted)
        _prefetch_cells(state, level, ahead, wanted, np.int64(_BAND))


@inlined
def settle(state: Pointer, weights: Pointer) -> None:
    """Update every marked node."""
    if state[plan.NEXT_DUE] <= state[plan.NOW]:
        _mark_aged(state)
    for level_index in range(state[plan.LEVEL_COUNT]):
        level = level_at(state, level_index)
        marked = layer_at(state, level[plan.FIRST_LAYER])[plan.DIRTY_COUNT]
        if level_index and marked > max(level[plan.CELL_COUNT] >> 6, _FEW_MARKED):
            _sweep(state, weights, level)
        else:
            for index in range(level[plan.FIRST_LAYER], level[plan.END_LAYER]):
                _update_listed(state, weights, index, np.int64(0), np.int64(0))
