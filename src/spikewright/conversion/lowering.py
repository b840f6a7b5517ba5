"""From a graph of layers to stages: each activation with everything linear before it merged into its kernels."""

from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from spikewright.conversion.input_order import input_order
from spikewright.conversion.joining import Joined, can_stay_in_parts
from spikewright.conversion.linear import Border, Linear, identity_order
from spikewright.conversion.merging import MOST_SPELLED_OUT, NEGATE, Inflated, Merger, Relays, needs_levels
from spikewright.conversion.splitting import split_by_channels
from spikewright.conversion.stages import Relay, Stages
from spikewright.errors import SpikewrightError
from spikewright.network.batches import evenly
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.kernel import Kernel
from spikewright.network.layers import (
    Activation,
    Add,
    Affine,
    AvgPool,
    Concat,
    Conv,
    ConvTranspose,
    Dense,
    InputPart,
    MaxPool,
    Multiply,
    Outputs,
    Prelu,
    Relu,
    Reshape,
    Resize,
    Shape,
    Slice,
    Transpose,
    Window,
)
from spikewright.network.populations import Projection, input_name
from spikewright.network.resampling import Taps

_FOR_RATES = Relays()
_WIDE_MEAN = range(65, 2**14 + 1)  # positions; the levels of more could overflow their sum
_MOST_GROWTH, _FEW_WEIGHTS = 1.2, 1024
_FLOOR_SAMPLES = 256
_FLOOR_MARGIN = 0.1  # of the range seen


class _NeedsFloor(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


def lower(network: Network, samples: np.ndarray, relays: Relays = _FOR_RATES) -> Stages:
    """`samples` set the floors of any max pools that lack one; the result's `network` then has them."""
    while True:
        try:
            return _compact(network, relays) if relays.are_signed else _Lowering(network, relays).result()
        except Inflated:
            relays = replace(relays, save_weights=True)
        except _NeedsFloor as need:
            pooled = Network(network.input_shape, network.nodes[: network.nodes.index(need.node) + 1])
            values = pooled.run(evenly(samples, _FLOOR_SAMPLES)).swapaxes(0, 1)
            values = values.reshape(len(values), -1)
            floor = values.min(axis=1) - _FLOOR_MARGIN * np.ptp(values, axis=1)
            floored = replace(need.node, layer=replace(need.node.layer, floor=floor))
            network = replace(network, nodes=tuple(floored if node is need.node else node for node in network.nodes))


def _compact(network: Network, relays: Relays) -> Stages:
    """Splitting by channels makes more and smaller populations, so it is kept for networks that need it."""
    whole = _Lowering(network, relays).result()
    if whole.weight_count <= max(_MOST_GROWTH * network.weight_count, _FEW_WEIGHTS):
        return whole
    try:
        split = _Lowering(split_by_channels(network), relays).result()
    except (SpikewrightError, _NeedsFloor):
        return whole
    return replace(split, network=network) if split.weight_count < whole.weight_count else whole


class _Lowering(Merger):
    """What each kind of layer becomes."""

    def result(self) -> Stages:
        network, values, orders = self._network, dict[str, Linear | Joined](), dict[str, np.ndarray]()
        starts = {node.name: node.layer.start for node in network.nodes if isinstance(node.layer, InputPart)}
        for number, name in enumerate(sorted(starts, key=lambda name: starts[name]) or [INPUT]):
            order, source = input_order(network, name), input_name(number)
            orders[source], values[name] = order + starts.get(name, 0), self._input(source, order, network.shapes[name])
        last = network.nodes[-1]
        outputs = last.inputs if isinstance(last.layer, Outputs) else (last.name,)
        if len(outputs) > 1 or len(orders) > 1:
            self._require_levels("several inputs or outputs")
        for node in (node for node in network.nodes if not isinstance(node.layer, InputPart | Outputs)):
            try:
                values[node.name] = self._value(node, [values[name] for name in node.inputs])
            except SpikewrightError as error:
                raise SpikewrightError(f"cannot convert layer {node.name!r}: {error}") from None
            for name in set(node.inputs):
                if network.readers[name][-1] is node:
                    del values[name]
        places = [self._read_out(name, Joined.of(values[name])) for name in outputs]
        output_order = np.concatenate(places, axis=None) if isinstance(last.layer, Outputs) else places[0]
        # Readouts come last, also after any relay that a later one of them needed.
        stages = sorted(self._stages, key=lambda stage: stage.activation is None)
        return Stages(network, orders, tuple(stages), output_order)

    def _read_out(self, name: str, output: Joined) -> np.ndarray:
        """Give each part a readout. Returns the output's places among all readouts' neurons."""
        places = []
        for part in output.parts:
            places.append(part.order + sum(prod(each.grid) for each in self._stages if each.activation is None))
            while name in self._grids:
                name += ":readout"
            self._stage(name, part, None)
        return np.concatenate(places, axis=None)[output.order]

    def _value(self, node: Node, inputs: list[Linear | Joined]) -> Linear | Joined:
        layer, whole = node.layer, [each for each in inputs if isinstance(each, Linear)]
        if len(whole) == len(inputs) and not self._is_better_in_parts(node, whole):
            return self._shared(node, self._lower(node, whole))
        joined = [Joined.of(each) for each in inputs]
        if isinstance(layer, Dense):
            flat = (part.through(Reshape((part.order.size,))) for part in joined[0].parts)
            shares = zip(flat, joined[0].shares_of(layer), strict=True)
            return self._shared(node, reduce(Linear.plus, [self._through(node.name, *each) for each in shares]))
        assert isinstance(layer, Concat | Reshape | Transpose)
        x = Joined.through(layer, joined)
        return replace(x, parts=tuple(self._shared(node, part) for part in x.parts))

    def _is_better_in_parts(self, node: Node, inputs: list[Linear]) -> bool:
        return (
            isinstance(node.layer, Concat)
            and prod(self._network.shapes[node.name]) > MOST_SPELLED_OUT
            and not all(each.axes_to_grid() for each in inputs)
            and can_stay_in_parts(self._network, node, allows_readouts=self._relays.are_signed)
        )

    def _lower(self, node: Node, inputs: list[Linear]) -> Linear:
        name, layer, x, shape = node.name, node.layer, inputs[0], self._network.shapes[node.name]
        match layer:
            case Relu():
                return x if layer.cap is None and self._is_spikes(x) else self._stage(name, x, layer)
            case Activation():
                return self._stage(name, x, layer) if self._relays.are_signed else self._as_relus(name, x, layer)
            case Prelu():
                x = self._single(name, x)[0] if self._relays.are_signed else x
                below = self._stage(f"{name}:negative", x.through(NEGATE), Relu())
                return self._stage(name, x, Relu()).plus(self._through(name, below, Affine(-layer.slope, np.zeros(1))))
            case MaxPool() | AvgPool() if x.is_flattened_for(layer.window):
                x = x.through(Reshape(x.grid))
                layer = replace(layer, window=Window.tiling(x.grid[1:]))
                pooled = self._max_pool(node, layer, x) if isinstance(layer, MaxPool) else self._through(name, x, layer)
                return pooled.through(Reshape(shape))
            case AvgPool() if self._is_wide_mean(x, layer):
                means = (Taps(np.arange(n)[None], np.full((1, n), 1 / n)) for n in x.order.shape[1:])
                return self._resized(name, x, Resize(tuple(means)))
            case MaxPool():
                return self._max_pool(node, layer, self._on_its_grid(name, x))
            case Dense() if x.order.size > x.order.shape[-1] and x.order.ndim <= 3:
                # Along the last of several axes, a dense layer is a convolution of size one on channel-last data.
                *others, last = range(x.order.ndim)
                conv = Conv(
                    layer.weight.reshape(*layer.weight.shape, *[1] * last), layer.bias, Window.tiling((1,) * last)
                )
                turned = self._through(name, x.through(Transpose((last, *others))), conv)
                return turned.through(Transpose((*range(1, last + 1), 0)))
            case Affine() if borders := x.border_gains(layer.gain):
                return self._scaled_borders(name, x, layer, borders)
            case Resize():
                return self._resized(name, x, layer)
            case ConvTranspose():
                return self._through(name, self._resized(name, x, layer.spreading(x.order.shape)), layer.conv)
            case Concat():
                lengths = [each.order.shape[layer.axis] for each in inputs]
                for index, before in enumerate(np.cumsum([0, *lengths[:-1]]).tolist()):
                    start = tuple(-before * (axis == layer.axis) for axis in range(len(shape)))
                    inputs[index] = self._through(
                        f"{name}:{index}", inputs[index], Slice(start, (1,) * len(shape), shape)
                    )
                return reduce(Linear.plus, inputs)
            case Add() if all(each.order.shape == shape for each in inputs):
                if any(each.grid != x.grid or not np.array_equal(each.order, x.order) for each in inputs):
                    inputs = [self._on_any_grid(f"{name}:{index}", each) for index, each in enumerate(inputs)]
                return reduce(Linear.plus, inputs)
            case Add() | Multiply():
                return self._broadcast(name, layer, inputs, shape)
            case InputPart() | Outputs():
                raise SpikewrightError("it belongs at an end of the network")
        return self._through(name, x, layer)

    def _is_wide_mean(self, x: Linear, layer: AvgPool) -> bool:
        """As a kernel, a global mean would repeat one weight for every position."""
        window = layer.window
        is_global = window.size == x.order.shape[1:] and not any(window.padding_before + window.padding_after)
        return self._relays.are_signed and is_global and prod(window.size) in _WIDE_MEAN and x.is_in_grid_order

    def _as_relus(self, name: str, x: Linear, layer: Activation) -> Linear:
        """A function that is straight between its bends, as a ReLU for each sloping piece."""
        if layer.bends is None:
            raise needs_levels(f"the activation {layer.function}")
        bends = sorted({bend for bend in layer.bends if np.isfinite(bend)}) or [0.0]
        places = np.array([bends[0] - 1, *bends, bends[-1] + 1], float)
        values = layer.apply(places)
        pieces: list[Linear] = []
        for number, slope in enumerate(np.diff(values) / np.diff(places)):
            sign, bend = (1, bends[number - 1]) if number else (-1, bends[0])
            cap = float(bends[number] - bend) if 0 < number < len(bends) else None
            if slope or (number == len(bends) and not pieces):
                piece = self._stage(
                    f"{name}:{number}", x.through(Affine(np.array(sign), np.array(-sign * bend))), Relu(cap)
                )
                pieces.append(piece.through(Affine(np.array(sign * slope), np.array(0.0))))
        return reduce(Linear.plus, pieces).through(Affine(np.array(1.0), values[1]))

    def _resized(self, name: str, x: Linear, layer: Resize) -> Linear:
        """Copies cost no neurons: their source's spikes simply reach more synapses. Interpolated values get neurons."""
        self._require_levels("upsampling or a transposed convolution")
        x, gains = self._single(name, self._on_its_grid(name, x))
        constant, moving = layer.apply(x.constant[None])[0], layer.resampling
        ones = Projection(x.terms[0].source, Kernel.diagonal(np.ones(len(gains)), moving.size), moving)
        moved = Linear((ones,), identity_order(constant.shape), 0 * constant)
        if not moving.only_copies:
            moved = self._stage(name, moved, Relu() if self._is_nonnegative(moved) else Relay())
        return replace(moved.scaled(gains), constant=constant)

    def _broadcast(self, name: str, layer: Add | Multiply, inputs: list[Linear], shape: Shape) -> Linear:
        """A sum or product of tensors that have the given shape, or one along some of its axes."""
        self._require_levels("a gate" if isinstance(layer, Multiply) else "a broadcast sum")
        inputs = [each.through(Reshape((1,) * (len(shape) - each.order.ndim) + each.order.shape)) for each in inputs]
        largest = max(inputs, key=lambda each: each.order.size)
        if len(shape) > 3 or (largest.grid[1:] == (1, 1) and len({each.order.shape for each in inputs}) == 1):
            if any(each.order.shape != shape for each in inputs):
                raise SpikewrightError("it broadcasts tensors of more than three axes")
            flat = [each.through(Reshape((prod(shape),))) for each in inputs]
            if len(shape) > 1:
                return self._broadcast(name, layer, flat, (prod(shape),)).through(Reshape(shape))
        axes = largest.axes_to_grid() or tuple(range(len(shape)))
        turned, factors = tuple(shape[axis] for axis in axes), []
        for number, each in enumerate(inputs):
            part = f"{name}:{number}"
            x = self._on_its_grid(part, each.through(Transpose(axes)))
            if x.grid[0] < turned[0]:
                repeat = np.ones((turned[0], *[1] * len(turned)))
                conv = Conv(repeat, np.zeros(turned[0]), Window.tiling((1,) * (len(turned) - 1)))
                x = self._through(part, x, conv if turned[1:] else Dense(repeat, conv.bias))
            if isinstance(layer, Multiply):
                x = self._single(part, x, allows_constant=False)[0]
            if x.order.shape != turned:
                picks = (np.arange(wanted) % have for wanted, have in zip(turned[1:], x.order.shape[1:], strict=True))
                x = self._resized(part, x, Resize(tuple(map(Taps.picking, picks))))
            factors.append(x)
        joined = reduce(Linear.plus, factors) if isinstance(layer, Add) else self._product(name, *factors)
        return joined.through(Transpose(tuple(np.argsort(axes).tolist())))

    def _product(self, name: str, *factors: Linear) -> Linear:
        """Each factor is one population with a gain on each channel."""
        gains = [each.terms[0].kernel.weight.ravel() for each in factors]
        ones = Kernel.diagonal(np.ones(len(gains[0])), factors[0].grid[1:])
        both = replace(factors[0], terms=tuple(replace(each.terms[0], kernel=ones) for each in factors))
        return self._stage(name, both, Relu() if self._is_nonnegative(both) else Relay(), is_product=True).scaled(
            gains[0] * gains[1]
        )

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

    def _max_pool(self, node: Node, layer: MaxPool, x: Linear) -> Linear:
        gains, readers = self._channel_gains(x), self._network.readers[node.name]
        by_channel = (-1,) + (1,) * (x.order.ndim - 1)
        if gains is None or x.terms[0].source in self._signed or gains.min() < 0 or x.bias[0].size > 1:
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
