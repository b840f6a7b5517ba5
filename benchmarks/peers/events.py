"""A float network of the same size in PyTorch Geometric and torch-spline-conv.

The peer is given its graphs ready-made, keeps every node's features between events, and recomputes at each
level only the subgraph within as many hops of the changed node as that level has layers.
"""

from time import process_time

import numpy as np
import torch
from peers.answering import answer
from timing import best_of
from torch_geometric.utils import k_hop_subgraph, scatter
from torch_spline_conv import spline_conv

TIMED_SHARE = 0.004  # of the kept events, and at least five a recording


class Spline:
    def __init__(self, inputs, outputs, kernel):
        self.weight, self.root = (
            torch.randn(*shape, inputs, outputs, requires_grad=True) for shape in ([np.prod(kernel)], [])
        )
        self.kernel, self.open = torch.tensor(kernel), torch.ones(len(kernel), dtype=torch.uint8)

    def __call__(self, x, edges, pseudo):
        # spline_conv takes the target first.
        return spline_conv(x, edges.flip(0), pseudo, self.weight, self.kernel, self.open, root_weight=self.root).relu()


class Recording:
    def __init__(self, arrays):
        self.past_only, convolutions = bool(arrays["past_only"]), arrays["convolutions"]
        kernels = ([5, 5, 3], [3, 3]) if self.past_only else ([4], [2])
        self.levels = range(convolutions[-1][0] + 1)
        self.layers = [
            [Spline(*sizes, kernels[level > 0]) for at, *sizes in convolutions if at == level] for level in self.levels
        ]
        self.edges, self.clusters = (
            [torch.tensor(arrays[f"{name}{level}"]).long() for level in self.levels] for name in ("edges", "clusters")
        )
        self.pseudo = [torch.rand(self.edges[level].shape[1], len(kernels[level > 0])) for level in self.levels]
        self.inputs = [torch.tensor(arrays["features"]).float()]
        self.outputs = []

    def whole_graph(self):
        self.inputs[1:], self.outputs = [], []
        for level in self.levels:
            if level:
                self.inputs.append(scatter(self.outputs[-1], self.clusters[level], reduce="mean"))
            x = self.inputs[level]
            for layer in self.layers[level]:
                x = layer(x, self.edges[level], self.pseudo[level])
            self.outputs.append(x)
        return x.mean(0)

    def timed_event(self, node):
        # Only the edges that existed at the time; picking them out is not counted.
        known = self.edges[0].amax(0) <= node
        graphs = [(self.edges[0][:, known], self.pseudo[0][known]), *zip(self.edges[1:], self.pseudo[1:], strict=True)]
        start, changed = process_time(), torch.tensor([node])
        for level, (edges, pseudo) in enumerate(graphs):
            if level:
                changed = self.clusters[level][changed].unique()
                members = torch.isin(self.clusters[level], changed)
                means = scatter(self.outputs[level - 1][members], self.clusters[level][members], reduce="mean")
                self.inputs[level][changed] = means[changed]
            hops, count = len(self.layers[level]), len(self.inputs[level])
            nodes, edges, places, used = k_hop_subgraph(changed, hops, edges, True, count)
            x = self.inputs[level][nodes]
            for layer in self.layers[level]:
                x = layer(x, edges, pseudo[used])
            changed, x = (changed, x[places]) if self.past_only and level == 0 else (nodes, x)
            self.outputs[level][changed] = x
        self.outputs[-1].mean(0)
        return process_time() - start


@torch.inference_mode()
def stream(graphs):
    """Microseconds for each kept event."""
    rng, times, weights, whole = np.random.default_rng(0), [], [], 0.0
    for recording in map(Recording, graphs):
        start = process_time()
        recording.whole_graph()
        whole += (process_time() - start) * 5.5  # Ten predictions, on a graph that grows to this size.
        nodes = len(recording.inputs[0])
        timed = rng.choice(nodes, max(5, round(nodes * TIMED_SHARE))).tolist()
        times += [recording.timed_event(node) * 1e6 for node in timed]
        weights += [nodes / len(timed)] * len(timed)
    return {"subgraph": np.average(times, weights=weights), "whole": whole * 1e6 / sum(weights)}


def train(graphs):
    recording, layers = Recording(graphs[0]), [Spline(16, 16, [5, 5, 3]) for _ in range(3)]

    def learn(x):
        for layer in layers:
            x = layer(x, recording.edges[0], recording.pseudo[0])
        x.sum().backward()

    return {"torch-spline-conv": best_of([(learn, torch.rand(len(recording.inputs[0]), 16))])}


answer(lambda case: (train if case["learns"] else stream)(case["graphs"]))
