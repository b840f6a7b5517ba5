"""The tasks that give each tile its currents, and the weights that they point into."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import lcm
from typing import Any

import numpy as np

from spikewright.engine.memory import aligned, round_up
from spikewright.engine.rate.layout import BYTE, TILE, Layout
from spikewright.engine.rate.packing import ANALOGUE, LISTS, POOL_TAP, Packed, packed_runs
from spikewright.network.circuit import Circuit

# A task covers the runs up to the next task's first. A pool tap's LANE holds the place of its running totals.
# A task that REUSES_LISTS hears the same sources as the one that listed before it, in the same population.
KIND, LANE, FIRST_RUN, BASE_ROW, REUSES_LISTS, TASK_FIELDS = range(6)
# Sources are counted in granules. The weights of source s are in row BASE_ROW + ROW_OFFSET + s.
FIRST_SOURCE, END_SOURCE, ROW_OFFSET, RUN_FIELDS = range(4)

_USUAL_RATE = 0.1  # for a layer whose firing rate was not recorded
_WEIGHTS_A_LINE = 32
_ROWS_A_PAGE = (1 << 16) // BYTE


@dataclass(frozen=True, eq=False)
class Tasks:
    firsts: np.ndarray  # each tile's first task
    fields: np.ndarray  # (tasks, TASK_FIELDS)
    runs: np.ndarray  # (runs, RUN_FIELDS)
    weights: np.ndarray  # int16
    pool_taps: int
    longest_list: int  # the most spikes that a task can list in a step


def make_tasks(circuit: Circuit, layouts: dict[str, Layout], tiles: int, rates: Mapping[str, float]) -> Tasks:
    gathered = _Runs(tiles)
    for population in circuit.populations:
        target = layouts[population.name]
        for index, projection in enumerate(population.projections):
            source, rate = layouts[projection.source], rates.get(projection.source, _USUAL_RATE)
            packed = packed_runs(projection, source, target, rate, circuit.timesteps)
            gathered.add_projection(packed, tap=index if population.is_max_pool else 0)
            if population.is_max_pool:
                gathered.add(np.arange(target.first // TILE, target.end // TILE), index, POOL_TAP)
    return gathered.as_tasks([layouts[each.name].first // TILE for each in circuit.populations])


class _Runs:
    """Gathers the runs of all projections."""

    def __init__(self, tiles: int) -> None:
        self._tiles, self._weights, self._weight_count = tiles, [np.zeros(0, np.int16)], 0
        self._rows: list[np.ndarray] = []
        self.add(tile=[tiles], tap=0, kind=ANALOGUE)  # This one closes the list.

    def add(self, tile: Any, tap: int, kind: int, lane: Any = 0, page: int = 0, run: tuple = (0, 0, 0)) -> None:
        """All but `run` name a task. `tap` is the place in a max pool's window."""
        self._rows.append(np.stack(np.broadcast_arrays(tile, tap, kind, lane, page, *run), axis=1))

    def add_projection(self, packed: Iterable[Packed], tap: int) -> None:
        page = self._weight_count
        for kind, rows, granule, runs in packed:
            row_size = rows[0].size
            start = round_up(self._weight_count, lcm(row_size, _WEIGHTS_A_LINE))
            self._weights += [np.zeros(start - self._weight_count, np.int16), rows.ravel()]
            self._weight_count = start + rows.size
            # A list's 16 bits reach only so far, so a task's weights must lie within one page.
            page = start if self._weight_count - page > _ROWS_A_PAGE * row_size else page
            slot, (first, end, origin) = runs[:, 0], runs[:, 1:].T // granule
            self.add(
                slot // TILE,
                tap,
                kind,
                slot % TILE,
                page * (kind in LISTS.values()),
                (first, end, start // row_size - origin),
            )

    def as_tasks(self, first_tiles: list[int]) -> Tasks:
        """A task has the runs of one tile, tap, kind, lane and page. `first_tiles` are those of the populations."""
        names, runs = np.split(np.concatenate(self._rows), [-RUN_FIELDS], axis=1)
        order = np.lexsort(names.T[::-1])
        first_runs, runs = np.flatnonzero(np.diff(names[order], axis=0, prepend=-1).any(axis=1)), runs[order]
        tile, _, kind, lane, _ = names[order[first_runs]].T
        is_pool_tap, is_listed = kind == POOL_TAP, np.isin(kind, list(LISTS.values()))
        lane[is_pool_tap] = np.arange(is_pool_tap.sum()) * TILE
        run_counts = np.diff(first_runs, append=len(runs))
        base_rows = runs[first_runs, ROW_OFFSET] + runs[first_runs, FIRST_SOURCE]
        runs[:, ROW_OFFSET] -= base_rows.repeat(run_counts)
        reuses_lists = _repeats(runs, first_runs, run_counts, np.flatnonzero(is_listed))
        # With a chip's delays, the population before may have run fewer steps, and so have listed too few.
        _, openers = np.unique(np.searchsorted(first_tiles, tile[is_listed], "right"), return_index=True)
        reuses_lists[np.flatnonzero(is_listed)[openers]] = False
        heard = np.add.reduceat(runs[:, END_SOURCE] - runs[:, FIRST_SOURCE], first_runs)
        return Tasks(
            firsts=np.searchsorted(tile, np.arange(self._tiles + 1)),
            fields=np.column_stack([kind, lane, first_runs, base_rows, reuses_lists]),
            runs=runs,
            weights=np.concatenate(self._weights, out=aligned(self._weight_count, np.int16)),
            pool_taps=int(is_pool_tap.sum()),
            longest_list=BYTE * int(heard[is_listed].max(initial=0)),
        )


def _repeats(runs: np.ndarray, first_runs: np.ndarray, run_counts: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each task, whether it is among the chosen and has the same runs as the chosen one before it."""
    before = np.arange(len(first_runs))
    before[chosen[1:]] = chosen[:-1]
    earlier_runs = runs[np.arange(len(runs)) + (first_runs[before] - first_runs).repeat(run_counts)]
    are_same = np.logical_and.reduceat((runs == earlier_runs).all(axis=1), first_runs)
    return are_same & (run_counts == run_counts[before]) & (before < np.arange(len(first_runs)))
