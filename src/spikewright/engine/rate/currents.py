"""Compiled code that does one tile's tasks for a window of steps.

A neuron's current is its drive until a task adds spikes to it. So the window of currents is filled only as needed, and
`filled` has a bit for each of the tile's blocks that is there.
"""

from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.neurons import clipped
from spikewright.engine.rate import packing, plan
from spikewright.engine.rate.layout import BLOCK, TILE
from spikewright.engine.rate.lists import add_listed, list_spikes
from spikewright.engine.rate.synapses import add_from_tables, add_input, add_one_to_one
from spikewright.engine.rate.tasks import KIND, LANE, REUSES_LISTS, TASK_FIELDS
from spikewright.engine.vectors import at, keep_rolled, load, lowest_bit, splat, store, where

_ALL_BLOCKS = 0b1111


@inlined
def currents_of(scratch: Pointer, drive: Pointer, filled: int, blocks: int, steps: int) -> tuple[Pointer, int]:
    """Where the currents of some neighbouring blocks are, and how far apart those of the steps lie."""
    lane, missing = lowest_bit(blocks) * BLOCK, blocks & ~filled
    if missing == blocks:
        return at(drive, lane), 0
    _fill(scratch, drive, missing, steps)
    return at(scratch, lane), TILE


@inlined
def _fill(scratch: Pointer, drive: Pointer, blocks: int, steps: int) -> None:
    while blocks:
        lane = lowest_bit(blocks) * BLOCK
        blocks &= blocks - 1
        for step in range(steps):
            keep_rolled()
            store(at(scratch, step * TILE + lane), load(at(drive, lane), BLOCK))


@inlined
def _round_to_bias(drive: Pointer, mantissa: int, largest_exponent: int) -> None:
    """Round 16 currents, in place, to a chip's `BiasFormat`."""
    values = rounded = clipped(load(drive, BLOCK), mantissa << largest_exponent)
    for exponent in range(largest_exponent):
        limit = mantissa << exponent
        rounded = where((values > limit) | (values < -limit), (values + (1 << exponent)) & -(2 << exponent), rounded)
    store(drive, rounded)


@inlined
def _end_pool_tap(scratch: Pointer, currents: tuple, totals: Pointer, steps: int, are_first: tuple) -> None:
    """Carry a tap's running totals through the steps, keeping each step's largest over the taps."""
    is_first_window, is_first_tap = are_first
    running = splat(0, 32, TILE) if is_first_window else load(totals, TILE)
    for step in range(steps):
        keep_rolled()
        largest = at(scratch, plan.LARGEST + step * TILE)
        running = running + load(at(currents[0], step * currents[1]), TILE)
        best = running if is_first_tap else load(largest, TILE)
        store(largest, where(running > best, running, best))
    store(totals, running)


@inlined
def _end_pool(scratch: Pointer, counts: Pointer, steps: int) -> None:
    """Make the rises of the largest totals the currents. The neurons' counts are the largest so far."""
    previous = load(counts, TILE)
    for step in range(steps):
        keep_rolled()
        row = at(scratch, step * TILE)
        best = load(at(row, plan.LARGEST), TILE)
        store(row, best - previous)
        previous = best


@inlined
def _blocks_of(task: Pointer) -> int:
    if task[KIND] == packing.LIST_64:
        return _ALL_BLOCKS
    return (0b11 if task[KIND] == packing.LIST_32 or task[KIND] == packing.TABLES_32 else 0b1) << (task[LANE] >> 4)


@inlined
def add_up_currents(
    table: Pointer, weights: Pointer, scratch: Pointer, tile: int, state: Pointer, steps: int, is_first: bool
) -> int:
    """Returns `filled`."""
    first_tasks, drive = at(table, table[plan.FIRST_TASKS]), at(state, plan.DRIVE)
    filled = pool_taps = 0
    for index in range(first_tasks[tile], first_tasks[tile + 1]):
        task = at(table, table[plan.TASKS] + index * TASK_FIELDS)
        kind = task[KIND]
        if kind == packing.ANALOGUE:
            if is_first:
                add_input(table, weights, scratch, task, drive)
                if table[plan.BIAS_MANTISSA]:
                    _round_to_bias(at(drive, task[LANE]), table[plan.BIAS_MANTISSA], table[plan.BIAS_EXPONENT])
            continue
        if kind == packing.POOL_TAP:
            currents = currents_of(scratch, drive, filled, _ALL_BLOCKS, steps)
            totals = at(scratch, table[plan.POOL_TOTALS] + task[LANE])
            _end_pool_tap(scratch, currents, totals, steps, (is_first, pool_taps == 0))
            filled, pool_taps = 0, pool_taps + 1
            continue
        is_listed = kind <= packing.LIST_64
        if is_listed and not task[REUSES_LISTS]:
            scratch[plan.ANY_LISTED] = list_spikes(table, scratch, task, steps)
        if is_listed and not scratch[plan.ANY_LISTED]:
            continue
        start = currents_of(scratch, drive, filled, _blocks_of(task), steps)
        filled |= _blocks_of(task)
        if is_listed:
            add_listed(table, weights, scratch, task, steps, start)
        elif kind == packing.ONE_TO_ONE:
            add_one_to_one(table, weights, scratch, task, steps, start)
        else:
            add_from_tables(table, weights, scratch, task, steps, start)
    if pool_taps:
        _end_pool(scratch, at(state, plan.COUNT), steps)
        return _ALL_BLOCKS
    return filled
