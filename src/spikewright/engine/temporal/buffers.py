"""Where the closed form keeps each layer's levels: channel-last, inside a border of zeros that stands for padding."""

from dataclasses import dataclass, replace

import numpy as np

from spikewright.engine.inputs import CELLS
from spikewright.engine.memory import CACHE_LINE, round_up
from spikewright.engine.temporal.products import BLOCK
from spikewright.engine.temporal.winograd import has_its_shape, transformed_weights
from spikewright.network.circuit import Circuit
from spikewright.network.kernel import Grid, Kernel, Pair
from spikewright.network.populations import Population, Projection

LARGEST_BYTE = 127  # Two products of such levels and weights fit 16 bits.
_QUICKEST_BYTE = 63  # With more levels, their sums must be widened so often that Winograd's method is quicker.


@dataclass(frozen=True)
class Buffer:
    """Offsets and sizes are in bytes."""

    grid: Grid
    dtype: np.dtype
    channels: int  # with padding
    border: tuple[Pair, Pair]  # before and after, for rows and columns
    start: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.grid[1] + sum(self.border[0]), self.grid[2] + sum(self.border[1]), self.channels

    @property
    def position_size(self) -> int:
        return self.channels * self.dtype.itemsize

    @property
    def row_size(self) -> int:
        return self.shape[1] * self.position_size

    @property
    def sample_size(self) -> int:
        return self.shape[0] * self.row_size

    def places(self, samples: int, size: Pair, stride: Pair = (1, 1)) -> np.ndarray:
        """The offset of every `stride`-th position, `size` of them, in one sample after another."""
        sample, row, column = np.indices((samples, *size), sparse=True)
        rows, columns = self.border[0][0] + row * stride[0], self.border[1][0] + column * stride[1]
        return (self.start + sample * self.sample_size + rows * self.row_size + columns * self.position_size).ravel()

    def gaps(self, samples: int) -> np.ndarray:
        """The start and end of each stretch of border: before each row of values, and after the last."""
        rows = self.places(samples, (self.grid[1], 1))
        ends = rows + self.grid[2] * self.position_size
        return np.column_stack([np.append(self.start, ends), np.append(rows, self.spare(samples))])

    def read(self, memory: np.ndarray, samples: int) -> np.ndarray:
        """A view of the values, as (samples, *grid)."""
        cells = memory[self.start : self.start + samples * self.sample_size].view(self.dtype)
        (top, _), (left, _), (channels, height, width) = *self.border, self.grid
        inside = cells.reshape(samples, *self.shape)[:, top : top + height, left : left + width, :channels]
        return inside.transpose(0, 3, 1, 2)

    def end(self, samples: int) -> int:
        """There is a spare position after the last, for results that have none, and room to code past a row."""
        return round_up(self.spare(samples) + max(self.position_size, 2 * CELLS), CACHE_LINE)

    def spare(self, samples: int) -> int:
        return self.start + samples * self.sample_size


@dataclass(frozen=True)
class Layer:
    """A population as the closed form runs it."""

    population: Population
    # With Winograd's method: the projection that takes it, and its weights. Positions then come in squares of four.
    squared: tuple[Projection, Kernel] | None = None

    @property
    def size(self) -> Pair:
        """Of the positions that are worked out, which fill whole squares."""
        side, (height, width) = 2 if self.squared else 1, self.population.grid[1:]
        return round_up(height, side), round_up(width, side)

    def in_order(self, by_position: np.ndarray) -> np.ndarray:
        """From (samples, *size) to the order in which positions are worked out."""
        side = 2 if self.squared else 1
        return by_position.reshape(-1, side, self.size[1] // side, side).swapaxes(1, 2).ravel()


def layers_of(circuit: Circuit) -> list[Layer]:
    """Before each resampled kernel comes a layer that copies levels to their new positions."""
    layers, levels = [], dict(circuit.levels)
    for population in circuit.populations:
        projections = list(population.projections)
        for number, projection in enumerate(projections):
            if projection.resampling and not population.is_gathered:
                source, name = circuit.named[projection.source], f"<copy {number} for {population.name}>"
                ones, zeros = np.ones_like(source.threshold), np.zeros_like(source.threshold)
                copying = replace(projection, kernel=Kernel.diagonal(ones.astype(np.int16), projection.resampling.size))
                copy = Population(name, (copying,), zeros[:, None, None], ones, zeros, source.unit)
                layers.append(
                    Layer(replace(copy, lowest_level=source.lowest_level, highest_level=source.highest_level))
                )
                projections[number], levels[name] = Projection(name, projection.kernel), source.levels
        squared = (
            (p, weights)
            for p in projections
            if has_its_shape(p) and (levels[p.source] > _QUICKEST_BYTE or not _fits_bytes(p.kernel))
            if (weights := transformed_weights(p, levels[p.source]))
        )
        layers.append(Layer(replace(population, projections=tuple(projections)), next(squared, None)))
    return layers


def _fits_bytes(kernel: Kernel) -> bool:
    return bool(kernel.weight.min() >= -LARGEST_BYTE and kernel.weight.max() <= LARGEST_BYTE)


def buffers_of(circuit: Circuit, layers: list[Layer]) -> dict[str, Buffer]:
    """Not yet given their starts. Levels are bytes where they, and the weights that multiply them in bulk, fit."""
    grids = circuit.grids | {each.population.name: each.population.grid for each in layers}
    borders = {name: np.zeros((2, 2), int) for name in grids}
    dtypes: dict[str, np.dtype] = dict.fromkeys(grids, np.dtype(np.int16))
    for layer in layers:
        each = layer.population
        fits_bytes = each.lowest_level == 0 and each.levels <= LARGEST_BYTE
        dtypes[each.name] = np.dtype(np.int32 if each.is_readout else np.int8 if fits_bytes else np.int16)
        for projection in (p for p in each.projections if not p.resampling):
            source, kernel = projection.source, replace(projection.kernel, size=layer.size)
            borders[source] = np.maximum(borders[source], kernel.margins(*grids[source][1:]))
            is_squared = layer.squared and layer.squared[0] is projection
            if is_squared or not (kernel.is_depthwise or _fits_bytes(kernel)):
                dtypes[source] = np.dtype(np.int16)
        for factor in each.projections if each.is_product else ():
            dtypes[factor.source] = np.dtype(np.int16)
            if (moving := factor.resampling) and not (moving.rows.weights.all() and moving.columns.weights.all()):
                borders[factor.source][0, 0] = max(borders[factor.source][0, 0], 1)  # for the zeros that it reads
    buffers = {}
    for name, grid in grids.items():
        (top, bottom), (left, right) = borders[name].tolist()
        channels = grid[0] if name in circuit.inputs else round_up(grid[0], BLOCK)
        buffers[name] = Buffer(grid, dtypes[name], channels, ((top, bottom), (left, right)))
    return buffers


def placed(buffers: dict[str, Buffer], layers: list[Layer], start: int, samples: int) -> dict[str, Buffer]:
    """With starts from `start` on. A layer takes the first gap among levels still to be heard, so memory stays cached.

    The inputs keep theirs, and with it their borders.
    """
    last_heard = {p.source: number for number, each in enumerate(layers) for p in each.population.projections}
    written = {each.population.name: number for number, each in enumerate(layers)}
    found: dict[str, Buffer] = {}
    for name in sorted(buffers, key=lambda name: written.get(name, -1)):
        is_free = (each for each in written if last_heard.get(each, len(layers)) < written.get(name, 0))
        buffer = replace(buffers[name], start=start)
        for other in sorted((found[each] for each in found.keys() - is_free), key=lambda other: other.start):
            if other.start < buffer.end(samples):
                buffer = replace(buffer, start=other.end(samples))
        found[name] = buffer
    return found
