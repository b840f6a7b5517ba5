"""Counted operations, and the energy that they are estimated to take."""

from dataclasses import dataclass
from math import prod

import numpy as np

from spikewright.network.circuit import Circuit

# Picojoules at 45 nm (Horowitz 2014): arithmetic alone, without memory traffic.
MULTIPLY_PJ = 4.6  # a 32-bit float multiply-accumulate
ADD_PJ = 0.9
INT8_MULTIPLY_PJ = 0.23  # an 8-bit multiply and an 8-bit add


@dataclass(frozen=True)
class Operations:
    """A synaptic operation is one spike crossing one non-zero weight."""

    spikes: float = 0.0  # sent, of either sign
    synops: float = 0.0  # received
    multiplies: float = 0.0  # of the input, once a sample
    neuron_updates: float = 0.0  # one add for each neuron and step in which it listens or sends

    def __add__(self, other: "Operations") -> "Operations":
        return Operations(*(mine + getattr(other, name) for name, mine in vars(self).items()))

    def __truediv__(self, count: float) -> "Operations":
        return Operations(*(value / count for value in vars(self).values()))

    @property
    def energy_nj(self) -> float:
        return (self.multiplies * MULTIPLY_PJ + (self.synops + self.neuron_updates) * ADD_PJ) / 1000

    def as_dict(self) -> dict[str, float]:
        operations = self.synops + self.multiplies + self.neuron_updates
        return vars(self) | {"operations": operations, "energy_nj": self.energy_nj}


@dataclass(frozen=True)
class Costs:
    """What one sample costs, on average, the spiking network, layer by layer, and the float network."""

    layers: dict[str, Operations]
    ann_multiplies: float

    @property
    def total(self) -> Operations:
        return sum(self.layers.values(), Operations())

    @property
    def ann_energy_nj(self) -> float:
        return self.ann_multiplies * MULTIPLY_PJ / 1000

    @property
    def int8_energy_nj(self) -> float:
        return self.ann_multiplies * INT8_MULTIPLY_PJ / 1000

    def as_dict(self) -> dict[str, object]:
        others = {name: getattr(self, name) for name in ("ann_multiplies", "ann_energy_nj", "int8_energy_nj")}
        return self.total.as_dict() | others | {"layers": {name: each.as_dict() for name, each in self.layers.items()}}


def count_operations(
    circuit: Circuit, activity: dict[str, np.ndarray], samples: int, steps: float
) -> dict[str, Operations]:
    """From the spikes that each neuron sent over `samples` samples, which ran `steps` steps on average."""
    layers = {}
    for population in circuit.populations:
        timing = circuit.schedule[population.name]
        synops = sum(
            np.vdot(activity[p.source], p.kernel.fan_out(circuit.grids[p.source])) for p in population.spike_inputs
        )
        layers[population.name] = Operations(
            spikes=int(activity[population.name].sum()) / samples,
            synops=int(synops) / samples,
            multiplies=sum(p.kernel.multiplies for p in population.analogue_inputs),
            neuron_updates=prod(population.grid) * (steps if circuit.is_rate_coded else timing.active_steps),
        )
    return layers
