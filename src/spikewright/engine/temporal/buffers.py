"""Where the closed form keeps each layer's levels: channel-last, inside a border of zeros that stands for padding."""

from dataclasses import dataclass

import numpy as np

from spikewright.engine.inputs import CELLS
from spikewright.engine.memory import CACHE_LINE, round_up
from spikewright.engine.temporal.products import BLOCK
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Pair

LARGEST_BYTE = 127  # Two products of such levels and weights fit 16 bits.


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

    def read(self, memory: np.ndarray, samples: int) -> np.ndarray:
        """A view of the values, as (samples, *grid)."""
        cells = memory[self.start : self.start + samples * self.sample_size].view(self.dtype)
        (top, _), (left, _), (channels, height, width) = *self.border, self.grid
        inside = cells.reshape(samples, *self.shape)[:, top : top + height, left : left + width, :channels]
        return inside.transpose(0, 3, 1, 2)

    def end(self, samples: int) -> int:
        return round_up(self.start + samples * self.sample_size + 2 * CELLS, CACHE_LINE)  # Coding writes past a row.


def buffers_of(circuit: Circuit) -> dict[str, Buffer]:
    """Not yet given their starts. Levels are bytes where they, and the weights that multiply them in bulk, fit."""
    borders = {name: np.zeros((2, 2), int) for name in circuit.grids}
    fits_bytes = {each.name: each.lowest_level == 0 and each.levels <= LARGEST_BYTE for each in circuit.populations}
    for projection in (p for population in circuit.populations for p in population.projections):
        source, kernel = projection.source, projection.kernel
        borders[source] = np.maximum(borders[source], kernel.margins(*circuit.grids[source][1:]))
        if fits_bytes.get(source) and not kernel.is_depthwise:
            fits_bytes[source] = kernel.weight.min() >= -LARGEST_BYTE and kernel.weight.max() <= LARGEST_BYTE
    buffers = {}
    for name, grid in circuit.grids.items():
        dtype = np.int32 if name == circuit.readout.name else np.int8 if fits_bytes.get(name) else np.int16
        (top, bottom), (left, right) = borders[name].tolist()
        channels = grid[0] if name == INPUT else round_up(grid[0], BLOCK)
        buffers[name] = Buffer(grid, np.dtype(dtype), channels, ((top, bottom), (left, right)))
    return buffers
