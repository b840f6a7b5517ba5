"""The grid on which each input is best laid out: that on which its first weights or pools see it."""

from collections.abc import Iterator

import numpy as np

from spikewright.conversion.linear import identity_order
from spikewright.network.float_network import Network
from spikewright.network.kernel import as_grid
from spikewright.network.layers import (
    Activation,
    Add,
    Affine,
    AvgPool,
    Concat,
    Conv,
    ConvTranspose,
    Dense,
    Layer,
    MaxPool,
    Multiply,
    Prelu,
    Relu,
    Reshape,
    Resize,
    Slice,
    Transpose,
)


def input_order(network: Network, name: str) -> np.ndarray:
    """Indices into the value `name`, as a grid. Channel-last input is turned."""
    views = list(_first_views(network, name))
    ranks = [
        0
        if isinstance(layer, Conv | ConvTranspose | AvgPool | MaxPool | Resize)
        else 1 + (not isinstance(layer, Dense))
        for layer, _ in views
    ]
    layer, order = views[int(np.argmin(ranks))]
    order = np.moveaxis(order, -1, 0) if isinstance(layer, Dense) else order
    return order.reshape(as_grid(order.shape) if order.ndim <= 3 else (-1, 1, 1))


def _first_views(network: Network, first: str) -> Iterator[tuple[Layer | None, np.ndarray]]:
    """Each layer that is the first on its path to mix the input's axes, and the order in which it sees them."""
    orders = {first: identity_order(network.shapes[first])}
    for node in network.nodes:
        source, layer = next((name for name in node.inputs if name in orders), None), node.layer
        if source is None:
            continue
        order = orders[source]
        if isinstance(layer, Transpose) or (isinstance(layer, Reshape) and order.shape == network.shapes[source]):
            orders[node.name] = layer.apply(order[None])[0]
        elif isinstance(layer, Affine | Relu | Activation | Prelu | Slice | Add | Multiply | Concat):
            orders[node.name] = order
        else:
            yield layer, order
    yield None, orders[first]
