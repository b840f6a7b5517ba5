"""Latency, power and energy on a chip, estimated from counted operations."""

from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.conversion.convert import convert
from spikewright.conversion.finishing import narrowing_loss, saturation, spread_samples, typical_activity
from spikewright.conversion.rate.narrowing import for_loihi as rates_for_loihi
from spikewright.conversion.temporal.requantise import for_loihi as levels_for_loihi
from spikewright.errors import SpikewrightError, require_count
from spikewright.hardware.chip import Chip, load_chip
from spikewright.hardware.devices import DeviceFigures
from spikewright.hardware.mapping import Core, partition
from spikewright.hardware.sequences import sequence_workload
from spikewright.hardware.workload import Workload
from spikewright.models.loading import load_network
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_float32
from spikewright.network.codes import FirstSpikeCode
from spikewright.network.float_network import INPUT
from spikewright.network.synapses import by_position

_FEWEST_TO_CONVERT_ON = 32  # samples


@dataclass(frozen=True, eq=False)
class Estimate:
    """What one sample is estimated to cost on a chip.

    As in the heartbeat thesis, the neuron cores and the x86 cores are taken to draw their power for the whole latency.

    Attributes:
        spiking_ms: The milliseconds in which the neuron cores work.
        management_ms: The milliseconds that the chip's x86 cores take to manage the steps.
        host_io_ms: The milliseconds that the host takes to write the input and read the output.
        operations: The number of operations of each kind.
        counted_energy_mj: The energy of the neuron cores' operations alone, in millijoules.
    """

    chip: Chip
    workload: Workload
    spiking_ms: float
    management_ms: float
    host_io_ms: float
    operations: dict[str, float]
    counted_energy_mj: float

    @property
    def snn(self) -> SpikingNetwork | SequenceNetwork:
        """The network that was mapped, in the chip's arithmetic."""
        return self.workload.snn

    @property
    def cores(self) -> list[Core]:
        """The cores that are used, each with its `layer` and its `use` of the chip's limits."""
        return self.workload.cores

    @property
    def saturation(self) -> dict[str, dict[str, float]] | None:
        return self.workload.saturation

    @property
    def narrowing(self) -> dict[str, float] | None:
        return self.workload.narrowing

    @property
    def neuron_mw(self) -> float:
        """The dynamic power of the neuron cores, in milliwatts."""
        return 1000 * self.counted_energy_mj / self.spiking_ms

    @property
    def figures(self) -> DeviceFigures:
        """The totals: `latency_ms`, `dynamic_w`, `energy_mj` and the energy-delay product `edp_ujs` (µJ·s)."""
        latency, power = self.spiking_ms + self.management_ms + self.host_io_ms, self.neuron_mw + self.chip.host.x86_mw
        return DeviceFigures(self.chip.name, "estimated", latency, dynamic_w=power / 1000)

    def __repr__(self) -> str:
        figures = f"{self.figures.latency_ms:.3g} ms and {self.figures.energy_mj:.3g} mJ a sample"
        return f"<Estimate for {self.chip.name}: {len(self.cores):,} cores, {figures}>"

    def as_dict(self) -> dict[str, Any]:
        """All figures, with the keys that `spikewright hardware map --json` prints."""
        parts = {name: getattr(self, f"{name}_ms") for name in ("spiking", "management", "host_io")}
        cores = [
            {"layer": core.layer, "neurons": len(core.messages), **core.use, "binding": core.binding_limit(self.chip)}
            for core in self.cores
        ]
        return {
            "chip": self.chip.name,
            "basis": "estimated",
            "cores": len(cores),
            "code": self.snn.code,
            "timesteps": self.workload.timesteps,
            "run_steps": self.workload.run_steps,
            **{name: getattr(self.figures, name) for name in ("latency_ms", "energy_mj", "edp_ujs")},
            **{f"{name}_ms": value for name, value in parts.items()},
            "bottleneck": max(parts, key=lambda name: parts[name]),
            "neuron_mw": self.neuron_mw,
            "x86_mw": self.chip.host.x86_mw,
            "counted_energy_mj": self.counted_energy_mj,
            "operations": self.operations,
            "saturation": self.saturation,
            "narrowing": self.narrowing,
            "core_use": cores,
            "sources": self.chip.sources,
        }


def estimate(
    snn: SpikingNetwork | SequenceNetwork | str | Path,
    x: Any = None,
    *,
    chip: Chip | str | Path = "loihi",
    chips: int = 1,
) -> Estimate:
    """Map a network onto a chip's cores, and estimate its latency and energy there.

    The network is first put into the chip's arithmetic. For Loihi, a temporal code becomes its first-spike code.

    Args:
        snn: A network, its file or a shipped model's name.
        x: The samples on which to count spikes, as `evaluate` takes them. Without any, the firing rates recorded at
            conversion are used. A `SequenceNetwork` needs samples, and its figures are for one whole sequence.
        chip: A shipped chip's name, the path of a TOML file, or a loaded chip.
        chips: How many such chips there are.
    """
    snn, chip = load_network(snn), chip if isinstance(chip, Chip) else load_chip(chip)
    chips = require_count("chips", chips, 1024)
    if isinstance(snn, SequenceNetwork):
        return _estimate_of(sequence_workload(snn, x, chip, chips), chip)
    return _estimate_of(_converted_workload(snn, x, chip, chips), chip)


def _estimate_of(workload: Workload, chip: Chip) -> Estimate:
    steps = workload.run_steps
    counts = [_operations(core, workload.spikes, steps) for core in workload.cores]
    totals = {name: sum(each[name] for each in counts) for name in counts[0]}
    picojoules = sum(count * getattr(chip.operations, name)[0] for name, count in totals.items())
    barriers, tiles = chip.operations.barrier_us, -(-len(counts) // chip.limits.cores_a_tile)
    barrier_us = barriers[max(size for size in barriers if size <= tiles)]
    return Estimate(
        chip,
        workload,
        spiking_ms=max(max(_nanoseconds(each, chip) for each in counts) / 1e6 + steps * barrier_us / 1e3, 1e-12),
        management_ms=steps * chip.host.management_us_a_step / 1e3,
        host_io_ms=chip.host.io_ms * max(workload.host_values / chip.host.io_values, 1),
        operations=totals | {"input_multiply": workload.host_multiplies},
        counted_energy_mj=picojoules / 1e9,
    )


def _converted_workload(snn: SpikingNetwork, x: Any, chip: Chip, chips: int) -> Workload:
    x = None if x is None else snn.float_network.checked_input(x)
    if (x is None and snn.activity is None) or (x is not None and len(x) == 0):
        raise SpikewrightError("give some typical samples, to count the spikes on")
    narrowing: dict[str, float] | None = None
    if chip.arithmetic == "loihi" and not snn.circuit.arithmetic.chip:
        wide, snn = snn, _on_loihi(snn, x)
        narrowing = {} if x is None else narrowing_loss(wide, snn, spread_samples(snn, x))
    circuit, cores = snn.circuit, partition(snn.circuit, chip, chips)
    if x is None:
        spikes, saturated = _recorded_spikes(snn), snn.provenance.get("saturation")
    else:
        spikes = {name: by_position(sent) / len(x) for name, sent in snn.compiled.activity(x, None)[1].items()}
        can_saturate = circuit.is_rate_coded and circuit.arithmetic.potential_limit
        saturated = saturation(snn, spread_samples(snn, x)) if can_saturate else None

    multiplies = sum(p.kernel.multiplies for each in circuit.populations for p in each.projections if p.source == INPUT)
    values = prod(snn.input_shape) + circuit.output_order.size
    return Workload(snn, cores, spikes, snn.timesteps, circuit.run_steps, values, multiplies, saturated, narrowing)


def _on_loihi(snn: SpikingNetwork, x: np.ndarray | None) -> SpikingNetwork:
    if snn.circuit.is_rate_coded:
        activity = snn.activity if x is None else typical_activity(snn, spread_samples(snn, x))[0]
        assert activity
        return replace(snn, circuit=rates_for_loihi(snn.circuit, activity.largest_logits))
    # The chip has time for few levels. Samples let those be chosen well, but fine-tuned weights must be kept.
    if x is not None and len(x) >= _FEWEST_TO_CONVERT_ON and not snn.is_finetuned:
        return convert(snn, x, code=FirstSpikeCode.name, target="loihi")
    hidden = (each.name for each in snn.circuit.hidden)
    sent = {} if x is None else snn.compiled.values_sent(as_float32(spread_samples(snn, x)), hidden)
    peaks = {name: int(levels.max()) for name, levels in sent.items()}
    return replace(snn, circuit=levels_for_loihi(snn.circuit, peaks))


def _recorded_spikes(snn: SpikingNetwork) -> dict[str, np.ndarray]:
    """Each neuron's spikes a sample, from its layer's activity at conversion."""
    circuit, spikes = snn.circuit, {}
    assert snn.activity
    for name, timing in circuit.schedule.items():
        fires_once = circuit.code == FirstSpikeCode(sends_zero=True) and name != circuit.readout.name
        spikes[name] = np.full(
            prod(circuit.grids[name]), fires_once or snn.activity.rates[name] * timing.active_steps, float
        )
    return spikes


def _operations(core: Core, spikes: dict[str, np.ndarray], steps: int) -> dict[str, float]:
    """What a core does for one sample, by the names of the chip's costs."""
    sent, neurons = spikes[core.layer][core.neurons], len(core.messages)
    resets = float(sent.sum()) * core.resets_softly
    return {
        "synapse": resets
        + core.clock_synapses * neurons
        + sum(float(spikes[source][which] @ synapses) for source, which, synapses in core.axons),
        "message_in": resets
        + core.clock_synapses
        + sum(float(spikes[source][which].sum()) for source, which, _ in core.axons),
        "active_compartment": neurons * steps,
        "idle_compartment": (core.use["compartments"] - neurons) * steps,
        "spike": float(sent.sum()),
        "message_out": resets + float(sent @ core.messages),
    }


def _nanoseconds(counts: dict[str, float], chip: Chip) -> float:
    """A core takes in spikes while it updates its neurons, so the longer of the two counts."""
    times = {name: count * getattr(chip.operations, name)[1] for name, count in counts.items()}
    receiving = times["synapse"] + times["message_in"]
    return max(receiving, sum(times.values()) - receiving)
