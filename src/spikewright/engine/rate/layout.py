"""Where the compiled engine keeps each neuron, and a kernel rewritten for that order.

Neurons lie channel-last in blocks of 16. Strides, dilation, groups and borders are all worked out here,
into runs of neighbouring source neurons, so that the compiled code knows no geometry.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd

import numpy as np

from spikewright.engine.memory import round_up
from spikewright.network.kernel import Grid, Kernel

BYTE = 8
"""Neurons whose spikes of one step are kept as one byte."""
BLOCK = 16
TILE = 64
"""Neurons that are updated together: four blocks."""


@dataclass(frozen=True)
class Layout:
    """A cell is the fewest whole positions that fill whole blocks; rows hold whole cells."""

    grid: Grid
    first: int  # the slot of the first neuron
    channels: int  # with padding
    positions: int  # in a cell
    granule: int  # runs start and end on multiples of this

    @staticmethod
    def of_neurons(grid: Grid, first: int) -> "Layout":
        channels = round_up(grid[0], 2 * BLOCK) if grid[0] > BLOCK else 1 << (grid[0] - 1).bit_length()
        return Layout(grid, first, channels, max(1, BLOCK // channels), BYTE)

    @staticmethod
    def of_input(grid: Grid) -> "Layout":
        return Layout(grid, 0, grid[0], 1 + grid[0] % 2, 2)  # Inputs are multiplied in pairs.

    @property
    def cell(self) -> int:
        return self.channels * self.positions

    @property
    def row(self) -> int:
        return round_up(self.grid[2], self.positions) * self.channels

    @property
    def end(self) -> int:
        return self.first + round_up(self.grid[1] * self.row, TILE)

    @property
    def slots(self) -> np.ndarray:
        """The slot of each neuron of the grid."""
        channel, y, x = np.indices(self.grid, sparse=True)
        return self.first + y * self.row + x * self.channels + channel


def runs_of(
    kernel: Kernel, source: Layout, target: Layout, widest: int, longest: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Weights as (at most `longest` source slots, 16 to `widest` targets), each time with the runs that share them.

    A run is (first target slot, first source slot, end source slot, the slot that weight row 0 belongs to).
    """
    # Channels that hear different sources gain nothing from sharing a run.
    width = gcd(target.cell, widest) if kernel.groups == 1 else BLOCK
    source_rows = kernel.reach(0)
    cells = np.arange(target.row // target.cell)
    first_cells, phases = np.divmod(cells * target.positions * kernel.stride[1], source.positions)
    for phase in np.unique(phases):
        offsets, weights = _cell_weights(kernel, source, target, phase)
        columns, bases = cells[phases == phase], first_cells[phases == phase] * source.cell
        for lane, tap_row in np.ndindex(target.cell // width, len(weights)):
            rows = np.flatnonzero((source_rows[:, tap_row] >= 0) & (source_rows[:, tap_row] < source.grid[1]))
            row_slots = source.first + source_rows[rows, tap_row, None] * source.row
            targets = target.first + rows[:, None] * target.row + columns * target.cell + lane * width
            lanes = weights[tap_row, :, lane * width : (lane + 1) * width]
            lanes = lanes if lanes[:, BLOCK:].any() else lanes[:, :BLOCK]  # The other blocks may be all padding.
            for stretch in _stretches(lanes, offsets, source.granule, longest):
                origins = bases + offsets[stretch.start]
                starts, ends = np.clip([origins, origins + stretch.stop - stretch.start], 0, source.row)
                runs = np.stack([targets, row_slots + starts, row_slots + ends, row_slots + origins], axis=-1)
                yield lanes[stretch], runs[:, starts < ends].reshape(-1, 4)


def _cell_weights(kernel: Kernel, source: Layout, target: Layout, phase: int) -> tuple[np.ndarray, np.ndarray]:
    """The source slots that one target cell hears, from its first cell, and (tap row, those slots, cell)."""
    weight = kernel.regrouped(1)[0].transpose(2, 3, 1, 0)
    tap_rows, _, inputs, outputs = weight.shape
    cells, places = np.divmod(phase + kernel.reach(1, np.arange(target.positions)), source.positions)
    heard = np.unique(cells)
    shape = (tap_rows, len(heard), source.positions, source.channels, target.positions, target.channels)
    weights = np.zeros(shape, np.int16)
    for (position, tap), cell in np.ndenumerate(np.searchsorted(heard, cells)):
        weights[:, cell, places[position, tap], :inputs, position, :outputs] = weight[:, tap]
    offsets = (heard[:, None] * source.cell + np.arange(source.cell)).ravel()
    return offsets, weights.reshape(tap_rows, len(offsets), target.cell)


def _stretches(weights: np.ndarray, offsets: np.ndarray, granule: int, longest: int) -> list[slice]:
    """The spans of weight rows that belong to neighbouring slots, without granules of zeros."""
    live = np.flatnonzero(weights.reshape(len(weights) // granule, -1).any(axis=1)) * granule
    pieces = np.split(live, np.flatnonzero(np.diff(offsets[live]) != granule) + 1)
    spans = [(piece[0], piece[-1] + granule) for piece in pieces if piece.size]
    return [slice(first, min(first + longest, end)) for start, end in spans for first in range(start, end, longest)]
