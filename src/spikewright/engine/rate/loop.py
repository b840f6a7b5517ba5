"""The compiled engine's main loop. A tile of 64 neurons runs a window of steps, then the next tile does."""

import numpy as np

from spikewright.engine.inputs import NOT_FINITE, code_cells, input_status, no_cells_yet
from spikewright.engine.jit import Lanes, Pointer, entry, inlined
from spikewright.engine.neurons import clipped, fire
from spikewright.engine.rate import packing, plan
from spikewright.engine.rate.layout import BLOCK, TILE
from spikewright.engine.rate.plan import TASK_FIELDS, WINDOW
from spikewright.engine.rate.synapses import add_input, add_spikes, end_pool, end_pool_tap
from spikewright.engine.vectors import (
    active_pairs,
    at,
    count_bits,
    keep_rolled,
    load,
    load_rows,
    mask_bits,
    pointer,
    resize,
    splat,
    store,
    store_rows,
    total,
    transposed,
    view,
    where,
)

# What to put in `trace`: values by sample, step and slot; counts by sample and slot; all spikes by slot.
NOTHING, READOUT_POTENTIALS, POTENTIALS, COUNTS, FINAL_COUNTS, ACTIVITY = range(6)
# Rules for `_update`: signed, hard reset, strict threshold, limit of the potential.
_BINARY, _SIGNED = (False, False, False, 0), (True, False, False, 0)
_LISTED, _UNLISTED = True, False

# For each byte of pair flags, the first lanes of the flagged pairs, each twice: for its slot and its place.
_PAIRS_OF_BYTE = np.array(
    [[2 * bit for bit in range(8) if byte >> bit & 1] + [0] * (8 - byte.bit_count()) for byte in range(256)],
    np.int8,
).repeat(2, axis=1)
_SLOT_AND_PLACE = np.tile(np.array([1, WINDOW], np.int32), 8)


@inlined
def _code_input(table: Pointer, x: Pointer, coded: Pointer) -> int:
    """Returns the sample's status."""
    offsets = view(at(table, table[plan.INPUT_OFFSETS]), np.float64)
    gains = view(at(table, table[plan.INPUT_GAINS]), np.float64)
    ends = code_cells(x, at(table, table[plan.INPUT_ORDER]), offsets, gains, table[plan.INPUTS], coded, no_cells_yet())
    return input_status(ends, at(table, table[plan.UNREMARKABLE]))


@inlined
def _round_to_bias(drive: Pointer, mantissa: int, largest_exponent: int) -> None:
    """Round 16 currents, in place, to a chip's `BiasFormat`."""
    values = rounded = clipped(load(drive, BLOCK), mantissa << largest_exponent)
    for exponent in range(largest_exponent):
        limit = mantissa << exponent
        rounded = where((values > limit) | (values < -limit), (values + (1 << exponent)) & -(2 << exponent), rounded)
    store(drive, rounded)


@inlined
def _update(tile: tuple, steps: int, rule: tuple, is_listed: bool, tracing: tuple) -> Lanes:
    """Run a tile's neurons through the steps. The result is zero for those that stayed silent."""
    fixed, state, currents, stride, spikes, bits, is_looked_up = tile
    (signed, hard_reset, is_strict, limit), (traced, trace, trace_width) = rule, tracing
    threshold = load(at(fixed, plan.THRESHOLD), TILE)
    potential, count = load(at(state, plan.POTENTIAL), TILE), load(at(state, plan.COUNT), TILE)
    ups = downs = silence = splat(0, 16, TILE)
    for step in range(steps):
        keep_rolled()
        potential = potential + load(at(currents, step * stride), TILE)
        potential = clipped(potential, limit) if limit else potential
        potential, count, up, down = fire(potential, count, threshold, signed, hard_reset, is_strict)
        if is_listed:
            store(at(spikes, step * TILE), where(down, -1, where(up, 1, silence)))
        if not signed and (is_looked_up or not is_listed):
            bits[step] = mask_bits(up)
        ups, downs = where(up, ups + 1, ups), where(down, downs + 1, downs)
        if traced != NOTHING:
            store(at(trace, step * trace_width), count if traced == COUNTS else potential)
    store(at(state, plan.POTENTIAL), potential)
    if is_looked_up:  # The bits were written by step, and are read by neuron.
        store(view(bits, np.int8), transposed(load(view(bits, np.int8), TILE)))
    if signed:
        store(at(state, plan.COUNT), count)
        store(at(state, plan.RETRACTED), load(at(state, plan.RETRACTED), TILE) + downs)
    else:  # The same count, without a wide addition at every step.
        store(at(state, plan.COUNT), load(at(state, plan.COUNT), TILE) + ups)
    return ups | downs


@inlined
def _list_active(sent: Lanes, tile: int, block_starts: Pointer, active: Pointer) -> None:
    """Append the tile's active pairs, a block at a time and without a branch."""
    starts, pairs = at(block_starts, tile * (TILE // BLOCK)), active_pairs(sent)
    listed, firsts = starts[0], load(pointer(_SLOT_AND_PLACE), 16) * (tile * TILE)
    for block in range(TILE // BLOCK):
        byte = pairs >> (8 * block) & 255
        store(at(active, listed), firsts + block * BLOCK + load(at(pointer(_PAIRS_OF_BYTE), byte * 16), 16))
        listed += 2 * count_bits(byte)
        starts[block + 1] = listed


@inlined
def _start_tile(fixed: Pointer, state: Pointer) -> None:
    store(at(state, plan.DRIVE), load(at(fixed, plan.BIAS), TILE))
    store(at(state, plan.POTENTIAL), load(at(fixed, plan.START), TILE))
    store(at(state, plan.COUNT), splat(0, 32, TILE))
    store(at(state, plan.RETRACTED), splat(0, 32, TILE))


@inlined
def _add_up_currents(
    table: Pointer, scratch: Pointer, memory: tuple, tile: int, state: Pointer, steps: int, is_first: bool
) -> tuple[Pointer, int]:
    """Do a tile's tasks for a window. Returns where its currents are, and how far apart those of the steps lie."""
    first_tasks, (runs, weights) = at(table, table[plan.FIRST_TASKS]), memory[:2]
    # A tile that hears no spikes has its drive as the current of every step.
    drive = at(state, plan.DRIVE)
    currents, stride, pool_taps = drive, 0, 0
    for index in range(first_tasks[tile], first_tasks[tile + 1]):
        task = at(table, table[plan.TASKS] + index * TASK_FIELDS)
        if task[plan.KIND] == packing.ANALOGUE:
            if is_first:
                add_input(task, runs, weights, view(at(scratch, table[plan.CODED_INPUT]), np.int16), drive)
                if table[plan.BIAS_MANTISSA]:
                    _round_to_bias(at(drive, task[plan.LANE]), table[plan.BIAS_MANTISSA], table[plan.BIAS_EXPONENT])
            continue
        if stride == 0:
            store_rows(scratch, TILE, WINDOW, load_rows(drive, 0, WINDOW, TILE))
            currents, stride = scratch, TILE
        if task[plan.KIND] == packing.POOL_TAP:
            totals = at(scratch, table[plan.POOL_TOTALS] + task[plan.LANE])
            end_pool_tap(currents, totals, steps, is_first, pool_taps == 0)
            pool_taps += 1
        else:
            add_spikes(task, steps, memory, currents)
    if pool_taps:
        end_pool(currents, at(state, plan.COUNT), steps)
    return currents, stride


@inlined
def _fire_tile(
    table: Pointer, tile: int, neurons: tuple, steps: int, tracing: tuple, block_starts: Pointer, active: Pointer
) -> None:
    """Update a tile's neurons, and list those that fired. Constant arguments give common cases loops of their own."""
    signed, hard_reset, is_strict = table[plan.SIGNED] != 0, table[plan.HARD_RESET] != 0, table[plan.IS_STRICT] != 0
    limit = table[plan.LIMIT] if tile < table[plan.READOUT_TILE] else table[plan.READOUT_LIMIT]
    traced, trace, _ = tracing
    untraced = NOTHING, trace, 0
    if traced != NOTHING or hard_reset or is_strict or limit:
        sent = _update(neurons, steps, (signed, hard_reset, is_strict, limit), _LISTED, tracing)
    elif signed:
        sent = _update(neurons, steps, _SIGNED, _LISTED, untraced)
    elif table[table[plan.TILE_IS_LISTED] + tile]:
        sent = _update(neurons, steps, _BINARY, _LISTED, untraced)
    else:
        _update(neurons, steps, _BINARY, _UNLISTED, untraced)
        block_starts[(tile + 1) * (TILE // BLOCK)] = block_starts[tile * (TILE // BLOCK)]
        return
    _list_active(sent, tile, block_starts, active)


@inlined
def _run_window(
    table: Pointer, constants: Pointer, weights: Pointer, scratch: Pointer, first_step: int, window: int, tracing: tuple
) -> None:
    """Run every tile for `window` steps. `tracing` is what to trace, where to put it, and from which tile on."""
    traced, trace, first_traced = tracing
    trace_width = (table[plan.TILE_COUNT] - first_traced) * TILE
    states, spikes = at(scratch, table[plan.STATES]), view(at(scratch, table[plan.SPIKES]), np.int16)
    block_starts, active = at(scratch, table[plan.BLOCK_STARTS]), at(scratch, table[plan.ACTIVE_PAIRS])
    bits = view(at(scratch, table[plan.SPIKE_BITS]), np.int64)
    memory = at(table, table[plan.RUNS]), weights, spikes, bits, block_starts, active
    for tile in range(table[plan.TILE_COUNT]):
        fixed, state = at(constants, tile * plan.CONSTANT_SIZE), at(states, tile * plan.STATE_SIZE)
        steps = max(min(window, table[table[plan.TILE_STEPS] + tile] - first_step), 0)
        if first_step == 0:
            _start_tile(fixed, state)
        currents, stride = _add_up_currents(table, scratch, memory, tile, state, steps, first_step == 0)
        own_spikes, own_bits = at(spikes, tile * WINDOW * TILE), at(bits, tile * WINDOW)
        is_looked_up = table[table[plan.TILE_IS_LOOKED_UP] + tile] != 0
        neurons = fixed, state, currents, stride, own_spikes, own_bits, is_looked_up
        into = at(trace, first_step * trace_width + (tile - first_traced) * TILE)
        own_tracing = traced if tile >= first_traced else NOTHING, into, trace_width
        _fire_tile(table, tile, neurons, steps, own_tracing, block_starts, active)


@inlined
def _count_synops(table: Pointer, constants: Pointer, states: Pointer, tracing: int, trace: Pointer) -> int:
    synops = splat(0, 64, BLOCK)
    for slot in range(0, table[plan.READOUT_TILE] * TILE, BLOCK):
        state = at(states, (slot >> 6) * plan.STATE_SIZE + (slot & TILE - 1))
        fixed = at(constants, (slot >> 6) * plan.CONSTANT_SIZE + (slot & TILE - 1))
        sent = load(at(state, plan.COUNT), BLOCK) + load(at(state, plan.RETRACTED), BLOCK) * 2
        synops = synops + resize(sent, 64) * load(at(fixed, plan.FAN_OUT), BLOCK)
        if tracing == ACTIVITY:
            store(at(trace, slot), load(at(trace, slot), BLOCK) + sent)
        elif tracing == FINAL_COUNTS:
            store(at(trace, slot), load(at(state, plan.COUNT), BLOCK))
    return total(synops)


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
    steps, tiles, states = table[plan.STEPS], table[plan.TILE_COUNT], at(scratch, table[plan.STATES])
    coded = view(at(scratch, table[plan.CODED_INPUT]), np.int16)
    margins = view(at(table, table[plan.MARGINS]), np.float64)
    first_traced = (
        tiles if tracing >= FINAL_COUNTS else table[plan.READOUT_TILE] if tracing == READOUT_POTENTIALS else 0
    )
    status = 0
    for sample in range(len(counts)):
        status += _code_input(table, at(pointer(x), sample * (len(x) // len(counts))), coded)
        if status >= NOT_FINITE:
            return NOT_FINITE
        into = at(pointer(trace), sample * steps * (tiles - first_traced) * TILE)
        done, answer = 0, at(pointer(logits), sample * table[plan.LOGITS])
        while done < steps:
            end = done + 1
            while end < min(done + WINDOW, steps) and margins[end - 1] == np.inf:
                end += 1
            _run_window(
                table, pointer(constants), pointer(weights), scratch, done, end - done, (tracing, into, first_traced)
            )
            done = end
            margin, summed = margins[done - 1], min(done, table[plan.LOGIT_STEPS])
            if (done == steps or margin < np.inf) and _read_logits(table, states, summed, answer) > margin:
                break
        into = at(pointer(trace), sample * tiles * TILE if tracing == FINAL_COUNTS else 0)
        counts[sample, 0], counts[sample, 1] = _count_synops(table, pointer(constants), states, tracing, into), done
    return status
