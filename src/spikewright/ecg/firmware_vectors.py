"""The raw signal with which an exported monitor checks itself, and what Python's monitor makes of it."""

from typing import NamedTuple

import numpy as np
import sleepecg

from spikewright.ecg.monitor import Monitor

_MISSING = -(2**15)
_COUNTS_A_MILLIVOLT = 200
_STORED_RATE = 360  # at most; a faster signal repeats each sample, which keeps the vector small enough for a board
# Seconds. The stretch has N, V and F beats.
_START, _LENGTH, _SILENCE, _GAP = 120, 36, (18, 24), (30, 30.5)


class Vector(NamedTuple):
    samples: np.ndarray
    repeats: int
    missing: int
    events: list[tuple[str, str, int, int, float]]  # type, code, start, end and confidence


def raw_vector(monitor: Monitor) -> Vector:
    """This uses up the monitor."""
    millivolts, source_rate = sleepecg.get_toy_ecg()
    repeats = int(np.ceil(monitor.fs / _STORED_RATE))
    seconds = np.arange(int(_LENGTH * monitor.fs / repeats)) * repeats / monitor.fs
    signal = np.interp((_START + seconds) * source_rate, np.arange(len(millivolts)), millivolts)
    is_silent = (seconds >= _SILENCE[0]) & (seconds < _SILENCE[1])
    signal[is_silent] = np.median(signal) + np.random.default_rng(0).normal(0, 0.01, is_silent.sum())
    signal = np.rint(_COUNTS_A_MILLIVOLT * signal)
    signal[(seconds >= _GAP[0]) & (seconds < _GAP[1])] = np.nan
    beats = monitor.push(signal.repeat(repeats)) + monitor.flush()
    events = [("BEAT", f"LABEL_{label}", sample, sample, confidence) for sample, label, confidence in beats]
    events += [("EPISODE", f"KIND_{kind}", start, end or 0, 0.0) for kind, start, end in monitor.episodes]
    events += [("UNREADABLE", f"REASON_{reason}", start, end, 0.0) for start, end, reason in monitor.unreadable]
    return Vector(np.nan_to_num(signal, nan=_MISSING).astype(int), repeats, _MISSING, events)
