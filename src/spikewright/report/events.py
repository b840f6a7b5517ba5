"""The figures and the page of a classified event recording."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from spikewright.engine.events.batch import build_graphs
from spikewright.events.classify import Verdict, View, describe, open_stream, verdicts
from spikewright.events.formats import open_events
from spikewright.events.stream import Stream
from spikewright.models.events import EventModel
from spikewright.report.charts import BLUE, VERMILION, add_legend, chart, lines, named
from spikewright.report.page import Page

_POINTS = 200  # of the confidence
_MOST_CLASSES = 5
_MOST_EVENTS, _MOST_NODES = 1 << 22, 3000


def event_picture(events: np.ndarray, sensor: tuple[int, int]) -> Figure:
    """Each pixel's brighter events less its darker ones."""
    figure, axes = chart("x (pixels)", "y (pixels)")
    places = events["y"].astype(np.int64) * sensor[0] + events["x"]
    net = np.bincount(places, 2.0 * events["p"] - 1, sensor[0] * sensor[1]).reshape(sensor[::-1])
    reach = np.percentile(np.abs(net[net != 0]), 95) if net.any() else 1
    colours = LinearSegmentedColormap.from_list("polarity", [BLUE, "white", VERMILION])
    figure.colorbar(axes.imshow(net, cmap=colours, vmin=-reach, vmax=reach), label="Brighter less darker (events)")
    return figure


def event_graph(events: np.ndarray, stream: Stream) -> Figure:
    """The first few thousand nodes that this stream makes of the events, and their edges."""
    (left, top, width, height), rule = stream.region, stream.model.network.rule
    x, y = events["x"].astype(np.int64) - left, events["y"].astype(np.int64) - top
    kept = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))[:: stream.keep_every][:_MOST_NODES]
    nodes, (numerator, denominator) = events[kept], stream.scale.as_integer_ratio()
    nodes["x"], nodes["y"] = (each[kept] * numerator // denominator for each in (x, y))
    nodes["t"] = np.maximum.accumulate(nodes["t"])
    # The builder samples again, so each node is given as often as it would skip.
    level = build_graphs([nodes.repeat(rule.keep_every)], rule, ()).levels[0]
    figure, axes = chart("x (the model's pixels)", "y (the model's pixels)")
    points = np.column_stack([level.x, level.y])
    ends = np.unique(np.hstack([points[level.edges.sources], points[level.edges.targets]]), axis=0)
    axes.add_collection(LineCollection(list(ends.reshape(-1, 2, 2)), colors="#999999", linewidths=0.3, rasterized=True))
    for polarity, name, colour, marker in ((1, "Brighter", VERMILION, "o"), (0, "Darker", BLUE, "s")):
        named(
            axes.plot(*points[nodes["p"] == polarity].T, marker, color=colour, markersize=1.3, rasterized=True)[0], name
        )
    named(axes.plot([], [], color="#999999")[0], "Edge")
    axes.set(xlim=(-1, float(width * stream.scale)), ylim=(float(height * stream.scale), -1), aspect="equal")
    add_legend(figure, axes)
    return figure


def _probabilities(timeline: Sequence[Verdict]) -> np.ndarray:
    logits = np.array([each.prediction.logits for each in timeline], float)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights[[each.prediction.label is None for each in timeline]] = np.nan
    return 100 * weights / weights.sum(axis=1, keepdims=True)


def confidence(timeline: Sequence[Verdict], class_names: Sequence[str]) -> Figure:
    """The softmax of the likeliest few classes. It has gaps where the window is empty."""
    shares, times = _probabilities(timeline), np.array([each.time or 0 for each in timeline])
    unit, name = (1e6, "s") if times[-1] > 5e6 else (1e3, "ms")
    shown = np.argsort(-np.nan_to_num(shares).sum(axis=0))[:_MOST_CLASSES]
    figure = lines(
        f"Time ({name})", "Confidence (%)", {class_names[each]: (times / unit, shares[:, each]) for each in shown}
    )
    figure.axes[0].set_ylim(-2, 102)
    figure.set_size_inches(9.6, 3)
    return figure


def events_page(path: Path, model: EventModel, view: View) -> str:
    found, (stream, blocks, every) = describe(open_events(path)), open_stream(model, view, path)
    timeline = list(verdicts(path, stream, blocks, max(round(found["duration_s"] * 1e6 / _POINTS), 1)))
    parts: list[np.ndarray] = []
    for block in open_events(path).blocks():
        parts.append(block[block["t"] < (parts or [block])[0]["t"][0] + stream.window])
        if len(parts[-1]) < len(block) or sum(map(len, parts)) > _MOST_EVENTS:
            break
    events, labels = np.concatenate(parts), [each.prediction.label for each in timeline]
    if every is None and labels[-1] is not None:
        verdict = f"Model-labelled as {labels[-1]}, with a confidence of {_probabilities(timeline)[-1].max():.0f}%."
    elif seen := [label for label in labels if label is not None]:
        label = max(dict.fromkeys(seen), key=seen.count)
        verdict = f"Model-labelled as {label} at {seen.count(label) / len(labels):.0%} of {len(labels)} moments."
    else:
        verdict = "No events lay in the window at the moments shown."
    facts = [("Events", f"{found['events']:,}"), ("Length", f"{found['duration_s']:,.3f} s")]
    facts += [("Sensor", f"{found['width']}x{found['height']}"), ("Window", f"{stream.window / 1000:g} ms")]
    page = Page(path.name, verdict + " The events are simulated." * found["simulated"], facts)
    page.section("Confidence over time", "Each point is the prediction for the window that ends there.")
    page.figure("The likeliest classes", confidence(timeline, model.class_names))
    page.section("The first window", f"The model keeps 1 event in {stream.keep_every}." * (stream.keep_every > 1))
    sensor = min(stream.sensor[0], found["width"]), min(stream.sensor[1], found["height"])
    events = events[(events["x"] < sensor[0]) & (events["y"] < sensor[1])]
    page.figure(f"{len(events):,} events", event_picture(events, sensor))
    page.figure(f"Their graph, up to {_MOST_NODES:,} nodes", event_graph(events, stream))
    return page.html()
