"""A kernel's weights in the form that each kind of the compiled engine's tasks reads."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spikewright.engine.rate.layout import BLOCK, BYTE, TILE, Layout, runs_of
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Kernel
from spikewright.network.populations import Projection

# The kinds: input into 16 neurons; listed spikes into 16, 32 or 64; spikes through tables into 16 or 32; one to one;
# the end of a max pool's tap.
ANALOGUE, LIST_16, LIST_32, LIST_64, TABLES_16, TABLES_32, ONE_TO_ONE, POOL_TAP = range(8)
LISTS = {BLOCK: LIST_16, 2 * BLOCK: LIST_32, TILE: LIST_64}
_TABLES = {BLOCK: TABLES_16, 2 * BLOCK: TABLES_32}

# A table holds the summed weights for every pattern of spikes that a byte's worth of neurons can send.
TABLE_ROWS = 2**BYTE + 3  # The spare rows keep the tables' busiest ones out of the same cache sets.
_PATTERNS = np.arange(TABLE_ROWS, dtype=np.int32)[:, None] >> np.arange(BYTE, dtype=np.int32) & 1
_MOST_TABLED_WEIGHTS = 12288  # Their tables take 1.5 MB, whose busy rows stay in the second-level cache.
_FEWEST_TABLED_POSITIONS = 8
# Tables cost the same whatever fires, so below some firing rate lists are quicker. These rates are measured. Large
# tables must be fetched again for each sample, which matters less if its positions and steps use them many times.
_MOST_SMALL_WEIGHTS, _MANY_USES = 4096, 8192
_RATE_FOR_SMALL, _RATE_FOR_MUCH_USED, _RATE_FOR_LARGE = 0.005, 0.05, 0.35

LOW_HALF_BIAS = 1 << 15
"""Where an int32 holds two signed halves, this is added to the low one, so that it borrows nothing from the other."""
_LONGEST_SPIKE_RUN = 56 * BYTE  # One unaligned load of 64 bits finds which of its bytes hold any spike.
_LONGEST_INPUT_RUN = 1 << 18  # The fractions of its products add up within 32 bits.

Packed = tuple[int, np.ndarray, int, np.ndarray]
"""A kind, its weights with a row for each granule of sources, the slots in a granule, and the runs that share them."""


def packed_runs(projection: Projection, source: Layout, target: Layout, rate: float, steps: int) -> Iterator[Packed]:
    """`rate` is the spikes that a source neuron is expected to send in a step. It affects only the speed."""
    kernel = projection.kernel
    if projection.source == INPUT:
        for weights, runs in runs_of(kernel, source, target, BLOCK, _LONGEST_INPUT_RUN):
            yield ANALOGUE, weights.reshape(-1, 2, BLOCK).swapaxes(1, 2), 2, runs
    elif _is_one_to_one(kernel, source, target):
        for weights, runs in runs_of(kernel, replace(source, granule=BLOCK), target, BLOCK, BLOCK):
            yield ONE_TO_ONE, weights.reshape(-1, BLOCK, BLOCK).diagonal(axis1=1, axis2=2), BLOCK, runs
    elif tabled := _tabled_runs(kernel, source, target, rate, steps):
        yield from tabled
    else:
        for weights, runs in runs_of(kernel, source, target, TILE, _LONGEST_SPIKE_RUN):
            low, high = np.split(weights.astype(np.int32), 2, axis=1)
            rows = (high << 16 | low + LOW_HALF_BIAS).reshape(len(weights) // BYTE, -1)
            yield LISTS[weights.shape[1]], rows.view(np.int16), BYTE, runs


def _is_one_to_one(kernel: Kernel, source: Layout, target: Layout) -> bool:
    fits_half = kernel.weight.min() > -LOW_HALF_BIAS  # with either sign
    return kernel.is_depthwise and source.positions == target.positions == 1 and fits_half


def _tabled_runs(kernel: Kernel, source: Layout, target: Layout, rate: float, steps: int) -> list[Packed]:
    """Empty unless the tables are small, many positions share them, and the source fires often enough."""
    positions = target.grid[1] * target.row // target.cell
    if kernel.weight.size > _MOST_TABLED_WEIGHTS or positions < _FEWEST_TABLED_POSITIONS:
        return []
    found = list(runs_of(kernel, source, target, 2 * BLOCK, _LONGEST_SPIKE_RUN))
    size = sum(weights.size for weights, _ in found)
    rate_for_large = _RATE_FOR_MUCH_USED if positions * steps >= _MANY_USES else _RATE_FOR_LARGE
    if size > _MOST_TABLED_WEIGHTS or rate < (_RATE_FOR_SMALL if size <= _MOST_SMALL_WEIGHTS else rate_for_large):
        return []
    return [
        (
            _TABLES[weights.shape[1]],
            (_PATTERNS @ weights.reshape(-1, BYTE, weights.shape[1])).view(np.int16),
            BYTE,
            runs,
        )
        for weights, runs in found
    ]
