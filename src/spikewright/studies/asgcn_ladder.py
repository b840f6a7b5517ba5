"""From the paper's pipeline to the default model, one change at a time, and stricter readings of the paper."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil

from spikewright.events.presets import Designer, EventRecipe, Survey, design
from spikewright.network.event_graph import GraphRule
from spikewright.training.trainable_graph import Architecture

Design = tuple[GraphRule, Architecture]


@dataclass(frozen=True)
class Rung:
    """A change: the fields that take the default model's values from here on, and the preset that trains it."""

    title: str
    rule_fields: tuple[str, ...] = ()
    architecture_fields: tuple[str, ...] = ()
    training: str = "paper"


LADDER = {
    "paper": Rung("The paper's pipeline"),
    "edges": Rung("Edges from the past within 3.5 pixels, with kernels on dx, dy and age", ("edges",)),
    "features": Rung("Polarity alone as a node's input", ("features",)),
    "sums": Rung("Sums in place of means", (), ("aggregation",)),
    "pools": Rung("Pools with batch norm and a bias for their size", (), ("learns_pools",)),
    "layers": Rung("Two layers on events, and three levels of clusters", (), ("widths", "pool_sizes")),
    "steps": Rung("4 steps, trained as rates and through spikes", (), ("activation", "timesteps")),
    "events": Rung("Every event, in place of one in ten", ("keep_every", "most_nodes")),
    "filter": Rung("The noise filter", ("noise_filter",)),
    "ages": Rung("Clusters that know their age", ("age_step",)),
    "training": Rung("The default's optimizer, schedule and augmentation", training="default"),
    "detector": Rung("Boxes, scenes and noise in training: the default", (), ("object_sizes", "background"), "default"),
}


def rung_design(name: str, recipe: EventRecipe, data: Survey) -> Design:
    """With this rung's change and all those before it."""
    rule, architecture = design(replace(recipe, preset="paper"), data)
    default_rule, default_architecture = design(replace(recipe, preset="default"), data)
    for rung in list(LADDER.values())[: list(LADDER).index(name) + 1]:
        rule = replace(rule, **{field: getattr(default_rule, field) for field in rung.rule_fields})
        changes = {field: getattr(default_architecture, field) for field in rung.architecture_fields}
        architecture = replace(architecture, **changes)
    return rule, architecture


def rungs(recipe: EventRecipe) -> dict[str, tuple[EventRecipe, Designer]]:
    return {name: (replace(recipe, preset=rung.training), partial(rung_design, name)) for name, rung in LADDER.items()}


def _with_distance_kernels(recipe: EventRecipe, data: Survey) -> Design:
    rule, architecture = design(recipe, data)
    return rule, replace(architecture, cluster_kernel="distance")


def _with_crossing_edges(recipe: EventRecipe, data: Survey) -> Design:
    """Such edges allow only one pool, so it has the middle of the six layers."""
    rule, architecture = _with_distance_kernels(recipe, data)
    size = max(ceil(max(rule.width, rule.height) / 16), ceil(rule.edges.radius))
    one_pool = replace(architecture, widths=((16, 16, 16), (32, 32, 32)), pool_sizes=(size,))
    return replace(rule, cluster_edges="crossing"), one_pool


STRICTER: dict[str, tuple[str, Designer]] = {
    "distance": ("Kernels between clusters on distance alone, as between events", _with_distance_kernels),
    "crossing": ("Also one pool, with edges only where an edge between events crosses", _with_crossing_edges),
}
