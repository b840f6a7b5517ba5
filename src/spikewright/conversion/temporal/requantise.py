"""Making a temporal network's integers anew from its own weights: after training them, or for a chip."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from spikewright.conversion.stages import Stage
from spikewright.conversion.temporal.ladders import Curve
from spikewright.conversion.temporal.quantise import Scale, Widths, quantise
from spikewright.errors import SpikewrightError
from spikewright.network import loihi
from spikewright.network.arithmetic import Arithmetic
from spikewright.network.circuit import Circuit
from spikewright.network.codes import Code, FirstSpikeCode
from spikewright.network.layers import MaxPool, Window
from spikewright.network.populations import INPUT_RANGE, Population, Projection, ladder_middle
from spikewright.network.resampling import Resampling

MOST_LOIHI_LEVELS = 62  # A shortcut's spikes are held back for a window, and the longest delay is 62 steps.


def in_levels(population: Population) -> Stage:
    """The population with sums in levels, in the unit that its ladder shares or, for a readout, in logits."""
    if population.is_max_pool or population.is_gathered:
        pool = MaxPool(Window.tiling((1,))) if population.is_max_pool else None
        projections = tuple(_interpolating_in_float(p) if p.interpolates else p for p in population.projections)
        return Stage(population.name, projections, population.bias, pool, population.is_product)
    gain = population.unit if population.is_readout else 1 / population.divisor
    projections = tuple(replace(p, kernel=p.kernel.scaled(gain)) for p in population.projections)
    return Stage(population.name, projections, population.bias * gain[:, None, None], None)


def _interpolating_in_float(projection: Projection) -> Projection:
    assert projection.resampling
    axes = projection.resampling.rows, projection.resampling.columns
    return replace(
        projection,
        resampling=Resampling(*(replace(each, weights=each.weights / each.weights[0].sum()) for each in axes)),
    )


def _curve(population: Population) -> Curve | None:
    """Its ladder as a function of the sum, in the unit that its channels share."""
    if not (ladder := population.ladder):
        return None
    sums = ladder_middle(ladder.first + np.arange(len(ladder.potentials)), ladder.digits)
    values = ladder.potentials * (population.unit[0] / population.threshold[0])
    return Curve(lambda currents: np.interp(currents, sums, values), min(sums[0], -1), max(sums[-1], 1), ladder.digits)


def _widths(population: Population, most_bits: int) -> Widths:
    """Weights that fit a byte get no more bits than they have."""

    def bits(is_depthwise: bool) -> int:
        kernels = (p.kernel for p in population.spike_inputs if p.kernel.is_depthwise == is_depthwise)
        used = max((int(np.abs(each.weight).max()).bit_length() + 1 for each in kernels), default=most_bits)
        return max(used, 4) if used <= 8 else most_bits

    return Widths(dense=bits(False), depthwise=bits(True))


def requantised(
    circuit: Circuit,
    stages: list[Stage],
    code: Code,
    arithmetic: Arithmetic,
    most_levels: int | None = None,
    most_bits: int = 16,
) -> Circuit:
    """`stages` are as `in_levels` gives them. Each layer keeps its range, in at most `most_levels`."""
    units = {name: INPUT_RANGE / each.gain for name, each in circuit.inputs.items()}
    units |= {each.name: each.unit for each in circuit.populations}
    floats, scales, widths = [], {}, {each.name: _widths(each, most_bits) for each in circuit.populations}
    for old, stage in zip(circuit.populations, stages, strict=True):
        if not (old.is_max_pool or old.is_gathered):
            unit = np.ones(old.grid[0]) if old.is_readout or old.ladder else old.unit
            kernels = (replace(p, kernel=p.kernel.scaled(unit, 1 / units[p.source])) for p in stage.projections)
            stage = replace(stage, projections=tuple(kernels), bias=stage.bias * unit[:, None, None])
        floats.append(stage)
        if not old.is_readout:
            share = min(1, (most_levels or old.levels) / old.levels)
            scales[old.name] = Scale(
                old.unit / share, int(old.lowest_level * share), max(round(old.highest_level * share), 1), _curve(old)
            )
    populations = quantise(tuple(floats), circuit.inputs, scales, widths, {}, arithmetic)
    return replace(circuit, populations=populations, code=code, arithmetic=arithmetic)


def for_loihi(circuit: Circuit, peaks: Mapping[str, int]) -> Circuit:
    """In the first-spike code, with no more levels than the chip has time for.

    Those few are spread up to each layer's peak on typical samples, where it is known, and not over its headroom.
    """
    if not circuit.is_plain or any(each.lowest_level for each in circuit.populations):
        raise SpikewrightError(
            "Loihi cannot run this network as it is, as it has negative levels or layers that only a temporal code "
            "can run: convert it again with the target loihi"
        )
    stages = [in_levels(each) for each in circuit.populations]
    if not any(each.is_max_pool for each in circuit.populations):  # which `quantise` refuses by name
        trimmed = (replace(each, highest_level=peaks.get(each.name) or each.levels) for each in circuit.populations)
        circuit = replace(circuit, populations=tuple(trimmed))
    return requantised(circuit, stages, FirstSpikeCode(sends_zero=True), loihi.ARITHMETIC, MOST_LOIHI_LEVELS)
