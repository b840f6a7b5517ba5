"""Adding one sender's weights to the neurons that hear it."""

import numpy as np

from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.sequence import plan as fields
from spikewright.engine.sequence.lanes import LANES, wide_products
from spikewright.engine.vectors import at, keep_rolled, load, store, view


@inlined
def _add_run(sums: Pointer, weights: Pointer, length: int, factor: int, is_wide: bool) -> None:
    lane = 0
    while True:
        keep_rolled()
        row = load(at(weights, lane), LANES)
        if is_wide:
            products = at(view(sums, np.int64), lane)
            store(products, load(products, LANES) + wide_products(row, factor))
        else:
            store(at(sums, lane), load(at(sums, lane), LANES) + row * factor)
        lane += LANES
        if lane >= length:
            return


@inlined
def add_cell(table: Pointer, cell: Pointer, sums: Pointer, dense_length: int, factor: int, is_wide: bool) -> None:
    """Add one source neuron's weights times `factor` to its targets' `sums`, which are 64-bit if `is_wide`."""
    weights = at(table, cell[fields.FIRST_WEIGHT])
    if dense_length:
        _add_run(sums, weights, dense_length, factor, is_wide)
        return
    runs, first_target = at(table, cell[fields.RUNS]), cell[fields.FIRST_TARGET]
    for index in range(runs[0]):
        run = at(runs, 1 + index * fields.RUN_FIELDS)
        _add_run(at(sums, (first_target + run[0]) * (1 + is_wide)), at(weights, run[1]), run[2], factor, is_wide)
