"""A spiking network as a `torch.nn.Module`, for tools that measure a model through hooks, as NeuroBench does.

The tensor engine does the run, but every weighted sum and every step's spikes go through a submodule.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.engine.rate.tensor import TensorRates
from spikewright.engine.temporal.tensor import TensorLevels
from spikewright.engine.tensor import Step, TensorEngine, project
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import Network
from spikewright.network.populations import Population, Projection


class Synapses(nn.Conv2d):
    """A projection's weights, in their own type. A dense layer is a convolution as large as its input."""

    def __init__(self, projection: Projection) -> None:
        kernel = projection.kernel
        outputs, inputs, rows, columns = kernel.weight.shape
        geometry = kernel.stride, 0, kernel.dilation, kernel.groups
        super().__init__(inputs * kernel.groups, outputs, (rows, columns), *geometry, bias=False, device="meta")
        self.weight = nn.Parameter(torch.tensor(kernel.weight), requires_grad=False)
        self.projection = projection

    def forward(self, x: Tensor) -> Tensor:
        # The padding is added in here, so that a hook does not take it for input.
        return project(self.projection, self.weight.double(), x)


class Spikes(nn.ReLU):
    """Passes on what a layer sends in a step: -1, 0 or 1. It is a ReLU by class only, which is how tools find it."""

    def forward(self, spikes: Tensor) -> Tensor:
        return spikes


class Layer(nn.Module):
    def __init__(self, population: Population) -> None:
        super().__init__()
        self.name = population.name
        self.synapses = nn.ModuleList(map(Synapses, population.projections))
        self.spikes = None if population.is_readout else Spikes()
        for name in ("bias", "threshold", "start"):  # so that they count towards the module's size
            self.register_buffer(name, torch.tensor(getattr(population, name)))

    def extra_repr(self) -> str:
        return repr(self.name)


class SpikingModule(nn.Module):
    """Takes a batch as the float model does, and gives the engines' logits. No gradient flows through it."""

    def __init__(self, circuit: Circuit, network: Network) -> None:
        super().__init__()
        self.circuit, self._network = circuit, network
        self.layers = nn.ModuleList(map(Layer, circuit.populations))

    def forward(self, *inputs: Any, **named: Any) -> Tensor | tuple[Tensor, ...]:
        x = self._network.checked_input(named or (inputs[0] if len(inputs) == 1 else inputs))
        device = next(self.buffers()).device
        engine = (_Rates if self.circuit.is_rate_coded else _Levels)(self.circuit, device=str(device))
        engine.layers = {layer.name: layer for layer in self.modules() if isinstance(layer, Layer)}
        result = engine.run(x, threads=1)
        result.shapes = tuple(self._network.output_shapes) if len(self.circuit.readouts) > 1 else ()
        outputs = tuple(torch.from_numpy(each).to(device) for each in result.outputs)
        return outputs if len(outputs) > 1 else outputs[0]


class _ThroughModules(TensorEngine):
    layers: dict[str, Layer]

    def _run(self, x: np.ndarray) -> Iterator[Step]:
        circuit = self.circuit
        self._synapses = {
            projection: synapses
            for each in circuit.populations
            for projection, synapses in zip(each.projections, self.layers[each.name].synapses, strict=True)
        }
        # A rate-coded max pool looks at spike counts. For each of its projections: those so far, and their sums.
        pools = (each for each in circuit.populations if each.is_max_pool and circuit.is_rate_coded)
        self._counts: dict[Projection, tuple[Any, Any]] = {p: (0, 0) for each in pools for p in each.projections}
        for step in super()._run(x):
            for name, spikes in step["spikes"].items():
                if (module := self.layers[name].spikes) is not None:
                    module(spikes)
            yield step

    def _project(self, projection: Projection, x: Tensor) -> Tensor:
        before, total = self._counts.get(projection, (0, 0))
        sums = total + self._synapses[projection](x - before).round()
        if projection in self._counts:
            self._counts[projection] = x, sums
        return sums


class _Rates(_ThroughModules, TensorRates):
    pass


class _Levels(_ThroughModules, TensorLevels):
    pass
