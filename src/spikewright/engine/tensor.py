"""The reference engine: the definition of a run, written plainly in PyTorch.

Integers are held in float64, which is exact up to 2**53.
"""

from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.engine.base import Engine
from spikewright.engine.result import Quantity, margins_of
from spikewright.network.circuit import INPUT_FRACTION_BITS, INPUT_LIMIT, Circuit, InputCoding, Neuron, Projection
from spikewright.network.graph import INPUT
from spikewright.network.kernel import Kernel

_NEURONS_A_BATCH = 1 << 18


def exact(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float64)


def fire(potential: Tensor, count: Tensor, threshold: Tensor, neuron: Neuron) -> tuple[Tensor, Tensor]:
    """The spikes and the new potentials, from potentials that already hold this step's current."""
    spikes = (potential >= threshold).to(potential.dtype)
    if neuron.signed:
        spikes = spikes - ((potential < 0) & (count > 0)).to(potential.dtype)
    return spikes, potential * (1 - spikes) if neuron.reset == "hard" else potential - spikes * threshold


def project(kernel: Kernel, weight: Tensor, x: Tensor) -> Tensor:
    """The kernel's geometry with these weights, on a batch of grids."""
    rows, columns = kernel.margins(*x.shape[2:])
    if not any((*rows, *columns)) and weight.shape[1:] == x.shape[1:]:  # a dense layer, which is quicker as one
        return functional.linear(x.flatten(1), weight.flatten(1))[:, :, None, None]
    grown = functional.pad(x, [max(margin, 0) for margin in (*columns, *rows)])
    grown = grown[:, :, max(-rows[0], 0) :, max(-columns[0], 0) :]
    y = functional.conv2d(grown, weight, None, kernel.stride, 0, kernel.dilation, kernel.groups)
    return y[:, :, : kernel.size[0], : kernel.size[1]]


def scaled_input(coding: InputCoding, x: np.ndarray) -> Tensor:
    """Flat samples as integers on the input's grid, not yet clipped."""
    offset, gain = (exact(each)[:, None, None] for each in (coding.offset, coding.gain))
    return torch.round((exact(x[:, coding.order]) - offset) * gain)


class TensorEngine(Engine):
    def __init__(self, circuit: Circuit, early_exit: bool = False) -> None:
        super().__init__(circuit, early_exit)
        self.batch_size = max(1, _NEURONS_A_BATCH // sum(map(prod, circuit.grids.values())))
        self._weights = {p: exact(p.kernel.weight) for each in circuit.populations for p in each.projections}

    def _project(self, projection: Projection, x: Tensor) -> Tensor:
        return project(projection.kernel, self._weights[projection], x)

    def _steps(self, x: np.ndarray) -> Iterator[dict[Quantity, dict[str, Tensor]]]:
        """Every population's spikes and potentials after each step."""
        coded = scaled_input(self.circuit.input, x).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        drives, thresholds, potentials, counts = {}, {}, {}, {}
        for population in self.circuit.populations:
            name, zeros = population.name, torch.zeros(len(x), *population.grid, dtype=torch.float64)
            analogue = sum((self._project(p, coded) for p in population.projections if p.source == INPUT), zeros)
            drives[name] = exact(population.bias) + torch.floor(analogue / 2**INPUT_FRACTION_BITS + 0.5)
            thresholds[name] = exact(population.threshold)[:, None, None]
            potentials[name], counts[name] = zeros + exact(population.start)[:, None, None], zeros

        for _ in range(self.circuit.timesteps):
            spikes: dict[str, Tensor] = {}
            for population in self.circuit.populations:
                name, heard = population.name, [p for p in population.projections if p.source != INPUT]
                if population.is_max_pool:
                    current = torch.stack([self._project(p, counts[p.source]) for p in heard]).amax(0) - counts[name]
                else:
                    current = sum((self._project(p, spikes[p.source]) for p in heard), drives[name])
                spikes[name], potentials[name] = fire(
                    potentials[name] + current, counts[name], thresholds[name], self.circuit.neuron
                )
                counts[name] = counts[name] + spikes[name]
            yield {"spikes": spikes, "potentials": dict(potentials)}

    def run_batch(self, x: np.ndarray, logits: np.ndarray, counts: np.ndarray, by_step: np.ndarray | None) -> int:
        fan_outs = {name: exact(each).flatten() for name, each in self.circuit.fan_outs.items()}
        readouts, operations = [], []
        for step in self._steps(x):
            readouts.append(step["potentials"][self.circuit.readout.name].flatten(1))
            operations.append(sum(spikes.abs().flatten(1) @ fan_outs[name] for name, spikes in step["spikes"].items()))
        history = self.circuit.logits_by_step(torch.stack(readouts, 1).numpy())
        ends = margins_of(history.reshape(len(x), len(readouts), -1)) > self.margins
        ends[:, -1] = True
        last = np.arange(len(x)), ends.argmax(axis=1)
        logits[:], counts[:, 0], counts[:, 1] = history[last], np.stack(operations, 1).cumsum(axis=1)[last], last[1] + 1
        if by_step is not None:
            by_step[:] = history
        return int((scaled_input(self.circuit.input, x).abs() > INPUT_LIMIT).flatten(1).any(1).sum())

    def trace_batch(self, x: np.ndarray, quantity: Quantity) -> dict[str, np.ndarray]:
        steps = [step[quantity] for step in self._steps(x)]
        return {name: torch.stack([step[name].int() for step in steps], 1).numpy() for name in steps[0]}
