"""Running a network such as `heartbeat-spikes` on an ECG's level crossings, as they come."""

from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.level_crossing import MOST_CROSSINGS, TICK_RATE, LevelCrossingEncoder
from spikewright.engine.result import softmax
from spikewright.errors import SpikewrightError
from spikewright.models.loading import load_as
from spikewright.models.sequence import SequenceNetwork

LEVEL_CROSSINGS = "level-crossings-120"
"""The `preprocessing` of such a network. It stands for the encoder's defaults and for the two numbers below."""
TICKS_A_STEP = 5
ANSWER_STEPS = 6
"""A beat's label is the largest output so many steps after the one that holds its R peak."""
STEP_RATE = TICK_RATE // TICKS_A_STEP
LINES = TICKS_A_STEP * 2 * MOST_CROSSINGS

_REMEMBERED_STEPS = 60 * STEP_RATE
_STEPS_A_RUN = 1 << 14
_SIGNED_COUNTS = np.arange(-MOST_CROSSINGS, MOST_CROSSINGS + 1)[:, None]
_LINES_OF_COUNT = np.hstack([sign * _SIGNED_COUNTS > np.arange(MOST_CROSSINGS) for sign in (1, -1)]).astype(np.uint8)


def spike_frames(crossings: np.ndarray) -> np.ndarray:
    """The network's input, as (steps, 120), for as many whole steps as these ticks fill.

    Each of a step's five ticks has 12 lines for crossings up, then 12 for those down. n crossings fire the first n.
    """
    whole = crossings[: len(crossings) - len(crossings) % TICKS_A_STEP]
    return _LINES_OF_COUNT.take(whole + MOST_CROSSINGS, axis=0).reshape(-1, LINES)


def answer_steps(encoder: LevelCrossingEncoder, peaks: np.ndarray) -> np.ndarray:
    """The steps whose outputs label the beats at these samples."""
    return encoder.ticks_of(peaks) // TICKS_A_STEP + ANSWER_STEPS


def closing_silence() -> np.ndarray:
    """Enough ticks with no crossing for a beat at a recording's last sample to be read."""
    return np.zeros((ANSWER_STEPS + 2) * TICKS_A_STEP, np.int8)


def listening_network(model: str | Path | SequenceNetwork) -> SequenceNetwork:
    network = load_as(SequenceNetwork, model)
    if (network.preprocessing, network.input_shape, network.class_names) != (LEVEL_CROSSINGS, (LINES,), CLASSES):
        raise SpikewrightError(
            "this network does not label beats from an ECG's level crossings; a recording needs one like "
            "`heartbeat-spikes`, trained with --architecture spikes"
        )
    return network


class SpikeListener:
    """Samples of one lead in, and the network's scores for beats whose times you know. `Monitor` also finds them.

    The network is never reset, and is not told where the beats are.
    """

    def __init__(self, fs: float, model: str | Path | SequenceNetwork = "heartbeat-spikes") -> None:
        self.model, self._encoder = listening_network(model), LevelCrossingEncoder(fs)
        self._live = self.model.start()
        self._waiting = np.zeros(0, np.int8)  # the ticks of a step that is not yet whole
        self._outputs = np.zeros((0, len(CLASSES)), np.float32)  # of the latest steps
        self._has_ended = False

    def push(self, samples: Any) -> None:
        """Take one sample or many. NaN marks a missing one."""
        if self._has_ended:  # Its silence would shift all later beats.
            raise SpikewrightError("flush() ended this recording; make a new SpikeListener for the next")
        self._hear(self._encoder.push(samples), self._outputs[-_REMEMBERED_STEPS:])

    def flush(self) -> None:
        """End the recording with enough silence that its last beats can be read."""
        self._has_ended = True
        self._hear(closing_silence(), self._outputs)

    def _hear(self, crossings: np.ndarray, earlier_outputs: np.ndarray) -> None:
        if not len(crossings):
            return
        ticks, size = np.concatenate([self._waiting, crossings]), _STEPS_A_RUN * TICKS_A_STEP
        whole = len(ticks) - len(ticks) % TICKS_A_STEP
        if whole:
            outputs = [self._live.run(spike_frames(ticks[start : start + size])) for start in range(0, whole, size)]
            self._outputs = np.concatenate([earlier_outputs, *outputs])
        self._waiting = ticks[whole:].copy()

    def logits(self, peaks: Any) -> np.ndarray:
        """A row of scores for N, S, V, F and Q for each R peak, given as a sample number from the first one pushed.

        A peak can be read 0.28 s after it, and as long as it lies in the last push or the minute before that.
        """
        peaks = np.atleast_1d(peaks)
        if peaks.dtype.kind not in "iuf" or not np.isfinite(peaks).all():
            raise SpikewrightError("the peaks must be sample numbers")
        rows = answer_steps(self._encoder, peaks) - (self._live.steps - len(self._outputs))
        for faults, why in (
            (rows >= len(self._outputs), "is not yet 0.28 s past: push more samples, or flush()"),
            ((rows < 0) | (peaks < 0), "is before the first sample, or over a minute before the last push"),
        ):
            if faults.any():
                raise SpikewrightError(f"the peak at sample {peaks[faults][0]} {why}")
        return self._outputs[rows]

    def labels(self, peaks: Any) -> tuple[np.ndarray, np.ndarray]:
        """As `logits`, but each beat's index into `CLASSES`, and the chance that the network gives that class."""
        logits = self.logits(peaks)
        return logits.argmax(1), softmax(logits).max(1)
