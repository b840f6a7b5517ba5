"""The parts of a spiking network: its coded input, and grids of neurons joined by kernels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel
from spikewright.network.storage.records import stored_as

WEIGHT_LIMIT = 2**15 - 1
POTENTIAL_LIMIT = 2**31 - 2
NEVER = POTENTIAL_LIMIT + 1
"""The threshold of a neuron that does not fire."""
LEVEL_SUM_LIMIT = 2**30
"""In a temporal code, a bound on a potential's distance from its lowest rung."""
LADDER_DIGITS = 21
"""In a temporal code, a threshold's mantissa times its rungs has at most these bits, so float32 divides exactly."""
INPUT_LIMIT = 2**15 - 1
INPUT_FRACTION_BITS = 12
"""The calibrated input range maps to 2**12, which leaves eight times that range before INPUT_LIMIT."""
INPUT_RANGE = 2**INPUT_FRACTION_BITS
INPUT_HEADROOM = (INPUT_LIMIT + 1) // INPUT_RANGE


@stored_as("usual-input", "lowest highest faintest")
@dataclass(frozen=True)
class UsualInput:
    """The coded values that a network was made for. `faintest` bounds a sample's largest magnitude from below."""

    lowest: int = -INPUT_RANGE
    highest: int = INPUT_RANGE
    faintest: int = 0


@stored_as("input-coding", "shape order offset gain usual")
@dataclass(frozen=True, eq=False)
class InputCoding:
    """cell = clip(round((x.flat[order] - offset) * gain), +-INPUT_LIMIT), in float64, ties to even."""

    shape: tuple[int, ...]
    order: np.ndarray  # a grid of indices into a flattened sample
    offset: np.ndarray  # a channel
    gain: np.ndarray  # a channel
    usual: UsualInput = UsualInput()

    def unclipped(self, x: np.ndarray) -> np.ndarray:
        """Samples as whole numbers on the input's grid, in float64."""
        cells = x.reshape(len(x), -1)[:, self.order]
        return np.rint((cells - self.offset[:, None, None]) * self.gain[:, None, None])

    def coded(self, x: np.ndarray) -> np.ndarray:
        return self.unclipped(x).clip(-INPUT_LIMIT, INPUT_LIMIT)


@stored_as("projection", "source kernel")
@dataclass(frozen=True, eq=False)
class Projection:
    source: str
    kernel: Kernel


def peak_sum(projections: tuple[Projection, ...], bias: np.ndarray, levels: Mapping[str, int] = {}) -> np.ndarray:
    """For each channel, a bound on the size of the bias plus the weighted input, whatever the input.

    A source sends at most its `levels` or, if it has none there, one spike.
    """
    peaks = {**levels, INPUT: INPUT_HEADROOM}
    weights = (np.abs(p.kernel.weight, dtype=float).sum(axis=(1, 2, 3)) * peaks.get(p.source, 1) for p in projections)
    return sum(weights, np.abs(bias, dtype=float).max(axis=(1, 2)))


@stored_as("population", "name projections bias threshold start unit is_max_pool lowest_level highest_level")
@dataclass(frozen=True, eq=False)
class Population:
    """A grid of neurons, which hear the spikes of earlier populations through their projections.

    Their drive is the bias plus the projections of the input, which are summed once and divided by INPUT_RANGE
    (halves round up). The rate code adds the drive in every step, and a temporal code once.

    A max pool has a projection for each place in its window, and passes on the largest of their values.
    """

    name: str
    projections: tuple[Projection, ...]
    bias: np.ndarray  # (channels, 1, 1), or a whole grid where the borders differ
    threshold: np.ndarray  # a channel
    start: np.ndarray  # a channel: the potential before the first step
    unit: np.ndarray  # a channel: the float activation that one level, or one spike a step, stands for
    is_max_pool: bool = False
    lowest_level: int = 0  # The two ends of what it can send in a temporal code.
    highest_level: int = 1

    @property
    def grid(self) -> Grid:
        return self.projections[0].kernel.grid

    @property
    def levels(self) -> int:
        """The largest magnitude that it sends."""
        return max(self.highest_level, -self.lowest_level)

    @property
    def rungs(self) -> int:
        """From its lowest level to its highest."""
        return self.highest_level - self.lowest_level

    @property
    def threshold_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each threshold as an odd mantissa and an exponent of two."""
        power = self.threshold & -self.threshold
        return self.threshold // power, np.bitwise_count(power - 1).astype(np.int32)

    @property
    def spike_inputs(self) -> tuple[Projection, ...]:
        return tuple(projection for projection in self.projections if projection.source != INPUT)

    @property
    def analogue_inputs(self) -> tuple[Projection, ...]:
        return tuple(projection for projection in self.projections if projection.source == INPUT)

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid as a vector, 1-D signal or image."""
        channels, height, width = self.grid
        return self.grid if height > 1 else (channels, width) if width > 1 else (channels,)
