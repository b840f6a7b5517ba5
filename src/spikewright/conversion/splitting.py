"""The same network with its joined and sliced channels kept apart, as GhostNet, MixNet and DenseNet need.

A kernel that puts some channels among others, or picks them out, is a whole matrix of mostly zeros. Where each run
of channels is a tensor of its own, there is nothing to put or pick.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod

from spikewright.importers.chains import needed_nodes
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.layers import (
    Activation,
    Add,
    Affine,
    AvgPool,
    Concat,
    Conv,
    Dense,
    InputPart,
    Layer,
    MaxPool,
    Multiply,
    Prelu,
    Relu,
    Reshape,
    Resize,
    Shape,
    Slice,
)

Run = tuple[int, int]
"""A first channel, and the one after the last."""


def split_by_channels(network: Network) -> Network:
    return _Splitter(network).result()


def _ties(node: Node, shapes: dict[str, Shape]) -> Iterator[tuple[str, int]]:
    """Each input whose channels the layer keeps apart, and the output channel that its first one becomes."""
    layer, shape, before = node.layer, shapes[node.name], shapes[node.inputs[0]]
    if isinstance(layer, Concat) and layer.axis == 0:
        yield from zip(node.inputs, accumulate((shapes[name][0] for name in node.inputs), initial=0), strict=False)
    elif isinstance(layer, Slice):
        if layer.step[0] == 1 and 0 <= layer.start[0] <= before[0] - shape[0]:
            yield node.inputs[0], -layer.start[0]
    elif (
        isinstance(layer, Affine | Relu | Activation | Prelu | AvgPool | MaxPool | Resize | Add | Multiply | Concat)
        or (isinstance(layer, Conv) and layer.groups == shape[0])
        or isinstance(layer, Reshape)
    ):
        yield from ((name, 0) for name in node.inputs if shape and shapes[name][:1] == shape[:1])


def _runs(network: Network) -> dict[str, list[Run]]:
    """For each tensor, the runs of channels that no join or slice cuts, here or in any tensor tied to it."""
    shapes = network.shapes
    cuts = {name: {0, prod(shape[:1])} for name, shape in shapes.items()}
    ties = [(node.name, *tie) for node in network.nodes for tie in _ties(node, shapes)]
    ties += [(source, name, -offset) for name, source, offset in reversed(ties)]
    count = 0
    while count < (count := sum(map(len, cuts.values()))):
        for name, other, offset in ties:
            cuts[name] |= {cut + offset for cut in cuts[other] if 0 < cut + offset < shapes[name][0]}
    return {name: list(pairwise(sorted(each))) for name, each in cuts.items()}


def _for_channels(layer: Layer, shape: Shape, channels: slice) -> Layer:
    """The layer that gives only those channels of its output."""
    size = (channels.stop - channels.start, *shape[1:])
    match layer:
        case Affine() | Prelu():
            arrays = vars(layer).values()
            return type(layer)(*(a[channels] if a.ndim == len(shape) and len(a) > 1 else a for a in arrays))
        case Conv():
            return Conv(layer.weight[channels], layer.bias[channels], layer.window, min(layer.groups, size[0]))
        case Dense():
            return Dense(layer.weight[channels], layer.bias[channels])
        case MaxPool() if layer.floor is not None:
            return replace(layer, floor=layer.floor[channels])
        case Slice():
            return Slice((0, *layer.start[1:]), layer.step, size)
        case Reshape():
            return Reshape(size)
    return layer


class _Splitter:
    def __init__(self, network: Network) -> None:
        self._network, self._shapes, self._runs = network, network.shapes, _runs(network)
        self._nodes: dict[str, Node] = {}
        self._parts: dict[tuple[str, Run], str] = {}  # the node that holds a run of a tensor

    def result(self) -> Network:
        for node in self._network.nodes:
            ties, layer = list(_ties(node, self._shapes)), node.layer
            is_full = (isinstance(layer, Conv) and layer.groups == 1) or len(self._shapes[node.name]) == 1
            if isinstance(layer, Conv | Dense) and is_full:
                self._parts |= {(node.name, run): self._weighted(node, run) for run in self._runs[node.name]}
            elif ties:
                self._parts |= {(node.name, run): self._tied(node, ties, run) for run in self._runs[node.name]}
            else:
                self._add(node.name, layer, *map(self._whole, node.inputs))
        last = self._whole(self._network.nodes[-1].name)
        inputs = [node.name for node in self._nodes.values() if isinstance(node.layer, InputPart)]
        return replace(self._network, nodes=tuple(needed_nodes(list(self._nodes.values()), [*inputs, last])))

    def _add(self, name: str, layer: Layer, *inputs: str) -> str:
        self._nodes[name] = Node(name, layer, inputs)
        return name

    def _name(self, name: str, run: Run) -> str:
        return name if len(self._runs[name]) == 1 else f"{name}[{run[0]}:{run[1]}]"

    def _whole(self, name: str) -> str:
        if name == INPUT or name in self._nodes:
            return name
        parts = [self._part(name, run) for run in self._runs[name]]
        return self._add(name, Concat(0), *parts) if len(parts) > 1 else parts[0]

    def _part(self, name: str, run: Run) -> str:
        if (name, run) not in self._parts:  # Its layer could not be split.
            others = self._shapes[name][1:]
            cut = Slice((run[0], *[0] * len(others)), (1,) * (1 + len(others)), (run[1] - run[0], *others))
            self._parts[name, run] = self._add(self._name(name, run), cut, name) if self._runs[name][1:] else name
        return self._parts[name, run]

    def _tied(self, node: Node, ties: list[tuple[str, int]], run: Run) -> str:
        moved = [(name, (run[0] - offset, run[1] - offset)) for name, offset in ties]
        parts = {name: self._part(name, each) for name, each in moved if each in self._runs[name]}
        if isinstance(node.layer, Concat) and node.layer.axis == 0:
            return next(iter(parts.values()))
        layer = _for_channels(node.layer, self._shapes[node.name], slice(*run))
        return self._add(
            self._name(node.name, run), layer, *(parts.get(name) or self._whole(name) for name in node.inputs)
        )

    def _weighted(self, node: Node, run: Run) -> str:
        """As a sum over the runs of its input."""
        layer, name = _for_channels(node.layer, self._shapes[node.name], slice(*run)), self._name(node.name, run)
        assert isinstance(layer, Conv | Dense)
        (source,) = node.inputs
        if len(self._runs[source]) == 1 or source == INPUT or source in self._nodes:
            return self._add(name, layer, self._whole(source))
        terms = []
        for first, end in self._runs[source]:
            term = replace(layer, weight=layer.weight[:, first:end], bias=layer.bias * (first == 0))
            terms.append(self._add(f"{name}:from{first}", term, self._part(source, (first, end))))
        return self._add(name, Add(), *terms)
