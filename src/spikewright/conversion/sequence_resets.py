"""Neurons that a graph spells out in parts, as NIR must for a soft reset, put back together."""

from dataclasses import replace

import numpy as np

from spikewright.network.kernel import Kernel
from spikewright.network.sequence import NeuronLayer, SequenceCircuit

_LEAST_KEPT = 1e-3  # A reset is divided by the share of the potential that a step keeps.


def with_whole_neurons(circuit: SequenceCircuit) -> SequenceCircuit:
    """The same spikes from fewer layers and connections."""
    for name in [each.name for each in circuit.layers if each.fires]:
        circuit = _with_integrator_joined(circuit, circuit.named[name])
    return replace(circuit, layers=tuple(map(_with_soft_reset, circuit.layers)))


def _diagonal(kernel: Kernel) -> np.ndarray | None:
    """Each channel's gain as (channels, 1, 1), if each neuron hears only the one in its own place."""
    channels, inputs, *taps = kernel.weight.shape
    if taps != [1, 1] or (kernel.stride, kernel.padding) != ((1, 1), (0, 0)) or inputs * kernel.groups != channels:
        return None
    gains = kernel.weight[np.arange(channels), np.arange(channels) % inputs]
    return gains if np.count_nonzero(gains) == np.count_nonzero(kernel.weight) else None


def _forgets(layer: NeuronLayer) -> bool:
    """Whether its potential is just its current, so that a reset does nothing."""
    return layer.fires and bool((layer.potential_leak == 1).all()) and not layer.drive.any() and layer.floor is None


def _with_integrator_joined(circuit: SequenceCircuit, layer: NeuronLayer) -> SequenceCircuit:
    """A threshold on an integrator that nothing else hears becomes that integrator's own."""
    (heard, *others), names = layer.connections, list(circuit.named)
    source, gains = circuit.named.get(heard.source), _diagonal(heard.kernel)
    if others or heard.delay or not source or source.fires or source.grid != layer.grid or not _forgets(layer):
        return circuit
    listeners = sum(each.source == source.name for each in circuit.connections) + (circuit.output == source.name)
    is_next = names.index(layer.name) == names.index(source.name) + 1
    if listeners > 1 or not is_next or layer.has_current or gains is None or gains.min() <= 0:
        return circuit
    assert layer.threshold is not None
    whole = replace(
        source, name=layer.name, threshold=(layer.threshold - layer.bias) / gains, is_strict=layer.is_strict
    )
    whole = replace(whole, reset="soft", reset_value=np.zeros((1, 1, 1)))
    return replace(
        circuit, layers=tuple(whole if each is layer else each for each in circuit.layers if each is not source)
    )


def _with_soft_reset(layer: NeuronLayer) -> NeuronLayer:
    """An edge from each neuron to itself, on a potential that has no other reset, becomes its reset."""
    loops = [each for each in layer.connections if each.source == layer.name and each.delay == 1]
    gains = _diagonal(loops[0].kernel) if len(loops) == 1 < len(layer.connections) else None
    if gains is None:
        return layer
    whole, zero = layer, np.zeros((1, 1, 1))
    if _forgets(layer):
        whole = replace(layer, potential_leak=layer.current_leak, current_leak=zero + 1, start=zero)
    elif layer.has_current or layer.reset == "hard" or layer.reset_value.any():
        return layer
    if (kept := 1 - whole.potential_leak).min() < _LEAST_KEPT:
        return layer
    others = tuple(each for each in layer.connections if each is not loops[0])
    return replace(whole, connections=others, reset="soft", reset_value=-gains / kept)
