"""The reference engine: the definition of a run, written plainly in PyTorch.

Integers are held in float64, which is exact up to 2**53.
"""

from collections import deque
from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.engine.base import Engine
from spikewright.engine.result import Quantity, Result, margins_of
from spikewright.errors import SpikewrightError
from spikewright.network import loihi
from spikewright.network.circuit import (
    INPUT_FRACTION_BITS,
    INPUT_LIMIT,
    Circuit,
    InputCoding,
    Neuron,
    Population,
    Projection,
)
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Kernel

_NEURONS_A_BATCH = 1 << 18
_NEURONS_A_GPU_BATCH = 1 << 25


def checked_device(name: str) -> torch.device:
    """ "cpu", "cuda" or "cuda:1"."""
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise SpikewrightError(f"the device must be cpu, cuda or cuda:NUMBER, not {name!r}")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise SpikewrightError(f"there is no device {name}: this PyTorch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device(name)


def exact(array: np.ndarray, device: torch.device | None = None) -> Tensor:
    return torch.tensor(array, device=device).double()


def fire(potential: Tensor, count: Tensor, threshold: Tensor, neuron: Neuron) -> tuple[Tensor, Tensor]:
    """The spikes and the new potentials, from potentials that already hold this step's current."""
    if neuron.target:
        potential = potential.clamp(-loihi.STATE_LIMIT, loihi.STATE_LIMIT)
    spikes = (potential > threshold if neuron.target else potential >= threshold).to(potential.dtype)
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


def scaled_input(coding: InputCoding, x: np.ndarray, device: torch.device | None = None) -> Tensor:
    """Flat samples as integers on the input's grid, not yet clipped."""
    offset, gain = (exact(each, device)[:, None, None] for each in (coding.offset, coding.gain))
    return torch.round((exact(x[:, coding.order], device) - offset) * gain)


class TensorEngine(Engine):
    def __init__(self, circuit: Circuit, early_exit: bool = False, device: str = "cpu") -> None:
        super().__init__(circuit, early_exit)
        self._device = checked_device(device)
        neurons = _NEURONS_A_BATCH if self._device.type == "cpu" else _NEURONS_A_GPU_BATCH
        self.batch_size = max(1, neurons // sum(map(prod, circuit.grids.values())))
        self._weights = {p: self._exact(p.kernel.weight) for each in circuit.populations for p in each.projections}

    def _exact(self, array: np.ndarray) -> Tensor:
        return exact(array, self._device)

    def _project(self, projection: Projection, x: Tensor) -> Tensor:
        sums = project(projection.kernel, self._weights[projection], x)
        return sums.round() if sums.is_cuda else sums  # cuDNN may choose a transform, which is only nearly exact.

    def _drive(self, population: Population, coded: Tensor) -> Tensor:
        """The current that is the same in every step."""
        zeros = coded.new_zeros(len(coded), *population.grid)
        analogue = sum((self._project(p, coded) for p in population.projections if p.source == INPUT), zeros)
        drive = self._exact(population.bias) + torch.floor(analogue / 2**INPUT_FRACTION_BITS + 0.5)
        return self._exact(loihi.as_bias(drive.cpu().numpy())) if self.circuit.neuron.target else drive

    def _steps(self, x: np.ndarray) -> Iterator[dict[Quantity, dict[str, Tensor]]]:
        """Every population's spikes and potentials after each step."""
        circuit, delays = self.circuit, self.circuit.delays
        coded = scaled_input(circuit.input, x, self._device).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        drives = {each.name: self._drive(each, coded) for each in circuit.populations}
        thresholds = {each.name: self._exact(each.threshold)[:, None, None] for each in circuit.populations}
        counts = {name: torch.zeros_like(drive) for name, drive in drives.items()}
        potentials = {
            each.name: counts[each.name] + self._exact(each.start)[:, None, None] for each in circuit.populations
        }
        sent: deque[dict[str, Tensor]] = deque(maxlen=max(delays.values()) + 1)  # by how many steps ago

        for step in range(circuit.run_steps):
            sent.appendleft(spikes := {})
            for population in circuit.populations:
                name, heard = population.name, population.heard
                if step < delays[name]:
                    spikes[name] = counts[name]  # still zero
                    continue
                if population.is_max_pool:
                    current = torch.stack([self._project(p, counts[p.source]) for p in heard]).amax(0) - counts[name]
                else:
                    arrivals = (self._project(p, sent[delays[name] - delays[p.source]][p.source]) for p in heard)
                    current = sum(arrivals, drives[name])
                spikes[name], potentials[name] = fire(
                    potentials[name] + current, counts[name], thresholds[name], circuit.neuron
                )
                counts[name] = counts[name] + spikes[name]
            yield {"spikes": spikes, "potentials": dict(potentials)}

    def run_batch(self, x: np.ndarray, logits: np.ndarray, counts: np.ndarray, by_step: np.ndarray | None) -> int:
        circuit, lag = self.circuit, self.circuit.run_steps - self.circuit.timesteps
        fan_outs = {name: self._exact(each).flatten() for name, each in circuit.fan_outs.items()}
        readouts, operations = [], []
        for step in self._steps(x):
            readouts.append(step["potentials"][circuit.readout.name].flatten(1))
            operations.append(sum(spikes.abs().flatten(1) @ fan_outs[name] for name, spikes in step["spikes"].items()))
        history = circuit.logits_by_step(torch.stack(readouts[lag:], 1).cpu().numpy())
        ends = margins_of(history.reshape(len(x), circuit.timesteps, -1)) > self.margins
        ends[:, -1] = True
        last = np.arange(len(x)), ends.argmax(axis=1)
        synops = torch.stack(operations, 1).cumsum(1)[:, lag:].cpu().numpy()  # type: ignore[arg-type]
        logits[:], counts[:, 0], counts[:, 1] = history[last], synops[last], last[1] + 1 + lag
        if by_step is not None:
            by_step[:] = history
        return int((scaled_input(circuit.input, x, self._device).abs() > INPUT_LIMIT).flatten(1).any(1).sum())

    def activity(self, x: np.ndarray) -> tuple[Result, dict[str, np.ndarray]]:
        """A run, and the spikes of either sign that each neuron sent over all of its samples."""
        result = self.run(x, 1, record=False)
        totals = {each.name: np.zeros(each.grid, np.int64) for each in self.circuit.populations}

        def work(batch: np.ndarray, rows: slice) -> int:
            sent, steps = dict.fromkeys(totals, self._exact(np.zeros(()))), self._exact(result.steps[rows])
            for step, values in enumerate(self._steps(batch)):
                is_running = (step < steps)[:, None, None, None]
                sent = {
                    name: sent[name] + (spikes.abs() * is_running).sum(0) for name, spikes in values["spikes"].items()
                }
            for name, total in totals.items():
                total += sent[name].long().cpu().numpy()
            return 0

        self.each_batch(x, 1, work)
        return result, totals

    def trace_batch(self, x: np.ndarray, quantity: Quantity) -> dict[str, np.ndarray]:
        steps = [{name: values.int().cpu() for name, values in step[quantity].items()} for step in self._steps(x)]
        return {name: torch.stack([step[name] for step in steps], 1).numpy() for name in steps[0]}
