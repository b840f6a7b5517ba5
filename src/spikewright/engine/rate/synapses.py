"""Compiled code that sums one tile's currents for a window of steps, by the tasks of `plan`.

Spikes are int16 in (tile, step, neuron) order. Pairs of neighbouring neurons that spiked at all in the
window are listed in order, each by slot and place. Each listed pair adds its weights times its spikes to
every step's current, held in registers; silent pairs cost nothing.

Binary spikes are also kept as bits: a word for each eight neurons, with a byte a step. A small kernel looks each
byte up in a table of summed weights.
"""

from collections.abc import Callable

import numpy as np

from spikewright.engine.jit import Lanes, Pointer, inlined
from spikewright.engine.rate import packing, plan
from spikewright.engine.rate.layout import BLOCK, TILE
from spikewright.engine.rate.packing import BYTE, TABLE_ROWS
from spikewright.engine.rate.plan import END_SOURCE, FIRST_RUN, FIRST_SOURCE, RUN_FIELDS, TASK_FIELDS, WEIGHTS, WINDOW
from spikewright.engine.vectors import (
    at,
    has_wide_registers,
    keep_rolled,
    load,
    load_rows,
    pair_products,
    pick_rows,
    splat,
    store,
    store_rows,
    view,
    where,
)
from spikewright.network.populations import INPUT_FRACTION_BITS


@inlined
def add_input(task: Pointer, runs: Pointer, weights: Pointer, coded: Pointer, drive: Pointer) -> None:
    sums = splat(1 << (INPUT_FRACTION_BITS - 1), 64, BLOCK)
    for index in range(task[FIRST_RUN], task[TASK_FIELDS + FIRST_RUN]):
        run = at(runs, index * RUN_FIELDS)
        for pair in range(run[FIRST_SOURCE], run[END_SOURCE]):
            keep_rolled()
            row = load(at(weights, run[WEIGHTS] + pair * 2 * BLOCK), 32)
            sums = sums + pair_products(row, at(coded, 2 * pair), 0, 1)
    lanes = at(drive, task[plan.LANE])
    store(lanes, load(lanes, BLOCK) + (sums >> INPUT_FRACTION_BITS))


@inlined
def _place_of(slot: int) -> int:
    """Where a neuron's spike of the window's first step lies."""
    return (slot & -TILE) * WINDOW + (slot & TILE - 1)


def _pair_sum(width: int, steps: int) -> Callable[..., Lanes]:
    row_size = 2 * width

    @inlined
    def add_pairs(sums: Lanes, run: Pointer, step: int, memory: tuple) -> Lanes:
        _, weights, spikes, _, block_starts, active = memory
        rows, heard = at(weights, run[WEIGHTS]), at(spikes, step * TILE)
        listed, end = np.int64(block_starts[run[FIRST_SOURCE]]), np.int64(block_starts[run[END_SOURCE]])
        while listed < end:
            keep_rolled()
            row = load(at(rows, active[listed] * width), row_size)
            sums = sums + pair_products(row, at(heard, active[listed + 1]), TILE, steps)
            listed += 2
        return sums

    return add_pairs


def _table_sum(width: int, steps: int) -> Callable[..., Lanes]:
    @inlined
    def add_table_rows(sums: Lanes, run: Pointer, step: int, memory: tuple) -> Lanes:
        _, weights, _, bits, _, _ = memory
        tables = view(at(weights, run[WEIGHTS]), np.int32)
        for byte in range(run[FIRST_SOURCE], run[END_SOURCE]):
            keep_rolled()
            sums = sums + pick_rows(at(tables, byte * TABLE_ROWS * width), bits[byte] >> BYTE * step, steps, width)
        return sums

    return add_table_rows


def _adder(run_sum: Callable[[int, int], Callable[..., Lanes]], width: int) -> Callable[..., None]:
    """Does a task with as many steps a pass as the registers hold."""

    def in_passes(steps_a_pass: int) -> Callable[..., None]:
        add_run = run_sum(width, steps_a_pass)

        @inlined
        def add_runs(task: Pointer, steps: int, memory: tuple, currents: Pointer) -> None:
            for step in range(0, steps if steps_a_pass < WINDOW else 1, steps_a_pass):
                lanes = at(currents, step * TILE + task[plan.LANE])
                sums = load_rows(lanes, TILE, steps_a_pass, width)
                for index in range(task[FIRST_RUN], task[TASK_FIELDS + FIRST_RUN]):
                    sums = add_run(sums, at(memory[0], index * RUN_FIELDS), step, memory)
                store_rows(lanes, TILE, steps_a_pass, sums)

        return add_runs

    by_8, by_4, by_2 = map(in_passes, (8, 4, 2))

    @inlined
    def add(task: Pointer, steps: int, memory: tuple, currents: Pointer) -> None:
        if has_wide_registers() and steps > 4:
            by_8(task, steps, memory, currents)
        elif has_wide_registers() or width == BLOCK:
            by_4(task, steps, memory, currents)
        else:
            by_2(task, steps, memory, currents)

    return add


_narrow, _wide, _narrow_tables, _wide_tables = (
    _adder(run_sum, width) for run_sum in (_pair_sum, _table_sum) for width in (BLOCK, 2 * BLOCK)
)


@inlined
def _add_one_to_one(task: Pointer, memory: tuple, currents: Pointer) -> None:
    runs, weights, spikes, _, _, _ = memory
    lanes = at(currents, task[plan.LANE])
    sums = load_rows(lanes, TILE, WINDOW, BLOCK)
    for index in range(task[FIRST_RUN], task[TASK_FIELDS + FIRST_RUN]):
        run = at(runs, index * RUN_FIELDS)
        for slot in range(run[FIRST_SOURCE] * BLOCK, run[END_SOURCE] * BLOCK, BLOCK):
            keep_rolled()
            repeated = load_rows(at(weights, run[WEIGHTS] + slot), 0, WINDOW, BLOCK)
            sums = sums + load_rows(at(spikes, _place_of(slot)), TILE, WINDOW, BLOCK) * repeated
    store_rows(lanes, TILE, WINDOW, sums)


@inlined
def add_spikes(task: Pointer, steps: int, memory: tuple, currents: Pointer) -> None:
    if task[plan.KIND] == packing.NARROW:
        _narrow(task, steps, memory, currents)
    elif task[plan.KIND] == packing.WIDE:
        _wide(task, steps, memory, currents)
    elif task[plan.KIND] == packing.NARROW_TABLES:
        _narrow_tables(task, steps, memory, currents)
    elif task[plan.KIND] == packing.WIDE_TABLES:
        _wide_tables(task, steps, memory, currents)
    else:
        _add_one_to_one(task, memory, currents)


@inlined
def end_pool_tap(currents: Pointer, totals: Pointer, steps: int, is_first_window: bool, is_first_tap: bool) -> None:
    """Carry a tap's running totals through the steps, keeping each step's largest over the taps."""
    running = splat(0, 32, TILE) if is_first_window else load(totals, TILE)
    for step in range(steps):
        keep_rolled()
        row = at(currents, step * TILE)
        running = running + load(row, TILE)
        store(row, splat(0, 32, TILE))
        best = running if is_first_tap else load(at(row, plan.LARGEST), TILE)
        store(at(row, plan.LARGEST), where(running > best, running, best))
    store(totals, running)


@inlined
def end_pool(currents: Pointer, counts: Pointer, steps: int) -> None:
    """Make the rises of the largest totals the currents. The neurons' counts are the largest so far."""
    previous = load(counts, TILE)
    for step in range(steps):
        keep_rolled()
        row = at(currents, step * TILE)
        best = load(at(row, plan.LARGEST), TILE)
        store(row, best - previous)
        previous = best
