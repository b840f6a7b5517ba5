"""Threshold search: at few steps, clipping the largest activations buys finer steps for all the others."""

import numpy as np

from spikewright.conversion.rate.normalise import Normalisation, find_scales
from spikewright.conversion.stages import Stages
from spikewright.network.batches import as_float32, batches, evenly
from spikewright.network.float_network import INPUT
from spikewright.network.layers import Relu

_FACTORS = np.geomspace(0.3, 2, 15)
_VALUES_A_CHANNEL = 4096
# A neuron whose input comes late needs room to catch up, which rounding alone does not show. So the search is
# for half as many steps again, and each layer of depth adds to the scale this share of one step's.
_SLACK, _LAG_A_LAYER = 1.5, 0.2
_NEUTRAL_DEPTH, _ROOM_LIMITS = 8, (0.8, 1.4)


class ThresholdSearch:
    """Holds a sample of each channel's activations, so that any number of steps is quick to search for."""

    def __init__(self, stages: Stages, x: np.ndarray) -> None:
        self._starts = find_scales(stages, x, Normalisation("channel", 99.9))
        self._caps = {each.name: each.activation.cap for each in stages.stages if isinstance(each.activation, Relu)}
        self._depths = {INPUT: -1}
        for stage in stages.stages:
            self._depths[stage.name] = max(self._depths[p.source] for p in stage.projections) + (
                stage.name in self._caps
            )
        x, rng = evenly(x, _VALUES_A_CHANNEL), np.random.default_rng(0)
        parts: dict[str, list[np.ndarray]] = {name: [] for name in self._starts}
        for rows in batches(len(x), stages.largest_grid, "Searching thresholds"):
            for stage, y in stages.activations(as_float32(x[rows])):
                if stage.name in parts:
                    values = y.swapaxes(0, 1).reshape(y.shape[1], -1)
                    count = min(values.shape[1], _VALUES_A_CHANNEL * len(y) // len(x))
                    parts[stage.name].append(values[:, rng.choice(values.shape[1], count, replace=False)])
        self._values = {name: np.concatenate(each, axis=1) for name, each in parts.items()}

    def scales(self, timesteps: int) -> dict[str, np.ndarray]:
        """For each channel, the scale with the least squared error from clipping and rounding."""
        levels, scales = np.float32(round(_SLACK * timesteps)), {}
        for name, values in self._values.items():
            candidates = np.minimum(self._starts[name] * _FACTORS[:, None], self._caps[name] or np.inf)
            steps = (candidates / levels).astype(np.float32)[:, :, None]
            errors = np.array(
                [((np.minimum(np.rint(values / step), levels) * step - values) ** 2).sum(1) for step in steps]
            )
            best = candidates[errors.argmin(axis=0), np.arange(len(values))]
            # A channel seen in action only a few times will go higher than it was seen to.
            seen = np.count_nonzero(values, axis=1)
            room = np.clip(1 + _LAG_A_LAYER * (self._depths[name] - _NEUTRAL_DEPTH) / timesteps, *_ROOM_LIMITS)
            # A channel that reaches its cap must saturate exactly there.
            room = np.where(best >= (self._caps[name] or np.inf), 1, room)
            best = np.where(seen, best * room * (1 + 3 / (seen + 2)), self._starts[name])
            scales[name] = np.minimum(best, self._caps[name] or np.inf)
        return scales
