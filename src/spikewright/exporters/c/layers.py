"""Populations and their projections as the templates take them, with their constants put in tables."""

from dataclasses import dataclass
from math import prod

import numpy as np

from spikewright.exporters.c.tables import Array, Tables
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel, Pair
from spikewright.network.populations import Population, Projection
from spikewright.network.synapses import synapse_matrix


@dataclass(frozen=True)
class Link:
    """A projection. Weights from the input lie by output channel, and those from spikes by tap and source channel."""

    source: str
    grid: Grid  # the source's
    kernel: Kernel
    weights: Array
    sparse_rows: tuple[Array, Array] | None = None  # where each channel's weights start, and the input of each

    @property
    def taps(self) -> tuple[int, ...]:
        return self.kernel.weight.shape[2:]

    @property
    def inputs(self) -> int:
        """Of a group."""
        return self.kernel.weight.shape[1]

    @property
    def outputs(self) -> int:
        """Of a group."""
        return len(self.kernel.weight) // self.kernel.groups

    @property
    def is_depthwise(self) -> bool:
        return self.kernel.is_depthwise and self.kernel.groups > 1


@dataclass(frozen=True)
class PoolWindow:
    """The places that a max pool reads in one source, each given by its padding."""

    source: str
    grid: Grid  # the source's
    stride: Pair
    tops: Array
    lefts: Array


@dataclass(frozen=True)
class Layer:
    number: int
    population: Population
    is_readout: bool
    from_input: list[Link]
    from_spikes: list[Link]
    pool_windows: list[PoolWindow]
    constants: dict[str, str]  # C expressions, for the neuron at channel c, row y and column x

    @property
    def name(self) -> str:
        return c_name(self.number)

    @property
    def grid(self) -> Grid:
        return self.population.grid

    @property
    def size(self) -> int:
        return prod(self.grid)


def c_name(number: int) -> str:
    return f"layer{number}"


def layers_of(circuit: Circuit, tables: Tables, trace_tables: Tables) -> list[Layer]:
    """`trace_tables` gets what is needed only to report spikes."""
    names = {INPUT: "input"} | {each.name: c_name(number) for number, each in enumerate(circuit.populations)}
    layers = []
    for number, population in enumerate(circuit.populations):
        name, is_readout = c_name(number), population is circuit.readout
        links = [
            _link(f"{name}_{index}", each, names[each.source], circuit.grids[each.source], tables)
            for index, each in enumerate(() if population.is_max_pool else population.projections)
        ]
        constants = _add_grids(name, _neuron_constants(population, circuit), tables)
        if not is_readout:
            constants |= _add_grids(name, {"fan_out": circuit.fan_outs[population.name]}, trace_tables)
        from_input = [link for link in links if link.source == names[INPUT]]
        from_spikes = [link for link in links if link.source != names[INPUT]]
        windows = _pool_windows(population, circuit, names, tables) if population.is_max_pool else []
        layers.append(Layer(number, population, is_readout, from_input, from_spikes, windows, constants))
    return layers


def _add_grids(layer: str, grids: dict[str, np.ndarray], tables: Tables) -> dict[str, str]:
    return {part: tables.add_grid(f"{layer}_{part}", values) for part, values in grids.items()}


def _neuron_constants(population: Population, circuit: Circuit) -> dict[str, np.ndarray]:
    start = population.start[:, None, None]
    threshold = {} if population is circuit.readout else {"threshold": population.threshold[:, None, None]}
    if isinstance(circuit.code, RateCode):
        return {"bias": population.bias, "start": start} | threshold
    # A temporal code adds the bias once, so the starting potential can be part of it.
    return {} if population.is_max_pool else {"bias": population.bias + start} | threshold


def _link(name: str, projection: Projection, source: str, grid: Grid, tables: Tables) -> Link:
    kernel, weights, sparse_rows = projection.kernel, projection.kernel.weight, None
    if projection.source != INPUT:  # A spike adds a row of weights, one for each channel that hears it.
        weights = weights.reshape(kernel.groups, -1, *weights.shape[1:]).transpose(3, 4, 0, 2, 1)
    elif kernel.size == (1, 1) and 2 * np.count_nonzero(weights) < weights.size:
        # Slices of the input leave a dense layer mostly zeros.
        matrix = synapse_matrix(kernel, grid)
        sparse_rows = tables.add(f"{name}_starts", matrix.indptr), tables.add(f"{name}_places", matrix.indices)
        weights = matrix.data
    else:
        weights = weights.transpose(0, 2, 3, 1)
    return Link(source, grid, kernel, tables.add(f"{name}_weights", weights), sparse_rows)


def _pool_windows(pool: Population, circuit: Circuit, names: dict[str, str], tables: Tables) -> list[PoolWindow]:
    paddings: dict[tuple[str, Pair], list[Pair]] = {}
    for projection in pool.projections:
        paddings.setdefault((projection.source, projection.kernel.stride), []).append(projection.kernel.padding)
    windows = []
    for index, ((source, stride), places) in enumerate(paddings.items()):
        tops, lefts = (
            tables.add(f"{names[pool.name]}_{index}_{side}", values)
            for side, values in zip(("tops", "lefts"), np.transpose(places), strict=True)
        )
        windows.append(PoolWindow(names[source], circuit.grids[source], stride, tops, lefts))
    return windows
