"""The definition of a run through time, written plainly. It steps the float network in NumPy as it stands here.

`tensor.py` gives it the integer network's arithmetic, in PyTorch.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.sequence.base import SequenceEngine, require_frames_in_range
from spikewright.engine.sequence.result import SequenceResult
from spikewright.network.float_network import INPUT
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit

Array = Any
"""A batch of grids, in NumPy or PyTorch."""
_NEURONS_A_BATCH = 1 << 18


@dataclass
class _State:
    current: Array
    potential: Array


class ReferenceEngine(SequenceEngine):
    spike_value = 1  # in the input, or from an integrator

    def __init__(self, circuit: SequenceCircuit, integers: SequenceCircuit) -> None:
        """Whichever `circuit` runs, it takes the same range of input as the `integers`."""
        super().__init__(circuit)
        self._integers = integers

    def batch_size(self, steps: int) -> int:
        circuit = self.circuit
        kept = sum(prod(grid) * (circuit.longest_delays.get(name, 0) + 1) for name, grid in circuit.grids.items())
        return max(1, _NEURONS_A_BATCH // kept)

    def run_batch(self, x: np.ndarray, into: SequenceResult, rows: slice) -> None:
        circuit, x = self.circuit, x[rows]
        require_frames_in_range(self._integers, x, rows.start)
        fan_outs = {each: each.kernel.fan_out(circuit.grids[each.source]).ravel() for each in circuit.connections}
        for step, (layer, heard, potential, sent) in self._updates(x):
            counts = into.counts[rows, circuit.layers.index(layer)]
            for connection, values in heard.items():
                sizes = np.abs(self._numpy(values)).reshape(len(x), -1)
                is_spike = sizes == (self.spike_value if circuit.sends_values(connection.source) else 1)
                counts[:, 0] += is_spike @ fan_outs[connection]
                counts[:, 1] += ((sizes != 0) & ~is_spike) @ fan_outs[connection]
            if into.potentials:
                into.potentials[layer.name][rows, step] = (self._numpy(potential) * layer.unit).reshape(
                    -1, *layer.shape
                )
            if layer.name in into.spikes:
                into.spikes[layer.name][rows, step] = self._numpy(sent).reshape(-1, *layer.shape)
            if layer is circuit.readout:
                output = self._numpy(sent) if layer.fires else self._numpy(potential) * layer.unit
                into.outputs[rows, step] = output.reshape(len(x), -1)[:, circuit.output_order]

    def _updates(
        self, x: np.ndarray
    ) -> Iterator[tuple[int, tuple[NeuronLayer, dict[Connection, Array], Array, Array]]]:
        """For each step and layer: what its connections carried, its potentials, and what it sent."""
        circuit = self.circuit
        silence = {name: self._array(np.zeros((len(x), *grid))) for name, grid in circuit.grids.items()}
        past = {name: deque([silence[name]] * delay, delay) for name, delay in circuit.longest_delays.items()}
        states = {
            each: _State(silence[each.name], silence[each.name] + self._array(each.start)) for each in circuit.layers
        }
        for step in range(x.shape[1]):
            now = {INPUT: self._coded(x[:, step].reshape(len(x), *circuit.grids[INPUT]).astype(np.float32))}
            for layer, state in states.items():
                heard = {c: past[c.source][-c.delay] if c.delay else now[c.source] for c in layer.connections}
                now[layer.name] = self._update(layer, state, self._arrivals(heard, layer))
                yield step, (layer, heard, state.potential, now[layer.name])
            for name, earlier in past.items():
                earlier.append(now[name])

    def _update(self, layer: NeuronLayer, state: _State, arrivals: Array) -> Array:
        """Returns what the layer sends."""
        current = self._leaked(state.current, layer.current_leak) + self._array(layer.bias) + arrivals
        state.current = self._held(current, layer)
        potential = self._leaked(state.potential, layer.potential_leak) + self._array(layer.drive)
        potential = self._held(potential + self._in_potential_units(state.current, layer), layer)
        state.potential = potential = (
            potential if layer.floor is None else potential.clip(self._array(layer.floor), None)
        )
        if layer.threshold is None:
            return self._value_of(potential, layer)
        threshold, reset_value = self._array(layer.threshold), self._array(layer.reset_value)
        fires = potential > threshold if layer.is_strict else potential >= threshold
        state.potential = (
            potential * ~fires + (potential - reset_value if layer.reset == "soft" else reset_value) * fires
        )
        return fires * 1

    def _array(self, values: np.ndarray) -> Array:
        return values.astype(np.float64, copy=False)

    def _numpy(self, values: Array) -> np.ndarray:
        return np.asarray(values)

    def _coded(self, frames: np.ndarray) -> Array:
        return self._array(frames) * self.circuit.input_gain

    def _arrivals(self, heard: dict[Connection, Array], layer: NeuronLayer) -> Array:
        return sum(connection.kernel.apply(self._array(values)) for connection, values in heard.items())

    def _leaked(self, state: Array, leak: np.ndarray) -> Array:
        return state * (1 - leak)

    def _held(self, state: Array, layer: NeuronLayer) -> Array:
        return state

    def _in_potential_units(self, current: Array, layer: NeuronLayer) -> Array:
        return current

    def _value_of(self, potential: Array, layer: NeuronLayer) -> Array:
        return potential
