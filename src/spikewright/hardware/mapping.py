"""Partitioning layers over a chip's cores. Each core holds a run of one layer's neurons."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.hardware.chip import Chip
from spikewright.network.circuit import Circuit
from spikewright.network.kernel import Grid, Kernel
from spikewright.network.populations import Population
from spikewright.network.synapses import by_position, synapse_matrix
from spikewright.runtime.progress import progress

RESOURCES = ("compartments", "input_axons", "output_axons", "synapse_bytes", "thresholds")
CLOCK_SYNAPSES = 2
"""A neuron of a temporal code is told by clock spikes when to start and when to stop sending, as in Quartz."""


@dataclass(frozen=True, eq=False)
class Core:
    layer: str
    neurons: slice  # of the layer's, numbered `by_position`
    use: dict[str, int]  # of each of the RESOURCES
    axons: list[tuple[str, np.ndarray, np.ndarray]]  # for each projection: its source, which neurons, their synapses
    messages: np.ndarray  # that a spike of each neuron sends to other layers
    resets_softly: bool  # through a synapse from each neuron to itself
    clock_synapses: int  # into each neuron
    layer_thresholds: int  # distinct ones

    def shares(self, chip: Chip) -> dict[str, float]:
        return {name: used / getattr(chip.limits, name) for name, used in self.use.items()}

    def binding_limit(self, chip: Chip) -> str:
        """The fullest of the resources that more neurons would need more of."""
        shares = self.shares(chip)
        can_bind = RESOURCES if self.layer_thresholds > chip.limits.thresholds else RESOURCES[:-1]
        return max(can_bind, key=lambda name: shares[name])


@dataclass(frozen=True, eq=False)
class SpikeInput:
    source: str
    kernel: Kernel
    source_grid: Grid
    delay: int  # steps beyond the one that any spike takes


@dataclass(frozen=True, eq=False)
class LayerToMap:
    """All that the mapping needs to know of a layer, from any kind of network."""

    name: str
    thresholds: np.ndarray  # on its grid
    inputs: list[SpikeInput]
    has_soft_reset: bool
    clock_synapses: int = 0


class _Layer:
    def __init__(self, layer: LayerToMap, chip: Chip, messages: np.ndarray) -> None:
        self._name, self._chip, self._messages = layer.name, chip, messages
        self._thresholds, self._distinct = by_position(layer.thresholds), len(np.unique(layer.thresholds))
        self._width = chip.limits.soft_reset_compartments if layer.has_soft_reset else 1
        self._resets_softly, self._clock_synapses = self._width > 1, layer.clock_synapses
        self._synapses = []
        for each in layer.inputs:
            if each.delay > chip.limits.longest_delay:
                raise SpikewrightError(
                    f"layer {self._name!r} must hold back the spikes of {each.source!r} for {each.delay} steps, "
                    f"and the longest delay is {chip.limits.longest_delay}"
                )
            self._synapses.append((each.source, synapse_matrix(each.kernel, each.source_grid), each.delay > 0))

    def _axon_bits(self, synapses: np.ndarray, bits_each: float) -> np.ndarray:
        memory = self._chip.synapse_memory
        full, rest = np.divmod(synapses, memory.entry_synapses)
        whole, last = (
            np.ceil((count * bits_each + memory.entry_header_bits) / memory.word_bits)
            for count in (memory.entry_synapses, rest)
        )
        return (full * whole + np.where(rest, last, 0)) * memory.word_bits

    def core(self, start: int, end: int) -> Core:
        memory, resets, axons = self._chip.synapse_memory, (end - start) * self._resets_softly, []
        bits = self._axon_bits(np.ones(resets), memory.weight_bits).sum()
        bits += self._axon_bits(np.full(self._clock_synapses, end - start), memory.weight_bits).sum()
        for source, matrix, is_delayed in self._synapses:
            block = matrix[start:end]
            sources, numbers, counts = np.unique(block.indices, return_inverse=True, return_counts=True)
            targets = np.repeat(np.arange(end - start), np.diff(block.indptr))
            first, last = np.full(len(sources), end), np.zeros(len(sources), int)
            np.minimum.at(first, numbers, targets)
            np.maximum.at(last, numbers, targets)
            # An axon stores a weight for every target from its first to its last, or an index with each weight.
            each = memory.weight_bits + memory.delay_bits * is_delayed
            bits += np.minimum(
                self._axon_bits(last - first + 1, each), self._axon_bits(counts, each + memory.index_bits)
            ).sum()
            axons.append((source, sources, counts))
        amounts = (
            (end - start) * self._width,
            sum(len(sources) for _, sources, _ in axons) + resets + self._clock_synapses,
            self._messages[start:end].sum() + resets,
            np.ceil(bits / 8),
            len(np.unique(self._thresholds[start:end])),
        )
        use = dict(zip(RESOURCES, map(int, amounts), strict=True))
        return Core(
            self._name,
            slice(start, end),
            use,
            axons,
            self._messages[start:end],
            self._resets_softly,
            self._clock_synapses,
            self._distinct,
        )

    def _fits(self, core: Core) -> bool:
        return max(core.shares(self._chip).values()) <= 1

    def _longest_run(self, start: int, guess: int) -> int:
        def overflows(count: int) -> bool:
            return not self._fits(self.core(start, start + count))

        most = min(len(self._messages) - start, self._chip.limits.compartments // self._width)
        if guess < most and overflows(guess + 1):
            most = guess
        if most and not overflows(most):
            return most
        if count := bisect_left(range(1, most), True, key=overflows):
            return count
        core = self.core(start, start + 1)
        limit = core.binding_limit(self._chip)
        raise SpikewrightError(
            f"one neuron of layer {self._name!r} needs {core.use[limit]:,} {limit.replace('_', ' ')}, "
            f"and a core has {getattr(self._chip.limits, limit):,}"
        )

    def cores(self, available: int) -> list[Core]:
        """The fewest, or one more than are `available`. Equal shares are preferred: the fullest core sets the pace."""
        total, cuts = len(self._messages), [0]
        while cuts[-1] < total and len(cuts) <= available + 1:
            cuts.append(cuts[-1] + self._longest_run(cuts[-1], cuts[-1] - cuts[-2] if len(cuts) > 1 else total))
        even = [self.core(*ends) for ends in pairwise(np.linspace(0, cuts[-1], len(cuts)).round().astype(int).tolist())]
        return even if all(map(self._fits, even)) else [self.core(*ends) for ends in pairwise(cuts)]


def partition(circuit: Circuit, chip: Chip, chips: int = 1) -> list[Core]:
    _require_supported(circuit, chip)
    return partition_layers([_layer_to_map(circuit, each) for each in circuit.populations], chip, chips)


def _layer_to_map(circuit: Circuit, population: Population) -> LayerToMap:
    name, sends = population.name, population is not circuit.readout
    inputs = [
        SpikeInput(p.source, p.kernel, circuit.grids[p.source], circuit.travel_steps(p.source, name) - 1)
        for p in population.spike_inputs
    ]
    thresholds = np.broadcast_to(population.threshold[:, None, None], population.grid)
    has_soft_reset = sends and getattr(circuit.neuron, "reset", None) == "soft"
    return LayerToMap(name, thresholds, inputs, has_soft_reset, CLOCK_SYNAPSES * (sends and not circuit.is_rate_coded))


def partition_layers(layers: list[LayerToMap], chip: Chip, chips: int) -> list[Core]:
    """A neuron needs an output axon for each core that hears it, so layers are mapped from the last one back.

    In a loop those cores are not known yet, and the mapping is repeated until it has reserved enough for them.
    """
    _require_room_for_weights(layers, chip, chips)
    reserved = {each.name: np.zeros(each.thresholds.size, np.int64) for each in layers}
    while True:
        cores, fed_back = _mapped_backwards(layers, reserved, chip, chips)
        if all((fed_back[name] <= reserved[name]).all() for name in reserved):
            return cores
        reserved = {name: np.maximum(fed_back[name], reserved[name]) for name in reserved}


def _mapped_backwards(
    layers: list[LayerToMap], reserved: dict[str, np.ndarray], chip: Chip, chips: int
) -> tuple[list[Core], dict[str, np.ndarray]]:
    """The cores, and for each neuron how many of those of its own or an earlier layer hear it."""
    listeners, cores = {name: np.zeros_like(each) for name, each in reserved.items()}, list[Core]()
    for layer in progress(layers[::-1], "Mapping layers"):
        free, messages = chips * chip.limits.cores - len(cores), reserved[layer.name] + listeners[layer.name]
        listeners[layer.name][:] = 0
        taken = _Layer(layer, chip, messages).cores(free)
        if len(taken) > free:
            raise _too_large(layer, taken[0].binding_limit(chip), chip, chips)
        for source, neurons, _ in (axons for core in taken for axons in core.axons if axons[0] in listeners):
            listeners[source][neurons] += 1
        cores = taken + cores
    return cores, listeners


def _too_large(layer: LayerToMap, limit: str, chip: Chip, chips: int) -> SpikewrightError:
    return SpikewrightError(
        f"the {chips * chip.limits.cores:,} cores run out at layer {layer.name!r} (mapping from the last layer "
        f"back), where the binding limit is {limit.replace('_', ' ')}: use more chips, or a smaller network"
    )


def _require_room_for_weights(layers: list[LayerToMap], chip: Chip, chips: int) -> None:
    """Refuses what is plainly too large, before its synapses are spelled out."""
    bits = 0
    for layer in layers[::-1]:
        bits += (
            sum(int(each.kernel.fan_out(each.source_grid).sum()) for each in layer.inputs)
            * chip.synapse_memory.weight_bits
        )
        if bits > 8 * chips * chip.limits.cores * chip.limits.synapse_bytes:
            raise _too_large(layer, "synapse_bytes", chip, chips)


def _require_supported(circuit: Circuit, chip: Chip) -> None:
    if circuit.has_signed_spikes and not chip.limits.signed_spikes:
        raise SpikewrightError(
            f"{chip.name} has no signed spikes: convert the network with binary neurons, or the first-spike code"
        )
    if not circuit.is_plain:
        raise SpikewrightError(
            "only ReLU layers with one input and one output can be mapped, and no gates, upsampling or wide global "
            "means. A conversion with the target loihi has only those layers, or names what it cannot run"
        )
    for population in circuit.populations[::-1]:
        if population.is_max_pool and not chip.limits.max_pools:
            raise SpikewrightError(f"{chip.name} cannot run layer {population.name!r}: it has no max pool")
