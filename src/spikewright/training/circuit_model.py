"""A spiking network in the form that trains: float weights for thresholds of one, run through true spikes."""

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.engine.tensor import project, scaled_input
from spikewright.network.circuit import INPUT_FRACTION_BITS, INPUT_LIMIT, Circuit, Population
from spikewright.network.float_network import INPUT
from spikewright.training.spiking import spiking_rate


class _Layer(nn.Module):
    """Parameters are in units of the layer's typical weight, so that one learning rate suits all layers."""

    def __init__(self, population: Population, is_readout: bool) -> None:
        super().__init__()
        gain = population.unit if is_readout else 1 / population.threshold
        weights = [torch.tensor(p.kernel.scaled(gain).weight, dtype=torch.float32) for p in population.projections]
        # A zero is a synapse that is not there, as in a shortcut, a slice or a pruned model.
        self._masks = [weight != 0 for weight in weights]
        self._sizes = [
            float(weight.square().sum() / mask.sum().clamp(min=1)) ** 0.5 or 1.0
            for weight, mask in zip(weights, self._masks, strict=True)
        ]
        self.relative = nn.ParameterList(weight / size for weight, size in zip(weights, self._sizes, strict=True))
        self._bias = torch.tensor(population.bias * gain[:, None, None], dtype=torch.float32)
        self.shift = nn.Parameter(torch.zeros(len(gain), 1, 1))
        self.requires_grad_(not population.is_max_pool)

    def weights(self) -> list[Tensor]:
        return [
            each * (size * torch.as_tensor(mask))
            for each, size, mask in zip(self.relative, self._sizes, self._masks, strict=True)
        ]

    def bias(self) -> Tensor:
        return torch.as_tensor(self._bias) + self.shift * min(self._sizes)


class CircuitModel(nn.Module):
    def __init__(self, circuit: Circuit) -> None:
        super().__init__()
        self.circuit = circuit
        self.layers = [_Layer(population, population is circuit.readout) for population in circuit.populations]
        self._registered = nn.ModuleList(self.layers)
        self._fan_outs = {name: torch.tensor(counts, dtype=torch.float32) for name, counts in circuit.fan_outs.items()}
        self.spike_cost = torch.zeros(())
        """After a forward pass: synaptic operations a sample and step, with their gradient."""

    def forward(self, x: np.ndarray) -> Tensor:
        circuit, steps = self.circuit, self.circuit.timesteps
        coded = scaled_input(circuit.input, x.reshape(len(x), -1)).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        rates = {INPUT: coded.float() / 2**INPUT_FRACTION_BITS}
        trains: dict[str, Tensor] = {}
        for population, layer in zip(circuit.populations, self.layers, strict=True):
            pairs = list(zip(population.projections, layer.weights(), strict=True))
            means = [project(p.kernel, weight, rates[p.source]) for p, weight in pairs]
            mean = torch.stack(means).amax(0) if population.is_max_pool else sum(means, layer.bias())
            if population is circuit.readout:
                break
            with torch.no_grad():
                heard = [
                    project(p.kernel, weight, trains[p.source].flatten(0, 1)).unflatten(0, (steps, -1))
                    for p, weight in pairs
                    if p.source != INPUT
                ]
                if population.is_max_pool:
                    currents = torch.stack(heard).cumsum(1).amax(0).diff(dim=0, prepend=torch.zeros_like(mean)[None])
                else:
                    currents = sum((each - each.mean(0) for each in heard), mean.expand(steps, *mean.shape))
            start = torch.tensor(population.start / population.threshold, dtype=torch.float32)[:, None, None]
            rates[population.name], spikes = spiking_rate(mean, list(currents), circuit.neuron, start)
            trains[population.name] = torch.stack(spikes)
        self.spike_cost = sum(
            ((rates[name].mean(0) * torch.as_tensor(self._fan_outs[name])).sum() for name in trains), torch.zeros(())
        )
        return mean.flatten(1)[:, torch.tensor(circuit.output_order).flatten().long()]
