"""The order in which the rows of a temporal network's layers are worked out.

A row that is worked out just before a listener needs it can soon be overwritten. So a layer that runs on demand
keeps only a few rows, in a ring, and nothing is computed twice.
"""

from dataclasses import dataclass

import numpy as np

from spikewright.exporters.c.layers import Layer

Reads = list[list[list[tuple[int, int, int]]]]
"""By layer and row: each source's number, the first row read of it, and the row after the last."""


@dataclass(frozen=True)
class Schedule:
    steps: list[tuple[int, int]]  # a layer's number, and its row
    held_rows: list[int]  # by layer
    lifetimes: list[range]  # by layer, in steps


def schedules(layers: list[Layer]) -> list[Schedule]:
    """Layer by layer; and with all layers running on demand up to each place where the grids get shorter."""
    reads, heights = _reads(layers), [layer.grid[1] for layer in layers]
    first_readout = next(layer.number for layer in layers if layer.is_readout)
    ends = [number for number in range(1, first_readout) if heights[number] < heights[number - 1]]
    return [_schedule(reads, on_demand) for on_demand in dict.fromkeys([0, *ends, first_readout])]


def _reads(layers: list[Layer]) -> Reads:
    sources = {layer.population.name: layer for layer in layers}
    reads: Reads = [[[] for _ in range(layer.grid[1])] for layer in layers]
    for layer in layers:
        for projection in layer.population.spike_inputs:
            source, resampling = sources[projection.source], projection.resampling
            for row, seen in enumerate(projection.kernel.reach(0)):
                read = seen[(seen >= 0) & (seen < projection.seen_grid(source.grid)[1])]
                if resampling:
                    read = resampling.rows.sources[read][resampling.rows.weights[read] != 0]
                first, end = (int(np.min(read)), int(np.max(read)) + 1) if read.size else (source.grid[1], 0)
                if row == layer.grid[1] - 1:  # Rows that nobody reads still spike, so the last row asks for them.
                    end = source.grid[1]
                reads[layer.number][row].append((source.number, first, end))
    return reads


def _schedule(reads: Reads, on_demand: int) -> Schedule:
    """The first `on_demand` layers run only as far as a listener needs. The others run whole, in turn."""
    steps: list[tuple[int, int]] = []
    done, held, starts, ends = ([0] * len(reads) for _ in range(4))
    wanted = [(number, len(reads[number])) for number in [*range(on_demand, len(reads)), *range(on_demand)]][::-1]
    while wanted:
        number, end = wanted[-1]
        if (row := done[number]) >= end:
            wanted.pop()
        elif missing := [(source, end) for source, _, end in reads[number][row] if done[source] < end]:
            wanted += missing
        else:
            steps.append((number, row))
            done[number] += 1
            starts[number] = starts[number] if row else len(steps) - 1
            for source, first, _ in [(number, row, row + 1), *reads[number][row]]:
                held[source], ends[source] = max(held[source], done[source] - first), len(steps)
    return Schedule(steps, held, list(map(range, starts, ends)))
