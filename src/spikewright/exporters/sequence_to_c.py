"""A network that lives in time as C99: one step a call, with its state in a struct."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from spikewright.exporters.c.folder import Export, file_names
from spikewright.exporters.c.render import render
from spikewright.exporters.c.tables import Array, Tables, require_few_weights, struct_bytes
from spikewright.models.sequence import SequenceNetwork
from spikewright.network import sequence_numbers
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit
from spikewright.network.synapses import places_by_position

_UINT8, _INT32, _INT64 = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)
_PARAMETERS = "potential_leak", "current_leak", "bias", "drive", "start", "floor"
_FIRING_PARAMETERS = "threshold", "reset_value", "current_shift"
# Upper bounds at -O2 and -Os on a Cortex-M4. The code is for each layer and each connection.
_CODE_BYTES, _STACK_BYTES = 800, 300
_MOST_TEST_STEPS, _MOST_TEST_NUMBERS = 256, 8192


@dataclass(frozen=True)
class _Source:
    """The input or a layer, as those that hear it see it."""

    name: str  # in C
    grid: Grid
    sends_values: bool
    slots: int  # steps of what it sent that the state keeps

    @property
    def size(self) -> int:
        return prod(self.grid)


def sequence_to_c(snn: SequenceNetwork, samples: np.ndarray | None, prefix: str = "snn") -> Export:
    """The start of the first sample becomes the test vector; without samples, random spikes do."""
    circuit, tables = snn.circuit, Tables()
    require_few_weights(circuit.weight_count)
    names = {INPUT: "input"} | {each.name: f"layer{number}" for number, each in enumerate(circuit.layers, 1)}
    sources = {
        name: _Source(names[name], grid, circuit.sends_values(name), circuit.longest_delays.get(name, 0) + 1)
        for name, grid in circuit.grids.items()
    }
    layers = [_layer(each, sources, tables) for each in circuit.layers]
    readout, order = circuit.readout, circuit.output_order.ravel()
    tables.add("output_places", places_by_position(readout.grid)[order])
    fields = _state_fields(circuit, sources)
    state_bytes = struct_bytes(fields, 8)
    buffer_bytes = 4 * sources[INPUT].size + len(order) * (1 if readout.fires else 8)
    flash_bytes = tables.bytes + _CODE_BYTES * (len(layers) + len(circuit.connections))
    export = Export(prefix, {}, "", flash_bytes, state_bytes + buffer_bytes, _STACK_BYTES)
    values = {
        "snn": snn,
        "circuit": circuit,
        "export": export,
        "numbers": sequence_numbers,
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "input": sources[INPUT],
        "readout": sources[circuit.output],
        "sources": sources.values(),
        "layers": layers,
        "fields": fields,
        "tables": tables.declarations.values(),
        "units": np.broadcast_to(readout.unit, readout.grid).ravel()[order],
        **_test_vector(snn, samples),
    }
    texts = {name: render(f"sequence/{template}", values) for template, name in file_names(prefix).items()}
    return replace(export, sources=texts, example=render("sequence/main.c", values))


def _layer(layer: NeuronLayer, sources: dict[str, _Source], tables: Tables) -> dict[str, Any]:
    """What the template needs. Each parameter is a C expression, for the neuron at channel c, row y and column x."""
    own, parameters = sources[layer.name], dict[str, str | None]()
    for name in (*_PARAMETERS, *_FIRING_PARAMETERS * layer.fires):
        if (values := getattr(layer, name)) is None or not np.ptp(values):
            parameters[name] = None if values is None else str(values.flat[0])
        else:
            by_channel = np.broadcast_to(values, (layer.grid[0], *values.shape[1:]))
            parameters[name] = tables.add_grid(f"{own.name}_{name}", by_channel)
    connections = [
        vars(each) | {"source": sources[each.source]} | _weights(each, own.name, number, tables)
        for number, each in enumerate(layer.connections, 1)
    ]
    return parameters | {
        "layer": layer,
        "own": own,
        "connections": connections,
        "hears_values": any(sources[each.source].sends_values for each in layer.connections),
    }


def _weights(connection: Connection, layer: str, number: int, tables: Tables) -> dict[str, Array | None]:
    """The names of its tables. Narrow weights are multiples of a power of two in each channel, which is stored once."""
    kernel = connection.kernel
    bits = np.bitwise_or.reduce(np.abs(kernel.weight), axis=(1, 2, 3))
    steps = np.maximum(bits & -bits, 1)
    multiples = replace(kernel, weight=kernel.weight // steps[:, None, None, None])
    return {
        "weights": tables.add(f"{layer}_weights{number}", multiples.by_source()),
        "steps": tables.add(f"{layer}_steps{number}", steps) if steps.max() > 1 else None,
    }


def _state_fields(circuit: SequenceCircuit, sources: dict[str, _Source]) -> list[Array]:
    """With the widest first, only the end of the state is padded."""
    fields, multiplying = [Array("is_started", _UINT8, 1)], []
    for layer in circuit.layers:
        own, width = sources[layer.name], _INT32 if layer.fires else _INT64
        fields += [Array(f"{own.name}_{part}", width, own.size) for part in ("current", "potential")]
        multiplying += [own.size for each in layer.connections if sources[each.source].sends_values]
    for each in sources.values():
        if each.slots > 1 or each is not sources[INPUT]:
            fields.append(Array(f"{each.name}_sent", _INT32 if each.sends_values else _UINT8, each.slots * each.size))
        fields += [Array(f"{each.name}_slot", _INT32, 1)] * (each.slots > 1)
    fields += [Array("products", _INT64, max(multiplying))] if multiplying else []
    return sorted(fields, key=lambda each: -each.dtype.itemsize)


def _test_vector(snn: SequenceNetwork, samples: np.ndarray | None) -> dict[str, Any]:
    """Only the inputs that are not zero are listed, so that an event camera's frames stay small."""
    circuit, readout = snn.circuit, snn.circuit.readout
    steps = int(np.clip(_MOST_TEST_NUMBERS // circuit.output_order.size, 1, _MOST_TEST_STEPS))
    if samples is None:
        rate = min(0.2, _MOST_TEST_NUMBERS / 32 / prod(snn.input_shape))
        samples = (np.random.default_rng(0).random((1, steps, *snn.input_shape)) < rate) / circuit.input_gain
    frames = samples[0, :steps].reshape(-1, prod(snn.input_shape))
    frames = frames[: 1 + np.searchsorted(np.count_nonzero(frames, axis=1).cumsum(), _MOST_TEST_NUMBERS)]
    result = snn.run_sequence(frames.reshape(1, -1, *snn.input_shape), record=True)
    outputs = result.outputs
    if not readout.fires:
        potentials = np.rint(result.potentials[readout.name].reshape(-1, *readout.grid) / readout.unit)
        outputs = potentials.reshape(len(frames), -1)[:, circuit.output_order]
    coded = circuit.coded(frames)
    places = np.flatnonzero(coded)
    return {
        "test_steps": len(frames),
        "test_places": np.append(places, coded.size),
        "test_values": np.append(coded.flat[places], 0).astype(np.int64),
        "test_outputs": outputs.astype(np.int64),
    }
