"""Counted operations, and the energy that they are estimated to take."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from math import isnan, nan, prod

import numpy as np

from spikewright.evaluation.neurobench import NeuroBenchCounts, float_counts, spiking_counts
from spikewright.evaluation.prices import SHIPPED, Prices, load_prices
from spikewright.evaluation.tally import Tally
from spikewright.evaluation.work import WeightedLayer, Work, gate_work, nanojoules, spiking_work
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import Network

PAPERS = load_prices("papers")
MULTIPLY_PJ, ADD_PJ = PAPERS.float_multiply_add, PAPERS.float_add


@dataclass(frozen=True)
class Operations:
    """The counted work of a layer or a network, and its estimated energy.

    Attributes:
        spikes: The spikes sent, of either sign.
        synops: The synaptic operations received. Each is one spike crossing one non-zero weight.
        multiplies: The multiplications of the input, which are done once for each sample, and those in gates.
        neuron_updates: One addition for each neuron and each step in which it listens or sends.
        energy_nj: The energy in nanojoules. If it is not given, it is worked out at the papers' prices.
    """

    spikes: float = 0.0
    synops: float = 0.0
    multiplies: float = 0.0
    neuron_updates: float = 0.0
    energy_nj: float = nan

    def __post_init__(self) -> None:
        if isnan(self.energy_nj):
            picojoules = self.multiplies * MULTIPLY_PJ + (self.synops + self.neuron_updates) * ADD_PJ
            object.__setattr__(self, "energy_nj", picojoules / 1000)

    def __add__(self, other: "Operations") -> "Operations":
        return Operations(*(mine + getattr(other, name) for name, mine in vars(self).items()))

    def __truediv__(self, count: float) -> "Operations":
        return Operations(*(value / count for value in vars(self).values()))

    def as_dict(self) -> dict[str, float]:
        return vars(self) | {"operations": self.synops + self.multiplies + self.neuron_updates}


@dataclass(frozen=True)
class Energies:
    """The estimated energy of one sample at one set of prices, in nanojoules.

    Attributes:
        energy_nj: The spiking network's.
        ann_energy_nj: The float network's.
        ann_sparse_energy_nj: The float network's, if it skips each multiplication that has a zero in it.
        int8_energy_nj: That of the same network in INT8.
        int8_sparse_energy_nj: That of the INT8 network, if it skips zeros.
    """

    energy_nj: float
    ann_energy_nj: float
    ann_sparse_energy_nj: float
    int8_energy_nj: float
    int8_sparse_energy_nj: float


class Costs(ABC):
    """What one sample costs, on average, the spiking network and the same network in float and in INT8.

    Each figure is worked out when it is first read.
    """

    prices: Prices

    @property
    @abstractmethod
    def work(self) -> dict[str, dict[str, list[Work]]]:
        """The spiking network's, by layer and then by the count that causes it."""

    @property
    @abstractmethod
    def ann_multiplies(self) -> int: ...

    @property
    @abstractmethod
    def neurobench(self) -> NeuroBenchCounts: ...

    @property
    @abstractmethod
    def ann_neurobench(self) -> NeuroBenchCounts: ...

    @property
    @abstractmethod
    def _counted(self) -> dict[str, Operations]: ...

    @abstractmethod
    def _baseline_work(self, is_int8: bool, skips_zeros: bool) -> list[Work]:
        """Of the same network in float or INT8."""

    @cached_property
    def layers(self) -> dict[str, Operations]:
        """The spiking network's operations and energy, by layer name."""
        return {
            name: replace(each, energy_nj=nanojoules(chain(*self.work[name].values()), self.prices))
            for name, each in self._counted.items()
        }

    @property
    def total(self) -> Operations:
        """The spiking network's operations and energy, over all layers."""
        return sum(self.layers.values(), Operations())

    @property
    def ann_energy_nj(self) -> float:
        """The float network's energy at the chosen prices, in nanojoules."""
        return self.dense_nj(self.prices, is_int8=False)

    @property
    def int8_energy_nj(self) -> float:
        """The INT8 network's energy at the chosen prices, in nanojoules."""
        return self.dense_nj(self.prices, is_int8=True)

    def spiking_nj(self, prices: Prices) -> float:
        return sum(nanojoules(chain(*layer.values()), prices) for layer in self.work.values())

    def dense_nj(self, prices: Prices, is_int8: bool) -> float:
        return nanojoules(self._baseline_work(is_int8, skips_zeros=False), prices)

    @property
    def price_sets(self) -> dict[str, Prices]:
        """The shipped ones, and the user's."""
        return {each.name: each for each in (*map(load_prices, SHIPPED), self.prices)}

    @cached_property
    def energies(self) -> dict[str, Energies]:
        """The energies at each shipped set of prices and at the chosen one, by the set's name."""
        ann, int8 = (self._baseline_work(is_int8, skips_zeros=True) for is_int8 in (False, True))
        return {
            name: Energies(
                self.spiking_nj(prices),
                *(self.dense_nj(prices, is_int8=False), nanojoules(ann, prices)),
                *(self.dense_nj(prices, is_int8=True), nanojoules(int8, prices)),
            )
            for name, prices in self.price_sets.items()
        }

    def as_dict(self) -> dict[str, object]:
        return {
            **self.total.as_dict(),
            "ann_multiplies": self.ann_multiplies,
            "prices": self.prices.name,
            **vars(self.energies[self.prices.name]),
            "energies": {name: asdict(each) for name, each in self.energies.items()},
            "neurobench": asdict(self.neurobench),
            "ann_neurobench": asdict(self.ann_neurobench),
            "layers": {name: each.as_dict() for name, each in self.layers.items()},
        }

    def __repr__(self) -> str:
        total = self.total
        counts = f"{total.spikes:,.0f} spikes, {total.synops:,.0f} synops, {total.multiplies:,.0f} multiplies"
        energy = f"{total.energy_nj:,.1f} nJ against {self.ann_energy_nj:,.1f} in float"
        return f"<{type(self).__name__} a sample: {counts}; {energy}, at the prices {self.prices.name!r}>"


@dataclass(frozen=True, eq=False, repr=False)
class ConvertedCosts(Costs):
    circuit: Circuit
    network: Network
    tally: Tally
    prices: Prices = PAPERS

    @cached_property
    def work(self) -> dict[str, dict[str, list[Work]]]:
        circuit, spikes = self.circuit, {name: each.spikes for name, each in self._counted.items()}
        return {
            name: spiking_work(circuit, circuit.named[name], spikes, each.synops, each.neuron_updates)
            for name, each in self._counted.items()
        }

    @property
    def ann_multiplies(self) -> int:
        return self.network.multiplies

    @cached_property
    def neurobench(self) -> NeuroBenchCounts:
        return spiking_counts(self.circuit, self.tally)

    @cached_property
    def ann_neurobench(self) -> NeuroBenchCounts:
        return float_counts(self.network, self.tally)

    @cached_property
    def _counted(self) -> dict[str, Operations]:
        tally = self.tally
        return count_operations(self.circuit, tally.sent, tally.samples, tally.steps / tally.samples)

    @cached_property
    def _weighted(self) -> list[WeightedLayer]:
        return WeightedLayer.all_of(self.network)

    def _baseline_work(self, is_int8: bool, skips_zeros: bool) -> list[Work]:
        work = gate_work(self.network, is_int8)
        for each in self._weighted:
            multiplies: float = each.multiplies
            if skips_zeros:
                weight = each.int8_magnitudes if is_int8 else each.layer.weight
                multiplies = each.products(self.tally.nonzero[each.source], weight) / self.tally.samples
            work += each.work(multiplies, is_int8)
        return work


def count_operations(
    circuit: Circuit, activity: Mapping[str, np.ndarray], samples: int, steps: float
) -> dict[str, Operations]:
    """From the spikes that each neuron sent over `samples` samples, which ran `steps` steps on average."""
    layers = {}
    for population in circuit.populations:
        synops = sum(np.vdot(activity[p.source], p.fan_out(circuit.grids[p.source])) for p in population.spike_inputs)
        layers[population.name] = Operations(
            spikes=int(activity[population.name].sum()) / samples,
            synops=int(synops) / samples,
            multiplies=population.multiplies,
            neuron_updates=prod(population.grid)
            * (steps if circuit.is_rate_coded else circuit.updates_a_neuron(population)),
        )
    return layers
