"""From a graph of float layers to a `SequenceCircuit`: all that is linear goes into the neurons' connections.

Where that would not be exact, a relay holds the value: a layer of integrators with both leaks at one.
"""

from collections import deque
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeVar

import numpy as np

from spikewright.conversion.linear import Linear, identity_order
from spikewright.errors import SpikewrightError
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, as_grid
from spikewright.network.layers import Add, Affine, Conv, Dense, Reshape, Shape, Slice
from spikewright.network.populations import Projection
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit
from spikewright.network.sequence_graph import Delay, Operation, SequenceGraph

_RELAY = NeuronLayer("", (), None, potential_leak=np.ones(()))
_ARRAYS = ("threshold", "potential_leak", "current_leak", "drive", "reset_value", "start", "floor")


@dataclass(frozen=True, eq=False)
class _Term(Projection):
    delay: int = 0


Heard = TypeVar("Heard", _Term, Connection)


def lower_sequences(graph: SequenceGraph) -> SequenceCircuit:
    lowering = _Lowering(graph)
    while True:
        try:
            return lowering.circuit()
        except _Revised:
            continue


class _Revised(Exception):
    """A node proved to need a relay, or another grid, after others had heard it."""


class _Lowering:
    """A layer has the name of its node. A relay is named after the node whose input it holds."""

    def __init__(self, graph: SequenceGraph) -> None:
        self._graph, self._relayed, self._grids = graph, set[str](), dict[str, Grid]()
        listeners: dict[str, list[str]] = {name: [] for name in (INPUT, *graph.operations)}
        for name, sources in sorted(graph.sources.items()):
            for source in sources:
                listeners[source].append(name)
        self._heard_shapes = _heard_shapes(graph, listeners)
        self._ranks = _ranks(graph, listeners, list(self._heard_shapes))

    def circuit(self) -> SequenceCircuit:
        graph, self._sent_by, self._open = self._graph, dict[str, Linear](), set[str]()
        self._needed: dict[str, str] = {}  # the node of each layer that something hears
        output = self._sent(graph.output)
        if not self._is_a_layer(output):
            self._relay(graph.output)
        layers: dict[str, NeuronLayer] = {}
        while names := [name for name in self._needed if name not in layers]:
            layers |= {name: self._layer(name, self._needed[name]) for name in names}
        ordered, earlier = [], {INPUT}
        for name in sorted(layers, key=lambda name: self._ranks[self._needed[name]]):
            heard = (replace(c, delay=max(c.delay, int(c.source not in earlier))) for c in layers[name].connections)
            ordered.append(replace(layers[name], connections=_merged(list(heard))))
            earlier.add(name)
        order = output.order.astype(np.int32)
        multiplies = sum(_multiplies(graph.operations[node], shape) for node, shape in self._heard_shapes.items())
        readout = output.terms[0].source
        return SequenceCircuit(
            graph.input_shape, tuple(ordered), readout, order, graph.dt, graph_multiplies=multiplies or None
        )

    def _is_a_layer(self, value: Linear) -> bool:
        (term, *others), kernel = _terms(value), value.terms[0].kernel
        if others or term.source == INPUT or term.delay or value.constant.any() or not kernel.is_depthwise:
            return False
        is_in_place = (kernel.stride, kernel.padding) == ((1, 1), (0, 0)) and kernel.weight.shape[2:] == (1, 1)
        return is_in_place and kernel.grid == self._grid(self._needed[term.source]) and bool((kernel.weight == 1).all())

    def _relay(self, node: str) -> None:
        assert node not in self._relayed
        self._relayed.add(node)
        raise _Revised

    def _grid(self, node: str) -> Grid:
        return self._grids.get(node) or as_grid(self._heard_shapes[node])

    def _layer_at(self, node: str) -> Linear:
        name = f"{node} (relay)" if node in self._relayed else node
        self._needed[name] = node
        return _source(name, self._grid(node), self._heard_shapes[node])

    def _heard(self, node: str) -> Linear:
        total, *others = map(self._sent, self._graph.sources[node])
        for each in others:
            total = total.plus(each)
        return replace(total, terms=_merged(_terms(total)))

    def _sent(self, node: str) -> Linear:
        if node == INPUT:
            return _source(INPUT, as_grid(self._graph.input_shape), self._graph.input_shape)
        if node not in self._sent_by:
            operation = self._graph.operations[node]
            if isinstance(operation, NeuronLayer):
                return self._layer_at(node)
            if node in self._open:  # a loop with no neurons in it
                self._relay(node)
            self._open.add(node)
            heard = self._layer_at(node) if node in self._relayed else self._heard(node)
            self._sent_by[node] = self._through(node, operation, heard)
        return self._sent_by[node]

    def _through(
        self, node: str, operation: Dense | Conv | Affine | Slice | Reshape | Add | Delay, x: Linear
    ) -> Linear:
        if isinstance(operation, Add):
            return x
        if isinstance(operation, Delay) and x.constant.any() and operation.steps.any():  # A bias must wait too.
            self._relay(node)
        try:
            if isinstance(operation, Delay):
                return _delayed(x, operation.steps)
            kernel = x.merging_kernel(operation)
        except SpikewrightError as error:
            raise SpikewrightError(f"node {node!r}: {error}") from None
        if kernel and not all(each.kernel.can_feed(kernel, self._source_grid(each.source)) for each in x.terms):
            self._relay(node)
        return x.through(operation, kernel)

    def _source_grid(self, source: str) -> Grid:
        return as_grid(self._graph.input_shape) if source == INPUT else self._grid(self._needed[source])

    def _layer(self, name: str, node: str) -> NeuronLayer:
        heard, grid, shape = self._heard(node), self._grid(node), self._heard_shapes[node]
        if heard.grid != grid and grid != (prod(shape), 1, 1):
            self._grids[node] = (prod(shape), 1, 1) if node in self._grids else heard.grid
            raise _Revised
        if heard.grid != grid:
            heard = heard.flattened()
        operation = self._graph.operations[node]
        layer = operation if isinstance(operation, NeuronLayer) else _RELAY
        arrays = {key: getattr(layer, key) for key in _ARRAYS if getattr(layer, key) is not None}
        on_grid: dict[str, Any] = {
            key: _compact(np.broadcast_to(_squeezed(each), shape).reshape(grid)) for key, each in arrays.items()
        }
        connections = tuple(Connection(each.source, each.kernel, each.delay) for each in _terms(heard))
        return replace(layer, name=name, connections=connections, bias=_compact(heard.bias), **on_grid)


def _source(name: str, grid: Grid, shape: Shape) -> Linear:
    value = Linear.of(name, grid, identity_order(shape))
    return replace(value, terms=(_Term(name, value.terms[0].kernel),))


def _terms(value: Linear) -> list[_Term]:
    return [each for each in value.terms if isinstance(each, _Term)]


def _squeezed(values: np.ndarray) -> np.ndarray:
    return values.reshape(()) if values.size == 1 else values


def _compact(values: np.ndarray) -> np.ndarray:
    """A grid of parameters, as one a channel or one for all where that says the same."""
    same = (each for each in (values[:1, :1, :1], values[:, :1, :1]) if (values == each).all())
    return np.array(next(same, values), np.float64)


def _merged(parts: list[Heard]) -> tuple[Heard, ...]:
    """With the weights added up of those that differ in nothing else."""
    by_form: dict[tuple[object, ...], Heard] = {}
    for each in parts:
        kernel = each.kernel
        form = each.source, each.delay, kernel.weight.shape, kernel.stride, kernel.padding, kernel.dilation
        weight = kernel.weight + by_form[form].kernel.weight if form in by_form else kernel.weight
        by_form[form] = replace(each, kernel=replace(kernel, weight=weight))
    return tuple(by_form.values())


def _delayed(x: Linear, steps: np.ndarray) -> Linear:
    total = None
    for delay in np.unique(steps).tolist():
        part = x.through(Affine((steps == delay).astype(float), np.zeros(())))
        part = replace(part, terms=tuple(replace(each, delay=each.delay + delay) for each in _terms(part)))
        total = total.plus(part) if total else part
    assert total
    return total


def _sent_shape(operation: Operation, heard: Shape) -> Shape:
    match operation:
        case Dense():
            return operation.weight.shape[:1]
        case Conv():
            return len(operation.weight), *operation.window.output_size(heard)
        case Reshape() | Slice():
            return operation.shape
    return heard


def _multiplies(operation: Operation, heard: Shape) -> int:
    """In a step. A pool, which is a convolution whose weights are all the same, has none."""
    if isinstance(operation, Conv) and (operation.weight.shape[1] > 1 or np.ptp(operation.weight)):
        return operation.weight.size * prod(operation.window.output_size(heard))
    return operation.weight.size if isinstance(operation, Dense) else 0


def _heard_shapes(graph: SequenceGraph, listeners: dict[str, list[str]]) -> dict[str, Shape]:
    """Of each node's input, from the nearest node to the farthest."""
    shapes, waiting = dict[str, Shape](), deque([(INPUT, graph.input_shape)])
    while waiting:
        source, shape = waiting.popleft()
        for name in listeners[source]:
            if name not in shapes:
                shapes[name] = shape
                waiting.append((name, _sent_shape(graph.operations[name], shape)))
    return shapes


def _ranks(graph: SequenceGraph, listeners: dict[str, list[str]], nearest_first: list[str]) -> dict[str, int]:
    """The order within a step. A node follows its sources, but for delays and the edges that close a loop."""
    finished, seen = list[str](), set[str]()
    for root in (INPUT, *nearest_first):
        path = [] if root in seen else [root]
        while path:  # depth first
            seen.add(name := path[-1])
            operation = graph.operations.get(name)
            is_late = isinstance(operation, Delay) and operation.steps.all()
            following = None if is_late else next((each for each in listeners[name] if each not in seen), None)
            if following is None:
                finished.append(path.pop())
            else:
                path.append(following)
    return {name: -place for place, name in enumerate(finished)}
