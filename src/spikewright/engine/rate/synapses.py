"""Compiled code for the tasks that need no lists: the input, tables of summed weights, and one-to-one kernels.

A task for spikes adds to the currents that it finds at `start`, which is an address and the distance between steps.
It leaves the sums in the window of currents that opens the scratch memory.
"""

from collections.abc import Callable

import numpy as np

from spikewright.engine.jit import Lanes, Pointer, inlined
from spikewright.engine.rate import packing, plan
from spikewright.engine.rate.layout import BLOCK, BYTE, TILE
from spikewright.engine.rate.packing import LOW_HALF_BIAS, TABLE_ROWS
from spikewright.engine.rate.plan import PLANES_A_SIGN, WORD_STEPS
from spikewright.engine.rate.tasks import (
    BASE_ROW,
    END_SOURCE,
    FIRST_RUN,
    FIRST_SOURCE,
    KIND,
    LANE,
    ROW_OFFSET,
    RUN_FIELDS,
    TASK_FIELDS,
)
from spikewright.engine.vectors import (
    at,
    keep_rolled,
    load,
    load_rows,
    pair_products,
    pick_rows,
    pointer,
    splat,
    store,
    store_rows,
    view,
)
from spikewright.network.populations import INPUT_FRACTION_BITS, INPUT_RANGE

_LANE_NUMBERS = np.arange(BLOCK, dtype=np.int32)


@inlined
def plane_of(table: Pointer, sign: int, step: int) -> int:
    """Where the plane of a sign (1 for -1 spikes) and a step starts, counted in tiles."""
    return (sign * PLANES_A_SIGN + (step >> 3)) * table[plan.PLANE_TILES]


@inlined
def spike_bytes(table: Pointer, scratch: Pointer, sign: int, step: int) -> Pointer:
    """The first neurons' byte for a sign and a step. The next neurons' is a word further on."""
    return at(view(at(scratch, table[plan.WORDS]), np.uint8), plane_of(table, sign, step) * TILE + (step & 7))


@inlined
def add_input(table: Pointer, weights: Pointer, scratch: Pointer, task: Pointer, drive: Pointer) -> None:
    """The sum needs more than 32 bits. So its whole part is kept apart, and the rest follows from the wrapped sum."""
    coded = view(at(scratch, table[plan.CODED_INPUT]), np.int16)
    wrapped, wholes = splat(INPUT_RANGE // 2, 32, BLOCK), splat(0, 32, BLOCK)
    for index in range(task[FIRST_RUN], task[TASK_FIELDS + FIRST_RUN]):
        run = at(table, table[plan.RUNS] + index * RUN_FIELDS)
        rows = at(weights, (task[BASE_ROW] + run[ROW_OFFSET]) * 2 * BLOCK)
        for pair in range(run[FIRST_SOURCE], run[END_SOURCE]):
            keep_rolled()
            products = pair_products(load(at(rows, pair * 2 * BLOCK), 32), at(coded, 2 * pair), 0, 1)
            wrapped, wholes = wrapped + products, wholes + (products >> INPUT_FRACTION_BITS)
        wholes = wholes + ((wrapped - wholes * INPUT_RANGE) >> INPUT_FRACTION_BITS)
    lanes = at(drive, task[LANE])
    store(lanes, load(lanes, BLOCK) + wholes)


def _table_adder(width: int, steps: int) -> Callable[..., int]:
    """Does a task in passes of as many steps as the registers hold."""
    table_size = TABLE_ROWS * width

    @inlined
    def span_of(run: Pointer, tables: Pointer) -> tuple[int, int, Pointer]:
        return run[FIRST_SOURCE], run[END_SOURCE], at(tables, (run[ROW_OFFSET] + run[FIRST_SOURCE]) * table_size)

    @inlined
    def add_rows(sums: Lanes, runs: tuple, words: Pointer, step: int) -> Lanes:
        run, later_runs, tables, (word, end, rows) = runs
        while True:
            keep_rolled()
            picks = words[word] if steps == WORD_STEPS else words[word] >> BYTE * (step & 7)
            sums = sums + pick_rows(rows, picks, steps, width)
            rows, word = at(rows, table_size), word + 1
            if word == end:
                if not later_runs:
                    return sums
                run, later_runs = at(run, RUN_FIELDS), later_runs - 1
                word, end, rows = span_of(run, tables)

    @inlined
    def add_steps(table: Pointer, weights: Pointer, scratch: Pointer, task: Pointer, span: tuple, start: tuple) -> int:
        """Start passes from the span's first step until its second. Returns the step that they reach."""
        (step, end), (before, stride), lanes = span, start, at(scratch, task[LANE])
        # All that every pass needs is read here, as a pass is too short to hide the wait.
        run = at(table, table[plan.RUNS] + task[FIRST_RUN] * RUN_FIELDS)
        tables, signed = at(view(weights, np.int32), task[BASE_ROW] * table_size), table[plan.SIGNED]
        runs = run, task[TASK_FIELDS + FIRST_RUN] - task[FIRST_RUN] - 1, tables, span_of(run, tables)
        first_words, plane = view(spike_bytes(table, scratch, 0, 0), np.int64), table[plan.PLANE_TILES] * TILE // BYTE
        while step < end:
            words, own = at(first_words, (step >> 3) * plane), at(lanes, step * TILE)
            sums = load_rows(own, TILE, steps, width) if stride else load_rows(before, 0, steps, width)
            if signed:  # ~(~a + b) is a - b.
                sums = add_rows(sums ^ -1, runs, at(words, PLANES_A_SIGN * plane), step) ^ -1
            store_rows(own, TILE, steps, add_rows(sums, runs, words, step))
            step += steps
        return step

    return add_steps


_16_by_8, _16_by_2 = (_table_adder(BLOCK, steps) for steps in (8, 2))
_32_by_4, _32_by_1 = (_table_adder(2 * BLOCK, steps) for steps in (4, 1))


@inlined
def add_from_tables(
    table: Pointer, weights: Pointer, scratch: Pointer, task: Pointer, steps: int, start: tuple
) -> None:
    """Each byte of spikes picks a row of summed weights: one addition for eight synapses, with no branch.

    A long pass may run past the last step, but only by less than half of its length.
    """
    if task[KIND] == packing.TABLES_16:
        step = _16_by_8(table, weights, scratch, task, (0, steps - 4), start)
        _16_by_2(table, weights, scratch, task, (step, steps), start)
    else:
        step = _32_by_4(table, weights, scratch, task, (0, steps - 2), start)
        _32_by_1(table, weights, scratch, task, (step, steps), start)


@inlined
def low_sums(wholes: Lanes, highs: Lanes) -> Lanes:
    """Where each int32 holds two numbers: the sum of the low ones, from the wrapped sum and that of the high."""
    return wholes - (highs << 16)


@inlined
def _paired_spikes(spikes: Pointer) -> Lanes:
    """Four steps of eight neurons as two rows. Each int32 has an early step in its low half, and a late one above."""
    return splat(view(spikes, np.int32)[0], 32, BLOCK) >> load(pointer(_LANE_NUMBERS), BLOCK) & 0x10001


@inlined
def _add_four_steps(sums: tuple, ups: Pointer, downs: Pointer, signed: bool, weights: Lanes) -> tuple[Lanes, Lanes]:
    spikes = _paired_spikes(ups) - _paired_spikes(downs) if signed else _paired_spikes(ups)
    products = spikes * weights
    return sums[0] + products, sums[1] + (products + LOW_HALF_BIAS >> 16)


@inlined
def _store_four_steps(sums: tuple, before: Pointer, stride: int, after: Pointer) -> None:
    store_rows(after, TILE, 2, load_rows(before, stride, 2, BYTE) + low_sums(sums[0], sums[1]))
    store_rows(at(after, 2 * TILE), TILE, 2, load_rows(at(before, 2 * stride), stride, 2, BYTE) + sums[1])


@inlined
def add_one_to_one(table: Pointer, weights: Pointer, scratch: Pointer, task: Pointer, steps: int, start: tuple) -> None:
    """Each neuron hears only its own channel. One multiplication covers two steps."""
    signed, runs, (currents, stride) = table[plan.SIGNED] != 0, at(table, table[plan.RUNS]), start
    for step in range(0, steps, WORD_STEPS):
        ups, downs = spike_bytes(table, scratch, 0, step), spike_bytes(table, scratch, 1, step)
        for lane in range(0, BLOCK, BYTE):
            keep_rolled()
            zeros = splat(0, 32, BLOCK)
            early = late = zeros, zeros
            for index in range(task[FIRST_RUN], task[TASK_FIELDS + FIRST_RUN]):
                keep_rolled()
                run = at(runs, index * RUN_FIELDS)
                slot = run[FIRST_SOURCE] * BLOCK + lane
                row = zeros + load_rows(at(weights, (task[BASE_ROW] + run[ROW_OFFSET]) * BLOCK + slot), 0, 2, BYTE)
                early = _add_four_steps(early, at(ups, slot), at(downs, slot), signed, row)
                late = _add_four_steps(late, at(ups, slot + 4), at(downs, slot + 4), signed, row)
            before, after = at(currents, step * stride + lane), at(scratch, step * TILE + task[LANE] + lane)
            _store_four_steps(early, before, stride, after)
            _store_four_steps(late, at(before, 4 * stride), stride, at(after, 4 * TILE))
