"""Classifying events as they come."""

import threading
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikewright.engine.events import neighbours, plan
from spikewright.engine.events import window as compiled
from spikewright.engine.jit import announcing_compilation
from spikewright.errors import SpikewrightError, require_count
from spikewright.evaluation.costs import Operations
from spikewright.events.arrays import EVENT, as_events
from spikewright.models.events import EventModel
from spikewright.models.loading import load_as
from spikewright.network.event_graph import LARGEST_SENSOR, LATEST_TIME, LONGEST_WINDOW, MOST_LATENESS

_EVENTS_A_CALL = 1 << 18  # Python handles Ctrl-C only between calls of compiled code.
_FLOAT32 = np.dtype(np.float32)
_TAKE, _ONLY_CHECK, _ACCEPTED = False, True, compiled.ACCEPTED


class Prediction(NamedTuple):
    """An empty window has no label, and logits of zero."""

    label: str | None
    logits: np.ndarray


@dataclass(frozen=True)
class StreamCounts:
    events: int  # all that were pushed
    outside: int  # of those, not in the region
    kept: int  # that became nodes
    in_window: int  # nodes as of the last prediction or kept event
    predictions: int


class Stream:
    """A spiking graph network on a sliding window of events.

    Predictions depend only on the events so far: not on how they were cut into chunks, nor on earlier
    predictions. Threads may share a stream: calls take turns, so a prediction sees a chunk whole or not at all.

    Args:
        model: A shipped model's name, a stored model's path, or a loaded one.
        window: How far back the network sees, in microseconds. By default, as in training.
        sensor: The camera's (width, height). By default, the area that the model was trained for.
        region: The part of the sensor to use, as (left, top, width, height); by default, all of it. Other
            events are counted in `counts.outside`. A region larger than the model's area is shrunk to fit,
            keeping its shape, and its events are thinned so that a pixel gets as many as before.
    """

    def __init__(
        self,
        model: str | Path | EventModel = "ncars",
        *,
        window: int | None = None,
        sensor: tuple[int, int] | None = None,
        region: tuple[int, int, int, int] | None = None,
    ) -> None:
        self.model = load_as(EventModel, model)
        rule = self.model.network.rule
        self.window = require_count("window (microseconds)", rule.window if window is None else window, LONGEST_WINDOW)
        self._is_sensor_given = sensor is not None or region is not None
        default = (rule.width, rule.height) if region is None else (LARGEST_SENSOR, LARGEST_SENSOR)
        self.sensor = _pixels("sensor (width, height)", default if sensor is None else sensor, (1, 1))
        self.region = _pixels("region (left, top, width, height)", region or (0, 0, *self.sensor), (0, 0, 1, 1))
        if np.any(np.add(self.region[:2], self.region[2:]) > self.sensor):
            raise SpikewrightError(f"the region {self.region} reaches past the sensor {self.sensor}")
        self.scale = min(Fraction(1), Fraction(rule.width, self.region[2]), Fraction(rule.height, self.region[3]))
        self.keep_every = rule.keep_every * round(self.scale**-2)
        self._weights, self._names = self.model.plan.weights, (*self.model.class_names, None)
        self._lock = threading.RLock()  # The compiled code runs without Python's own lock, and trusts the state.
        self.reset()
        with announcing_compilation("the event stream"):
            self.push(np.zeros(0, EVENT))
            self.predict()
        self._state[plan.PREDICTIONS] = 0

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return vars(self) | {"_state": self._state.copy(), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def reset(self) -> None:
        """Forget all events and counts, ready for another recording."""
        state = self.model.plan.fresh_state()
        state[plan.SENSOR_WIDTH : plan.DENOMINATOR + 1] = *self.sensor, *self.region, *self.scale.as_integer_ratio()
        rule = state[state[plan.RULE] :]
        rule[neighbours.WINDOW], rule[neighbours.KEEP_EVERY] = self.window, self.keep_every
        with self._lock:
            self._state = state

    def push(self, events: Any) -> None:
        """Take a structured array with fields t, x, y and p. If any event is refused, none is taken."""
        if not (type(events) is np.ndarray and events.dtype is EVENT and events.ndim == 1 and events.flags.carray):
            events = as_events(events)
        with self._lock:
            if len(events) > _EVENTS_A_CALL:
                self._check(events)
                for start in range(0, len(events), _EVENTS_A_CALL):
                    self.push(events[start : start + _EVENTS_A_CALL])
            elif (refused := compiled.push(self._state, self._weights, events, _TAKE)) != _ACCEPTED:
                raise SpikewrightError(self._fault(events, refused))

    def check(self, events: Any) -> None:
        """Raise what `push` would, without taking the events."""
        self._check(as_events(events))

    def _check(self, events: np.ndarray) -> None:
        with self._lock:
            if (refused := compiled.push(self._state, self._weights, events, _ONLY_CHECK)) != _ACCEPTED:
                raise SpikewrightError(self._fault(events, refused))

    def predict(self, now: int | None = None) -> Prediction:
        """The class of the window that ends at the latest event or, if that is later, at `now` (microseconds)."""
        logits = np.empty(len(self._names) - 1, _FLOAT32)
        with self._lock:
            if now is not None:
                now = require_count("now (microseconds)", now, LATEST_TIME, -LATEST_TIME)
                self._state[plan.NOW] = max(self._state[plan.NOW], now)
            label = self._names[compiled.predict(self._state, self._weights, logits)]
        return Prediction(label, logits)

    @property
    def counts(self) -> StreamCounts:
        with self._lock:
            state = self._state[: plan.PREDICTIONS + 1].tolist()
        kept, in_window = state[plan.NEXT_NODE] - 1, state[plan.NEXT_NODE] - state[plan.OLDEST]
        return StreamCounts(state[plan.SEEN], state[plan.OUTSIDE], kept, in_window, state[plan.PREDICTIONS])

    @property
    def operations(self) -> dict[str, Operations]:
        """All that the stream has done so far, by layer. "graph" is the search for neighbours, counted as adds."""
        layers = self.model.network.layers
        with self._lock:
            state = self._state
            rows = state[state[plan.LAYERS] :][: len(layers) * plan.LAYER_FIELDS].reshape(len(layers), -1)
            counted = [Operations(*row) for row in rows[:, plan.CHANGES :].tolist()]
            scalings = int(state[plan.PREDICTIONS] * state[plan.CLASSES])
            return {
                "graph": Operations(synops=int(state[plan.GRAPH_STEPS])),
                **{layer.name: each for layer, each in zip(layers, counted, strict=True)},
                "readout": Operations(synops=int(state[plan.READOUT_ADDS]), multiplies=scalings),
            }

    def _fault(self, events: np.ndarray, index: int) -> str:
        as_events(events[: index + 1])  # names a bad time or polarity
        t, x, y, _ = events[index].tolist()
        (width, height), name = self.sensor, f"the event at time {t}"
        if 0 <= x < width and 0 <= y < height:
            present = int(events["t"][:index].max(initial=self._state[plan.NOW]))
            return (
                f"{name} is out of order: it is {present - t} microseconds before the present, "
                f"and the limit is {MOST_LATENESS}. Sort the events, or call reset() between recordings."
            )
        if self._is_sensor_given or min(x, y) < 0:
            return f"{name} and ({x}, {y}) is off the {width}x{height} sensor"
        return (
            f"{name} and ({x}, {y}) is outside the {width}x{height} pixels that the model was trained for: "
            "give the sensor's size to shrink the picture, or a region to use a part of it"
        )


def _pixels(name: str, values: Any, least: tuple[int, ...]) -> tuple[int, ...]:
    if np.shape(values) != (len(least),):
        raise SpikewrightError(f"{name} must be {len(least)} numbers, not {values!r}")
    return tuple(
        require_count(f"each of {name}", value, LARGEST_SENSOR, low) for value, low in zip(values, least, strict=True)
    )
