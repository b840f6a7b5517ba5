"""NIR's neurons as layers that step, and send at most one spike a step."""

from dataclasses import dataclass, replace

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.importers.nir_files import Node
from spikewright.importers.nir_writers import FIRING, WRITERS, Dynamics
from spikewright.network.layers import Add, Affine, Shape
from spikewright.network.sequence import NeuronLayer
from spikewright.network.sequence_graph import Delay, SequenceGraph
from spikewright.network.sequence_numbers import FULL_LEAK

_LEAST_KEPT = 1e-3  # of a potential from step to step, where a reset is divided by that share
_PUSH = 256  # thresholds: more than any input takes away in a step
_ZERO, _ONE = np.zeros(()), np.ones(())


@dataclass(frozen=True)
class Reading:
    """All that a NIR file leaves open."""

    dt: float
    writer: str
    reset: str
    spikes_a_step: int
    floor: float | None


def fitted(values: np.ndarray | float, shape: Shape) -> np.ndarray:
    """A parameter for each neuron of that shape, from one for all, one a channel or one a neuron."""
    values = np.asarray(values, np.float64)
    if values.size == np.prod(shape):
        return values.reshape(shape)
    is_by_channel = values.shape == shape[:1] and len(shape) > 1 and shape[0] != shape[-1]
    try:
        return np.broadcast_to(values.reshape(-1, *[1] * (len(shape) - 1)) if is_by_channel else values, shape)
    except ValueError:
        raise SpikewrightError(f"its parameters have the shape {values.shape}, and its input {shape}") from None


def add_threshold(graph: SequenceGraph, name: str, sources: list[str], threshold: np.ndarray, is_strict: bool) -> None:
    """Neurons with no memory."""
    graph.add(name, NeuronLayer(name, (), threshold, potential_leak=_ONE, reset="soft", is_strict=is_strict), sources)


def add_neurons(
    graph: SequenceGraph, name: str, sources: list[str], node: Node, dynamics: Dynamics, reading: Reading, shape: Shape
) -> None:
    gain, leak, current_leak, start = (fitted(each, shape) for each in vars(dynamics).values())
    drive = leak * fitted(node.get("v_leak", 0), shape)
    # NIR can only say "never leaks" by a very long time constant.
    leak, current_leak = (np.where(each < 2 / FULL_LEAK, 0, each) for each in (leak, current_leak))
    layer = NeuronLayer(name, (), None, leak, current_leak, drive=drive, start=start)
    if node.kind in FIRING:
        threshold = fitted(node["v_threshold"], shape)
        reset = "soft" if reading.reset == "soft" else "hard"
        if reset == "hard":
            reset_value = fitted(node.get("v_reset", 0), shape)
        elif reading.writer == "snntorch":  # It subtracts a step late, after that step's leak.
            leak = np.minimum(leak, 1 - _LEAST_KEPT)
            reset_value = threshold / (1 - leak)
        else:
            reset_value = threshold - fitted(node.get("v_reset", 0), shape)
        layer = replace(layer, threshold=threshold, potential_leak=leak, reset=reset, reset_value=reset_value)
        floor = None if reading.floor is None else fitted(reading.floor, shape)
        layer = replace(layer, is_strict=WRITERS[reading.writer].is_strict, floor=floor)
        # The positions of a channel share their weights, so gains of their own go into their thresholds.
        if len(shape) > 1 and gain.min() > 0 and np.ptp(gain.reshape(len(gain), -1), axis=1).any():
            layer, gain = _divided(layer, gain), _ONE
    heard = graph.add(f"{name} (gain)", Affine(gain, _ZERO), sources)
    is_snntorchs_leaky = reading.writer == "snntorch" and node.kind == "LIF" and not name.endswith(".lif")
    if layer.fires and reading.reset == "refractory" and not is_snntorchs_leaky:
        _add_refractory(graph, layer, heard)
    elif layer.fires and reading.spikes_a_step > 1:
        _add_bursting(graph, layer, heard, reading.spikes_a_step.bit_length())
    else:
        graph.add(name, layer, [heard])


def _divided(layer: NeuronLayer, gain: np.ndarray) -> NeuronLayer:
    states = {name: getattr(layer, name) for name in ("threshold", "reset_value", "drive", "start", "floor")}
    return replace(layer, **{name: value / gain for name, value in states.items() if value is not None})


def _add_current(graph: SequenceGraph, layer: NeuronLayer, heard: str) -> str:
    """Its current, if any, as a layer of its own, so that feedback can reach the potential past it."""
    current = NeuronLayer(layer.name, (), None, layer.current_leak)
    return graph.add(f"{layer.name} (current)", current, [heard]) if layer.has_current else heard


def _add_refractory(graph: SequenceGraph, layer: NeuronLayer, heard: str) -> None:
    """Neurons that stay at their reset for the step after a spike. They are made to fire again, unheard."""
    name, threshold = layer.name, layer.threshold
    assert threshold is not None
    last = graph.add(f"{name} (last)", Delay(np.ones((), int)), [name])
    push = graph.add(f"{name} (push)", Affine(_PUSH * (np.abs(threshold).max() or _ONE), _ZERO), [last])
    sources = [_add_current(graph, layer, heard), push]
    fired = graph.add(f"{name} (potential)", replace(layer, current_leak=_ONE), sources)
    add_threshold(graph, name, [fired, graph.add(f"{name} (gate)", Affine(-_ONE, _ZERO), [last])], _ONE / 2, True)


def _add_bursting(graph: SequenceGraph, layer: NeuronLayer, heard: str, digits: int) -> None:
    """Neurons that send floor(v / threshold) spikes at once, from neurons that send one.

    An integrator holds v. A layer for each binary digit of that count fires if what the higher digits left of v
    reaches its share. In the next step, the integrator loses what they sent.
    """
    name, potential, threshold = layer.name, f"{layer.name} (potential)", layer.threshold
    assert threshold is not None
    heard = _add_current(graph, layer, heard)
    reset = graph.add(f"{name} (reset)", Affine(-layer.reset_value * (1 - layer.potential_leak), _ZERO), [name])
    graph.add(potential, replace(layer, threshold=None, current_leak=_ONE, reset_value=_ZERO), [heard, reset])
    counts, taken = list[str](), list[str]()
    for worth in 2.0 ** np.arange(digits)[::-1]:
        digit = f"{name} (x{worth:g})"
        add_threshold(graph, digit, [potential, *taken], worth * threshold, layer.is_strict)
        counts.append(graph.add(f"{digit} count", Affine(worth * _ONE, _ZERO), [digit]))
        taken.append(graph.add(f"{digit} taken", Affine(-worth * threshold, _ZERO), [digit]))
    graph.add(name, Add(), counts)
