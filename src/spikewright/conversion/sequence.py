"""Integers for a network that was trained as a spiking one. It needs no samples: its own numbers give the scales.

Scales are powers of two, so a potential that meets its threshold exactly in float does so in integers too.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from spikewright.errors import require_count
from spikewright.models.sequence import SequenceNetwork
from spikewright.network.float_network import INPUT
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit, largest_sum
from spikewright.network.sequence_numbers import FULL_LEAK, LEAK_BITS, SPIKE_VALUE, STATE_LIMIT, VALUE_LIMIT

# Where no nearer bound is known, a neuron saturates at so many times its threshold, or its largest sum of input.
_THRESHOLDS_OF_HEADROOM, _SUMS_OF_HEADROOM = 1024, 4
_WEIGHTS_OF_HEADROOM = 256  # The same for its largest weight, which matters where the threshold is near zero.
_CURRENT_HEADROOM = 4  # thresholds, at least, in a current that has a finer unit than its potential
_SLOW_STEPS = 256  # A current gets such a unit where the product of the two time constants, in steps, is larger.
# In thresholds. An input whose largest weight lies outside is in tiny or huge units, such as amperes or a
# converter's counts, and is scaled to suit.
_SMALLEST_USUAL_WEIGHT, _LARGEST_USUAL_WEIGHT = 1 / 1024, 1024
# An integrator that only the readout hears has room for inputs of this size, but for at most so many of its sums.
_LARGE_INPUT, _MOST_SUMS_SENT = 1024, 2**17
_ROOM = STATE_LIMIT // 2  # The other half is for rounding.


def from_float(
    circuit: SequenceCircuit,
    *,
    weight_bits: int | None = None,
    class_names: tuple[str, ...] | None = None,
    preprocessing: str | None = None,
    provenance: dict[str, Any] | None = None,
) -> SequenceNetwork:
    """With `weight_bits`, each channel's weights are integers of that width times a power of two."""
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


def _largest_weights(connections: Iterable[Connection]) -> np.ndarray:
    return reduce(np.maximum, [_by_channel(each.kernel.weight) for each in connections], np.zeros((1, 1, 1)))


def _slowest_leak(layer: NeuronLayer) -> float:
    """A constant input builds a potential up to at most itself divided by this."""
    return float(layer.current_leak.min() * layer.potential_leak.min())


def _hearing(layer: NeuronLayer, gains: dict[str, float]) -> NeuronLayer:
    """The layer that does the same where its sources' values are multiplied by those gains."""
    scaled = (replace(each, kernel=each.kernel.scaled(1 / gains.get(each.source, 1))) for each in layer.connections)
    return replace(layer, connections=tuple(scaled))


def _value_gains(circuit: SequenceCircuit) -> dict[str, float]:
    """What the input and each integrator multiply their values by, so that those suit VALUE_BITS."""
    gains = {}
    for source in filter(circuit.sends_values, circuit.longest_delays):
        heard = [(each, layer) for layer in circuit.layers for each in layer.connections if each.source == source]
        weight = max(_in_thresholds(*each) for each in heard)
        keeps_its_spikes = (
            source == INPUT and weight <= _LARGEST_USUAL_WEIGHT and not all(_is_faint(*each) for each in heard)
        )
        gains[source] = 1.0 if keeps_its_spikes or not weight else float(_power_below(4 * weight))
        if source != INPUT and all(layer is circuit.readout and not layer.fires for _, layer in heard):
            gains[source] = min(gains[source], _gain_with_room(circuit, circuit.named[source]))
    # An integrator cannot send finer values than it holds. Lowering its gain may coarsen those that hear it.
    integrators = [each for each in circuit.layers if each.name in gains]
    for layer in integrators * len(integrators):
        gains[layer.name] = min(gains[layer.name], float(_scale(_hearing(layer, gains), gains).min()) / SPIKE_VALUE)
    return gains


def _in_thresholds(connection: Connection, layer: NeuronLayer) -> float:
    """The connection's largest weight. Integrators, and neurons that fire above zero, count a threshold of one."""
    threshold = 0.0 if layer.threshold is None else np.abs(layer.threshold).max()
    return float(np.abs(connection.kernel.weight).max() / (threshold or 1))


def _is_faint(connection: Connection, layer: NeuronLayer) -> bool:
    """Whether a spike would hardly move neurons that fire, in all the steps that its current lasts."""
    return layer.fires and _in_thresholds(connection, layer) < _SMALLEST_USUAL_WEIGHT * layer.current_leak.min()


def _gain_with_room(circuit: SequenceCircuit, layer: NeuronLayer) -> float:
    """The largest at which all that this integrator builds up can be sent on."""
    size = _LARGE_INPUT if any(circuit.sends_values(each.source) for each in layer.connections) else 1
    sums = (largest_sum(layer) + np.abs(layer.drive)).max() or 1.0
    reach = sums * size / max(_slowest_leak(layer), size / _MOST_SUMS_SENT) + np.abs(layer.start).max()
    return float(_power_below(VALUE_LIMIT / SPIKE_VALUE / reach))


def _scale(layer: NeuronLayer, gains: dict[str, float]) -> np.ndarray:
    """For each channel, the integer potential that stands for a float one of 1."""
    given = layer.threshold, layer.drive, layer.reset_value, layer.start, layer.floor
    sums, own = largest_sum(layer), reduce(np.maximum, [_by_channel(each) for each in given if each is not None])
    reach = np.maximum(sums, own)
    if layer.threshold is not None:
        usual = np.maximum(_THRESHOLDS_OF_HEADROOM * _by_channel(layer.threshold), _SUMS_OF_HEADROOM * reach)
        built_up = (sums + 2 * own) / slowest if (slowest := _slowest_leak(layer)) else np.inf
        usual = np.maximum(usual, np.minimum(_WEIGHTS_OF_HEADROOM * _largest_weights(layer.connections), built_up))
        # Leaks bound what spikes can build up, but not what values of any size can.
        hears_values = any(each.source in gains for each in layer.connections)
        reach = usual if hears_values else np.clip(built_up, _SUMS_OF_HEADROOM * sums, usual)
    return _power_below(_ROOM / np.where(reach > 0, reach, 1))


def _current_shift(layer: NeuronLayer, scale: np.ndarray) -> np.ndarray:
    """For each channel, the bits by which its current is finer than its potential.

    A current stops decaying where its leak rounds to nothing, at half its time constant in integers. In the
    potential's own unit, that rest would build up in a slow neuron and make it fire.
    """
    if layer.threshold is None:
        return layer.current_shift
    current_leak, potential_leak = (
        each.min(axis=(1, 2), keepdims=True) for each in (layer.current_leak, layer.potential_leak)
    )
    is_slow = (current_leak > 0) & (current_leak < 1) & (current_leak * potential_leak < 1 / _SLOW_STEPS)
    reach = np.maximum(_CURRENT_HEADROOM * _by_channel(layer.threshold), _SUMS_OF_HEADROOM * largest_sum(layer))
    coarsest = np.maximum(np.maximum(current_leak / 2, potential_leak), reach * scale / _ROOM)
    return np.floor(-np.log2(np.where(is_slow, coarsest, 1))).clip(0, LEAK_BITS - 1).astype(np.int32)


def _is_narrowed(connection: Connection) -> bool:
    """Not a lone weight from a layer, which belongs to a neuron that is spelled out in parts, as its reset does."""
    return connection.source == INPUT or connection.kernel.weight[0].size > 1


def _weight_step(connection: Connection, layer: NeuronLayer, step: np.ndarray) -> np.ndarray:
    """What its weights are multiples of, in each channel. The layer's largest are multiples of `step`.

    Smaller ones from another layer, such as a burst's low binary digit, keep their whole width too.
    """
    if not _is_narrowed(connection):
        return np.ones_like(step)
    if connection.source in (INPUT, layer.name):
        return step
    narrowed = list(filter(_is_narrowed, layer.connections))
    own = _largest_weights(each for each in narrowed if each.source == connection.source)
    times_smaller = np.divide(_largest_weights(narrowed), own, out=np.ones_like(own), where=own > 0)
    return np.maximum(step / _power_below(times_smaller), 1)


def _integer_layer(layer: NeuronLayer, gains: dict[str, float], weight_bits: int | None) -> NeuronLayer:
    scale, shift, step = _scale(layer, gains), 0, np.ones((1, 1, 1))
    if layer.name in gains:  # All that it sends is in one unit.
        scale = scale.min(keepdims=True)
        shift = int(np.log2(scale.item() / (gains[layer.name] * SPIKE_VALUE)))
    current_shift = _current_shift(layer, scale)
    if weight_bits:
        weights = _largest_weights(filter(_is_narrowed, layer.connections))
        exact_step = np.maximum(weights * scale * 2.0**current_shift / (2 ** (weight_bits - 1) - 1), 1)
        step = 1 / _power_below(1 / exact_step) if layer.name in gains else _power_below(exact_step)
        scale = scale if layer.name in gains else scale * step / exact_step  # so that the largest takes the full width
    weight_scale = scale * 2.0**current_shift

    def whole(values: np.ndarray, factor: Any = scale) -> np.ndarray:
        return np.rint(values * factor).astype(np.int32)

    def connected(each: Connection) -> Connection:
        own_step = _weight_step(each, layer, step)[..., None]
        weight = whole(np.rint(each.kernel.weight * (weight_scale[..., None] / own_step)), own_step)
        return replace(each, kernel=replace(each.kernel, weight=weight))

    return replace(
        layer,
        connections=tuple(map(connected, layer.connections)),
        threshold=None if layer.threshold is None else whole(layer.threshold),
        potential_leak=whole(layer.potential_leak, FULL_LEAK),
        current_leak=whole(layer.current_leak, FULL_LEAK),
        bias=whole(layer.bias, weight_scale),
        drive=whole(layer.drive),
        reset_value=whole(layer.reset_value),
        start=whole(layer.start),
        floor=None if layer.floor is None else whole(layer.floor),
        unit=1 / scale,
        shift=shift,
        current_shift=current_shift,
    )
