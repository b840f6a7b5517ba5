"""Quantised models as float networks: rounding is dropped, and a tensor's range stays wherever it matters.

An integer tensor cannot leave its range, and converters rely on that: they fold ReLU and ReLU6 into it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from math import inf, prod

import numpy as np

from spikewright.errors import SpikewrightError, warn
from spikewright.importers.builder import Builder
from spikewright.importers.graph import Head, Unsupported
from spikewright.importers.inputs import WHAT
from spikewright.network.activations import UNBOUNDED
from spikewright.network.batches import as_float32, batches, evenly, packed
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.layers import (
    Activation,
    Concat,
    Conv,
    Dense,
    InputPart,
    MaxPool,
    Outputs,
    Relu,
    Reshape,
    Transpose,
)

_STEP = 1 / 255  # of 8 bits, as a share of their range
_ROUNDING = _STEP / 12**0.5  # their RMS error
_JUDGED_MULTIPLIES, _FEWEST_JUDGED, _MOST_JUDGED = 1 << 32, 16, 256
_WELL_OUTSIDE, _FAINT = 0.05, 0.02  # as shares of the input's range


@dataclass(frozen=True, eq=False)
class Quantisation:
    """A real value is scale * (integer - zero). Both broadcast to the tensor."""

    scale: np.ndarray
    zero: np.ndarray
    dtype: np.dtype

    def real(self, integers: np.ndarray) -> np.ndarray:
        return ((integers.astype(np.float64) - self.zero) * self.scale).astype(np.float32)

    @property
    def range(self) -> tuple[float, float]:
        if self.scale.size != 1 or self.dtype.kind not in "iu":
            raise Unsupported("activations must be quantised to integers, with one scale for a whole tensor")
        if not 0 < self.scale.item() < inf:
            raise Unsupported(f"its scale is {self.scale.item()}")
        limits = np.iinfo(self.dtype)
        low, high = self.real(np.array([limits.min, limits.max])).ravel().tolist()
        return low, high

    def are_integers(self, samples: np.ndarray) -> bool:
        """Whether these are plainly the tensor's own integers, and not the real values that those stand for."""
        if samples.dtype == self.dtype:
            return True
        (low, high), limits, least, most = self.range, np.iinfo(self.dtype), float(samples.min()), float(samples.max())
        slack = _WELL_OUTSIDE * (high - low)
        are_real = low - slack <= least and most <= high + slack
        return not are_real and limits.min <= least and most <= limits.max and not (evenly(samples, 256) % 1).any()


@dataclass(frozen=True, eq=False)
class _Range(Activation):
    """A clip that has yet to be judged."""


class QuantisedBuilder(Builder):
    """Drops the ranges that cut less off the samples than 8 bits round off, as a range takes neurons.

    One next to a ReLU takes none, and always stays as its cap.
    """

    def __init__(self, samples: Mapping[str, np.ndarray]) -> None:
        super().__init__({name: x.shape[1:] for name, x in samples.items()})
        self.is_quantised = False
        self._samples = dict(zip(self.inputs, samples.values(), strict=True))
        self._real: dict[str, tuple[str, Quantisation]] = {}  # for each node of integers, what they stand for

    def within_range(self, x: str, low: float, high: float) -> str:
        self.is_quantised = True
        return x if x in self._heads else self.add(_Range("clip", (low, high)), x)

    def real_input(self, x: str, quantisation: Quantisation) -> str:
        """The real values of an input that the model takes as integers, whichever of the two the samples are."""
        if quantisation.are_integers(self._samples[x]):
            return self._scaled(x, quantisation)
        return self.within_range(x, *quantisation.range)

    def quantise(self, x: str, quantisation: Quantisation) -> str:
        """The integers, unrounded."""
        real = self.within_range(x, *quantisation.range)
        if real in self._heads:
            return real
        integers = self.affine(real, 1 / quantisation.scale, quantisation.zero)
        self._real[integers] = real, quantisation
        return integers

    def dequantise(self, x: str, quantisation: Quantisation) -> str:
        """Where `x` was only moved about since it was quantised, the real values are moved in its place."""
        self.is_quantised = True
        if x in self._heads:
            return x
        if x in self._samples:
            return self.real_input(x, quantisation)
        if x in self._real and self._real[x][1].range == quantisation.range:
            return self._real[x][0]
        node = self._nodes[x]
        if isinstance(node.layer, MaxPool | Reshape | Transpose | Concat):
            sources = tuple(self.dequantise(name, quantisation) for name in node.inputs)
            self._real[x] = self.add(node.layer, *sources), quantisation
            return self._real[x][0]
        return self._scaled(x, quantisation)

    def holds_integers(self, x: str) -> bool:
        return x in self._real or (self.is_quantised and x in self._heads)

    def is_reshaped(self, x: str) -> bool:
        return x in self._nodes and isinstance(self._nodes[x].layer, Reshape)

    def _scaled(self, x: str, quantisation: Quantisation) -> str:
        return self.affine(x, quantisation.scale, -quantisation.scale * quantisation.zero)

    def build(self, outputs: str | Mapping[str, str]) -> tuple[Network, Network]:
        if not self.is_quantised:
            return super().build(outputs)
        ends = {"": outputs} if isinstance(outputs, str) else outputs
        ends = {name: self._real[x][0] if x in self._real else x for name, x in ends.items()}
        self._heads = {}
        whole = _merged(self._network(ends, (None,) * len(ends), joins_chains=False))
        count = int(np.clip(_JUDGED_MULTIPLIES // (whole.multiplies + 1), _FEWEST_JUDGED, _MOST_JUDGED))
        idle = _idle_ranges(whole, as_float32(packed(evenly(x, count) for x in self._samples.values()), what=WHAT))
        sources: dict[str, str] = {}
        self._nodes = {}
        for node in whole.nodes:
            inputs = tuple(sources.get(name, name) for name in node.inputs)
            if node.name in idle:
                sources[node.name] = inputs[0]
            else:
                layer = _clip(*_bounds(node)) if isinstance(node.layer, _Range) else node.layer
                self._nodes[node.name] = Node(node.name, layer, inputs)
        return super().build({name: sources.get(x, x) for name, x in ends.items()})


def _bounds(node: Node) -> tuple[float, ...]:
    """Empty for a layer that is no clip."""
    if isinstance(node.layer, Relu):
        return 0, UNBOUNDED if node.layer.cap is None else node.layer.cap
    return node.layer.parameters if isinstance(node.layer, Activation) and node.layer.function == "clip" else ()


def _clip(low: float, high: float) -> Relu | Activation:
    return Relu(None if high >= UNBOUNDED else high) if low == 0 else Activation("clip", (low, high))


def _merged(network: Network) -> Network:
    """With each run of clips as one, under the name of its last."""
    nodes: dict[str, Node] = {}
    for node in network.nodes:
        before = nodes.get(node.inputs[0])
        if before and _bounds(node) and _bounds(before) and len(network.readers[before.name]) == 1:
            low, high = np.clip(_bounds(before), min(_bounds(node)), max(_bounds(node))).tolist()
            is_range = isinstance(node.layer, _Range) and isinstance(before.layer, _Range)
            layer = _Range("clip", (low, high)) if is_range else _clip(low, high)
            node = Node(node.name, layer, nodes.pop(before.name).inputs)
        nodes[node.name] = node
    return replace(network, nodes=tuple(nodes.values()))


def _idle_ranges(whole: Network, few: np.ndarray) -> set[str]:
    layers = {node.name: node.layer for node in whole.nodes}
    # A range from zero on a hidden layer's sums is its ReLU, even if these samples never go below.
    judged = [
        node
        for node in whole.nodes
        if isinstance(node.layer, _Range)
        and not (
            _bounds(node)[0] == 0
            and isinstance(layers.get(node.inputs[0]), Dense | Conv)
            and any(
                not isinstance(reader.layer, Head | Reshape | Transpose | Outputs)
                for reader in whole.readers[node.name]
            )
        )
    ]
    _check_input_ranges(whole, judged, few)
    cuts = dict.fromkeys((node.name for node in judged), 0.0)
    for rows in batches(len(few), max(map(prod, whole.shapes.values())) // 4 + 1, "Checking the quantised ranges"):
        for name, y in chain([(INPUT, few[rows])], whole.activations(few[rows])):
            for node in whole.readers[name]:
                if node.name in cuts:
                    cuts[node.name] += _cut_off(node, whole.readers[node.name], y) * len(y) / len(few)
    return {name for name, cut in cuts.items() if cut <= _ROUNDING**2}


def _cut_off(node: Node, readers: list[Node], x: np.ndarray) -> float:
    """The mean square of what a range changes, as a share of it. Before a head or an activation, in their output."""
    low, high = _bounds(node)
    if low <= x.min() and x.max() <= high:
        return 0.0
    clipped, span = np.clip(x, low, high), high - low
    if len(readers) == 1 and isinstance(after := readers[0].layer, Head | Activation):
        span = 1 if isinstance(after, Head) else np.ptp(after.apply(np.linspace(low, high, 256))) or span
        x, clipped = after.apply(x), after.apply(clipped)
    # A sigmoid's range, for one, ends a step short of its largest value.
    return float(np.mean(np.square(np.maximum(abs(x - clipped) / span - _STEP, 0), dtype=np.float64)))


def _check_input_ranges(whole: Network, ranges: list[Node], samples: np.ndarray) -> None:
    """The range of a quantised input tells how the model's samples were scaled."""
    values = {INPUT: samples}
    for node in whole.nodes:
        if isinstance(node.layer, InputPart | Reshape | Transpose) and node.inputs[0] in values:
            values[node.name] = node.layer.apply(values[node.inputs[0]])
    for node in (node for node in ranges if node.inputs[0] in values):
        x, (low, high) = values[node.inputs[0]], _bounds(node)
        fault = (
            f"the calibration data runs from {x.min():.4g} to {x.max():.4g}, and the model's quantised input from "
            f"{low:.4g} to {high:.4g}. Scale the samples as the model's training data was"
        )
        outside = _cut_off(node, [], x) ** 0.5
        if outside > 1:
            raise SpikewrightError(fault)
        if outside > _WELL_OUTSIDE or 0 < np.ptp(x) < _FAINT * (high - low):
            warn(fault)
