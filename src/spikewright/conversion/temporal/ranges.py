"""What each channel does on typical samples, and from that the range that its levels should cover."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from spikewright.conversion.stages import PROBES, Relay, Stage, Stages
from spikewright.errors import SpikewrightError
from spikewright.network.batches import as_float32, batches
from spikewright.network.layers import Activation, Relu

_VALUES_A_CHANNEL = 384
_TAIL = 8  # samples, whose peaks show how quickly larger ones become rare
_CLIPPING_WEIGHT = 4  # A sample's peak has neighbours nearly as high, and their errors do not cancel.
_LEAST_DEVIATIONS = 2  # A channel that was seen to fire little may do more on other data.


@dataclass(frozen=True, eq=False)
class Profile:
    """Of one stage that sends spikes. Arrays have a column for each channel."""

    stage: Stage
    currents: np.ndarray  # a random choice, before the activation
    peaks: np.ndarray  # of each sample, from high to low: a ReLU's largest current, or else the largest magnitude
    extent: tuple[float, float]  # of all currents into an activation that takes a ladder

    @cached_property
    def values(self) -> np.ndarray:
        return self.stage.activated(self.currents)

    @property
    def peaked(self) -> np.ndarray:
        """What the peaks are taken of. A ReLU's current also shows how near a silent channel is to firing."""
        return self.currents if isinstance(self.stage.activation, Relu) else self.values

    @cached_property
    def bound(self) -> float:
        """The largest magnitude that the activation has. For one that is always zero, any range will do."""
        return min(float(np.abs(self.stage.activated(PROBES)).max()) or 1.0, self.cap)

    @property
    def cap(self) -> float:
        return (self.stage.activation.cap if isinstance(self.stage.activation, Relu) else None) or np.inf

    @cached_property
    def _tail(self) -> tuple[np.ndarray, ...]:
        """By channel: where the tail of peaks starts, its mean length, the least range, and its neurons that fire."""
        count = min(_TAIL, len(self.peaks) // 2)
        start = self.peaks[count].astype(float)
        length = self.peaks[: max(count, 1)].mean(axis=0, dtype=float) - start
        least = np.maximum(self.peaks[len(self.peaks) // 2], _LEAST_DEVIATIONS * self.peaked.std(axis=0, dtype=float))
        firing = np.maximum((self.values != 0).mean(axis=0), 1 / len(self.values)) * prod(self.stage.grid[1:])
        return start, length, least, firing

    def ranges(self, levels: np.ndarray | int) -> np.ndarray:
        """For each channel, the range at which clipping one more value costs as much as rounding all more coarsely.

        Peaks are taken to fall off exponentially, so a range can lie beyond the largest one seen.
        """
        (start, length, least, firing), count = self._tail, min(_TAIL, len(self.peaks) // 2)
        odds = 12 * _CLIPPING_WEIGHT * count / len(self.peaks) * levels**2 / firing
        odds = odds * length / np.maximum(np.maximum(self.peaks[0], least), 1e-30)
        found = np.maximum(start + length * np.log(np.maximum(odds, 1e-30)), least)
        found = np.where(odds > count, np.maximum(found, self.peaks[0]), found)
        typical = np.median(found[found > 0]) if (found > 0).any() else 1.0
        return np.minimum(np.where(found > 0, found, typical), self.bound)

    def units(self, levels: np.ndarray) -> np.ndarray:
        """What a level stands for, given each channel's levels. The layer's highest must not pass the cap."""
        return np.minimum(self.ranges(levels) / levels, self.cap / np.ceil(levels.max()))


def profile_stages(stages: Stages, x: np.ndarray) -> dict[str, Profile]:
    profiled = {each.name: each for each in stages.stages if isinstance(each.activation, Relu | Relay | Activation)}
    currents: dict[str, list[np.ndarray]] = {name: [] for name in profiled}
    peaks: dict[str, list[np.ndarray]] = {name: [] for name in profiled}
    rng, extents = np.random.default_rng(0), dict.fromkeys(profiled, (0.0, 0.0))
    for rows in batches(len(x), stages.largest_grid // 8 + 1, "Measuring the layers"):
        count = -(-_VALUES_A_CHANNEL * (rows.stop - rows.start) // len(x))
        for stage, current, y in stages.run(as_float32(x[rows])):
            if stage.name in profiled:
                sizes = current if isinstance(stage.activation, Relu) else np.abs(y)
                if isinstance(stage.activation, Activation):
                    extents[stage.name] = (
                        min(extents[stage.name][0], current.min()),
                        max(extents[stage.name][1], current.max()),
                    )
                peaks[stage.name].append(sizes.max(axis=(2, 3)))
                if not np.isfinite(peaks[stage.name][-1]).all():
                    raise SpikewrightError(f"layer {stage.name!r} overflows on the calibration data")
                shape = len(current), *current.shape[2:]
                picks = rng.choice(prod(shape), min(count, prod(shape)), replace=False)
                sample, row, column = np.unravel_index(picks, shape)
                currents[stage.name].append(current[sample, :, row, column])
    return {
        name: Profile(
            stage, np.concatenate(currents[name]), np.sort(np.concatenate(peaks[name]), axis=0)[::-1], extents[name]
        )
        for name, stage in profiled.items()
    }
