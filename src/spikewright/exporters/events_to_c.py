"""An event model as C99: a stream in fixed memory, with the integers of the Python one."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from fractions import Fraction
from math import sqrt

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.exporters.c.event_layout import LANES, Layout, filter_memory, layout_of
from spikewright.exporters.c.folder import Export, file_names
from spikewright.exporters.c.render import render
from spikewright.models.events import EventModel
from spikewright.network.event_graph import (
    AGE_LEVELS,
    DISTANCE_LEVELS,
    FEATURE_LIMIT,
    MOST_LATENESS,
    CoordinateFeatures,
    RadiusEdges,
)
from spikewright.network.graph_network import COUNT_LEVELS, ClusterPool, GraphNetwork, regions_of

STACK_BYTES = 1024
_CODE_BYTES = 13_000  # with libgcc's doubles and the C library's memset, memcpy and memcmp, on a Cortex-M4
_INLINED_BYTES = 1000  # for each layer that runs as an event arrives
_LAYER_BYTES = 72  # its row of the table of layers, and of levels
_CLOCK = 2**32  # microseconds until the C's time wraps
_LONGEST_SPAN = 30 * 60 * 10**6  # under half of that
_FURTHEST_BACK = 60 * 10**6
_C_TYPES = {name: f"{name}_t" for name in ("int16", "int32", "uint32")} | {"float64": "double"}


@dataclass(frozen=True)
class View:
    """The sensor (width, height), the region used (left, top, width, height), and the scale that fits that in."""

    sensor: tuple[int, ...]
    region: tuple[int, ...]
    scale: Fraction


@dataclass(frozen=True)
class Vectors:
    """After each of `ends` events, the stream's class (or -1) and logits."""

    events: np.ndarray
    ends: np.ndarray
    labels: np.ndarray
    logits: np.ndarray


def ram_for(network: GraphNetwork, nodes: int) -> int:
    """The bytes of the state, the logits and the stack, with a window of at most `nodes` nodes."""
    return layout_of(network, nodes).bytes + 4 * len(network.readout.bias) + STACK_BYTES


def nodes_within(network: GraphNetwork, ram: int, most: int) -> int:
    """The most nodes, up to `most`, for which `ram` bytes are enough."""
    return bisect_right(range(1, most + 1), ram, key=lambda nodes: ram_for(network, nodes))


def events_to_c(model: EventModel, view: View, vectors: Vectors, prefix: str, *, has_models_limit: bool) -> Export:
    """The model's rule gives the window, the thinning and the most nodes.

    `has_models_limit` says whether Python's stream keeps as few nodes, for the export's comments and messages.
    """
    network, rule = model.network, model.network.rule
    period = rule.features.period if isinstance(rule.features, CoordinateFeatures) else 0
    trained_span = max(period, 4 * filter_memory(rule))
    if max(rule.window, trained_span) > _LONGEST_SPAN:
        raise SpikewrightError(
            f"the C counts time in 32 bits, so its window is at most {_LONGEST_SPAN // 1000:,} ms: "
            + ("train on shorter recordings" if trained_span > _LONGEST_SPAN else "give a shorter one with --window")
        )
    layout = layout_of(network, rule.most_nodes)
    tables = _graph_tables(network, layout) | _layer_tables(network) | _readout_tables(network, layout)
    code = _CODE_BYTES + (0 if rule.edges.is_undirected else _INLINED_BYTES * layout.event_layers)
    flash = code + _LAYER_BYTES * len(network.layers) + sum(each.nbytes + 8 for each in tables.values())
    ram, times = ram_for(network, rule.most_nodes) - STACK_BYTES, vectors.events["t"]
    values = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "flash_bytes": flash,
        "ram_bytes": ram,
        "stack_bytes": STACK_BYTES,
        "class_names": model.class_names,
        "rule": rule,
        "period": period,
        "readout": network.readout,
        "filter_memory": filter_memory(rule),
        "age_step": min(rule.age_step, rule.window),
        "age_levels": AGE_LEVELS,
        "timesteps": network.timesteps,
        "view": view,
        "layout": layout,
        "tables": tables,
        "c_types": _C_TYPES,
        "vectors": vectors,
        "test_times": (times - times[len(times) // 2]) % _CLOCK,
        "has_models_limit": has_models_limit,
        # A node's spikes depend on nodes up to a window older, through each layer on events.
        "windows_to_recover": layout.event_layers + 1,
        "size_levels": COUNT_LEVELS,
        "feature_limit": FEATURE_LIMIT,
        "most_lateness": MOST_LATENESS,
        "furthest_back": _FURTHEST_BACK,
    }
    names = file_names(prefix, "stream")
    sources = {name: render(f"events/{template}", values) for template, name in names.items()}
    return Export(prefix, sources, render("events/main.c", values), flash, ram, STACK_BYTES)


def _graph_tables(network: GraphNetwork, layout: Layout) -> dict[str, np.ndarray]:
    edges, window = network.rule.edges, network.rule.window
    tables = {"pixel_offsets": (edges.offsets @ (1, network.rule.width + layout.margin)).astype(np.int32)}
    if isinstance(edges, RadiusEdges):
        limits = [_length_limits(edges, int(square), window) for square in (edges.offsets**2).sum(axis=1)]
        return tables | {"length_limits": np.array(limits, np.uint32)}
    return tables | {"age_limits": np.clip(edges.age_limits or [0], 0, window).astype(np.uint32)}


def _length_limits(edges: RadiusEdges, squared_distance: int, window: int) -> list[int]:
    """The least delay at which an edge between two pixels has each length from 1 on, so the C needs no square root."""

    def length(microseconds: int) -> int:
        delay = microseconds / edges.time_unit
        return int(sqrt(squared_distance + delay * delay) / (round(edges.radius * 1000) / 1000) * DISTANCE_LEVELS)

    return [bisect_left(range(window), level, key=length) for level in range(1, DISTANCE_LEVELS + 1)]


def _layer_tables(network: GraphNetwork) -> dict[str, np.ndarray]:
    tables = {}
    for index, layer in enumerate(network.layers):
        operation = layer.operation
        if isinstance(operation, ClusterPool):
            tables[f"gains{index}"] = operation.gain
        else:
            weights = np.concatenate([operation.table, [operation.root]])
            raised = (np.pad(weights, [(0, 0), (0, 0), (0, -layer.channels % LANES)]) + np.int32(2**15)).astype(
                np.uint32
            )
            tables[f"weights{index}"] = raised[..., ::2] | raised[..., 1::2] << 16
        tables |= {f"biases{index}": operation.bias, f"thresholds{index}": np.asarray(layer.threshold)}
    return tables


def _readout_tables(network: GraphNetwork, layout: Layout) -> dict[str, np.ndarray]:
    readout, last = network.readout, layout.levels[-1]
    y, x = np.indices((last.rows, last.columns))
    return {
        "regions": regions_of(x, y, (last.columns, last.rows), readout.table.shape).astype(np.uint32),
        "readout_weights": readout.table,
        "logit_units": readout.unit.astype(np.float64),
        "logit_biases": readout.bias.astype(np.float64),
    }
