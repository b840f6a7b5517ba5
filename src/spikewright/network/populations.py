"""The parts of a spiking network: its coded input, and grids of neurons joined by kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel, as_shape
from spikewright.network.resampling import Resampling
from spikewright.network.storage.records import stored_as

WEIGHT_LIMIT = 2**15 - 1
POTENTIAL_LIMIT = 2**31 - 2
NEVER = POTENTIAL_LIMIT + 1
"""The threshold of a neuron that does not fire."""
LEVEL_SUM_LIMIT = 2**30
"""In a temporal code, a bound on a potential's distance from its lowest rung."""
LADDER_REACH = 2**24 - 1  # float32 holds every whole number up to here
THRESHOLD_DIGITS = 21
"""In a temporal code, a threshold's mantissa times its rungs has at most these bits, so float32 divides exactly."""
INPUT_LIMIT = 2**15 - 1
INPUT_FRACTION_BITS = 12
"""The calibrated input range maps to 2**12, which leaves eight times that range before INPUT_LIMIT."""
INPUT_RANGE = 2**INPUT_FRACTION_BITS
INPUT_HEADROOM = (INPUT_LIMIT + 1) // INPUT_RANGE


@stored_as("usual-input", "lowest highest faintest quiet loud")
@dataclass(frozen=True)
class UsualInput:
    """The coded values that a network was made for. A sample's peak is its largest magnitude."""

    lowest: int = -INPUT_RANGE
    highest: int = INPUT_RANGE
    faintest: int = 0  # No sample should peak below this, unless it is all zero.
    quiet: int = 0  # Most samples should peak between these two.
    loud: int = INPUT_LIMIT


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


def input_name(number: int) -> str:
    """The source that stands for each of a network's inputs, counted from zero."""
    return f"<{INPUT} {number + 1}>" if number else INPUT


def is_input(name: str) -> bool:
    return name == INPUT or name.startswith(f"<{INPUT} ")


@stored_as("projection", "source kernel resampling")
@dataclass(frozen=True, eq=False)
class Projection:
    """The kernel over the source, which a `resampling` first moves to other positions."""

    source: str
    kernel: Kernel
    resampling: Resampling | None = None

    @property
    def is_analogue(self) -> bool:
        """Whether it multiplies the network's input. Otherwise it carries spikes."""
        return is_input(self.source)

    @property
    def interpolates(self) -> bool:
        return self.resampling is not None and not self.resampling.only_copies

    def seen_grid(self, source: Grid) -> Grid:
        """The grid under the kernel."""
        return (source[0], *self.resampling.size) if self.resampling else source

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.kernel.apply(self.resampling.apply(x) if self.resampling else x)

    def apply_transposed(self, y: np.ndarray, source: Grid) -> np.ndarray:
        """The gradient of the source, from the gradient `y` of the output."""
        x = self.kernel.apply_transposed(y, self.seen_grid(source)[1:])
        return self.resampling.apply_transposed(x, source[1:]) if self.resampling else x

    def fan_out(self, source: Grid) -> np.ndarray:
        """How many non-zero weights leave each cell of the source."""
        counts = self.kernel.fan_out(self.seen_grid(source))
        return self.resampling.fan_out(counts, source[1:]) if self.resampling else counts


def gathers(projections: tuple[Projection, ...], is_product: bool) -> bool:
    """Whether each neuron of such a layer takes the levels of its own channel as they are: its kernels are ones."""
    return is_product or projections[0].interpolates


def peak_sum(projections: tuple[Projection, ...], bias: np.ndarray, levels: Mapping[str, int] = {}) -> np.ndarray:
    """For each channel, a bound on the size of the bias plus the weighted input, whatever the input.

    A source sends at most its `levels` or, if it has none there, one spike.
    """
    total = np.abs(bias, dtype=float).max(axis=(1, 2))
    for each in projections:
        peak = INPUT_HEADROOM if each.is_analogue else levels.get(each.source, 1)
        gain = each.resampling.largest_gain if each.resampling else 1
        total = total + np.abs(each.kernel.weight, dtype=float).sum(axis=(1, 2, 3)) * (peak * gain)
    return total


def threshold_parts(threshold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each threshold as an odd mantissa and an exponent of two."""
    power = threshold & -threshold
    return threshold // power, np.bitwise_count(power - 1).astype(np.int32)


@stored_as("ladder", "shift multiplier digits first potentials")
@dataclass(frozen=True, eq=False)
class Ladder:
    """Any activation, for neurons that know their whole sum before they send: the sum's rung picks the potential.

    Rungs are spaced as floating-point numbers are, so that one table suits channels of very unlike sizes.
    With the population's threshold after it, that is a ladder of thresholds on the sum for each channel.
    """

    shift: np.ndarray  # a channel: with the multiplier, it brings a sum to the unit that all channels share
    multiplier: np.ndarray
    digits: int  # There are 2**digits rungs to each doubling.
    first: int  # the rung of the first potential. Sums beyond either end take that end's.
    potentials: np.ndarray

    def rungs(self, sums: np.ndarray) -> np.ndarray:
        size = (np.abs(sums).astype(np.int64) >> self.shift[:, None, None]) * self.multiplier[:, None, None]
        return np.sign(sums).astype(np.int64) * ladder_rung(size, self.digits)

    def apply(self, sums: np.ndarray) -> np.ndarray:
        return self.potentials.take(self.rungs(sums) - self.first, mode="clip")


def ladder_rung(size: np.ndarray, digits: int) -> np.ndarray:
    """For sums in the shared unit that are not negative."""
    size = np.minimum(size + 2**digits, LADDER_REACH)
    doublings = np.frexp(size)[1] - 1 - digits
    return (doublings.astype(np.int64) - 1) * 2**digits + (size >> doublings)


def ladder_middle(rungs: np.ndarray, digits: int) -> np.ndarray:
    """The sum, in the shared unit, in the middle of each rung."""
    doublings, place = np.divmod(np.abs(rungs), 2**digits)
    return np.sign(rungs) * ((2**digits + place + 0.5) * 2.0**doublings - 2**digits - 0.5)


@stored_as(
    "population", "name projections bias threshold start unit is_max_pool lowest_level highest_level ladder is_product"
)
@dataclass(frozen=True, eq=False)
class Population:
    """A grid of neurons, which hear the spikes of earlier populations through their projections.

    Their drive is the bias plus the projections of the input, which are summed once and divided by INPUT_RANGE
    (halves round up). The rate code adds the drive in every step, and a temporal code once.

    A max pool has a projection for each place in its window, and passes on the largest of their values.
    A product (a gate) has two, which it adds up apart and then multiplies.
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
    ladder: Ladder | None = None  # Without one, the activation is the clipping to those ends.
    is_product: bool = False

    def __repr__(self) -> str:
        sources = ", ".join(map(repr, dict.fromkeys(each.source for each in self.projections)))
        return f"<Population {self.name!r}: {self.shape} neurons, fed by {sources}>"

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
    def divisor(self) -> np.ndarray:
        """What its sums are first divided by."""
        return 2.0**self.ladder.shift / self.ladder.multiplier if self.ladder else self.threshold

    @property
    def is_readout(self) -> bool:
        return bool(self.threshold[0] == NEVER)

    @property
    def is_gathered(self) -> bool:
        return gathers(self.projections, self.is_product)

    @property
    def is_plain(self) -> bool:
        """Whether every code and arithmetic can run it."""
        return not (self.ladder or self.is_product or any(p.resampling for p in self.projections))

    @property
    def spike_inputs(self) -> tuple[Projection, ...]:
        return tuple(projection for projection in self.projections if not projection.is_analogue)

    @property
    def analogue_inputs(self) -> tuple[Projection, ...]:
        return tuple(projection for projection in self.projections if projection.is_analogue)

    @property
    def multiplies(self) -> int:
        """A sample: of the input's values, and of a gate's."""
        return sum(p.kernel.multiplies for p in self.analogue_inputs) + self.is_product * prod(self.grid)

    @property
    def shape(self) -> tuple[int, ...]:
        return as_shape(self.grid)
