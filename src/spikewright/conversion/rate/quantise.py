"""Integer weights and thresholds, as fine as 16-bit weights and 32-bit potentials allow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spikewright.conversion.input_coding import without_input_offsets
from spikewright.conversion.rounding import max_pool, whole_bias, with_weights
from spikewright.conversion.stages import Stage, Stages
from spikewright.network.arithmetic import EXACT
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode
from spikewright.network.float_network import INPUT
from spikewright.network.layers import MaxPool
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.populations import (
    INPUT_HEADROOM,
    INPUT_RANGE,
    NEVER,
    POTENTIAL_LIMIT,
    WEIGHT_LIMIT,
    InputCoding,
    Population,
    peak_sum,
)

HEADROOM_STEPS = 512
"""Every circuit can run this long without overflow, so shorter runs share their integers."""
_LARGEST_THRESHOLD = 1 << 20
_SPARE_THRESHOLDS = 4  # for the starting potential, and what calibration adds over a run


def quantise(
    stages: Stages,
    coding: InputCoding,
    scales: dict[str, np.ndarray],
    neuron: IntegrateAndFire,
    timesteps: int,
    calibrate: Callable[[list[Population], IntegrateAndFire, int], Population] | None = None,
) -> Circuit:
    """`calibrate` may correct each new layer of neurons, before the next ones' weights are set by it."""
    units, made = {INPUT: INPUT_RANGE / coding.gain}, dict[str, Population]()
    for stage in without_input_offsets(stages, {INPUT: coding}).stages:
        if isinstance(stage.activation, MaxPool):
            population = max_pool(stage, made[stage.projections[0].source])
        else:
            population = integer_population(stage, units, scales.get(stage.name), max(timesteps, HEADROOM_STEPS))
            if calibrate and stage.activation:
                population = calibrate([*made.values(), population], neuron, timesteps)
        made[stage.name], units[stage.name] = population, population.unit
    return Circuit(coding, tuple(made.values()), np.array(stages.output_order, np.int32), neuron, RateCode(timesteps))


def integer_gains(
    largest: np.ndarray, peak: np.ndarray, rounding: float, sums: int, scale: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's integers for one unit of float activation, and its threshold.

    The `largest` weight must fit 16 bits, and `sums` times the `peak` current 32, where making integers adds
    at most `rounding` to that peak. A readout has no `scale`, and never fires.
    """
    room = (POTENTIAL_LIMIT - _SPARE_THRESHOLDS * _LARGEST_THRESHOLD) // sums
    # However many weights there are, rounding at most doubles each.
    strain = np.maximum(largest / WEIGHT_LIMIT, peak / max(room - rounding, room / 2))
    if scale is None:
        return 1 / np.where(strain > 0, strain, 1.0), np.full(len(strain), NEVER, np.int32)
    gain = 1 / np.maximum(strain, scale / _LARGEST_THRESHOLD)
    threshold = np.maximum(np.floor(gain * scale), 1)
    return np.minimum(gain, threshold / scale), threshold.astype(np.int32)


def integer_population(stage: Stage, units: dict[str, np.ndarray], scale: np.ndarray | None, steps: int) -> Population:
    projections = tuple(replace(p, kernel=p.kernel.scaled(inputs=units[p.source])) for p in stage.projections)
    largest = np.max([np.abs(p.kernel.weight).max(axis=(1, 2, 3)) for p in projections], axis=0)
    rounding = (1 + sum(p.kernel.weight[0].size * (INPUT_HEADROOM if p.is_analogue else 1) for p in projections)) / 2
    gain, threshold = integer_gains(largest, peak_sum(projections, stage.bias), rounding, steps, scale)
    start, unit = (0 * threshold, 1 / gain) if scale is None else (threshold // 2, threshold / gain)
    whole = tuple(with_weights(p, np.rint(p.kernel.scaled(gain).weight).astype(np.int16)) for p in projections)
    return Population(stage.name, whole, whole_bias(stage.bias * gain[:, None, None]), threshold, start, unit)


def requantised(circuit: Circuit, stages: list[Stage]) -> Circuit:
    """The circuit with other weights, in exact arithmetic. Those of `stages` are for a threshold of one."""
    populations, steps = [], max(circuit.timesteps, HEADROOM_STEPS)
    ones = {name: np.ones(grid[0]) for name, grid in circuit.grids.items()}
    for old, stage in zip(circuit.populations, stages, strict=True):
        if old.is_max_pool:
            populations.append(old)
        elif old.is_readout:
            populations.append(integer_population(stage, ones, None, steps))
        else:
            new = integer_population(stage, ones, ones[old.name], steps)
            start = (old.start / old.threshold * new.threshold).astype(np.int32)
            populations.append(replace(new, unit=old.unit, start=start))
    return replace(circuit, populations=tuple(populations), code=RateCode(circuit.timesteps), arithmetic=EXACT)


def started_at_zero(circuit: Circuit) -> Circuit:
    """Each starting potential goes into the bias, spread over the steps."""
    populations = (
        replace(each, bias=each.bias + each.start[:, None, None] // circuit.timesteps, start=0 * each.start)
        for each in circuit.populations
    )
    return replace(circuit, populations=tuple(populations))
