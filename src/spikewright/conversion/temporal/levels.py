"""Sharing an error budget among the layers, so that the network takes the least energy."""

from dataclasses import dataclass
from math import prod

import numpy as np

from spikewright.conversion.stages import Stages
from spikewright.conversion.temporal.ranges import Profile
from spikewright.network.codes import TemporalCode
from spikewright.network.float_network import INPUT
from spikewright.network.layers import MaxPool

# A third of a binary digit apart. The most leave room for eight times their range in 16 bits.
_CANDIDATES = np.unique(np.rint(2 ** (np.arange(9, 37) / 3)).astype(int) - 1)
_COUNTED_VALUES = 96  # of each channel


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
        heard = [p for p in stage.projections if p.source != INPUT]
        for projection in heard:
            synapses[senders[projection.source]] += projection.kernel.fan_out(grids[projection.source]).sum(axis=(1, 2))
            neurons[senders[projection.source]] += prod(stage.grid) / len(heard)
    own = (each.name for each in stages.stages if not isinstance(each.activation, MaxPool))
    return {name: Reach(synapses[name], neurons[name]) for name in own}


class Tradeoff:
    """For one code, each stage's additions and each stage's share of the error, at each number of levels."""

    def __init__(
        self,
        code: TemporalCode,
        most_levels: int,
        profiles: dict[str, Profile],
        sensitivities: dict[str, np.ndarray],
        reach: dict[str, Reach],
    ) -> None:
        self.code, self._names = code, list(profiles)
        self._candidates = _CANDIDATES[: np.searchsorted(_CANDIDATES, most_levels, "right")]
        self._neurons = np.array([reach[name].neurons for name in profiles])
        self._synops, self._variances = np.zeros((2, len(profiles), len(self._candidates)))
        for row, (name, profile) in enumerate(profiles.items()):
            values = np.abs(profile.values[:: -(-len(profile.values) // _COUNTED_VALUES)])
            for column, levels in enumerate(self._candidates.tolist()):
                unit = profile.ranges(levels) / levels
                sent = np.minimum(values / unit.astype(np.float32) + 0.5, levels).astype(np.int16)
                self._synops[row, column] = code.spike_counts(sent).mean(axis=0) @ reach[name].synapses
                self._variances[row, column] = sensitivities[name] @ unit**2 / 12

    def _additions(self, headroom: int) -> np.ndarray:
        windows = [len(self.code.worths(levels * headroom)) for levels in self._candidates.tolist()]
        return self._synops + np.outer(self._neurons, windows)

    def cheapest(self, budget: float, headroom: int) -> tuple[dict[str, int], float] | None:
        """Each stage's levels within that variance (or the finest there are), and the additions that they take.

        `headroom` times as many levels must fit the code; None if that leaves too few for the budget.
        """
        usable = self._candidates * headroom <= self.code.most_levels
        additions, variances = self._additions(headroom)[:, usable], self._variances[:, usable]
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
        levels = dict(zip(self._names, self._candidates[columns].tolist(), strict=True))
        return levels, float(additions[rows, columns].sum())
