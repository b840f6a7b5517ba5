"""Integer weights and thresholds, as fine as 16-bit weights and 32-bit potentials allow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spikewright.conversion.lowering import Stage, Stages
from spikewright.network.batches import as_float32, batches
from spikewright.network.circuit import (
    INPUT_FRACTION_BITS,
    NEVER,
    POTENTIAL_LIMIT,
    WEIGHT_LIMIT,
    Circuit,
    InputCoding,
    Neuron,
    Population,
    Projection,
    peak_current,
)
from spikewright.network.float_network import INPUT
from spikewright.network.layers import MaxPool

HEADROOM_STEPS = 512
"""Every circuit can run this long without overflow, so shorter runs share their integers."""
_LARGEST_THRESHOLD = 1 << 20
_SPARE_THRESHOLDS = 4  # for the starting potential, and what calibration adds over a run


def code_input(stages: Stages, x: np.ndarray) -> InputCoding:
    """Put the calibration data's range on 2**INPUT_FRACTION_BITS.

    Each channel is scaled by its largest weight, so features in unlike units get precision by their
    effect, and one that happened to stay small during calibration keeps as much room as the others.
    """
    order = stages.input_order
    low, high = np.full(x[0].size, np.inf), np.full(x[0].size, -np.inf)
    for rows in batches(len(x), x[0].size, "Measuring the input"):
        batch = as_float32(x[rows], rows.start, "calibration data").reshape(-1, len(low))
        low, high = np.minimum(low, batch.min(axis=0)), np.maximum(high, batch.max(axis=0))
    low, high = low[order].min(axis=(1, 2)), high[order].max(axis=(1, 2))
    offset = np.clip(0, low, high)

    effect = np.zeros(len(order))
    for kernel in (p.kernel for stage in stages.stages for p in stage.projections if p.source == INPUT):
        by_group = np.abs(kernel.weight).reshape(kernel.groups, -1, *kernel.weight.shape[1:])
        effect = np.maximum(effect, by_group.max(axis=(1, 3, 4)).ravel())
    effect = np.maximum(effect, effect.max() * 2.0**-40 or 1.0)
    reach = (np.maximum(high - offset, offset - low) * effect).max() or (np.abs(offset) * effect).max() or 1.0
    return InputCoding(
        stages.network.input_shape, order.astype(np.int32), offset, 2**INPUT_FRACTION_BITS * effect / reach
    )


def quantise(
    stages: Stages,
    coding: InputCoding,
    scales: dict[str, np.ndarray],
    neuron: Neuron,
    timesteps: int,
    calibrate: Callable[[list[Population], Neuron, int], Population] | None = None,
) -> Circuit:
    """`calibrate` may correct each new layer of neurons, before the next ones' weights are set by it."""
    units = {INPUT: 2**INPUT_FRACTION_BITS / coding.gain}
    offsets = np.broadcast_to(coding.offset[:, None, None], coding.order.shape)[None]
    populations: list[Population] = []
    for stage in stages.stages:
        if isinstance(stage.activation, MaxPool):
            population = _max_pool(stage, units[stage.projections[0].source])
        else:
            removed = (p.kernel.apply(offsets)[0] for p in stage.projections if p.source == INPUT and offsets.any())
            stage = replace(stage, bias=sum(removed, stage.bias))
            population = integer_population(stage, units, scales.get(stage.name), max(timesteps, HEADROOM_STEPS))
            if calibrate and stage.activation:
                population = calibrate([*populations, population], neuron, timesteps)
        populations.append(population)
        units[stage.name] = population.unit
    return Circuit(coding, tuple(populations), np.array(stages.output_order, np.int32), neuron, timesteps)


def _rounded(projections: tuple[Projection, ...], gain: np.ndarray | float) -> tuple[Projection, ...]:
    return tuple(
        replace(p, kernel=replace(p.kernel, weight=np.rint(p.kernel.scaled(gain).weight).astype(np.int16)))
        for p in projections
    )


def _max_pool(stage: Stage, unit: np.ndarray) -> Population:
    zeros = np.zeros(len(unit), np.int32)
    projections = _rounded(stage.projections, 1.0)
    return Population(stage.name, projections, zeros[:, None, None], zeros + 1, zeros, unit, is_max_pool=True)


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
    rounding = (1 + sum(p.kernel.weight[0].size * p.peak_input for p in projections)) / 2
    gain, threshold = integer_gains(largest, peak_current(projections, stage.bias), rounding, steps, scale)
    start, unit = (0 * threshold, 1 / gain) if scale is None else (threshold // 2, threshold / gain)
    bias = np.rint(stage.bias * gain[:, None, None]).astype(np.int32)
    bias = bias[:, :1, :1] if (bias == bias[:, :1, :1]).all() else bias
    return Population(stage.name, _rounded(projections, gain), bias, threshold, start, unit)
