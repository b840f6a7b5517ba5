"""Element-wise operations on one tensor, such as x * sigmoid(x), joined into one activation.

Frameworks often spell an activation out. Left so, each part would need neurons, and each product would be a gate.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from spikewright.network.activations import FUNCTIONS, UNBOUNDED
from spikewright.network.float_network import Node
from spikewright.network.layers import CHAIN, Activation, Add, Affine, Multiply, Relu, Step

_SIZES = np.concatenate([np.linspace(0.01, 12, 300), np.geomspace(1e-4, 1e9, 100)])
_PROBES = np.concatenate([[-1, 0], -_SIZES, _SIZES])  # Functions that agree on all of these are taken as the same.
_MOST_STEPS = 64


def joined_chains(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    """The nodes that `outputs` need. A chain takes the name of its last node."""
    nodes = needed_nodes(nodes, outputs)
    readers = defaultdict(set, {name: {""} for name in outputs})
    roots: dict[str, str] = {}  # for each element-wise node, the one tensor that it is a function of,
    members: dict[str, list[Node]] = {}  # and the nodes on the way from there
    for node in nodes:
        for name in node.inputs:
            readers[name].add(node.name)
        sources = {roots.get(name, name) for name in node.inputs}
        if len(sources) == 1 and _step(node, ()):
            earlier = {each.name: each for name in node.inputs for each in members.get(name, ())}
            if len(earlier) < _MOST_STEPS:
                roots[node.name], members[node.name] = sources.pop(), [*earlier.values(), node]
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node.name in needed:
            kept.append(_joined(members[node.name], readers) if node.name in members else node)
            needed.update(kept[-1].inputs)
    return kept[::-1]


def needed_nodes(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    needed = set(outputs)
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node.name in needed]


def is_defined_everywhere(layer: Activation) -> bool:
    """Whether no root, logarithm or division in it can meet a number that it has no value for."""
    steps = layer.steps or (Step(layer.function, (0,), layer.parameters),)
    values = [_PROBES]
    for step in steps:
        with np.errstate(all="ignore"):
            values.append(step.apply(values))
        is_partial = step.operation in FUNCTIONS and FUNCTIONS[step.operation].needs_positive
        if is_partial and (values[step.inputs[0]].min() < 0 or not np.isfinite(values[-1]).all()):
            return False
    return True


def _step(node: Node, inputs: tuple[int, ...]) -> Step | None:
    """None unless the node does the same to every value."""
    match node.layer:
        case Activation(function, parameters, ()):
            return Step(function, inputs, parameters)
        case Relu(cap):
            return Step("clip", inputs, (0.0, UNBOUNDED if cap is None else cap))
        case Affine(gain, shift) if (gain == gain.flat[0]).all() and (shift == shift.flat[0]).all():
            return Step("affine", inputs, (float(gain.flat[0]), float(shift.flat[0])))
        case Add() | Multiply():
            return Step("add" if isinstance(node.layer, Add) else "multiply", inputs)
    return None


def _chain(nodes: list[Node]) -> Activation:
    places = {node.name: place for place, node in enumerate(nodes, 1)}
    steps = (_step(node, tuple(places.get(name, 0) for name in node.inputs)) for node in nodes)
    return Activation(CHAIN, steps=tuple(filter(None, steps)))


def _tails(nodes: list[Node], readers: dict[str, set[str]]) -> list[list[Node]]:
    """The ends of a chain that depend on one tensor, longest first. None starts before a tensor that others read."""
    tails, names = [], {node.name for node in nodes}
    for start in reversed(range(len(nodes))):
        tail = nodes[start:]
        sources = {name for node in tail for name in node.inputs} - {node.name for node in tail}
        if len(sources) == 1:
            tails.append(tail)
            if not readers[sources.pop()] <= names:
                break
    return tails[::-1]


def _joined(nodes: list[Node], readers: dict[str, set[str]]) -> Node:
    last, tails = nodes[-1], _tails(nodes, readers)
    # A gain and shift at either end cost nothing where they are, as they merge into weights.
    while len(tails) > 1 and all(isinstance(node.layer, Affine) for node in tails[0][: -len(tails[1])]):
        if known := _recognised(tails[0]):
            return known
        del tails[0]
    if known := _recognised(tails[0]):
        return known
    # Straight pieces stay apart, as every spike code takes them so.
    is_curved = any(
        isinstance(node.layer, Multiply) or (isinstance(node.layer, Activation) and node.layer.bends is None)
        for node in tails[0]
    )
    if len(tails[0]) == 1 or isinstance(last.layer, Affine) or not is_curved:
        return last
    chain = _chain(tails[0])
    with np.errstate(all="ignore"):
        is_constant = np.ptp(chain.apply(_PROBES)) == 0  # as x - x is; it would have no range to set levels by
    return last if is_constant else Node(last.name, chain, tails[0][0].inputs[:1])


def _recognised(nodes: list[Node]) -> Node | None:
    """The chain as one function of the table, if it is one."""
    if len(nodes) == 1 or all(isinstance(node.layer, Affine | Add) for node in nodes):
        return None
    with np.errstate(all="ignore"):
        values = _chain(nodes).apply(_PROBES)
        for layer in _candidates(values) if np.isfinite(values).all() and np.ptp(values) else ():
            expected = layer.apply(_PROBES)
            if (abs(values - expected) <= 2e-6 * (abs(expected) + min(np.ptp(values), 2))).all():
                return Node(nodes[-1].name, layer, nodes[0].inputs[:1])
    return None


def _candidates(values: np.ndarray) -> Iterator[Relu | Activation]:
    low, high = float(values.min()), float(values.max())
    yield Relu()
    yield from [Relu(high)] * (high > 0)
    for function, entry in FUNCTIONS.items():
        for parameters in dict.fromkeys(spelling.parameters({}) for spelling in entry.spellings):
            yield Activation(function, parameters)
    yield from (Activation("leaky-relu", (-float(values[0]),)), Activation("elu", (-low,)))
    yield Activation("clip", (low, high))
