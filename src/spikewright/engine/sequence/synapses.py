"""Carrying what was sent to the neurons that hear it. Only what is not zero costs anything."""

import numpy as np

from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.sequence import plan as fields
from spikewright.engine.sequence.lanes import LANES, wide_products
from spikewright.engine.vectors import at, keep_rolled, load, lowest_bit, resize, store, view, where
from spikewright.network.sequence_numbers import SPIKE_VALUE, STATE_LIMIT, VALUE_BITS


@inlined
def slot(state: Pointer, ring: Pointer, step: int) -> Pointer:
    """What a source sent, or is to send, in that step."""
    return at(state, ring[fields.RING] + (step & ring[fields.SLOT_MASK]) * ring[fields.SLOT_SIZE])


@inlined
def _add_run(sums: Pointer, weights: Pointer, length: int, factor: int, is_wide: bool) -> None:
    for lane in range(0, length, LANES):
        keep_rolled()
        row = load(at(weights, lane), LANES)
        if is_wide:
            products = at(view(sums, np.int64), lane)
            store(products, load(products, LANES) + wide_products(row, factor))
        else:
            store(at(sums, lane), load(at(sums, lane), LANES) + row * factor)


@inlined
def _add_cell(table: Pointer, cell: Pointer, sums: Pointer, dense_length: int, factor: int, is_wide: bool) -> None:
    """Add one source neuron's weights times `factor` to its targets' `sums`, which are 64-bit if `is_wide`."""
    weights = at(table, cell[fields.FIRST_WEIGHT])
    if dense_length:
        _add_run(sums, weights, dense_length, factor, is_wide)
        return
    runs, first_target = at(table, cell[fields.RUNS]), cell[fields.FIRST_TARGET]
    for index in range(runs[0]):
        run = at(runs, 1 + index * fields.RUN_FIELDS)
        _add_run(at(sums, (first_target + run[0]) * (1 + is_wide)), at(weights, run[1]), run[2], factor, is_wide)


@inlined
def _deliver(
    table: Pointer, state: Pointer, layer: Pointer, connection: Pointer, step: int, has_values: bool
) -> tuple[int, int]:
    """Returns the additions and the multiplications that it took."""
    sent, cells = slot(state, connection, step - connection[fields.DELAY]), at(table, connection[fields.CELLS])
    values, dense_length = at(sent, connection[fields.VALUES]), connection[fields.IS_DENSE] * layer[fields.NEURONS]
    arrivals, products = at(state, layer[fields.ARRIVALS]), at(state, layer[fields.PRODUCTS])
    additions = multiplications = 0
    for word in range(connection[fields.WORDS]):
        bits = view(sent, np.int64)[word]
        while bits:
            sender = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            cell = at(cells, sender * fields.CELL_FIELDS)
            if not has_values:
                _add_cell(table, cell, arrivals, dense_length, 1, False)
                additions += cell[fields.FAN_OUT]
            elif abs(values[sender]) == SPIKE_VALUE:
                _add_cell(table, cell, arrivals, dense_length, values[sender] >> VALUE_BITS, False)
                additions += cell[fields.FAN_OUT]
            else:
                _add_cell(table, cell, products, dense_length, values[sender], True)
                multiplications += cell[fields.FAN_OUT]
    return additions, multiplications


@inlined
def _add_products(state: Pointer, layer: Pointer) -> None:
    """Round the products into the arrivals, and clear them."""
    arrivals, products = at(state, layer[fields.ARRIVALS]), view(at(state, layer[fields.PRODUCTS]), np.int64)
    for lane in range(0, layer[fields.NEURONS], LANES):
        exact = load(at(products, lane), LANES)
        store(at(products, lane), exact & 0)
        whole = (exact + SPIKE_VALUE // 2) >> VALUE_BITS
        whole = where(whole > STATE_LIMIT, STATE_LIMIT, where(whole < -STATE_LIMIT, -STATE_LIMIT, whole))
        store(at(arrivals, lane), load(at(arrivals, lane), LANES) + resize(whole, 32))


@inlined
def gather(table: Pointer, state: Pointer, layer: Pointer, step: int) -> tuple[int, int]:
    """Add all that reaches a layer in this step to its arrivals. Returns the additions and the multiplications."""
    additions = multiplications = 0
    for index in range(layer[fields.CONNECTION_COUNT]):
        connection = at(table, layer[fields.CONNECTIONS] + index * fields.CONNECTION_FIELDS)
        if connection[fields.HAS_VALUES]:
            added, multiplied = _deliver(table, state, layer, connection, step, True)
        else:
            added, multiplied = _deliver(table, state, layer, connection, step, False)
        additions, multiplications = additions + added, multiplications + multiplied
    if multiplications and layer[fields.KIND] != fields.INTEGRATOR:  # Integrators take theirs in 64 bits.
        _add_products(state, layer)
    return additions, multiplications
