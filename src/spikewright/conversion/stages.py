"""A float network in the shape of a spiking one: what lowering gives, and what each code makes integers of."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import numpy as np

from spikewright.network.float_network import Network
from spikewright.network.kernel import Grid
from spikewright.network.layers import Activation, MaxPool, Relu
from spikewright.network.populations import Projection, gathers

PROBES = np.concatenate([-np.geomspace(1e-6, 1e9, 400), [0], np.geomspace(1e-6, 1e9, 400)])
"""Currents at which an activation shows its extremes."""


@dataclass(frozen=True)
class Relay:
    """Neurons that pass on a value of either sign as it is, so that the layers around them need not be merged."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x


@dataclass(frozen=True, eq=False)
class Stage:
    """A population while it is still float. With no activation it is a readout."""

    name: str
    projections: tuple[Projection, ...]
    bias: np.ndarray
    activation: Relu | Relay | Activation | MaxPool | None
    is_product: bool = False  # of its two projections

    @property
    def grid(self) -> Grid:
        return self.projections[0].kernel.grid

    @property
    def is_gathered(self) -> bool:
        return gathers(self.projections, self.is_product)

    @property
    def is_signed(self) -> bool:
        """Whether it can go below zero."""
        if isinstance(self.activation, Activation):
            return bool(self.activation.apply(PROBES).min() < 0)
        return isinstance(self.activation, Relay)

    def activated(self, current: np.ndarray) -> np.ndarray:
        return (
            current
            if self.activation is None or isinstance(self.activation, MaxPool)
            else self.activation.apply(current)
        )


@dataclass(frozen=True, eq=False)
class Stages:
    network: Network
    input_orders: dict[str, np.ndarray]  # for each input, a grid of indices into a flattened sample
    stages: tuple[Stage, ...]
    output_order: np.ndarray  # as the circuit's

    @property
    def largest_grid(self) -> int:
        """The most values that the input or a stage has."""
        return max(prod(self.network.input_shape), *(prod(stage.grid) for stage in self.stages))

    @property
    def weight_count(self) -> int:
        return sum(p.kernel.weight.size for stage in self.stages for p in stage.projections)

    @cached_property
    def senders(self) -> dict[str, str]:
        """For each stage, the one whose values it sends: itself or, for a max pool, the one that it pools."""
        senders: dict[str, str] = {}
        for stage in self.stages:
            is_pool = isinstance(stage.activation, MaxPool)
            senders[stage.name] = senders[stage.projections[0].source] if is_pool else stage.name
        return senders

    def run(self, x: np.ndarray) -> Iterator[tuple[Stage, np.ndarray, np.ndarray]]:
        """Each stage with its current and its activation, holding no more of them than later stages need."""
        values = {name: x.reshape(len(x), -1)[:, order] for name, order in self.input_orders.items()}
        last_readers = {p.source: stage for stage in self.stages for p in stage.projections}
        for stage in self.stages:
            parts = (p.apply(values[p.source]) for p in stage.projections)
            if stage.is_product or isinstance(stage.activation, MaxPool):
                current = reduce(np.multiply if stage.is_product else np.maximum, parts)
            else:
                current = sum(parts, stage.bias.astype(np.float32))
            values = {name: value for name, value in values.items() if last_readers.get(name) is not stage}
            values[stage.name] = stage.activated(current)
            yield stage, current, values[stage.name]

    def activations(self, x: np.ndarray) -> Iterator[tuple[Stage, np.ndarray]]:
        return ((stage, y) for stage, _, y in self.run(x))
