"""A float network: a directed acyclic graph of layers. Several inputs or outputs are packed into one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, require_choice
from spikewright.network.batches import as_float32, batches, checked_samples, inputs_named, packed
from spikewright.network.layers import Conv, ConvTranspose, Dense, InputPart, Layer, Multiply, Outputs, Shape
from spikewright.network.storage.records import stored_as

INPUT = "input"


@stored_as("node", "name layer inputs")
@dataclass(frozen=True, eq=False)
class Node:
    name: str
    layer: Layer
    inputs: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Node {self.name!r}: {type(self.layer).__name__} of {', '.join(map(repr, self.inputs))}>"


@stored_as("float-network", "input_shape nodes head")
@dataclass(frozen=True, eq=False)
class Network:
    """`nodes` are in an order that can be run, and the last gives the logits.

    `head` is the "softmax" or "sigmoid" that followed them in the model, and is left off here.
    """

    input_shape: Shape
    nodes: tuple[Node, ...]
    head: str | None = None

    def __post_init__(self) -> None:
        require_choice("head", self.head, (None, "softmax", "sigmoid"))
        for node in self.nodes:
            for field, value in vars(node.layer).items():
                if isinstance(value, np.ndarray) and not np.isfinite(value).all():
                    raise SpikewrightError(f"layer {node.name!r} has NaN or infinite weights (in its {field})")

    def __repr__(self) -> str:
        ends = f"{self.input_shape} to {' and '.join(map(str, self.output_shapes))}"
        return f"<Network: {len(self.nodes)} layers, {self.weight_count:,} weights, {ends}>"

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        empty = np.zeros((0, *self.input_shape), np.float32)
        return {INPUT: self.input_shape} | {name: y.shape[1:] for name, y in self.activations(empty)}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        """The nodes that take each node's output."""
        readers: dict[str, list[Node]] = {INPUT: []} | {node.name: [] for node in self.nodes}
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        return readers

    @cached_property
    def input_parts(self) -> list[InputPart]:
        """Empty for a model with one input."""
        parts = (node.layer for node in self.nodes if isinstance(node.layer, InputPart))
        return sorted(parts, key=lambda part: part.start)

    def checked_input(self, x: Any, what: str = "input") -> np.ndarray:
        """Users' samples as (samples, *input_shape). Those for several inputs are packed, unless they already are."""
        parts = self.input_parts
        if not parts or getattr(x, "shape", ())[1:] == self.input_shape:
            return checked_samples(x, self.input_shape, what)
        arrays = zip(parts, inputs_named(x, [part.name for part in parts], what), strict=True)
        return packed(checked_samples(array, part.shape, f"{what} for {part.name!r}") for part, array in arrays)

    @property
    def output_shapes(self) -> list[Shape]:
        last = self.nodes[-1]
        return [self.shapes[name] for name in (last.inputs if isinstance(last.layer, Outputs) else [last.name])]

    @cached_property
    def weight_count(self) -> int:
        layers = (node.layer.conv if isinstance(node.layer, ConvTranspose) else node.layer for node in self.nodes)
        return sum(layer.weight.size for layer in layers if isinstance(layer, Dense | Conv))

    def multiplies_of(self, node: Node) -> int:
        """Multiply-accumulates a sample: in dense and convolution layers, and in gates."""
        outputs, layer = prod(self.shapes[node.name]), node.layer
        if isinstance(layer, ConvTranspose):  # The zeros that spread its input are not multiplied.
            return layer.conv.weight.size * prod(self.shapes[node.inputs[0]][1:])
        return (
            outputs * layer.weight[0].size if isinstance(layer, Dense | Conv) else outputs * isinstance(layer, Multiply)
        )

    @cached_property
    def multiplies(self) -> int:
        return sum(map(self.multiplies_of, self.nodes))

    def activations(self, x: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each node's output for one batch, holding no more of them than later nodes need."""
        values = {INPUT: x}
        for node in self.nodes:
            values[node.name] = node.layer.apply(*(values[name] for name in node.inputs))
            yield node.name, values[node.name]
            for name in set(node.inputs):
                if self.readers[name][-1] is node:
                    del values[name]

    def batches(self, count: int) -> Iterable[slice]:
        """That many samples, in batches of a size that suits `activations`."""
        return batches(count, max(map(prod, self.shapes.values())) // 8 + 1, "Running the float network")

    def run(self, x: Any) -> np.ndarray:
        """The float logits."""
        x = self.checked_input(x)
        last = self.nodes[-1].name
        logits = np.empty((len(x), *self.shapes[last]), np.float32)
        for rows in self.batches(len(x)):
            batch = as_float32(x[rows], rows.start)
            logits[rows] = next(y for name, y in self.activations(batch) if name == last)
        return logits
