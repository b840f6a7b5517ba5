"""From samples to beats and unreadable spans, before any classifier."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spikewright.ecg.live.pipeline import advance, resampling_filters
from spikewright.ecg.live.state import FEATURES, RATE, REASONS, STATE
from spikewright.engine.jit import announcing_compilation
from spikewright.errors import SpikewrightError

LOWEST_RATE, HIGHEST_RATE = 100, 8000
MONITOR_FEATURES = "monitor-154"
"""The name under which a stored model says that it takes this front end's features."""
_HIGHEST_FILTERED_RATE = 1030  # Faster samples are averaged in groups first, which keeps the filters short.
_SECONDS_A_CALL = 600
_MOST_A_SECOND, _MOST_WAITING = 6, 32  # beats


class Span(NamedTuple):
    """Samples from `start` up to `end` that cannot be read, for a "gap", "flat" line, "clipping" or "noise"."""

    start: int
    end: int
    reason: str


@dataclass(frozen=True, eq=False)
class Found:
    samples: np.ndarray  # of the beats' peaks
    features: np.ndarray
    spans: list[Span]


class FrontEnd:
    def __init__(self, fs: float) -> None:
        # Clocks are a little off, so a rate worked out from timestamps may just miss the range.
        if not (isinstance(fs, int | float | np.number) and 0.99 * LOWEST_RATE <= float(fs) <= 1.03 * HIGHEST_RATE):
            raise SpikewrightError(f"the sampling rate must be from {LOWEST_RATE} to {HIGHEST_RATE:,} Hz, not {fs!r}")
        self.fs: float = float(fs)
        self.sample_count: int = 0
        self.samples_a_call: int = int(_SECONDS_A_CALL * self.fs)
        group = int(np.ceil(self.fs / _HIGHEST_FILTERED_RATE))
        self._filters, self._state = resampling_filters(self.fs / group), np.zeros(1, STATE)
        self._state["fs"], self._state["group"], self._state["usual_interval"] = self.fs, group, 0.8
        room = _SECONDS_A_CALL * _MOST_A_SECOND + _MOST_WAITING
        self._out: tuple[np.ndarray, ...] = (
            np.empty(room),
            np.empty((room, FEATURES), np.float32),
            np.empty((room, 3), np.int64),
        )
        with announcing_compilation("the ECG monitor"):
            self.take(np.zeros(0))

    def take(self, samples: Any, is_last: bool = False) -> Found:
        """At most `samples_a_call` samples."""
        assert len(samples) <= self.samples_a_call
        beats, spans = advance(self._state, self._filters, np.array(samples, np.float64), is_last, *self._out)
        self.sample_count += len(samples)
        if not (beats or spans):
            return _NOTHING
        peaks, scale = self._out[0][:beats], self.fs / RATE
        bounds = np.minimum(np.rint(self._out[2][:spans, :2] * scale).astype(int), self.sample_count).tolist()
        reasons = (REASONS[reason] for reason in self._out[2][:spans, 2])
        return Found(
            np.clip(np.rint(peaks * scale).astype(np.int64), 0, self.sample_count - 1),
            self._out[1][:beats].copy(),
            [Span(start, end, reason) for (start, end), reason in zip(bounds, reasons, strict=True) if start < end],
        )


_NOTHING = Found(np.zeros(0, np.int64), np.zeros((0, FEATURES), np.float32), [])


def find_beats(signal: np.ndarray, fs: float) -> Found:
    """For a whole recording at once."""
    front = FrontEnd(fs)
    parts = [
        front.take(signal[start : start + front.samples_a_call])
        for start in range(0, len(signal), front.samples_a_call)
    ]
    parts.append(front.take(signal[:0], is_last=True))
    samples, features = (
        np.concatenate([part.samples for part in parts]),
        np.concatenate([part.features for part in parts]),
    )
    return Found(samples, features, [span for part in parts for span in part.spans])
