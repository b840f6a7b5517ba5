"""Populations and their projections as the templates take them, with their constants put in tables."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from spikewright.exporters.c.inputs import inputs_of
from spikewright.exporters.c.packing import BLOCK, Packing, packed, taps_lie_together
from spikewright.exporters.c.tables import Array, Tables
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode
from spikewright.network.kernel import Grid, Kernel, Pair
from spikewright.network.populations import Ladder, Population, Projection
from spikewright.network.synapses import synapse_matrix

_LONG_RUN = 24  # weights


@dataclass(frozen=True)
class Source:
    """A layer or an input as a projection sees it."""

    name: str  # a layer's or, for an input, the pointer to it
    grid: Grid
    seen_grid: Grid  # after any resampling
    resampling: tuple[tuple[Array, Array], ...] = ()  # for rows and for columns: each position's sources, and weights


@dataclass(frozen=True)
class Link:
    """A projection. Unless packed, an input's weights lie by output channel, and others by tap and source channel."""

    source: Source
    kernel: Kernel
    weights: Array
    taps_lie_together: bool
    packing: Packing | None = None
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

    @property
    def is_dense(self) -> bool:
        """Whether its one position hears every neuron of the source."""
        kernel = self.kernel
        is_plain = (kernel.size, kernel.padding, kernel.dilation, kernel.groups) == ((1, 1), (0, 0), (1, 1), 1)
        return is_plain and self.taps == self.source.grid[1:]

    @property
    def takes_dot(self) -> bool:
        """Of a link from the input: whether it is left to `dot`, which pays on a long run of 16-bit weights."""
        run = self.inputs * (self.taps[1] if self.taps_lie_together else 1)
        return run >= _LONG_RUN and self.weights.dtype == np.int16 and not (self.packing or self.sparse_rows)


@dataclass(frozen=True)
class PoolWindow:
    """The places that a max pool reads in one source, each given by its padding."""

    source: Source
    stride: Pair
    tops: Array
    lefts: Array


@dataclass(frozen=True)
class Layer:
    number: int
    population: Population
    from_input: list[Link]
    from_spikes: list[Link]
    pool_windows: list[PoolWindow]
    gathered: list[Source]  # A gate's two factors, or what is interpolated.
    constants: dict[str, str]  # C expressions, for the neuron at channel c, row y and column x
    ladder: Array | None  # by rung: the potential or, if `constants` has no threshold, the level

    @property
    def is_readout(self) -> bool:
        return self.population.is_readout

    @property
    def packed_links(self) -> list[tuple[Link, Packing]]:
        return [(link, link.packing) for link in self.from_input + self.from_spikes if link.packing]

    @property
    def starts_from_bias(self) -> bool:
        """Whether its kernels read the table of biases themselves, which saves copying it at each position."""
        return bool(self.from_spikes) and not self.from_input and all(link.packing for link in self.from_spikes)

    @property
    def fires_in_blocks(self) -> bool:
        is_relu = not (self.is_readout or self.ladder or self.population.lowest_level)
        return is_relu and bool(self.packed_links) and self.grid[0] % BLOCK == 0

    @property
    def padded_channels(self) -> int:
        return max([self.grid[0], *(packing.channels for _, packing in self.packed_links)])

    @property
    def heard(self) -> list[Source]:
        """The layers that it listens to."""
        return [link.source for link in self.from_spikes] + [each.source for each in self.pool_windows] + self.gathered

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
    names = {name: f"(input + {each.start})" if each.start else "input" for name, each in inputs_of(circuit).items()}
    names |= {each.name: c_name(number) for number, each in enumerate(circuit.populations)}
    layers = []
    for number, population in enumerate(circuit.populations):
        name = c_name(number)
        from_input: list[Link] = []
        from_spikes: list[Link] = []
        sources = [
            _source(f"{name}_{index}", each, names[each.source], circuit.grids[each.source], tables)
            for index, each in enumerate(population.projections)
        ]
        if not (population.is_max_pool or population.is_gathered):  # Their kernels are ones.
            for index, (each, source) in enumerate(zip(population.projections, sources, strict=True)):
                link = _link(f"{name}_{index}", each, source, circuit, tables)
                (from_input if each.is_analogue else from_spikes).append(link)
        windows = _pool_windows(name, population, sources, tables) if population.is_max_pool else []
        gathered = sources if population.is_gathered else []
        ladder = tables.add(f"{name}_ladder", _by_rung(population, population.ladder)) if population.ladder else None
        layer = Layer(number, population, from_input, from_spikes, windows, gathered, {}, ladder)
        constants = _add_constants(layer, _neuron_constants(population, circuit), tables)
        if not population.is_readout:
            constants |= _add_constants(layer, {"fan_out": circuit.fan_outs[population.name]}, trace_tables)
        layers.append(replace(layer, constants=constants))
    return layers


def _add_constants(layer: Layer, grids: dict[str, np.ndarray], tables: Tables) -> dict[str, str]:
    """The kernels take their tables as whole blocks of 32-bit numbers."""
    is_for_kernel = {"bias": layer.starts_from_bias, "threshold": layer.fires_in_blocks}
    padding = [(0, layer.padded_channels - layer.grid[0]), (0, 0), (0, 0)]
    return {
        part: tables.add_grid(f"{layer.name}_{part}", np.pad(values, padding), np.int32)
        if is_for_kernel.get(part)
        else tables.add_grid(f"{layer.name}_{part}", values)
        for part, values in grids.items()
    }


def _neuron_constants(population: Population, circuit: Circuit) -> dict[str, np.ndarray]:
    bias, start = population.bias, population.start[:, None, None]
    threshold = {} if population.is_readout else {"threshold": population.threshold[:, None, None]}
    if isinstance(circuit.code, RateCode):
        return {"bias": bias, "start": start} | threshold
    if population.ladder:
        after_ladder = {} if _channels_fire_alike(population) else {"start": start} | threshold
        shift, multiplier = population.ladder.shift[:, None, None], population.ladder.multiplier[:, None, None]
        return {"bias": bias, "shift": shift, "multiplier": multiplier} | after_ladder
    # A temporal code adds the bias once, so the starting potential can be part of it.
    return {} if population.is_max_pool else {"bias": bias + start} | threshold


def _channels_fire_alike(population: Population) -> bool:
    return not (np.ptp(population.threshold) or np.ptp(population.start))


def _by_rung(population: Population, ladder: Ladder) -> np.ndarray:
    """Levels where one table serves every channel, as they take less flash than potentials and save a division."""
    if not _channels_fire_alike(population):
        return ladder.potentials
    levels = (ladder.potentials + population.start[0]) // population.threshold[0]
    return levels.clip(population.lowest_level, population.highest_level)


def _source(name: str, projection: Projection, source: str, grid: Grid, tables: Tables) -> Source:
    resampling = projection.resampling
    axes = {"row": resampling.rows, "column": resampling.columns} if resampling else {}
    arrays = tuple(
        (tables.add(f"{name}_{axis}_sources", taps.sources), tables.add(f"{name}_{axis}_weights", taps.weights))
        for axis, taps in axes.items()
    )
    return Source(source, grid, projection.seen_grid(grid), arrays)


def _link(name: str, projection: Projection, source: Source, circuit: Circuit, tables: Tables) -> Link:
    kernel, weights, sparse_rows = projection.kernel, projection.kernel.weight, None
    together = taps_lie_together(projection)
    # Slices of the input leave a dense layer mostly zeros.
    if projection.is_analogue and kernel.size == (1, 1) and 2 * np.count_nonzero(weights) < weights.size:
        matrix = synapse_matrix(kernel, source.grid)
        sparse_rows = tables.add(f"{name}_starts", matrix.indptr), tables.add(f"{name}_places", matrix.indices)
        weights = matrix.data
    elif not circuit.is_rate_coded and (found := packed(projection, circuit.levels.get(projection.source, 0))):
        packing, weights = found
        return Link(source, kernel, tables.add(f"{name}_weights", weights, np.int16, " ALIGNED"), together, packing)
    elif projection.is_analogue:
        weights = weights.transpose(0, 2, 3, 1)
    else:  # A spike adds a row of weights, one for each channel that hears it.
        weights = weights.reshape(kernel.groups, -1, *weights.shape[1:]).transpose(3, 4, 0, 2, 1)
    return Link(source, kernel, tables.add(f"{name}_weights", weights), together, sparse_rows=sparse_rows)


def _pool_windows(name: str, pool: Population, sources: list[Source], tables: Tables) -> list[PoolWindow]:
    paddings: dict[tuple[Source, Pair], list[Pair]] = {}
    for projection, source in zip(pool.projections, sources, strict=True):
        paddings.setdefault((source, projection.kernel.stride), []).append(projection.kernel.padding)
    windows = []
    for index, ((source, stride), places) in enumerate(paddings.items()):
        tops, lefts = np.transpose(places)
        arrays = tables.add(f"{name}_{index}_tops", tops), tables.add(f"{name}_{index}_lefts", lefts)
        windows.append(PoolWindow(source, stride, *arrays))
    return windows
