"""The costs of a network that lives in time.

It was trained as a spiking network, so the float and INT8 networks that it is set beside are itself, simulated in the
usual way: with a multiply-add for each synapse in each step. Its neurons are priced the same in all of them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from spikewright.engine.sequence.result import SequenceTally
from spikewright.evaluation.costs import PAPERS, Costs, Operations
from spikewright.evaluation.neurobench import NeuroBenchCounts, sparsity, weight_sparsity
from spikewright.evaluation.prices import Prices
from spikewright.evaluation.work import Accesses, Adds, FloatMultiplyAdds, MultiplyAdds, Work, signed_bits
from spikewright.models.sequence import SequenceNetwork
from spikewright.network.sequence import NeuronLayer, SequenceCircuit
from spikewright.network.sequence_numbers import FULL_LEAK, LEAK_BITS

_STATE_BITS, _INTEGRATOR_BITS, _VALUE_BITS = 32, 64, 32


def _state_bits(layer: NeuronLayer) -> int:
    return _STATE_BITS if layer.fires else _INTEGRATOR_BITS


def _step_operations(layer: NeuronLayer) -> tuple[int, int]:
    """The additions and multiplications of the layer's neurons in one step.

    A neuron adds its current to its potential. A leak that is a power of two is a shift and an addition more.
    """
    additions, multiplications = prod(layer.grid), 0
    for leak in (np.broadcast_to(each, layer.grid) for each in (layer.potential_leak, layer.current_leak)):
        digits = np.bitwise_count(leak % FULL_LEAK)
        additions, multiplications = additions + int((digits == 1).sum()), multiplications + int((digits > 1).sum())
    return additions, multiplications


@dataclass(frozen=True, eq=False, repr=False)
class SequenceCosts(Costs):
    snn: SequenceNetwork
    tally: SequenceTally
    prices: Prices = PAPERS

    @property
    def _steps(self) -> float:
        return self.tally.steps / self.tally.samples

    @cached_property
    def _synapse_counts(self) -> dict[NeuronLayer, list[float]]:
        """A sample's synapses crossed by spikes, and by other values."""
        return dict(zip(self.snn.circuit.layers, (self.tally.counts / self.tally.samples).tolist(), strict=True))

    @cached_property
    def _counted(self) -> dict[str, Operations]:
        layers = {}
        for layer, (synops, multiplies) in self._synapse_counts.items():
            additions, leaks = (count * self._steps for count in _step_operations(layer))
            spikes = int(self.tally.sent[layer.name].sum()) / self.tally.samples * layer.fires
            layers[layer.name] = Operations(spikes, synops, multiplies + leaks, additions)
        return layers

    @cached_property
    def work(self) -> dict[str, dict[str, list[Work]]]:
        return {layer.name: self._layer_work(layer, *counts) for layer, counts in self._synapse_counts.items()}

    def _layer_work(self, layer: NeuronLayer, synops: float, multiplies: float) -> dict[str, list[Work]]:
        bits, neurons = _state_bits(layer), prod(layer.grid)
        weight_bits = self.snn.weight_bits or max(signed_bits(each.kernel.weight) for each in layer.connections)
        weights, states = _weight_count(layer) * weight_bits, neurons * bits
        updates, leaks = self._neuron_work(layer)
        # A spike is written to a queue with room for each neuron's address, and read from it.
        queue = Accesses(2 * self._counted[layer.name].spikes, neurons * neurons.bit_length())
        return {
            "synops": [Adds(synops, bits), Accesses(synops, weights), Accesses(2 * synops, states)],
            "neuron_updates": [*updates, queue],
            "multiplies": [
                MultiplyAdds(multiplies, weight_bits, _VALUE_BITS, _INTEGRATOR_BITS),
                Accesses(multiplies, weights),
                Accesses(2 * multiplies, states),
                leaks,
            ],
        }

    def _neuron_work(self, layer: NeuronLayer) -> tuple[list[Work], Work]:
        """All but the multiplications of its leaks, and then those. A step reads and writes a neuron's two states."""
        bits, neurons = _state_bits(layer), prod(layer.grid)
        additions, leaks = (count * self._steps for count in _step_operations(layer))
        accesses = Accesses(4 * neurons * self._steps, neurons * bits)
        return [Adds(additions, bits), accesses], MultiplyAdds(leaks, LEAK_BITS, bits, bits)

    @cached_property
    def _dense_multiplies(self) -> dict[NeuronLayer, float]:
        """For a sample. Together they are no more than the imported graph's, whose pools and delays cost none."""
        circuit = self.snn.circuit
        synapses = {layer: _synapse_count(circuit, layer) for layer in circuit.layers}
        total = max(sum(synapses.values()), 1)
        share = min((circuit.graph_multiplies or total) / total, 1)
        return {layer: count * share * self._steps for layer, count in synapses.items()}

    @cached_property
    def ann_multiplies(self) -> int:
        return round(sum(self._dense_multiplies.values()))

    def _baseline_work(self, is_int8: bool, skips_zeros: bool) -> list[Work]:
        work, bits = list[Work](), 8 if is_int8 else 32
        for layer, counts in self._synapse_counts.items():
            dense = self._dense_multiplies[layer]
            count = min(sum(counts), dense) if skips_zeros else dense
            heard = sum(prod(self.snn.circuit.grids[each.source]) for each in layer.connections)
            updates, leaks = self._neuron_work(layer)
            work += [MultiplyAdds(count, 8, 8, _STATE_BITS) if is_int8 else FloatMultiplyAdds(count), *updates, leaks]
            work += [Accesses(count, _weight_count(layer) * bits), Accesses(count, heard * bits)]
        return work

    @cached_property
    def neurobench(self) -> NeuroBenchCounts:
        circuit, tally = self.snn.circuit, self.tally
        additions, multiplications = (tally.counts.sum(0) / tally.samples).tolist()
        sent = [tally.sent[each.name] for each in circuit.layers if each.fires]
        return NeuroBenchCounts(
            *(self.ann_multiplies, multiplications, additions),
            sparsity(sum(each.sum() for each in sent), sum(each.size for each in sent) * tally.steps),
            weight_sparsity([each.kernel.weight for each in circuit.connections]),
        )

    @property
    def ann_neurobench(self) -> NeuroBenchCounts:
        """The same counts, with each spike multiplied like any other value."""
        own = self.neurobench
        return replace(own, effective_macs=own.effective_macs + own.effective_acs, effective_acs=0.0)


def _synapse_count(circuit: SequenceCircuit, layer: NeuronLayer) -> int:
    """With those whose weight is zero."""
    kernels = ((each.kernel, circuit.grids[each.source]) for each in layer.connections)
    full = (replace(kernel, weight=np.ones(kernel.weight.shape, bool)).fan_out(grid) for kernel, grid in kernels)
    return sum(int(each.sum()) for each in full)


def _weight_count(layer: NeuronLayer) -> int:
    return sum(each.kernel.weight.size for each in layer.connections)
