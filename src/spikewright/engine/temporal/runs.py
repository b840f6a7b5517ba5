"""A layer's projections as runs: lists of steps that are summed in registers, and then join the layer's sums."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.memory import Table
from spikewright.engine.temporal.buffers import Buffer, Layer
from spikewright.engine.temporal.plan import (
    ADD,
    ADD_INPUT,
    GATHER_BYTES,
    GATHER_WORDS,
    KEEP_LARGER,
    MULTIPLY,
    TERM_LEVELS,
    TERM_SUMS,
)
from spikewright.engine.temporal.products import BLOCK
from spikewright.engine.temporal.steps import Steps, steps_of
from spikewright.engine.temporal.winograd import MOST_SQUARES, TERM_STRIDE, TERMS
from spikewright.network.kernel import Kernel, Pair
from spikewright.network.populations import Projection
from spikewright.network.resampling import Resampling, Taps


def runs_of(layer: Layer, buffers: dict[str, Buffer], levels: dict[str, int], group: int, table: Table) -> np.ndarray:
    """A row for each run, in the order of their blocks: its block, and then its fields."""
    population = layer.population
    if population.is_product or population.projections[0].resampling:
        factors = zip(population.projections, (ADD, MULTIPLY), strict=False)
        runs = [_gathering_runs(p, buffers[p.source], joining, group, table) for p, joining in factors]
    else:
        runs = list(_kernel_runs(layer, buffers, levels, group, table))
    rows = np.concatenate([np.stack(np.broadcast_arrays(*fields), axis=1) for fields in runs])
    return rows[np.argsort(rows[:, 0], kind="stable")]


def term_levels(channels: int) -> Buffer:
    """A row for each of Winograd's terms, and a position for each square of a strip."""
    return Buffer((channels, TERMS, MOST_SQUARES + 1), np.dtype(np.int16), channels, ((0, 0), (0, 0)), TERM_LEVELS)


def _runs(steps: Steps, joining: int, sources: int, sums: Any, table: Table) -> tuple[Any, ...]:
    """The runs' blocks, and then their fields."""
    starts = steps.run_starts
    places = table.add(steps.offsets) + starts * steps.offsets.shape[1], table.add(steps.weights) + starts * BLOCK
    return (
        steps.blocks[starts],
        steps.reading,
        joining,
        sources,
        *places,
        np.diff(starts, append=len(steps.blocks)),
        sums,
    )


def _kernel_runs(
    layer: Layer, buffers: dict[str, Buffer], levels: dict[str, int], group: int, table: Table
) -> Iterator[tuple[Any, ...]]:
    sources: dict[tuple[str, Pair], int] = {}
    for projection in layer.population.projections:
        source, kernel = buffers[projection.source], projection.kernel
        if layer.squared and projection is layer.squared[0]:
            yield _term_runs(layer.squared[1], term_levels(source.channels), table)
            continue
        if (key := (projection.source, kernel.stride)) not in sources:
            sources[key] = table.add(layer.in_order(source.places(group, layer.size, kernel.stride)))
        joining = ADD_INPUT if projection.is_analogue else KEEP_LARGER if layer.population.is_max_pool else ADD
        yield _runs(steps_of(kernel, source, levels.get(projection.source)), joining, sources[key], 0, table)


def _term_runs(weights: Kernel, source: Buffer, table: Table) -> tuple[Any, ...]:
    """Each term is summed apart, so no run goes from one to the next."""
    steps = steps_of(weights, source, 1)
    terms = steps.offsets[:, 0] // source.row_size
    starts = np.flatnonzero(np.diff(steps.blocks * TERMS + terms, prepend=-1))
    sums, squares = TERM_SUMS + 4 * TERM_STRIDE * terms[starts], source.places(1, (1, MOST_SQUARES))
    return _runs(replace(steps, run_starts=starts), ADD, table.add(squares), sums, table)


def _gathering_runs(projection: Projection, source: Buffer, joining: int, group: int, table: Table) -> tuple[Any, ...]:
    moving = projection.resampling or Resampling(*(Taps.picking(np.arange(length)) for length in source.grid[1:]))
    rows, columns = moving.rows, moving.columns
    # By sample, row, column, row tap and column tap.
    places = source.places(group, source.grid[1:]).reshape(group, *source.grid[1:])
    places = places[:, rows.sources[:, None, :, None], columns.sources[:, None]]
    pairs = np.stack(np.broadcast_arrays(places, rows.weights[:, None, :, None] * columns.weights[:, None]), axis=-1)
    blocks, item_size = np.arange(source.channels // BLOCK), source.dtype.itemsize
    reading = GATHER_BYTES if item_size == 1 else GATHER_WORDS
    return blocks, reading, joining, table.add(pairs), blocks * BLOCK * item_size, 0, prod(places.shape[3:]), 0
