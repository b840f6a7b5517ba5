"""The reference for graph networks: whole graphs recomputed in batch, written plainly in PyTorch."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from spikewright.engine.events import operations
from spikewright.engine.events.batch import Graphs
from spikewright.engine.rate.tensor import fire
from spikewright.engine.tensor import exact
from spikewright.network.graph_network import GraphConv, GraphNetwork, cell_counts, regions_of
from spikewright.network.neurons import IntegrateAndFire


def _current(network: GraphNetwork, index: int, x: Tensor, graphs: Graphs) -> Tensor:
    operation, level = network.layers[index].operation, graphs.levels[network.levels[index]]
    arrays = {name: torch.tensor(each, dtype=x.dtype) for name, each in vars(operation).items() if np.ndim(each)}
    is_exact = network.timesteps is not None
    if isinstance(operation, GraphConv):
        sums = operations.convolve(x, level, arrays["table"], arrays["root"], operation.aggregation, exact=is_exact)
        return sums + arrays["bias"]
    return operations.pool(x, level, arrays["gain"], arrays["bias"], exact=is_exact)


def activations(network: GraphNetwork, graphs: Graphs) -> Iterator[Tensor]:
    """Each layer's output as (steps, nodes, channels): spikes or, for a float network, one step of activations."""
    if network.timesteps is None:
        x = torch.tensor(graphs.features * network.rule.features.units, dtype=torch.float32)
        for index, layer in enumerate(network.layers):
            x = _current(network, index, x, graphs).clamp(0, layer.cap)
            yield x[None]
        return
    inputs = [exact(graphs.features)] * network.timesteps
    for index, layer in enumerate(network.layers):
        threshold = exact(np.asarray(layer.threshold))
        potential = threshold // 2
        for step, x in enumerate(inputs):
            inputs[step], potential = fire(
                potential + _current(network, index, x, graphs), x, threshold, IntegrateAndFire()
            )
        yield torch.stack(inputs)


def logits(network: GraphNetwork, graphs: Graphs) -> np.ndarray:
    """Zero for a graph without nodes."""
    for output in activations(network, graphs):
        counts = output.sum(0)
    readout, last = network.readout, graphs.levels[-1]
    regions = regions_of(last.x, last.y, cell_counts(network.rule, network.pool_sizes), readout.table.shape)
    table = torch.tensor(readout.table, dtype=counts.dtype)
    sums, nodes = (each.numpy() for each in operations.read_out(counts, last, regions, table, graphs.count))
    values = sums * readout.unit.astype(np.float64) / (nodes * (network.timesteps or 1)) + readout.bias
    return np.where(np.isin(np.arange(graphs.count), last.samples)[:, None], values, 0).astype(np.float32)
