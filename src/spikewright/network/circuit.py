"""A spiking network as plain integers: populations, and the neuron, code and arithmetic that they run with."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.arithmetic import EXACT, Arithmetic
from spikewright.network.codes import MOST_TIMESTEPS, Code, RadixCode, RateCode
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid
from spikewright.network.neurons import IntegrateAndFire, Neuron
from spikewright.network.populations import (
    LADDER_DIGITS,
    LEVEL_SUM_LIMIT,
    NEVER,
    POTENTIAL_LIMIT,
    InputCoding,
    Population,
    peak_sum,
)
from spikewright.network.storage.records import stored_as


@dataclass(frozen=True)
class Timing:
    """The steps of a run in which a population listens, and those in which it sends."""

    listening: range
    sending: range

    @property
    def active_steps(self) -> int:
        """In each of these its neurons are updated."""
        return self.sending.stop - self.listening.start


@stored_as("circuit", "input populations output_order neuron code arithmetic")
@dataclass(frozen=True, eq=False)
class Circuit:
    """The last population is the readout. It never fires, and logits are its potential * unit / `averaged_steps`."""

    input: InputCoding
    populations: tuple[Population, ...]
    output_order: np.ndarray  # indices into the readout's flattened grid, in the shape of the logits
    neuron: Neuron
    code: Code
    arithmetic: Arithmetic = EXACT

    def __post_init__(self) -> None:
        # The compiled engines trust these shapes and bounds, so a stored file is held to them too.
        _require(isinstance(self.neuron, IntegrateAndFire) == self.is_rate_coded, "neurons that do not suit its code")
        _require(self.input.order.ndim == 3, "an input that is no grid")
        _require(_indexes(self.input.order, prod(self.input.shape)), "an input order out of range")
        coding = np.stack([self.input.offset, self.input.gain])
        _require(coding.shape == (2, len(self.input.order)) and np.isfinite(coding).all(), "a bad input scale")
        known = {INPUT: self.grids[INPUT]}
        for population in self.populations:
            _check_shapes(population, known)
            known[population.name] = population.grid
        _require(not self.readout.is_max_pool and self.readout.threshold.min() == NEVER, "no readout")
        _require(_indexes(self.output_order, prod(self.readout.grid)), "an output order out of range")
        if isinstance(self.code, RateCode):
            _require(1 <= self.code.timesteps <= MOST_TIMESTEPS, f"{self.code.timesteps} steps")
            margins = self.code.exit_margins
            _require(margins is None or (margins.ndim == 1 and self.arithmetic == EXACT), "bad exit margins")
        for population in self.populations:
            self._check_numbers(population)
        _require(self.arithmetic == EXACT or not self.has_signed_spikes, "signed spikes, which its chip lacks")

    def _check_numbers(self, population: Population) -> None:
        where, limit, arithmetic = f"in layer {population.name!r}", self.potential_limit(population), self.arithmetic
        peak, start = (
            peak_sum(population.projections, population.bias, self.levels),
            np.abs(population.start, dtype=float),
        )
        fits = arithmetic == EXACT or not population.is_max_pool
        if arithmetic.weight_step > 1:
            fits &= not any((p.kernel.weight % arithmetic.weight_step).any() for p in population.spike_inputs)
        if isinstance(self.code, RateCode):
            _require((population.lowest_level, population.highest_level) == (0, 1), f"bad levels {where}")
            reach = start + self.code.timesteps * peak if limit is None else limit + peak
            _require(
                reach.max() <= POTENTIAL_LIMIT, f"potentials that could overflow in {self.timesteps} steps {where}"
            )
            fits &= limit is None or start.max() <= limit
            if arithmetic.bias_format:
                fits &= np.array_equal(arithmetic.bias_format.nearest(population.bias), population.bias)
        else:
            lowest, highest = population.lowest_level, population.highest_level
            _require(lowest <= 0 < highest and population.levels <= self.code.most_levels, f"bad levels {where}")
            rungs = (population.rungs + 1.0) * (population is not self.readout)
            ladder = rungs * population.threshold
            reach = start + peak + ladder
            _require(
                reach.max() <= LEVEL_SUM_LIMIT and (rungs > 0 or not lowest), f"potentials that could overflow {where}"
            )
            _require(rungs * population.threshold_parts[0].max() <= 2**LADDER_DIGITS, f"too fine a threshold {where}")
            if population.is_max_pool:
                sources = {p.source for p in population.projections}
                is_like_source = all(
                    self.named[name].lowest_level == 0 and self.levels[name] == highest for name in sources
                )
                _require(is_like_source and lowest == 0, f"a bad max pool {where}")
            # Temporal codes are not simulated with saturation, so a chip's limit must be out of reach.
            fits &= limit is None or max(one_sided_sum(population, self.levels).max(), ladder.max()) <= limit
        _require(fits, f"numbers that {str(arithmetic.chip).title()} cannot hold {where}")

    def potential_limit(self, population: Population) -> int | None:
        is_drained = population is self.readout and self.arithmetic.drains_readout
        return None if is_drained else self.arithmetic.potential_limit

    @property
    def is_rate_coded(self) -> bool:
        return isinstance(self.code, RateCode)

    @property
    def has_signed_spikes(self) -> bool:
        if isinstance(self.neuron, IntegrateAndFire):
            return self.neuron.signed
        return isinstance(self.code, RadixCode) or any(population.lowest_level < 0 for population in self.populations)

    @property
    def readout(self) -> Population:
        return self.populations[-1]

    @cached_property
    def named(self) -> dict[str, Population]:
        return {each.name: each for each in self.populations}

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {INPUT: self.input.order.shape} | {each.name: each.grid for each in self.populations}

    @cached_property
    def levels(self) -> dict[str, int]:
        return {each.name: each.levels for each in self.populations}

    @cached_property
    def schedule(self) -> dict[str, Timing]:
        """Each population waits for the spikes of its longest path. Those of shorter paths are held back for them."""
        delay, schedule = self.arithmetic.delay, dict[str, Timing]()
        if isinstance(self.code, RateCode):
            starts: dict[str, int] = {}
            for each in self.populations:
                starts[each.name] = max((starts[p.source] + delay for p in each.spike_inputs), default=0)
            end = max(starts.values()) + self.code.timesteps
            return {name: Timing(range(start, end), range(start, end)) for name, start in starts.items()}
        for each in self.populations:
            # Windows of unlike lengths end together, as it is the last step that has a fixed worth.
            heard = [schedule[p.source].sending for p in each.spike_inputs]
            turn = max((window.stop + delay for window in heard), default=int(each is self.readout))
            listens = max(map(len, heard), default=turn)
            sends = 0 if each is self.readout else len(self.code.worths(each.levels))
            schedule[each.name] = Timing(range(turn - listens, turn), range(turn, turn + sends))
        return schedule

    def travel_steps(self, source: str, listener: str) -> int:
        """The steps from a spike's being sent to its being heard: the arithmetic's delay, and any holding back."""
        sending, listening = self.schedule[source].sending, self.schedule[listener].listening
        return listening.start - sending.start if self.is_rate_coded else listening.stop - sending.stop

    @property
    def run_steps(self) -> int:
        """The latency: the steps from a sample to its answer."""
        return max(timing.sending.stop for timing in self.schedule.values())

    @property
    def timesteps(self) -> int:
        """The rate code's, which leave out a chip's delays; for a temporal code, the whole run."""
        return self.code.timesteps if isinstance(self.code, RateCode) else self.run_steps

    @property
    def sample_interval(self) -> int:
        """The steps after which the next sample could start. A neuron that sends may already listen to the next."""
        windows = (max(len(timing.listening), len(timing.sending)) for timing in self.schedule.values())
        return max(windows)

    @property
    def averaged_steps(self) -> int:
        return self.code.timesteps if isinstance(self.code, RateCode) else 1

    def with_timesteps(self, timesteps: int) -> "Circuit":
        """The same rate-coded network, run for another number of steps."""
        assert isinstance(self.code, RateCode)
        return replace(self, code=replace(self.code, timesteps=timesteps))

    def margins_by_step(self, early_exit: bool) -> np.ndarray:
        """The exit margins for exactly `timesteps` steps; infinite where no run ends early."""
        if early_exit and self.arithmetic.chip:
            raise SpikewrightError("a network for Loihi always runs all its steps, so it has no early exit")
        margins = self.code.exit_margins if early_exit and isinstance(self.code, RateCode) else None
        known = np.zeros(0) if margins is None else margins[: self.timesteps - 1].astype(np.float64)
        return np.pad(known, (0, self.timesteps - len(known)), constant_values=np.inf)

    def logits_by_step(self, potentials: np.ndarray) -> np.ndarray:
        """From the readout's potentials, as (samples, steps, flattened grid)."""
        steps = np.arange(1, potentials.shape[1] + 1).clip(max=self.averaged_steps)
        steps = steps.reshape(-1, *[1] * self.output_order.ndim)
        return (potentials[:, :, self.output_order] * self.logit_units / steps).astype(np.float32)

    @cached_property
    def logit_units(self) -> np.ndarray:
        """What one unit of the readout's potential is worth, for each logit."""
        return self.readout.unit.astype(np.float64)[self.output_order // prod(self.readout.grid[1:])]

    @property
    def updates(self) -> int:
        """A measure of the compiled engine's work for one run: its neurons and inputs, times the steps it takes."""
        return sum(map(prod, self.grids.values())) * (self.run_steps if self.is_rate_coded else _STEPS_OF_A_PASS)

    @cached_property
    def fan_outs(self) -> dict[str, np.ndarray]:
        """The synaptic operations that one spike of each neuron causes."""
        counts = {each.name: np.zeros(each.grid, np.int64) for each in self.populations}
        for population in self.populations:
            for projection in population.spike_inputs:
                counts[projection.source] += projection.kernel.fan_out(self.grids[projection.source])
        return counts


_STEPS_OF_A_PASS = 4  # A temporal code's one pass in closed form takes about as long as this many steps of rates.


def one_sided_sum(population: Population, levels: dict[str, int]) -> np.ndarray:
    """As `peak_sum` with the starting potential, but tighter for sources that send no negative spikes."""
    analogue = peak_sum(population.analogue_inputs, population.bias) + np.abs(population.start, dtype=float)
    sides = [
        sum(
            np.maximum(sign * p.kernel.weight, 0).sum(axis=(1, 2, 3)) * levels[p.source]
            for p in population.spike_inputs
        )
        for sign in (1.0, -1.0)
    ]
    return analogue + np.maximum(sides[0], sides[1])


def _require(holds: bool | np.bool, fault: str) -> None:
    if not holds:
        raise SpikewrightError(f"the spiking network has {fault}")


def _indexes(order: np.ndarray, size: int) -> bool:
    return order.dtype.kind == "i" and order.size > 0 and order.min() >= 0 and order.max() < size


def _check_shapes(population: Population, sources: dict[str, Grid]) -> None:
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
