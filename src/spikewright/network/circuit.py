"""A spiking network as plain integers: populations, and the neuron, code and arithmetic that they run with."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.arithmetic import EXACT, Arithmetic
from spikewright.network.checks import check_input, check_numbers, check_shapes, indexes, require
from spikewright.network.codes import MOST_TIMESTEPS, Code, RadixCode, RateCode
from spikewright.network.kernel import Grid
from spikewright.network.neurons import IntegrateAndFire, Neuron
from spikewright.network.populations import NEVER, InputCoding, Population, input_name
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


@stored_as("circuit", "input populations output_order neuron code arithmetic more_inputs")
@dataclass(frozen=True, eq=False)
class Circuit:
    """It ends in one or more readouts, which never fire: logits are their potential * unit / `averaged_steps`."""

    input: InputCoding
    populations: tuple[Population, ...]
    output_order: np.ndarray  # indices into the readouts' flattened grids, side by side, in the shape of the logits
    neuron: Neuron
    code: Code
    arithmetic: Arithmetic = EXACT
    more_inputs: tuple[InputCoding, ...] = ()  # Each picks its cells from a sample that holds all inputs side by side.

    def __post_init__(self) -> None:
        self._check_layout()
        code, is_exact = self.code, self.arithmetic == EXACT
        if isinstance(code, RateCode):
            require(1 <= code.timesteps <= MOST_TIMESTEPS, f"{code.timesteps} steps")
            require(code.exit_margins is None or (code.exit_margins.ndim == 1 and is_exact), "bad exit margins")
        is_general = is_exact and not self.is_rate_coded
        require(is_general or self.is_plain, "layers that only a temporal code in exact arithmetic can run")
        require(is_exact or not self.has_signed_spikes, "signed spikes, which its chip lacks")
        for population in self.populations:
            check_numbers(population, self.named, code, self.arithmetic)

    def _check_layout(self) -> None:
        require(isinstance(self.neuron, IntegrateAndFire) == self.is_rate_coded, "neurons that do not suit its code")
        for coding in self.inputs.values():
            check_input(coding, self.input.shape)
        known = {name: self.grids[name] for name in self.inputs}
        for population in self.populations:
            check_shapes(population, known)
            known |= {} if population.is_readout else {population.name: population.grid}
        readouts = self.readouts
        are_plain = all(each.threshold.min() == NEVER and not (each.ladder or each.is_gathered) for each in readouts)
        require(bool(readouts) and are_plain and not any(each.is_max_pool for each in readouts), "no readout")
        require(len(self.named) == len(self.populations), "a name used twice")
        require(indexes(self.output_order, sum(prod(each.grid) for each in readouts)), "an output order out of range")

    def __repr__(self) -> str:
        size = f"{sum(prod(each.grid) for each in self.populations):,} neurons in {len(self.populations)} populations"
        return f"<Circuit: {size}, {self.code.name} code, {self.timesteps:,} steps>"

    def potential_limit(self, population: Population) -> int | None:
        return self.arithmetic.limit_for(population.is_readout)

    @property
    def is_rate_coded(self) -> bool:
        return isinstance(self.code, RateCode)

    @property
    def is_plain(self) -> bool:
        """Whether it has only what every code and arithmetic can run."""
        return len(self.inputs) == len(self.readouts) == 1 and all(each.is_plain for each in self.populations)

    @property
    def has_signed_spikes(self) -> bool:
        if isinstance(self.neuron, IntegrateAndFire):
            return self.neuron.signed
        return isinstance(self.code, RadixCode) or any(population.lowest_level < 0 for population in self.populations)

    @cached_property
    def inputs(self) -> dict[str, InputCoding]:
        return {input_name(number): each for number, each in enumerate((self.input, *self.more_inputs))}

    @cached_property
    def hidden(self) -> tuple[Population, ...]:
        """The populations that send spikes."""
        return tuple(each for each in self.populations if not each.is_readout)

    @property
    def readouts(self) -> tuple[Population, ...]:
        return self.populations[len(self.hidden) :]

    @property
    def readout(self) -> Population:
        """The last. In the rate code, the only one."""
        return self.populations[-1]

    @cached_property
    def named(self) -> dict[str, Population]:
        return {each.name: each for each in self.populations}

    @cached_property
    def grids(self) -> dict[str, Grid]:
        return {name: each.order.shape for name, each in self.inputs.items()} | {
            each.name: each.grid for each in self.populations
        }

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
            turn = max((window.stop + delay for window in heard), default=int(each.is_readout))
            listens = max(map(len, heard), default=turn)
            sends = 0 if each.is_readout else len(self.code.worths(each.levels))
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

    def updates_a_neuron(self, population: Population) -> int:
        """In a run: one in each active step, one more while a gate listens for two, and a ladder's comparisons."""
        timing = self.schedule[population.name]
        searched = population.rungs.bit_length() + 1 if population.ladder else 0
        return timing.active_steps + population.is_product * len(timing.listening) + searched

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
        """From the readouts' potentials, as (samples, steps, flattened grids)."""
        steps = np.arange(1, potentials.shape[1] + 1).clip(max=self.averaged_steps)
        steps = steps.reshape(-1, *[1] * self.output_order.ndim)
        return (potentials[:, :, self.output_order] * self.logit_units / steps).astype(np.float32)

    @cached_property
    def logit_units(self) -> np.ndarray:
        """What one unit of the readout's potential is worth, for each logit."""
        units = [each.unit.repeat(prod(each.grid[1:])) for each in self.readouts]
        return np.concatenate(units, dtype=np.float64)[self.output_order]

    @property
    def weight_count(self) -> int:
        return sum(p.kernel.weight.size for each in self.populations for p in each.projections)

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
                counts[projection.source] += projection.fan_out(self.grids[projection.source])
        return counts


_STEPS_OF_A_PASS = 4  # A temporal code's one pass in closed form takes about as long as this many steps of rates.
