"""What the parts of a circuit must satisfy.

The compiled engines trust these shapes and bounds, so a stored file is held to them.
"""

from math import prod

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.arithmetic import EXACT, Arithmetic
from spikewright.network.codes import Code, RateCode, TemporalCode
from spikewright.network.kernel import Grid, Kernel
from spikewright.network.populations import (
    LADDER_REACH,
    LEVEL_SUM_LIMIT,
    POTENTIAL_LIMIT,
    THRESHOLD_DIGITS,
    InputCoding,
    Population,
    Projection,
    is_input,
    peak_sum,
    threshold_parts,
)


def require(holds: bool | np.bool, fault: str) -> None:
    if not holds:
        raise SpikewrightError(f"the spiking network has {fault}")


def indexes(order: np.ndarray, size: int) -> bool:
    return order.dtype.kind == "i" and order.size > 0 and order.min() >= 0 and order.max() < size


def check_input(coding: InputCoding, shape: tuple[int, ...]) -> None:
    require(coding.order.ndim == 3 and coding.shape == shape, "an input that is no grid")
    require(indexes(coding.order, prod(coding.shape)), "an input order out of range")
    scale = np.stack([coding.offset, coding.gain])
    require(scale.shape == (2, len(coding.order)) and np.isfinite(scale).all(), "a bad input scale")


def check_numbers(population: Population, named: dict[str, Population], code: Code, arithmetic: Arithmetic) -> None:
    """`named` holds the populations that it hears."""
    if isinstance(code, RateCode):
        fits = _check_rates(population, code, arithmetic)
    else:
        fits = _check_levels(population, named, code, arithmetic)
    fits &= arithmetic == EXACT or not population.is_max_pool
    if arithmetic.weight_step > 1:
        fits &= not any((p.kernel.weight % arithmetic.weight_step).any() for p in population.spike_inputs)
    require(fits, f"numbers that {str(arithmetic.chip).title()} cannot hold in layer {population.name!r}")


def _check_rates(population: Population, code: RateCode, arithmetic: Arithmetic) -> bool:
    """Returns whether its numbers suit the arithmetic."""
    where, limit = f"in layer {population.name!r}", arithmetic.limit_for(population.is_readout)
    peak, start = peak_sum(population.projections, population.bias), np.abs(population.start, dtype=float)
    require((population.lowest_level, population.highest_level) == (0, 1), f"bad levels {where}")
    reach = start + code.timesteps * peak if limit is None else limit + peak
    require(reach.max() <= POTENTIAL_LIMIT, f"potentials that could overflow in {code.timesteps} steps {where}")
    bias_format = arithmetic.bias_format
    has_its_format = bias_format is None or np.array_equal(bias_format.nearest(population.bias), population.bias)
    return has_its_format and (limit is None or start.max() <= limit)


def _check_levels(
    population: Population, named: dict[str, Population], code: TemporalCode, arithmetic: Arithmetic
) -> bool:
    """Returns whether its numbers suit the arithmetic."""
    where, lowest, highest = f"in layer {population.name!r}", population.lowest_level, population.highest_level
    levels = {p.source: named[p.source].levels for p in population.spike_inputs}
    require(lowest <= 0 < highest and population.levels <= code.most_levels, f"bad levels {where}")
    require(not (lowest and population.is_readout), f"bad levels {where}")
    require(level_reach(population, levels).max() <= LEVEL_SUM_LIMIT, f"potentials that could overflow {where}")
    mantissa = 0 if population.is_readout else int(threshold_parts(population.threshold)[0].max())
    require((population.rungs + 1) * mantissa <= 2**THRESHOLD_DIGITS, f"too fine a threshold {where}")
    if population.is_max_pool:
        sources = [named[p.source] for p in population.projections]
        require(
            all((each.lowest_level, each.levels) == (0, highest) for each in [*sources, population]),
            f"a bad max pool {where}",
        )
    # Temporal codes are not simulated with saturation, so a chip's limit must be out of reach.
    limit = arithmetic.limit_for(population.is_readout)
    return limit is None or bool(max(one_sided_sum(population, levels).max(), _span(population).max()) <= limit)


def _span(population: Population) -> np.ndarray:
    return (population.rungs + 1.0) * population.threshold * (not population.is_readout)


def level_reach(population: Population, levels: dict[str, int]) -> np.ndarray:
    """For each channel, a bound on how far its sums and potentials get from their lowest rung."""
    reach = peak_sum(population.projections, population.bias, levels)
    if population.is_product:
        reach = reach + prod(levels[p.source] for p in population.projections)
    after = np.abs(population.start, dtype=float) + _span(population)
    if ladder := population.ladder:
        return np.maximum(reach, after + np.abs(ladder.potentials, dtype=float).max())
    return reach + after


def one_sided_sum(population: Population, levels: dict[str, int]) -> np.ndarray:
    """As `peak_sum` with the starting potential, but tighter for sources that send no negative spikes."""
    analogue = peak_sum(population.analogue_inputs, population.bias) + np.abs(population.start, dtype=float)
    up, down = (
        sum(
            np.maximum(sign * p.kernel.weight, 0).sum(axis=(1, 2, 3)) * levels[p.source]
            for p in population.spike_inputs
        )
        for sign in (1.0, -1.0)
    )
    return analogue + np.maximum(up, down)


def check_kernel(kernel: Kernel, grid: Grid, source: Grid, where: str) -> None:
    require(kernel.weight.ndim == 4, f"bad weights {where}")
    require(min(*kernel.stride, *kernel.dilation, kernel.groups, *grid) > 0, f"a bad kernel {where}")
    channels_fit = kernel.weight.shape[1] * kernel.groups == source[0]
    require(channels_fit and kernel.grid == grid and grid[0] % kernel.groups == 0, f"bad shapes {where}")


def _check_projection(projection: Projection, grid: Grid, sources: dict[str, Grid], where: str) -> None:
    require(projection.source in sources, f"an unknown source {where}")
    require(projection.kernel.weight.dtype == np.int16, f"bad weights {where}")
    check_kernel(projection.kernel, grid, sources[projection.source], where)
    if resampling := projection.resampling:
        for taps, length in zip((resampling.rows, resampling.columns), sources[projection.source][1:], strict=True):
            is_whole = taps.weights.dtype == np.int32 and taps.weights.shape == taps.sources.shape
            is_sound = is_whole and taps.sources.ndim == 2 and indexes(taps.sources, length)
            require(is_sound and not projection.is_analogue, f"a bad resampling {where}")


def check_shapes(population: Population, sources: dict[str, Grid]) -> None:
    where, grid, projections = f"in layer {population.name!r}", population.grid, population.projections
    require(population.name not in sources and not is_input(population.name), f"a name used twice {where}")
    for projection in projections:
        _check_projection(projection, grid, sources, where)
    scaling = [population.ladder.shift, population.ladder.multiplier] if population.ladder else []
    by_channel = (population.threshold, population.start, population.unit, *scaling)
    require(all(array.shape == grid[:1] for array in by_channel), f"bad shapes {where}")
    require(population.bias.shape in (grid, (grid[0], 1, 1)), f"a bad bias {where}")
    integers = (population.threshold, population.start, population.bias, *scaling)
    require(all(array.dtype == np.int32 for array in integers), f"numbers that are not int32 {where}")
    is_positive = population.threshold.min() > 0
    require(is_positive and np.isfinite(population.unit).all(), f"a bad scale {where}")
    if ladder := population.ladder:
        is_row = ladder.potentials.ndim == 1 and 0 < len(ladder.potentials) <= 2**16
        is_scaled = indexes(ladder.shift, 31) and indexes(ladder.multiplier, LADDER_REACH)
        is_placed = 1 <= ladder.digits <= 11 and abs(ladder.first) < 2**16
        require(is_row and is_scaled and is_placed and ladder.potentials.dtype == np.int32, f"a bad ladder {where}")
    passes_spikes = all(
        p.kernel.is_depthwise
        and p.kernel.weight.shape[2:] == (1, 1)
        and (p.kernel.weight == 1).all()
        and not p.is_analogue
        for p in projections
    )
    if population.is_max_pool:
        fires_on_each = (population.threshold == 1).all() and not population.start.any() and not population.bias.any()
        require(passes_spikes and fires_on_each and population.is_plain, f"a bad max pool {where}")
    if population.is_gathered or any(p.interpolates for p in projections):
        in_place = all(
            (p.kernel.stride, p.kernel.padding) == ((1, 1), (0, 0)) and p.seen_grid(sources[p.source]) == grid
            for p in projections
        )
        is_whole = len(projections) == 1 + population.is_product and not (
            population.is_product and any(p.interpolates for p in projections)
        )
        require(passes_spikes and in_place and is_whole, f"a bad gate or interpolation {where}")
