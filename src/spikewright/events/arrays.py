"""The one array layout for events, and the way into it from others."""

from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.event_graph import LATEST_TIME

EVENT = np.dtype([("t", np.int64), ("x", np.int16), ("y", np.int16), ("p", np.int8)], align=True)
"""Time in microseconds, the pixel as the source gave it, and polarity: 1 brighter, 0 darker."""


def make_events(t: Any, x: Any, y: Any, p: Any) -> np.ndarray:
    """From columns that are known to be in range."""
    events = np.zeros(len(t), EVENT)
    events["t"], events["x"], events["y"], events["p"] = t, x, y, p
    return events


def as_events(events: Any) -> np.ndarray:
    """Any structured array with fields t, x, y and p. Polarity may be boolean, 0 and 1, or -1 and 1."""
    fields = {name.lower(): name for name in getattr(getattr(events, "dtype", None), "names", None) or ()}
    if not {*"txyp"} <= fields.keys() or np.ndim(events) > 1:
        raise SpikewrightError("events must be a one-dimensional structured array with the fields t, x, y and p")
    t, x, y, p = (np.atleast_1d(events[fields[name]]) for name in "txyp")
    for name, column, low, high, meaning in (
        ("t", t, -LATEST_TIME, LATEST_TIME, "whole microseconds"),
        ("x", x, -(2**15), 2**15 - 1, "whole pixels"),
        ("y", y, -(2**15), 2**15 - 1, "whole pixels"),
        ("p", p, -1, 1, "boolean, 0 and 1, or -1 and 1"),
    ):
        if column.dtype.kind not in "biuf" or column.ndim != 1:
            raise SpikewrightError(f"{name} must be {meaning}, not {column.dtype}")
        numbers = column.astype(np.float64)
        valid = (numbers >= low) & (numbers <= high) & (numbers == np.floor(numbers))
        if not valid.all():
            raise SpikewrightError(f"{name} must be {meaning}, but event {valid.argmin()} has {column[valid.argmin()]}")
    return make_events(t, x, y, p > 0)
