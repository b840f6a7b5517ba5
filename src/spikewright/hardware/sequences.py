"""A network that lives in time, on a chip."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from spikewright.conversion.sequence import from_float
from spikewright.errors import SpikewrightError
from spikewright.evaluation.metrics import worst_error
from spikewright.hardware.chip import Chip
from spikewright.hardware.mapping import LayerToMap, SpikeInput, partition_layers
from spikewright.hardware.workload import Workload
from spikewright.models.sequence import SequenceNetwork
from spikewright.network.float_network import INPUT
from spikewright.network.sequence import NeuronLayer, SequenceCircuit
from spikewright.network.synapses import by_position

# Loihi's, from Lava's utils/weightutils.py and proc/lif/models.py.
_LARGEST_WEIGHT, _LEAK_STEPS = 127, 4096


def sequence_workload(snn: SequenceNetwork, x: Any, chip: Chip, chips: int) -> Workload:
    """An input of whole numbers arrives as that many spikes. The host multiplies any other, and writes biases."""
    if x is None or not len(x := snn.checked_input(x)):
        raise SpikewrightError("give some typical sequences, to count the spikes on")
    _require_spikes_between_layers(snn.circuit, chip)
    wide = snn.run_sequence(x)
    if chip.arithmetic == "loihi":
        narrowed = replace(snn.float_circuit, layers=tuple(map(_for_loihi, snn.float_circuit.layers)))
        snn = from_float(narrowed, class_names=snn.class_names)
    circuit, (result, tally) = snn.float_circuit, snn.compiled.activity(x, None)
    narrowing = {"agreement": float((result.labels == wide.labels).mean())}
    narrowing["logit_error"] = worst_error(result.logits, wide.logits)
    is_spikes = not any((sample % 1).any() for sample in x)
    lags = _lags(circuit, chip)
    cores = partition_layers([_to_map(circuit, each, lags, is_spikes) for each in circuit.layers], chip, chips)
    heard = np.reshape(sum(np.abs(sample, dtype=float).sum(0) for sample in x), circuit.grids[INPUT])
    spikes = {each.name: by_position(tally.sent[each.name]) * each.fires / len(x) for each in circuit.layers}
    spikes[INPUT], steps = by_position(heard) / len(x), x.shape[1]
    written = spikes[INPUT].sum() if is_spikes else steps * prod(snn.input_shape)
    read = spikes[circuit.output].sum() if circuit.readout.fires else steps * circuit.output_order.size
    multiplies = 0 if is_spikes else steps * int(circuit.fan_outs[INPUT].sum())
    return Workload(
        *(snn, cores, spikes, steps, steps + lags[circuit.output], float(written + read), multiplies),
        saturation=None,
        narrowing=narrowing if chip.arithmetic == "loihi" else None,
    )


def _require_spikes_between_layers(circuit: SequenceCircuit, chip: Chip) -> None:
    for name in circuit.longest_delays:
        if name != INPUT and circuit.sends_values(name):
            raise SpikewrightError(
                f"{chip.name} carries only spikes, and layer {name!r} sends its potentials on. If it stands for "
                "neurons that send several spikes a step, import the graph with spikes_a_step=1 (--spikes-a-step 1)"
            )


def _for_loihi(layer: NeuronLayer) -> NeuronLayer:
    """Eight-bit weights and twelve-bit leaks. A core has few thresholds, so all channels are scaled to have one."""
    scale = np.ones((1, 1, 1))
    if layer.threshold is not None and layer.threshold.min() > 0:
        scale = 1 / layer.threshold.max(axis=(1, 2), keepdims=True)
    kernels = [each.kernel.scaled(scale) for each in layer.connections]
    step = max(np.abs(each.weight).max() for each in kernels) / _LARGEST_WEIGHT or 1
    connections = (
        replace(each, kernel=replace(kernel, weight=np.rint(kernel.weight / step) * step))
        for each, kernel in zip(layer.connections, kernels, strict=True)
    )
    potentials = {
        name: getattr(layer, name) for name in ("threshold", "bias", "drive", "reset_value", "start", "floor")
    }
    changes: dict[str, Any] = {name: each * scale for name, each in potentials.items() if each is not None}
    for name in ("potential_leak", "current_leak"):
        changes[name] = np.rint(getattr(layer, name) * _LEAK_STEPS) / _LEAK_STEPS
    return replace(layer, connections=tuple(connections), **changes)


def _lags(circuit: SequenceCircuit, chip: Chip) -> dict[str, int]:
    """How many steps each layer runs behind the input, as on a chip every spike takes at least one to arrive."""
    lags = dict.fromkeys(circuit.grids, 0)
    for _ in circuit.grids:
        before = dict(lags)
        for layer in circuit.layers:
            lags[layer.name] = max(
                lags[layer.name], *(lags[each.source] + 1 - each.delay for each in layer.connections)
            )
        if lags == before:
            return lags
    raise SpikewrightError(
        f"on {chip.name} a spike takes a step to reach the next layer, and this network has a loop through more "
        "layers than it has steps of delay"
    )


def _to_map(circuit: SequenceCircuit, layer: NeuronLayer, lags: dict[str, int], input_is_spikes: bool) -> LayerToMap:
    inputs = [
        SpikeInput(c.source, c.kernel, circuit.grids[c.source], c.delay + lags[layer.name] - lags[c.source] - 1)
        for c in layer.connections
        if input_is_spikes or c.source != INPUT
    ]
    thresholds = np.float32(0 if layer.threshold is None else layer.threshold)
    has_soft_reset = layer.fires and layer.reset == "soft"
    return LayerToMap(layer.name, np.broadcast_to(thresholds, layer.grid), inputs, has_soft_reset)
