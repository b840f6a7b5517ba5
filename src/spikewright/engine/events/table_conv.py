"""Graph convolution by look-up table: y[i] = sum over edges j -> i of x[j] @ table[edge's attribute]."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.engine.events.batch import Edges
from spikewright.engine.events.neighbours import MOST_FEATURES
from spikewright.engine.jit import Pointer, entry, inlined
from spikewright.engine.vectors import add_outer_product, at, keep_rolled, load, load_rows, pointer, store, store_rows

# Products work on blocks of 4 rows by 16 lanes, which fit AVX2's registers, and on this many edges at a time.
_ROWS, _LANES, _EDGES = 4, 16, 64


def table_conv(x: Tensor, table: Tensor, edges: Edges) -> Tensor:
    """Differentiable in `x` (nodes, inputs) and `table` (attributes, inputs, outputs)."""
    if x.dtype == torch.float32 and x.is_cpu:
        inputs, outputs = table.shape[1:]
        spare = 0 if inputs <= MOST_FEATURES and not x.requires_grad else -inputs % _LANES
        if spare or outputs % _LANES:
            table = functional.pad(table, (0, -outputs % _LANES, 0, spare))
            return table_conv(functional.pad(x, (0, spare)), table, edges)[:, :outputs]
        if inputs <= MOST_FEATURES:
            return _FeatureConv.apply(x, table, edges)
        return _CompiledConv.apply(x, table, edges)
    y = x.new_zeros(len(x), table.shape[2])
    sources, targets = (torch.as_tensor(ends, device=x.device) for ends in (edges.sources, edges.targets))
    if not x.is_cpu:  # A GPU wants few, large operations, and has the memory for them.
        parts = x.index_select(0, sources).split(np.diff(edges.starts).tolist())
        return y.index_add_(0, targets, torch.cat([part @ each for part, each in zip(parts, table, strict=True)]))
    for attribute in np.flatnonzero(np.diff(edges.starts)):
        span = slice(edges.starts[attribute], edges.starts[attribute + 1])
        y.index_add_(0, targets[span], x[sources[span]] @ table[attribute])
    return y


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _propagate(x: Tensor, table: Tensor, sources: np.ndarray, targets: np.ndarray, starts: np.ndarray) -> Tensor:
    y = x.new_zeros(len(x), table.shape[2])
    buffers = x.new_zeros(_EDGES * sum(table.shape[1:]))
    _send(_array(x), _array(table), sources, targets, starts, y.numpy(), buffers.numpy())
    return y


class _CompiledConv(torch.autograd.Function):
    """No array as long as the edge list is ever made, which is where general scatter code spends its time."""

    @staticmethod
    def forward(context: Any, x: Tensor, table: Tensor, edges: Edges) -> Tensor:
        context.save_for_backward(x, table)
        context.edges = edges
        return _propagate(x, table, edges.sources, edges.targets, edges.starts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (x, table), edges = context.saved_tensors, context.edges
        by_table, buffers = x.new_zeros(table.shape), x.new_zeros(_EDGES * sum(table.shape[1:]))
        gradient = gradient.contiguous()
        _correlate(
            _array(x),
            _array(gradient),
            edges.sources,
            edges.targets,
            edges.starts,
            by_table.numpy(),
            buffers.numpy(),
        )
        if not context.needs_input_grad[0]:
            return None, by_table, None
        return _propagate(gradient, table.mT, edges.targets, edges.sources, edges.starts), by_table, None


class _FeatureConv(torch.autograd.Function):
    """The first layer's: its few inputs would leave the blocks of `_CompiledConv` nearly empty."""

    @staticmethod
    def forward(context: Any, x: Tensor, table: Tensor, edges: Edges) -> Tensor:
        context.inputs, context.shape = (_array(x), edges.sources, edges.targets, edges.starts), table.shape
        y = x.new_zeros(len(x), table.shape[2])
        _feature_products(*context.inputs, _array(table), y.numpy(), is_backward=False)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        by_table = gradient.new_zeros(context.shape)
        _feature_products(*context.inputs, by_table.numpy(), _array(gradient), is_backward=True)
        return None, by_table, None


@entry
def _feature_products(
    x: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    table: np.ndarray,
    y: np.ndarray,
    is_backward: bool,
) -> None:
    """For each edge and feature, add the feature times the table's row to the target's row of `y`, or the reverse."""
    attributes, inputs, outputs = table.shape
    for attribute in range(attributes):
        for edge in range(starts[attribute], starts[attribute + 1]):
            for feature in range(inputs):
                keep_rolled()
                value = at(pointer(x), sources[edge] * inputs + feature)
                row = at(pointer(table), (attribute * inputs + feature) * outputs)
                target = at(pointer(y), targets[edge] * outputs)
                given, sums = (target, row) if is_backward else (row, target)
                for lane in range(0, outputs, _LANES):
                    keep_rolled()
                    added = add_outer_product(load(at(sums, lane), _LANES), value, 0, load(at(given, lane), _LANES))
                    store(at(sums, lane), added)


@inlined
def _gather(x: Pointer, width: int, nodes: Pointer, count: int, rows: Pointer) -> None:
    for row in range(count):
        for lane in range(0, width, _LANES):
            keep_rolled()
            store(at(rows, row * width + lane), load(at(x, nodes[row] * width + lane), _LANES))


@inlined
def _multiply(left: Pointer, strides: tuple, right: Pointer, out: Pointer, sizes: tuple) -> None:
    """out (rows, width) += left (rows, depth; with these strides) @ right (depth, width)."""
    rows, depth, width = sizes
    for row in range(0, rows, _ROWS):
        for lane in range(0, width, _LANES):
            block = at(out, row * width + lane)
            sums = load_rows(block, width, _ROWS, _LANES)
            for inner in range(depth):
                factors = at(left, row * strides[0] + inner * strides[1])
                sums = add_outer_product(sums, factors, strides[0], load(at(right, inner * width + lane), _LANES))
            store_rows(block, width, _ROWS, sums)


@entry
def _send(
    x: np.ndarray,
    table: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    y: np.ndarray,
    buffers: np.ndarray,
) -> None:
    attributes, inputs, outputs = table.shape
    gathered, messages = pointer(buffers), at(pointer(buffers), _EDGES * inputs)
    for attribute in range(attributes):
        weights = at(pointer(table), attribute * inputs * outputs)
        for first in range(starts[attribute], starts[attribute + 1], _EDGES):
            count = min(_EDGES, starts[attribute + 1] - first)
            _gather(pointer(x), inputs, at(pointer(sources), first), count, gathered)
            for value in range(_EDGES * outputs):
                messages[value] = 0
            _multiply(gathered, (inputs, 1), weights, messages, (count, inputs, outputs))
            for edge in range(count):
                for lane in range(0, outputs, _LANES):
                    keep_rolled()
                    sums = at(pointer(y), targets[first + edge] * outputs + lane)
                    store(sums, load(sums, _LANES) + load(at(messages, edge * outputs + lane), _LANES))


@entry
def _correlate(
    x: np.ndarray,
    gradient: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    by_table: np.ndarray,
    buffers: np.ndarray,
) -> None:
    attributes, inputs, outputs = by_table.shape
    at_sources, at_targets = pointer(buffers), at(pointer(buffers), _EDGES * inputs)
    for attribute in range(attributes):
        sums = at(pointer(by_table), attribute * inputs * outputs)
        for first in range(starts[attribute], starts[attribute + 1], _EDGES):
            count = min(_EDGES, starts[attribute + 1] - first)
            _gather(pointer(x), inputs, at(pointer(sources), first), count, at_sources)
            _gather(pointer(gradient), outputs, at(pointer(targets), first), count, at_targets)
            _multiply(at_sources, (1, inputs), at_targets, sums, (inputs, count, outputs))
