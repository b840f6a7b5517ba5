"""Finding objects: a model's network run over a whole view, at full size and halved."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from spikewright.engine.events import boxes, plan
from spikewright.engine.events import entry_points as compiled
from spikewright.engine.events.halving import fresh_sums, halve
from spikewright.models.events import EventModel

LEAST_SCORE = 0.5
_MOST_HALVINGS = 2
_SIZE_MARGINS = 0.6, 1.6  # A box may be this much smaller or larger than the training objects.


class Detection(NamedTuple):
    """An object that `Stream.detect` found.

    Attributes:
        label: The name of its class.
        score: The probability that both the label and the box are right, from 0 to 1.
        box: Its (left, top, width, height), in the sensor's pixels.
    """

    label: str
    score: float
    box: tuple[int, int, int, int]


@dataclass(eq=False)
class _Halved:
    """A stream on a view of half the size of the one before."""

    sums: np.ndarray
    state: np.ndarray

    @property
    def region(self) -> tuple[int, ...]:
        return 0, 0, *self.sums.shape[::-1]


class Finder:
    """Reads boxes from a stream's `state`, and keeps the smaller views in which large objects are of the trained size.

    Args:
        region: The part of the sensor that `state` sees.
        scale: Its pixels for each of the sensor's.
        window: In microseconds.
    """

    def __init__(
        self, model: EventModel, state: np.ndarray, region: tuple[int, ...], scale: float, window: int
    ) -> None:
        detector = model.network.detector
        assert detector is not None
        self._model, self._state, self._region = model, state, region
        self._head, self._cell = boxes.Head.of(detector, model.timesteps), prod(model.network.pool_sizes) / scale
        self._sizes = np.multiply((detector.smallest, detector.largest), _SIZE_MARGINS) / scale
        self._logits = np.empty(model.class_count, np.float32)
        self._halved: list[_Halved] = []
        width, height = region[2:]
        while len(self._halved) < _MOST_HALVINGS and scale == 1 and not model.fits(width, height):
            sums = fresh_sums(width, height)
            height, width = sums.shape
            self._halved.append(_Halved(sums, model.plan_for(window, (width, height)).fresh_state(window)))

    @property
    def states(self) -> list[np.ndarray]:
        return [self._state, *(each.state for each in self._halved)]

    def push(self, events: np.ndarray) -> None:
        """Hand the smaller views the events that the stream has just taken."""
        region = self._region
        for view in self._halved:
            events, region = halve(events, view.sums, region, view.state[plan.NOW]), view.region
            compiled.push(view.state, self._model.plan.weights, events, compiled.TAKE)
            view.state[plan.NOW] = self._state[plan.NOW]

    def proposals(self, least_score: float) -> np.ndarray:
        """The rows of `boxes`, in the region's pixels."""
        found = []
        for halvings, state in enumerate(self.states):
            compiled.predict(state, self._model.plan.weights, self._logits)
            rows = boxes.propose(state, self._head, self._cell * 2**halvings, least_score)
            if len(rows):
                sizes = (rows[:, boxes.RIGHT : boxes.QUALITY] - rows[:, : boxes.RIGHT]).max(axis=1) / 2**halvings
                rows = rows[(sizes >= self._sizes[0]) & (sizes <= self._sizes[1])]
            found.append(rows)
        return np.concatenate(found)

    def detections(self, least_score: float) -> list[Detection]:
        rows, (left, top, width, height) = boxes.best_of_overlapping(self.proposals(least_score)), self._region
        sides = np.rint(rows[:, : boxes.QUALITY].clip(0, (width, height) * 2)).astype(int).tolist()
        return [
            Detection(self._model.class_names[int(label)], score, (left + x, top + y, right - x, bottom - y))
            for (x, y, right, bottom), (score, label) in zip(sides, rows[:, boxes.SCORE :].tolist(), strict=True)
            if right > x and bottom > y
        ]
