"""The one compiled function that steps any network that lives in time."""

import numpy as np

from spikewright.engine.jit import Pointer, called, entry, inlined
from spikewright.engine.sequence import plan as fields
from spikewright.engine.sequence.lanes import LANES, fixed_point, load_at_most
from spikewright.engine.sequence.neurons import update
from spikewright.engine.sequence.synapses import gather, slot
from spikewright.engine.vectors import at, load, mask_bits, pointer, store, view, where

_MAGNITUDE = 2**31 - 1  # all of a float32 but its sign
_LAST_STEP = 2**30 - 1


@inlined
def _take_frame(table: Pointer, frame: Pointer, sent: Pointer) -> bool:
    """Returns whether all its numbers are within the input's limit, which NaN is not."""
    cells, limit, scale = (
        table[fields.INPUT_CELLS],
        table[fields.INPUT_LIMIT],
        view(table, np.float32)[fields.INPUT_SCALE],
    )
    values, beyond = at(sent, table[fields.VALUES]), 0
    for word in range(table[fields.VALUES] >> 1):
        bits, start = 0, 64 * word
        if start + 64 > cells or mask_bits((load(at(frame, start), 64) & _MAGNITUDE) > 0):
            for first in range(start, min(start + 64, cells), LANES):
                floats = load_at_most(at(frame, first), cells - first)
                is_beyond = (floats & _MAGNITUDE) > limit
                beyond |= mask_bits(is_beyond)
                fixed = fixed_point(where(is_beyond, 0, floats), scale)
                store(at(values, first), fixed)
                bits |= (mask_bits(fixed == 0) ^ 2**LANES - 1) << (first - start)
        view(sent, np.int64)[word] = bits
    return not beyond


@inlined
def _give_output(table: Pointer, state: Pointer, step: int, output: Pointer) -> None:
    layer, neurons = at(table, table[fields.READOUT]), at(table, table[fields.OUTPUT_NEURONS])
    if layer[fields.KIND] == fields.INTEGRATOR:
        potentials = view(at(state, layer[fields.POTENTIALS]), np.int64)
        units = view(at(table, table[fields.OUTPUT_UNITS]), np.float64)
        for index in range(table[fields.OUTPUT_COUNT]):
            output[index] = potentials[neurons[index]] * units[index]
    else:
        bits = view(slot(state, layer, step), np.int64)
        for index in range(table[fields.OUTPUT_COUNT]):
            output[index] = np.int32(bits[neurons[index] >> 6] >> (neurons[index] & 63) & 1)


@called
def _record(table: Pointer, state: Pointer, step: int, spikes: Pointer, potentials: Pointer, keeps: bool) -> None:
    """Add each neuron's spike to `spikes` and, if it `keeps` them, copy its potential."""
    first = 0
    for index in range(table[fields.LAYER_COUNT]):
        layer = at(table, table[fields.LAYERS] + index * fields.LAYER_FIELDS)
        own, bits = at(state, layer[fields.POTENTIALS]), view(slot(state, layer, step), np.int64)
        is_integrator = layer[fields.KIND] == fields.INTEGRATOR
        for neuron in range(layer[fields.NEURONS]):
            spikes[first + neuron] += bits[neuron >> 6] >> (neuron & 63) & 1
        for neuron in range(layer[fields.NEURONS] * keeps):
            potentials[first + neuron] = view(own, np.int64)[neuron] if is_integrator else own[neuron]
        first += layer[fields.NEURONS]


@called
def _advance(table: Pointer, state: Pointer, frames: Pointer, steps: int, outputs: Pointer, counts: Pointer) -> int:
    """Returns how many steps it took: fewer than `steps` if it met a bad frame, which then changed nothing."""
    step, additions, multiplications, done = state[fields.STEP], 0, 0, 0
    while done < steps and _take_frame(table, at(frames, done * table[fields.INPUT_CELLS]), slot(state, table, step)):
        for index in range(table[fields.LAYER_COUNT]):
            layer = at(table, table[fields.LAYERS] + index * fields.LAYER_FIELDS)
            added, multiplied = gather(table, state, layer, step)
            additions, multiplications = additions + added, multiplications + multiplied
            update(table, state, layer, slot(state, layer, step))
        _give_output(table, state, step, at(outputs, done * table[fields.OUTPUT_COUNT]))
        step, done = (step + 1) & _LAST_STEP, done + 1
    state[fields.STEP] = step
    counts[0] += additions
    counts[1] += multiplications
    return done


@entry
def run_steps(
    table: np.ndarray,
    fresh: np.ndarray,
    state: np.ndarray,
    x: np.ndarray,
    outputs: np.ndarray,
    counts: np.ndarray,
    spikes: np.ndarray,
    potentials: np.ndarray,
) -> bool:
    """Run the samples of `x`, each from the `fresh` state or, if that is empty, from the present one.

    `x` and `outputs` are flat float32, and `counts` has a row for each sample, to which its additions and
    multiplications are added. Unless they are empty, `spikes` and `potentials` have a row of all neurons for each step;
    or `spikes` has one row, which sums them. Returns False at a frame that is not finite or is too large.
    """
    plan, own, frames = pointer(table), pointer(state), view(pointer(x), np.int32)
    cells, width = table[fields.INPUT_CELLS], table[fields.OUTPUT_COUNT]
    steps = len(x) // cells // max(len(counts), 1)
    stride = 1 if len(spikes) else max(steps, 1)
    for sample in range(len(counts)):
        for index in range(len(fresh)):
            own[index] = pointer(fresh)[index]
        for row in range(sample * steps, (sample + 1) * steps, stride):
            step, tally = own[fields.STEP], at(pointer(counts), 2 * sample)
            if _advance(plan, own, at(frames, row * cells), stride, at(pointer(outputs), row * width), tally) < stride:
                return False
            if len(spikes):
                first = row * spikes.shape[1] if len(potentials) else 0
                _record(
                    plan, own, step, at(pointer(spikes), first), at(pointer(potentials), first), len(potentials) > 0
                )
    return True


@entry
def run_step(table: np.ndarray, state: np.ndarray, frame: np.ndarray, output: np.ndarray, counts: np.ndarray) -> bool:
    """As `run_steps` for one frame from the present state. With fewer arguments, Python calls it sooner."""
    frames = view(pointer(frame), np.int32)
    return _advance(pointer(table), pointer(state), frames, 1, pointer(output), pointer(counts)) == 1
