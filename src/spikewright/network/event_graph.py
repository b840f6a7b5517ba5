"""How events become a graph: which are kept, which are joined, and what nodes and edges carry."""

from dataclasses import dataclass
from math import ceil
from typing import ClassVar

import numpy as np

from spikewright.errors import SpikewrightError, require_choice, require_count
from spikewright.network.storage.records import stored_as

LARGEST_SENSOR = 4096
LATEST_TIME = 2**61
LONGEST_WINDOW = 10**12
MOST_LATENESS = 10_000
"""Microseconds by which an event may precede the present. It then counts as happening now."""
MOST_NEIGHBOURS = 64
DISTANCE_LEVELS = 16
FEATURE_LIMIT = 255
AGE_LEVELS = 5
MOST_NODES = 1 << 20
TYPICAL_NODES = 3500
"""Training thins recordings that have twice as many events, or more, to about this many."""
DIRECTIONS = np.array([(dx, dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dx or dy])
"""The edge attributes between clusters: where the source lies. Direction 7 - d is the opposite of d."""


def _offsets_within(radius: float) -> np.ndarray:
    """Pixel offsets (dx, dy) closer than `radius`: nearest first, then row by row."""
    reach = range(-ceil(radius), ceil(radius) + 1)
    offsets = [(dx, dy) for dy in reach for dx in reach if dx * dx + dy * dy < radius * radius]
    return np.array(sorted(offsets, key=lambda offset: offset[0] ** 2 + offset[1] ** 2))


@stored_as("polarity-features")
@dataclass(frozen=True)
class PolarityFeatures:
    """A node's input is its polarity, one-hot: (1, 0) for darker and (0, 1) for brighter."""

    @property
    def units(self) -> np.ndarray:
        """For each feature, the float value that the integer 1 stands for."""
        return np.ones(2)


@stored_as("coordinate-features", "period")
@dataclass(frozen=True)
class CoordinateFeatures:
    """The paper's input to a node: x, y, t and p, each from 0 to FEATURE_LIMIT.

    So that a stream can be endless, t is the time since the first event modulo `period` (microseconds).
    """

    period: int

    @property
    def units(self) -> np.ndarray:
        return np.full(4, 1 / FEATURE_LIMIT)


@stored_as("past-edges", "radius most_neighbours age_limits")
@dataclass(frozen=True)
class PastEdges:
    """Directed edges to an event from the latest event of each of the nearest pixels that have one in the window.

    An edge's attribute is offset * ages + age, where the age counts the `age_limits` (microseconds)
    that the time difference reaches. No later event changes a node's input, so its spikes are fixed on arrival.
    """

    radius: float
    most_neighbours: int
    age_limits: tuple[int, ...]
    is_undirected: ClassVar[bool] = False

    @property
    def offsets(self) -> np.ndarray:
        return _offsets_within(self.radius)

    @property
    def attribute_count(self) -> int:
        return len(self.offsets) * (len(self.age_limits) + 1)

    @property
    def highest_degree(self) -> int:
        return self.most_neighbours


@stored_as("radius-edges", "radius most_neighbours time_unit")
@dataclass(frozen=True)
class RadiusEdges:
    """The paper's undirected graph: events closer than `radius`, with `time_unit` microseconds as one pixel.

    An event joins at most the `most_neighbours` latest before it. The oldest leave a window first, so the
    graph stays what its events alone would give. An edge's attribute is its length in DISTANCE_LEVELS
    parts of the radius.
    """

    radius: float
    most_neighbours: int
    time_unit: int
    is_undirected: ClassVar[bool] = True

    @property
    def offsets(self) -> np.ndarray:
        return _offsets_within(self.radius)

    @property
    def attribute_count(self) -> int:
        return DISTANCE_LEVELS

    @property
    def highest_degree(self) -> int:
        # A node picks `most_neighbours` earlier nodes, and later nodes pick it. Those lie in half a ball, which 32
        # cubes cover. Events in one cube are all within the radius of each other, so once it has `most_neighbours`,
        # later ones pick those and not this node.
        return 33 * self.most_neighbours


@stored_as("noise-filter", "refractory support")
@dataclass(frozen=True)
class NoiseFilter:
    """Drops bursts, hot pixels and background activity. Both times are in microseconds.

    A pixel remembers the time and polarity of one event. An event less than `refractory` after that one is dropped.
    Any other replaces it, and passes if one of the eight pixels around remembers an event of the same polarity, less
    than `support` ago. With a `support` of 0 it passes regardless.
    """

    refractory: int
    support: int

    def __post_init__(self) -> None:
        require_count("the refractory period", self.refractory, LONGEST_WINDOW, least=0)
        require_count("the time of support", self.support, LONGEST_WINDOW, least=0)


@stored_as("graph-rule", "width height keep_every window most_nodes edges features cluster_edges noise_filter age_step")
@dataclass(frozen=True)
class GraphRule:
    """Every `keep_every`-th event is a node, from the first on, if it then passes the `noise_filter`.

    The window holds the nodes less than `window` microseconds older than the present, and of those at
    most the latest `most_nodes`.

    `cluster_edges` says which of its eight neighbouring clusters a cluster is joined to: all that hold a node
    ("adjacent"), or as in the paper those that an edge between events leads to ("crossing").

    With an `age_step` (microseconds), each cluster of events has an age level: the mean time since its nodes, in whole
    steps, up to AGE_LEVELS - 1. That tells what came first, without a clock.
    """

    width: int
    height: int
    keep_every: int
    window: int
    most_nodes: int
    edges: PastEdges | RadiusEdges
    features: PolarityFeatures | CoordinateFeatures = PolarityFeatures()
    cluster_edges: str = "adjacent"
    noise_filter: NoiseFilter | None = None
    age_step: int = 0

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            require_count(f"the {name} in pixels", getattr(self, name), LARGEST_SENSOR)
        require_count("the sampling factor", self.keep_every, 1 << 30)
        require_count("the window in microseconds", self.window, LONGEST_WINDOW)
        require_count("the most nodes in a window", self.most_nodes, MOST_NODES)
        require_count("the age step", self.age_step, LONGEST_WINDOW, least=0)
        require_count("the most neighbours", self.edges.most_neighbours, MOST_NEIGHBOURS)
        if not 1 <= self.edges.radius <= 16:
            raise SpikewrightError(f"the radius must be from 1 to 16 pixels, not {self.edges.radius}")
        if isinstance(self.edges, RadiusEdges):
            require_count("the time unit", self.edges.time_unit, LONGEST_WINDOW)
        else:
            require_count("the number of age limits", len(self.edges.age_limits), 15, least=0)
        if isinstance(self.features, CoordinateFeatures):
            require_count("the period", self.features.period, LONGEST_WINDOW)
        require_choice("the edges between clusters", self.cluster_edges, ("adjacent", "crossing"))
        if self.cluster_edges == "crossing" and not self.edges.is_undirected:
            raise SpikewrightError("crossing edges between clusters need undirected edges between events")
