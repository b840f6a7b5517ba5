"""The definition of a rate-coded run."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from spikewright.engine.tensor import Step, TensorEngine
from spikewright.network.arithmetic import EXACT, Arithmetic
from spikewright.network.neurons import IntegrateAndFire


def fire(
    potential: Tensor, count: Tensor, threshold: Tensor, neuron: IntegrateAndFire, arithmetic: Arithmetic = EXACT
) -> tuple[Tensor, Tensor]:
    """The spikes and the new potentials, from potentials that already hold this step's current."""
    spikes = (potential > threshold if arithmetic.is_strict else potential >= threshold).to(potential.dtype)
    if neuron.signed:
        spikes = spikes - ((potential < 0) & (count > 0)).to(potential.dtype)
    return spikes, potential * (1 - spikes) if neuron.reset == "hard" else potential - spikes * threshold


class TensorRates(TensorEngine):
    def _steps(self, drives: dict[str, Tensor]) -> Iterator[Step]:
        circuit, neuron, arithmetic = self.circuit, self.circuit.neuron, self.circuit.arithmetic
        assert isinstance(neuron, IntegrateAndFire)
        if bias_format := arithmetic.bias_format:
            drives = {name: self._exact(bias_format.nearest(drive.cpu().numpy())) for name, drive in drives.items()}
        thresholds = {each.name: self._by_channel(each.threshold) for each in circuit.populations}
        counts = {name: torch.zeros_like(drive) for name, drive in drives.items()}
        potentials = {each.name: counts[each.name] + self._by_channel(each.start) for each in circuit.populations}
        # By how many steps ago they were sent.
        sent: deque[dict[str, Tensor]] = deque(maxlen=circuit.run_steps - circuit.timesteps + 1)

        for step in range(circuit.run_steps):
            sent.appendleft(spikes := {})
            for population in circuit.populations:
                name, inputs = population.name, population.spike_inputs
                if step not in circuit.schedule[name].listening:
                    continue
                if population.is_max_pool:  # Its count follows the largest count in its window.
                    current = torch.stack([self._project(p, counts[p.source]) for p in inputs]).amax(0) - counts[name]
                else:
                    arrivals = (self._project(p, sent[circuit.travel_steps(p.source, name)][p.source]) for p in inputs)
                    current = sum(arrivals, drives[name])
                potential = potentials[name] + current
                if limit := circuit.potential_limit(population):
                    potential = potential.clamp(-limit, limit)
                spikes[name], potentials[name] = fire(potential, counts[name], thresholds[name], neuron, arithmetic)
                counts[name] = counts[name] + spikes[name]
            yield {"spikes": spikes, "potentials": potentials}
