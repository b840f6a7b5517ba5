"""The counts of NeuroBench (Yik et al.), a sample. Padding and biases are no operations in any of them."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from spikewright.evaluation.tally import ACTIVATIONS, Tally
from spikewright.evaluation.work import WeightedLayer
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import Network


@dataclass(frozen=True)
class NeuroBenchCounts:
    dense: float  # operations, with those on zeros
    effective_macs: float  # a non-zero value times a non-zero weight
    effective_acs: float  # a spike crossing a non-zero weight
    activation_sparsity: float  # the share of the neurons' outputs that are zero
    connection_sparsity: float  # the share of the weights that are zero


def spiking_counts(circuit: Circuit, tally: Tally) -> NeuroBenchCounts:
    """The input is applied once. A layer and the weights that it feeds are run in the steps in which it may send."""
    saved = circuit.run_steps - tally.steps / tally.samples  # by early exit
    steps = dict.fromkeys(circuit.inputs, 1.0)
    steps |= {name: len(timing.sending) - saved for name, timing in circuit.schedule.items()}
    projections, hidden = [p for each in circuit.populations for p in each.projections], circuit.hidden
    dense, macs, acs = 0.0, 0, 0
    for projection in projections:
        source, kernel = projection.source, projection.kernel
        full = replace(projection, kernel=replace(kernel, weight=np.ones(kernel.weight.shape, bool)))
        dense += steps[source] * int(full.fan_out(circuit.grids[source]).sum())
        effective = int(np.vdot(tally.sent[source], projection.fan_out(circuit.grids[source])))
        macs, acs = (macs + effective, acs) if projection.is_analogue else (macs, acs + effective)
    spikes = sum(tally.sent[each.name].sum() for each in hidden) / tally.samples
    return NeuroBenchCounts(
        *(dense, macs / tally.samples, acs / tally.samples),
        sparsity(spikes, sum(prod(each.grid) * steps[each.name] for each in hidden)),
        weight_sparsity([each.kernel.weight for each in projections]),
    )


def float_counts(network: Network, tally: Tally) -> NeuroBenchCounts:
    layers = WeightedLayer.all_of(network)
    dense = sum(each.products(np.ones(each.input_shape), np.ones(each.layer.weight.shape, bool)) for each in layers)
    macs = sum(each.products(tally.nonzero[each.source], each.layer.weight) for each in layers) / tally.samples
    outputs = [tally.nonzero[node.name] for node in network.nodes if isinstance(node.layer, ACTIVATIONS)]
    return NeuroBenchCounts(
        *(dense, macs, 0.0),
        sparsity(sum(each.sum() for each in outputs) / tally.samples, sum(each.size for each in outputs)),
        weight_sparsity([each.layer.weight for each in layers]),
    )


def weight_sparsity(weights: list[np.ndarray]) -> float:
    return sparsity(sum(int(np.count_nonzero(each)) for each in weights), sum(each.size for each in weights))


def sparsity(nonzero: float, total: float) -> float:
    return float(1 - nonzero / total) if total else 0.0
