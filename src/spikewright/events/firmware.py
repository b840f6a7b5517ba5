"""A stream for a microcontroller: how many nodes its memory holds, and test vectors from the Python stream."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, naming
from spikewright.events.arrays import make_events
from spikewright.events.formats import files_in, put_in_order, read_chunks
from spikewright.events.stream import Stream
from spikewright.exporters.c.folder import Export
from spikewright.exporters.events_to_c import Vectors, View, events_to_c, nodes_within, ram_for
from spikewright.models.events import EventModel
from spikewright.network.event_graph import TYPICAL_NODES
from spikewright.network.graph_network import GraphNetwork

USUAL_RAM = 256_000
_TEST_EVENTS, _TEST_VECTORS = 4096, 8


@dataclass(frozen=True)
class Firmware:
    export: Export
    most_nodes: int
    has_models_limit: bool  # whether Python's stream keeps no more, so that the two always agree


def export_stream(stream: Stream, ram: int | None = None, recording: Path | None = None, name: str = "snn") -> Firmware:
    """C that does what a fresh `stream` with `finds=False` does, with its model, window, sensor and region.

    Args:
        stream: It is only read.
        ram: The most bytes for the state, the logits and the stack. By default, what the model's own limit on nodes
            takes or, if that limit is high, 256 kB.
        recording: An event file whose start gives the test vectors, or a folder of them. By default, made-up events.
        name: What the files' names and identifiers start with.
    """
    room = stream.model.rule_for(stream.window).most_nodes
    nodes = _affordable_nodes(stream.model.network, ram, room)
    limited = with_rule(stream.model, window=stream.window, most_nodes=nodes)
    reference = Stream(limited, finds=False, **{each: getattr(stream, each) for each in ("sensor", "region")})
    with naming(recording or "the test vectors"):
        vectors = _vectors(reference, _moving_spots(reference) if recording is None else _start_of(recording))
    model = with_rule(limited, keep_every=reference.keep_every)
    view = View(reference.sensor, reference.region, reference.scale)
    return Firmware(events_to_c(model, view, vectors, name, has_models_limit=nodes == room), nodes, nodes == room)


def with_rule(model: EventModel, **changes: Any) -> EventModel:
    return replace(model, network=replace(model.network, rule=replace(model.network.rule, **changes)))


def _affordable_nodes(network: GraphNetwork, ram: int | None, most: int) -> int:
    if ram is None and most <= 4 * TYPICAL_NODES:  # as the default preset sets it
        return most
    if ram is None:
        # A large picture or many steps can leave 256 kB too little room for a window like those of training.
        nodes = nodes_within(network, USUAL_RAM, most)
        return nodes if nodes >= TYPICAL_NODES else 2 * TYPICAL_NODES
    if nodes := nodes_within(network, ram, most):
        return nodes
    least, each = ram_for(network, 1), (ram_for(network, 1001) - ram_for(network, 1)) / 1000
    raise SpikewrightError(
        f"{ram:,} bytes of RAM are too few: this model's pixels and clusters take {least:,}, and each node of the "
        f"window about {each:.0f} more"
    )


def _start_of(recording: Path) -> np.ndarray:
    while recording.is_dir():
        inside = files_in(recording) or sorted(each for each in recording.iterdir() if each.is_dir())
        if not inside:
            raise SpikewrightError("it holds no event files")
        recording = inside[0]
    for events in read_chunks(recording, _TEST_EVENTS):
        return put_in_order(events)
    raise SpikewrightError("it holds no events")


def _moving_spots(stream: Stream) -> np.ndarray:
    """A bright and a dark spot cross the region in two and a half windows. They are dense enough for a noise filter."""
    rng, corner, size = np.random.default_rng(0), stream.region[:2], np.array(stream.region[2:])
    progress, polarity = np.sort(rng.random(_TEST_EVENTS)), rng.integers(0, 2, _TEST_EVENTS)
    centres = size * np.column_stack([0.2 + 0.5 * progress, 0.2 + 0.2 * progress + 0.3 * polarity])
    x, y = (corner + np.minimum(centres + rng.uniform(0, 5 / float(stream.scale), centres.shape), size - 1)).T
    return make_events(2.5 * stream.window * progress, x, y, polarity)


def _vectors(stream: Stream, events: np.ndarray) -> Vectors:
    chunks, predictions = np.array_split(events, min(_TEST_VECTORS, len(events))), []
    for chunk in chunks:
        stream.push(chunk)
        predictions.append(stream.predict())
    labels = [-1 if each.label is None else stream.model.class_names.index(each.label) for each in predictions]
    ends = np.cumsum([len(chunk) for chunk in chunks])
    return Vectors(events, ends, np.array(labels), np.stack([each.logits for each in predictions]))
