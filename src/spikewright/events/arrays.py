"""The one array layout for events, and the way into it from others."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.event_graph import LATEST_TIME

EVENT = np.dtype([("t", np.int64), ("x", np.int16), ("y", np.int16), ("p", np.int8)], align=True)
"""Time in microseconds, the pixel from the top left, and polarity: 1 brighter, 0 darker."""
_FIELD_NAMES = [
    re.compile(rf"[\W_]*({forms})([\W_].*)?", re.IGNORECASE)
    for forms in ("t|ts|times?|time ?stamps?", "xs?", "ys?", "ps?|pol|polarity|polarities|on")
]


def make_events(t: Any, x: Any, y: Any, p: Any) -> np.ndarray:
    """From columns that are known to be in range."""
    events = np.zeros(len(t), EVENT)
    events["t"], events["x"], events["y"], events["p"] = t, x, y, p
    return events


def find_fields(names: Sequence[str]) -> list[int] | None:
    """Which of these name t, x, y and p, if all are there. A bare name goes before one with more to it."""
    found = [[index for index, name in enumerate(names) if form.fullmatch(name)] for form in _FIELD_NAMES]
    return [min(each, key=lambda index: len(names[index])) for each in found] if all(found) else None


def as_events(events: Any) -> np.ndarray:
    """Any structured array with fields t, x, y and p. Polarity may be boolean, 0 and 1, or -1 and 1."""
    names = getattr(getattr(events, "dtype", None), "names", None) or ()
    if (order := find_fields(names)) is None or np.ndim(events) > 1:
        raise SpikewrightError("events must be a one-dimensional structured array with the fields t, x, y and p")
    t, x, y, p = (np.atleast_1d(events[names[index]]) for index in order)
    return checked_events(t, x, y, p)


def checked_events(t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray, first: int = 0) -> np.ndarray:
    """`first` numbers the events for an error."""
    for name, column, low, high, meaning in (
        ("t", t, -LATEST_TIME, LATEST_TIME, "whole microseconds"),
        ("x", x, -(2**15), 2**15 - 1, "whole pixels"),
        ("y", y, -(2**15), 2**15 - 1, "whole pixels"),
        ("p", p, -1, 1, "boolean, 0 and 1, or -1 and 1"),
    ):
        if column.dtype.kind not in "biuf" or column.ndim != 1:
            raise SpikewrightError(f"{name} must be {meaning}, not {column.dtype}")
        if column.dtype.kind != "f" and low <= int(column.min(initial=0)) and int(column.max(initial=0)) <= high:
            continue
        with np.errstate(all="ignore"):
            numbers = column.astype(np.float64)
            valid = (numbers >= low) & (numbers <= high) & (numbers == np.floor(numbers))
        if not valid.all():
            raise SpikewrightError(
                f"{name} must be {meaning}, but event {first + valid.argmin()} has {column[valid.argmin()]}"
            )
    return make_events(t, x, y, p > 0)
