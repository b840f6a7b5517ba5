"""The figures and the page of a classified event recording."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from spikewright.engine.events.batch import build_graphs
from spikewright.events.classify import Verdict, View, describe, open_stream, verdicts
from spikewright.events.finder import Detection
from spikewright.events.formats import open_events
from spikewright.events.stream import Stream
from spikewright.models.events import EventModel, probabilities
from spikewright.report.charts import BLUE, VERMILION, add_legend, chart, lines, named
from spikewright.report.page import Page

_POINTS = 200  # of the confidence
_MOST_CLASSES = 5
_NONE = "none of these"
_MOST_EVENTS, _MOST_NODES = 1 << 22, 3000


def event_picture(events: np.ndarray, sensor: tuple[int, int], found: Sequence[Detection] = ()) -> Figure:
    """Each pixel's brighter events less its darker ones, and a box around each object found."""
    figure, axes = chart("x (pixels)", "y (pixels)")
    places = events["y"].astype(np.int64) * sensor[0] + events["x"]
    net = np.bincount(places, 2.0 * events["p"] - 1, sensor[0] * sensor[1]).reshape(sensor[::-1])
    reach = np.percentile(np.abs(net[net != 0]), 95) if net.any() else 1
    colours = LinearSegmentedColormap.from_list("polarity", [BLUE, "white", VERMILION])
    figure.colorbar(axes.imshow(net, cmap=colours, vmin=-reach, vmax=reach), label="Brighter less darker (events)")
    for label, score, (left, top, width, height) in found:
        axes.add_patch(Rectangle((left - 0.5, top - 0.5), width, height, fill=False, color="black", linewidth=1.2))
        tag = {"facecolor": "white", "alpha": 0.8, "pad": 1, "linewidth": 0}
        axes.text(left + 1, top + 1, f"{label} {score:.0%}", va="top", size=8, bbox=tag, parse_math=False)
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
    rule = replace(rule, width=width, height=height) if stream.is_scene else rule
    graphs = build_graphs([nodes.repeat(rule.keep_every)], rule, ())
    level, is_brighter = graphs.levels[0], graphs.features[:, -1] > 0
    figure, axes = chart("x (the model's pixels)", "y (the model's pixels)")
    points = np.column_stack([level.x, level.y])
    ends = np.unique(np.hstack([points[level.edges.sources], points[level.edges.targets]]), axis=0)
    axes.add_collection(LineCollection(list(ends.reshape(-1, 2, 2)), colors="#999999", linewidths=0.3, rasterized=True))
    for polarity, name, colour, marker in ((1, "Brighter", VERMILION, "o"), (0, "Darker", BLUE, "s")):
        named(
            axes.plot(*points[is_brighter == polarity].T, marker, color=colour, markersize=1.3, rasterized=True)[0],
            name,
        )
    named(axes.plot([], [], color="#999999")[0], "Edge")
    axes.set(xlim=(-1, float(width * stream.scale)), ylim=(float(height * stream.scale), -1), aspect="equal")
    add_legend(figure, axes)
    return figure


def confidence(timeline: Sequence[Verdict], class_names: Sequence[str], stream: Stream | None = None) -> Figure:
    """The probabilities of the likeliest few classes. It has gaps where the window has no nodes.

    With the `stream` that made the predictions, they are its own: those of a scene, and of "none of these".
    """
    logits, class_names = np.array([each.prediction.logits for each in timeline]), (*class_names, _NONE)
    shares = 100 * (stream.probabilities(logits) if stream else probabilities(logits, rejects=False))
    times = np.array([each.time or 0 for each in timeline])
    shares[~logits.any(axis=1)] = np.nan
    unit, name = (1e6, "s") if times[-1] > 5e6 else (1e3, "ms")
    shown = np.argsort(-np.nan_to_num(shares).sum(axis=0))[:_MOST_CLASSES]
    figure = lines(
        f"Time ({name})", "Confidence (%)", {class_names[each]: (times / unit, shares[:, each]) for each in shown}
    )
    figure.axes[0].set_ylim(-2, 102)
    figure.set_size_inches(9.6, 3)
    return figure


def _events_until(path: Path, end: int, window: int) -> np.ndarray:
    """Those of the window that ends `end` microseconds after the first event."""
    parts: list[np.ndarray] = []
    start = None
    for block in open_events(path).blocks():
        start = int(block["t"][0]) if start is None else start
        times = block["t"] - start
        parts.append(block[(times > end - window) & (times <= end)])
        if times[-1] > end or sum(map(len, parts)) > _MOST_EVENTS:
            break
    return np.concatenate(parts)


def _summary(timeline: Sequence[Verdict], is_clip: bool) -> str:
    seen = [each.prediction.label or _NONE for each in timeline if each.confidence is not None]
    if is_clip and timeline[-1].confidence is not None:
        return f"Model-labelled as {seen[-1]}, with a confidence of {timeline[-1].confidence:.0%}."
    if not seen:
        return "No events lay in the window at the moments shown."
    label = max(dict.fromkeys(seen), key=seen.count)
    return f"Model-labelled as {label} at {seen.count(label) / len(seen):.0%} of {len(seen)} moments with events."


def events_page(path: Path, model: EventModel, view: View) -> str:
    found, (stream, blocks, every) = describe(open_events(path)), open_stream(model, view, path)
    timeline = list(verdicts(path, stream, blocks, max(round(found["duration_s"] * 1e6 / _POINTS), 1)))
    # The pictures show a clip whole. Of a long recording they show the window with the best box, or else the first.
    boxed = [each for each in (timeline if every else timeline[-1:]) if each.detections]
    best = max(boxed, key=lambda each: (each.detections or [])[0].score, default=None)
    end, boxes = (best.time or 0, best.detections or []) if best else (stream.window - 1, [])
    events, verdict = _events_until(path, end, stream.window), _summary(timeline, is_clip=every is None)
    facts = [("Events", f"{found['events']:,}"), ("Length", f"{found['duration_s']:,.3f} s")]
    width, height = view.sensor or (found["width"], found["height"])
    facts += [("Sensor", f"{width}x{height}"), ("Window", f"{stream.window / 1000:g} ms")]
    page = Page(path.name, verdict + " The events are simulated." * found["simulated"], facts)
    page.section("Confidence over time", "Each point is the prediction for the window that ends there.")
    page.figure("The likeliest classes", confidence(timeline, model.class_names, stream))
    title = f"Objects found at {end / 1e6:,.3f} s" if boxes else "The first window"
    page.section(title, f"The model keeps 1 event in {stream.keep_every}." * (stream.keep_every > 1))
    sensor = min(stream.sensor[0], found["width"]), min(stream.sensor[1], found["height"])
    events = events[(events["x"] < sensor[0]) & (events["y"] < sensor[1])]
    page.figure(f"{len(events):,} events", event_picture(events, sensor, boxes))
    if boxes:
        rows = [(each.label, f"{each.score:.0%}", *map(str, each.box)) for each in boxes]
        page.table("Boxes, in pixels", ("Label", "Score", "Left", "Top", "Width", "Height"), rows)
    page.figure(f"Their graph, up to {_MOST_NODES:,} nodes", event_graph(events, stream))
    return page.html()
