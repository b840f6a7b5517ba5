"""Integer forms of what only a temporal code can run: any activation as a ladder, and interpolation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spikewright.network.populations import LADDER_REACH, THRESHOLD_DIGITS, Ladder, ladder_middle, ladder_rung
from spikewright.network.resampling import Taps

_TAP_SCALE = 64  # what the weights of an interpolation add up to along each axis
_LARGEST_POTENTIAL = 1 << 27
_LEAST_MULTIPLIER = 4  # so that rounding it up costs the weights little of their range


@dataclass(frozen=True)
class Curve:
    """An activation, the currents between which it is to be followed, and the binary digits of them that count."""

    function: Callable[[np.ndarray], np.ndarray]
    lowest: float
    highest: float
    digits: int


def few_digits(wanted: np.ndarray, rungs: int, rounded: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Whole thresholds whose mantissas are as short as a layer with that many rungs needs them."""
    power = 2 ** np.ceil(np.log2(np.maximum(wanted / (2**THRESHOLD_DIGITS // rungs), 1)))
    return np.maximum(rounded(wanted / power) * power, 1)


def ladder_of(curve: Curve, gain: np.ndarray) -> tuple[Ladder, np.ndarray, float]:
    """For sums with at most `gain` integers for one unit of current. Returns the ladder, the gain that it takes, and
    the activation that one unit of its potentials stands for."""
    step = max(-curve.lowest, curve.highest) / (LADDER_REACH // 2)  # the shared unit, as a current
    below, above = ladder_rung(
        (np.array([-curve.lowest, curve.highest]) / step).astype(np.int64), curve.digits
    ).tolist()
    values = curve.function(ladder_middle(np.arange(-below, above + 1), curve.digits) * step)
    unit = float(np.abs(values).max() or 1) / _LARGEST_POTENTIAL
    potentials = np.rint(values / unit).astype(np.int32)
    changes = np.flatnonzero(np.diff(potentials))  # Flat ends need no rungs.
    first, last = (int(changes[0]), int(changes[-1]) + 1) if len(changes) else (0, 0)
    shift = np.clip(np.ceil(np.log2(_LEAST_MULTIPLIER * gain * step)), 0, 30)
    multiplier = np.clip(np.ceil(2**shift / (gain * step)), 1, LADDER_REACH - 1)
    scaling = shift.astype(np.int32), multiplier.astype(np.int32)
    return (
        Ladder(*scaling, curve.digits, first - below, potentials[first : last + 1]),
        2**shift / (multiplier * step),
        unit,
    )


def whole_taps(taps: Taps) -> tuple[Taps, float]:
    """And what their weights were multiplied by. Each position's weights keep their sum."""
    gain = 1 / taps.weights.max() if np.ptp(taps.weights) == 0 else _TAP_SCALE  # Those of a mean are all one.
    totals = np.rint(taps.weights.cumsum(axis=1) * gain)
    return Taps(taps.sources.astype(np.int32), np.diff(totals, prepend=0).astype(np.int32)), gain
