"""The multiplies of dense 3x3 convolutions as wide as `ncars`, on a two-channel histogram of its area."""

import numpy as np

import spikewright as sw
from spikewright.network.graph_network import GraphConv

network = sw.load("ncars").network
scales = np.cumprod([1, *network.pool_sizes])
multiplies = sum(
    9 * layer.operation.root.size * -(-network.rule.width // scales[level]) * -(-network.rule.height // scales[level])
    for layer, level in zip(network.layers, network.levels, strict=True)
    if isinstance(layer.operation, GraphConv)
)
print(f"A frame CNN of the same widths: {multiplies / 1e6:.1f} M multiplies a frame")
