"""Integer forms of what only a temporal code can run: any activation as a ladder, and interpolation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spikewright.network.populations import LADDER_DIGITS, Ladder
from spikewright.network.resampling import Taps

TAP_SCALE = 64
"""The weights of an interpolation add up to this along each axis."""
_MOST_RUNGS = 1 << 14
_LARGEST_POTENTIAL = 1 << 22


@dataclass(frozen=True)
class Curve:
    """An activation, the currents between which it changes, and how finely it is to be followed."""

    function: Callable[[np.ndarray], np.ndarray]
    lowest: float
    highest: float
    step: float

    @staticmethod
    def of(function: Callable[[np.ndarray], np.ndarray], lowest: float, highest: float, tolerance: float) -> "Curve":
        """Without the ends at which it is flat to within `tolerance`."""
        currents = np.linspace(lowest, highest, 4 * _MOST_RUNGS)
        values = function(currents)
        first = max(int(np.argmax(np.abs(values - values[0]) > tolerance / 4)) - 1, 0)
        last = len(values) - max(int(np.argmax(np.abs(values[::-1] - values[-1]) > tolerance / 4)), 1)
        slope = np.abs(np.diff(values)).max() / (currents[1] - currents[0])
        span = currents[last] - currents[first]
        step = np.clip(tolerance / max(slope, 1e-30), span / (_MOST_RUNGS - 2), span / 16)
        return Curve(function, currents[first], currents[last], float(step))

    @property
    def reach(self) -> float:
        """A bound on the distance of a current within it from the lowest rung, and of that from zero."""
        return abs(self.lowest) + self.highest - self.lowest + 3 * self.step


def few_digits(wanted: np.ndarray, rungs: int, rounded: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Whole thresholds whose mantissas are as short as a layer with that many rungs needs them."""
    power = 2 ** np.ceil(np.log2(np.maximum(wanted / (2**LADDER_DIGITS // rungs), 1)))
    return np.maximum(rounded(wanted / power) * power, 1)


def ladder_of(curve: Curve, gain: np.ndarray) -> tuple[Ladder, np.ndarray, float]:
    """For sums with at most `gain` integers for one unit of current. Returns the ladder, the gain that it takes, and
    the activation that one unit of its potentials stands for."""
    step = max(curve.step, 1 / gain.min())
    rungs = np.arange(np.floor(curve.lowest / step), np.ceil(curve.highest / step) + 1)
    values = curve.function(rungs * step)
    unit, spacing = float(np.abs(values).max() or 1) / _LARGEST_POTENTIAL, few_digits(gain * step, len(rungs), np.floor)
    return (
        Ladder(spacing.astype(np.int32), int(rungs[0]), np.rint(values / unit).astype(np.int32)),
        spacing / step,
        unit,
    )


def whole_taps(taps: Taps) -> Taps:
    """Each position's weights keep their sum."""
    totals = np.rint(taps.weights.cumsum(axis=1) * TAP_SCALE)
    return Taps(taps.sources.astype(np.int32), np.diff(totals, prepend=0).astype(np.int32))
