"""Kernels spelled out as single synapses."""

import numpy as np
from scipy import sparse

from spikewright.network.kernel import Grid, Kernel


def by_position(grid_values: np.ndarray) -> np.ndarray:
    """Values on a grid in the order of a chip's neurons: position by position, channels together."""
    return grid_values.transpose(1, 2, 0).ravel()


def places_by_position(grid: Grid) -> np.ndarray:
    """For each cell of a grid that is flattened channel by channel, its number `by_position`."""
    return by_position(np.arange(np.prod(grid)).reshape(grid)).argsort()


def synapse_matrix(kernel: Kernel, source: Grid) -> sparse.csr_array:
    """The non-zero weights as (target, source), both numbered `by_position`."""
    outputs, inputs, tap_rows, tap_columns = np.nonzero(kernel.weight)
    weights = kernel.weight[outputs, inputs, tap_rows, tap_columns]
    inputs = inputs + outputs // (kernel.grid[0] // kernel.groups) * kernel.weight.shape[1]
    x, rows, shape = kernel.reach(1)[:, tap_columns], [], (kernel.size[1] * kernel.grid[0], int(np.prod(source)))
    for y in kernel.reach(0)[:, tap_rows]:  # A row at a time bounds the memory.
        column, synapse = np.nonzero((x >= 0) & (x < source[2]) & (y >= 0) & (y < source[1]))
        sources = (y[synapse] * source[2] + x[column, synapse]) * source[0] + inputs[synapse]
        places = (column * kernel.grid[0] + outputs[synapse]).astype(np.int32), sources.astype(np.int32)
        rows.append(sparse.csr_array((weights[synapse], places), shape=shape))
    return sparse.vstack(rows, "csr")
