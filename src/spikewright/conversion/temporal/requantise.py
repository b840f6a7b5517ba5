"""Making a temporal network's integers anew from its own weights: after training them, or for a chip."""

from dataclasses import replace

import numpy as np

from spikewright.conversion.stages import Stage
from spikewright.conversion.temporal.quantise import Ladder, Widths, quantise
from spikewright.errors import SpikewrightError
from spikewright.network import loihi
from spikewright.network.arithmetic import Arithmetic
from spikewright.network.circuit import Circuit
from spikewright.network.codes import Code, FirstSpikeCode
from spikewright.network.float_network import INPUT
from spikewright.network.layers import MaxPool, Window
from spikewright.network.populations import INPUT_RANGE, Population

MOST_LOIHI_LEVELS = 62  # A shortcut's spikes are held back for a window, and the longest delay is 62 steps.


def in_levels(population: Population, is_readout: bool) -> Stage:
    """The population with a threshold of one or, for the readout, with potentials that are logits."""
    gain = population.unit if is_readout else 1 / population.threshold
    projections = tuple(replace(p, kernel=p.kernel.scaled(gain)) for p in population.projections)
    pool = MaxPool(Window.tiling((1,))) if population.is_max_pool else None
    return Stage(population.name, projections, population.bias * gain[:, None, None], pool)


def requantised(
    circuit: Circuit, stages: list[Stage], code: Code, arithmetic: Arithmetic, most_levels: int | None = None
) -> Circuit:
    """`stages` are as `in_levels` gives them. No layer's weights get more bits than they had."""
    units = {INPUT: INPUT_RANGE / circuit.input.gain} | {each.name: each.unit for each in circuit.populations}
    floats, ladders, widths = [], {}, {}
    for old, stage in zip(circuit.populations, stages, strict=True):
        bits = [
            max(
                (
                    int(np.abs(p.kernel.weight).max()).bit_length() + 1
                    for p in old.spike_inputs
                    if p.kernel.is_depthwise == kind
                ),
                default=16,
            )
            for kind in (False, True)
        ]
        widths[old.name] = Widths(*(max(each, 4) if each <= 8 else 16 for each in bits))
        if not old.is_max_pool:
            unit = np.ones(old.grid[0]) if old is circuit.readout else old.unit
            kernels = (replace(p, kernel=p.kernel.scaled(unit, 1 / units[p.source])) for p in stage.projections)
            stage = replace(stage, projections=tuple(kernels), bias=stage.bias * unit[:, None, None])
        floats.append(stage)
        if old is not circuit.readout:
            levels = min(old.levels, most_levels or old.levels)
            ladders[old.name] = Ladder(old.unit * (old.levels / levels), -levels * (old.lowest_level < 0), levels)
    populations = quantise(tuple(floats), circuit.input, ladders, widths, {}, arithmetic)
    return replace(circuit, populations=populations, code=code, arithmetic=arithmetic)


def for_loihi(circuit: Circuit) -> Circuit:
    """In the first-spike code, with no more levels than the chip has time for."""
    if any(population.lowest_level for population in circuit.populations):
        raise SpikewrightError("Loihi has no signed spikes: convert the network with the target loihi")
    stages = [in_levels(each, each is circuit.readout) for each in circuit.populations]
    return requantised(circuit, stages, FirstSpikeCode(sends_zero=True), loihi.ARITHMETIC, MOST_LOIHI_LEVELS)
