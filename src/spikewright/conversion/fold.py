"""Batch-norm folding: merge a gain and shift into the dense or convolution layer beside it."""

from dataclasses import replace

import numpy as np

from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.layers import Affine, Conv, Dense, MaxPool, Shape


def fold_batch_norm(network: Network) -> Network:
    """The same function in fewer layers. What cannot be folded exactly, such as a shift that a padded
    convolution follows, stays; `lowering` turns it into a bias of each neuron's own."""
    network = _gains_before_pools(network)
    nodes: dict[str, Node] = {}
    for node in network.nodes:
        source = node.inputs[0]
        merged = None
        if source != INPUT and len(network.readers[source]) == 1:
            before, shape = nodes[source].layer, network.shapes[source]
            if isinstance(node.layer, Affine) and isinstance(before, Dense | Conv):
                merged = _then_affine(before, node.layer, shape)
            elif isinstance(node.layer, Dense) and isinstance(before, Affine) and len(shape) == 1:
                merged = _after_affine(before, node.layer, shape)
        nodes[node.name] = node if merged is None else Node(node.name, merged, nodes.pop(source).inputs)
    return replace(network, nodes=tuple(nodes.values()))


def _gains_before_pools(network: Network) -> Network:
    """A max pool commutes with a positive gain on each channel. Moved ahead, that gain can be folded."""
    nodes: dict[str, Node] = {}
    for node in network.nodes:
        layer, pool = node.layer, nodes.get(node.inputs[0])
        if (
            isinstance(layer, Affine)
            and pool
            and isinstance(pool.layer, MaxPool)
            and len(network.readers[pool.name]) == 1
        ):
            trailing = len(network.shapes[pool.name]) - 1
            if layer.gain.min() > 0 and all(set(each.shape[-trailing:]) <= {1} for each in (layer.gain, layer.shift)):
                nodes[pool.name], node = Node(pool.name, layer, pool.inputs), Node(node.name, pool.layer, node.inputs)
        nodes[node.name] = node
    return replace(network, nodes=tuple(nodes.values()))


def _then_affine(layer: Dense | Conv, affine: Affine, shape: Shape) -> Dense | Conv | None:
    outputs_axis = 0 if isinstance(layer, Conv) else -1
    gain, shift = (
        np.moveaxis(np.broadcast_to(values, shape), outputs_axis, 0).reshape(len(layer.weight), -1)
        for values in (affine.gain, affine.shift)
    )
    if (gain != gain[:, :1]).any() or (shift != shift[:, :1]).any():
        return None
    return replace(layer, weight=(layer.weight.T * gain[:, 0]).T, bias=layer.bias * gain[:, 0] + shift[:, 0])


def _after_affine(affine: Affine, layer: Dense, shape: Shape) -> Dense:
    shift = np.broadcast_to(affine.shift, shape).astype(np.float64)
    return Dense(layer.weight * affine.gain, layer.apply(shift).astype(np.float32))
