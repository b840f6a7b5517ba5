"""Multiplying a source's values all at once, where many of them are neither zero nor spikes.

The connection keeps the digits of the values that it last multiplied in this way, and the sums that they gave. So a
frame that repeats is multiplied only once. Spikes, and values too large for two digits, are carried one by one.
"""

import numpy as np

from spikewright.engine.jit import Lanes, Pointer, called, inlined
from spikewright.engine.sequence import panels
from spikewright.engine.sequence import plan as fields
from spikewright.engine.sequence.cells import add_cell
from spikewright.engine.sequence.lanes import LANES
from spikewright.engine.sequence.panels import CHUNK, LARGEST_VALUE_DIGIT, PANEL_NEURONS, PANEL_ROWS, VALUE_DIGIT_BITS
from spikewright.engine.vectors import (
    at,
    count_bits,
    keep_rolled,
    load,
    lowest_bit,
    mask_bits,
    pair_products,
    resize,
    splat,
    store,
    total,
    view,
    where,
)
from spikewright.network.sequence_numbers import SPIKE_VALUE

_LARGEST_VALUE = (LARGEST_VALUE_DIGIT - 1) << VALUE_DIGIT_BITS
_PAIRED_WEIGHTS = 2 * PANEL_NEURONS


@inlined
def is_worth_bulk(sent: Pointer, connection: Pointer) -> bool:
    """A guess from the number of senders and from the first one's value, as a frame of spikes is not to be slowed."""
    bits, first, senders = view(sent, np.int64), 0, 0
    for word in range(connection[fields.WORDS] - 1, -1, -1):
        keep_rolled()
        first, senders = word if bits[word] else first, senders + count_bits(bits[word])
    if senders < connection[fields.FEWEST_IN_BULK]:
        return False
    return abs(sent[connection[fields.VALUES] + 64 * first + lowest_bit(bits[first])]) != SPIKE_VALUE


@inlined
def _take_values(sent: Pointer, values: Pointer, first: int, others: Pointer, fan_outs: Pointer) -> tuple[Lanes, ...]:
    """The low and high digits of eight values, and their fan-outs. All are zero for those that stay in `others`."""
    senders = view(sent, np.uint8)[first >> 3]
    value = load(at(values, first), LANES) & -int(senders != 0)  # Where nothing was sent, the values may be old.
    size = where(value < 0, value * -1, value)
    value = where((size == SPIKE_VALUE) | (size > _LARGEST_VALUE), 0, value)
    is_zero = value == 0
    others[first >> 3] = senders & mask_bits(is_zero)
    high = (value + LARGEST_VALUE_DIGIT) >> VALUE_DIGIT_BITS
    return value - (high << VALUE_DIGIT_BITS), high, where(is_zero, 0, load(at(fan_outs, first), LANES))


@inlined
def _split_values(table: Pointer, state: Pointer, connection: Pointer, sent: Pointer) -> tuple[int, bool]:
    """Write the digits. Returns the multiplications that they stand for, and whether they have changed."""
    values, others = at(sent, connection[fields.VALUES]), view(at(state, connection[fields.OTHERS]), np.uint8)
    fan_outs, digits = at(table, connection[fields.FAN_OUTS]), at(state, connection[fields.DIGITS])
    used_rows, multiplications = view(at(state, connection[fields.USED_ROWS]), np.uint8), 0
    changes = splat(0, 32, LANES)
    for chunk in range(0, connection[fields.SOURCES], CHUNK):
        crossed = splat(0, 32, LANES)
        for first in range(chunk, min(chunk + CHUNK, connection[fields.SOURCES]), 2 * LANES):
            keep_rolled()
            low, high, fan_out = _take_values(sent, values, first, others, fan_outs)
            next_low, next_high, next_fan_out = _take_values(sent, values, first + LANES, others, fan_outs)
            lows, highs = low & 0xFFFF | next_low << 16, high & 0xFFFF | next_high << 16
            own = at(digits, chunk + (first - chunk >> 1))
            changes = changes | lows ^ load(own, LANES) | highs ^ load(at(own, PANEL_ROWS), LANES)
            store(own, lows)
            store(at(own, PANEL_ROWS), highs)
            used_rows[first >> 4] = ~mask_bits((lows | highs) == 0)
            crossed = crossed + fan_out + next_fan_out
        multiplications += total(crossed)
    return multiplications, mask_bits(changes == 0) != 2**LANES - 1


@inlined
def _add_panel(table: Pointer, state: Pointer, connection: Pointer, panel: Pointer) -> None:
    chunk = panel[panels.CHUNK_NUMBER]
    rows = view(at(state, connection[fields.USED_ROWS]), np.int64)[chunk] & view(panel, np.int64)[panels.USED_ROWS]
    if not rows:
        return
    weights, digits = at(table, panel[panels.WEIGHTS]), at(state, connection[fields.DIGITS] + chunk * CHUNK)
    lows = highs = splat(0, 32, PANEL_NEURONS)
    while rows:
        row = lowest_bit(rows)
        rows &= rows - 1
        paired = load(view(at(weights, row * PANEL_NEURONS), np.int16), _PAIRED_WEIGHTS)
        lows = lows + pair_products(paired, at(digits, row), 0, 1)
        highs = highs + pair_products(paired, at(digits, PANEL_ROWS + row), 0, 1)
    sums = at(view(at(state, connection[fields.SUMS]), np.int64), panel[panels.FIRST_NEURON])
    products = ((resize(highs, 64) << VALUE_DIGIT_BITS) + lows) << panel[panels.WEIGHT_SHIFT]
    store(sums, load(sums, PANEL_NEURONS) + products)


@inlined
def _add_cells(table: Pointer, state: Pointer, connection: Pointer, sent: Pointer) -> None:
    """For a kernel that is not dense, and so has no panels."""
    for word in range(connection[fields.WORDS]):
        senders = view(sent, np.int64)[word] ^ view(at(state, connection[fields.OTHERS]), np.int64)[word]
        while senders:
            sender = 64 * word + lowest_bit(senders)
            senders &= senders - 1
            cell = at(table, connection[fields.CELLS] + sender * fields.CELL_FIELDS)
            add_cell(table, cell, at(state, connection[fields.SUMS]), 0, sent[connection[fields.VALUES] + sender], True)


@called
def multiply_in_bulk(
    table: Pointer, states: Pointer, chosen: int, layer: Pointer, connection: Pointer, first_word: int
) -> None:
    """Add to the products of the samples that have a bit in `chosen`, and leave the remaining senders in OTHERS."""
    size, changed = table[fields.STATE_SIZE], 0
    waiting = chosen
    while waiting:
        member = lowest_bit(waiting)
        waiting &= waiting - 1
        state = at(states, member * size)
        multiplications, has_changed = _split_values(table, state, connection, at(state, first_word))
        view(at(state, layer[fields.COUNTS]), np.int64)[fields.MULTIPLICATIONS] += multiplications
        if has_changed:
            changed |= 1 << member
            for lane in range(0, layer[fields.NEURONS], LANES):
                store(at(state, connection[fields.SUMS] + 2 * lane), splat(0, 64, LANES))
            if not connection[fields.IS_DENSE]:
                _add_cells(table, state, connection, at(state, first_word))
    # The samples take turns at each panel, while it is in the first-level cache.
    for index in range(connection[fields.PANEL_COUNT] if changed else 0):
        panel, waiting = at(table, connection[fields.PANELS] + index * panels.PANEL_FIELDS), changed
        while waiting:
            state = at(states, lowest_bit(waiting) * size)
            waiting &= waiting - 1
            _add_panel(table, state, connection, panel)
    while chosen:
        state = at(states, lowest_bit(chosen) * size)
        chosen &= chosen - 1
        sums = view(at(state, connection[fields.SUMS]), np.int64)
        products = view(at(state, layer[fields.PRODUCTS]), np.int64)
        for lane in range(0, layer[fields.NEURONS], LANES):
            store(at(products, lane), load(at(products, lane), LANES) + load(at(sums, lane), LANES))
