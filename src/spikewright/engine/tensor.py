"""What the reference engines share. They define a run, and are written plainly in PyTorch.

Integers are held in float64, which is exact up to 2**53.
"""

from abc import abstractmethod
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.engine.base import Engine
from spikewright.engine.input_range import count_unusual
from spikewright.engine.result import Quantity, Result, margins_of
from spikewright.errors import SpikewrightError
from spikewright.network.circuit import Circuit
from spikewright.network.populations import INPUT_RANGE, Projection

Step = dict[Quantity, dict[str, Tensor]]
"""After a step: the spikes of the populations that may send in it, and the potentials of all."""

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


def project(projection: Projection, weight: Tensor, x: Tensor) -> Tensor:
    """The projection's geometry with these weights, on a batch of grids."""
    if resampling := projection.resampling:
        for taps in (resampling.columns, resampling.rows):  # Each turn brings the other axis to the end.
            x = (x[..., x.new_tensor(taps.sources, dtype=torch.long)] * x.new_tensor(taps.weights)).sum(-1).mT
    kernel = projection.kernel
    rows, columns = kernel.margins(*x.shape[2:])
    if not any((*rows, *columns)) and weight.shape[1:] == x.shape[1:]:  # a dense layer, which is quicker as one
        return functional.linear(x.flatten(1), weight.flatten(1))[:, :, None, None]
    grown = functional.pad(x, [max(margin, 0) for margin in (*columns, *rows)])
    grown = grown[:, :, max(-rows[0], 0) :, max(-columns[0], 0) :]
    y = functional.conv2d(grown, weight, None, kernel.stride, 0, kernel.dilation, kernel.groups)
    return y[:, :, : kernel.size[0], : kernel.size[1]]


class TensorEngine(Engine):
    def __init__(self, circuit: Circuit, early_exit: bool = False, device: str = "cpu") -> None:
        super().__init__(circuit, early_exit)
        self._device = checked_device(device)
        neurons = _NEURONS_A_BATCH if self._device.type == "cpu" else _NEURONS_A_GPU_BATCH
        self.batch_size = max(1, neurons // sum(map(prod, circuit.grids.values())))
        self._weights = {p: self._exact(p.kernel.weight) for each in circuit.populations for p in each.projections}

    @abstractmethod
    def _steps(self, drives: dict[str, Tensor]) -> Iterator[Step]:
        """Each step of a run in which the populations have these drives."""

    def _exact(self, array: np.ndarray) -> Tensor:
        return exact(array, self._device)

    def _by_channel(self, array: np.ndarray) -> Tensor:
        return self._exact(array)[:, None, None]

    def _project(self, projection: Projection, x: Tensor) -> Tensor:
        sums = project(projection, self._weights[projection], x)
        return sums.round() if sums.is_cuda else sums  # cuDNN may choose a transform, which is only nearly exact.

    def _run(self, x: np.ndarray) -> Iterator[Step]:
        coded, drives = {name: self._exact(each.coded(x)) for name, each in self.circuit.inputs.items()}, {}
        for population in self.circuit.populations:
            zeros = self._exact(np.zeros((len(x), *population.grid)))
            analogue = sum((self._project(p, coded[p.source]) for p in population.analogue_inputs), zeros)
            drives[population.name] = self._exact(population.bias) + torch.floor(analogue / INPUT_RANGE + 0.5)
        return self._steps(drives)

    def run_batch(self, x: np.ndarray, logits: np.ndarray, counts: np.ndarray, by_step: np.ndarray | None) -> Any:
        circuit, lag = self.circuit, self.circuit.run_steps - self.circuit.timesteps
        fan_outs = {name: self._exact(each).flatten() for name, each in circuit.fan_outs.items()}
        readouts, operations, none = [], [], self._exact(np.zeros(len(x)))
        for step in self._run(x):
            readouts.append(torch.cat([step["potentials"][each.name].flatten(1) for each in circuit.readouts], 1))
            caused = (spikes.abs().flatten(1) @ fan_outs[name] for name, spikes in step["spikes"].items())
            operations.append(sum(caused, none))
        history = circuit.logits_by_step(torch.stack(readouts[lag:], 1).cpu().numpy())
        ends = margins_of(history.reshape(len(x), circuit.timesteps, -1)) > self.margins
        ends[:, -1] = True
        last = np.arange(len(x)), ends.argmax(axis=1)
        synops = torch.stack(operations, 1).cumsum(1)[:, lag:].cpu().numpy()
        logits[:], counts[:, 0], counts[:, 1] = history[last], synops[last], last[1] + 1 + lag
        if by_step is not None:
            by_step[:] = history
        return count_unusual(circuit, x)

    def activity(self, x: np.ndarray, threads: int | None = 1) -> tuple[Result, dict[str, np.ndarray]]:
        result = self.run(x, threads)
        totals = {each.name: self._exact(np.zeros(each.grid)) for each in self.circuit.populations}

        def work(batch: np.ndarray, rows: slice) -> int:
            steps = self._exact(result.steps[rows])[:, None, None, None]
            for step, values in enumerate(self._run(batch)):
                for name, spikes in values["spikes"].items():
                    totals[name] += (spikes.abs() * (step < steps)).sum(0)
            return 0

        self.each_batch(x, 1, work)
        return result, {name: total.long().cpu().numpy() for name, total in totals.items()}

    def trace_batch(self, x: np.ndarray, quantity: Quantity, into: dict[str, np.ndarray]) -> None:
        for step, values in enumerate(self._run(x)):
            for name in into.keys() & values[quantity].keys():
                into[name][:, step] = values[quantity][name].cpu().numpy()
