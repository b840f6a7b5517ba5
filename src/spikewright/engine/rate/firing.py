"""Compiled code that runs one tile's neurons through a window of steps, and keeps their spikes as bits.

It works on groups of eight neurons, since one instruction turns a comparison of eight lanes into a byte. As many
groups as the registers hold run side by side, and are called a part of the tile.
"""

import numpy as np

from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.neurons import clipped, fire
from spikewright.engine.rate import plan
from spikewright.engine.rate.currents import currents_of
from spikewright.engine.rate.layout import BLOCK, BYTE, TILE
from spikewright.engine.rate.plan import WORD_STEPS
from spikewright.engine.rate.synapses import plane_of, spike_bytes
from spikewright.engine.vectors import (
    at,
    has_wide_registers,
    keep_rolled,
    load,
    local_array,
    mask_bits,
    splat,
    store,
    view,
    where,
)

# What to put in `trace`: values by sample, step and slot; counts by sample and slot; all spikes by slot.
NOTHING, READOUT_POTENTIALS, POTENTIALS, COUNTS, FINAL_COUNTS, ACTIVITY = range(6)
# Rules: signed, hard reset, strict threshold, limit of the potential. Numba compiles a function anew for each literal
# argument, so the constants that choose a loop are NumPy's.
_BINARY, _SIGNED = ((np.bool_(signed), np.False_, np.False_, np.int64(0)) for signed in (False, True))


@inlined
def _copy(values: Pointer, into: Pointer, lanes: int) -> None:
    for lane in range(0, lanes, BYTE):
        store(at(into, lane), load(at(values, lane), BYTE))


@inlined
def _update(table: Pointer, scratch: Pointer, part: tuple, steps: int, rule: tuple, tracing: tuple) -> None:
    slot, lanes, fixed, state, (currents, stride) = part
    (signed, hard_reset, is_strict, limit), (traced, trace, trace_width) = rule, tracing
    thresholds, potentials = local_array(np.int32, TILE), local_array(np.int32, TILE)
    counts, retracted = local_array(np.int32, TILE), local_array(np.int32, TILE)
    _copy(at(fixed, plan.THRESHOLD), thresholds, lanes)
    _copy(at(state, plan.POTENTIAL), potentials, lanes)
    _copy(at(state, plan.COUNT), counts, lanes)
    _copy(at(state, plan.RETRACTED), retracted, lanes * signed)
    # AVX2 adds "-1 unless it fired" in one instruction. A count that nothing reads may thus lag, and catch up later.
    lag = int(not signed and traced == NOTHING)
    for first in range(0, steps, WORD_STEPS):
        keep_rolled()
        ups, downs = at(spike_bytes(table, scratch, 0, first), slot), at(spike_bytes(table, scratch, 1, first), slot)
        for step in range(first, min(first + WORD_STEPS, steps)):
            keep_rolled()
            for lane in range(0, lanes, BYTE):
                potential = load(at(potentials, lane), BYTE) + load(at(currents, step * stride + lane), BYTE)
                potential = clipped(potential, limit) if limit else potential
                count, threshold = load(at(counts, lane), BYTE), load(at(thresholds, lane), BYTE)
                potential, count, up, down = fire(potential, count, threshold, signed, hard_reset, is_strict)
                store(at(potentials, lane), potential)
                store(at(counts, lane), count - lag)
                ups[lane + step - first] = mask_bits(up)
                if signed:
                    downs[lane + step - first] = mask_bits(down)
                    taken_back = load(at(retracted, lane), BYTE)
                    store(at(retracted, lane), where(down, taken_back + 1, taken_back))
                if traced != NOTHING:
                    store(at(trace, step * trace_width + lane), count if traced == COUNTS else potential)
    _copy(potentials, at(state, plan.POTENTIAL), lanes)
    for lane in range(0, lanes, BYTE):
        store(at(state, plan.COUNT + lane), load(at(counts, lane), BYTE) + lag * steps)
    _copy(retracted, at(state, plan.RETRACTED), lanes * signed)


@inlined
def _coast(fixed: Pointer, state: Pointer, lanes: int, steps: int, signed: bool) -> bool:
    """Take neurons that have only their drive through all the steps at once, unless one of them would send a spike."""
    ends, senders = local_array(np.int32, TILE), 0
    for lane in range(0, lanes, BYTE):
        potential, drive = load(at(state, plan.POTENTIAL + lane), BYTE), load(at(state, plan.DRIVE + lane), BYTE)
        first, last = potential + drive, potential + drive * steps
        would_send = where(first > last, first, last) >= load(at(fixed, plan.THRESHOLD + lane), BYTE)
        if signed:
            would_send = would_send | ((first | last) < 0) & (load(at(state, plan.COUNT + lane), BYTE) > 0)
        senders |= mask_bits(would_send)
        store(at(ends, lane), last)
    if not senders:
        _copy(ends, at(state, plan.POTENTIAL), lanes)
    return not senders


@inlined
def _fire_parts(table: Pointer, scratch: Pointer, neurons: tuple, lanes: int, rule: tuple, tracing: tuple) -> None:
    (tile, fixed, state, filled, steps), (signed, _, _, limit), (traced, trace, trace_width) = neurons, rule, tracing
    lane = 0
    while lane < TILE:
        keep_rolled()
        blocks = (1 << lanes // BLOCK) - 1 << (lane >> 4)
        own_fixed, own_state = at(fixed, lane), at(state, lane)
        may_coast = not filled & blocks and traced == NOTHING and not limit
        if not (may_coast and _coast(own_fixed, own_state, lanes, steps, signed)):
            currents = currents_of(scratch, at(state, plan.DRIVE), filled, blocks, steps)
            part = tile * TILE + lane, lanes, own_fixed, own_state, currents
            _update(table, scratch, part, steps, rule, (traced, at(trace, lane), trace_width))
        lane += lanes


@inlined
def fire_tile(
    table: Pointer, scratch: Pointer, tile: int, fixed: Pointer, state: Pointer, filled: int, steps: int, tracing: tuple
) -> None:
    """Constant arguments give the common rules loops of their own."""
    signed, hard_reset, is_strict = table[plan.SIGNED] != 0, table[plan.HARD_RESET] != 0, table[plan.IS_STRICT] != 0
    limit = table[plan.LIMIT] if tile < table[plan.READOUT_TILE] else table[plan.READOUT_LIMIT]
    neurons, untraced = (tile, fixed, state, filled, steps), (np.int64(NOTHING), tracing[1], np.int64(0))
    for sign in range(1 + signed):
        for step in range(0, steps, WORD_STEPS):
            keep_rolled()
            store(at(spike_bytes(table, scratch, sign, step), tile * TILE), splat(0, 8, TILE))
    if tracing[0] != NOTHING or hard_reset or is_strict or limit:
        _fire_parts(table, scratch, neurons, np.int64(BLOCK), (signed, hard_reset, is_strict, limit), tracing)
    elif signed:
        _fire_parts(table, scratch, neurons, TILE // 2 if has_wide_registers() else TILE // 4, _SIGNED, untraced)
    else:
        _fire_parts(table, scratch, neurons, TILE if has_wide_registers() else TILE // 2, _BINARY, untraced)
    occupied = at(view(at(scratch, table[plan.OCCUPIED]), np.uint8), tile)
    for sign in range(1 + signed):
        for step in range(0, steps, WORD_STEPS):
            keep_rolled()
            words = view(at(spike_bytes(table, scratch, sign, step), tile * TILE), np.int64)
            occupied[plane_of(table, sign, step)] = ~mask_bits(load(words, BYTE) == 0)
