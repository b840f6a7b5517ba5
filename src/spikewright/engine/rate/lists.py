"""Compiled code that lists the spikes that a task hears in each step, and adds up their rows of weights.

A list holds the 16-bit numbers of rows, counted from the task's base row. There is one for each sign and step, and
neurons that were silent cost nothing.
"""

from collections.abc import Callable

import numpy as np

from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.rate import packing, plan
from spikewright.engine.rate.layout import BLOCK, BYTE, TILE
from spikewright.engine.rate.packing import LOW_HALF_BIAS
from spikewright.engine.rate.plan import WINDOW, WORD_STEPS
from spikewright.engine.rate.synapses import low_sums, plane_of, spike_bytes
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
    count_bits,
    keep_rolled,
    load,
    local_array,
    lowest_bit,
    pointer,
    splat,
    store,
    total,
    view,
)

_SET_BITS = np.array(
    [[bit for bit in range(BYTE) if byte >> bit & 1] + [0] * (BYTE - byte.bit_count()) for byte in range(256)], np.int16
)


def _lister(steps: int) -> Callable[..., int]:
    @inlined
    def list_steps(table: Pointer, scratch: Pointer, task: Pointer, sign: int, first_step: int) -> int:
        """Write the lists of a few steps side by side, with no branch for a spike. Returns zero if all are empty."""
        spikes, size = spike_bytes(table, scratch, sign, first_step), table[plan.LIST_SIZE]
        occupied = at(view(at(scratch, table[plan.OCCUPIED]), np.uint8), plane_of(table, sign, first_step))
        lists = at(view(at(scratch, table[plan.LISTS]), np.int16), (sign * WINDOW + first_step) * size)
        ends, any_waited = local_array(np.int64, steps), 0
        for step in range(steps):
            ends[step] = step * size
        for index in range(task[FIRST_RUN], task[TASK_FIELDS + FIRST_RUN]):
            run = at(table, table[plan.RUNS] + index * RUN_FIELDS)
            first, offset = run[FIRST_SOURCE], run[ROW_OFFSET]
            waiting = total(load(view(at(occupied, first >> 3), np.int64), 1)) >> (first & 7)
            waiting &= (1 << run[END_SOURCE] - first) - 1
            any_waited |= waiting
            while waiting:
                word = first + lowest_bit(waiting)
                waiting &= waiting - 1
                rows = splat((offset + word) * BYTE, 16, BYTE)
                for step in range(steps):
                    byte = np.int64(spikes[word * WORD_STEPS + step])
                    store(at(lists, ends[step]), rows + load(at(pointer(_SET_BITS), byte * BYTE), BYTE))
                    ends[step] += count_bits(byte)
        for step in range(steps):
            scratch[plan.LIST_LENGTHS + sign * WINDOW + first_step + step] = ends[step] - step * size
        return any_waited

    return list_steps


_list_8, _list_2 = _lister(WORD_STEPS), _lister(2)


@inlined
def list_spikes(table: Pointer, scratch: Pointer, task: Pointer, steps: int) -> bool:
    """Returns False if the task's sources were silent."""
    found = 0
    for sign in range(1 + table[plan.SIGNED]):
        step = np.int64(0)
        while step < steps:
            if steps - step > 4:
                found |= _list_8(table, scratch, task, sign, step)
                step += WORD_STEPS
            else:
                found |= _list_2(table, scratch, task, sign, step)
                step += 2
    return found != 0


def _row_adder(width: int) -> Callable[..., None]:
    half = width // 2

    @inlined
    def add_rows(table: Pointer, weights: Pointer, scratch: Pointer, task: Pointer, steps: int, start: tuple) -> None:
        """Each int32 of a row is two weights. So a row takes half the loads, and needs no widening."""
        rows, size = at(view(weights, np.int32), task[BASE_ROW] * BYTE * half), table[plan.LIST_SIZE]
        lists, signed, lane = view(at(scratch, table[plan.LISTS]), np.uint16), table[plan.SIGNED], task[LANE]
        for step in range(steps):
            wholes = highs = splat(0, 32, half)
            number, count = signed * WINDOW + step, 0
            while True:  # The -1 spikes come first, and then their sums change sign.
                listed, length = at(lists, number * size), scratch[plan.LIST_LENGTHS + number]
                for index in range(length):
                    keep_rolled()
                    row = load(at(rows, listed[index] * half), half)
                    wholes, highs = wholes + row, highs + (row >> 16)
                count += length
                if number < WINDOW:
                    break
                wholes, highs, count, number = wholes * -1, highs * -1, -count, step
            before, after = at(start[0], step * start[1]), at(scratch, step * TILE + lane)
            store(after, load(before, half) + low_sums(wholes, highs) - count * LOW_HALF_BIAS)
            store(at(after, half), load(at(before, half), half) + highs)

    return add_rows


_add_16, _add_32, _add_64 = map(_row_adder, (BLOCK, 2 * BLOCK, TILE))


@inlined
def add_listed(table: Pointer, weights: Pointer, scratch: Pointer, task: Pointer, steps: int, start: tuple) -> None:
    if task[KIND] == packing.LIST_64:
        _add_64(table, weights, scratch, task, steps, start)
    elif task[KIND] == packing.LIST_32:
        _add_32(table, weights, scratch, task, steps, start)
    else:
        _add_16(table, weights, scratch, task, steps, start)
