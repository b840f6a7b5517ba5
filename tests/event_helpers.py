from dataclasses import replace
from functools import cache

import numpy as np
import torch

from spikewright.conversion.graphs import convert_graph
from spikewright.engine.events import tensor
from spikewright.engine.events.batch import build_graphs
from spikewright.events.arrays import make_events
from spikewright.models.events import EventNetwork
from spikewright.network.event_graph import GraphRule, PastEdges, RadiusEdges
from spikewright.training.graph_model import Architecture, GraphModel

WIDTH, HEIGHT = 13, 10


def random_events(count, seed=0, start=0, width=WIDTH, height=HEIGHT):
    """With bursts at one time, pauses, and a hot pixel."""
    rng = np.random.default_rng(seed)
    t = start + np.cumsum(rng.choice([0, 3, 40, 2500], count, p=[0.3, 0.3, 0.38, 0.02]))
    hot = rng.random(count) < 0.15
    x, y = np.where(hot, 4, rng.integers(0, width, count)), np.where(hot, 3, rng.integers(0, height, count))
    return make_events(t, x, y, rng.integers(0, 2, count))


@cache
def untrained(preset, timesteps=5, keep_every=1, most_nodes=1024, neighbours=4):
    """A model of either kind with random weights, odd widths, and batch norm set so that its layers fire."""
    torch.manual_seed(0)
    if preset == "paper":
        edges, shape = RadiusEdges(2.5, neighbours, 700, 3000), (((5, 18), (7, 20)), (3,))
    else:
        edges, shape = PastEdges(2.5, neighbours, (30, 300)), (((6, 17), (20,), (), (9, 33)), (2, 2, 2))
    rule = GraphRule(WIDTH, HEIGHT, keep_every, 2000, most_nodes, edges)
    model = GraphModel(rule, Architecture(*shape, 2, timesteps), 3)
    graphs = build_graphs([random_events(90, seed) for seed in range(12)], rule, shape[1])
    for _ in range(40):
        model(graphs)
    network = model.eval().folded()
    integer = convert_graph(network, timesteps, [graphs] if preset == "paper" else [])
    return model, EventNetwork(integer, network, ("a", "b", "c"))


def recomputed(model, prefixes, window=None, now=None):
    """The batch reference's logits for each array of events."""
    network = model.network
    rule = replace(network.rule, window=window or network.rule.window)
    return tensor.logits(network, build_graphs(prefixes, rule, network.pool_sizes, now))
