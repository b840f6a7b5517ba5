from dataclasses import fields, replace
from functools import cache

import numpy as np
import torch

from spikewright.conversion.graph_network import convert_graph_network
from spikewright.engine.events import tensor
from spikewright.engine.events.batch import build_graphs
from spikewright.events.arrays import make_events
from spikewright.models.events import EventModel
from spikewright.network.event_graph import CoordinateFeatures, GraphRule, NoiseFilter, PastEdges, RadiusEdges
from spikewright.training.trainable_graph import Architecture, TrainableGraphNetwork

WIDTH, HEIGHT = 13, 10
_COORDINATES = CoordinateFeatures(3000)
_SCENES = {"is_undirected": False, "noise_filter": NoiseFilter(100, 4000), "age_step": 400, "object_sizes": (4, 12)}
# The two presets, and mixtures of their choices.
CHOICES = {
    "default": {"is_undirected": False},
    "paper": {"is_undirected": True, "features": _COORDINATES, "cluster_edges": "crossing"}
    | {"aggregation": "mean", "activation": "relu", "learns_pools": False},
    "past means": {"is_undirected": False, "features": _COORDINATES, "aggregation": "mean"},
    "crossing sums": {"is_undirected": True, "cluster_edges": "crossing", "activation": "relu"},
    "adjacent means": {"is_undirected": True, "aggregation": "mean", "learns_pools": False},
    "scenes": _SCENES,
    "scenes with background": _SCENES | {"background": 1},
    "undirected ages": {"is_undirected": True, "noise_filter": NoiseFilter(20, 0), "age_step": 90},
}


def random_events(count, seed=0, start=0, width=WIDTH, height=HEIGHT):
    """With bursts at one time, pauses, and a hot pixel."""
    rng = np.random.default_rng(seed)
    t = start + np.cumsum(rng.choice([0, 3, 40, 2500], count, p=[0.3, 0.3, 0.38, 0.02]))
    hot = rng.random(count) < 0.15
    x, y = np.where(hot, 4, rng.integers(0, width, count)), np.where(hot, 3, rng.integers(0, height, count))
    return make_events(t, x, y, rng.integers(0, 2, count))


def as_text(events):
    return "".join(f"{t} {x} {y} {p}\n" for t, x, y, p in events.tolist())


@cache
def untrained(preset, timesteps=5, keep_every=1, most_nodes=1024, neighbours=4):
    """A model with random weights, odd widths, and batch norm set so that its layers fire."""
    torch.manual_seed(0)
    choices = dict(CHOICES[preset])
    edges = RadiusEdges(2.5, neighbours, 700) if choices.pop("is_undirected") else PastEdges(2.5, neighbours, (30, 300))
    graph = {field.name: choices.pop(field.name) for field in fields(GraphRule) if field.name in choices}
    rule = GraphRule(WIDTH, HEIGHT, keep_every, 2000, most_nodes, edges, **graph)
    is_crossing = rule.cluster_edges == "crossing"
    shape = (((5, 18), (7, 20)), (3,)) if is_crossing else (((6, 17), (20,), (), (9, 33)), (2, 2, 2))
    model = TrainableGraphNetwork(rule, Architecture(*shape, 2, timesteps, **choices), 3)
    graphs = build_graphs([random_events(90, seed) for seed in range(12)], rule, shape[1])
    for _ in range(40):
        model(graphs)
    network = model.eval().folded()
    integer = convert_graph_network(network, timesteps, [graphs] if choices.get("activation") == "relu" else [])
    return model, EventModel(integer, network, ("a", "b", "c"))


def recomputed(model, prefixes, window=None, now=None):
    """The batch reference's logits for each array of events."""
    network = model.network
    window = window or network.rule.window
    rule = replace(model.rule_for(window), window=window)
    return tensor.logits(network, build_graphs(prefixes, rule, network.pool_sizes, now))
