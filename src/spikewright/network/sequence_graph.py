"""A network that lives in time as an importer gives it: a graph of float layers, which may have loops."""

from dataclasses import dataclass, field

import numpy as np

from spikewright.network.layers import Add, Affine, Conv, Dense, Reshape, Shape, Slice
from spikewright.network.sequence import NeuronLayer


@dataclass(frozen=True, eq=False)
class Delay:
    steps: np.ndarray  # for each value


# A `NeuronLayer` here has no connections yet, and arrays that broadcast to its input's shape.
Operation = Dense | Conv | Affine | Slice | Reshape | Add | Delay | NeuronLayer


@dataclass
class SequenceGraph:
    """Each node works on the sum of its sources. A loop with no delay in it takes one step."""

    dt: float
    input_shape: Shape
    output: str = ""
    operations: dict[str, Operation] = field(default_factory=dict)
    sources: dict[str, list[str]] = field(default_factory=dict)  # nodes, or INPUT

    def add(self, name: str, operation: Operation, sources: list[str]) -> str:
        self.operations[name], self.sources[name] = operation, sources
        return name
