"""Adding one run to the sums of a strip's block of channels. A block's first run sets them, so none need clearing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spikewright.engine.jit import Lanes, Pointer, called, inlined
from spikewright.engine.temporal import plan
from spikewright.engine.temporal.products import (
    BLOCK,
    BYTES,
    NARROW_ROWS,
    OWN_BYTES,
    OWN_WORDS,
    ROWS,
    WORDS,
    add_step,
    empty_tile,
    level_products,
    tile_sources,
    whole_sums,
    widened,
)
from spikewright.engine.vectors import at, keep_rolled, load, resize, splat, store, view, where
from spikewright.network.populations import INPUT_FRACTION_BITS, INPUT_RANGE


@inlined
def _add_input(sums: Pointer, lanes: Lanes) -> None:
    """Carrying the fraction along makes several runs round as their total would."""
    fractions = at(sums, plan.FRACTIONS)
    lanes = lanes + load(fractions, BLOCK)
    store(sums, load(sums, BLOCK) + (lanes >> INPUT_FRACTION_BITS))
    store(fractions, lanes & (INPUT_RANGE - 1))


def _tile_adder(reading: int, is_input: bool, rows: int) -> Callable[..., int]:
    taps = 1 if reading in (WORDS, BYTES) else 2

    @inlined
    def add_tiles(
        table: Pointer, run: Pointer, memory: Pointer, first: int, done: int, count: int, has_sums: bool
    ) -> int:
        """Add a run to the strip's positions from `done` on, in whole tiles. Returns how many are done then."""
        offsets, weights, steps = at(table, run[plan.STEP_OFFSETS]), at(table, run[plan.WEIGHTS]), run[plan.STEP_COUNT]
        places, sums = at(table, run[plan.SOURCES] + first), view(at(memory, run[plan.SUMS]), np.int32)
        joins = run[plan.READING] == plan.PART_OF_INPUT if is_input else has_sums
        while done + rows <= count:
            keep_rolled()
            sources, tile = tile_sources(memory, at(places, done), rows), empty_tile(rows)
            step = 0
            while True:  # No run is empty.
                keep_rolled()
                tile = add_step(
                    tile, reading, sources, at(offsets, step * taps), load(at(weights, step * BLOCK), BLOCK)
                )
                step += 1
                if step == steps:
                    break
            for row in range(rows):
                lanes, into = whole_sums(tile[row], reading), at(sums, (done + row) * BLOCK)
                if not is_input:
                    store(into, load(into, BLOCK) + lanes if joins else lanes)
                elif joins:
                    _add_input(into, lanes)
                else:
                    store(into, (lanes + INPUT_RANGE // 2) >> INPUT_FRACTION_BITS)
            done += rows
        return done

    return add_tiles


def _run_adder(reading: int, is_input: bool = False) -> Callable[..., None]:
    """Each kind of run has loops of its own, with registers to itself."""
    add_wide, add_narrow, add_singly = (_tile_adder(reading, is_input, rows) for rows in (ROWS, NARROW_ROWS, 1))
    has_registers_to_spare = reading in (WORDS, BYTES)

    @called
    def add_run(table: Pointer, run: Pointer, memory: Pointer, first: int, count: int, has_sums: bool) -> None:
        done: Any = np.int64(0)  # A plain zero would be compiled as a type of its own.
        if has_registers_to_spare:
            done = add_wide(table, run, memory, first, done, count, has_sums)
        done = add_narrow(table, run, memory, first, done, count, has_sums)
        add_singly(table, run, memory, first, done, count, has_sums)

    return add_run


_add_words, _add_bytes, _add_input_words = _run_adder(WORDS), _run_adder(BYTES), _run_adder(WORDS, is_input=True)
_add_own_words, _add_own_bytes = _run_adder(OWN_WORDS), _run_adder(OWN_BYTES)


@inlined
def _levels_at(source: Pointer, is_bytes: bool) -> Lanes:
    return resize(load(source, BLOCK), 16) if is_bytes else load(view(source, np.int16), BLOCK)


@called
def _gather(table: Pointer, run: Pointer, memory: Pointer, first: int, count: int) -> None:
    taps, channels = run[plan.STEP_COUNT], at(memory, run[plan.STEP_OFFSETS])
    pairs, is_bytes = at(table, run[plan.SOURCES] + 2 * taps * first), run[plan.READING] == plan.GATHER_BYTES
    for position in range(count):
        keep_rolled()
        lanes = splat(0, 32, BLOCK)
        for tap in range(position * taps, (position + 1) * taps):
            keep_rolled()
            lanes = lanes + widened(_levels_at(at(channels, pairs[2 * tap]), is_bytes)) * pairs[2 * tap + 1]
        store(at(view(memory, np.int32), position * BLOCK), lanes)


@called
def _multiply(table: Pointer, run: Pointer, memory: Pointer, first: int, count: int) -> None:
    places, channels = at(table, run[plan.SOURCES] + 2 * first), at(memory, run[plan.STEP_OFFSETS])
    for position in range(count):
        keep_rolled()
        left, right = (
            view(at(channels, places[2 * position]), np.int16),
            view(at(channels, places[2 * position + 1]), np.int16),
        )
        store(at(view(memory, np.int32), position * BLOCK), level_products(load(left, BLOCK), load(right, BLOCK)))


@called
def _pool(table: Pointer, run: Pointer, memory: Pointer, first: int, count: int, has_sums: bool) -> None:
    offsets, places = at(table, run[plan.STEP_OFFSETS]), at(table, run[plan.SOURCES] + first)
    taps, is_bytes = run[plan.STEP_COUNT], run[plan.READING] == plan.POOL_BYTES
    for position in range(count):
        keep_rolled()
        source, sums = at(memory, places[position]), at(view(memory, np.int32), position * BLOCK)
        largest = _levels_at(at(source, offsets[0]), is_bytes)
        for tap in range(1, taps):
            keep_rolled()
            levels = _levels_at(at(source, offsets[tap]), is_bytes)
            largest = where(levels > largest, levels, largest)
        lanes = widened(largest)
        if has_sums:
            lanes = where(load(sums, BLOCK) > lanes, load(sums, BLOCK), lanes)
        store(sums, lanes)


@inlined
def add_run(table: Pointer, run: Pointer, memory: Pointer, first: int, count: int, has_sums: bool) -> None:
    reading = run[plan.READING]
    if reading == WORDS:
        _add_words(table, run, memory, first, count, has_sums)
    elif reading == BYTES:
        _add_bytes(table, run, memory, first, count, has_sums)
    elif reading == OWN_WORDS:
        _add_own_words(table, run, memory, first, count, has_sums)
    elif reading == OWN_BYTES:
        _add_own_bytes(table, run, memory, first, count, has_sums)
    elif reading <= plan.PART_OF_INPUT:
        _add_input_words(table, run, memory, first, count, has_sums)
    elif reading <= plan.GATHER_BYTES:
        _gather(table, run, memory, first, count)
    elif reading == plan.GATE:
        _multiply(table, run, memory, first, count)
    else:
        _pool(table, run, memory, first, count, has_sums)
