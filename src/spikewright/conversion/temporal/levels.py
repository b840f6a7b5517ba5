"""Sharing an error budget among the layers, so that the network takes the least energy."""

from dataclasses import dataclass
from math import prod

import numpy as np

from spikewright.conversion.stages import Stages
from spikewright.conversion.temporal.ranges import Profile
from spikewright.engine.temporal import winograd
from spikewright.network.batches import evenly
from spikewright.network.codes import RadixCode, TemporalCode
from spikewright.network.layers import MaxPool

# A third of a binary digit apart. The most leave room for eight times their range in 16 bits.
_CANDIDATES = np.unique(np.rint(2 ** (np.arange(9, 37) / 3)).astype(int) - 1)
_COUNTED_VALUES = 96  # of each channel
_SHRINKAGE, _WIDEST_SHARE = 0.1, 2


@dataclass(frozen=True)
class Reach:
    """What one stage's spikes and steps cost, its max pools' included."""

    synapses: np.ndarray  # by channel, from all of its neurons
    neurons: float  # that are updated in each step of its window: its own, and its share of those that listen


def reaches(stages: Stages) -> dict[str, Reach]:
    grids, senders = {each.name: each.grid for each in stages.stages}, stages.senders
    synapses = {name: np.zeros(grid[0]) for name, grid in grids.items()}
    neurons = dict.fromkeys(grids, 0.0)
    for stage in stages.stages:
        neurons[senders[stage.name]] += prod(stage.grid)
        heard = [p for p in stage.projections if not p.is_analogue]
        for projection in heard:
            synapses[senders[projection.source]] += projection.fan_out(grids[projection.source]).sum(axis=(1, 2))
            neurons[senders[projection.source]] += prod(stage.grid) / (1 if stage.is_product else len(heard))
    own = (each.name for each in stages.stages if not isinstance(each.activation, MaxPool))
    return {name: Reach(synapses[name], neurons[name]) for name in own}


@dataclass(frozen=True)
class Allocation:
    code: TemporalCode
    headroom: int  # A layer can send this many times the levels that its calibrated range takes.
    levels: dict[str, np.ndarray]  # that each channel's range takes
    additions: float  # a sample: synaptic operations and neuron updates


def _channel_shares(profile: Profile, sensitivity: np.ndarray, reach: Reach) -> np.ndarray:
    """Each channel's levels as a share of its layer's. Twice the levels cost a fixed part of a spike more, so the
    error is least where each channel's share of it follows its share of the synaptic operations."""
    worth = sensitivity * profile.ranges(63) ** 2
    cost = reach.synapses * np.maximum((profile.values != 0).mean(axis=0), 1 / len(profile.values))
    if not (worth.any() and cost.any()):
        return np.ones(len(worth))
    # Both are estimated from few samples, so they are drawn toward the layer's.
    ratios = (worth / worth.mean() + _SHRINKAGE) / (cost / cost.mean() + _SHRINKAGE)
    return np.clip(np.sqrt(ratios) / _WIDEST_SHARE, 1 / _WIDEST_SHARE**2, 1)


class Tradeoff:
    """For one code, each stage's additions and each stage's share of the error, at each number of levels."""

    def __init__(
        self,
        code: TemporalCode,
        most_levels: int,
        profiles: dict[str, Profile],
        sensitivities: dict[str, np.ndarray],
        crowding: dict[str, float],
        reach: dict[str, Reach],
    ) -> None:
        """`crowding` is as `weight_errors` gives it."""
        self._code, self._levels = code, dict[str, np.ndarray]()
        self._candidates = _CANDIDATES[: np.searchsorted(_CANDIDATES, most_levels, "right")]
        self._neurons = np.array([reach[name].neurons for name in profiles])
        self._crowding = np.array([crowding[name] for name in profiles])
        self._synops, self._variances = np.zeros((2, len(profiles), len(self._candidates)))
        for row, (name, profile) in enumerate(profiles.items()):
            values, shares = np.abs(evenly(profile.values, _COUNTED_VALUES)), np.ones(profile.stage.grid[0])
            # A first spike costs the same at any level, so there every channel takes all that its window has.
            if isinstance(code, RadixCode):
                shares = _channel_shares(profile, sensitivities[name], reach[name])
            self._levels[name] = np.maximum(np.outer(self._candidates, shares), _CANDIDATES[0])
            for column, levels in enumerate(self._levels[name]):
                unit = profile.units(levels)
                sent = np.minimum(values / unit.astype(np.float32) + 0.5, levels.max()).astype(np.int16)
                self._synops[row, column] = code.spike_counts(sent).mean(axis=0) @ reach[name].synapses
                self._variances[row, column] = sensitivities[name] @ unit**2 / 12

    def cheapest(self, budget: float, headroom: int) -> Allocation | None:
        """The levels within that variance, or else the most exact. None if headroom is what puts it out of reach."""
        sent = self._candidates * headroom
        usable = sent <= self._code.most_levels
        windows = [len(self._code.worths(levels)) for levels in sent.tolist()]
        additions = (self._synops + np.outer(self._neurons, windows))[:, usable]
        variances = (self._variances + np.outer(self._crowding, sent**2.0))[:, usable]
        if headroom > 1 and variances.min(axis=1).sum() > budget:
            return None
        rows = np.arange(len(additions))

        def choice(price: float) -> np.ndarray:
            return (additions + price * variances / budget).argmin(axis=1)

        low, high = 1e-3, 1e21  # additions that the whole budget is worth
        while high > 1.001 * low:
            middle = (low * high) ** 0.5
            low, high = (middle, high) if variances[rows, choice(middle)].sum() > budget else (low, middle)
        columns = choice(high)
        levels = {name: each[column] for (name, each), column in zip(self._levels.items(), columns, strict=True)}
        return Allocation(self._code, headroom, levels, float(additions[rows, columns].sum()))


def weight_errors(
    stages: Stages, profiles: dict[str, Profile], sensitivities: dict[str, np.ndarray]
) -> tuple[dict[str, float], dict[str, float]]:
    """The variance that rounding weights adds, in two ways.

    By listener: if its dense weights have 8 bits. By sender, for a highest level of one and growing with its square:
    as more levels crowd the weights out of a listener's 32-bit sums.
    """
    narrowing, crowding = {}, dict.fromkeys(profiles, 0.0)
    for stage in stages.stages:
        largest, total, spreads = np.zeros(stage.grid[0]), np.zeros(stage.grid[0]), []
        has_weights = not (isinstance(stage.activation, MaxPool) or stage.is_gathered)
        for projection in stage.projections if has_weights else ():
            if not projection.is_analogue:
                sender, kernel = stages.senders[projection.source], projection.kernel
                ranges = profiles[sender].ranges(63)
                sizes = np.abs(kernel.scaled(inputs=ranges).weight)
                largest = largest if kernel.is_depthwise else np.maximum(largest, sizes.max(axis=(1, 2, 3)))
                total += sizes.sum(axis=(1, 2, 3))
                # Doubled, as neighbouring positions share their weights' errors.
                spread = 2 * (profiles[sender].values.var(axis=0) / ranges**2).mean() * kernel.weight[0].size / 12
                spreads.append((sender, spread, kernel.is_depthwise))
        dense = sum(spread for _, spread, is_depthwise in spreads if not is_depthwise)
        narrowing[stage.name] = dense * sensitivities[stage.name] @ (largest / 127) ** 2
        for sender, spread, _ in spreads:
            crowding[sender] += spread * sensitivities[stage.name] @ (total / winograd.SUM_LIMIT) ** 2
    return narrowing, crowding
