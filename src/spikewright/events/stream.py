"""Classifying events, and finding objects in them, as they come."""

import threading
from copy import deepcopy
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikewright.engine.events import entry_points as compiled
from spikewright.engine.events import neighbours, plan
from spikewright.engine.jit import announcing_compilation
from spikewright.errors import SpikewrightError, require_count
from spikewright.evaluation.costs import Operations
from spikewright.events.arrays import EVENT, as_events
from spikewright.events.finder import LEAST_SCORE, Detection, Finder
from spikewright.models.events import EventModel, probabilities
from spikewright.models.loading import load_as
from spikewright.network.event_graph import LARGEST_SENSOR, LATEST_TIME, LONGEST_WINDOW, MOST_LATENESS

_EVENTS_A_CALL = 1 << 18  # Python handles Ctrl-C only between calls of compiled code.
_FLOAT32 = np.dtype(np.float32)
# With a prediction after every event, even looking these up takes a noticeable time.
_ARRAY, _new_array, _new_tuple = np.ndarray, np.empty, tuple.__new__
_TAKE, _ONLY_CHECK, _ACCEPTED = compiled.TAKE, compiled.ONLY_CHECK, compiled.ACCEPTED
_FAINT_SCORE, _UNFOUND_SCORE = 0.1, 1e-4  # the least that a scene's logits heed, and that of a class with no box


class Prediction(NamedTuple):
    """What `Stream.predict` returns.

    Attributes:
        label: The name of the class. It is None for an empty window, and for "none of these" unless the model has a
            background class.
        logits: A score for each class, as float32 of shape (classes,). They are zero if the window has no nodes.
    """

    label: str | None
    logits: np.ndarray


@dataclass(frozen=True)
class StreamCounts:
    """What a stream has seen since it was made or reset.

    Attributes:
        events: All the events that were pushed.
        outside: Those that lay outside the region.
        kept: Those that became nodes.
        in_window: The nodes in the window, as of the last prediction or kept event.
        predictions: The predictions that were made.
    """

    events: int
    outside: int
    kept: int
    in_window: int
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
            events are counted in `counts.outside`.
        finds: Whether a region well beyond the model's area is a scene, in which `predict` looks for objects.
            Otherwise, or if the model has no detector, the region is shrunk to fit, keeping its shape, and its events
            are thinned so that a pixel gets as many as before.
    """

    def __init__(
        self,
        model: str | Path | EventModel = "ncars",
        *,
        window: int | None = None,
        sensor: tuple[int, int] | None = None,
        region: tuple[int, int, int, int] | None = None,
        finds: bool = True,
    ) -> None:
        self.model = load_as(EventModel, model)
        rule = self.model.network.rule
        self.window = require_count("window (microseconds)", rule.window if window is None else window, LONGEST_WINDOW)
        self._is_sensor_given = sensor is not None or region is not None
        default = (rule.width, rule.height) if region is None else (LARGEST_SENSOR, LARGEST_SENSOR)
        self.sensor = _pixels("sensor (width, height)", default if sensor is None else sensor, (1, 1))
        view = (0, 0, *self.sensor) if region is None else region
        self.region = _pixels("region (left, top, width, height)", view, (0, 0, 1, 1))
        if np.any(np.add(self.region[:2], self.region[2:]) > self.sensor):
            raise SpikewrightError(f"the region {self.region} reaches past the sensor {self.sensor}")
        width, height = self.region[2:]
        self.is_scene = finds and self.model.network.detector is not None and not self.model.fits(width, height)
        shrinking = min(Fraction(1), Fraction(rule.width, width), Fraction(rule.height, height))
        self.scale = Fraction(1) if self.is_scene else shrinking
        # A class may lie in where things are, which no box can tell. A view near the trained size is also seen whole.
        knows_places = self.model.network.readout.table.shape[:2] != (1, 1)
        self._whole = None
        if self.is_scene and knows_places and 2 * shrinking >= 1:
            self._whole = Stream(self.model, window=window, sensor=sensor, region=region, finds=False)
        self.keep_every = rule.keep_every * round(self.scale**-2)
        self._weights, self._names = self.model.plan.weights, (*self.model.class_names, None)
        self._class_count = self.model.class_count
        self._lock = threading.RLock()  # The compiled code runs without Python's own lock, and trusts the state.
        self.reset()
        with announcing_compilation("the event stream"):
            self._push, self._predict = compiled.direct_calls(EVENT)
            self.push(np.zeros(0, EVENT))
            self.predict()
        for state in self._states:
            state[plan.PREDICTIONS] = 0

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            changing = {name: vars(self)[name] for name in ("_state", "_finder", "_whole")}
            return (
                vars(self)
                | deepcopy(changing, {id(self.model): self.model})
                | dict.fromkeys(("_lock", "_push", "_predict"))
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())
        self._push, self._predict = compiled.direct_calls(EVENT)

    def reset(self) -> None:
        """Forget all events and counts, ready for another recording."""
        area = (self.region[2], self.region[3]) if self.is_scene else None
        state = self.model.plan_for(self.window, area).fresh_state(self.window)
        state[plan.SENSOR_WIDTH : plan.DENOMINATOR + 1] = *self.sensor, *self.region, *self.scale.as_integer_ratio()
        state[state[plan.RULE] + neighbours.KEEP_EVERY] = self.keep_every
        with self._lock:
            self._state, self._finder = state, None
            if self.model.network.detector:
                self._finder = Finder(self.model, state, self.region, float(self.scale), self.window)
            if self._whole:
                self._whole.reset()

    def push(self, events: Any) -> None:
        """Take the next events. If any of them is refused, none is taken.

        Args:
            events: A structured array with the fields t (microseconds), x and y (pixels from the top left), and p (1
                for brighter).
        """
        if not (type(events) is _ARRAY and events.dtype is EVENT and events.ndim == 1 and events.flags.carray):
            events = as_events(events)
        with self._lock:
            if len(events) > _EVENTS_A_CALL:
                self._check(events)
                for start in range(0, len(events), _EVENTS_A_CALL):
                    self.push(events[start : start + _EVENTS_A_CALL])
            elif (refused := self._push(self._state, self._weights, events, _TAKE)) != _ACCEPTED:
                raise SpikewrightError(self._fault(events, refused))
            elif self.is_scene:
                self._detector().push(events)
                if self._whole:
                    self._whole.push(events)

    def check(self, events: Any) -> None:
        """Raise what `push` would, without taking the events."""
        self._check(as_events(events))

    def _check(self, events: np.ndarray) -> None:
        with self._lock:
            if (refused := self._push(self._state, self._weights, events, _ONLY_CHECK)) != _ACCEPTED:
                raise SpikewrightError(self._fault(events, refused))

    def predict(self, now: int | None = None) -> Prediction:
        """The class of the window that ends at the latest event or, if that is later, at `now` (microseconds).

        In a scene, that is the class of the best object found.
        """
        logits = _new_array(self._class_count, _FLOAT32)
        with self._lock:
            if now is not None:
                self._advance(now)
            if self.is_scene:
                return self._predict_scene()
            label = self._names[self._predict(self._state, self._weights, logits)]
        return _new_tuple(Prediction, (label, logits))

    def detect(self, now: int | None = None, *, least_score: float = LEAST_SCORE) -> list[Detection]:
        """The objects in the same window as `predict` sees, best first."""
        if not 0 < least_score <= 1:
            raise SpikewrightError(f"least_score must be above 0 and at most 1, not {least_score}")
        with self._lock:
            finder = self._detector()
            if now is not None:
                self._advance(now)
            return finder.detections(least_score)

    def confidence(self, prediction: Prediction) -> float:
        """The probability of a prediction's label, from its logits. It is 1 where there were no nodes to judge."""
        if not prediction.logits.any():
            return 1.0
        return float(self.probabilities(prediction.logits)[self._names.index(prediction.label)])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Of each class along the last axis, and then of "none of these" if that is not a class.

        A scene may hold objects of several classes, so there each has its best box's score, and "none of these" has
        what the best of all leaves.
        """
        readout = self.model.network.readout
        if not self.is_scene:
            return probabilities(logits, readout.rejects)
        scores, none = 1 / (1 + np.exp(-np.asarray(logits, float))), self._names.index(self.model.background)
        scores = scores if readout.rejects else np.delete(scores, none, axis=-1)
        return np.insert(scores, none, 1 - scores.max(axis=-1), axis=-1)

    @property
    def is_empty(self) -> bool:
        """Whether the window holds no event of the region, not even noise."""
        with self._lock:
            return int(self._state[plan.LAST_EVENT]) + self.window <= int(self._state[plan.NOW])

    def _advance(self, now: int) -> None:
        now = require_count("now (microseconds)", now, LATEST_TIME, -LATEST_TIME)
        for state in self._states:
            state[plan.NOW] = max(state[plan.NOW], now)

    def _detector(self) -> Finder:
        if self._finder is None:
            raise SpikewrightError(
                "this model cannot find objects, as it is of the paper's preset or from an earlier release: "
                "train it again with the default preset"
            )
        return self._finder

    @property
    def _states(self) -> list[np.ndarray]:
        """Those of every view, the full-sized one first."""
        return (self._finder.states if self._finder else [self._state]) + (self._whole._states if self._whole else [])

    def _predict_scene(self) -> Prediction:
        """A class's logit is the log odds of its best box, or of the whole view. That of "none of these" is zero."""
        found, scores = self._detector().detections(_FAINT_SCORE), np.full(self.model.class_count, _UNFOUND_SCORE)
        if self.is_empty:
            return Prediction(None, np.zeros(len(scores), _FLOAT32))
        for each in reversed(found):
            scores[self._names.index(each.label)] = each.score
        label = found[0].label if scores.max() >= LEAST_SCORE else self.model.background
        if self._whole and (whole := self._whole.predict()).label not in (None, self.model.background):
            shares = self._whole.probabilities(whole.logits)[: len(scores)]
            if shares.max() > scores.max():
                label, scores = whole.label, np.maximum(scores, shares)
        scores = np.minimum(scores, 1 - _UNFOUND_SCORE)
        logits = np.log(scores / (1 - scores)).astype(_FLOAT32)
        if self.model.background is not None:
            logits[self._names.index(self.model.background)] = 0
        return Prediction(label, logits)

    @property
    def counts(self) -> StreamCounts:
        """The numbers of events, nodes and predictions so far."""
        with self._lock:
            state = self._state[: plan.PREDICTIONS + 1].tolist()
        kept, in_window = state[plan.NEXT_NODE] - 1, state[plan.NEXT_NODE] - state[plan.OLDEST]
        return StreamCounts(state[plan.SEEN], state[plan.OUTSIDE], kept, in_window, state[plan.PREDICTIONS])

    @property
    def operations(self) -> dict[str, Operations]:
        """All that the stream has done so far, by layer. "graph" is the search for neighbours, counted as adds."""
        layers = self.model.network.layers
        with self._lock:
            # Every view has the same header and layers, so their counts add up field by field.
            start, states = plan.LAYERS, self._states
            state = np.sum([each[: start + len(layers) * plan.LAYER_FIELDS] for each in states], axis=0)
            rows = state[start:].reshape(len(layers), -1)
            counted = [Operations(*row) for row in rows[:, plan.CHANGES :].tolist()]
            scalings = int(state[plan.PREDICTIONS]) * self.model.class_count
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
            "give the sensor's size to use the whole picture, or a region to use a part of it"
        )


def _pixels(name: str, values: Any, least: tuple[int, ...]) -> tuple[int, ...]:
    if np.shape(values) != (len(least),):
        raise SpikewrightError(f"{name} must be {len(least)} numbers, not {values!r}")
    return tuple(
        require_count(f"each of {name}", value, LARGEST_SENSOR, low) for value, low in zip(values, least, strict=True)
    )
