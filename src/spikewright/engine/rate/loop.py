"""The compiled engine's main loop. A tile of 64 neurons runs a window of steps, then the next tile does."""

import numpy as np

from spikewright.engine.inputs import NOT_FINITE, code_cells, input_status, no_cells_yet
from spikewright.engine.jit import Pointer, entry, inlined
from spikewright.engine.rate import plan
from spikewright.engine.rate.currents import add_up_currents
from spikewright.engine.rate.firing import ACTIVITY, FINAL_COUNTS, NOTHING, READOUT_POTENTIALS, fire_tile
from spikewright.engine.rate.layout import BLOCK, TILE
from spikewright.engine.rate.plan import WINDOW
from spikewright.engine.vectors import at, keep_rolled, load, pointer, resize, splat, store, total, view


@inlined
def _code_input(table: Pointer, x: Pointer, coded: Pointer) -> int:
    """Returns the sample's status."""
    offsets = view(at(table, table[plan.INPUT_OFFSETS]), np.float64)
    gains = view(at(table, table[plan.INPUT_GAINS]), np.float64)
    ends = code_cells(x, at(table, table[plan.INPUT_ORDER]), offsets, gains, table[plan.INPUTS], coded, no_cells_yet())
    return input_status(ends, at(table, table[plan.UNREMARKABLE]))


@inlined
def _start_tile(fixed: Pointer, state: Pointer) -> None:
    store(at(state, plan.DRIVE), load(at(fixed, plan.BIAS), TILE))
    store(at(state, plan.POTENTIAL), load(at(fixed, plan.START), TILE))
    store(at(state, plan.COUNT), splat(0, 32, TILE))
    store(at(state, plan.RETRACTED), splat(0, 32, TILE))


@inlined
def _tile_memory(table: Pointer, constants: Pointer, scratch: Pointer, tile: int) -> tuple[Pointer, Pointer]:
    """What is fixed for a tile, and its state."""
    state = at(scratch, table[plan.STATES] + max(tile - table[plan.FIRST_KEPT], 0) * plan.STATE_SIZE)
    return at(constants, table[table[plan.TILE_CONSTANTS] + tile]), state


@inlined
def _end_tile(fixed: Pointer, state: Pointer, tracing: int, trace: Pointer) -> int:
    """Returns the synaptic operations that a hidden tile caused in the run."""
    synops = splat(0, 64, BLOCK)
    for lane in range(0, TILE, BLOCK):
        keep_rolled()
        count = load(at(state, plan.COUNT + lane), BLOCK)
        sent = count + load(at(state, plan.RETRACTED + lane), BLOCK) * 2
        synops = synops + resize(sent, 64) * load(at(fixed, plan.FAN_OUT + lane), BLOCK)
        if tracing == ACTIVITY:
            store(at(trace, lane), load(at(trace, lane), BLOCK) + sent)
        elif tracing == FINAL_COUNTS:
            store(at(trace, lane), count)
    return total(synops)


@inlined
def _run_window(table: Pointer, memory: tuple, first_step: int, end_step: int, tracing: tuple) -> int:
    """Run every tile for these steps. If they are the last, this returns the synaptic operations of the run.

    `tracing` is what to trace, where to put it, and from which tile on it is traced by step.
    """
    (constants, weights, scratch), (traced, trace, first_traced) = memory, tracing
    trace_width, synops = (table[plan.TILE_COUNT] - first_traced) * TILE, 0
    for tile in range(table[plan.TILE_COUNT]):
        fixed, state = _tile_memory(table, constants, scratch, tile)
        steps = max(min(end_step, table[table[plan.TILE_STEPS] + tile]) - first_step, 0)
        if first_step == 0:
            _start_tile(fixed, state)
        filled = add_up_currents(table, weights, scratch, tile, state, steps, first_step == 0)
        into = at(trace, first_step * trace_width + (tile - first_traced) * TILE)
        own_tracing = traced if tile >= first_traced else NOTHING, into, trace_width
        fire_tile(table, scratch, tile, fixed, state, filled, steps, own_tracing)
        if end_step == table[plan.STEPS] and tile < table[plan.READOUT_TILE]:
            synops += _end_tile(fixed, state, traced, at(trace, tile * TILE))
    return synops


@inlined
def _end_early(table: Pointer, memory: tuple, tracing: int, trace: Pointer) -> int:
    """Returns the synaptic operations so far."""
    synops = 0
    for tile in range(table[plan.READOUT_TILE]):
        fixed, state = _tile_memory(table, memory[0], memory[2], tile)
        synops += _end_tile(fixed, state, tracing, at(trace, tile * TILE))
    return synops


@inlined
def _read_logits(table: Pointer, states: Pointer, steps: int, logits: Pointer) -> np.float32:
    """Write the logits after `steps` steps, and return their margin as `result.margins_of` defines it."""
    slots, units = at(table, table[plan.LOGIT_SLOTS]), view(at(table, table[plan.LOGIT_UNITS]), np.float64)
    first = second = np.float32(-np.inf)
    for index in range(table[plan.LOGITS]):
        potential = states[(slots[index] >> 6) * plan.STATE_SIZE + plan.POTENTIAL + (slots[index] & TILE - 1)]
        logits[index] = potential * units[index] / steps
        first, second = max(first, logits[index]), max(second, min(first, logits[index]))
    return abs(logits[0]) if table[plan.LOGITS] == 1 else first - second


@entry
def run_samples(
    table_array: np.ndarray,
    constants: np.ndarray,
    weights: np.ndarray,
    scratch_array: np.ndarray,
    x: np.ndarray,
    logits: np.ndarray,
    counts: np.ndarray,
    tracing: int,
    trace: np.ndarray,
) -> int:
    """Fill `logits` and `counts` for each sample. Returns the status of the input."""
    table, scratch = pointer(table_array), pointer(scratch_array)
    steps, tiles, memory = table[plan.STEPS], table[plan.TILE_COUNT], (pointer(constants), pointer(weights), scratch)
    states = at(scratch, table[plan.STATES] - table[plan.FIRST_KEPT] * plan.STATE_SIZE)
    coded = view(at(scratch, table[plan.CODED_INPUT]), np.int16)
    margins = view(at(table, table[plan.MARGINS]), np.float64)
    first_traced = (
        tiles if tracing >= FINAL_COUNTS else table[plan.READOUT_TILE] if tracing == READOUT_POTENTIALS else 0
    )
    traced_a_sample = (tiles if tracing == FINAL_COUNTS else steps * (tiles - first_traced)) * TILE
    status = 0
    for sample in range(len(counts)):
        status += _code_input(table, at(pointer(x), sample * (len(x) // len(counts))), coded)
        if status >= NOT_FINITE:
            return NOT_FINITE
        into = at(pointer(trace), sample * traced_a_sample)
        # Numba would compile the window once more for a literal zero.
        done, synops, answer = np.int64(0), 0, at(pointer(logits), sample * table[plan.LOGITS])
        while done < steps:
            end = done + 1
            while end < min(done + WINDOW, steps) and margins[end - 1] == np.inf:
                end += 1
            synops = _run_window(table, memory, done, end, (tracing, into, first_traced))
            done = end
            margin, summed = margins[done - 1], min(done, table[plan.LOGIT_STEPS])
            if (done == steps or margin < np.inf) and _read_logits(table, states, summed, answer) > margin:
                break
        counts[sample, 0], counts[sample, 1] = (
            synops if done == steps else _end_early(table, memory, tracing, into),
            done,
        )
    return status
