"""A converted network in narrower numbers: fewer bits a weight, or Loihi's formats."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network import loihi
from spikewright.network.circuit import (
    NEVER,
    POTENTIAL_LIMIT,
    WEIGHT_LIMIT,
    Circuit,
    Population,
    Projection,
    peak_current,
)
from spikewright.network.float_network import INPUT

_LOGIT_ROOM = 3  # times the largest logit seen
# A bias can then drive a neuron to fire at every step, and potentials have room for 16 thresholds.
_LARGEST_LOIHI_THRESHOLD = loihi.LARGEST_BIAS // loihi.WEIGHT_UNIT


def _by_channel(projections: list[Projection] | tuple[Projection, ...], channels: int) -> np.ndarray:
    """All weights into each channel, as rows."""
    return np.hstack([np.zeros((channels, 1)), *(p.kernel.weight.reshape(channels, -1) for p in projections)])


def _room(limit: float, used: np.ndarray) -> np.ndarray:
    return limit / np.maximum(used, 1e-9)


def _whole(weights: np.ndarray) -> np.ndarray:
    """An average pool repeats one weight over many taps. There the error is carried along, or it would add up."""
    taps = weights.reshape(*weights.shape[:2], -1)
    carried = np.diff(np.rint(taps.cumsum(axis=2)), prepend=0)
    return np.where(np.ptp(taps, axis=2, keepdims=True) == 0, carried, np.rint(taps)).reshape(weights.shape)


def _rescaled(
    population: Population, gain: np.ndarray, threshold: np.ndarray, rounded: Callable[[np.ndarray, str], np.ndarray]
) -> Population:
    """With every number times `gain`. `rounded(weights, source)` makes integers of the weights."""
    kernels = ((p, rounded(p.kernel.scaled(gain).weight, p.source).astype(np.int16)) for p in population.projections)
    is_readout = population.threshold.min() == NEVER
    return replace(
        population,
        projections=tuple(replace(p, kernel=replace(p.kernel, weight=weight)) for p, weight in kernels),
        bias=np.rint(np.clip(population.bias * gain[:, None, None], -NEVER, NEVER)).astype(np.int32),
        threshold=threshold.astype(np.int32),
        start=np.floor(population.start * gain).astype(np.int32),
        unit=population.unit / gain if is_readout else population.unit,
    )


def with_weight_bits(circuit: Circuit, bits: int) -> Circuit:
    """Each channel scaled so that its weights for spikes fit. Those for the input keep up to 16 bits."""
    limit, populations = 2 ** (bits - 1) - 1, []

    def rounded(weights: np.ndarray, source: str) -> np.ndarray:
        return np.rint(weights) if source == INPUT else np.clip(_whole(weights), -limit, limit)

    for population in circuit.populations:
        largest = np.abs(_by_channel(population.heard, population.grid[0])).max(axis=1)
        gain, threshold = np.minimum(_room(limit, largest), 1), population.threshold
        if population is not circuit.readout:
            threshold = np.maximum(np.floor(threshold * gain), 1)
            gain = threshold / population.threshold
        populations.append(_rescaled(population, gain, threshold, rounded))
    return replace(circuit, populations=tuple(populations))


def for_loihi(circuit: Circuit, largest_logits: Any) -> Circuit:
    """The readout is scaled to hold a few times the size of each logit for the whole run."""
    if circuit.neuron.signed:
        raise SpikewrightError("Loihi has no signed spikes: convert the network with the target loihi")
    populations = []
    for population in circuit.populations:
        if population.is_max_pool:
            raise SpikewrightError(f"Loihi cannot run layer {population.name!r}: it has no max pool. Use average pools")
        gain, threshold = _largest_loihi_gain(population), population.threshold
        if population is circuit.readout:
            # A rare class may go as high as any other; an output in other units will not.
            sizes = np.zeros(population.grid)
            sizes.flat[circuit.output_order] = largest_logits
            largest = np.minimum(8 * sizes.max(axis=(1, 2)), sizes.max())
            potentials = _LOGIT_ROOM * largest * circuit.timesteps / population.unit
            most = loihi.LARGEST_BIAS * circuit.timesteps if population.takes_input else np.inf
            gain = np.minimum(gain, _room(min(loihi.STATE_LIMIT, most), potentials))
        else:
            threshold = loihi.WEIGHT_UNIT * _shared_thresholds(gain * threshold / loihi.WEIGHT_UNIT)
            gain = threshold / population.threshold
        scaled = _rescaled(population, gain, threshold, _loihi_weights)
        populations.append(replace(scaled, bias=loihi.as_bias(scaled.bias)))
    neuron = replace(circuit.neuron, target="loihi")
    return replace(circuit, populations=tuple(populations), neuron=neuron, exit_margins=None)


def _loihi_weights(weights: np.ndarray, source: str) -> np.ndarray:
    step, limit = (1, WEIGHT_LIMIT) if source == INPUT else (loihi.WEIGHT_STEP, loihi.LARGEST_WEIGHT)
    return np.clip(_whole(weights / step) * step, -limit, limit)


def _largest_loihi_gain(population: Population) -> np.ndarray:
    channels, inputs = population.grid[0], [p for p in population.projections if p.source == INPUT]
    heard, analogue = _by_channel(population.heard, channels), np.abs(_by_channel(inputs, channels))
    one_sign = np.maximum(np.maximum(heard, 0).sum(axis=1), -np.minimum(heard, 0).sum(axis=1))
    # Rounding moves the sum of many weights by little, and a tenth is left for it.
    limits = (
        _room(loihi.LARGEST_WEIGHT, np.abs(heard).max(axis=1)),
        _room(0.9 * loihi.CURRENT_LIMIT, one_sign),
        _room(WEIGHT_LIMIT, analogue.max(axis=1)),
        _room(POTENTIAL_LIMIT / 4, peak_current(population.projections, population.bias)),
        _room(loihi.LARGEST_BIAS, np.abs(population.bias, dtype=float).max(axis=(1, 2))),
    )
    return np.min(limits, axis=0)


def _shared_thresholds(wanted: np.ndarray) -> np.ndarray:
    """At most `wanted`, from the few values that a core can hold. The soft reset subtracts them through a synapse,
    so they are 8-bit mantissas with one exponent."""
    wanted = np.clip(wanted, 1, min(_LARGEST_LOIHI_THRESHOLD, max(wanted.min(), 1) * 32))
    step = 2.0 ** max(np.ceil(np.log2(wanted.max() / loihi.LARGEST_MANTISSA)), 0)
    rungs = np.quantile(wanted, np.arange(loihi.MOST_THRESHOLDS) / loihi.MOST_THRESHOLDS, method="lower")
    return np.floor(rungs[np.searchsorted(rungs, wanted, "right") - 1] / step) * step
