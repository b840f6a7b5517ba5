"""A spiking network as plain integers: populations of neurons joined by kernels."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from spikewright.errors import SpikewrightError, require_choice
from spikewright.network import loihi
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel
from spikewright.network.storage.records import stored_as

WEIGHT_LIMIT = 2**15 - 1
POTENTIAL_LIMIT = 2**31 - 2
NEVER = POTENTIAL_LIMIT + 1
"""The threshold of a neuron that does not fire."""
INPUT_LIMIT = 2**15 - 1
INPUT_FRACTION_BITS = 12
"""The calibrated input range maps to 2**12, which leaves eight times that range before INPUT_LIMIT."""
MOST_TIMESTEPS = 16_384


@stored_as("integrate-and-fire", "signed reset target")
@dataclass(frozen=True)
class Neuron:
    """Integrate-and-fire. Each step adds the input current to the potential v, and then:

    - at v >= threshold it sends +1, and v loses the threshold (soft reset) or becomes 0 (hard reset);
    - a signed neuron at v < 0 that has sent more than it took back sends -1, and v gains the threshold.

    With the `target` "loihi" it fires only at v > threshold, v is first clipped to 24 bits, spikes take a step to
    arrive, and the current from the input is rounded to the chip's bias format.
    """

    signed: bool = False
    reset: str = "soft"
    target: str | None = None

    def __post_init__(self) -> None:
        require_choice("reset", self.reset, ("soft", "hard"))
        require_choice("target", self.target, (None, "loihi"))
        if self.signed and self.target:
            raise SpikewrightError("Loihi has no signed spikes: use binary neurons")
        if self.signed and self.reset == "hard":
            raise SpikewrightError("signed neurons need the soft reset: a hard one forgets what to take back")

    @property
    def kind(self) -> str:
        return "signed" if self.signed else "binary"


@stored_as("input-coding", "shape order offset gain")
@dataclass(frozen=True, eq=False)
class InputCoding:
    """cell = clip(round((x.flat[order] - offset) * gain), +-INPUT_LIMIT), in float64, ties to even."""

    shape: tuple[int, ...]
    order: np.ndarray  # a grid of indices into a flattened sample
    offset: np.ndarray  # a channel
    gain: np.ndarray  # a channel


@stored_as("projection", "source kernel")
@dataclass(frozen=True, eq=False)
class Projection:
    source: str
    kernel: Kernel

    @property
    def peak_input(self) -> float:
        """The largest value the source can send, in spikes."""
        return (INPUT_LIMIT + 1) / 2**INPUT_FRACTION_BITS if self.source == INPUT else 1.0


def peak_current(projections: tuple[Projection, ...], bias: np.ndarray) -> np.ndarray:
    """For each channel, a bound on the size of one step's current, whatever the input."""
    weights = (np.abs(p.kernel.weight, dtype=float).sum(axis=(1, 2, 3)) * p.peak_input for p in projections)
    return sum(weights, np.abs(bias, dtype=float).max(axis=(1, 2)))


@stored_as("population", "name projections bias threshold start unit is_max_pool")
@dataclass(frozen=True, eq=False)
class Population:
    """A grid of neurons.

    A step's current is the bias plus the projections of their sources' spikes in that same step. The
    projections of the input are summed once, divided by 2**INPUT_FRACTION_BITS (halves round up), and
    added every step. In a max pool the current is instead the step's rise in the largest of the
    projections' running totals, so that its spike count is the largest count in its window.
    """

    name: str
    projections: tuple[Projection, ...]
    bias: np.ndarray  # (channels, 1, 1), or a whole grid where the borders differ
    threshold: np.ndarray  # a channel
    start: np.ndarray  # a channel: the potential before the first step
    unit: np.ndarray  # a channel: the float activation that one spike a step stands for
    is_max_pool: bool = False

    @property
    def grid(self) -> Grid:
        return self.projections[0].kernel.grid

    @property
    def heard(self) -> tuple[Projection, ...]:
        """The projections of spikes."""
        return tuple(projection for projection in self.projections if projection.source != INPUT)

    @property
    def takes_input(self) -> bool:
        return len(self.heard) < len(self.projections)

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid as a vector, 1-D signal or image."""
        channels, height, width = self.grid
        return self.grid if height > 1 else (channels, width) if width > 1 else (channels,)


@stored_as("circuit", "input populations output_order neuron timesteps exit_margins")
@dataclass(frozen=True, eq=False)
class Circuit:
    """The last population is the readout. It never fires, and logits are its potential * unit / steps."""

    input: InputCoding
    populations: tuple[Population, ...]
    output_order: np.ndarray  # indices into the readout's flattened grid, in the shape of the logits
    neuron: Neuron
    timesteps: int
    # By step: with early exit, a run ends after a step whose highest logit leads by more than this.
    exit_margins: np.ndarray | None = None

    def __post_init__(self) -> None:
        # The compiled engine trusts these shapes and bounds, so a stored file is held to them too.
        _require(1 <= self.timesteps <= MOST_TIMESTEPS, f"{self.timesteps} steps")
        _require(self.exit_margins is None or self.exit_margins.ndim == 1, "bad exit margins")
        _require(self.exit_margins is None or not self.neuron.target, "early exit on a chip")
        _require(self.input.order.ndim == 3, "an input that is no grid")
        _require(_indexes(self.input.order, prod(self.input.shape)), "an input order out of range")
        coding = np.stack([self.input.offset, self.input.gain])
        _require(coding.shape == (2, len(self.input.order)) and np.isfinite(coding).all(), "a bad input scale")
        known = {INPUT: self.grids[INPUT]}
        for population in self.populations:
            # A chip clips its potentials after every step.
            _check_population(population, known, 1 if self.neuron.target else self.timesteps)
            if self.neuron.target:
                _check_for_loihi(population)
            known[population.name] = population.grid
        _require(not self.readout.is_max_pool and self.readout.threshold.min() == NEVER, "no readout")
        _require(_indexes(self.output_order, prod(self.readout.grid)), "an output order out of range")

    def margins_by_step(self, early_exit: bool) -> np.ndarray:
        """`exit_margins` for exactly `timesteps` steps; infinite where no run ends early."""
        if early_exit and self.neuron.target:
            raise SpikewrightError("a network for Loihi always runs all its steps, so it has no early exit")
        known = self.exit_margins[: self.timesteps - 1] if early_exit and self.exit_margins is not None else np.zeros(0)
        return np.pad(known.astype(np.float64), (0, self.timesteps - len(known)), constant_values=np.inf)

    def logits_by_step(self, potentials: np.ndarray) -> np.ndarray:
        """From the readout's potentials, as (samples, steps, flattened grid)."""
        steps = np.arange(1, self.timesteps + 1).reshape(-1, *[1] * self.output_order.ndim)
        return (potentials[:, :, self.output_order] * self.logit_units / steps).astype(np.float32)

    @cached_property
    def delays(self) -> dict[str, int]:
        """The step in which each population starts: on a chip, when the spikes of its longest path arrive.

        Spikes on shorter paths are held back to arrive with them.
        """
        delays: dict[str, int] = {}
        for population in self.populations:
            arrivals = (delays[projection.source] + bool(self.neuron.target) for projection in population.heard)
            delays[population.name] = max(arrivals, default=0)
        return delays

    @property
    def run_steps(self) -> int:
        """Until the readout has had `timesteps` steps."""
        return self.timesteps + max(self.delays.values())

    @property
    def updates(self) -> int:
        """A measure of one run's work and memory: its neurons and inputs, times its steps."""
        return sum(map(prod, self.grids.values())) * self.run_steps

    @property
    def readout(self) -> Population:
        return self.populations[-1]

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {INPUT: self.input.order.shape} | {each.name: each.grid for each in self.populations}

    @cached_property
    def logit_units(self) -> np.ndarray:
        """What one unit of readout potential a step is worth, for each logit."""
        return self.readout.unit.astype(np.float64)[self.output_order // prod(self.readout.grid[1:])]

    @cached_property
    def fan_outs(self) -> dict[str, np.ndarray]:
        """The synaptic operations that one spike of each neuron causes."""
        counts = {each.name: np.zeros(each.grid, np.int64) for each in self.populations}
        for population in self.populations:
            for projection in population.heard:
                counts[projection.source] += projection.kernel.fan_out(self.grids[projection.source])
        return counts


def _require(holds: bool | np.bool, fault: str) -> None:
    if not holds:
        raise SpikewrightError(f"the spiking network has {fault}")


def _indexes(order: np.ndarray, size: int) -> bool:
    return order.dtype.kind == "i" and order.size > 0 and order.min() >= 0 and order.max() < size


def _check_for_loihi(population: Population) -> None:
    fits = (
        not population.is_max_pool
        and np.array_equal(loihi.as_bias(population.bias), population.bias)
        and np.abs(population.start, dtype=float).max() <= loihi.STATE_LIMIT
        and peak_current(population.projections, population.bias).max() <= POTENTIAL_LIMIT - loihi.STATE_LIMIT
        and not any((p.kernel.weight % loihi.WEIGHT_STEP).any() for p in population.heard)
    )
    _require(fits, f"numbers that Loihi cannot hold in layer {population.name!r}")


def _check_population(population: Population, sources: dict[str, Grid], timesteps: int) -> None:
    where, grid = f"in layer {population.name!r}", population.grid
    _require(population.name not in sources, f"a name used twice {where}")
    for projection in population.projections:
        kernel = projection.kernel
        _require(projection.source in sources, f"an unknown source {where}")
        _require(not (population.is_max_pool and projection.source == INPUT), f"pooled input {where}")
        _require(kernel.weight.dtype == np.int16 and kernel.weight.ndim == 4, f"bad weights {where}")
        _require(min(*kernel.stride, *kernel.dilation, kernel.groups, *grid) > 0, f"a bad kernel {where}")
        channels_fit = kernel.weight.shape[1] * kernel.groups == sources[projection.source][0]
        _require(channels_fit and kernel.grid == grid and grid[0] % kernel.groups == 0, f"bad shapes {where}")
    by_channel = (population.threshold, population.start, population.unit)
    _require(all(array.shape == grid[:1] for array in by_channel), f"bad shapes {where}")
    _require(population.bias.shape in (grid, (grid[0], 1, 1)), f"a bad bias {where}")
    integers = (population.threshold, population.start, population.bias)
    _require(all(array.dtype == np.int32 for array in integers), f"numbers that are not int32 {where}")
    _require(population.threshold.min() > 0 and np.isfinite(population.unit).all(), f"a bad scale {where}")
    if population.is_max_pool:
        passes_spikes = all(
            p.kernel.is_depthwise and p.kernel.weight.shape[2:] == (1, 1) and (p.kernel.weight == 1).all()
            for p in population.projections
        )
        fires_on_each = (population.threshold == 1).all() and not population.start.any() and not population.bias.any()
        _require(passes_spikes and fires_on_each, f"a bad max pool {where}")
    peak = np.abs(population.start, dtype=float) + timesteps * peak_current(population.projections, population.bias)
    _require(peak.max() <= POTENTIAL_LIMIT, f"potentials that could overflow in {timesteps} steps {where}")
