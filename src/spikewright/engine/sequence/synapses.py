"""Carrying what was sent to the neurons that hear it. Only what is not zero costs anything.

Here and in the other kernels, `states` holds those of `group` samples, which take each step side by side.
"""

import numpy as np

from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.sequence import plan as fields
from spikewright.engine.sequence.bits import ALL_BITS, next_bit, occupied_words
from spikewright.engine.sequence.bulk import is_worth_bulk, multiply_in_bulk
from spikewright.engine.sequence.cells import add_cell
from spikewright.engine.sequence.lanes import LANES
from spikewright.engine.vectors import at, keep_rolled, load, lowest_bit, resize, store, view, where
from spikewright.network.sequence_numbers import ARRIVAL_LIMIT, SPIKE_VALUE, VALUE_BITS


@inlined
def slot(ring: Pointer, step: int) -> int:
    """Where in a state lies what a source sent, or is to send, in that step."""
    return ring[fields.RING] + (step & ring[fields.SLOT_MASK]) * ring[fields.SLOT_SIZE]


@inlined
def _carry(table: Pointer, state: Pointer, layer: Pointer, cell: Pointer, value: int, dense_length: int) -> bool:
    """Carry one sender's value to its targets, and count that. Returns whether it was multiplied."""
    counts = view(at(state, layer[fields.COUNTS]), np.int64)
    if abs(value) == SPIKE_VALUE:
        counts[fields.ADDITIONS] += cell[fields.FAN_OUT]
        add_cell(table, cell, at(state, layer[fields.ARRIVALS]), dense_length, value >> VALUE_BITS, False)
        return False
    counts[fields.MULTIPLICATIONS] += cell[fields.FAN_OUT]
    add_cell(table, cell, at(state, layer[fields.PRODUCTS]), dense_length, value, True)
    return True


@inlined
def _deliver(
    table: Pointer, states: Pointer, group: int, layer: Pointer, connection: Pointer, step: int, has_values: bool
) -> bool:
    """Returns whether anything was multiplied."""
    first_word, cells = slot(connection, step - connection[fields.DELAY]), at(table, connection[fields.CELLS])
    first_value, words = first_word + connection[fields.VALUES], connection[fields.WORDS]
    dense_length, size = connection[fields.IS_DENSE] * layer[fields.NEURONS], table[fields.STATE_SIZE]
    in_bulk = 0  # a bit for each sample
    if has_values and connection[fields.FEWEST_IN_BULK]:
        for member in range(group):
            keep_rolled()
            in_bulk |= int(is_worth_bulk(at(states, member * size + first_word), connection)) << member
        if in_bulk:
            multiply_in_bulk(table, states, in_bulk, layer, connection, first_word)
    has_multiplied = in_bulk != 0
    # A small dense layer is over in less time than the general walk takes to start.
    if words == 1 and dense_length and not in_bulk:
        for member in range(group):
            keep_rolled()
            state = at(states, member * size)
            senders = view(at(state, first_word), np.int64)[0]
            while senders:
                sender = lowest_bit(senders)
                senders &= senders - 1
                value = state[first_value + sender] if has_values else SPIKE_VALUE
                cell = at(cells, sender * fields.CELL_FIELDS)
                has_multiplied |= _carry(table, state, layer, cell, value, dense_length)
        return has_multiplied
    for member in range(group):
        state = at(states, member * size)
        all_bits = view(at(state, connection[fields.OTHERS] if in_bulk >> member & 1 else first_word), np.int64)
        for word in range(0, words, 64):
            keep_rolled()
            bits = at(all_bits, word)
            occupied, unvisited = occupied_words(bits, words - word), ALL_BITS
            while occupied:
                sender, occupied, unvisited = next_bit(bits, occupied, unvisited)
                sender += 64 * word
                value = state[first_value + sender] if has_values else SPIKE_VALUE
                cell = at(cells, sender * fields.CELL_FIELDS)
                has_multiplied |= _carry(table, state, layer, cell, value, dense_length)
    return has_multiplied


@inlined
def _add_products(state: Pointer, layer: Pointer) -> None:
    """Round the products into the arrivals, and clear them."""
    arrivals, products = at(state, layer[fields.ARRIVALS]), view(at(state, layer[fields.PRODUCTS]), np.int64)
    for lane in range(0, layer[fields.NEURONS], LANES):
        exact = load(at(products, lane), LANES)
        store(at(products, lane), exact & 0)
        whole = (exact + SPIKE_VALUE // 2) >> VALUE_BITS
        whole = where(whole > ARRIVAL_LIMIT, ARRIVAL_LIMIT, where(whole < -ARRIVAL_LIMIT, -ARRIVAL_LIMIT, whole))
        store(at(arrivals, lane), load(at(arrivals, lane), LANES) + resize(whole, 32))


@inlined
def gather(table: Pointer, states: Pointer, group: int, layer: Pointer, step: int) -> None:
    """Add all that reaches a layer in this step to its arrivals."""
    has_multiplied = False
    for index in range(layer[fields.CONNECTION_COUNT]):
        connection = at(table, layer[fields.CONNECTIONS] + index * fields.CONNECTION_FIELDS)
        if connection[fields.HAS_VALUES]:
            has_multiplied |= _deliver(table, states, group, layer, connection, step, True)
        else:
            _deliver(table, states, group, layer, connection, step, False)
    if has_multiplied and layer[fields.KIND] != fields.INTEGRATOR:  # Integrators take theirs in 64 bits.
        for member in range(group):
            _add_products(at(states, member * table[fields.STATE_SIZE]), layer)
