"""Making integers of weights and thresholds, in the ways that every code shares."""

from dataclasses import replace

import numpy as np

from spikewright.conversion.stages import Stage
from spikewright.network import loihi
from spikewright.network.populations import Population, Projection

# A bias can then drive a neuron to fire at every step, and potentials have room for 16 thresholds.
_LARGEST_LOIHI_THRESHOLD = loihi.BIAS.largest // loihi.WEIGHT_UNIT


def with_weights(projection: Projection, weights: np.ndarray) -> Projection:
    return replace(projection, kernel=replace(projection.kernel, weight=weights))


def whole_weights(weights: np.ndarray) -> np.ndarray:
    """An average pool repeats one weight over many taps. There the error is carried along, or it would add up."""
    taps = weights.reshape(*weights.shape[:2], -1)
    carried = np.diff(np.rint(taps.cumsum(axis=2)), prepend=0)
    return np.where(np.ptp(taps, axis=2, keepdims=True) == 0, carried, np.rint(taps)).reshape(weights.shape)


def whole_bias(bias: np.ndarray) -> np.ndarray:
    """As (channels, 1, 1) where each channel has only one."""
    whole = np.rint(bias).astype(np.int32)
    return whole[:, :1, :1] if (whole == whole[:, :1, :1]).all() else whole


def max_pool(stage: Stage, source: Population) -> Population:
    """It passes on its source's spikes, which keep their meaning."""
    zeros = np.zeros(len(source.unit), np.int32)
    projections = tuple(with_weights(p, p.kernel.weight.astype(np.int16)) for p in stage.projections)
    pool = Population(stage.name, projections, zeros[:, None, None], zeros + 1, zeros, source.unit, is_max_pool=True)
    return replace(pool, highest_level=source.highest_level)


def loihi_thresholds(wanted: np.ndarray) -> np.ndarray:
    """At most `wanted`, from the few values that a core can hold. They act through a synapse (the soft reset's, or
    a first-spike neuron's ramp), so they are 8-bit mantissas with one exponent."""
    wanted = wanted / loihi.WEIGHT_UNIT
    wanted = np.clip(wanted, 1, min(_LARGEST_LOIHI_THRESHOLD, max(wanted.min(), 1) * 32))
    step = 2.0 ** max(np.ceil(np.log2(wanted.max() / loihi.LARGEST_MANTISSA)), 0)
    rungs = np.quantile(wanted, np.arange(loihi.MOST_THRESHOLDS) / loihi.MOST_THRESHOLDS, method="lower")
    return np.floor(rungs[np.searchsorted(rungs, wanted, "right") - 1] / step) * step * loihi.WEIGHT_UNIT
