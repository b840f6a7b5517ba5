"""Carrying linear layers into the next stage's kernels, or relaying a value through neurons where that is better."""

from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

import numpy as np

from spikewright.conversion.linear import Linear, LinearLayer, identity_order
from spikewright.conversion.rearranging import blocks_of, gathering, scattering
from spikewright.conversion.stages import Relay, Stage
from spikewright.errors import SpikewrightError
from spikewright.network.float_network import Network, Node
from spikewright.network.kernel import Grid, Kernel, as_grid
from spikewright.network.layers import Activation, Affine, AvgPool, Conv, MaxPool, Relu, Shape, Slice, Transpose
from spikewright.network.populations import Projection
from spikewright.network.resampling import Resampling, Taps

_LEAST_SAVING = 0.005  # of the network's weights or multiplies, for which a relay is worth its rounding
_MOST_INFLATION, _HARMLESS_WEIGHTS = 4, 1 << 17
MOST_SPELLED_OUT = 256  # values in another order than their grid's, over which a convolution becomes a dense layer
NEGATE = Affine(np.array(-1.0), np.array(0.0))


@dataclass(frozen=True)
class Relays:
    """When and how a value without an activation gets neurons of its own."""

    are_signed: bool = False  # Otherwise it takes two layers of them, as relu(x) - relu(-x).
    save_weights: bool = False  # Otherwise they stand only where merging would not be exact.

    @staticmethod
    def for_code(is_rate_coded: bool, chip: str | None) -> "Relays":
        """A rate is a poor relay, so that code merges whatever it can, unless this inflates the network badly."""
        return Relays(are_signed=not is_rate_coded and not chip, save_weights=not is_rate_coded)


class Inflated(Exception):
    """Merging has taken too many weights."""


def needs_levels(what: str) -> SpikewrightError:
    return SpikewrightError(
        f"neither the rate code nor Loihi can run {what}: leave out the target and the rate code's options, or use "
        "the radix or first-spike code"
    )


class Merger:
    """Collects the stages of a network."""

    def __init__(self, network: Network, relays: Relays) -> None:
        self._network, self._relays = network, relays
        self._stages: list[Stage] = []
        self._grids: dict[str, Grid] = {}
        self._signed: set[str] = set()  # the sources that may be below zero

    def _require_levels(self, what: str) -> None:
        if not self._relays.are_signed:
            raise needs_levels(what)

    def _input(self, source: str, order: np.ndarray, shape: Shape) -> Linear:
        self._grids[source] = as_grid(order.shape)
        self._signed.add(source)
        return Linear.of(source, self._grids[source], order.argsort(None).reshape(shape))

    def _stage(
        self, name: str, x: Linear, activation: Relu | Relay | Activation | MaxPool | None, is_product: bool = False
    ) -> Linear:
        analogue, spiking = (tuple(term for term in x.terms if term.is_analogue == kind) for kind in (True, False))
        if analogue and spiking and self._relays.save_weights:
            # Beside the weights of the input's whole range, those of single levels would round to nothing.
            relayed = self._relayed(f"{name}:input", replace(x, terms=analogue, constant=0 * x.constant))
            x = replace(x, terms=spiking + relayed.terms)
        self._require_compact(sum(term.kernel.weight.size for term in x.terms))
        stage = Stage(name, x.terms, x.bias, activation, is_product)
        self._stages.append(stage)
        self._grids[name] = x.grid
        self._signed |= {name} if stage.is_signed else set()
        return Linear.of(name, x.grid, x.order)

    def _through(self, name: str, x: Linear, layer: LinearLayer) -> Linear:
        x = self._on_any_grid(name, x) if isinstance(layer, Slice) else x
        if isinstance(layer, Slice) and not x.is_in_grid_order and (axes := x.axes_to_grid()):
            sliced = self._through(name, x.through(Transpose(axes)), layer.transposed(axes))
            return sliced.through(Transpose(tuple(np.argsort(axes).tolist())))
        if self._relays.are_signed and isinstance(layer, Conv | AvgPool) and x.order.size > MOST_SPELLED_OUT:
            # A filter of few outputs along a vector, as in efficient channel attention, is smaller as a dense layer.
            is_along_vector = x.grid[1:] == (1, 1) and len(x.order) == 1 == len(layer.kernel(x.order.shape).weight)
            x = x if is_along_vector else self._on_its_grid(name, x)
        kernel = x.merging_kernel(layer)
        return (self._mergeable(name, x, kernel) if kernel else x).through(layer, kernel)

    def _mergeable(self, name: str, x: Linear, kernel: Kernel) -> Linear:
        """The tensor, relayed if putting the kernel after each of its terms would be wrong or wasteful."""
        merged = sum(term.kernel.merged_size(kernel) for term in x.terms)
        apart = [kernel, *(term.kernel for term in x.terms)]
        more_weights = merged - sum(each.weight.size for each in apart)
        more_multiplies = merged * prod(kernel.size) - sum(each.weight.size * prod(each.size) for each in apart)
        is_exact = all(term.kernel.can_feed(kernel, term.seen_grid(self._grids[term.source])) for term in x.terms)
        if not is_exact or self._is_worth_a_relay(x, more_weights, more_multiplies):
            return self._relayed(name, x)
        self._require_compact(merged)
        return x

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
            raise Inflated

    def _relayed(self, name: str, x: Linear) -> Linear:
        """The same tensor through neurons of its own."""
        while any(f"{name}:{part}" in self._grids for part in ("relay", "positive")):
            name += "'"
        if self._relays.are_signed and not self._is_nonnegative(x):
            return self._stage(f"{name}:relay", x, Relay())
        relayed = self._stage(f"{name}:positive", x, Relu())
        if self._is_nonnegative(x):
            return relayed
        return relayed.plus(self._stage(f"{name}:negative", x.through(NEGATE), Relu()).through(NEGATE))

    def _is_nonnegative(self, x: Linear) -> bool:
        return x.constant.min() >= 0 and all(
            t.source not in self._signed and t.kernel.weight.min() >= 0 for t in x.terms
        )

    def _channel_gains(self, x: Linear) -> np.ndarray | None:
        """Where the terms are just one population with a gain on each channel, those gains."""
        (term, *others), unit = x.terms, (1, 1)
        kernel = term.kernel
        aligned = (kernel.weight.shape[2:], kernel.stride, kernel.padding) == (unit, unit, (0, 0))
        whole = not (term.is_analogue or term.resampling) and kernel.grid == self._grids[term.source]
        return kernel.weight.ravel() if not others and aligned and whole and kernel.is_depthwise else None

    def _is_spikes(self, x: Linear) -> bool:
        return self._channel_gains(x) is not None and self._is_nonnegative(x)

    def _single(self, name: str, x: Linear, allows_constant: bool = True) -> tuple[Linear, np.ndarray]:
        """The tensor as one population with a gain on each channel, and those gains."""
        if self._channel_gains(x) is None or (x.constant.any() and not allows_constant):
            x = self._relayed(name, x)
        return x, x.terms[0].kernel.weight.ravel()

    def _on_its_grid(self, name: str, x: Linear) -> Linear:
        """The tensor on a grid of its own shape, as after a dense layer whose output is reshaped to an image."""
        if x.is_in_grid_order:
            return x
        if x.order.ndim > 3:
            raise SpikewrightError("its input has more than three axes")
        if self._relays.are_signed and (moved := self._rearranged(name, x)):
            return moved
        x = x if x.grid[1:] == (1, 1) else x.flattened()
        placed = self._moved(name, x, scattering(x.order.reshape(as_grid(x.order.shape)), x.grid))
        return self._relayed(name, placed) if self._relays.are_signed and placed.grid[1:] != (1, 1) else placed

    def _on_any_grid(self, name: str, x: Linear) -> Linear:
        """The tensor as a transposed grid, where a small kernel can make it one."""
        if self._relays.are_signed and x.order.ndim in (2, 3) and not x.axes_to_grid():
            for axes in permutations(range(x.order.ndim)):
                if moved := self._rearranged(name, x.through(Transpose(axes))):
                    return moved.through(Transpose(tuple(np.argsort(axes).tolist())))
        return x

    def _rearranged(self, name: str, x: Linear) -> Linear | None:
        """An image whose channels were shuffled, or traded with its positions, on a grid of its own shape."""
        if x.grid[1:] == (1, 1):
            return None
        if kernel := gathering(x.order, x.grid):
            return self._moved(name, x, kernel)
        if (blocks := blocks_of(x.order, x.grid)) is None:
            return None
        x, gains = self._single(name, x)
        spread = Resampling(*map(Taps.spreading, x.grid[1:], blocks.shape[1:]))
        term = Projection(x.terms[0].source, scattering(blocks, x.grid).scaled(inputs=gains), spread)
        return Linear((term,), identity_order(x.order.shape), x.constant)

    def _moved(self, name: str, x: Linear, kernel: Kernel) -> Linear:
        """Given the kernel that puts the tensor on a grid of its own shape."""
        x = self._mergeable(name, x, kernel)
        terms = (replace(term, kernel=term.kernel.then(kernel)) for term in x.terms)
        return Linear(tuple(terms), identity_order(x.order.shape), x.constant)
