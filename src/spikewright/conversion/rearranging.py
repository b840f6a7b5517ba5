"""Kernels of ones and zeros that only move values: between channels, and between channels and positions."""

import numpy as np

from spikewright.conversion.linear import MOST_MATRIX_ENTRIES, identity_order
from spikewright.errors import SpikewrightError
from spikewright.network.kernel import Grid, Kernel, as_grid


def gathering(order: np.ndarray, grid: Grid) -> Kernel | None:
    """The kernel that gives `grid.flat[order]`, if each channel of that is one of the grid's, at even strides.

    That covers a channel shuffle, space to depth, and a spectrogram's rows taken as channels.
    """
    channels, rows, columns = np.unravel_index(order.reshape(as_grid(order.shape)), grid)
    count, height, width = channels.shape
    stride = (
        max(int(rows[0, 1 % height, 0] - rows[0, 0, 0]), 1),
        max(int(columns[0, 0, 1 % width] - columns[0, 0, 0]), 1),
    )
    taps = int(rows[:, 0, 0].max()) + 1, int(columns[:, 0, 0].max()) + 1
    if (
        (channels != channels[:, :1, :1]).any()
        or (rows != rows[:, :1, :1] + stride[0] * np.arange(height)[:, None]).any()
        or (columns != columns[:, :1, :1] + stride[1] * np.arange(width)).any()
        or count * grid[0] * taps[0] * taps[1] > MOST_MATRIX_ENTRIES
    ):
        return None
    weight = np.zeros((count, grid[0], *taps))
    weight[np.arange(count), channels[:, 0, 0], rows[:, 0, 0], columns[:, 0, 0]] = 1
    return Kernel(weight, (height, width), stride)


def blocks_of(order: np.ndarray, grid: Grid) -> np.ndarray | None:
    """If `grid.flat[order]` lays each position's channels out as a block, as depth to space does, those channels."""
    (count, height, width), positions = as_grid(order.shape), identity_order((1, grid[1], 1, grid[2], 1))
    if height % grid[1] or width % grid[2]:
        return None
    blocks = order.reshape(count, grid[1], height // grid[1], grid[2], width // grid[2])
    channels = blocks[:, :1, :, :1] // positions.size
    return channels[:, 0, :, 0] if (blocks == channels * positions.size + positions).all() else None


def scattering(blocks: np.ndarray, grid: Grid) -> Kernel:
    """The kernel that lays those blocks out, once the grid's positions are spread a block apart."""
    count, height, width = blocks.shape
    groups = count if np.array_equal(blocks, identity_order(blocks.shape)) else 1
    inputs = blocks.size // groups
    if blocks.size * inputs > MOST_MATRIX_ENTRIES:
        raise SpikewrightError(f"its {blocks.size:,} inputs are in an order that no convolution can follow")
    # Over a position with zeros around it, a kernel with full padding has a tap of its own for each output position.
    weight = (blocks[:, None, ::-1, ::-1] % inputs == np.arange(inputs)[:, None, None]).astype(float)
    return Kernel(weight, (height * grid[1], width * grid[2]), padding=(height - 1, width - 1), groups=groups)
