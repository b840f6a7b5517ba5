"""A stream for a live camera whose size nobody has stated."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.stream import Stream
from spikewright.network.event_graph import LARGEST_SENSOR

_KEPT_WINDOWS = 2  # The nodes of one window have edges from the one before.
_MOST_KEPT = 1 << 22


class WideningStream:
    """Stands for a `Stream` whose sensor is as large as the events so far reach.

    When they reach further, the next question makes a new stream with `make(sensor=...)` and replays the latest
    events to it. Waiting for the question keeps the answers independent of the chunks.
    """

    def __init__(self, make: Callable[..., Stream]) -> None:
        self._make, self._reach = make, (1, 1)
        self._stream = make(sensor=self._reach)
        self._recent: deque[np.ndarray] = deque()
        self._count = 0

    def check(self, events: np.ndarray) -> None:
        """Of the coordinates only. Events out of order are refused when they reach the stream."""
        for axis in "xy":
            if len(unfit := events[(events[axis] < 0) | (events[axis] >= LARGEST_SENSOR)]):
                t, x, y, _ = unfit[0].tolist()
                raise SpikewrightError(
                    f"the event at time {t} and ({x}, {y}) is off any sensor of up to {LARGEST_SENSOR:,} pixels a side"
                )

    def push(self, events: np.ndarray) -> None:
        if len(events) == 0:
            return
        width, height = self._reach
        self._reach = max(width, int(events["x"].max()) + 1), max(height, int(events["y"].max()) + 1)
        if self._reach == self._stream.sensor:
            self._stream.push(events)
        self._recent.append(events.copy())
        self._count += len(events)
        while self._recent[0]["t"][-1] < self._earliest() or self._count - len(self._recent[0]) >= _MOST_KEPT:
            self._count -= len(self._recent.popleft())

    def _earliest(self) -> int:
        return int(self._recent[-1]["t"][-1]) - _KEPT_WINDOWS * self._stream.window

    def __getattr__(self, name: str) -> Any:
        if self._stream.sensor != self._reach:
            self._stream = self._make(sensor=self._reach)
            events = np.concatenate(self._recent)[-_MOST_KEPT:]
            self._stream.push(events[np.argmax(events["t"] >= self._earliest()) :])
        return getattr(self._stream, name)
