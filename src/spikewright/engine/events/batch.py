"""The graphs of a batch of recordings, as they stand after each one's last event."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spikewright.engine.events import neighbours
from spikewright.engine.events.neighbours import MOST_FEATURES, has_left, join, write_features
from spikewright.engine.events.noise_filter import passing
from spikewright.engine.jit import entry
from spikewright.engine.vectors import at, pointer
from spikewright.errors import SpikewrightError
from spikewright.network.event_graph import AGE_LEVELS, DIRECTIONS, GraphRule


@dataclass(frozen=True, eq=False)
class Edges:
    """In the order of their attribute: those with attribute a are starts[a] to starts[a + 1]."""

    sources: np.ndarray
    targets: np.ndarray
    starts: np.ndarray

    @staticmethod
    def sorted(sources: np.ndarray, targets: np.ndarray, attributes: np.ndarray, count: int) -> "Edges":
        return Edges(*_by_attribute(*(np.asarray(each, np.int32) for each in (sources, targets, attributes)), count))


@dataclass(frozen=True, eq=False)
class Level:
    """The nodes of one resolution: events, or clusters. Positions are in that level's own cells."""

    samples: np.ndarray
    x: np.ndarray
    y: np.ndarray
    edges: Edges
    # For clusters: the nodes of the level below that are in the window, and the cluster of each.
    members: np.ndarray | None = None
    clusters: np.ndarray | None = None
    ages: np.ndarray | int = 0  # each cluster's age level

    def __len__(self) -> int:
        return len(self.samples)


@dataclass(frozen=True, eq=False)
class Graphs:
    """`count` graphs as one: the event nodes' integer features, then the events and each level of clusters."""

    count: int
    features: np.ndarray
    levels: list[Level]


def build_graphs(
    recordings: Sequence[np.ndarray],
    rule: GraphRule,
    pool_sizes: Sequence[int],
    now: int | np.ndarray | None = None,
    most_nodes: np.ndarray | None = None,
) -> Graphs:
    """`recordings` are event arrays in time order, inside the rule's area.

    `now` overrides their last times, and `most_nodes` gives each a limit in place of the rule's.
    """
    if not all({*"txyp"} <= {*(getattr(getattr(each, "dtype", None), "names", None) or ())} for each in recordings):
        raise SpikewrightError("each recording must be a structured array with the fields t, x, y and p")
    kept = [events[:: rule.keep_every] for events in recordings]
    samples = np.repeat(np.arange(len(kept)), [len(events) for events in kept])
    t, x, y, p = (np.concatenate([events[name] for events in kept], dtype=np.int64) for name in "txyp")
    if ((x < 0) | (x >= rule.width) | (y < 0) | (y >= rule.height)).any():
        raise SpikewrightError(f"a recording has events outside the model's {rule.width}x{rule.height} pixels")
    if ((np.diff(t) < 0) & (np.diff(samples) == 0)).any():
        raise SpikewrightError("a recording's events are not in the order of their times")
    p = (p > 0).astype(np.int64)
    if rule.noise_filter:
        nodes = np.flatnonzero(passing(rule, samples, t, x, y, p))
        samples, t, x, y, p = (each[nodes] for each in (samples, t, x, y, p))
    bounds = np.searchsorted(samples, np.arange(len(kept) + 1))
    last_times = [events["t"][-1] if len(events) else 0 for events in recordings]
    ends = np.full(len(recordings), last_times if now is None else now, np.int64)
    limits = np.full(len(recordings), rule.most_nodes if most_nodes is None else most_nodes, np.int64)
    latest = np.full(neighbours.pixel_count(rule), -1)
    features, present, sources, targets, attributes = _join_all(
        neighbours.rule_table(rule), t, x, y, p, bounds, ends, limits, latest, np.empty_like(t)
    )
    if rule.edges.is_undirected:  # Drop the edges of nodes that have left the window, and add each one's reverse.
        sources, targets, attributes = (each[present[sources]] for each in (sources, targets, attributes))
        sources, targets, attributes = (
            np.r_[sources, targets],
            np.r_[targets, sources],
            np.tile(attributes, 2),
        )
    levels = [Level(samples, x, y, Edges.sorted(sources, targets, attributes, rule.edges.attribute_count))]
    members = np.flatnonzero(present)
    for size in pool_sizes:
        levels.append(_pooled(levels[-1], members, size, rule.cluster_edges))
        members = np.arange(len(levels[-1]))
    if rule.age_step and pool_sizes:
        levels[1] = _with_ages(levels[1], ends[samples] - t, rule.age_step)
    return Graphs(len(kept), features[:, : len(rule.features.units)], levels)


def _with_ages(level: Level, node_ages: np.ndarray, step: int) -> Level:
    assert level.clusters is not None
    sums = np.zeros(len(level), np.int64)
    np.add.at(sums, level.clusters, node_ages[level.members])
    return replace(level, ages=np.minimum(sums // (np.bincount(level.clusters) * step), AGE_LEVELS - 1))


def _pooled(level: Level, members: np.ndarray, size: int, cluster_edges: str) -> Level:
    """The square clusters of these `members` of a level, joined as `GraphRule.cluster_edges` says."""
    x, y = level.x // size + 1, level.y // size + 1
    shape = level.samples.max(initial=0) + 1, y.max(initial=0) + 2, x.max(initial=0) + 2
    cells = (level.samples * shape[1] + y) * shape[2] + x
    occupied = np.flatnonzero(np.bincount(cells[members]))
    cluster_of_cell = np.full(np.prod(shape), -1, np.int32)
    cluster_of_cell[occupied] = np.arange(len(occupied))
    steps = DIRECTIONS @ (1, shape[2])
    sources = cluster_of_cell[occupied + steps[:, None]]
    joined = sources >= 0
    if cluster_edges == "crossing":
        crossings = cells[level.edges.sources] - cells[level.edges.targets]
        ends = cells[level.edges.targets]
        joined &= [np.isin(occupied, ends[crossings == step], kind="table") for step in steps]
    edges = Edges(sources[joined], np.nonzero(joined)[1].astype(np.int32), np.r_[0, np.cumsum(joined.sum(axis=1))])
    samples, rows, columns = np.unravel_index(occupied, shape)
    return Level(samples, columns - 1, rows - 1, edges, members, cluster_of_cell[cells[members]].astype(np.int64))


@entry
def _join_all(
    table: np.ndarray,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    p: np.ndarray,
    bounds: np.ndarray,
    ends: np.ndarray,
    limits: np.ndarray,
    latest: np.ndarray,
    previous: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Each node's features and whether it is still in the window, and each edge from an earlier node."""
    rule, room = pointer(table), len(t) * table[neighbours.MOST_NEIGHBOURS]
    features, present = np.zeros((len(t), MOST_FEATURES), np.int32), np.empty(len(t), np.bool_)
    sources, targets, attributes = (
        np.empty(room, np.int32),
        np.empty(room, np.int32),
        np.empty(room, np.int32),
    )
    index, edges = (pointer(latest), pointer(previous), pointer(t), -1), 0
    for sample in range(len(ends)):
        oldest = first = bounds[sample]
        table[neighbours.MOST_NODES] = limits[sample]
        for node in range(first, bounds[sample + 1]):
            while has_left(rule, oldest, t[oldest], node, t[node]):
                oldest += 1
            present[node] = not has_left(rule, node, t[node], bounds[sample + 1] - 1, ends[sample])
            write_features(
                rule,
                x[node],
                y[node],
                t[node] - t[first],
                p[node],
                at(pointer(features), node * MOST_FEATURES),
            )
            count = join(
                rule,
                node,
                oldest,
                x[node],
                y[node],
                index,
                at(pointer(sources), edges),
                at(pointer(attributes), edges),
            )
            for edge in range(edges, edges + count):
                targets[edge] = node
            edges += count
    return features, present, sources[:edges], targets[:edges], attributes[:edges]


@entry
def _by_attribute(sources: np.ndarray, targets: np.ndarray, attributes: np.ndarray, count: int) -> tuple:
    """A counting sort, several times as fast as NumPy's sort and two gathers."""
    starts = np.zeros(count + 1, np.int64)
    for attribute in attributes:
        starts[attribute + 1] += 1
    for attribute in range(count):
        starts[attribute + 1] += starts[attribute]
    places, new_sources, new_targets = starts.copy(), np.empty_like(sources), np.empty_like(targets)
    for edge, attribute in enumerate(attributes):
        new_sources[places[attribute]], new_targets[places[attribute]] = sources[edge], targets[edge]
        places[attribute] += 1
    return new_sources, new_targets, starts
