"""A graph network as the tables and memory map of the compiled stream.

A stream's whole state is one int64 array that opens with these tables, so the compiled code needs only that and
the weights. Fields in capitals index it; those marked "at" hold the offset of an array inside it.
"""

from dataclasses import dataclass

import numpy as np

from spikewright.engine.events import neighbours
from spikewright.engine.memory import aligned, round_up
from spikewright.engine.rate.layout import BLOCK
from spikewright.network.event_graph import DIRECTIONS, LATEST_TIME, GraphRule
from spikewright.network.graph_network import ClusterPool, GraphNetwork, cell_counts, regions_of

# The network: sizes, and where its tables and the readout's arrays are.
STEPS, LAYER_COUNT, EVENT_LAYERS, LEVEL_COUNT, CLASSES, RING_MASK = range(6)
RULE, LAYERS, LEVELS, READOUT_WEIGHTS, REGIONS, TOTALS, LOGIT_UNITS, LOGIT_BIASES = range(6, 14)  # at
# The view: the sensor, the region of it that is used, and the fraction that scales that to the model's area.
SENSOR_WIDTH, SENSOR_HEIGHT, LEFT, TOP, REGION_WIDTH, REGION_HEIGHT, NUMERATOR, DENOMINATOR = range(14, 22)
# Progress. Nodes are numbered from 1, so that zeroed memory means "none".
NOW, FIRST_TIME, OLDEST, NEXT_NODE, UNTIL_KEPT, SEEN, OUTSIDE, GRAPH_STEPS, READOUT_ADDS, PREDICTIONS = range(22, 32)
# Arrays by pixel, then by node & RING_MASK (at). With undirected edges, a node stores those to earlier
# nodes; those from later nodes are found through a linked list, from FIRST_LATER along NEXT_LATER.
LATEST, PREVIOUS, TIMES, CELLS, FEATURES = range(32, 37)
EDGE_COUNTS, EDGE_NODES, EDGE_ATTRIBUTES, FIRST_LATER, NEXT_LATER = range(37, 42)
# Scratch (at): a node's neighbours and their edges' attributes, its changed spikes, its currents and its new spikes.
# LINKS counts the event edges that cross from each cluster to each of its eight neighbours.
FOUND, ATTRIBUTES, ENTRIES, CURRENTS, NEW_SPIKES, LINKS = range(42, 48)
# At: the noise filter's memory by pixel; by cluster, the sum of its nodes' times and when its age level next rises.
STAMPS, TIME_SUMS, DUE = range(48, 51)
# No later than the earliest DUE; the time of the region's latest event; and the readout's "none of these".
NEXT_DUE, LAST_EVENT, REJECTS, BACKGROUND, _HEADER = range(51, 56)

# A layer. Channels are padded to whole blocks; a word of spikes holds one block's for four steps.
# A convolution has its weights twice: a row for each input, and with the inputs in pairs.
IS_POOL, IS_MEAN, KEEPS_SUMS, LEVEL, INPUTS, WIDTH, CHANNELS, WORDS, ROOT, WEIGHTS, PAIRED = range(11)
BIAS, THRESHOLD, SPIKES, SUMS, DIRTY, FLAGS = range(11, 17)  # at; DIRTY lists the nodes marked for recomputing
DIRTY_COUNT, CHANGES, SYNOPS, MULTIPLIES, UPDATES, LAYER_FIELDS = range(17, 23)
# A level of clusters, on a grid with a border of cells that stay empty. Level 0 has only layers and cells.
FIRST_LAYER, END_LAYER, SIZE, COLUMNS, OCCUPIED, MEMBERS, PARENTS, STEPS_TO, CELL_COUNT, LEVEL_FIELDS = range(10)

STEPS_A_WORD, WORD_BITS = 4, 64
NO_TIME, NEVER = -(2**63), 2**63 - 1
NO_CLASS = -1


@dataclass(frozen=True, eq=False)
class StreamPlan:
    fixed: np.ndarray  # the start of a fresh state; the rest is zeros
    size: int
    weights: np.ndarray

    def fresh_state(self, window: int) -> np.ndarray:
        """Its view is the network's whole area."""
        state = aligned(self.size, np.int64)
        state[: len(self.fixed)] = self.fixed
        state[state[RULE] + neighbours.WINDOW] = window
        return state


class _Memory:
    """Hands out offsets, in int64 and on cache lines: for arrays with content first, then for zeros."""

    def __init__(self) -> None:
        self.arrays: list[tuple[int, np.ndarray]] = []
        self.size = 0

    def zeros(self, count: int, dtype: type = np.int64) -> int:
        offset = self.size
        self.size += round_up(count * np.dtype(dtype).itemsize, 64) // 8
        return offset

    def put(self, array: np.ndarray) -> int:
        """The array is copied only by `content`, so tables can still be filled in."""
        self.arrays.append((self.zeros(array.size, array.dtype.type), array))
        return self.arrays[-1][0]

    def content(self) -> np.ndarray:
        content = np.zeros(max(offset + array.size for offset, array in self.arrays), np.int64)
        for offset, array in self.arrays:
            content[offset:].view(array.dtype)[: array.size] = array.ravel()
        return content


def _padded(array: np.ndarray, fill: int = 0) -> np.ndarray:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % BLOCK)], constant_values=fill)


def make_plan(network: GraphNetwork) -> StreamPlan:
    memory, header = _Memory(), np.zeros(_HEADER, np.int64)
    layers = np.zeros((len(network.layers), LAYER_FIELDS), np.int64)
    levels = np.zeros((len(network.pool_sizes) + 1, LEVEL_FIELDS), np.int64)
    memory.put(header)
    header[[LAYERS, LEVELS]] = memory.put(layers), memory.put(levels)
    _describe_network(network, memory, header)
    _place_levels(network, memory, header, levels)
    weights = _place_constants(network, memory, layers)
    header[READOUT_WEIGHTS] = sum(map(np.size, weights))
    weights.append(network.readout.table)
    _reserve_for_layers(memory, layers, levels)
    _reserve_for_graph(network.rule, memory, header, levels)
    _reserve_scratch(network.rule, memory, header, layers)
    flat = np.concatenate([each.ravel() for each in weights], out=aligned(sum(map(np.size, weights)), np.int16))
    return StreamPlan(memory.content(), int(memory.size), flat)


def _describe_network(network: GraphNetwork, memory: _Memory, header: np.ndarray) -> None:
    """Fill in the header's sizes, its readout, and the progress of a stream that has had no events."""
    rule, readout, levels = network.rule, network.readout, network.levels
    ring = 1 << (rule.most_nodes - 1).bit_length()
    header[:RULE] = network.timesteps, len(levels), levels.count(0), levels[-1] + 1, len(readout.bias), ring - 1
    header[RULE] = memory.put(neighbours.rule_table(rule))
    header[[LOGIT_UNITS, LOGIT_BIASES]] = [memory.put(each.astype(np.float64)) for each in (readout.unit, readout.bias)]
    header[[REJECTS, BACKGROUND]] = readout.rejects, NO_CLASS if readout.background is None else readout.background
    header[SENSOR_WIDTH : DENOMINATOR + 1] = rule.width, rule.height, 0, 0, rule.width, rule.height, 1, 1
    # The present starts long after the last event, so that a fresh window is empty.
    header[[NOW, LAST_EVENT, NEXT_DUE, OLDEST, NEXT_NODE]] = -LATEST_TIME, NO_TIME, NEVER, 1, 1


def _reserve_for_layers(memory: _Memory, layers: np.ndarray, levels: np.ndarray) -> None:
    """Each layer's spikes, kept sums and marks, and each level's counts of members."""
    for row in layers:
        nodes = levels[row[LEVEL], CELL_COUNT]
        row[SPIKES] = memory.zeros(nodes * row[WORDS])
        row[SUMS] = memory.zeros(nodes * row[WORDS] * WORD_BITS * row[KEEPS_SUMS], np.int32)
        row[[DIRTY, FLAGS]] = memory.zeros(nodes, np.int32), memory.zeros(nodes, np.int8)
    for row in levels[1:]:
        row[MEMBERS] = memory.zeros(row[CELL_COUNT], np.int32)


def _reserve_for_graph(rule: GraphRule, memory: _Memory, header: np.ndarray, levels: np.ndarray) -> None:
    """The arrays by pixel, by node, by edge and by cluster of events."""
    pixels, (ring, clusters) = neighbours.pixel_count(rule), levels[:2, CELL_COUNT]
    edges = ring * rule.edges.most_neighbours * rule.edges.is_undirected
    for fields, count, dtype in (
        ([LATEST], pixels, np.int64),
        ([STAMPS], pixels if rule.noise_filter else 0, np.int64),
        ([PREVIOUS, TIMES], ring, np.int64),
        ([CELLS, EDGE_COUNTS, FIRST_LATER], ring, np.int32),
        ([FEATURES], ring * neighbours.MOST_FEATURES, np.int16),
        ([EDGE_NODES], edges, np.int64),
        ([EDGE_ATTRIBUTES, NEXT_LATER], edges, np.int32),
        ([TIME_SUMS, DUE], clusters, np.int64),
        ([LINKS], clusters * len(DIRECTIONS), np.int32),
    ):
        header[fields] = [memory.zeros(count, dtype) for _ in fields]


def _reserve_scratch(rule: GraphRule, memory: _Memory, header: np.ndarray, layers: np.ndarray) -> None:
    """What one node's update needs, and the readout's totals."""
    sources, words = max(rule.edges.highest_degree, len(DIRECTIONS)) + 1, layers[:, WORDS].max()
    header[[FOUND, ATTRIBUTES]] = memory.zeros(sources), memory.zeros(sources)
    header[[ENTRIES, CURRENTS]] = [memory.zeros(each * words * WORD_BITS, np.int32) for each in (3, 1)]
    header[[NEW_SPIKES, TOTALS]] = memory.zeros(words), memory.zeros(header[CLASSES])


def _place_levels(network: GraphNetwork, memory: _Memory, header: np.ndarray, levels: np.ndarray) -> None:
    """Fill in the levels' layers and geometry. The cells of level 0 are the places in the ring of nodes."""
    sizes = network.pool_sizes
    levels[0, CELL_COUNT] = header[RING_MASK] + 1
    levels[:, FIRST_LAYER], levels[:, END_LAYER] = (
        np.searchsorted(network.levels, np.arange(len(levels)), side) for side in ("left", "right")
    )
    grids = [cell_counts(network.rule, sizes[:level]) for level in range(len(levels))]
    for level in range(1, len(levels)):
        columns, rows = grids[level]
        y, x = np.maximum(np.indices((rows + 2, columns + 2)) - 1, 0)
        levels[level, [SIZE, COLUMNS, STEPS_TO]] = (
            sizes[level - 1],
            columns + 2,
            memory.put(DIRECTIONS @ (1, columns + 2)),
        )
        if level < len(sizes):
            parents = (y // sizes[level] + 1) * (grids[level + 1][0] + 2) + x // sizes[level] + 1
            levels[level, PARENTS] = memory.put(parents.astype(np.int32))
        else:
            header[REGIONS] = memory.put(regions_of(x, y, grids[level], network.readout.table.shape).astype(np.int32))
        levels[level, CELL_COUNT] = x.size


def _place_constants(network: GraphNetwork, memory: _Memory, layers: np.ndarray) -> list[np.ndarray]:
    """Fill in the layers' sizes, biases and thresholds, and return their weights. The root follows the table."""
    weights: list[np.ndarray] = []
    inputs, words_a_block = len(network.rule.features.units), -(-(network.timesteps or 0) // STEPS_A_WORD)
    for row, layer, level in zip(layers, network.layers, network.levels, strict=True):
        operation, width = layer.operation, round_up(layer.channels, BLOCK)
        if isinstance(operation, ClusterPool):
            is_pool, is_mean, keeps_sums, table = True, False, True, operation.gain
        else:
            is_pool, is_mean, keeps_sums = False, operation.aggregation == "mean", operation.keeps_sums
            table = np.concatenate([operation.table, [operation.root]])
        used = sum(map(np.size, weights))
        row[:LEVEL] = is_pool, is_mean, keeps_sums
        row[LEVEL:PAIRED] = level, inputs, width, layer.channels, words_a_block * width // BLOCK, len(table) - 1, used
        row[[BIAS, THRESHOLD]] = (
            memory.put(_padded(operation.bias)),
            memory.put(_padded(np.asarray(layer.threshold), 2)),
        )
        weights += [_padded(table), np.zeros(-_padded(table).size % (2 * BLOCK), np.int16)]  # whole cache lines
        if not is_pool:
            row[PAIRED] = sum(map(np.size, weights))
            rows = np.pad(_padded(table), [(0, 0), (0, -inputs % (BLOCK if used else 2)), (0, 0)])
            weights.append(rows.reshape(len(rows), -1, 2, width).swapaxes(2, 3))
        inputs = layer.channels
    return weights
