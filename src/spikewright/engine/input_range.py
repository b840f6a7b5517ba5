"""Telling users when their input is not scaled as the calibration data was.

The compiled engines only flag a batch that holds an unusual sample. That is rare, so the closer look is in NumPy.
"""

import numpy as np

from spikewright.errors import warn
from spikewright.network.circuit import Circuit
from spikewright.network.populations import INPUT_HEADROOM, INPUT_LIMIT, INPUT_RANGE, InputCoding

_SLACK = INPUT_RANGE // 4  # New data goes a little further than the calibration data did.
FEWEST_FOR_A_TREND = 8  # samples


def unremarkable_range(coding: InputCoding) -> tuple[int, ...]:
    """The lowest and highest coded value that need no closer look, and the limits on a sample's peak."""
    usual, limit = coding.usual, INPUT_LIMIT - 1
    return (
        max(usual.lowest - _SLACK, -limit),
        min(usual.highest + _SLACK, limit),
        usual.faintest,
        usual.quiet,
        usual.loud,
    )


def count_unusual(circuit: Circuit, x: np.ndarray) -> np.ndarray:
    """How many samples are clipped, far beyond the usual range, beyond it at all, faint, quiet and loud."""
    return np.count_nonzero(np.any([_unusual(coding, x) for coding in circuit.inputs.values()], axis=0), axis=1)


def _unusual(coding: InputCoding, x: np.ndarray) -> tuple[np.ndarray, ...]:
    cells = coding.unclipped(x).reshape(len(x), -1)
    low, high = cells.min(axis=1), cells.max(axis=1)
    peak, excess = np.maximum(high, -low), np.maximum(high - coding.usual.highest, coding.usual.lowest - low)
    faint, quiet = ((peak > 0) & (peak < least) for least in (coding.usual.faintest, coding.usual.quiet))
    return peak > INPUT_LIMIT, excess > INPUT_RANGE, excess > _SLACK, faint, quiet, peak > coding.usual.loud


def warn_of_unusual(counts: np.ndarray, samples: int) -> None:
    """A few outliers are normal. It takes a large share of the samples to suggest another scale."""
    clipped, far, beyond, faint, quiet, loud = counts.tolist()
    question = "is the input scaled like the calibration data (0 to 1 against 0 to 255, other units, normalisation)?"
    if clipped:
        fault = (
            f"{clipped} of {samples} samples lie more than {INPUT_HEADROOM} times outside the calibrated input range"
        )
        warn(f"{fault} and were clipped; {question}")
    elif 4 * far > samples or (2 * beyond > samples >= FEWEST_FOR_A_TREND):
        warn(
            f"{beyond} of {samples} samples go well beyond the calibrated input range, so neurons saturate; {question}"
        )
    elif 2 * faint > samples:
        warn(
            f"{faint} of {samples} samples are far smaller than any calibration sample, so few neurons fire; {question}"
        )
    elif samples >= FEWEST_FOR_A_TREND and 3 * max(quiet, loud) > 2 * samples:
        side = "smaller" if quiet > loud else "larger"
        warn(f"{max(quiet, loud)} of {samples} samples are much {side} than most calibration samples; {question}")
