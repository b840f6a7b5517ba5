"""What a network that lives in time must satisfy. The compiled engine trusts these shapes and bounds."""

from math import frexp, prod
from typing import TYPE_CHECKING

import numpy as np

from spikewright.network.checks import check_kernel, indexes, require
from spikewright.network.float_network import INPUT
from spikewright.network.sequence_numbers import (
    ARRIVAL_LIMIT,
    FULL_LEAK,
    LEAK_BITS,
    MOST_DELAY,
    MOST_REMEMBERED,
    STATE_LIMIT,
)

if TYPE_CHECKING:
    from spikewright.network.sequence import NeuronLayer, SequenceCircuit


def largest_sum(layer: "NeuronLayer") -> np.ndarray:
    """For each channel, as (channels, 1, 1): the most that the bias and a spike at every synapse can add up to."""
    weights = sum(np.abs(each.kernel.weight, dtype=float).sum(axis=(1, 2, 3)) for each in layer.connections)
    return np.reshape(weights, (-1, 1, 1)) + np.abs(layer.bias, dtype=float).max(axis=(1, 2), keepdims=True)


def check_sequence_circuit(circuit: "SequenceCircuit") -> None:
    require(1 <= len(circuit.input_shape) <= 3 and min(circuit.input_shape) > 0, "an input that is no grid")
    require(bool(circuit.layers) and all(each.connections for each in circuit.layers), "a layer that hears nothing")
    require(len(circuit.named) == len(circuit.layers) and INPUT not in circuit.named, "a name used twice")
    require(0 < circuit.dt < np.inf and 2.0**-100 <= circuit.input_gain <= 2.0**100, "a bad step or input scale")
    require(frexp(circuit.input_gain)[0] == 0.5, "an input scale that is no power of two")
    earlier = {INPUT}
    for layer in circuit.layers:
        where = f"in layer {layer.name!r}"
        for each in layer.connections:
            require(each.source in circuit.grids, f"an unknown source {where}")
            check_kernel(each.kernel, layer.grid, circuit.grids[each.source], where)
            require(each.delay >= (each.source not in earlier), f"a loop with no delay {where}")
            require(each.delay <= MOST_DELAY, f"a delay of {each.delay:,} steps {where} (the limit is {MOST_DELAY:,})")
        _check_numbers(layer, circuit.is_integer, where)
        earlier.add(layer.name)
    require(circuit.output in circuit.named, "no output")
    require(indexes(circuit.output_order, prod(circuit.readout.grid)), "an output order out of range")
    remembered = sum(prod(circuit.grids[name]) * (delay + 1) for name, delay in circuit.longest_delays.items())
    require(remembered <= MOST_REMEMBERED, f"{remembered:,} delayed values to keep (the limit is {MOST_REMEMBERED:,})")


def _check_numbers(layer: "NeuronLayer", is_integer: bool, where: str) -> None:
    leaks = [layer.potential_leak, layer.current_leak]
    given = [layer.threshold, layer.bias, layer.drive, layer.reset_value, layer.start, layer.floor]
    states = [each for each in given if each is not None]
    for each in (*leaks, *states, layer.unit, layer.current_shift):
        fits = each.ndim == 3 and all(have in (1, want) for have, want in zip(each.shape, layer.grid, strict=True))
        require(fits, f"bad shapes {where}")
    numbers = [*leaks, *states, *(each.kernel.weight for each in layer.connections)]
    require(all(np.isfinite(each).all() for each in (*numbers, layer.unit)), f"NaN or infinite numbers {where}")
    require(layer.reset in ("soft", "hard") and 0 <= layer.shift < 60, f"a bad reset or shift {where}")
    shifts = range(LEAK_BITS if is_integer and layer.fires and layer.has_current else 1)
    is_sound = layer.current_shift.dtype == np.int32 and bool(np.isin(layer.current_shift, shifts).all())
    require(is_sound, f"a bad shift of the current {where}")
    full_leak = FULL_LEAK if is_integer else 1
    require(all(0 <= each.min() <= each.max() <= full_leak for each in leaks), f"a leak outside 0 to 1 {where}")
    if is_integer:
        require(all(each.dtype == np.int32 for each in numbers), f"numbers that are not int32 {where}")
        fits = largest_sum(layer).max() <= (ARRIVAL_LIMIT if layer.fires else STATE_LIMIT)
        fits &= max(np.abs(each, dtype=float).max() for each in states) <= STATE_LIMIT
        require(fits, f"potentials that could overflow {where}")
    else:
        require(all(each.dtype.kind == "f" for each in numbers), f"numbers that are not floats {where}")
