"""A layer's projections as runs: lists of steps that are summed in registers, and then join the layer's sums."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.memory import Table
from spikewright.engine.temporal.buffers import Buffer, Layer
from spikewright.engine.temporal.plan import (
    ANY_INPUT,
    GATE,
    GATHER_BYTES,
    GATHER_WORDS,
    LOUD,
    PART_OF_INPUT,
    POOL_BYTES,
    POOL_WORDS,
    QUIET,
    QUIET_LIMIT,
    TERM_LEVELS,
    TERM_SUMS,
    WHOLE_INPUT,
)
from spikewright.engine.temporal.products import BLOCK
from spikewright.engine.temporal.steps import Steps, steps_of
from spikewright.engine.temporal.winograd import MOST_SQUARES, TERM_STRIDE, TERMS
from spikewright.network.kernel import Kernel, Pair
from spikewright.network.populations import INPUT_LIMIT, Population, Projection
from spikewright.network.resampling import Resampling, Taps

Runs = tuple[Any, ...]
"""The blocks of some runs, and then their fields. Each is an array, or one number for them all."""


def runs_of(layer: Layer, buffers: dict[str, Buffer], levels: dict[str, int], group: int, table: Table) -> np.ndarray:
    """A row for each run, in the order of their blocks: its block, and then its fields."""
    population = layer.population
    if population.is_product:
        runs = [_gating_runs(population, buffers, group, table)]
    elif population.projections[0].resampling:
        runs = [_gathering_runs(population.projections[0], buffers, group, table)]
    elif population.is_max_pool:
        runs = list(_pooling_runs(layer, buffers, group, table))
    else:
        runs = list(_kernel_runs(layer, buffers, levels, group, table))
    rows = np.concatenate([np.stack(np.broadcast_arrays(*fields), axis=1) for fields in runs])
    return rows[np.argsort(rows[:, 0], kind="stable")]


def term_levels(channels: int) -> Buffer:
    """A row for each of Winograd's terms, and a position for each square of a strip."""
    return Buffer((channels, TERMS, MOST_SQUARES + 1), np.dtype(np.int16), channels, ((0, 0), (0, 0)), TERM_LEVELS)


def _runs(steps: Steps, starts: np.ndarray, reading: Any, serves: int, places: tuple[int, ...], sums: Any = 0) -> Runs:
    """`places` has the sections of the source's positions, and of the steps' offsets and weights."""
    sources, offsets, weights = places
    offsets, weights = offsets + starts * steps.offsets.shape[1], weights + starts * BLOCK
    counts = np.diff(starts, append=len(steps.blocks))
    return steps.blocks[starts], reading, serves, sources, offsets, weights, counts, sums


def _kernel_runs(
    layer: Layer, buffers: dict[str, Buffer], levels: dict[str, int], group: int, table: Table
) -> Iterator[Runs]:
    projections = layer.population.projections
    sources: dict[tuple[str, Pair], int] = {}
    for projection in projections:
        source, kernel = buffers[projection.source], projection.kernel
        if layer.squared and projection is layer.squared[0]:
            yield _term_runs(layer.squared[1], term_levels(source.channels), table)
            continue
        if (key := (projection.source, kernel.stride)) not in sources:
            sources[key] = table.add(layer.in_order(source.places(group, layer.size, kernel.stride)))
        steps = steps_of(kernel, source, projection.is_analogue).used()
        places = sources[key], table.add(steps.offsets), table.add(steps.weights)
        if not projection.is_analogue:
            yield _runs(steps, steps.run_starts(levels[projection.source]), steps.reading, ANY_INPUT, places)
            continue
        for serves, peak in ((QUIET, QUIET_LIMIT), (LOUD, INPUT_LIMIT)):
            starts = steps.run_starts(peak, is_input=True)
            is_whole = (np.bincount(steps.blocks[starts])[steps.blocks[starts]] == 1) & (len(projections) == 1)
            yield _runs(steps, starts, np.where(is_whole, WHOLE_INPUT, PART_OF_INPUT), serves, places)


def _term_runs(weights: Kernel, source: Buffer, table: Table) -> Runs:
    """Each term has sums of its own, and one run that sets them, even if its weights are zero."""
    steps = steps_of(weights, source)
    terms = steps.offsets[:, 0] // source.row_size
    starts = np.flatnonzero(np.diff(steps.blocks * TERMS + terms, prepend=-1))
    places = tuple(map(table.add, (source.places(1, (1, MOST_SQUARES)), steps.offsets, steps.weights)))
    return _runs(steps, starts, steps.reading, ANY_INPUT, places, TERM_SUMS + 4 * TERM_STRIDE * terms[starts])


def _pooling_runs(layer: Layer, buffers: dict[str, Buffer], group: int, table: Table) -> Iterator[Runs]:
    """One run takes all the places of a window that lie in one source."""
    windows: dict[tuple[str, Pair], list[Pair]] = {}
    for projection in layer.population.projections:
        windows.setdefault((projection.source, projection.kernel.stride), []).append(projection.kernel.padding)
    for (name, stride), paddings in windows.items():
        source = buffers[name]
        blocks, taps = np.arange(source.channels // BLOCK), len(paddings)
        offsets = blocks[:, None] * BLOCK * source.dtype.itemsize - np.dot(
            paddings, (source.row_size, source.position_size)
        )
        reading = POOL_BYTES if source.dtype.itemsize == 1 else POOL_WORDS
        sources = table.add(source.places(group, layer.size, stride))
        yield blocks, reading, ANY_INPUT, sources, table.add(offsets) + blocks * taps, 0, taps, 0


def _places_and_weights(projection: Projection, source: Buffer, group: int) -> list[np.ndarray]:
    """Of its resampling, by sample, row, column, row tap and column tap."""
    moving = projection.resampling or Resampling(*(Taps.picking(np.arange(length)) for length in source.grid[1:]))
    rows, columns = moving.rows, moving.columns
    places = source.places(group, source.grid[1:]).reshape(group, *source.grid[1:])
    places = places[:, rows.sources[:, None, :, None], columns.sources[:, None]]
    return list(np.broadcast_arrays(places, rows.weights[:, None, :, None] * columns.weights[:, None]))


def _gathering_runs(projection: Projection, buffers: dict[str, Buffer], group: int, table: Table) -> Runs:
    source = buffers[projection.source]
    pairs = np.stack(_places_and_weights(projection, source, group), axis=-1)
    blocks, item_size = np.arange(source.channels // BLOCK), source.dtype.itemsize
    reading = GATHER_BYTES if item_size == 1 else GATHER_WORDS
    return blocks, reading, ANY_INPUT, table.add(pairs), blocks * BLOCK * item_size, 0, prod(pairs.shape[3:5]), 0


def _gating_runs(gate: Population, buffers: dict[str, Buffer], group: int, table: Table) -> Runs:
    """Both sources have 16-bit levels. Where a resampling gives zero, a gate reads the zeros in its source's border."""
    factors = []
    for projection in gate.projections:
        source = buffers[projection.source]
        places, weights = _places_and_weights(projection, source, group)
        factors.append(np.where(weights, places, source.start))
    blocks = np.arange(source.channels // BLOCK)
    return blocks, GATE, ANY_INPUT, table.add(np.stack(factors, axis=-1)), blocks * BLOCK * 2, 0, 1, 0
