"""Integer weights and thresholds for a temporal code, given each layer's levels."""

from dataclasses import dataclass, replace

import numpy as np

from spikewright.conversion.rounding import loihi_thresholds, max_pool, whole_bias, whole_weights, with_weights
from spikewright.conversion.stages import Stage
from spikewright.errors import SpikewrightError
from spikewright.network import loihi
from spikewright.network.arithmetic import Arithmetic
from spikewright.network.circuit import one_sided_sum
from spikewright.network.float_network import INPUT
from spikewright.network.layers import MaxPool
from spikewright.network.populations import (
    INPUT_RANGE,
    LADDER_DIGITS,
    LEVEL_SUM_LIMIT,
    NEVER,
    POTENTIAL_LIMIT,
    WEIGHT_LIMIT,
    InputCoding,
    Population,
    Projection,
    peak_sum,
)

_INPUT_WEIGHT_LIMIT = INPUT_RANGE // 2 - 1  # As fine as the input itself; larger ones need wider sums, which is slower.
_LEAST_THRESHOLD = 16  # ... unless rounding the bias and the input's sum would show beside rounding the levels.
_MOST_SHRINKINGS = 200


@dataclass(frozen=True)
class Ladder:
    """The levels of one layer."""

    unit: np.ndarray  # by channel, the float activation that one level stands for
    lowest: int
    highest: int


@dataclass(frozen=True)
class Widths:
    """The bits of the weights that spikes cross into one layer."""

    dense: int = 16
    depthwise: int = 16  # also those of shortcuts and pools


def quantise(
    stages: tuple[Stage, ...],
    coding: InputCoding,
    ladders: dict[str, Ladder],
    widths: dict[str, Widths],
    means: dict[str, np.ndarray],
    arithmetic: Arithmetic,
) -> tuple[Population, ...]:
    """The stages' biases allow for the input's offset. `means` are the channels' mean activations, where known."""
    units, made = {INPUT: INPUT_RANGE / coding.gain}, dict[str, Population]()
    for stage in stages:
        if isinstance(stage.activation, MaxPool):
            if arithmetic.chip:
                raise SpikewrightError(f"Loihi cannot run layer {stage.name!r}: it has no max pool. Use average pools")
            made[stage.name] = max_pool(stage, made[stage.projections[0].source])
        else:
            by_level = tuple(replace(p, kernel=p.kernel.scaled(inputs=units[p.source])) for p in stage.projections)
            mean_levels = {p.source: means[p.source] / units[p.source] for p in by_level if p.source in means}
            levels = {name: each.levels for name, each in made.items()}
            made[stage.name] = _population(
                replace(stage, projections=by_level),
                ladders.get(stage.name),
                widths[stage.name],
                levels,
                mean_levels,
                arithmetic,
            )
        units[stage.name] = made[stage.name].unit
    return tuple(made.values())


def _room(limit: np.ndarray | float, used: np.ndarray) -> np.ndarray:
    return limit / np.maximum(used, 1e-30)


def _largest_weight(projection: Projection, widths: Widths, arithmetic: Arithmetic) -> int:
    if projection.source == INPUT:
        return WEIGHT_LIMIT
    if arithmetic.chip:
        return loihi.LARGEST_WEIGHT
    return 2 ** ((widths.depthwise if projection.kernel.is_depthwise else widths.dense) - 1) - 1


def _population(
    stage: Stage,
    ladder: Ladder | None,
    widths: Widths,
    levels: dict[str, int],
    mean_levels: dict[str, np.ndarray],
    arithmetic: Arithmetic,
) -> Population:
    """The stage's weights are for one level of each source. Without a ladder it is the readout."""
    limit = arithmetic.potential_limit or LEVEL_SUM_LIMIT
    # A chip's bound counts one sign at a time, which about halves it.
    gain = _room(limit * (2 if arithmetic.chip else 0.95), peak_sum(stage.projections, stage.bias, levels))
    for projection in stage.projections:
        largest = np.abs(projection.kernel.weight).max(axis=(1, 2, 3))
        gain = np.minimum(gain, _room(_largest_weight(projection, widths, arithmetic), largest))
        if projection.source == INPUT and ladder and not arithmetic.chip:
            gain = np.minimum(gain, np.maximum(_room(_INPUT_WEIGHT_LIMIT, largest), _LEAST_THRESHOLD / ladder.unit))
    if ladder:
        gain = np.minimum(gain, limit // (ladder.highest - ladder.lowest + 2) / ladder.unit)

    for _ in range(_MOST_SHRINKINGS):
        population = _rounded(stage, ladder, gain, widths, mean_levels, arithmetic)
        if arithmetic.chip:
            reach = one_sided_sum(population, levels)
        else:
            reach = peak_sum(population.projections, population.bias, levels) + population.start
            reach = reach + (population.rungs + 1.0) * population.threshold if ladder else reach
        if reach.max() <= limit:
            return population
        gain = gain * np.where(reach > limit, 0.97 * limit / np.maximum(reach, limit), 1)
    raise SpikewrightError(f"the sums of layer {stage.name!r} do not fit its potentials")


def _rounded(
    stage: Stage,
    ladder: Ladder | None,
    gain: np.ndarray,
    widths: Widths,
    mean_levels: dict[str, np.ndarray],
    arithmetic: Arithmetic,
) -> Population:
    """With at most `gain` integers for one unit of float activation."""
    if ladder:
        wanted = gain * ladder.unit
        most = 2**LADDER_DIGITS // (ladder.highest - ladder.lowest + 1)
        power = 2 ** np.ceil(np.log2(np.maximum(wanted / most, 1)))
        threshold = loihi_thresholds(wanted) if arithmetic.chip else np.maximum(np.floor(wanted / power) * power, 1)
        gain = np.minimum(gain, threshold / ladder.unit)
    bias, projections = stage.bias * gain[:, None, None], []
    for projection in stage.projections:
        kernel, largest = projection.kernel.scaled(gain), _largest_weight(projection, widths, arithmetic)
        step = 1 if projection.source == INPUT else arithmetic.weight_step
        may_repeat = kernel.is_depthwise or step > 1
        weights = np.clip(
            whole_weights(kernel.weight / step) * step if may_repeat else np.rint(kernel.weight), -largest, largest
        )
        projections.append(with_weights(projection, weights.astype(np.int16)))
        if projection.source in mean_levels:  # Rounding the weights shifts the mean sum, and the bias shifts it back.
            lost = (kernel.weight - weights).sum(axis=(2, 3), keepdims=True)
            shift = replace(kernel, weight=lost).scaled(inputs=mean_levels[projection.source]).weight.sum(axis=1)
            bias = bias + shift
    bias = whole_bias(np.clip(bias, -POTENTIAL_LIMIT, POTENTIAL_LIMIT))
    if ladder is None:
        never = np.full(len(gain), NEVER, np.int32)
        return Population(stage.name, tuple(projections), bias, never, 0 * never, 1 / gain)
    whole = threshold.astype(np.int32)
    population = Population(stage.name, tuple(projections), bias, whole, whole // 2, threshold / gain)
    return replace(population, lowest_level=ladder.lowest, highest_level=ladder.highest)
