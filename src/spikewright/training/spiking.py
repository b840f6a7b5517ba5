"""Training through spikes: true firing rates or levels forward, the gradient of a clipped ReLU backward."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.engine.rate.tensor import fire
from spikewright.network.codes import RadixCode, TemporalCode
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.populations import Population, ladder_middle, ladder_rung

_SPIKE_WIDTH = 0.25  # standard deviations of a channel's current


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
    mean_current: Tensor, currents: list[Tensor], neuron: IntegrateAndFire, start: Tensor | float = 0.5
) -> tuple[Tensor, list[Tensor]]:
    """The rate and each step's spikes of such neurons under `currents`, whose mean carries the gradient."""
    with torch.no_grad():
        potential, count, threshold = (
            torch.zeros_like(mean_current) + start,
            torch.zeros_like(mean_current),
            mean_current.new_ones(()),
        )
        trains = []
        for current in currents:
            spikes, potential = fire(potential.add_(current), count, threshold, neuron)
            count += spikes
            trains.append(spikes)
    return _Rate.apply(mean_current, count / len(currents)), trains


def spiking_level(current: Tensor, start: Tensor, population: Population, code: TemporalCode) -> tuple[Tensor, Tensor]:
    """The true levels of neurons with a threshold of one, and their true numbers of spikes, each with a gradient."""
    if ladder := population.ladder:
        sums = current.detach().cpu().numpy()
        places = np.sign(sums).astype(int) * ladder_rung(np.abs(sums).astype(np.int64), ladder.digits) - ladder.first
        # Beyond its ends the ladder is flat.
        middles = ladder_middle(ladder.first + np.arange(-2, len(ladder.potentials) + 2), ladder.digits)
        slopes = np.gradient(np.pad(ladder.potentials.astype(float), 2, mode="edge"), middles)
        potential, slope = ladder.potentials.take(places, mode="clip"), slopes.take(places + 2, mode="clip")
        potential = current.new_tensor(potential) + current.new_tensor(slope) * (current - current.detach())
        current = potential / current.new_tensor(population.threshold)[:, None, None]
    clipped = current.clamp(population.lowest_level, population.highest_level)
    levels = (current.detach() + start).floor_().clamp_(population.lowest_level, population.highest_level)
    # A neuron costs a spike as soon as it is above zero, so those near zero are pushed below it.
    size = current.abs() if population.lowest_level else current
    width = _SPIKE_WIDTH * current.detach().std((0, 2, 3), correction=0, keepdim=True) + 0.5
    smooth = torch.sigmoid(size / width)
    if isinstance(code, RadixCode):  # A third of any further digits are spikes too.
        smooth = smooth + torch.log2(1 + size.relu() / width) / 3
    elif code.sends_zero:  # Silence would save nothing.
        smooth = 0 * smooth
    spikes = torch.tensor(code.spike_counts(levels.cpu().numpy().astype(np.int32)), dtype=current.dtype)
    return levels + (clipped - clipped.detach()), spikes + (smooth - smooth.detach())


class RateActivation(nn.Module):
    """`steady_rate` while training; otherwise the ReLU capped at one that it stands for, which converts."""

    def __init__(self, timesteps: int) -> None:
        super().__init__()
        self.timesteps = timesteps

    def forward(self, current: Tensor) -> Tensor:
        return steady_rate(current, self.timesteps) if self.training else current.clamp(0, 1)
