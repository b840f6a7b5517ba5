"""Integer weights and thresholds for a temporal code, given each layer's levels."""

from dataclasses import dataclass, replace

import numpy as np

from spikewright.conversion.rounding import loihi_thresholds, max_pool, whole_bias, whole_weights, with_weights
from spikewright.conversion.stages import Stage
from spikewright.conversion.temporal.ladders import Curve, few_digits, ladder_of, whole_taps
from spikewright.engine.temporal import winograd
from spikewright.errors import SpikewrightError
from spikewright.network import loihi
from spikewright.network.arithmetic import Arithmetic
from spikewright.network.checks import level_reach, one_sided_sum
from spikewright.network.layers import MaxPool
from spikewright.network.populations import (
    INPUT_RANGE,
    LEVEL_SUM_LIMIT,
    NEVER,
    POTENTIAL_LIMIT,
    WEIGHT_LIMIT,
    InputCoding,
    Population,
    Projection,
    peak_sum,
)
from spikewright.network.resampling import Resampling

_INPUT_WEIGHT_LIMIT = INPUT_RANGE // 2 - 1  # As fine as the input itself; larger ones need wider sums, which is slower.
_LEAST_THRESHOLD = 16  # ... unless rounding the bias and the input's sum would show beside rounding the levels.
_MOST_SHRINKINGS = 200


@dataclass(frozen=True)
class Scale:
    """The levels of one layer."""

    unit: np.ndarray  # by channel, the float activation that one level stands for
    lowest: int
    highest: int
    curve: Curve | None = None  # for an activation that takes a ladder

    @property
    def rungs(self) -> int:
        return self.highest - self.lowest + 1


@dataclass(frozen=True)
class Widths:
    """The bits of the weights that spikes cross into one layer."""

    dense: int = 16
    depthwise: int = 16  # also those of shortcuts and pools


def quantise(
    stages: tuple[Stage, ...],
    codings: dict[str, InputCoding],
    scales: dict[str, Scale],
    widths: dict[str, Widths],
    means: dict[str, np.ndarray],
    arithmetic: Arithmetic,
) -> tuple[Population, ...]:
    """The stages' biases allow for the inputs' offsets. `means` are the channels' mean activations, where known."""
    units, made = {name: INPUT_RANGE / each.gain for name, each in codings.items()}, dict[str, Population]()
    for stage in stages:
        name, levels = stage.name, {name: each.levels for name, each in made.items()}
        if isinstance(stage.activation, MaxPool):
            if arithmetic.chip:
                raise SpikewrightError(f"Loihi cannot run layer {name!r}: it has no max pool. Use average pools")
            made[name] = max_pool(stage, made[stage.projections[0].source])
        elif stage.is_gathered:
            made[name] = _gathered(stage, scales[name], units)
        else:
            by_level = tuple(replace(p, kernel=p.kernel.scaled(inputs=units[p.source])) for p in stage.projections)
            mean_levels = {p.source: means[p.source] / units[p.source] for p in by_level if p.source in means}
            stage = replace(stage, projections=by_level)
            made[name] = _population(stage, scales.get(name), widths[name], levels, mean_levels, arithmetic)
        units[name] = made[name].unit
    return tuple(made.values())


def _sending(population: Population, scale: Scale, threshold: np.ndarray, unit: np.ndarray) -> Population:
    whole = threshold.astype(np.int32)
    population = replace(population, lowest_level=scale.lowest, highest_level=scale.highest)
    return replace(population, threshold=whole, start=whole // 2, unit=unit)


def _silent(stage: Stage, projections: list[Projection], bias: np.ndarray, unit: np.ndarray) -> Population:
    never = np.full(len(unit), NEVER, np.int32)
    return Population(stage.name, tuple(projections), bias, never, 0 * never, unit, is_product=stage.is_product)


def _gathered(stage: Stage, scale: Scale, units: dict[str, np.ndarray]) -> Population:
    """A product or an interpolation has no weights of its own to scale, so its threshold takes what is left."""
    projections, unit = [], np.ones(stage.grid[0])
    for projection in stage.projections:
        unit = unit * units[projection.source]
        if projection.resampling and projection.interpolates:
            (rows, down), (columns, across) = map(
                whole_taps, (projection.resampling.rows, projection.resampling.columns)
            )
            projection, unit = replace(projection, resampling=Resampling(rows, columns)), unit / (down * across)
        projections.append(with_weights(projection, np.ones(projection.kernel.weight.shape, np.int16)))
    most = LEVEL_SUM_LIMIT // 4 // scale.rungs
    threshold = few_digits(np.minimum(scale.unit / unit, most), scale.rungs, np.ceil)
    population = _silent(stage, projections, np.zeros((len(unit), 1, 1), np.int32), unit)
    return _sending(population, scale, threshold, threshold * unit)


def _room(limit: np.ndarray | float, used: np.ndarray) -> np.ndarray:
    return limit / np.maximum(used, 1e-30)


def _largest_weight(projection: Projection, widths: Widths, arithmetic: Arithmetic) -> int:
    if projection.is_analogue:
        return WEIGHT_LIMIT
    if arithmetic.chip:
        return loihi.LARGEST_WEIGHT
    return 2 ** ((widths.depthwise if projection.kernel.is_depthwise else widths.dense) - 1) - 1


def _population(
    stage: Stage,
    scale: Scale | None,
    widths: Widths,
    levels: dict[str, int],
    mean_levels: dict[str, np.ndarray],
    arithmetic: Arithmetic,
) -> Population:
    """The stage's weights are for one level of each source. Without a scale it is the readout."""
    limit = arithmetic.potential_limit or LEVEL_SUM_LIMIT
    # A chip's bound counts one sign at a time, which about halves it.
    gain = _room(limit * (2 if arithmetic.chip else 0.95), peak_sum(stage.projections, stage.bias, levels))
    for projection in stage.projections:
        largest = np.abs(projection.kernel.weight).max(axis=(1, 2, 3))
        gain = np.minimum(gain, _room(_largest_weight(projection, widths, arithmetic), largest))
        if winograd.has_its_shape(projection) and not arithmetic.chip:  # That quicker method takes a few spare bits.
            peak = peak_sum((projection,), 0 * stage.bias, levels)
            gain = np.minimum(
                gain, np.minimum(_room(WEIGHT_LIMIT // 9, largest), _room(0.95 * winograd.SUM_LIMIT, peak))
            )
        if projection.is_analogue and scale and not arithmetic.chip:
            gain = np.minimum(
                gain,
                np.maximum(
                    _room(_INPUT_WEIGHT_LIMIT, largest),
                    _LEAST_THRESHOLD / scale.unit,
                ),
            )
    if scale and not scale.curve:
        gain = np.minimum(gain, limit / ((scale.rungs + 1) * scale.unit))

    for _ in range(_MOST_SHRINKINGS):
        population = _rounded(stage, scale, gain, widths, mean_levels, arithmetic)
        reach = (one_sided_sum if arithmetic.chip else level_reach)(population, levels)
        if reach.max() <= limit:
            return population
        gain = gain * np.where(reach > limit, 0.97 * limit / np.maximum(reach, limit), 1)
    raise SpikewrightError(f"the sums of layer {stage.name!r} do not fit its potentials")


def _rounded(
    stage: Stage,
    scale: Scale | None,
    gain: np.ndarray,
    widths: Widths,
    mean_levels: dict[str, np.ndarray],
    arithmetic: Arithmetic,
) -> Population:
    """With at most `gain` integers for one unit of float activation."""
    if scale and scale.curve:
        ladder, gain, potential_unit = ladder_of(scale.curve, gain)
        threshold = few_digits(
            np.minimum(scale.unit / potential_unit, LEVEL_SUM_LIMIT // 4 // scale.rungs), scale.rungs, np.ceil
        )
        unit = threshold * potential_unit
    elif scale:
        wanted, ladder = gain * scale.unit, None
        threshold = loihi_thresholds(wanted) if arithmetic.chip else few_digits(wanted, scale.rungs, np.floor)
        gain = np.minimum(gain, threshold / scale.unit)
        unit = threshold / gain
    bias, projections = stage.bias * gain[:, None, None], []
    for projection in stage.projections:
        kernel, largest = projection.kernel.scaled(gain), _largest_weight(projection, widths, arithmetic)
        step = 1 if projection.is_analogue else arithmetic.weight_step
        may_repeat = kernel.is_depthwise or step > 1
        weights = np.clip(
            whole_weights(kernel.weight / step) * step if may_repeat else np.rint(kernel.weight), -largest, largest
        )
        projections.append(with_weights(projection, weights.astype(np.int16)))
        # Rounding the weights shifts the mean sum, and the bias shifts it back.
        if projection.source in mean_levels and not projection.resampling:
            lost = (kernel.weight - weights).sum(axis=(2, 3), keepdims=True)
            shift = replace(kernel, weight=lost).scaled(inputs=mean_levels[projection.source]).weight.sum(axis=1)
            bias = bias + shift
    population = _silent(stage, projections, whole_bias(np.clip(bias, -POTENTIAL_LIMIT, POTENTIAL_LIMIT)), 1 / gain)
    return _sending(replace(population, ladder=ladder), scale, threshold, unit) if scale else population
