"""Labelling the beats of a raw ECG as it comes."""

import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.live.frontend import MONITOR_FEATURES, Found, FrontEnd, Span
from spikewright.errors import SpikewrightError
from spikewright.models.loading import load_as
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_numbers


class Beat(NamedTuple):
    sample: int  # of its peak, counted from the first sample pushed
    label: str  # N, S, V, F or Q


class Monitor:
    """Samples of one lead in, labelled beats out. Research software: this is no medical device.

    A beat comes out once the next one has been found, from 1 to at most 2 seconds after its peak. Beats and
    labels do not depend on how the samples are cut into chunks. Several threads may share a monitor: each `push` is
    taken whole, one after the other.

    Args:
        fs: The sampling rate, from 100 to 8,000 Hz.
        model: A model trained with the inter-patient protocol: a shipped name, a path, or a loaded one.

    Attributes:
        unreadable: The spans that have ended so far, in order. They have no beats. The caller may empty the list.
    """

    def __init__(self, fs: float, model: str | Path | SpikingNetwork = "heartbeat") -> None:
        self._front = FrontEnd(fs)
        self.fs, self.model = self._front.fs, load_as(SpikingNetwork, model)
        if self.model.preprocessing != MONITOR_FEATURES:
            raise SpikewrightError(
                "this model takes beats that are already cut out; a recording needs one like `heartbeat`, "
                "trained with --protocol inter-patient"
            )
        self._engine = self.model.compiled  # Any compiling happens now, not in the middle of live data.
        self.unreadable: list[Span] = []
        self._has_ended = False
        self.lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @property
    def sample_count(self) -> int:
        return self._front.sample_count

    def push(self, millivolts: Any) -> list[Beat]:
        """Take one sample or many, and return the beats that are settled. NaN marks a missing sample."""
        samples = as_numbers([millivolts] if np.isscalar(millivolts) else millivolts, "ECG")
        if samples.size != max(samples.shape) and samples.size:
            raise SpikewrightError(f"the ECG has shape {samples.shape}, but the monitor takes one lead")
        samples, size = samples.reshape(-1), self._front.samples_a_call
        beats = []
        with self.lock:
            if self._has_ended:
                raise SpikewrightError("flush() ended this recording; make a new Monitor for the next")
            for start in range(0, len(samples), size):
                beats += self._labelled(self._front.take(samples[start : start + size]))
        return beats

    def flush(self) -> list[Beat]:
        """End the recording, and return the beats that were waiting for what came after them."""
        with self.lock:
            has_ended, self._has_ended = self._has_ended, True
            return [] if has_ended else self._labelled(self._front.take(np.zeros(0), is_last=True))

    def _labelled(self, found: Found) -> list[Beat]:
        self.unreadable += found.spans
        if len(found.samples) == 0:
            return []
        labels = self._engine.run(found.features, 1).labels.tolist()
        return [Beat(sample, CLASSES[label]) for sample, label in zip(found.samples.tolist(), labels, strict=True)]
