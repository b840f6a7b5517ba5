"""Integers for a network that was trained as a spiking one. It needs no samples: its own numbers give the scales.

Scales are powers of two, so a potential that meets its threshold exactly in float does so in integers too.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from spikewright.errors import require_count
from spikewright.models.sequence import SequenceNetwork
from spikewright.network.float_network import INPUT
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit
from spikewright.network.sequence_checks import largest_sum
from spikewright.network.sequence_numbers import FULL_LEAK, SPIKE_VALUE, STATE_LIMIT

# Where no nearer bound is known, a neuron saturates at so many times its threshold, or its largest sum of input.
_THRESHOLDS_OF_HEADROOM, _SUMS_OF_HEADROOM = 1024, 4
_LARGEST_USUAL_WEIGHT = 1024  # thresholds. Past it the input is in tiny units, such as amperes, and is amplified.
_ROOM = STATE_LIMIT // 2  # The other half is for rounding.


def from_float(
    circuit: SequenceCircuit,
    *,
    weight_bits: int | None = None,
    class_names: tuple[str, ...] | None = None,
    preprocessing: str | None = None,
    provenance: dict[str, Any] | None = None,
) -> SequenceNetwork:
    """With `weight_bits`, each channel's weights are integers of that width times one power of two."""
    if weight_bits is not None:
        weight_bits = require_count("weight_bits", weight_bits, 16, least=2)
    gains = _value_gains(circuit)
    layers = (_integer_layer(_hearing(each, gains), gains, weight_bits) for each in circuit.layers)
    integers = replace(circuit, layers=tuple(layers), input_gain=circuit.input_gain * gains.get(INPUT, 1.0))
    return SequenceNetwork(integers, circuit, class_names, preprocessing, provenance or {}, weight_bits)


def _power_below(values: Any) -> Any:
    return 2.0 ** np.floor(np.log2(values))


def _by_channel(values: np.ndarray) -> np.ndarray:
    """The largest size in each channel, as (channels, 1, 1)."""
    return np.abs(values, dtype=float).reshape(len(values), -1).max(1)[:, None, None]


def _hearing(layer: NeuronLayer, gains: dict[str, float]) -> NeuronLayer:
    """The layer that does the same where its sources' values are multiplied by those gains."""
    scaled = (replace(each, kernel=each.kernel.scaled(1 / gains.get(each.source, 1))) for each in layer.connections)
    return replace(layer, connections=tuple(scaled))


def _value_gains(circuit: SequenceCircuit) -> dict[str, float]:
    """What the input and each integrator multiply their values by, so that those suit VALUE_BITS."""
    gains = {}
    for source in filter(circuit.sends_values, circuit.longest_delays):
        weight = max(
            _in_thresholds(each, layer)
            for layer in circuit.layers
            for each in layer.connections
            if each.source == source
        )
        keeps_its_spikes = source == INPUT and weight <= _LARGEST_USUAL_WEIGHT
        gains[source] = 1.0 if keeps_its_spikes or not weight else float(_power_below(4 * weight))
    # An integrator cannot send finer values than it holds. Lowering its gain may coarsen those that hear it.
    integrators = [each for each in circuit.layers if each.name in gains]
    for layer in integrators * len(integrators):
        gains[layer.name] = min(gains[layer.name], float(_scale(_hearing(layer, gains), gains).min()) / SPIKE_VALUE)
    return gains


def _in_thresholds(connection: Connection, layer: NeuronLayer) -> float:
    """The connection's largest weight. Integrators, and neurons that fire above zero, count a threshold of one."""
    threshold = 0.0 if layer.threshold is None else np.abs(layer.threshold).max()
    return float(np.abs(connection.kernel.weight).max() / (threshold or 1))


def _scale(layer: NeuronLayer, gains: dict[str, float]) -> np.ndarray:
    """For each channel, the integer potential that stands for a float one of 1."""
    given = layer.threshold, layer.drive, layer.reset_value, layer.start, layer.floor
    sums, own = largest_sum(layer), reduce(np.maximum, [_by_channel(each) for each in given if each is not None])
    reach = np.maximum(sums, own)
    if layer.threshold is not None:
        usual = np.maximum(_THRESHOLDS_OF_HEADROOM * _by_channel(layer.threshold), _SUMS_OF_HEADROOM * reach)
        hears_values = any(each.source in gains for each in layer.connections)
        slowest = layer.current_leak.min() * layer.potential_leak.min()
        # Leaks bound what spikes can build up, but not what values of any size can.
        reach = (
            usual
            if hears_values or not slowest
            else np.clip((sums + 2 * own) / slowest, _SUMS_OF_HEADROOM * sums, usual)
        )
    return _power_below(_ROOM / np.where(reach > 0, reach, 1))


def _integer_layer(layer: NeuronLayer, gains: dict[str, float], weight_bits: int | None) -> NeuronLayer:
    scale, shift, step = _scale(layer, gains), 0, np.ones((1, 1, 1))
    if layer.name in gains:  # All that it sends is in one unit.
        scale = scale.min(keepdims=True)
        shift = int(np.log2(scale.item() / (gains[layer.name] * SPIKE_VALUE)))
    if weight_bits:
        weights = reduce(np.maximum, [_by_channel(each.kernel.weight) for each in layer.connections])
        exact_step = np.maximum(weights * scale / (2 ** (weight_bits - 1) - 1), 1)
        step = 1 / _power_below(1 / exact_step) if layer.name in gains else _power_below(exact_step)
        scale = scale if layer.name in gains else scale * step / exact_step  # so that the largest takes the full width

    def whole(values: np.ndarray, factor: Any = scale) -> np.ndarray:
        return np.rint(values * factor).astype(np.int32)

    def connected(each: Connection) -> Connection:
        weight = whole(np.rint(each.kernel.weight * (scale / step)[..., None]), step[..., None])
        return replace(each, kernel=replace(each.kernel, weight=weight))

    return replace(
        layer,
        connections=tuple(map(connected, layer.connections)),
        threshold=None if layer.threshold is None else whole(layer.threshold),
        potential_leak=whole(layer.potential_leak, FULL_LEAK),
        current_leak=whole(layer.current_leak, FULL_LEAK),
        bias=whole(layer.bias),
        drive=whole(layer.drive),
        reset_value=whole(layer.reset_value),
        start=whole(layer.start),
        floor=None if layer.floor is None else whole(layer.floor),
        unit=1 / scale,
        shift=shift,
    )
