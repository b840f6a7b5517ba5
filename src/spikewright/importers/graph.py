"""The graph that an importer builds: its nodes and their shapes, broadcasting, and the network that it ends as."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.importers.chains import is_defined_everywhere, joined_chains, needed_nodes
from spikewright.network import layers
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.layers import Layer, Shape, Transpose
from spikewright.network.resampling import Taps

MOST_VALUES = 1 << 27


class Unsupported(Exception):
    """Says why; the importer adds which operation and layer."""


@dataclass(frozen=True)
class Head:
    """A final softmax or log-softmax. It is run only to check an import: results are logits."""

    kind: str
    axis: int

    def apply(self, x: np.ndarray) -> np.ndarray:
        logs = x - np.logaddexp.reduce(x, axis=self.axis + 1, keepdims=True)
        return logs if self.kind == "log_softmax" else np.exp(logs)


def as_node(operand: object) -> str:
    """An operand that must be an activation. Importers hold those as the names of their nodes."""
    if not isinstance(operand, str):
        raise Unsupported("a constant stands where an activation is expected")
    return operand


def broadcasts_to(constant: Shape, shape: Shape) -> bool:
    return len(constant) <= len(shape) and all(n in (1, m) for n, m in zip(constant[::-1], shape[::-1], strict=False))


class Graph:
    """Methods take and return the names of nodes. Set `name` to the source's layer before adding its nodes."""

    def __init__(self, inputs: Shape | Mapping[str, Shape]) -> None:
        """Give the shape of the one input, or each input's by name. `self.inputs` are then their nodes."""
        self.name = self.where = ""
        shapes = list(inputs.values()) if isinstance(inputs, Mapping) else [inputs]
        self._nodes: dict[str, Node] = {}
        self._shapes = {INPUT: shapes[0] if len(shapes) == 1 else (sum(map(prod, shapes)),)}
        self._heads: dict[str, str] = {}  # for each node at or after a head, where that head is
        self._places: dict[str, str] = {}  # for each node, where in the model it came from
        self._unexpanded: dict[str, str] = {}  # for each node that only repeats another, that one
        self.inputs = [INPUT] if len(shapes) == 1 else []
        for index, (name, shape) in enumerate(zip(inputs, shapes, strict=True) if len(shapes) > 1 else ()):
            self.name = str(name)
            self.inputs.append(self.add(layers.InputPart(self.name, sum(map(prod, shapes[:index])), shape), INPUT))

    def shape(self, node: str) -> Shape:
        return self._shapes[node]

    def axis(self, node: str, dim: int) -> int:
        """A framework's axis number, which counts the batch axis and may be negative."""
        axis = dim % (len(self.shape(node)) + 1) - 1
        if axis < 0:
            raise Unsupported("it works along the batch axis")
        return axis

    def add(self, layer: Layer | Head, *inputs: str) -> str:
        if isinstance(layer, Head) and layer.kind == "sigmoid":  # Only `build` can tell whether it comes last.
            layer = layers.Activation("sigmoid")
        heads = [self._heads[name] for name in inputs if name in self._heads]
        if heads and not isinstance(layer, layers.Reshape | Transpose):
            raise SpikewrightError(f"unsupported {heads[0]}: it can only come last")
        if not isinstance(layer, Head) and not heads and (moved := self._before_transposes(layer, inputs)):
            return moved
        if isinstance(layer, layers.Add):
            inputs = tuple(self.expand(name, self._common_shape(inputs)) for name in inputs)
        try:
            shape = layer.apply(*(np.zeros((0, *self.shape(name)), np.float32) for name in inputs)).shape[1:]
        except (ValueError, IndexError, ZeroDivisionError) as error:
            raise Unsupported(f"it does not fit its input of shape {self.shape(inputs[0])} ({error})") from None
        if not 0 < prod(shape) <= MOST_VALUES:
            raise Unsupported(f"its output has {prod(shape):,} values; from 1 to {MOST_VALUES:,} are possible")
        name, uses = self.name, 1
        while name in self._shapes:
            uses += 1
            name = f"{self.name}#{uses}"
        self._nodes[name], self._shapes[name] = Node(name, layer, inputs), shape  # type: ignore[arg-type]
        self._places[name] = self.where
        if heads or isinstance(layer, Head):
            self._heads[name] = heads[0] if heads else self.where
        return name

    def _before_transposes(self, layer: Layer, inputs: tuple[str, ...]) -> str | None:
        """Do a layer ahead of the transposes that feed it, so that those around channel-last layers cancel."""
        turns = {name: self._nodes[name].layer if name != INPUT else None for name in inputs}
        largest = max(inputs, key=lambda name: prod(self.shape(name)))
        first, is_broadcast = turns[largest], isinstance(layer, layers.Add | layers.Multiply)
        if not isinstance(first, Transpose):
            return None
        # What is broadcast over a transposed tensor is turned back to match it.
        others = [name for name in inputs if getattr(turns[name], "axes", None) != first.axes]
        if any(not is_broadcast or self.shape(name) == self.shape(largest) for name in others):
            return None
        back = np.argsort(first.axes).tolist()
        sources = [self.transpose(name, back) if name in others else self._nodes[name].inputs[0] for name in inputs]
        if isinstance(layer, Transpose):
            return self.transpose(sources[0], [first.axes[axis] for axis in layer.axes])
        if isinstance(layer, layers.Affine | layers.Prelu):
            full = (array.reshape((1,) * (len(back) - array.ndim) + array.shape) for array in vars(layer).values())
            layer = type(layer)(*(array.transpose(back) for array in full))
        elif isinstance(layer, layers.Slice):
            layer = layer.transposed(back)
        elif isinstance(layer, layers.Concat):
            layer = layers.Concat(first.axes[layer.axis])
        elif not isinstance(layer, layers.Relu | layers.Activation | layers.Add | layers.Multiply):
            return None
        return self.transpose(self.add(layer, *sources), first.axes)

    def transpose(self, x: str, axes: Sequence[int]) -> str:
        if list(axes) == list(range(len(self.shape(x)))):
            return x
        name, self.name = self.name, f"{self.name.removesuffix(':turn')}:turn"  # The layer's own name stays free.
        turned, self.name = self.add(Transpose(tuple(map(int, axes))), x), name
        return turned

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        shape = tuple(map(int, shape))
        if prod(shape) != prod(self.shape(x)):
            raise Unsupported(f"it makes {shape} of {self.shape(x)}, and so mixes samples")
        return x if shape == self.shape(x) else self.add(layers.Reshape(shape), x)

    def expand(self, x: str, shape: Sequence[int]) -> str:
        """Repeat the axes of length one, as broadcasting does."""
        shape = tuple(map(int, shape))
        if not broadcasts_to(self.shape(x), shape) or prod(shape) > MOST_VALUES:
            raise Unsupported(f"it cannot broadcast {self.shape(x)} to {shape}")
        y = x = self._with_axes(x, len(shape))
        if len(shape) in (2, 3) and self.shape(x)[1:] != shape[1:]:
            picks = (np.arange(wanted) % length for length, wanted in zip(self.shape(x)[1:], shape[1:], strict=True))
            y = self.add(layers.Resize(tuple(map(Taps.picking, picks))), x)
        for axis, wanted in enumerate(shape):
            y = y if self.shape(y)[axis] == wanted else self.add(layers.Concat(axis), *[y] * wanted)
        self._unexpanded.setdefault(y, x)
        return y

    def _with_axes(self, x: str, count: int) -> str:
        return self.reshape(x, (1,) * (count - len(self.shape(x))) + self.shape(x))

    def _common_shape(self, inputs: Sequence[str]) -> Shape:
        shapes = [self.shape(name) for name in inputs]
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            raise Unsupported(f"its inputs' shapes {shapes} do not fit each other") from None

    def _aligned(self, inputs: Sequence[str]) -> list[str]:
        """With as many axes each, and without repeats that broadcasting them together makes anyway."""
        shape = self._common_shape(inputs)
        bare = [self._unexpanded.get(name, name) for name in inputs]
        return [self._with_axes(name, len(shape)) for name in (bare if self._common_shape(bare) == shape else inputs)]

    def build(self, outputs: str | Mapping[str, str]) -> tuple[Network, Network]:
        """The network up to its logits, and the whole one, given the node of the one output or of each by name.

        Chains of element-wise operations become single activations, and nodes that no output needs are dropped.
        """
        ends = {"": outputs} if isinstance(outputs, str) else dict(outputs)
        if list(ends.values()) == [INPUT]:
            raise SpikewrightError("the model has no layers: its output is its input")
        self._heads = {}
        logits, heads = zip(*map(self._without_head, ends.values()), strict=True)
        body = self._network(dict(zip(ends, logits, strict=True)), heads, joins_chains=True)
        for node in body.nodes:
            if isinstance(node.layer, layers.Activation) and not is_defined_everywhere(node.layer):
                raise SpikewrightError(
                    f"unsupported {self._places[node.name]}: it divides by an activation, or takes its root or "
                    "logarithm, and so is not defined for every value"
                )
        return body, self._network(ends, (None,) * len(ends), joins_chains=False)

    def _without_head(self, output: str) -> tuple[str, str | None]:
        """The node of an output's logits, and the name of what followed them."""
        if output == INPUT:
            return output, None
        node = self._nodes[output]
        layer: Layer | Head = node.layer
        if isinstance(layer, Head):
            return node.inputs[0], "softmax"
        if isinstance(layer, layers.Activation) and layer.function == "sigmoid":
            return node.inputs[0], "sigmoid"
        if isinstance(layer, layers.Reshape | Transpose):
            source, head = self._without_head(node.inputs[0])
            self.name = f"{output}:logits"
            return (self.add(layer, source), head) if head else (output, None)
        return output, None

    def _network(self, ends: dict[str, str], heads: tuple[str | None, ...], joins_chains: bool) -> Network:
        last, *others = ends.values()
        if others:
            self.name = "outputs"
            last = self.add(layers.Outputs(tuple(ends), heads), last, *others)
        if last == INPUT:
            raise SpikewrightError("the model has no layers: its output is its input")
        # Even an input that nothing reads has its place among the samples.
        nodes = (joined_chains if joins_chains else needed_nodes)(list(self._nodes.values()), [*self.inputs, last])
        nodes.sort(key=lambda node: node.name == last)
        is_shared = not others or set(heads) == {"sigmoid"}  # A softmax of each is no softmax of all.
        return Network(self.shape(INPUT), tuple(nodes), heads[0] if is_shared else None)
