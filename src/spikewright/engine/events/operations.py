"""The linear part of each graph layer on tensors: in float for training, and exactly for the reference."""

import numpy as np
import torch
from torch import Tensor

from spikewright.engine.events.batch import Level
from spikewright.engine.events.table_conv import table_conv
from spikewright.network.graph_network import COUNT_LEVELS


def _divide(sums: Tensor, counts: np.ndarray, exact: bool) -> Tensor:
    """Each row by its count. With `exact`, rounded as the stream's integers are: to the nearest, halves up."""
    divisors = torch.as_tensor(np.maximum(counts, 1)[:, None]).to(sums)
    return torch.floor((sums + divisors // 2) / divisors) if exact else sums / divisors


def convolve(x: Tensor, level: Level, table: Tensor, root: Tensor, aggregation: str, *, exact: bool = False) -> Tensor:
    sums = table_conv(x, table, level.edges)
    if aggregation == "mean":
        sums = _divide(sums, np.bincount(level.edges.targets, minlength=len(x)), exact)
    return torch.addmm(sums, x, root)


def pool(x: Tensor, level: Level, gain: Tensor, bias: Tensor, *, exact: bool = False) -> Tensor:
    assert level.members is not None
    assert level.clusters is not None
    members = x if len(level.members) == len(x) else x[level.members]
    sums = x.new_zeros(len(level), x.shape[1]).index_add_(0, torch.as_tensor(level.clusters, device=x.device), members)
    sizes = np.bincount(level.clusters, minlength=len(level))
    rows = np.minimum(np.frexp(sizes)[1], COUNT_LEVELS) - 1 + COUNT_LEVELS * level.ages
    return _divide(sums * gain, sizes, exact) + bias.index_select(0, torch.as_tensor(rows, device=x.device))


def read_out(x: Tensor, level: Level, regions: np.ndarray, table: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each of `count` graphs, the sum of x @ table[region] over its nodes, and how many those are (or 1)."""
    region_count = table.shape[0] * table.shape[1]
    places = torch.as_tensor(level.samples * region_count + regions, device=x.device)
    sums = x.new_zeros(count * region_count, x.shape[1]).index_add_(0, places, x)
    nodes = torch.as_tensor(np.maximum(np.bincount(level.samples, minlength=count), 1)[:, None]).to(x)
    return sums.reshape(count, -1) @ table.flatten(0, 2), nodes
