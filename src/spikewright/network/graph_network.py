"""A graph network on events as plain data. The same classes hold its float form and its integer form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.event_graph import AGE_LEVELS, DIRECTIONS, LARGEST_SENSOR, GraphRule
from spikewright.network.populations import POTENTIAL_LIMIT
from spikewright.network.storage.records import stored_as

MOST_GRAPH_STEPS = 256
MOST_CHANNELS = 1024
COUNT_LEVELS = 8
"""A cluster's size picks its bias by bit length: 1, 2-3, 4-7, and so on up to 128 and more."""
BOX_OUTPUTS = 5


@stored_as("graph-conv", "table root bias aggregation keeps_sums")
@dataclass(frozen=True, eq=False)
class GraphConv:
    """current[i] = sum over edges j -> i of x[j] @ table[attribute] + x[i] @ root + bias.

    With the `aggregation` "mean", the sum is divided by the node's degree. Integer divisions, here and in
    pools, round to the nearest, halves up.

    With `keeps_sums`, a stream stores each node's currents and adds only the spikes that change, where it would
    otherwise sum all of them again. That changes the operations and no spike. It is for sums over clusters.
    """

    table: np.ndarray  # attributes, inputs, outputs
    root: np.ndarray  # inputs, outputs
    bias: np.ndarray
    aggregation: str = "sum"
    keeps_sums: bool = False

    def mapped(self, weights: Callable[[np.ndarray], np.ndarray], bias: np.ndarray) -> "GraphConv":
        """The same convolution with a function applied to its weights, and another bias."""
        return replace(self, table=weights(self.table), root=weights(self.root), bias=bias)


@stored_as("cluster-pool", "size gain bias")
@dataclass(frozen=True, eq=False)
class ClusterPool:
    """Squares of `size` cells become nodes: current = gain * mean of the members + bias[size level].

    The mean is a fraction, so it drives neurons like any other current, and the next layer gets their spikes.
    Where clusters have ages, the bias's row is age level * COUNT_LEVELS + size level.
    """

    size: int
    gain: np.ndarray
    bias: np.ndarray  # `bias_rows`, channels

    def mapped(self, weights: Callable[[np.ndarray], np.ndarray], bias: np.ndarray) -> "ClusterPool":
        return ClusterPool(self.size, weights(self.gain), bias)


@stored_as("graph-layer", "name operation cap threshold unit")
@dataclass(frozen=True, eq=False)
class GraphLayer:
    """In float, the activation is clip(current, 0, cap). In integers it is binary soft-reset neurons that
    start at half their threshold; `unit` is the float activation that one spike a step stands for."""

    name: str
    operation: GraphConv | ClusterPool
    cap: float | None = None
    threshold: np.ndarray | None = None
    unit: np.ndarray | None = None

    @property
    def channels(self) -> int:
        return self.operation.bias.shape[-1]


@stored_as("graph-readout", "table bias unit rejects background")
@dataclass(frozen=True, eq=False)
class GraphReadout:
    """logits = unit * mean over the last level's nodes and the steps of x @ table[row, column] + bias.

    The table's rows and columns divide the area evenly, so position can matter; 1 x 1 is a global mean.

    "None of these" is the class numbered `background`, if the data had such a class. Otherwise a readout that `rejects`
    has it as one more class, whose logit is always zero: it is the answer when no logit is above zero.
    """

    table: np.ndarray  # rows, columns, inputs, classes
    bias: np.ndarray  # float
    unit: np.ndarray  # float
    rejects: bool = False
    background: int | None = None


@stored_as("graph-detector", "head smallest largest")
@dataclass(frozen=True, eq=False)
class GraphDetector:
    """What each node of the last level says of the object that it lies on. The `head` reads one node at a time.

    Its outputs are the classes' logits, as in the readout, and then BOX_OUTPUTS more: the distances from the node's
    centre to the object's left, top, right and bottom in cells, and the logit of that box being right.
    The longer side of the training objects ran from `smallest` to `largest` pixels.
    """

    head: GraphReadout
    smallest: int
    largest: int


@stored_as("graph-network", "rule layers readout timesteps detector")
@dataclass(frozen=True, eq=False)
class GraphNetwork:
    """Convolutions on events, then for each level of clusters a pool and its convolutions, then the readout."""

    rule: GraphRule
    layers: tuple[GraphLayer, ...]
    readout: GraphReadout
    timesteps: int | None = None  # None in float
    detector: GraphDetector | None = None

    def __post_init__(self) -> None:
        # The compiled stream trusts these shapes and bounds, so a stored file is held to them too.
        sizes, is_integer = self.pool_sizes, self.timesteps is not None
        _require(
            bool(sizes) and min(sizes) > 0 and isinstance(self.layers[0].operation, GraphConv), "a bad layer order"
        )
        if self.rule.cluster_edges == "crossing":  # An edge between events must not skip a cluster.
            _require(len(sizes) == 1 and sizes[0] >= self.rule.edges.radius, "a bad pool")
        _require(self.timesteps is None or 1 <= self.timesteps <= MOST_GRAPH_STEPS, f"{self.timesteps} steps")
        inputs = len(self.rule.features.units)
        for index, (layer, level) in enumerate(zip(self.layers, self.levels, strict=True)):
            operation, channels, where = layer.operation, layer.channels, f"in layer {layer.name!r}"
            if isinstance(operation, GraphConv):
                attributes = len(DIRECTIONS) if level else self.rule.edges.attribute_count
                shapes = {"table": (attributes, inputs, channels), "root": (inputs, channels), "bias": (channels,)}
                _require(operation.aggregation in ("sum", "mean"), f"an unknown aggregation {where}")
                can_keep_sums = level > 0 and operation.aggregation == "sum"
                _require(can_keep_sums or not operation.keeps_sums, f"kept sums that are not over clusters {where}")
            else:
                shapes = {"gain": (inputs,), "bias": (bias_rows(self.rule, level), inputs)}
            for name, shape in shapes.items():
                array, integer = getattr(operation, name), np.int32 if name == "bias" else np.int16
                _require(array.shape == shape and channels <= MOST_CHANNELS, f"bad shapes {where}")
                _require(array.dtype == integer if is_integer else np.isfinite(array).all(), f"bad weights {where}")
            if self.timesteps is not None:
                threshold = np.asarray(layer.threshold)
                _require(threshold.shape == (channels,) and threshold.dtype == np.int32, f"bad thresholds {where}")
                peak = threshold + peak_current(operation, self.rule, index) * self.peak_multiple(index, self.timesteps)
                _require(threshold.min() > 0 and peak.max() <= POTENTIAL_LIMIT, f"sums that could overflow {where}")
            inputs = channels
        _require(_fits(self.readout, inputs, is_integer), "a bad readout")
        classes, background = len(self.readout.bias), self.readout.background
        _require(background is None or (0 <= background < classes and not self.readout.rejects), "a bad background")
        if detector := self.detector:
            _require(
                _fits(detector.head, inputs, is_integer)
                and detector.head.table.shape == (1, 1, inputs, classes + BOX_OUTPUTS)
                and 0 < detector.smallest <= detector.largest <= LARGEST_SENSOR,
                "a bad detector",
            )

    @property
    def levels(self) -> list[int]:
        """For each layer, the number of pools up to it: zero for layers on events."""
        return np.cumsum([isinstance(layer.operation, ClusterPool) for layer in self.layers]).tolist()

    def peak_multiple(self, index: int, timesteps: int) -> int:
        """A bound on a layer's sums and potentials over a run, as a multiple of its `peak_current`."""
        if isinstance(operation := self.layers[index].operation, ClusterPool):
            return timesteps
        degree = len(DIRECTIONS) if self.levels[index] else self.rule.edges.highest_degree
        return timesteps * degree if operation.aggregation == "sum" else max(timesteps, degree)

    @property
    def pool_sizes(self) -> list[int]:
        return [layer.operation.size for layer in self.layers if isinstance(layer.operation, ClusterPool)]


def _require(holds: bool | np.bool, fault: str) -> None:
    if not holds:
        raise SpikewrightError(f"the graph network has {fault}")


def _fits(readout: GraphReadout, inputs: int, is_integer: bool) -> bool:
    table = readout.table
    has_shapes = table.ndim == 4 and table.shape[2:] == (inputs, *readout.bias.shape) == (inputs, *readout.unit.shape)
    return has_shapes and table.size > 0 and (table.dtype == np.int16 or not is_integer)


def bias_rows(rule: GraphRule, level: int) -> int:
    """Of the pool that makes this level. Only clusters of events have ages."""
    return COUNT_LEVELS * (AGE_LEVELS if rule.age_step and level == 1 else 1)


def peak_current(operation: GraphConv | ClusterPool, rule: GraphRule, index: int) -> np.ndarray:
    """For each channel, a bound on one step's current from one neighbour, the node itself and the bias."""
    if isinstance(operation, ClusterPool):
        return np.abs(operation.gain, dtype=float) + np.abs(operation.bias, dtype=float).max(axis=0)
    weights = np.abs(operation.table, dtype=float).sum(axis=1).max(axis=0) + np.abs(operation.root, dtype=float).sum(
        axis=0
    )
    largest_input = 1 / rule.features.units.min() if index == 0 else 1
    return weights * largest_input + np.abs(operation.bias, dtype=float)


def cell_counts(rule: GraphRule, pool_sizes: list[int]) -> tuple[int, int]:
    """The columns and rows of the grid that these pools leave."""
    return -(-rule.width // prod(pool_sizes)), -(-rule.height // prod(pool_sizes))


def regions_of(x: np.ndarray, y: np.ndarray, cells: tuple[int, int], regions: tuple[int, ...]) -> np.ndarray:
    """The index of the readout's region, of (rows, columns), for cells of a grid of (columns, rows)."""
    return y * regions[0] // cells[1] * regions[1] + x * regions[1] // cells[0]
