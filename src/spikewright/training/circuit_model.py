"""A spiking network in the form that trains: float weights for thresholds of one, run through true spikes."""

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.engine.tensor import project
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.populations import INPUT_RANGE, Population
from spikewright.training.spiking import spiking_level, spiking_rate


def _typical(weight: Tensor, is_readout: bool) -> Tensor:
    """For each channel, the size of the layer's weights. An output in a smaller unit than the others has its own."""
    squares, counts = (each.sum((1, 2, 3), keepdim=True) for each in (weight.square(), weight != 0))
    shared = torch.full_like(squares, float(squares.sum() / counts.sum().clamp(min=1)) ** 0.5 or 1.0)
    own = 2 * (squares / counts.clamp(min=1)).sqrt()
    return torch.where((own > 0) & (own < shared), own, shared) if is_readout else shared


class _Layer(nn.Module):
    """Parameters are in units of the layer's typical weight, so that one learning rate suits all layers."""

    def __init__(self, population: Population, levels: dict[str, int]) -> None:
        super().__init__()
        gain = (
            population.unit
            if population.is_readout
            else np.ones(population.grid[0])
            if population.is_gathered
            else 1 / population.divisor
        )
        weights = [torch.tensor(p.kernel.scaled(gain).weight, dtype=torch.float32) for p in population.projections]
        # A zero is a synapse that is not there, as in a shortcut, a slice or a pruned model.
        self._masks = [weight != 0 for weight in weights]
        self._sizes = [_typical(weight, population.is_readout) for weight in weights]
        self.relative = nn.ParameterList(weight / size for weight, size in zip(weights, self._sizes, strict=True))
        self._bias = torch.tensor(population.bias * gain[:, None, None], dtype=torch.float32)
        # A bias moves as far as a weight does on a typical level, which is a small part of the largest.
        inputs = (max(levels.get(p.source, 1) / 16, 1) for p in population.projections)
        self._bias_size = torch.stack(
            [size[:, 0] * level for size, level in zip(self._sizes, inputs, strict=True)]
        ).amin(0)
        self.shift = nn.Parameter(torch.zeros(len(gain), 1, 1))
        self.requires_grad_(not (population.is_max_pool or population.is_gathered))

    def weights(self) -> list[Tensor]:
        return [
            each * (torch.as_tensor(size) * torch.as_tensor(mask))
            for each, size, mask in zip(self.relative, self._sizes, self._masks, strict=True)
        ]

    def bias(self) -> Tensor:
        return torch.as_tensor(self._bias) + self.shift * torch.as_tensor(self._bias_size)


class CircuitModel(nn.Module):
    def __init__(self, circuit: Circuit) -> None:
        super().__init__()
        self.circuit = circuit
        self.layers = [_Layer(population, circuit.levels) for population in circuit.populations]
        self._registered = nn.ModuleList(self.layers)
        self._fan_outs = {name: torch.tensor(counts, dtype=torch.float32) for name, counts in circuit.fan_outs.items()}
        self.spike_cost = torch.zeros(())
        """After a forward pass: synaptic operations a sample (in the rate code, and step), with their gradient."""

    def forward(self, x: np.ndarray) -> Tensor:
        circuit, code = self.circuit, self.circuit.code
        # The inputs, and then each layer's rates or levels.
        sent = {name: torch.tensor(each.coded(x) / INPUT_RANGE).float() for name, each in circuit.inputs.items()}
        trains: dict[str, Tensor] = {}
        self.spike_cost, readouts = torch.zeros(()), []
        for population, layer in zip(circuit.populations, self.layers, strict=True):
            name, weights = population.name, layer.weights()
            parts = [project(p, w, sent[p.source]) for p, w in zip(population.projections, weights, strict=True)]
            current = torch.stack(parts).amax(0) if population.is_max_pool else sum(parts, layer.bias())
            if population.is_gathered:
                current = torch.stack(parts).prod(0) / current.new_tensor(population.threshold)[:, None, None]
            if population.is_readout:
                readouts.append(current.flatten(1))
                continue
            start = torch.tensor(population.start / population.threshold, dtype=torch.float32)[:, None, None]
            if isinstance(code, RateCode):
                assert isinstance(circuit.neuron, IntegrateAndFire)
                currents = _currents_by_step(population, weights, current, trains, code.timesteps)
                sent[name], steps = spiking_rate(current, currents, circuit.neuron, start)
                trains[name], spikes = torch.stack(steps), sent[name]
            else:
                sent[name], spikes = spiking_level(current, start, population, code)
            self.spike_cost = self.spike_cost + (spikes.mean(0) * torch.as_tensor(self._fan_outs[name])).sum()
        return torch.cat(readouts, 1)[:, torch.tensor(circuit.output_order).flatten().long()]


@torch.no_grad()
def _currents_by_step(
    population: Population, weights: list[Tensor], mean: Tensor, trains: dict[str, Tensor], steps: int
) -> list[Tensor]:
    heard = [
        project(p, weight, trains[p.source].flatten(0, 1)).unflatten(0, (steps, -1))
        for p, weight in zip(population.projections, weights, strict=True)
        if not p.is_analogue
    ]
    if population.is_max_pool:
        return list(torch.stack(heard).cumsum(1).amax(0).diff(dim=0, prepend=torch.zeros_like(mean)[None]))
    return list(sum((each - each.mean(0) for each in heard), mean.expand(steps, *mean.shape)))
