"""Labels for a file: one for a clip, a timeline for a long recording."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spikewright.engine.graph.model import EventNetwork
from spikewright.errors import SpikewrightError, naming
from spikewright.events.formats import Sensor, read_with_sensor
from spikewright.events.stream import Prediction, Stream

_LONGEST_CLIP = 1.25  # in windows


@dataclass(frozen=True)
class Verdict:
    time: int | None  # microseconds since the first event; None for a whole clip
    prediction: Prediction


def extent(events: np.ndarray) -> Sensor:
    return int(events["x"].max(initial=0)) + 1, int(events["y"].max(initial=0)) + 1


def classify_file(
    path: Path,
    model: EventNetwork,
    *,
    sensor: Sensor | None = None,
    region: tuple[int, int, int, int] | None = None,
    window: int | None = None,
    every: int | None = None,
) -> tuple[Stream, Iterator[Verdict]]:
    """The sensor is the one given, or the one that the file states, or as large as its events reach."""
    events, stated = read_with_sensor(path)
    with naming(path):
        if len(events) == 0:
            raise SpikewrightError("it holds no events")
        sensor = sensor or stated or (None if region else extent(events))
        trained, duration = model.network.rule.window, int(events["t"].max() - events["t"][0])
        is_clip = every is None and window is None and duration < _LONGEST_CLIP * trained
        stream = Stream(model, window=max(trained, duration + 1) if is_clip else window, sensor=sensor, region=region)
        stream.check(events)
    if is_clip:
        stream.push(events)
        return stream, iter([Verdict(None, stream.predict())])
    return stream, _timeline(stream, events, every or stream.window)


def _timeline(stream: Stream, events: np.ndarray, every: int) -> Iterator[Verdict]:
    """A verdict every `every` microseconds and at the last event. A silence gets only its first empty one."""
    times = np.maximum.accumulate(events["t"])
    start, end, taken = int(times[0]), int(times[-1]), 0
    now = start
    while taken < len(events):
        now = min(now + every, end)
        due = int(np.searchsorted(times, now, "right"))
        stream.push(events[taken:due])
        verdict, taken = Verdict(now - start, stream.predict(now)), due
        yield verdict
        if verdict.prediction.label is None and taken < len(events):
            now += (int(times[taken]) - now - 1) // every * every
