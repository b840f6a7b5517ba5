"""A kernel's weights in the form that each kind of the compiled engine's tasks reads."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spikewright.engine.rate.layout import BLOCK, Layout, runs_of
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Kernel
from spikewright.network.populations import Projection

# The kinds: input into 16 neurons; spikes into 16 or 32, by pairs or through tables; one to one; the end of a
# max pool's tap. A pool tap's LANE holds the place of its running totals.
ANALOGUE, NARROW, WIDE, NARROW_TABLES, WIDE_TABLES, ONE_TO_ONE, POOL_TAP = range(7)

# A table holds the summed weights for every pattern of binary spikes that a byte's worth of neurons can send.
BYTE = 8
TABLE_ROWS = 2**BYTE + 3  # The spare rows keep the tables' busiest ones out of the same cache sets.
_PATTERNS = np.arange(TABLE_ROWS, dtype=np.int32)[:, None] >> np.arange(BYTE, dtype=np.int32) & 1
_MOST_TABLED_WEIGHTS = 12288  # Their tables take 1.5 MB, whose busy rows stay in the second-level cache.
_FEWEST_TABLE_USES = 8

_Packed = tuple[int, np.ndarray, int, np.ndarray]
"""A kind, weights as that kind reads them, how many of those a source slot has, and the runs that share them."""


def _tabled_runs(kernel: Kernel, source: Layout, target: Layout) -> list[_Packed]:
    """Empty unless the tables are small, and many positions share them."""
    if kernel.weight.size > _MOST_TABLED_WEIGHTS or target.grid[1] * target.row < _FEWEST_TABLE_USES * target.cell:
        return []
    found = list(runs_of(kernel, replace(source, granule=BYTE), target))
    if sum(weights.size for weights, _ in found) > _MOST_TABLED_WEIGHTS:
        return []
    packed = []
    for weights, runs in found:
        width = weights.shape[1]
        tables = (_PATTERNS @ weights.reshape(-1, BYTE, width)).view(np.int16)
        packed.append((NARROW_TABLES if width == BLOCK else WIDE_TABLES, tables, 2 * TABLE_ROWS * width // BYTE, runs))
    return packed


def packed_runs(circuit: Circuit, projection: Projection, source: Layout, target: Layout) -> Iterator[_Packed]:
    one_to_one = projection.kernel.is_depthwise and source.positions == target.positions == 1
    # In a step or two, so few neurons fire that listing them is quicker.
    may_be_tabled = not circuit.has_signed_spikes and circuit.timesteps > 2 and projection.source != INPUT
    if may_be_tabled and not one_to_one and (tabled := _tabled_runs(projection.kernel, source, target)):
        yield from tabled
        return
    for weights, runs in runs_of(projection.kernel, source, target):
        width = weights.shape[1]
        paired = weights.reshape(-1, 2, width).swapaxes(1, 2)
        if projection.source == INPUT:
            for lane in range(0, width, BLOCK):
                yield ANALOGUE, paired[:, lane : lane + BLOCK], BLOCK, runs + np.array([lane, 0, 0, 0])
        elif one_to_one:
            yield ONE_TO_ONE, weights.reshape(-1, BLOCK, BLOCK).diagonal(axis1=1, axis2=2), 1, runs
        else:
            yield NARROW if width == BLOCK else WIDE, paired, width, runs
