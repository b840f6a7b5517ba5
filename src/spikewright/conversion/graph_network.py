"""Converting a float graph network, with the scales and integer formats of the core."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from spikewright.conversion.rate.normalise import usable_scales
from spikewright.conversion.rate.quantise import integer_gains
from spikewright.engine.events.batch import Graphs
from spikewright.engine.events.tensor import activations
from spikewright.network.graph_network import ClusterPool, GraphLayer, GraphNetwork, GraphReadout, peak_current


def convert_graph_network(
    network: GraphNetwork, timesteps: int, calibration: Iterable[Graphs] = (), largest: list[np.ndarray] | None = None
) -> GraphNetwork:
    """A channel's threshold stands for its largest activation in `calibration`, as in the paper. Layers that
    were trained with a cap need none: their threshold stands for the cap, or for `largest` by layer."""
    largest = largest or [np.full(layer.channels, layer.cap or 0.0) for layer in network.layers]
    for graphs in calibration:
        for found, output in zip(largest, activations(network, graphs), strict=True):
            np.maximum(found, output[0].numpy().max(axis=0, initial=0), out=found)
    units, layers = network.rule.features.units, []
    for index, (layer, found) in enumerate(zip(network.layers, largest, strict=True)):
        layers.append(_integer_layer(network, index, units, usable_scales(found, layer.cap), timesteps))
        units = np.asarray(layers[-1].unit)
    detector = network.detector and replace(network.detector, head=_integer_readout(network.detector.head, units))
    return GraphNetwork(network.rule, tuple(layers), _integer_readout(network.readout, units), timesteps, detector)


def _integer_readout(readout: GraphReadout, units: np.ndarray) -> GraphReadout:
    table = readout.table * units[:, None]
    gain, _ = integer_gains(np.abs(table).max(axis=(0, 1, 2)), np.zeros(1), 0, 1, None)  # It sums in 64 bits.
    return replace(readout, table=np.rint(table * gain).astype(np.int16), unit=1 / gain)


def _integer_layer(network: GraphNetwork, index: int, units: np.ndarray, scale: np.ndarray, steps: int) -> GraphLayer:
    layer = network.layers[index]
    by_input = units if isinstance(layer.operation, ClusterPool) else units[:, None]
    operation = layer.operation.mapped(lambda weights: weights * by_input, layer.operation.bias)
    weights = [operation.gain] if isinstance(operation, ClusterPool) else [operation.table, operation.root]
    largest = np.abs(np.concatenate([each.reshape(-1, layer.channels) for each in weights])).max(axis=0)
    halves = operation.mapped(lambda weights: np.full(weights.shape, 0.5), np.full(operation.bias.shape, 0.5))
    peak, rounding = (peak_current(each, network.rule, index) for each in (operation, halves))
    gain, threshold = integer_gains(largest, peak, rounding.max(), network.peak_multiple(index, steps), scale)
    bias = np.rint(operation.bias * gain).astype(np.int32)
    integer = operation.mapped(lambda weights: np.rint(weights * gain).astype(np.int16), bias)
    return replace(layer, operation=integer, threshold=threshold, unit=threshold / gain)
