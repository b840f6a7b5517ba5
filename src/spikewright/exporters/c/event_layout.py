"""Where an exported event model keeps its nodes, clusters and spikes: the fields of its C state."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from spikewright.engine.memory import round_up
from spikewright.exporters.c.tables import Array, struct_bytes
from spikewright.network.event_graph import DIRECTIONS, CoordinateFeatures, GraphRule
from spikewright.network.graph_network import ClusterPool, GraphNetwork, cell_counts

LANES = 8  # channels that the C sums at a time
_SPIKES_A_WORD = 16
_SCALAR_BYTES = 56  # the counters that open the state, and the padding after them


class Level(NamedTuple):
    """The C's `struct level`. Level 0 is the pixels."""

    size: int
    columns: int
    rows: int
    first_cell: int


@dataclass(frozen=True)
class Layer:
    name: str
    is_pool: bool
    numbers: tuple[int, ...]  # of the C's `struct layer`, from `level` on


@dataclass(frozen=True)
class Layout:
    levels: list[Level]
    layers: list[Layer]
    event_layers: int
    margin: int  # pixels around the area
    fields: list[Array]  # widest first, so that only the end of the state is padded
    slot_type: str
    place_type: str
    slot_bits: int
    stamp_bits: int  # of the time that the noise filter keeps for a pixel

    @property
    def bytes(self) -> int:
        return struct_bytes(self.fields, 8, _SCALAR_BYTES)


def layout_of(network: GraphNetwork, nodes: int) -> Layout:
    """For a window of at most `nodes` nodes."""
    rule, steps, levels = network.rule, network.timesteps or 0, _levels(network)
    is_undirected, margin = rule.edges.is_undirected, max(int(rule.edges.offsets.max()), 1)
    layers, inputs, spike_words, marks = [], len(rule.features.units), 0, 0
    for layer, level in zip(network.layers, network.levels, strict=True):
        count = levels[level].columns * levels[level].rows if level else nodes
        operation, blocks = layer.operation, -(-layer.channels // _SPIKES_A_WORD)
        kernel = (
            (0, 0) if isinstance(operation, ClusterPool) else (operation.aggregation == "mean", len(operation.table))
        )
        numbers = level, *kernel, inputs, layer.channels, round_up(layer.channels, LANES), blocks, spike_words, marks
        layers.append(Layer(layer.name, isinstance(operation, ClusterPool), tuple(map(int, numbers))))
        inputs, spike_words = layer.channels, spike_words + count * steps * blocks
        marks += count if level or is_undirected else 0
    pixels = (rule.height + 2 * margin) * (rule.width + margin) + margin
    cells, channels = (
        sum(each.columns * each.rows for each in levels[1:]),
        max(each.channels for each in network.layers),
    )
    edges = max(min(rule.edges.highest_degree, nodes), len(DIRECTIONS)) + 1
    slot, place = (np.uint16 if highest < 2**16 else np.uint32 for highest in (nodes, 2 * pixels))
    pixel, stamp_bits = _pixel_record(rule, nodes) if rule.noise_filter else (slot, 0)
    arrays: dict[str, tuple[type, int]] = {
        "totals": (np.int64, len(network.readout.bias)),
        "times": (np.uint32, nodes),
        "places": (place, nodes),  # twice the pixel, plus the polarity
        "previous": (slot, nodes),
        "reaches": (slot, nodes * is_undirected),
        "phases": (np.uint8, nodes * isinstance(rule.features, CoordinateFeatures)),
        "pixels": (pixel, pixels),
        "ages_rise": (np.uint32, levels[1].columns * levels[1].rows * (rule.age_step > 0)),
        "spikes": (np.uint16, spike_words),
        "marks": (np.uint8, marks),
        "is_occupied": (np.uint8, cells),
        "links": (np.uint8, cells * (rule.cluster_edges == "crossing")),
        "sources": (np.uint32, edges),
        "attributes": (np.uint16, edges),
        "currents": (np.int32, steps * round_up(channels, LANES)),
        "new_spikes": (np.uint16, steps * -(-channels // _SPIKES_A_WORD)),
    }
    fields = {name: Array(name, np.dtype(dtype), size) for name, (dtype, size) in arrays.items() if size}
    ordered = sorted(fields.values(), key=lambda each: -each.dtype.itemsize)
    types = fields["previous"].type, fields["places"].type
    return Layout(levels, layers, network.levels.count(0), margin, ordered, *types, nodes.bit_length(), stamp_bits)


def filter_memory(rule: GraphRule) -> int:
    """The microseconds after which an event no longer matters to the noise filter."""
    return max(rule.noise_filter.refractory, rule.noise_filter.support, 1) if rule.noise_filter else 0


def _pixel_record(rule: GraphRule, nodes: int) -> tuple[type, int]:
    """An integer as large as a pixel's node, stamp and polarity together, and the stamp's bits.

    They share one word if the filter's clock then runs for three times its memory before it must be set back.
    """
    spare = 31 - nodes.bit_length()
    return (np.uint32, spare) if 4 * filter_memory(rule) < 2**spare else (np.uint64, 31)


def _levels(network: GraphNetwork) -> list[Level]:
    sizes, levels, first_cell = network.pool_sizes, [Level(1, network.rule.width, network.rule.height, 0)], 0
    for count, size in enumerate(sizes, 1):
        grid = cell_counts(network.rule, sizes[:count])
        levels.append(Level(size, *grid, first_cell))
        first_cell += prod(grid)
    return levels
