"""The definition of a run in a temporal code: stepped neurons that add, double and compare; only a gate multiplies."""

from collections.abc import Iterator

import torch
from torch import Tensor

from spikewright.engine.tensor import Step, TensorEngine
from spikewright.network.codes import FirstSpikeCode, RateCode, TemporalCode
from spikewright.network.populations import Population


class _Neurons:
    """One population's `ListenThenFire` neurons during a run."""

    def __init__(self, population: Population, code: TemporalCode, drive: Tensor) -> None:
        self._population, self._code, self._drive = population, code, drive
        self._threshold = drive.new_tensor(population.threshold)[:, None, None]
        self._worths, self._rungs = code.worths(population.levels).tolist(), code.rungs(population.levels).tolist()
        # A product adds up each of its two sources apart.
        self._sums = self._current = torch.zeros_like(drive).expand(1 + population.is_product, *drive.shape)
        self.potential = torch.zeros_like(drive)
        self._has_fired = torch.zeros_like(drive, dtype=torch.bool)
        self._is_leading = self._has_fired.new_ones(())  # in a max pool, of each place in the window
        self.sent: list[Tensor] = []

    def listen(self, arrivals: Tensor) -> None:
        """`arrivals` holds this step's weighted spikes from each projection."""
        is_pool = self._population.is_max_pool
        heard = arrivals if self._population.is_product else arrivals.sum(0)
        if isinstance(self._code, FirstSpikeCode):
            # In a max pool, the first spike to arrive is the largest value.
            current = torch.maximum(self._current, arrivals.amax(0)) if is_pool else self._current + heard
            self._sums = self._sums + (self._current if self._code.sends_zero else current)
            self._current = current
        else:
            if is_pool:  # A value with a lower digit than a leading one can no longer be the largest.
                heard = arrivals.where(self._is_leading, -1).amax(0)
                self._is_leading = self._is_leading & (arrivals >= heard)
            self._sums = 2 * self._sums + heard
        self.potential = self._sums.sum(0)

    def stop_listening(self, is_strict: bool) -> None:
        population, potential = self._population, self._sums.prod(0) + self._drive
        if population.ladder:
            potential = potential.new_tensor(population.ladder.apply(potential.cpu().numpy()))
        self.potential = potential + potential.new_tensor(population.start)[:, None, None]
        if not population.is_readout:
            ends = population.lowest_level * self._threshold, (population.highest_level + 1) * self._threshold - 1
            # Among integers, v > threshold is v - 1 >= threshold.
            self.potential = (self.potential - int(is_strict)).clamp(*ends)

    def send(self) -> Tensor:
        if worth := self._worths[len(self.sent)]:
            rung = self._rungs[len(self.sent)] * self._threshold
            spikes = (self.potential >= rung).double() - (self.potential < self._threshold - rung).double()
            self.potential = self.potential - spikes * worth * self._threshold
            self._has_fired |= spikes != 0
        else:
            spikes = (~self._has_fired).double()
        self.sent.append(spikes.to(torch.int8))
        return spikes


class TensorLevels(TensorEngine):
    def _steps(self, drives: dict[str, Tensor]) -> Iterator[Step]:
        circuit, code, is_strict = self.circuit, self.circuit.code, self.circuit.arithmetic.is_strict
        assert not isinstance(code, RateCode)
        layers = {each.name: _Neurons(each, code, drives[each.name]) for each in circuit.populations}
        for each in circuit.populations:
            if not each.spike_inputs:
                layers[each.name].stop_listening(is_strict)

        for step in range(circuit.run_steps):
            spikes = {}
            for population in circuit.populations:
                name, timing, neurons = population.name, circuit.schedule[population.name], layers[population.name]
                if step in timing.sending:
                    spikes[name] = neurons.send()
                elif step in timing.listening and population.spike_inputs:
                    arrivals = []
                    for projection in population.spike_inputs:
                        source = projection.source
                        place = step - circuit.travel_steps(source, name) - circuit.schedule[source].sending.start
                        is_open = place >= 0  # A shorter window opens later.
                        heard = self._project(projection, layers[source].sent[place].double()) if is_open else None
                        arrivals.append(torch.zeros_like(neurons.potential) if heard is None else heard)
                    neurons.listen(torch.stack(arrivals))
                    if step == timing.listening[-1]:
                        neurons.stop_listening(is_strict)
            yield {"spikes": spikes, "potentials": {name: each.potential for name, each in layers.items()}}
