"""The reference engine with the integer arithmetic of `network/sequence_numbers.py`, in PyTorch's int64."""

import numpy as np
import torch
from torch import Tensor

from spikewright.engine.sequence.reference import ReferenceEngine
from spikewright.engine.tensor import checked_device, exact, project
from spikewright.network.populations import Projection
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit
from spikewright.network.sequence_numbers import (
    ARRIVAL_LIMIT,
    FULL_LEAK,
    INTEGRATOR_LIMIT,
    LEAK_BITS,
    SPIKE_VALUE,
    STATE_LIMIT,
    VALUE_BITS,
    VALUE_LIMIT,
)


class TensorSequences(ReferenceEngine):
    spike_value = SPIKE_VALUE

    def __init__(self, circuit: SequenceCircuit, device: str = "cpu") -> None:
        super().__init__(circuit, circuit)
        self._device = checked_device(device)
        self._weights = {each: exact(each.kernel.weight, self._device) for each in circuit.connections}

    def _array(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self._device).long()

    def _numpy(self, values: Tensor) -> np.ndarray:
        return values.cpu().numpy()

    def _coded(self, frames: np.ndarray) -> Tensor:
        return self._array(self.circuit.coded(frames))

    def _weighted(self, connection: Connection, values: Tensor) -> Tensor:
        """Exact for values of up to 24 bits, as float64 then holds every sum."""
        projection = Projection(connection.source, connection.kernel)
        return project(projection, self._weights[connection], values.double()).round().long()

    def _arrivals(self, heard: dict[Connection, Tensor], layer: NeuronLayer) -> Tensor:
        spikes = products = torch.zeros((), dtype=torch.long, device=self._device)
        for connection, values in heard.items():
            if self.circuit.sends_values(connection.source):
                is_spike = values.abs() == SPIKE_VALUE
                others, values = values * ~is_spike, values.sign() * is_spike
                whole, fraction = others >> VALUE_BITS, others % SPIKE_VALUE
                products = (
                    products + self._weighted(connection, whole) * SPIKE_VALUE + self._weighted(connection, fraction)
                )
            spikes = spikes + self._weighted(connection, values)
        products = products + SPIKE_VALUE // 2 >> VALUE_BITS
        return spikes + (products.clip(-ARRIVAL_LIMIT, ARRIVAL_LIMIT) if layer.fires else products)

    def _leaked(self, state: Tensor, leak: np.ndarray) -> Tensor:
        share = self._array(leak)  # In two parts, as an integrator's product could pass 64 bits.
        return state - (state >> LEAK_BITS) * share - (state % FULL_LEAK * share + FULL_LEAK // 2 >> LEAK_BITS)

    def _held(self, state: Tensor, layer: NeuronLayer) -> Tensor:
        limit = STATE_LIMIT if layer.fires else INTEGRATOR_LIMIT
        return state.clip(-limit, limit)

    def _in_potential_units(self, current: Tensor, layer: NeuronLayer) -> Tensor:
        shift = self._array(layer.current_shift)
        return (current + 2**shift // 2) >> shift

    def _value_of(self, potential: Tensor, layer: NeuronLayer) -> Tensor:
        return (potential >> layer.shift).clip(-VALUE_LIMIT, VALUE_LIMIT)
