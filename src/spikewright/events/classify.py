"""What a file holds, and its labels: one for a clip, a timeline for a long recording."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from spikewright.errors import SpikewrightError, naming, warn
from spikewright.events.finder import Detection
from spikewright.events.formats import EventFile, Sensor, open_events
from spikewright.events.simulate import is_simulated
from spikewright.events.stream import Prediction, Stream
from spikewright.events.widening import WideningStream
from spikewright.models.events import EventModel
from spikewright.runtime.progress import progress

_LONGEST_CLIP = 1.25  # in windows
_MOST_IN_A_CLIP = 1 << 23


@dataclass(frozen=True)
class Verdict:
    """A prediction with its time, as one entry of a timeline.

    Attributes:
        time: The microseconds since the first event, or None for a whole clip.
        prediction: The label and the logits.
        confidence: The probability of the label, or None for an empty window.
        detections: The objects that were found, or None if the view is not a scene.
    """

    time: int | None
    prediction: Prediction
    confidence: float | None = None
    detections: list[Detection] | None = None

    @staticmethod
    def of(stream: Stream, time: int | None, now: int | None = None) -> "Verdict":
        prediction = stream.predict(now)
        confidence = None if stream.is_empty else stream.confidence(prediction)
        return Verdict(time, prediction, confidence, stream.detect() if stream.is_scene else None)


@dataclass(frozen=True)
class View:
    """`Stream`'s options, and the microseconds between a timeline's labels."""

    sensor: Sensor | None = None
    region: tuple[int, int, int, int] | None = None
    window: int | None = None
    every: int | None = None


def describe(file: EventFile) -> dict[str, Any]:
    """A sensor that the file does not state is as large as its events reach."""
    count, first, last, reach = 0, 2**63, -(2**63), [0, 0]
    for block in progress(file.blocks(), f"Reading {file.path.name}"):
        count, first, last = count + len(block), min(first, int(block["t"].min())), max(last, int(block["t"].max()))
        reach = (
            reach
            if file.sensor
            else [max(side, int(block[axis].max()) + 1) for side, axis in zip(reach, "xy", strict=True)]
        )
    (width, height), seconds = file.sensor or reach, max(last - first, 0) / 1e6
    return (
        {"path": str(file.path), "format": file.format, "width": width, "height": height}
        | {"sensor_stated": file.sensor is not None, "events": count, "duration_s": seconds}
        | {"events_per_s": count / seconds if seconds else None, "simulated": is_simulated(file.path)}
    )


def classify_file(model: EventModel, view: View, source: Path | EventFile) -> Iterator[Verdict | str]:
    """Verdicts as they come, and remarks on what was done to the picture."""
    stream, blocks, every = open_stream(model, view, source)
    scale = Fraction(1)
    for verdict in verdicts(source if isinstance(source, Path) else source.path, stream, blocks, every):
        if stream.scale != scale:  # A live picture of no stated size may widen.
            scale = stream.scale
            yield (
                f"{stream.region[2]}x{stream.region[3]} pixels are shrunk by {float(1 / scale):.2f} "
                f"to fit the model, keeping 1 event in {stream.keep_every}"
            )
        yield verdict
    if stream.counts.outside:
        yield f"{stream.counts.outside:,} of {stream.counts.events:,} events lay outside the region"


def classify_whole(model: EventModel, view: View, path: Path) -> list[Verdict | str]:
    return list(classify_file(model, view, path))


def open_for(model: EventModel, path: Path) -> EventFile:
    """Warns if the model may have learned this file's format the other way up."""
    file = open_events(path)
    if model.predates_turned_aedat2 and file.format == "AEDAT 2.0":
        warn(
            "the model was stored by Spikewright 0.1.0, which read AEDAT 2.0 files upside down. "
            "If it was trained on such files, its labels are wrong until you train it again"
        )
    return file


def open_stream(
    model: EventModel, view: View, source: Path | EventFile
) -> tuple[Stream, Iterator[np.ndarray], int | None]:
    """A stream for the file, its events, and the time between verdicts unless it is a clip.

    The sensor is the one given, or the one that the file states, or as large as its events reach.
    """
    file, trained = open_for(model, source) if isinstance(source, Path) else source, model.network.rule.window
    path = file.path
    blocks, held, is_clip = file.blocks(), [], view.every is None and view.window is None
    for block in blocks:  # Only as far as it takes to tell a clip from a long recording.
        held.append(block)
        duration = int(block["t"].max()) - int(held[0]["t"][0])
        if not is_clip or duration >= _LONGEST_CLIP * trained or sum(map(len, held)) > _MOST_IN_A_CLIP:
            is_clip = False
            break
    with naming(path):
        if not held:
            raise SpikewrightError("it holds no events")
        sensor = view.sensor or file.sensor
        is_inferred = sensor is None and view.region is None
        if is_inferred and (is_clip or not file.is_live):
            found = describe(EventFile(path, file.format, None, lambda *_: iter(held)) if is_clip else file)
            sensor = found["width"], found["height"]
        window = max(trained, duration + 1) if is_clip else view.window
        make = partial(Stream, model, window=window, region=view.region)
        stream = cast(Stream, WideningStream(make)) if is_inferred and sensor is None else make(sensor=sensor)
    blocks = chain(held, blocks)
    return (
        stream,
        blocks if file.is_live else iter(progress(blocks, f"Classifying {path.name}")),
        None if is_clip else view.every or stream.window,
    )


def verdicts(path: Path, stream: Stream, blocks: Iterator[np.ndarray], every: int | None) -> Iterator[Verdict]:
    """One every `every` microseconds and at the last event. A silence gets only its first empty one."""
    start = due = None
    with naming(path):
        for block in blocks:
            stream.check(block)
            times, taken = np.maximum.accumulate(block["t"]), 0
            if start is None or due is None:
                start, due, latest = int(times[0]), int(times[0]) + (every or 2**62), int(times[0])
            while times[-1] > due and every:
                end = int(np.searchsorted(times, due, "right"))
                stream.push(block[taken:end])
                verdict, taken = Verdict.of(stream, due - start, due), end
                yield verdict
                due += every + ((int(times[end]) - due - 1) // every * every if verdict.confidence is None else 0)
            stream.push(block[taken:])
            latest = max(latest, int(times[-1]))
    yield Verdict.of(stream, latest - (start or 0) if every else None)
