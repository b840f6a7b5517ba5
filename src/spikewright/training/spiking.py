"""Training through spikes: true firing rates forward, the gradient of a clipped ReLU backward."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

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


def spiking_rate(
    mean_current: Tensor, currents: list[Tensor], neuron: Neuron, start: Tensor | float = 0.5
) -> tuple[Tensor, list[Tensor]]:
    """The rate and each step's spikes of such neurons under `currents`, whose mean carries the gradient."""
    with torch.no_grad():
        potential, count, threshold = (
            torch.zeros_like(mean_current) + start,
            torch.zeros_like(mean_current),
            mean_current.new_ones(()),
        )
        trains, neuron = [], replace(neuron, target=None)  # A chip's limits mean nothing in these units.
        for current in currents:
            spikes, potential = fire(potential.add_(current), count, threshold, neuron)
            count += spikes
            trains.append(spikes)
    return _Rate.apply(mean_current, count / len(currents)), trains


class RateActivation(nn.Module):
    """`steady_rate` while training; otherwise the ReLU capped at one that it stands for, which converts."""

    def __init__(self, timesteps: int) -> None:
        super().__init__()
        self.timesteps = timesteps

    def forward(self, current: Tensor) -> Tensor:
        return steady_rate(current, self.timesteps) if self.training else current.clamp(0, 1)
