"""Data-based normalisation: the activation that each channel's highest firing rate is to stand for."""

from dataclasses import dataclass
from math import ceil
from numbers import Real

import numpy as np

from spikewright.conversion.stages import Stages
from spikewright.errors import SpikewrightError, require_choice
from spikewright.network.batches import as_float32, batches
from spikewright.network.layers import Relu

# A channel that calibration rarely excites may well go higher on other data.
_LEAST_SHARE_OF_LAYER = 1 / 32


@dataclass(frozen=True)
class Normalisation:
    """The `percentile` of the activations above zero (100 is the maximum), `per` "channel" or "layer"."""

    per: str
    percentile: float

    def __post_init__(self) -> None:
        require_choice("normalise", self.per, ("channel", "layer"))
        if not (isinstance(self.percentile, Real) and 50 <= float(self.percentile) <= 100):
            raise SpikewrightError(f"percentile must be from 50 to 100, not {self.percentile!r}")
        object.__setattr__(self, "percentile", float(self.percentile))  # A NumPy scalar is no JSON.


def normalisations_to_try(per: str | None, percentile: float | None) -> list[Normalisation]:
    """From the fewest steps to the least clipping, within what the user has fixed."""
    ladder = (("channel", 99.9), ("channel", 100.0), ("layer", 100.0))
    fixed = (
        Normalisation(rung[0] if per is None else per, rung[1] if percentile is None else percentile) for rung in ladder
    )
    return list(dict.fromkeys(fixed))


class _UpperTail:
    """The largest values of each row of a stream: all that an upper percentile needs."""

    def __init__(self, percentile: float, row_length: int) -> None:
        self._share = 1 - percentile / 100
        self._kept = ceil(self._share * row_length) + 1
        self._parts: list[np.ndarray] = []
        self._positives: np.ndarray | int = 0

    def add(self, rows: np.ndarray) -> None:
        self._positives = self._positives + np.count_nonzero(rows > 0, axis=1)
        self._parts.append(rows)
        if sum(part.shape[1] for part in self._parts) > 2 * self._kept:
            self._parts = [self._largest()]

    def _largest(self) -> np.ndarray:
        return np.sort(np.concatenate(self._parts, axis=1), axis=1)[:, : -self._kept - 1 : -1].copy()

    def percentiles(self) -> np.ndarray:
        largest = self._largest()
        ranks = (self._share * np.maximum(self._positives - 1, 0)).astype(int)
        return largest[np.arange(len(largest)), ranks].astype(np.float64)


def find_scales(stages: Stages, x: np.ndarray, normalisation: Normalisation) -> dict[str, np.ndarray]:
    """A positive scale for each channel of each ReLU stage."""
    tails: dict[str, _UpperTail] = {}
    for rows in batches(len(x), stages.largest_grid, "Calibrating"):
        for stage, y in stages.activations(as_float32(x[rows])):
            if not np.isfinite(y).all():
                raise SpikewrightError(f"layer {stage.name!r} overflows on the calibration data")
            if isinstance(stage.activation, Relu):
                by_row = y.swapaxes(0, 1).reshape(y.shape[1] if normalisation.per == "channel" else 1, -1)
                length = by_row.shape[1] // len(y) * len(x)
                tails.setdefault(stage.name, _UpperTail(normalisation.percentile, length)).add(by_row)
    return {
        stage.name: usable_scales(
            np.broadcast_to(tails[stage.name].percentiles(), len(stage.bias)), stage.activation.cap
        )
        for stage in stages.stages
        if isinstance(stage.activation, Relu)
    }


def usable_scales(found: np.ndarray, cap: float | None) -> np.ndarray:
    """Positive and finite also for channels that stayed silent, and no higher than the activation goes."""
    typical = np.median(found[found > 0]) if found.any() else 1.0
    return np.minimum(np.where(found > 0, np.maximum(found, typical * _LEAST_SHARE_OF_LAYER), typical), cap or np.inf)
