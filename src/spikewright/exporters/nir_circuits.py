"""Any network as a float `SequenceCircuit`, in the forms that NIR and its readers need."""

from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import INPUT
from spikewright.network.kernel import Grid, Kernel, as_shape
from spikewright.network.layers import Activation, Relu
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.populations import INPUT_RANGE, Population
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit
from spikewright.network.sequence_numbers import SPIKE_VALUE

_ZERO, _ONE = np.zeros((1, 1, 1)), np.ones((1, 1, 1))
_ARRAYS = ("threshold", "potential_leak", "current_leak", "bias", "drive", "reset_value", "start", "floor")
_MOST_WEIGHTS = 1 << 28
_MOST_DENSE_WEIGHTS = 1 << 26
_TIE = 2e-6  # Thresholds move by this share, so that a tie falls the same way in float32, strict or not.


def from_rates(circuit: Circuit, subtracts_threshold: bool) -> SequenceCircuit:
    """Its output is the readout's current, whose mean is the logits.

    Where a reader only `subtracts_threshold`, the starting potentials are spread over the steps instead.
    """
    if not isinstance(circuit.neuron, IntegrateAndFire):
        raise SpikewrightError(
            f"NIR has no neuron that listens and then sends, as the {circuit.code.name} code needs: convert the "
            "network with the rate code and binary neurons (--neuron binary, or --reader)"
        )
    if circuit.neuron.signed:
        raise SpikewrightError("NIR has no signed neurons: convert the network with binary ones")
    layers = []
    for population in circuit.populations:
        if population.is_max_pool:
            raise SpikewrightError(f"NIR cannot hold layer {population.name!r}: it has no max pool")
        connections, bias = _float_inputs(circuit, population)
        layer = NeuronLayer(population.name, connections, None, bias=bias)
        threshold, start = (each.astype(float)[:, None, None] for each in (population.threshold, population.start))
        if population.is_readout:
            layer = replace(_scaled(layer, population.unit[:, None, None]), potential_leak=_ONE)
        elif subtracts_threshold:
            bias, threshold = layer.bias + start / circuit.timesteps, threshold * (1 - _TIE)
            layer = replace(layer, bias=bias, threshold=threshold, reset=circuit.neuron.reset, reset_value=threshold)
        else:  # The threshold lies midway between the integers that fire and those that do not.
            level, reset = threshold + (0.5 if circuit.arithmetic.is_strict else -0.5), circuit.neuron.reset
            # Starts differ only by rounding unless calibration moved them, and readers want one reset.
            if reset == "hard" and np.ptp(start / level) < 0.01:
                start = level * (start / level).mean()
            layer = replace(layer, threshold=level, start=start, reset=reset, reset_value=threshold * (reset == "soft"))
        layers.append(layer)
    return SequenceCircuit(as_shape(circuit.grids[INPUT]), tuple(layers), layers[-1].name, circuit.output_order, 1.0)


def _float_inputs(circuit: Circuit, population: Population) -> tuple[tuple[Connection, ...], np.ndarray]:
    """Its connections and its bias, for input as users give it."""
    bias, connections, coding = np.broadcast_to(population.bias, population.grid).astype(float), [], circuit.input
    for projection in population.projections:
        kernel = projection.kernel.scaled(inputs=coding.gain / INPUT_RANGE if projection.is_analogue else 1.0)
        if projection.is_analogue:
            bias = bias - kernel.apply(np.broadcast_to(coding.offset[:, None, None], coding.order.shape)[None])[0]
        connections.append(Connection(projection.source, kernel))
    # The offset was rounded into the bias, so taking it out again leaves that rounding.
    is_even = (np.ptp(bias, axis=(1, 2)) <= 2 + 1e-3 * np.abs(bias).max(axis=(1, 2))).all()
    return tuple(connections), bias.mean(axis=(1, 2), keepdims=True) if is_even else bias


def capped_layers(network: SpikingNetwork) -> set[str]:
    """The populations whose activation has a cap, which they keep by sending no more than a spike a step."""
    layers = {node.name: node.layer for node in network.float_network.nodes}
    capped = {name for name, layer in layers.items() if isinstance(layer, Relu) and layer.cap is not None}
    capped |= {name for name, layer in layers.items() if isinstance(layer, Activation) and len(layer.bends or ()) > 1}
    return {each.name for each in network.circuit.hidden if capped & {each.name, each.name.rpartition(":")[0]}}


def with_twins(circuit: SequenceCircuit, capped: set[str]) -> SequenceCircuit:
    """For a reader that bursts: each capped neuron gets a twin, which takes back all beyond a spike a step."""
    layers = []
    for layer in circuit.layers:
        connections = []
        for each in layer.connections:
            weight = each.kernel.regrouped(1)[0]
            weight = np.concatenate([weight, -weight], axis=1) if each.source in capped else weight
            weight = np.concatenate([weight, weight]) if layer.name in capped else weight
            connections.append(replace(each, kernel=replace(each.kernel, weight=weight, groups=1)))
        layer = replace(layer, connections=tuple(connections))
        if layer.threshold is not None and layer.name in capped:
            bias, threshold = (
                np.concatenate([layer.bias, layer.bias - layer.threshold]),
                np.tile(layer.threshold, (2, 1, 1)),
            )
            layer = replace(layer, bias=bias, threshold=threshold, reset_value=threshold)
        layers.append(layer)
    return replace(circuit, layers=tuple(layers))


def from_sequences(network: SequenceNetwork, sums_outputs: bool) -> SequenceCircuit:
    """With the weights as the engines have them. If the user `sums_outputs`, the readout need not."""
    circuit, integers, layers = network.float_circuit, network.circuit, []
    gains = {INPUT: integers.input_gain} | {
        each.name: 1.0 if each.fires else 1 / (each.unit.min() * 2**each.shift * SPIKE_VALUE)
        for each in integers.layers
    }
    for layer, whole in zip(circuit.layers, integers.layers, strict=True):
        if network.weight_bits:
            heard = (
                replace(c, kernel=c.kernel.scaled(whole.weight_unit.ravel() * gains[c.source]))
                for c in whole.connections
            )
        else:
            heard = (
                replace(c, kernel=c.kernel.scaled(circuit.input_gain if c.source == INPUT else 1.0))
                for c in layer.connections
            )
        layer = replace(layer, connections=tuple(heard))
        if layer.threshold is not None:
            layer = replace(
                layer, threshold=layer.threshold + np.abs(layer.threshold) * _TIE * (2 * layer.is_strict - 1)
            )
        elif sums_outputs and not layer.leaks and layer.name not in circuit.longest_delays:
            layer = replace(layer, potential_leak=_ONE)
        layers.append(layer)
    return replace(circuit, layers=tuple(layers), input_gain=1.0)


def _scaled(layer: NeuronLayer, gain: np.ndarray) -> NeuronLayer:
    """With each channel's potentials in another unit."""
    states = {name: getattr(layer, name) for name in _ARRAYS if "leak" not in name}
    connections = tuple(replace(each, kernel=each.kernel.scaled(gain.ravel())) for each in layer.connections)
    scaled: dict[str, Any] = {name: each * gain for name, each in states.items() if each is not None}
    return replace(layer, connections=connections, **scaled)


def normalised(layer: NeuronLayer) -> NeuronLayer:
    """NIR has no starting potential, and readers want one threshold: potentials count from their start, up to one."""
    if layer.threshold is not None:
        start, floor = layer.start, None if layer.floor is None else layer.floor - layer.start
        layer = replace(layer, threshold=layer.threshold - start, start=_ZERO, floor=floor)
        layer = replace(layer, drive=layer.drive - layer.potential_leak * start)
        layer = replace(layer, reset_value=layer.reset_value - start * (layer.reset == "hard"))
    if layer.threshold is not None and layer.threshold.min() > 0:
        unit = layer.threshold.max(axis=(1, 2), keepdims=True)
        layer = replace(_scaled(layer, 1 / unit), threshold=layer.threshold / unit)
    if layer.reset == "hard" and np.ptp(layer.reset_value) < 1e-6:
        layer = replace(layer, reset_value=layer.reset_value[:1, :1, :1])
    return layer if layer.has_current else replace(layer, bias=layer.bias + layer.drive, drive=_ZERO)


def varies_by_place(values: np.ndarray | None) -> bool:
    return values is not None and bool(np.ptp(values, axis=(1, 2)).any())


def symmetric(kernel: Kernel, source: Grid, more: tuple[int, int] = (0, 0)) -> Kernel | None:
    """The same map with one group, no dilation, and equal padding on both sides: zero taps make up the difference.

    None where it cannot be made square, or would be too large.
    """
    weight = kernel.regrouped(1)[0]
    places, extents, padding = [], [], []
    for axis, (before, after) in enumerate(kernel.margins(*source[1:])):
        padding.append(max(before, after, 0) + more[axis])
        places.append(padding[-1] - before + np.arange(weight.shape[2 + axis]) * kernel.dilation[axis])
        extents.append(places[-1][-1] + 1 + max(padding[-1] - after - kernel.stride[axis] + 1, 0))
    if source[1] > 1 and (gap := int(extents[1] - extents[0])):  # NIR's type check takes every kernel as square.
        return None if gap % 2 else symmetric(kernel, source, (max(gap // 2, 0), max(-gap // 2, 0)))
    if weight[:, :, 0, 0].size * np.prod(extents) > _MOST_WEIGHTS:
        return None
    spelled = np.zeros((*weight.shape[:2], *extents))
    spelled[:, :, places[0][:, None], places[1]] = weight
    return Kernel(spelled, kernel.size, kernel.stride, (padding[0], padding[1]))


def as_matrix(kernel: Kernel, source: Grid) -> np.ndarray:
    """As (outputs, inputs), both flattened channel by channel."""
    if kernel.size == (1, 1):
        rows, columns = ((kernel.reach(axis)[0, :, None] == np.arange(source[1 + axis])) for axis in (0, 1))
        return (rows.T @ kernel.regrouped(1)[0] @ columns).reshape(len(kernel.weight), -1)
    from spikewright.network.synapses import places_by_position, synapse_matrix

    return synapse_matrix(kernel, source).toarray()[np.ix_(places_by_position(kernel.grid), places_by_position(source))]


def _dense(source: str, matrix: np.ndarray, delay: int) -> Connection:
    return Connection(source, Kernel(matrix[:, :, None, None], (1, 1)), delay)


def _side_by_side(layers: list[NeuronLayer], connections: list[Connection]) -> NeuronLayer:
    """One row of neurons."""
    arrays: dict[str, Any] = {
        name: np.concatenate([np.broadcast_to(getattr(each, name), each.grid).reshape(-1, 1, 1) for each in layers])
        for name in _ARRAYS
        if getattr(layers[0], name) is not None
    }
    return replace(layers[0], connections=tuple(connections), unit=_ONE, **arrays)


def as_dense(circuit: SequenceCircuit, reason: str) -> SequenceCircuit:
    """With a matrix for each convolution, and a flat input."""
    grids, layers = circuit.grids, []
    if (count := sum(prod(c.kernel.grid) * prod(grids[c.source]) for c in circuit.connections)) > _MOST_DENSE_WEIGHTS:
        raise SpikewrightError(f"{reason}, and as dense layers the network would have {count:,} weights")
    for layer in circuit.layers:
        heard = [_dense(c.source, as_matrix(c.kernel, grids[c.source]), c.delay) for c in layer.connections]
        layers.append(_side_by_side([layer], heard))
    return replace(circuit, input_shape=(prod(circuit.input_shape),), layers=tuple(layers))


def joins_branches(circuit: SequenceCircuit) -> bool:
    """Whether it is more than a chain of layers, each of which may hear itself."""
    before = [INPUT, *circuit.named]
    sources = ([c.source for c in each.connections if c.source != each.name] for each in circuit.layers)
    return any(heard != [name] for heard, name in zip(sources, before, strict=False))


def as_chain(circuit: SequenceCircuit, reason: str) -> SequenceCircuit:
    """A dense circuit whose parallel branches become one, layer by layer."""
    rows, depths = [[INPUT]], {INPUT: 0}
    for layer in circuit.layers:
        heard = {depths.get(each.source) for each in layer.connections if each.source != layer.name}
        depth = heard.pop()
        if heard or depth is None:
            raise SpikewrightError(f"{reason}, and layer {layer.name!r} hears layers at different depths")
        depths[layer.name] = depth + 1
        rows += [[]] * (len(rows) == depth + 1)
        rows[depth + 1].append(layer.name)
    layers, sizes = [], {name: grid[0] for name, grid in circuit.grids.items()}
    for before, row in pairwise(rows):
        members, connections = [circuit.named[name] for name in row], []
        if (
            len({(each.fires, each.reset, each.floor is None) for each in members}) > 1
            or circuit.output in row[:-1] + row[1:]
        ):
            raise SpikewrightError(f"{reason}, and the parallel layers {row[0]!r} and {row[1]!r} cannot be made one")
        forms = sorted({(c.source in row, c.delay) for each in members for c in each.connections})
        for is_loop, delay in forms:
            sources = row if is_loop else before
            blocks = [[_weights(each, source, delay, sizes[source]) for source in sources] for each in members]
            connections.append(_dense(sources[0], np.block(blocks), delay))
        layers.append(_side_by_side(members, connections))
    return replace(circuit, layers=tuple(layers))


def _weights(layer: NeuronLayer, source: str, delay: int, inputs: int) -> np.ndarray:
    matrices = (c.kernel.weight[:, :, 0, 0] for c in layer.connections if (c.source, c.delay) == (source, delay))
    return sum(matrices, np.zeros((layer.grid[0], inputs)))
