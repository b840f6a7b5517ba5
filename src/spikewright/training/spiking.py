"""Training through spikes: true firing rates forward, the gradient of a clipped ReLU backward."""

from typing import Any

import torch
from torch import Tensor

from spikewright.engine.tensor import fire
from spikewright.network.circuit import Neuron


class _Rate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, current: Tensor, rate: Tensor) -> Tensor:
        context.save_for_backward(current)
        return rate.view_as(rate)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.hardtanh_backward(gradient, context.saved_tensors[0], 0.0, 1.0), None


def steady_rate(current: Tensor, timesteps: int) -> Tensor:
    """The rate of neurons with a threshold of one under a constant current: cheap, and close to the truth."""
    return _Rate.apply(current, (current.detach() * timesteps).round_().clamp_(0, timesteps).div_(timesteps))


def spiking_rate(mean_current: Tensor, currents: list[Tensor], neuron: Neuron) -> tuple[Tensor, list[Tensor]]:
    """The rate and each step's spikes of such neurons under `currents`, whose mean carries the gradient."""
    with torch.no_grad():
        potential, count, threshold = (
            torch.full_like(mean_current, 0.5),
            torch.zeros_like(mean_current),
            torch.tensor(1.0),
        )
        trains = []
        for current in currents:
            spikes, potential = fire(potential.add_(current), count, threshold, neuron)
            count += spikes
            trains.append(spikes)
    return _Rate.apply(mean_current, count / len(currents)), trains
