"""One step of a layer's neurons, as `NeuronLayer` describes it."""

import numpy as np

from spikewright.engine.jit import Lanes, Pointer, called, inlined
from spikewright.engine.sequence import plan as fields
from spikewright.engine.sequence.bits import ALL_BITS, next_bit, occupied_words
from spikewright.engine.sequence.lanes import LANES, leaked
from spikewright.engine.vectors import at, keep_rolled, load, mask_bits, store, view, where
from spikewright.network.sequence_numbers import (
    FULL_LEAK,
    INTEGRATOR_LIMIT,
    LEAK_BITS,
    SPIKE_VALUE,
    STATE_LIMIT,
    VALUE_BITS,
    VALUE_LIMIT,
)


@inlined
def _held(values: Lanes, lowest: Lanes | int) -> Lanes:
    below = where(values > STATE_LIMIT, STATE_LIMIT, values)
    return where(below < lowest, lowest, below)


@inlined
def _fire_vector(own: Pointer, arrivals: Pointer, potentials: Pointer, reset_keeps: int, kind: int) -> int:
    """Returns a bit for each neuron that fires. `own` are their parameters."""
    potential, bias = load(potentials, LANES), load(at(own, fields.BIAS), LANES)
    if kind == fields.NO_LEAK:
        potential = potential + bias
    else:
        current, carried = load(arrivals, LANES), bias
        if kind != fields.LEAKY:
            current = _held(current, -STATE_LIMIT)
            carried = bias + leaked(current, load(at(own, fields.CURRENT_LEAK), LANES))
        if kind == fields.FINE_CURRENT:  # Keeping one bit more at first rounds it, also with a shift of zero.
            current = (((current + current) >> load(at(own, fields.CURRENT_SHIFT), LANES)) + 1) >> 1
        store(arrivals, carried)
        potential = leaked(potential, load(at(own, fields.POTENTIAL_LEAK), LANES))
        potential = potential + load(at(own, fields.DRIVE), LANES) + current
    potential = _held(potential, load(at(own, fields.FLOOR), LANES))
    fires = potential > load(at(own, fields.THRESHOLD), LANES)
    after_reset = (potential & reset_keeps) + load(at(own, fields.RESET_ADDS), LANES)
    store(potentials, where(fires, after_reset, potential))
    return mask_bits(fires)


@inlined
def _fire(table: Pointer, states: Pointer, group: int, layer: Pointer, sent: int, kind: int) -> None:
    arrivals, potentials, size = layer[fields.ARRIVALS], layer[fields.POTENTIALS], table[fields.STATE_SIZE]
    parameters, period = at(table, layer[fields.PARAMETERS]), layer[fields.PERIOD]
    vectors, reset_keeps = layer[fields.NEURONS] // LANES, layer[fields.RESET_KEEPS]
    for member in range(group):
        state, place = at(states, member * size), 0
        for vector in range(vectors):
            keep_rolled()
            first = at(state, vector * LANES)
            spikes = _fire_vector(at(parameters, place), at(first, arrivals), at(first, potentials), reset_keeps, kind)
            view(at(state, sent), np.uint8)[vector] = spikes
            place = place + fields.PARAMETER_SIZE if place + fields.PARAMETER_SIZE < period else 0


@inlined
def _fire_alike(table: Pointer, state: Pointer, layer: Pointer, sent: Pointer) -> None:
    """Few neurons of a large layer fire in a step, so it is quicker to reset them one by one."""
    own, reset_keeps = at(table, layer[fields.PARAMETERS]), layer[fields.RESET_KEEPS]
    bias, floor, threshold, reset_adds = (
        own[fields.BIAS],
        own[fields.FLOOR],
        own[fields.THRESHOLD],
        own[fields.RESET_ADDS],
    )
    words = layer[fields.NEURONS] // 64
    for first in range(0, words, 64):
        potentials, bits = at(state, layer[fields.POTENTIALS] + 64 * first), at(view(sent, np.int64), first)
        for word in range(min(words - first, 64)):
            held = _held(load(at(potentials, 64 * word), 64) + bias, floor)
            store(at(potentials, 64 * word), held)
            bits[word] = mask_bits(held > threshold)
        occupied, unvisited = occupied_words(bits, words - first), ALL_BITS
        while occupied:
            neuron, occupied, unvisited = next_bit(bits, occupied, unvisited)
            potentials[neuron] = (potentials[neuron] & reset_keeps) + reset_adds


@inlined
def _leaked_wide(value: int, leak: int) -> int:
    """As `leaked`, for a value whose product would not fit 64 bits."""
    return value - (value >> LEAK_BITS) * leak - ((value & (FULL_LEAK - 1)) * leak + FULL_LEAK // 2 >> LEAK_BITS)


@called
def _integrate(table: Pointer, state: Pointer, layer: Pointer, sent: Pointer) -> None:
    arrivals, parameters = at(state, layer[fields.ARRIVALS]), at(table, layer[fields.PARAMETERS])
    products = view(at(state, layer[fields.PRODUCTS]), np.int64)
    currents = view(at(state, layer[fields.CURRENTS]), np.int64)
    potentials = view(at(state, layer[fields.POTENTIALS]), np.int64)
    values, period, shift = at(sent, layer[fields.VALUES]), layer[fields.PERIOD], layer[fields.SHIFT]
    place = bits = 0
    for neuron in range(layer[fields.NEURONS]):
        own = at(parameters, place + neuron % LANES)
        if neuron % LANES == LANES - 1:
            place = place + fields.PARAMETER_SIZE if place + fields.PARAMETER_SIZE < period else 0
        current = _leaked_wide(currents[neuron], own[fields.CURRENT_LEAK]) + arrivals[neuron]
        current += products[neuron] + SPIKE_VALUE // 2 >> VALUE_BITS
        current = min(max(current, -INTEGRATOR_LIMIT), INTEGRATOR_LIMIT)
        potential = _leaked_wide(potentials[neuron], own[fields.POTENTIAL_LEAK]) + own[fields.DRIVE] + current
        floor = -INTEGRATOR_LIMIT if own[fields.FLOOR] == fields.NO_FLOOR else own[fields.FLOOR]
        potential = min(max(potential, floor), INTEGRATOR_LIMIT)
        currents[neuron], potentials[neuron] = current, potential
        arrivals[neuron], products[neuron] = own[fields.BIAS], 0
        value = min(max(potential >> shift, -VALUE_LIMIT), VALUE_LIMIT)
        values[neuron] = value
        bits = (bits if neuron & 63 else 0) | (1 if value else 0) << (neuron & 63)
        view(sent, np.int64)[neuron >> 6] = bits


@inlined
def update(table: Pointer, states: Pointer, group: int, layer: Pointer, sent: int) -> None:
    """Take in the arrivals, and put what the neurons send in the slot at `sent`."""
    kind = layer[fields.KIND]
    if kind == fields.CURRENT_BASED:
        _fire(table, states, group, layer, sent, fields.CURRENT_BASED)
    elif kind == fields.LEAKY:
        _fire(table, states, group, layer, sent, fields.LEAKY)
    elif kind == fields.NO_LEAK:
        _fire(table, states, group, layer, sent, fields.NO_LEAK)
    elif kind == fields.FINE_CURRENT:
        _fire(table, states, group, layer, sent, fields.FINE_CURRENT)
    else:
        for member in range(group):
            state = at(states, member * table[fields.STATE_SIZE])
            if kind == fields.ALIKE:
                _fire_alike(table, state, layer, at(state, sent))
            else:
                _integrate(table, state, layer, at(state, sent))
