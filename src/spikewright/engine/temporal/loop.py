"""The closed form of a temporal code: a layer's levels are its sources' levels times its weights, divided and clipped.

That is a quantised network's arithmetic, and gives exactly the spikes of stepping every neuron.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from spikewright.engine.inputs import NOT_FINITE, code_cells, input_status, no_cells_yet
from spikewright.engine.jit import Lanes, Pointer, called, entry, inlined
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
    by_channel,
    empty_tile,
    ladder_rungs,
    lane_bit_counts,
    neighbour_products,
    saturated,
    tile_sources,
    times_floats,
)
from spikewright.engine.temporal.winograd import SQUARE, add_squares, transform_levels
from spikewright.engine.vectors import at, keep_rolled, load, pointer, resize, splat, store, total, view, where
from spikewright.network.populations import INPUT_FRACTION_BITS, INPUT_RANGE

_PAIRS = BLOCK // 2


@inlined
def _join(sums: Pointer, lanes: Lanes, joining: int) -> None:
    before = load(sums, BLOCK)
    if joining == plan.ADD:
        store(sums, before + lanes)
    elif joining == plan.KEEP_LARGER:
        store(sums, where(lanes > before, lanes, before))
    else:  # Carrying the fraction along makes several runs round as their total would.
        fractions = at(sums, plan.FRACTIONS)
        lanes = lanes + load(fractions, BLOCK)
        store(sums, before + (lanes >> INPUT_FRACTION_BITS))
        store(fractions, lanes & (INPUT_RANGE - 1))


def _tile_adder(reading: int, joining: int, rows: int) -> Callable[..., int]:
    taps = 1 if reading in (WORDS, BYTES) else 2

    @inlined
    def add_tiles(table: Pointer, run: Pointer, memory: Pointer, first: int, done: int, count: int) -> int:
        """Add a run to the strip's positions from `done` on, in whole tiles. Returns how many are done then."""
        offsets, weights, steps = at(table, run[plan.STEP_OFFSETS]), at(table, run[plan.WEIGHTS]), run[plan.STEP_COUNT]
        places, sums = at(table, run[plan.SOURCES] + first), view(at(memory, run[plan.SUMS]), np.int32)
        while done + rows <= count:
            keep_rolled()
            sources, tile = tile_sources(memory, at(places, done), rows), empty_tile(rows)
            step = 0
            while step < steps:
                keep_rolled()
                tile = add_step(
                    tile, reading, sources, at(offsets, step * taps), load(at(weights, step * BLOCK), BLOCK)
                )
                step += 1
            for row in range(rows):
                _join(at(sums, (done + row) * BLOCK), by_channel(tile[row], reading), joining)
            done += rows
        return done

    return add_tiles


def _run_adder(reading: int, joining: int) -> Callable[..., None]:
    """Each kind of run has loops of its own, with registers to itself."""
    add_wide, add_narrow, add_singly = (_tile_adder(reading, joining, rows) for rows in (ROWS, NARROW_ROWS, 1))
    has_registers_to_spare = reading in (WORDS, BYTES)

    @called
    def add_run(table: Pointer, run: Pointer, memory: Pointer, first: int, count: int) -> None:
        done: Any = np.int64(0)  # A plain zero would be compiled as a type of its own.
        if has_registers_to_spare:
            done = add_wide(table, run, memory, first, done, count)
        add_singly(table, run, memory, first, add_narrow(table, run, memory, first, done, count), count)

    return add_run


_add_input = _run_adder(WORDS, plan.ADD_INPUT)
_add_words, _add_bytes = _run_adder(WORDS, plan.ADD), _run_adder(BYTES, plan.ADD)
_add_own_words, _add_own_bytes = _run_adder(OWN_WORDS, plan.ADD), _run_adder(OWN_BYTES, plan.ADD)
_pool_words, _pool_bytes = _run_adder(OWN_WORDS, plan.KEEP_LARGER), _run_adder(OWN_BYTES, plan.KEEP_LARGER)


@inlined
def _gather(table: Pointer, run: Pointer, memory: Pointer, first: int, count: int) -> None:
    taps, channels = run[plan.STEP_COUNT], at(memory, run[plan.STEP_OFFSETS])
    pairs, is_bytes = at(table, run[plan.SOURCES] + 2 * taps * first), run[plan.READING] == plan.GATHER_BYTES
    multiplies = run[plan.JOINING] == plan.MULTIPLY
    for position in range(count):
        lanes, sums = splat(0, 32, BLOCK), at(view(memory, np.int32), position * BLOCK)
        for tap in range(position * taps, (position + 1) * taps):
            keep_rolled()
            source = at(channels, pairs[2 * tap])
            levels = resize(load(source, BLOCK), 32) if is_bytes else resize(load(view(source, np.int16), BLOCK), 32)
            lanes = lanes + levels * pairs[2 * tap + 1]
        store(sums, load(sums, BLOCK) * lanes if multiplies else lanes)


@inlined
def _add_run(table: Pointer, run: Pointer, memory: Pointer, first: int, count: int) -> None:
    reading, joining = run[plan.READING], run[plan.JOINING]
    if reading >= plan.GATHER_WORDS:
        _gather(table, run, memory, first, count)
    elif reading == BYTES:
        _add_bytes(table, run, memory, first, count)
    elif joining == plan.ADD_INPUT:
        _add_input(table, run, memory, first, count)
    elif reading == WORDS:
        _add_words(table, run, memory, first, count)
    elif joining == plan.ADD and reading == OWN_WORDS:
        _add_own_words(table, run, memory, first, count)
    elif joining == plan.ADD:
        _add_own_bytes(table, run, memory, first, count)
    elif reading == OWN_WORDS:
        _pool_words(table, run, memory, first, count)
    else:
        _pool_bytes(table, run, memory, first, count)


@inlined
def _scaling(constants: Pointer) -> tuple[Lanes, Lanes]:
    return load(at(constants, plan.SHIFT), BLOCK), load(view(at(constants, plan.FACTOR), np.float32), BLOCK)


@inlined
def _climb(table: Pointer, layer: Pointer, block: int, memory: Pointer, first: int, count: int) -> None:
    """Replace a strip's sums by the potentials that the layer's ladder gives them."""
    constants, ladder = (
        at(table, layer[plan.LADDER_CONSTANTS] + block * layer[plan.BLOCK_SIZE]),
        at(table, layer[plan.LADDER]),
    )
    sums, rungs = view(memory, np.int32), view(at(memory, plan.STRIP_LEVELS), np.uint16)
    kinds, highest = at(table, layer[plan.KINDS] + first), splat(layer[plan.LADDER_LENGTH] - 1, 16, BLOCK)
    shift, multipliers = _scaling(constants)
    digits, first_rung, zeros = layer[plan.LADDER_DIGITS], layer[plan.LADDER_FIRST], splat(0, 32, BLOCK)
    for position in range(count):
        keep_rolled()
        potential = load(at(sums, position * BLOCK), BLOCK) + load(at(constants, kinds[position]), BLOCK)
        sizes = ladder_rungs(where(potential < 0, zeros - potential, potential) >> shift, multipliers, digits)
        store(at(rungs, position * BLOCK), saturated(where(potential < 0, zeros - sizes, sizes) - first_rung, highest))
    for start in range(0, count * BLOCK, BLOCK):
        keep_rolled()
        for lane in range(BLOCK):
            sums[start + lane] = ladder[rungs[start + lane]]


@inlined
def _send(table: Pointer, layer: Pointer, block: int, memory: Pointer, first: int, count: int) -> None:
    """Turn a strip's sums into levels, which go to the layer's buffer and to the strip's own. Clears the sums."""
    constants, item_size = at(table, layer[plan.CONSTANTS] + block * layer[plan.BLOCK_SIZE]), layer[plan.ITEM_SIZE]
    targets, kinds = at(table, layer[plan.TARGETS] + first), at(table, layer[plan.KINDS] + first)
    shift, reciprocal = _scaling(constants)
    lowest, rungs = splat(layer[plan.LOWEST], 16, BLOCK), splat(layer[plan.RUNGS], 16, BLOCK)
    channels, sent = at(memory, block * BLOCK * item_size), view(at(memory, plan.STRIP_LEVELS), np.int16)
    for position in range(count):
        keep_rolled()
        sums, target = at(view(memory, np.int32), position * BLOCK), at(channels, targets[position])
        potential = load(sums, BLOCK) + load(at(constants, kinds[position]), BLOCK)
        store(sums, splat(0, 32, BLOCK))
        if item_size == 4:  # the readout
            store(target, potential)
            continue
        # The circuit keeps its thresholds to few enough digits that float32 divides by them exactly.
        levels = saturated(times_floats(potential >> shift, reciprocal), rungs) + lowest
        store(at(sent, position * BLOCK), levels)
        if item_size == 1:
            store(target, resize(levels, 8))
        else:
            store(target, levels)


@inlined
def _spike_counts(levels: Lanes, rule: int) -> Lanes:
    if rule == plan.ONE_A_DIGIT:
        half = levels >> 1  # Each signed digit is a bit in which n / 2 and 3 n / 2 differ.
        return lane_bit_counts(half ^ (levels + half))
    ones = splat(1, 16, BLOCK)
    return ones if rule == plan.ALWAYS_ONE else where(levels == 0, 0, ones)


@inlined
def _count_synops(
    table: Pointer, layer: Pointer, block: int, memory: Pointer, first: int, count: int, counts: Pointer
) -> None:
    """Add what the strip's levels cost to each sample's count."""
    fan_outs = at(table, layer[plan.CONSTANTS] + block * layer[plan.BLOCK_SIZE] + BLOCK)
    kinds, sent = at(table, layer[plan.KINDS] + first), view(at(memory, plan.STRIP_LEVELS), np.int16)
    rule, positions = table[plan.SPIKE_RULE], layer[plan.POSITIONS]
    done, sample = 0, first // positions
    while done < count:
        low = high = splat(0, 32, _PAIRS)
        end = min((sample + 1) * positions - first, count)
        while done < end:
            keep_rolled()
            spikes = _spike_counts(load(at(sent, done * BLOCK), BLOCK), rule)
            fan_out = view(at(fan_outs, kinds[done]), np.int16)
            low = low + neighbour_products(spikes, load(fan_out, BLOCK))
            high = high + neighbour_products(spikes, load(at(fan_out, BLOCK), BLOCK))
            done += 1
        counts[2 * sample] += total(low) + (total(high) << plan.FAN_OUT_BITS)
        sample += 1


@inlined
def _run_layer(table: Pointer, layer: Pointer, memory: Pointer, samples: int, counts: Pointer) -> None:
    positions, first_runs = samples * layer[plan.POSITIONS], at(table, layer[plan.FIRST_RUNS])
    for first in range(0, positions, layer[plan.STRIP_LENGTH]):
        count = min(layer[plan.STRIP_LENGTH], positions - first)
        squares, squared = count // SQUARE, layer[plan.SQUARED_CHANNELS]
        if squared:
            corners, into = at(table, layer[plan.SQUARED_CORNERS] + first // SQUARE), at(memory, plan.TERM_LEVELS)
            transform_levels(memory, corners, squares, layer[plan.SQUARED_ROW_SIZE], squared, view(into, np.int16))
        for block in range(layer[plan.BLOCKS]):
            has_fractions = False
            for number in range(first_runs[block], first_runs[block + 1]):
                run = at(table, layer[plan.RUNS] + number * plan.RUN_FIELDS)
                if run[plan.JOINING] == plan.ADD_INPUT and not has_fractions:
                    has_fractions = True
                    for position in range(count):  # Halves round up.
                        fractions = at(view(memory, np.int32), plan.FRACTIONS + position * BLOCK)
                        store(fractions, splat(INPUT_RANGE // 2, 32, BLOCK))
                is_term = run[plan.SUMS] != 0
                _add_run(table, run, memory, 0 if is_term else first, squares if is_term else count)
            if squared:
                add_squares(view(at(memory, plan.TERM_SUMS), np.int32), squares, view(memory, np.int32))
            if layer[plan.LADDER_LENGTH]:
                _climb(table, layer, block, memory, first, count)
            _send(table, layer, block, memory, first, count)
            if layer[plan.ITEM_SIZE] < 4:
                _count_synops(table, layer, block, memory, first, count, counts)


@inlined
def _code_sample(table: Pointer, coding: Pointer, x: Pointer, memory: Pointer, sample: int) -> int:
    offsets, gains = view(at(table, coding[plan.OFFSETS]), np.float64), view(at(table, coding[plan.GAINS]), np.float64)
    rows, cells, ends = coding[plan.INPUT_ROWS], coding[plan.ROW_CELLS], no_cells_yet()
    for row in range(rows):
        coded = view(at(memory, table[coding[plan.ROW_PLACES] + sample * rows + row]), np.int16)
        ends = code_cells(x, at(table, coding[plan.ORDER] + row * cells), offsets, gains, cells, coded, ends)
    return input_status(ends, at(table, coding[plan.UNREMARKABLE]))


@entry
def run_samples(
    table_array: np.ndarray, scratch: np.ndarray, x: np.ndarray, logits: np.ndarray, counts_array: np.ndarray
) -> int:
    """Fill the logits and counts of each sample, and return the input's status. The last group's levels stay behind."""
    table, memory, count, status = pointer(table_array), pointer(scratch), len(counts_array), 0
    places, units = at(table, table[plan.LOGIT_PLACES]), view(at(table, table[plan.LOGIT_UNITS]), np.float64)
    strides = at(table, table[plan.LOGIT_STRIDES])
    for start in range(0, count, table[plan.GROUP]):
        samples, counts = min(table[plan.GROUP], count - start), at(pointer(counts_array), 2 * start)
        for sample in range(samples):
            values = at(pointer(x), (start + sample) * (len(x) // count))
            for number in range(table[plan.INPUT_COUNT]):
                coding = at(table, table[plan.INPUTS] + number * plan.INPUT_FIELDS)
                status += _code_sample(table, coding, values, memory, sample)
            counts[2 * sample], counts[2 * sample + 1] = 0, table[plan.STEPS]
        if status >= NOT_FINITE:
            break
        for number in range(table[plan.LAYER_COUNT]):
            _run_layer(table, at(table, table[plan.LAYERS] + number * plan.LAYER_FIELDS), memory, samples, counts)
        for sample in range(samples):
            for index in range(table[plan.LOGITS]):
                potential = view(at(memory, places[index] + sample * strides[index]), np.int32)[0]
                logits[(start + sample) * table[plan.LOGITS] + index] = potential * units[index]
    return status
