"""The closed form of a temporal code: a layer's levels are its sources' levels times its weights, divided and clipped.

That is a quantised network's arithmetic, and gives exactly the spikes of stepping every neuron.
"""

import numpy as np

from spikewright.engine.inputs import NOT_FINITE, code_cells, input_status, no_cells_yet
from spikewright.engine.jit import Pointer, called, entry, inlined
from spikewright.engine.temporal import plan
from spikewright.engine.temporal.products import BLOCK
from spikewright.engine.temporal.sending import count_synops, send
from spikewright.engine.temporal.summing import add_run
from spikewright.engine.temporal.winograd import SQUARE, add_squares, transform_levels
from spikewright.engine.vectors import at, extreme, pointer, splat, store, view
from spikewright.network.populations import INPUT_RANGE


@inlined
def _fill(words: Pointer, count: int, value: int) -> None:
    for position in range(count):
        store(at(words, position * BLOCK), splat(value, 32, BLOCK))


@inlined
def _sum_block(
    table: Pointer, layer: Pointer, block: int, memory: Pointer, first: int, count: int, loudness: int
) -> None:
    """Work out a strip's sums for one block of channels."""
    first_runs, sums = at(table, layer[plan.FIRST_RUNS]), view(memory, np.int32)
    has_sums = has_fractions = False
    for number in range(first_runs[block], first_runs[block + 1]):
        run = at(table, layer[plan.RUNS] + number * plan.RUN_FIELDS)
        if not run[plan.SERVES] & loudness:
            continue
        if run[plan.READING] == plan.PART_OF_INPUT and not has_fractions:
            _fill(at(sums, plan.FRACTIONS), count, np.int64(INPUT_RANGE // 2))  # Halves round up.
            _fill(sums, 0 if has_sums else count, np.int64(0))
            has_fractions = True
        is_term = run[plan.SUMS] != 0  # Each of Winograd's terms has its own sums, one for each square.
        start, length = (0, count // SQUARE) if is_term else (first, count)
        add_run(table, run, memory, start, length, has_sums and not is_term)
        has_sums |= not is_term
    if layer[plan.SQUARED_CHANNELS]:
        add_squares(view(at(memory, plan.TERM_SUMS), np.int32), count // SQUARE, sums, has_sums)
    elif not has_sums:
        _fill(sums, count, np.int64(0))


@inlined
def _clear_border(table: Pointer, layer: Pointer, memory: Pointer, samples: int) -> None:
    """Other layers have used the same memory."""
    gaps, rows = at(table, layer[plan.GAPS]), samples * layer[plan.BORDERED_ROWS]
    for gap in range(rows + (rows > 0)):
        for place in range(gaps[2 * gap], gaps[2 * gap + 1], BLOCK):
            store(at(memory, place), splat(0, 8, BLOCK))


@inlined
def _run_layer(table: Pointer, layer: Pointer, memory: Pointer, samples: int, counts: Pointer, loudness: int) -> None:
    _clear_border(table, layer, memory, samples)
    positions = samples * layer[plan.POSITIONS]
    for first in range(0, positions, layer[plan.STRIP_LENGTH]):
        count = min(layer[plan.STRIP_LENGTH], positions - first)
        if layer[plan.SQUARED_CHANNELS]:
            corners, row_size = at(table, layer[plan.SQUARED_CORNERS] + first // SQUARE), layer[plan.SQUARED_ROW_SIZE]
            into = view(at(memory, plan.TERM_LEVELS), np.int16)
            transform_levels(memory, corners, count // SQUARE, row_size, layer[plan.SQUARED_CHANNELS], into)
        for block in range(layer[plan.BLOCKS]):
            _sum_block(table, layer, block, memory, first, count, loudness)
            send(table, layer, block, memory, first, count)
            count_synops(table, layer, block, memory, first, count, counts)


@called
def _code_sample(table: Pointer, coding: Pointer, x: Pointer, memory: Pointer, sample: int) -> tuple[int, int]:
    """Returns the sample's status, and the largest magnitude of its cells."""
    offsets, gains = view(at(table, coding[plan.OFFSETS]), np.float64), view(at(table, coding[plan.GAINS]), np.float64)
    rows, cells, ends = coding[plan.INPUT_ROWS], coding[plan.ROW_CELLS], no_cells_yet()
    for row in range(rows):
        coded = view(at(memory, table[coding[plan.ROW_PLACES] + sample * rows + row]), np.int16)
        ends = code_cells(x, at(table, coding[plan.ORDER] + row * cells), offsets, gains, cells, coded, ends)
    peak = max(-extreme(ends[0], "min"), extreme(ends[1], "max"))
    return input_status(ends, at(table, coding[plan.UNREMARKABLE])), peak


@entry
def run_samples(
    table_array: np.ndarray,
    scratch: np.ndarray,
    x: np.ndarray,
    logits: np.ndarray,
    counts_array: np.ndarray,
    first_layer: int,
    end_layer: int,
) -> int:
    """Fill the logits and counts of each sample, and return the input's status.

    One group of samples may go through the layers in several calls, between which the latest levels can be read.
    """
    table, memory, count, status = pointer(table_array), pointer(scratch), len(counts_array), 0
    places, units = at(table, table[plan.LOGIT_PLACES]), view(at(table, table[plan.LOGIT_UNITS]), np.float64)
    strides = at(table, table[plan.LOGIT_STRIDES])
    for start in range(0, count, table[plan.GROUP]):
        samples, counts = min(table[plan.GROUP], count - start), at(pointer(counts_array), 2 * start)
        loudness = plan.LOUD if first_layer else plan.QUIET
        for sample in range(0 if first_layer else samples):
            values = at(pointer(x), (start + sample) * (len(x) // count))
            for number in range(table[plan.INPUT_COUNT]):
                coding = at(table, table[plan.INPUTS] + number * plan.INPUT_FIELDS)
                found, peak = _code_sample(table, coding, values, memory, sample)
                status, loudness = status + found, plan.LOUD if peak > plan.QUIET_LIMIT else loudness
            counts[2 * sample], counts[2 * sample + 1] = 0, table[plan.STEPS]
        if status >= NOT_FINITE:
            break
        for number in range(first_layer, end_layer):
            layer = at(table, table[plan.LAYERS] + number * plan.LAYER_FIELDS)
            _run_layer(table, layer, memory, samples, counts, loudness)
        for sample in range(samples if end_layer == table[plan.LAYER_COUNT] else 0):
            for index in range(table[plan.LOGITS]):
                potential = view(at(memory, places[index] + sample * strides[index]), np.int32)[0]
                logits[(start + sample) * table[plan.LOGITS] + index] = potential * units[index]
    return status
