"""Concatenations of tensors that share no grid, such as a detector's heads or flattened branches before a dense layer.

As one grid, such a tensor would take a weight for each pair of its values. So it stays in parts where its readers can
take each part alone.
"""

from dataclasses import dataclass

import numpy as np

from spikewright.conversion.linear import Linear, identity_order
from spikewright.network.float_network import Network, Node
from spikewright.network.layers import Concat, Dense, Outputs, Reshape, Transpose


@dataclass(frozen=True, eq=False)
class Joined:
    """tensor = (the parts, flattened and side by side)[order]"""

    parts: tuple[Linear, ...]
    order: np.ndarray

    @staticmethod
    def of(x: "Linear | Joined") -> "Joined":
        return x if isinstance(x, Joined) else Joined((x,), identity_order(x.order.shape))

    @staticmethod
    def through(layer: Concat | Reshape | Transpose, inputs: list["Joined"]) -> "Joined":
        starts = np.cumsum([0, *(each.order.size for each in inputs[:-1])])
        order = layer.apply(*(start + each.order[None] for start, each in zip(starts, inputs, strict=True)))[0]
        return Joined(tuple(part for each in inputs for part in each.parts), order)

    def shares_of(self, layer: Dense) -> list[Dense]:
        """A layer for each flattened part. Their outputs add up to this one's."""
        ends = np.cumsum([part.order.size for part in self.parts])
        weights = np.split(layer.weight[:, np.argsort(self.order)], ends[:-1], axis=1)
        return [Dense(weight, layer.bias * (number == 0)) for number, weight in enumerate(weights)]


def can_stay_in_parts(network: Network, node: Node, allows_readouts: bool) -> bool:
    """Whether it is only rearranged on its way to dense layers or, with a readout for each part, to the outputs."""

    def takes_parts(reader: Node) -> bool:
        if isinstance(reader.layer, Concat | Reshape | Transpose):
            return can_stay_in_parts(network, reader, allows_readouts)
        is_vector = len(network.shapes[node.name]) == 1
        return isinstance(reader.layer, Outputs) or (isinstance(reader.layer, Dense) and is_vector)

    readers = network.readers[node.name]
    return all(map(takes_parts, readers)) if readers else allows_readouts
