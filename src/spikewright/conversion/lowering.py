"""From a graph of layers to stages: each ReLU with everything linear before it merged into its kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from math import prod

import numpy as np

from spikewright.conversion.linear import Border, Linear, LinearLayer, identity_order
from spikewright.conversion.stages import Relay, Stage, Stages
from spikewright.errors import SpikewrightError
from spikewright.network.batches import evenly
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.kernel import as_grid
from spikewright.network.layers import (
    Add,
    Affine,
    AvgPool,
    Concat,
    Conv,
    Dense,
    Layer,
    MaxPool,
    Relu,
    Reshape,
    Slice,
    Transpose,
    Window,
)
from spikewright.network.populations import Projection

_LEAST_SAVING = 0.005  # of the network's weights or multiplies, for which a relay is worth its rounding
_MOST_INFLATION, _HARMLESS_WEIGHTS = 4, 1 << 17
_FLOOR_SAMPLES = 256
_FLOOR_MARGIN = 0.1  # of the range seen


@dataclass(frozen=True)
class Relays:
    """When and how a value without an activation gets neurons of its own."""

    are_signed: bool = False  # Otherwise it takes two layers of them, as relu(x) - relu(-x).
    save_weights: bool = False  # Otherwise they stand only where merging would not be exact.

    @staticmethod
    def for_code(is_rate_coded: bool, chip: str | None) -> "Relays":
        """A rate is a poor relay, so that code merges whatever it can, unless this inflates the network badly."""
        return Relays(are_signed=not is_rate_coded and not chip, save_weights=not is_rate_coded)


class _Inflated(Exception):
    pass


class _NeedsFloor(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


def lower(network: Network, samples: np.ndarray, relays: Relays = Relays()) -> Stages:
    """`samples` set the floors of any max pools that lack one; the result's `network` then has them."""
    while True:
        try:
            return _Lowering(network, relays).result
        except _Inflated:
            relays = replace(relays, save_weights=True)
        except _NeedsFloor as need:
            pooled = Network(network.input_shape, network.nodes[: network.nodes.index(need.node) + 1])
            values = pooled.run(evenly(samples, _FLOOR_SAMPLES)).swapaxes(0, 1)
            values = values.reshape(len(values), -1)
            floor = values.min(axis=1) - _FLOOR_MARGIN * np.ptp(values, axis=1)
            floored = replace(need.node, layer=replace(need.node.layer, floor=floor))
            network = replace(network, nodes=tuple(floored if node is need.node else node for node in network.nodes))


class _Lowering:
    def __init__(self, network: Network, relays: Relays) -> None:
        self._network, self._relays, self._signed = network, relays, {INPUT}
        self._stages: list[Stage] = []
        order = _input_order(network)
        self._grids = {INPUT: as_grid(order.shape)}
        values = {INPUT: Linear.of(INPUT, self._grids[INPUT], order.argsort(None).reshape(network.input_shape))}
        for node in network.nodes:
            try:
                values[node.name] = self._shared(node, self._lower(node, [values[name] for name in node.inputs]))
            except SpikewrightError as error:
                raise SpikewrightError(f"cannot convert layer {node.name!r}: {error}") from None
            for name in set(node.inputs):
                if network.readers[name][-1] is node:
                    del values[name]
        last = network.nodes[-1].name
        output = values[last]
        self._stage(f"{last}:readout" if last in self._grids else last, output, None)
        self.result = Stages(network, order, tuple(self._stages), output.order)

    def _lower(self, node: Node, inputs: list[Linear]) -> Linear:
        layer, x = node.layer, inputs[0]
        if isinstance(layer, Relu):
            return x if layer.cap is None and self._is_spikes(x) else self._stage(node.name, x, layer)
        if isinstance(layer, MaxPool | AvgPool) and x.is_flattened_for(layer.window):
            x = x.through(Reshape(x.grid))
            layer = replace(layer, window=Window.tiling(x.grid[1:]))
            pooled = (
                self._max_pool(node, layer, x) if isinstance(layer, MaxPool) else self._through(node.name, x, layer)
            )
            return pooled.through(Reshape(self._network.shapes[node.name]))
        if isinstance(layer, MaxPool):
            return self._max_pool(node, layer, x)
        if isinstance(layer, Dense) and x.order.size > x.order.shape[-1] and x.order.ndim <= 3:
            # Along the last of several axes, a dense layer is a convolution of size one on channel-last data.
            *others, last = range(x.order.ndim)
            conv = Conv(layer.weight.reshape(*layer.weight.shape, *[1] * last), layer.bias, Window.tiling((1,) * last))
            turned = self._through(node.name, x.through(Transpose((last, *others))), conv)
            return turned.through(Transpose((*range(1, last + 1), 0)))
        if isinstance(layer, Affine) and (borders := x.border_gains(layer.gain)):
            return self._scaled_borders(node.name, x, layer, borders)
        if isinstance(layer, Concat):
            shape, lengths = (
                self._network.shapes[node.name],
                [each.order.shape[layer.axis] for each in inputs],
            )
            for index, before in enumerate(np.cumsum([0, *lengths[:-1]]).tolist()):
                start = tuple(-before * (axis == layer.axis) for axis in range(len(shape)))
                placement = Slice(start, (1,) * len(shape), shape)
                inputs[index] = self._through(f"{node.name}:{index}", inputs[index], placement)
        if isinstance(layer, Add | Concat):
            return reduce(Linear.plus, inputs)
        if not isinstance(layer, LinearLayer):
            raise SpikewrightError(f"no spiking layer stands for {type(layer).__name__}")
        return self._through(node.name, x, layer)

    def _scaled_borders(self, name: str, x: Linear, layer: Affine, borders: list[Border]) -> Linear:
        """A kernel is the same at every position, so each border is cut out, scaled and added back."""
        gain, shape = np.broadcast_to(layer.gain, x.order.shape), x.order.shape
        for axis, position, ratio in borders:
            start = tuple(position * (each == axis) for each in range(len(shape)))
            cut = Slice(start, (1,) * len(shape), (*shape[:axis], 1, *shape[axis + 1 :]))
            placement = Slice(tuple(-each for each in start), cut.step, shape)
            placed = self._through(f"{name}:border{axis}.{position}", x.through(cut), placement)
            x = x.plus(placed.through(Affine(np.array(ratio - 1), np.array(0.0))))
        middle = (slice(None), *(slice(length // 2, length // 2 + 1) for length in shape[1:]))
        return x.through(Affine(gain[middle], layer.shift))

    def _stage(self, name: str, x: Linear, activation: Relu | Relay | MaxPool | None) -> Linear:
        self._require_compact(sum(term.kernel.weight.size for term in x.terms))
        self._stages.append(Stage(name, x.terms, x.bias, activation))
        self._grids[name] = x.grid
        return Linear.of(name, x.grid, x.order)

    def _through(self, name: str, x: Linear, layer: LinearLayer) -> Linear:
        if isinstance(layer, Slice) and not x.is_in_grid_order and (axes := x.axes_to_grid()):
            sliced = self._through(name, x.through(Transpose(axes)), layer.transposed(axes))
            return sliced.through(Transpose(tuple(np.argsort(axes).tolist())))
        if kernel := x.merging_kernel(layer):
            merged = sum(term.kernel.merged_size(kernel) for term in x.terms)
            apart = [kernel, *(term.kernel for term in x.terms)]
            more_weights = merged - sum(each.weight.size for each in apart)
            more_multiplies = merged * prod(kernel.size) - sum(each.weight.size * prod(each.size) for each in apart)
            is_exact = all(term.kernel.can_feed(kernel, self._grids[term.source]) for term in x.terms)
            if not is_exact or self._is_worth_a_relay(x, more_weights, more_multiplies):
                x = self._relayed(name, x)
            else:
                self._require_compact(merged)
        return x.through(layer, kernel)

    def _shared(self, node: Node, x: Linear) -> Linear:
        """Each reader of a sum that has no neurons would get its own copy of the weights."""
        copies = len(self._network.readers[node.name]) - 1
        weighted = [term.kernel for term in x.terms if np.count_nonzero(term.kernel.weight) > len(term.kernel.weight)]
        weights, multiplies = sum(each.weight.size for each in weighted), sum(each.multiplies for each in weighted)
        return self._relayed(node.name, x) if self._is_worth_a_relay(x, copies * weights, copies * multiplies) else x

    def _is_worth_a_relay(self, x: Linear, more_weights: int, more_multiplies: int) -> bool:
        """Given what merging would add. A pair of layers has each of its weights twice."""
        if not self._relays.are_signed and not self._is_nonnegative(x):
            more_weights -= sum(term.kernel.weight.size for term in x.terms)
            more_multiplies -= sum(term.kernel.multiplies for term in x.terms)
        shares = more_weights / max(self._network.weight_count, 1), more_multiplies / max(self._network.multiplies, 1)
        return self._relays.save_weights and self._network.weight_count > 0 and max(shares) > _LEAST_SAVING

    def _require_compact(self, more_weights: int) -> None:
        weights = more_weights + sum(p.kernel.weight.size for stage in self._stages for p in stage.projections)
        if not self._relays.save_weights and weights > max(
            _MOST_INFLATION * self._network.weight_count, _HARMLESS_WEIGHTS
        ):
            raise _Inflated

    def _relayed(self, name: str, x: Linear) -> Linear:
        """The same tensor through neurons of its own."""
        while any(f"{name}:{part}" in self._grids for part in ("relay", "positive")):
            name += "'"
        if self._relays.are_signed and not self._is_nonnegative(x):
            self._signed.add(f"{name}:relay")
            return self._stage(f"{name}:relay", x, Relay())
        relayed = self._stage(f"{name}:positive", x, Relu())
        if self._is_nonnegative(x):
            return relayed
        negate = Affine(np.array(-1.0), np.array(0.0))
        return relayed.plus(self._stage(f"{name}:negative", x.through(negate), Relu()).through(negate))

    def _is_nonnegative(self, x: Linear) -> bool:
        return x.constant.min() >= 0 and all(
            t.source not in self._signed and t.kernel.weight.min() >= 0 for t in x.terms
        )

    def _channel_gains(self, x: Linear) -> np.ndarray | None:
        """Where the terms are just one population with a gain on each channel, those gains."""
        (term, *others), unit = x.terms, (1, 1)
        kernel = term.kernel
        aligned = (kernel.weight.shape[2:], kernel.stride, kernel.padding) == (unit, unit, (0, 0))
        whole = term.source not in self._signed and kernel.grid == self._grids[term.source]
        return kernel.weight.ravel() if not others and aligned and whole and kernel.is_depthwise else None

    def _is_spikes(self, x: Linear) -> bool:
        return self._channel_gains(x) is not None and self._is_nonnegative(x)

    def _max_pool(self, node: Node, layer: MaxPool, x: Linear) -> Linear:
        if not x.is_in_grid_order:
            raise SpikewrightError("its input is reshaped in a way that a pool over spikes cannot follow")
        gains, readers = self._channel_gains(x), self._network.readers[node.name]
        by_channel = (-1,) + (1,) * (x.order.ndim - 1)
        if gains is None or gains.min() < 0 or x.bias[0].size > 1:
            # A ReLU after the pool may as well come before it.
            is_clipped = self._is_nonnegative(x) or (readers and all(isinstance(r.layer, Relu) for r in readers))
            if layer.floor is None and not is_clipped:
                raise _NeedsFloor(node)
            floor = np.zeros(1) if layer.floor is None else layer.floor.reshape(by_channel)
            raised = self._stage(f"{node.name}:input", x.through(Affine(np.ones(1), -floor)), Relu())
            x, gains = raised.through(Affine(np.ones(1), floor)), np.ones(x.grid[0])
        window = layer.window.mean_kernel(x.order.shape)
        tap = replace(window, weight=np.ones((len(gains), 1, 1, 1)), dilation=(1, 1))
        taps = tuple(
            Projection(x.terms[0].source, replace(tap, padding=(-int(top), -int(left))))
            for top in window.reach(0)[0]
            for left in window.reach(1)[0]
        )
        shape = (len(gains), *layer.window.output_size(x.order.shape))
        pooled = self._stage(node.name, Linear(taps, identity_order(shape), np.zeros(shape)), layer)
        return pooled.through(Affine(gains.reshape(by_channel), x.bias.reshape(by_channel)))


def _input_order(network: Network) -> np.ndarray:
    """Indices into a sample, on the grid that its first weights or pools see: channel-last input is turned."""
    views = list(_first_views(network))
    ranks = [
        0 if isinstance(layer, Conv | AvgPool | MaxPool) else 1 + (not isinstance(layer, Dense)) for layer, _ in views
    ]
    layer, order = views[int(np.argmin(ranks))]
    order = np.moveaxis(order, -1, 0) if isinstance(layer, Dense) else order
    return order.reshape(as_grid(order.shape) if order.ndim <= 3 else (-1, 1, 1))


def _first_views(network: Network) -> Iterator[tuple[Layer | None, np.ndarray]]:
    """Each layer that is the first on its path to mix the input's axes, and the order in which it sees them."""
    orders = {INPUT: identity_order(network.input_shape)}
    for node in network.nodes:
        source, layer = next((name for name in node.inputs if name in orders), None), node.layer
        if source is None:
            continue
        order = orders[source]
        if isinstance(layer, Transpose) or (isinstance(layer, Reshape) and order.shape == network.shapes[source]):
            orders[node.name] = layer.apply(order[None])[0]
        elif isinstance(layer, Affine | Relu | Slice | Add | Concat):
            orders[node.name] = order
        else:
            yield layer, order
    yield None, orders[INPUT]
