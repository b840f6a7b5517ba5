"""From samples to candidate beats, windows and faults, before any network."""

from fractions import Fraction
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from spikewright.ecg.live.clock import period
from spikewright.ecg.live.pipeline import LARGEST_SAMPLE, STEP, advance, resampling_filters
from spikewright.ecg.live.quality import CLIPPED_SECONDS
from spikewright.ecg.live.state import (
    CANDIDATE,
    ENDLESS,
    FEATURE_GROUPS,
    FEATURES,
    FINDING,
    FIRST_INTERVAL,
    FRACTION_BITS,
    NEVER,
    ODD_WINDOW,
    RATE,
    STATE,
    STRIDE,
    WINDOW_FEATURES,
)
from spikewright.engine.jit import announcing_compilation, entry
from spikewright.errors import SpikewrightError
from spikewright.network.batches import as_numbers

LOWEST_RATE, HIGHEST_RATE = 100, 8000
_HIGHEST_FILTERED_RATE = 1030  # Faster samples are summed in groups first, which keeps the filters short.
SECONDS_A_CALL = 600
_MOST_BEATS_A_SECOND, _MOST_WAITING = 6, 32
_PREFIX = "monitor:"
WINDOW_INPUT = f"{_PREFIX}window"
"""The `preprocessing` of a model that takes a window's features."""
_RENAMED = {"monitor-154": f"{_PREFIX}wave+difference+timing"}  # as version 0.1 stored it


def beat_input(*groups: str) -> str:
    """The `preprocessing` of a model that takes these groups of a beat's features."""
    return _PREFIX + "+".join(groups)


def feature_columns(preprocessing: str | None) -> np.ndarray | None:
    """Which of a beat's features a model takes, or None if it takes something else."""
    name = _RENAMED.get(preprocessing or "", preprocessing or "")
    groups = name.removeprefix(_PREFIX).split("+")
    if not (name.startswith(_PREFIX) and set(groups) <= set(FEATURE_GROUPS)):
        return None
    owners = np.repeat(list(FEATURE_GROUPS), list(FEATURE_GROUPS.values()))
    return np.concatenate([np.flatnonzero(owners == group) for group in groups])


def checked_rate(fs: float) -> float:
    # Clocks are a little off, so a rate worked out from timestamps may just miss the range.
    if not (isinstance(fs, int | float | np.number) and 0.99 * LOWEST_RATE <= float(fs) <= 1.03 * HIGHEST_RATE):
        raise SpikewrightError(f"the sampling rate must be from {LOWEST_RATE} to {HIGHEST_RATE:,} Hz, not {fs!r}")
    return float(fs)


def one_lead(samples: Any) -> np.ndarray:
    """One sample or many, as a vector."""
    samples = as_numbers([samples] if np.isscalar(samples) else samples, "ECG")
    if samples.size != max(samples.shape) and samples.size:
        raise SpikewrightError(f"the ECG has shape {samples.shape}, but the monitor takes one lead")
    return samples.reshape(-1)


class Found(NamedTuple):
    findings: np.ndarray  # of FINDING
    features: np.ndarray  # a row for each candidate
    windows: np.ndarray  # a row for each odd window

    @property
    def candidate_seconds(self) -> np.ndarray:
        return (self.findings["end"] + self.findings["peak"])[self.findings["kind"] == CANDIDATE] / RATE

    @property
    def is_irregular(self) -> np.ndarray:
        """Which candidates the fibrillation network must see."""
        return self.findings["is_irregular"][self.findings["kind"] == CANDIDATE]

    @property
    def window_seconds(self) -> np.ndarray:
        """Where each odd window ends."""
        return self.findings["end"][self.findings["kind"] == ODD_WINDOW] / RATE


@entry
def _centre(samples: np.ndarray, origin: float, centred: np.ndarray) -> float:
    """Write the samples less `origin` as float32. While that is NaN, the first one not missing becomes it."""
    for index in range(len(samples) if np.isnan(origin) else 0):
        if abs(samples[index]) < LARGEST_SAMPLE:
            origin = samples[index]
            break
    for index in range(len(samples)):
        centred[index] = samples[index] - origin
    return origin


class FrontEnd:
    def __init__(self, fs: float) -> None:
        self.fs: float = checked_rate(fs)
        self.sample_count: int = 0
        self.samples_a_call: int = int(SECONDS_A_CALL * self.fs)
        group = ceil(self.fs / _HIGHEST_FILTERED_RATE)
        self._origin, (samples, period_ticks) = np.nan, period(self.fs)
        step = Fraction(samples, period_ticks * group)  # from one tick to the next, in sums of a group
        self.filters, reach, span = resampling_filters(self.fs / group, step.denominator)
        self.state = state = np.zeros(1, STATE)
        state["fs"], state["period_samples"], state["period_ticks"] = self.fs, samples, period_ticks
        state["group"], state["end_tick"], state["stride"] = group, ENDLESS, STRIDE
        state["usual_interval"] = FIRST_INTERVAL
        state["shortest_clipping"] = ceil(max(CLIPPED_SECONDS * self.fs, 3))
        # Rounded up, so that a tick that falls on a sample is never put before it.
        state["raw_step"] = ceil(step * 2**FRACTION_BITS)
        state["raw_span"], state["raw_count"] = span, span - 1 - reach  # of zeros before the first sample
        for name in ("fault_start", "fault_end", "earlier_fault_end", "blind_end", "last_busy"):
            state[name] = NEVER
        beats, ticks = SECONDS_A_CALL * _MOST_BEATS_A_SECOND + _MOST_WAITING, (SECONDS_A_CALL + 2) * RATE
        self._out = Found(
            np.zeros(beats + ticks // STEP + ticks // STRIDE, FINDING),
            np.empty((beats, FEATURES), np.float32),
            np.empty((ticks // STEP, WINDOW_FEATURES), np.float32),
        )
        with announcing_compilation("the ECG monitor"):
            self.take(np.zeros(0))

    def take(self, samples: Any, is_last: bool = False) -> Found | None:
        """At most `samples_a_call` samples. What it returns is overwritten by the next call."""
        assert len(samples) <= self.samples_a_call
        out, samples = self._out, np.asarray(samples, np.float64)
        samples = samples if samples.flags.carray else samples.copy()  # One kind of array needs one compilation.
        centred = np.empty(len(samples), np.float32)
        self._origin = _centre(samples, self._origin, centred)
        findings, beats, windows = advance(self.state, self.filters, centred, is_last, *out)
        self.sample_count += len(samples)
        return Found(out.findings[:findings], out.features[:beats], out.windows[:windows]) if findings else None


def find_all(signal: np.ndarray, fs: float) -> Found:
    """For a whole recording at once."""
    front, parts = FrontEnd(fs), []
    for start in range(0, len(signal) + 1, front.samples_a_call):
        end = start + front.samples_a_call
        found = front.take(signal[start:end], is_last=end > len(signal))
        parts.append([each.copy() for each in found or (each[:0] for each in front._out)])
    return Found(*map(np.concatenate, zip(*parts, strict=True)))
