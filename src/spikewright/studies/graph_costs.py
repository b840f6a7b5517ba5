"""What the paper's strategies would store and compute for one new event, by its own formulas, and spike statistics."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from spikewright.engine.events import tensor
from spikewright.engine.events.batch import build_graphs
from spikewright.network.graph_network import GraphConv, GraphNetwork

_NEWEST = 10  # nodes whose ego-networks are averaged


def strategy_costs(network: GraphNetwork, clip: np.ndarray) -> dict[str, float]:
    """Numbers stored, and operations by equation 20, with all K layers on the graph of events as in the paper."""
    level = build_graphs([clip], network.rule, ()).levels[0]
    widths = [layer.channels for layer in network.layers if isinstance(layer.operation, GraphConv)]
    (sources, targets), nodes, layers = (level.edges.sources, level.edges.targets), len(level), len(widths)
    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(nodes, nodes))
    hops = dijkstra(graph, indices=range(max(nodes - _NEWEST, 0), nodes), unweighted=True, limit=layers)

    def within(reach: float) -> tuple[np.ndarray, np.ndarray]:
        """Each ego-network's nodes and edges."""
        inside = hops <= reach
        return inside.sum(axis=1), (inside[:, sources] & inside[:, targets]).sum(axis=1)

    costs = {}
    for name, (count, edges) in {"whole graph": within(np.inf), "subgraph": within(layers)}.items():
        features = sum(width**2 + count * width for width in widths)
        costs[f"storage/Dense {name}"], costs[f"storage/Sparse {name}"] = (
            layers * count**2 + features,
            layers * edges + features,
        )
        costs[f"operations/{name.capitalize()}"] = sum(edges * width + count * width**2 for width in widths)
    by_hop = (within(hop) for hop in range(1, layers + 1))
    costs["operations/Hop by hop"] = sum(
        edges * width + count * width**2 for (count, edges), width in zip(by_hop, widths, strict=True)
    )
    return {name: float(np.mean(values)) for name, values in costs.items()}


def firing(network: GraphNetwork, clips: list[np.ndarray]) -> dict[str, Any]:
    """For each convolution: the mean rate of a run of each length, and the share of each step's spikes whose neuron
    also fired in the step before."""
    steps, figures = np.arange(1, (network.timesteps or 0) + 1), {}
    sums = {layer.name: np.zeros((3, len(steps))) for layer in network.layers}
    for clip in clips:
        outputs = tensor.activations(network, build_graphs([clip], network.rule, network.pool_sizes))
        for total, output in zip(sums.values(), outputs, strict=True):
            spikes = output.flatten(1).numpy()
            total += [
                spikes.sum(axis=1),
                np.r_[0, (spikes[1:] * spikes[:-1]).sum(axis=1)],
                np.full(len(steps), spikes.shape[1]),
            ]
    for layer, (fired, again, neurons) in zip(network.layers, sums.values(), strict=True):
        if isinstance(layer.operation, GraphConv):
            figures[layer.name] = {"rate": fired.cumsum() / steps / neurons, "overlap": again / np.maximum(fired, 1)}
    return figures
