"""What each network does for a sample, with the width of every number, in the terms that prices are given in.

Memory traffic follows Lemaire et al. (2022): a layer has one memory each for its weights, its input and its neurons,
and every use of a value is an access. Address arithmetic is left out.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from spikewright.evaluation.prices import Prices
from spikewright.network.circuit import Circuit
from spikewright.network.codes import FirstSpikeCode
from spikewright.network.float_network import Network
from spikewright.network.kernel import as_grid
from spikewright.network.layers import Conv, ConvTranspose, Dense, Multiply, Resize, Shape
from spikewright.network.populations import INPUT_LIMIT, Population, peak_sum

_INT8_WEIGHT, _INT8_INPUT = 127, 255  # the largest magnitudes


@dataclass(frozen=True)
class Adds:
    count: float
    bits: int

    def price(self, prices: Prices) -> float:
        return prices.add(self.bits)


@dataclass(frozen=True)
class MultiplyAdds:
    count: float
    weight_bits: int
    input_bits: int
    sum_bits: int

    def price(self, prices: Prices) -> float:
        return prices.multiply(self.weight_bits, self.input_bits) + prices.add(self.sum_bits)


@dataclass(frozen=True)
class FloatMultiplyAdds:
    count: float

    def price(self, prices: Prices) -> float:
        return prices.float_multiply_add


@dataclass(frozen=True)
class Accesses:
    count: float
    bits_held: float  # by the memory that is read or written

    def price(self, prices: Prices) -> float:
        return prices.memory_access(self.bits_held)


Work = Adds | MultiplyAdds | FloatMultiplyAdds | Accesses


def nanojoules(work: Iterable[Work], prices: Prices) -> float:
    return sum(each.count * each.price(prices) for each in work) / 1000


def signed_bits(values: np.ndarray | float) -> int:
    """The width that holds these magnitudes with either sign."""
    return int(max(np.max(values), -float(np.min(values)))).bit_length() + 1


def potential_bits(circuit: Circuit, population: Population) -> int:
    """Wide enough for any input."""
    peak = peak_sum(population.projections, population.bias, circuit.levels) * circuit.averaged_steps
    reach = float((peak + np.abs(population.start, dtype=float)).max())
    if population.is_max_pool:  # It passes one of its inputs on, and never adds them up.
        reach = population.levels * circuit.averaged_steps
    elif population.is_product:
        reach += prod(circuit.levels[each.source] for each in population.projections)
    return signed_bits(min(reach, circuit.potential_limit(population) or reach))


def spiking_work(
    circuit: Circuit, population: Population, spikes: dict[str, float], synops: float, updates: float
) -> dict[str, list[Work]]:
    """One layer's work by what causes it. `spikes` has those that each layer sent."""
    neurons, bits = prod(population.grid), potential_bits(circuit, population)
    input_bits, multiplying = signed_bits(INPUT_LIMIT), list[Work]()
    for kernel, source in ((each.kernel, each.source) for each in population.analogue_inputs):
        count, weight_bits = kernel.multiplies, signed_bits(kernel.weight)
        sum_bits = signed_bits(np.abs(kernel.weight, dtype=float).sum(axis=(1, 2, 3)) * INPUT_LIMIT)
        multiplying += [
            MultiplyAdds(count, weight_bits, input_bits, sum_bits),
            Accesses(count, kernel.weight.size * weight_bits),
            Accesses(count, prod(circuit.grids[source]) * input_bits),
        ]
    if population.is_product:
        first, second = (signed_bits(circuit.levels[each.source]) for each in population.projections)
        multiplying += [MultiplyAdds(neurons, first, second, bits), Accesses(3 * neurons, neurons * bits)]

    def spike_queue(name: str) -> Accesses:
        """It has room for the address of each of the layer's neurons."""
        senders = prod(circuit.grids[name])
        return Accesses(spikes[name], senders * senders.bit_length())

    weights = sum(each.kernel.weight.size * signed_bits(each.kernel.weight) for each in population.spike_inputs)
    heard = map(spike_queue, dict.fromkeys(each.source for each in population.spike_inputs))
    # Beside its potential, a neuron reads its drive: in each step of the rate code, and once in a temporal one.
    # With first spikes it also reads its current in each step of listening.
    listening = len(circuit.schedule[population.name].listening) * isinstance(circuit.code, FirstSpikeCode)
    reads = updates if circuit.is_rate_coded else neurons * (1 + listening)
    return {
        "synops": [Adds(synops, bits), Accesses(synops, weights), Accesses(2 * synops, neurons * bits), *heard],
        "neuron_updates": [
            Adds(updates, bits),
            Accesses(2 * updates + reads, neurons * bits),
            spike_queue(population.name),
        ],
        "multiplies": multiplying,
    }


@dataclass(frozen=True, eq=False)
class WeightedLayer:
    """A dense or convolution layer of the float network. In INT8, each output's weights have a scale of their own."""

    layer: Dense | Conv
    source: str
    input_shape: Shape
    outputs: int
    multiplies: int
    spreading: Resize | None  # of a transposed convolution's input

    @staticmethod
    def all_of(network: Network) -> list["WeightedLayer"]:
        layers = []
        for node in network.nodes:
            layer, source, spreading = node.layer, node.inputs[0], None
            shape, outputs = network.shapes[source], prod(network.shapes[node.name])
            if isinstance(layer, ConvTranspose):
                spreading, layer = layer.spreading(shape), layer.conv
            if isinstance(layer, Dense | Conv):
                layers.append(WeightedLayer(layer, source, shape, outputs, network.multiplies_of(node), spreading))
        return layers

    @cached_property
    def int8_magnitudes(self) -> np.ndarray:
        """Of the weights, a row for each output channel."""
        rows = np.abs(self.layer.weight.reshape(len(self.layer.weight), -1))
        rows /= np.maximum(rows.max(axis=1, keepdims=True), np.finfo(rows.dtype).tiny)
        return np.rint(rows * _INT8_WEIGHT).astype(np.uint8)

    @cached_property
    def int8_sum_bits(self) -> int:
        return signed_bits(self.int8_magnitudes.sum(axis=1, dtype=np.int64) * _INT8_INPUT)

    def products(self, inputs: np.ndarray, weight: np.ndarray) -> float:
        """The multiplies by the non-zero values of `weight`, if each input takes part that many times."""
        weight = weight.reshape(self.layer.weight.shape)
        if isinstance(self.layer, Dense):
            return float((inputs @ np.count_nonzero(weight, axis=0)).sum())
        if self.spreading:
            inputs = self.spreading.apply(inputs[None].astype(float))[0]
        kernel = replace(self.layer, weight=weight).kernel(inputs.shape)
        return float(np.vdot(inputs, kernel.fan_out(as_grid(inputs.shape))))

    def work(self, multiplies: float, is_int8: bool) -> list[Work]:
        bits = 8 if is_int8 else 32
        return [
            MultiplyAdds(multiplies, 8, 8, self.int8_sum_bits) if is_int8 else FloatMultiplyAdds(multiplies),
            Accesses(multiplies, self.layer.weight.size * bits),
            Accesses(multiplies, prod(self.input_shape) * bits),
            Accesses(self.outputs, self.layer.bias.size * 32),
            Accesses(self.outputs, self.outputs * bits),
        ]


def gate_work(network: Network, is_int8: bool) -> list[Work]:
    """The float network's products of two activations: two reads, a multiply-add and a write each."""
    work, bits = list[Work](), 8 if is_int8 else 32
    for count in (network.multiplies_of(node) for node in network.nodes if isinstance(node.layer, Multiply)):
        work.append(MultiplyAdds(count, 8, 8, 16) if is_int8 else FloatMultiplyAdds(count))
        work.append(Accesses(3 * count, count * bits))
    return work
