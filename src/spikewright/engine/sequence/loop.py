"""The one compiled function that steps any network that lives in time."""

import numpy as np

from spikewright.engine.jit import Lanes, Pointer, called, entry, inlined
from spikewright.engine.sequence import plan as fields
from spikewright.engine.sequence.lanes import LANES, bits_as_floats, fixed_point, load_at_most
from spikewright.engine.sequence.neurons import update
from spikewright.engine.sequence.synapses import gather, slot
from spikewright.engine.vectors import at, keep_rolled, load, mask_bits, pointer, store, view, where

_MAGNITUDE = 2**31 - 1  # all of a float32 but its sign
_LAST_STEP = 2**30 - 1


@inlined
def _take_vector(floats: Lanes, limit: int, scale: float, values: Pointer, bits: Pointer) -> int:
    """Store these inputs in fixed point. Returns a bit for each that is beyond the limit, as NaN is."""
    is_beyond = (floats & _MAGNITUDE) > limit
    fixed = fixed_point(where(is_beyond, 0, floats), scale)
    store(values, fixed)
    bits[0] = ~mask_bits(fixed == 0)
    return mask_bits(is_beyond)


@inlined
def _take_frames(table: Pointer, states: Pointer, group: int, frames: Pointer, stride: int, step: int) -> bool:
    """Returns whether all their numbers are sound."""
    cells, limit = table[fields.INPUT_CELLS], table[fields.INPUT_LIMIT]
    scale, size = view(table, np.float32)[fields.INPUT_SCALE], table[fields.STATE_SIZE]
    sent, first_value, beyond = at(states, slot(table, step)), table[fields.VALUES], 0
    for member in range(group):
        frame, own = at(frames, member * stride), at(sent, member * size)
        values, bits, first = at(own, first_value), view(own, np.uint8), 0
        while first + 64 <= cells:
            view(own, np.int64)[first >> 6] = 0
            if mask_bits((load(at(frame, first), 64) & _MAGNITUDE) > 0):
                for cell in range(first, first + 64, LANES):
                    floats = load(at(frame, cell), LANES)
                    beyond |= _take_vector(floats, limit, scale, at(values, cell), at(bits, cell // LANES))
            first += 64
        while first < cells:
            keep_rolled()
            floats = load_at_most(at(frame, first), cells - first)
            beyond |= _take_vector(floats, limit, scale, at(values, first), at(bits, first // LANES))
            first += LANES
    return not beyond


@inlined
def _give_outputs(
    table: Pointer, states: Pointer, group: int, outputs: Pointer, stride: int, room: int, step: int
) -> None:
    """Up to `room` numbers may be written for each sample, as later steps write over those beyond this one's."""
    layer, neurons = at(table, table[fields.READOUT]), at(table, table[fields.OUTPUT_NEURONS])
    units = view(at(table, table[fields.OUTPUT_UNITS]), np.float64)
    count, size, sent = table[fields.OUTPUT_COUNT], table[fields.STATE_SIZE], slot(layer, step)
    is_integrator, is_in_order = layer[fields.KIND] == fields.INTEGRATOR, table[fields.IS_IN_ORDER]
    for member in range(group):
        state, output = at(states, member * size), at(outputs, member * stride)
        spikes, index = view(at(state, sent), np.uint8), 0
        while index < count:
            keep_rolled()
            if is_integrator:
                output[index] = view(at(state, layer[fields.POTENTIALS]), np.int64)[neurons[index]] * units[index]
                index += 1
            elif is_in_order and index + LANES <= room:
                store(at(output, index), bits_as_floats(spikes[index // LANES]))
                index += LANES
            else:
                output[index] = spikes[neurons[index] // LANES] >> neurons[index] % LANES & 1
                index += 1


@called
def _record(table: Pointer, state: Pointer, step: int, spikes: Pointer, potentials: Pointer, keeps: bool) -> None:
    """Add each neuron's spike to `spikes` and, if it `keeps` them, copy its potential."""
    first = 0
    for index in range(table[fields.LAYER_COUNT]):
        layer = at(table, table[fields.LAYERS] + index * fields.LAYER_FIELDS)
        own, bits = at(state, layer[fields.POTENTIALS]), view(at(state, slot(layer, step)), np.int64)
        is_integrator = layer[fields.KIND] == fields.INTEGRATOR
        for neuron in range(layer[fields.NEURONS]):
            spikes[first + neuron] += bits[neuron >> 6] >> (neuron & 63) & 1
        for neuron in range(layer[fields.NEURONS] * keeps):
            potentials[first + neuron] = view(own, np.int64)[neuron] if is_integrator else own[neuron]
        first += layer[fields.NEURONS]


@called
def _advance(
    table: Pointer, states: Pointer, group: int, frames: Pointer, outputs: Pointer, steps: int, sample_steps: int
) -> bool:
    """Take `steps` steps, of samples that lie `sample_steps` apart. Returns False, unchanged, at a bad frame."""
    cells, width = table[fields.INPUT_CELLS], table[fields.OUTPUT_COUNT]
    for done in range(steps):
        step = states[fields.STEP]
        if not _take_frames(table, states, group, at(frames, done * cells), sample_steps * cells, step):
            return False
        for index in range(table[fields.LAYER_COUNT]):
            layer = at(table, table[fields.LAYERS] + index * fields.LAYER_FIELDS)
            gather(table, states, group, layer, step)
            update(table, states, group, layer, slot(layer, step))
        _give_outputs(
            table, states, group, at(outputs, done * width), sample_steps * width, (steps - done) * width, step
        )
        states[fields.STEP] = (step + 1) & _LAST_STEP
    return True


@entry
def run_steps(
    table: np.ndarray,
    fresh: np.ndarray,
    states: np.ndarray,
    x: np.ndarray,
    outputs: np.ndarray,
    counts: np.ndarray,
    spikes: np.ndarray,
    potentials: np.ndarray,
) -> bool:
    """Run the samples of `x`, each from the `fresh` state or, if that is empty, one from the present state.

    `x` and `outputs` are flat float32, and `counts` takes each sample's and layer's additions and multiplications.
    Unless they are empty, `spikes` and `potentials` have a row of all neurons for each step; or `spikes` has one row,
    which sums them. Returns False at a frame that is not finite or is too large.
    """
    plan, own, size = pointer(table), pointer(states), table[fields.STATE_SIZE]
    cells, width, samples = table[fields.INPUT_CELLS], table[fields.OUTPUT_COUNT], len(counts)
    steps = len(x) // cells // max(samples, 1)
    most_together, steps_together = (1, 1) if len(spikes) else (len(states) // size, max(steps, 1))
    for sample in range(0, samples, most_together):
        group = min(most_together, samples - sample)
        for member in range(group):
            for index in range(len(fresh)):
                own[member * size + index] = pointer(fresh)[index]
        for row in range(sample * steps, (sample + 1) * steps, steps_together):
            frames, step = view(at(pointer(x), row * cells), np.int32), own[fields.STEP]
            if not _advance(plan, own, group, frames, at(pointer(outputs), row * width), steps_together, steps):
                return False
            if len(spikes):
                first = row * spikes.shape[1] if len(potentials) else 0
                _record(
                    plan, own, step, at(pointer(spikes), first), at(pointer(potentials), first), len(potentials) > 0
                )
        for member in range(group):
            counted = view(at(own, member * size + fields.FIRST_COUNT), np.int64)
            for index in range(counts[0].size):
                pointer(counts[sample + member])[index] = counted[index]
    return True


@entry
def run_step(table: np.ndarray, state: np.ndarray, frame: np.ndarray, output: np.ndarray) -> bool:
    """As `run_steps` for one frame from the present state. With fewer arguments, Python calls it sooner."""
    return _advance(pointer(table), pointer(state), 1, view(pointer(frame), np.int32), pointer(output), 1, 1)
