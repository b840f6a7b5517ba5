"""A graph network as the tables and memory map of the compiled stream.

A stream's whole state is one int64 array that opens with these tables, so the compiled code needs only that and
the weights. Fields in capitals index it; those marked "at" hold the offset of an array inside it.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from spikewright.engine.events import neighbours
from spikewright.engine.memory import aligned, round_up
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import LANE_ORDER
from spikewright.network.event_graph import DIRECTIONS, LATEST_TIME, GraphRule
from spikewright.network.graph_network import ClusterPool, GraphConv, GraphNetwork, cell_counts, regions_of

# The network: sizes, and where its tables and the readout's arrays are. Steps come in GROUPS of four, and LAST_STEPS
# masks the spikes of the last group.
STEPS, GROUPS, LAST_STEPS, LAYER_COUNT, EVENT_LAYERS, LEVEL_COUNT, CLASSES, RING_MASK = range(8)
RULE, LEVELS, READOUT_WEIGHTS, REGIONS, TOTALS, LOGIT_UNITS, LOGIT_BIASES = range(8, 15)  # at
# The view: the sensor, the region of it that is used, and the fraction that scales that to the model's area.
SENSOR_WIDTH, SENSOR_HEIGHT, LEFT, TOP, REGION_WIDTH, REGION_HEIGHT, NUMERATOR, DENOMINATOR = range(15, 23)
# Progress. Nodes are numbered from 1, so that zeroed memory means "none".
NOW, FIRST_TIME, OLDEST, NEXT_NODE, UNTIL_KEPT, SEEN, OUTSIDE, GRAPH_STEPS, READOUT_ADDS, PREDICTIONS = range(23, 33)
# At: each pixel's latest node; and by node & RING_MASK, its cluster and its record, of RECORD_SIZE.
LATEST, CELLS, RECORDS, RECORD_SIZE = range(33, 37)
# For edges from the past (at): each node's pixel, and what `occupancy` searches with.
PIXELS, BITMAP, PATCH_STARTS, PATCH_RANKS, PATCH_COUNT = range(37, 42)
# For undirected edges (at): what `neighbours.join` searches, and the edges. A node stores those to earlier nodes;
# those from later nodes are found through a linked list, from FIRST_LATER along NEXT_LATER.
PREVIOUS, TIMES, EDGE_COUNTS, EDGE_NODES, EDGE_ATTRIBUTES, FIRST_LATER, NEXT_LATER = range(42, 49)
# Scratch (at): a node's neighbours and their edges' attributes, its currents, its new spikes, where the sums that hear
# those lie, and spare sums in place of each neighbour that is missing.
FOUND, ATTRIBUTES, CURRENTS, NEW_SPIKES, TARGETS, SPARE_SUMS = range(49, 55)
# At: the noise filter's memory by pixel. By cluster: the sum of its nodes' times, when its age level next rises, and
# the event edges that cross to each of its eight neighbours.
STAMPS, TIME_SUMS, DUE, LINKS = range(55, 59)
# No later than the earliest DUE; the time of the region's latest event; and the readout's "none of these".
NEXT_DUE, LAST_EVENT, REJECTS, BACKGROUND = range(59, 63)
# The nodes before FIRST_FRESH have expired, and those from OLDEST on have yet to be taken out of their clusters. The
# latest WAITING nodes have edges but no spikes; for each, two arrays hold its degree and the FIRST_FRESH that it saw.
FIRST_FRESH, WAITING, DEGREES, FRESH_THEN = range(63, 67)
LAYERS = 72  # Their rows follow the header.

# A node's record holds all that its neighbours read, so that each costs one miss of the cache.
TIME, FEATURES, _FIRST_SPIKES = range(3)
# A layer. Channels are padded to whole blocks; a word of spikes holds one block's for a group of steps. Nodes' spikes
# are STRIDE apart. WEIGHTS and GATHERED are offsets in the weights, which `_weights_of` describes.
IS_POOL, IS_MEAN, KEEPS_SUMS, LEVEL, INPUTS, BLOCKS, CHANNELS, WORDS, STRIDE, ROOT, FEW_MEMBERS = range(11)
WEIGHTS, GATHERED, BIAS, THRESHOLD, SPIKES, SUMS, COUNTS, DIRTY, FLAGS = range(11, 20)  # at; DIRTY lists marked nodes
SUMS_STRIDE, DIRTY_COUNT, CHANGES, SYNOPS, MULTIPLIES, UPDATES, LAYER_FIELDS = range(20, 27)
# A level of clusters, on a grid with a border of cells that stay empty. Level 0 has only layers and cells.
# Multiplying by RECIPROCAL and dropping 32 bits divides a coordinate by the clusters' size.
FIRST_LAYER, END_LAYER, RECIPROCAL, COLUMNS, OCCUPIED, MEMBERS, PARENTS, STEPS_TO, CELL_COUNT, LEVEL_FIELDS = range(10)

STEPS_A_WORD, WORD_BITS = 4, 64
TARGETS_A_SPIKE = len(DIRECTIONS) + 1
BYTE_ROWS = 31
NIBBLE_TABLE = 2 * BYTE_ROWS * BLOCK  # sums from one block of inputs to one of channels
PATCH = 7
BATCH = 32
_MOST_IN_A_BYTE = 127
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
    memory, header = _Memory(), np.zeros(LAYERS, np.int64)
    layers = np.zeros((len(network.layers), LAYER_FIELDS), np.int64)
    levels = np.zeros((len(network.pool_sizes) + 1, LEVEL_FIELDS), np.int64)
    memory.put(header)
    memory.put(layers)
    header[LEVELS] = memory.put(levels)
    _describe_network(network, memory, header)
    _place_levels(network, memory, header, levels)
    _place_patches(network.rule, memory, header)
    weights = _place_constants(network, memory, layers)
    header[READOUT_WEIGHTS] = sum(map(np.size, weights))
    weights.append(network.readout.table)
    _reserve_for_layers(memory, header, layers, levels)
    _reserve_for_graph(network.rule, memory, header, levels)
    _reserve_scratch(network.rule, memory, header, layers)
    flat = np.concatenate([each.ravel() for each in weights], out=aligned(sum(map(np.size, weights)), np.int16))
    return StreamPlan(memory.content(), int(memory.size), flat)


def _describe_network(network: GraphNetwork, memory: _Memory, header: np.ndarray) -> None:
    """Fill in the header's sizes, its readout, and the progress of a stream that has had no events."""
    rule, readout, levels = network.rule, network.readout, network.levels
    ring = 1 << (rule.most_nodes + (0 if rule.edges.is_undirected else BATCH) - 1).bit_length()
    steps = network.timesteps or 0
    header[:LAYER_COUNT] = steps, -(-steps // STEPS_A_WORD), (1 << steps % STEPS_A_WORD * BLOCK) - 1 or -1
    header[LAYER_COUNT:RULE] = len(levels), levels.count(0), levels[-1] + 1, len(readout.bias), ring - 1
    header[RULE] = memory.put(neighbours.rule_table(rule))
    header[[LOGIT_UNITS, LOGIT_BIASES]] = [memory.put(each.astype(np.float64)) for each in (readout.unit, readout.bias)]
    header[[REJECTS, BACKGROUND]] = readout.rejects, NO_CLASS if readout.background is None else readout.background
    header[SENSOR_WIDTH : DENOMINATOR + 1] = rule.width, rule.height, 0, 0, rule.width, rule.height, 1, 1
    # The present starts long after the last event, so that a fresh window is empty.
    header[[NOW, LAST_EVENT, NEXT_DUE, OLDEST, FIRST_FRESH, NEXT_NODE]] = -LATEST_TIME, NO_TIME, NEVER, 1, 1, 1


def _reserve_for_layers(memory: _Memory, header: np.ndarray, layers: np.ndarray, levels: np.ndarray) -> None:
    """The nodes' records, each layer's spikes, kept sums and marks, and each level's counts of members."""
    on_events = layers[: header[EVENT_LAYERS]]
    header[RECORD_SIZE] = on_events[:, STRIDE] = _FIRST_SPIKES + on_events[:, WORDS].sum()
    header[RECORDS] = memory.zeros(levels[0, CELL_COUNT] * header[RECORD_SIZE])
    on_events[:, SPIKES] = header[RECORDS] + _FIRST_SPIKES + on_events[:, WORDS].cumsum() - on_events[:, WORDS]
    for row in layers:
        nodes = levels[row[LEVEL], CELL_COUNT]
        if row[LEVEL]:
            row[[SPIKES, STRIDE]] = memory.zeros(nodes * row[WORDS]), row[WORDS]
        row[SUMS_STRIDE] = row[WORDS] * WORD_BITS + BLOCK  # An odd number of lines spreads over the cache.
        row[SUMS] = memory.zeros(nodes * row[SUMS_STRIDE] * row[KEEPS_SUMS], np.int32)
        row[COUNTS] = memory.zeros(nodes * row[WORDS] * WORD_BITS * row[IS_POOL], np.int8)
        row[[DIRTY, FLAGS]] = memory.zeros(nodes + 1, np.int32), memory.zeros(nodes, np.int8)
    for row in levels[1:]:
        row[MEMBERS] = memory.zeros(row[CELL_COUNT], np.int32)


def _reserve_for_graph(rule: GraphRule, memory: _Memory, header: np.ndarray, levels: np.ndarray) -> None:
    """The arrays by pixel, by node, by edge and by cluster of events."""
    pixels, (ring, clusters) = neighbours.pixel_count(rule), levels[:2, CELL_COUNT]
    is_undirected = rule.edges.is_undirected
    edges = ring * rule.edges.most_neighbours * is_undirected
    for fields, count, dtype in (
        ([LATEST], pixels, np.int64 if is_undirected else np.int32),  # its number, or only its place in the ring
        ([BITMAP], pixels // 8 + 3, np.int8),
        ([STAMPS], pixels if rule.noise_filter else 0, np.int64),
        ([CELLS, PIXELS], ring, np.int32),
        ([PREVIOUS, TIMES], ring * is_undirected, np.int64),
        ([EDGE_COUNTS, FIRST_LATER], ring * is_undirected, np.int32),
        ([EDGE_NODES], edges, np.int64),
        ([EDGE_ATTRIBUTES, NEXT_LATER], edges, np.int32),
        ([TIME_SUMS, DUE], clusters, np.int64),
        ([LINKS], clusters * len(DIRECTIONS) * is_undirected, np.int32),
    ):
        header[fields] = [memory.zeros(count, dtype) for _ in fields]


def _reserve_scratch(rule: GraphRule, memory: _Memory, header: np.ndarray, layers: np.ndarray) -> None:
    """What one node's update needs, and the readout's totals."""
    sources, words = max(rule.edges.highest_degree, len(DIRECTIONS)) + 1, layers[:, WORDS].max()
    header[[FOUND, ATTRIBUTES]] = [memory.zeros(sources * (1 if rule.edges.is_undirected else BATCH)) for _ in range(2)]
    header[[DEGREES, FRESH_THEN]] = memory.zeros(BATCH), memory.zeros(BATCH)
    header[CURRENTS] = memory.zeros(words * WORD_BITS, np.int32)
    header[SPARE_SUMS] = memory.zeros(TARGETS_A_SPIKE * layers[:, SUMS_STRIDE].max(), np.int32)
    header[TARGETS] = memory.zeros(TARGETS_A_SPIKE)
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
        levels[level, [RECIPROCAL, COLUMNS, STEPS_TO]] = (
            2**32 // sizes[level - 1] + 1,
            columns + 2,
            memory.put(DIRECTIONS @ (1, columns + 2)),
        )
        if level < len(sizes):
            parents = (y // sizes[level] + 1) * (grids[level + 1][0] + 2) + x // sizes[level] + 1
            levels[level, PARENTS] = memory.put(parents.astype(np.int32))
        else:
            header[REGIONS] = memory.put(regions_of(x, y, grids[level], network.readout.table.shape).astype(np.int32))
        levels[level, CELL_COUNT] = x.size


def _place_patches(rule: GraphRule, memory: _Memory, header: np.ndarray) -> None:
    """Cover the offsets with patches. For each 64 ranks, a patch has a table from its pixels to their ranks."""
    offsets, pitch = rule.edges.offsets, rule.width + 2 * ceil(rule.edges.radius)
    rank, bit = np.arange(len(offsets)), (offsets[:, 0] - offsets[:, 0].min()) % PATCH
    starts, patch = np.unique(offsets @ (1, pitch) - bit, return_inverse=True)
    tables = np.zeros((-(-len(offsets) // WORD_BITS), len(starts), 1 << PATCH), np.int64)
    is_occupied = np.arange(1 << PATCH) >> bit[:, None] & 1
    np.bitwise_or.at(tables, (rank // WORD_BITS, patch), is_occupied << rank[:, None] % WORD_BITS)
    header[[PATCH_STARTS, PATCH_RANKS, PATCH_COUNT]] = memory.put(starts), memory.put(tables), len(starts)


def _place_constants(network: GraphNetwork, memory: _Memory, layers: np.ndarray) -> list[np.ndarray]:
    """Fill in the layers' sizes, biases and thresholds, and return their weights."""
    weights: list[np.ndarray] = []
    inputs, groups = len(network.rule.features.units), -(-(network.timesteps or 0) // STEPS_A_WORD)
    for row, layer, level in zip(layers, network.layers, network.levels, strict=True):
        operation, blocks = layer.operation, -(-layer.channels // BLOCK)
        if isinstance(operation, ClusterPool):
            # Above the first level, counts lag behind members until a prediction, so only the size bounds them.
            is_ever_few = level == 1 or operation.size**2 < _MOST_IN_A_BYTE
            row[[IS_POOL, KEEPS_SUMS, FEW_MEMBERS]] = True, True, _MOST_IN_A_BYTE if is_ever_few else -1
        else:
            row[[IS_MEAN, KEEPS_SUMS, ROOT]] = (
                operation.aggregation == "mean",
                operation.keeps_sums,
                len(operation.table),
            )
        row[LEVEL:STRIDE] = level, inputs, blocks, layer.channels, groups * blocks
        row[[BIAS, THRESHOLD]] = (
            memory.put(_padded(operation.bias)),
            memory.put(_padded(np.asarray(layer.threshold), 2)),
        )
        for field, table in _weights_of(operation, groups, is_first=not weights).items():
            row[field], flat = sum(map(np.size, weights)), table.ravel().view(np.int16)
            weights += [flat, np.zeros(-flat.size % (2 * BLOCK), np.int16)]  # whole cache lines
        inputs = layer.channels
    return weights


def _weights_of(operation: GraphConv | ClusterPool, groups: int, is_first: bool) -> dict[int, np.ndarray]:
    """A layer's weights in the order in which they are read. The root is the attribute after the last."""
    if isinstance(operation, ClusterPool):
        return {WEIGHTS: np.tile(_padded(operation.gain), groups)}  # words, channels
    table = _padded(np.concatenate([operation.table, [operation.root]]))
    attributes, inputs, _ = table.shape
    if is_first:  # blocks, pairs of features, attributes, channels, 2
        return {GATHERED: table.reshape(attributes, inputs // 2, 2, -1, BLOCK).transpose(3, 1, 0, 4, 2)}
    table = np.pad(table, [(0, 0), (0, -inputs % BLOCK), (0, 0)])
    eights = table.reshape(attributes, -(-inputs // BLOCK), 2, 8, -1, BLOCK).transpose(4, 1, 0, 2, 3, 5)
    # A byte of spikes has a row for each value of its high nibble, downwards, and then of its low one. The two share
    # the row for zero, which is read the most.
    values = np.r_[np.arange(15, 0, -1) << 4, :16]
    # blocks, blocks of inputs, attributes, the two bytes, BYTE_ROWS, channels
    tables = {GATHERED: (values[:, None] >> np.arange(8) & 1).astype(np.int32) @ eights}
    if operation.keeps_sums:  # inputs, blocks, attributes, channels
        tables[WEIGHTS] = table.reshape(*table.shape[:2], -1, BLOCK).transpose(1, 2, 0, 3)[..., LANE_ORDER]
    return tables
