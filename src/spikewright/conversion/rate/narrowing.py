"""A converted network in narrower numbers: fewer bits a weight, or Loihi's formats."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from spikewright.conversion.rounding import loihi_thresholds, whole_weights, with_weights
from spikewright.errors import SpikewrightError
from spikewright.network import loihi
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode
from spikewright.network.float_network import INPUT
from spikewright.network.populations import NEVER, POTENTIAL_LIMIT, WEIGHT_LIMIT, Population, Projection, peak_sum

_LOGIT_ROOM = 3  # times the largest logit seen
_LEAST_READOUT_SHARE = 0.75  # of the weights' range


def narrowed(circuit: Circuit, target: str | None, weight_bits: int | None, largest_logits: Any) -> Circuit:
    if target:
        return circuit if circuit.arithmetic.chip else for_loihi(circuit, largest_logits)
    return circuit if weight_bits is None or weight_bits == 16 else with_weight_bits(circuit, weight_bits)


def _by_channel(projections: list[Projection] | tuple[Projection, ...], channels: int) -> np.ndarray:
    """All weights into each channel, as rows."""
    return np.hstack([np.zeros((channels, 1)), *(p.kernel.weight.reshape(channels, -1) for p in projections)])


def _room(limit: float, used: np.ndarray) -> np.ndarray:
    return limit / np.maximum(used, 1e-9)


def _rescaled(
    population: Population, gain: np.ndarray, threshold: np.ndarray, rounded: Callable[[np.ndarray, str], np.ndarray]
) -> Population:
    """With every number times `gain`. `rounded(weights, source)` makes integers of the weights."""
    kernels = ((p, rounded(p.kernel.scaled(gain).weight, p.source).astype(np.int16)) for p in population.projections)
    is_readout = population.threshold.min() == NEVER
    return replace(
        population,
        projections=tuple(with_weights(p, weight) for p, weight in kernels),
        bias=np.rint(np.clip(population.bias * gain[:, None, None], -NEVER, NEVER)).astype(np.int32),
        threshold=threshold.astype(np.int32),
        start=np.floor(population.start * gain).astype(np.int32),
        unit=population.unit / gain if is_readout else population.unit,
    )


def with_weight_bits(circuit: Circuit, bits: int) -> Circuit:
    """Each channel scaled so that its weights for spikes fit. Those for the input keep up to 16 bits."""
    limit, populations = 2 ** (bits - 1) - 1, []

    def rounded(weights: np.ndarray, source: str) -> np.ndarray:
        return np.rint(weights) if source == INPUT else np.clip(whole_weights(weights), -limit, limit)

    for population in circuit.populations:
        largest = np.abs(_by_channel(population.spike_inputs, population.grid[0])).max(axis=1)
        gain, threshold = np.minimum(_room(limit, largest), 1), population.threshold
        if not population.is_readout:
            threshold = np.maximum(np.floor(threshold * gain), 1)
            gain = threshold / population.threshold
        populations.append(_rescaled(population, gain, threshold, rounded))
    return replace(circuit, populations=tuple(populations))


def for_loihi(circuit: Circuit, largest_logits: Any) -> Circuit:
    """The readout is scaled to hold a few times the size of each logit for the whole run. Where that would leave its
    weights too coarse, as many steps or large offsets do, the host drains it instead."""
    if circuit.has_signed_spikes:
        raise SpikewrightError("Loihi has no signed spikes: convert the network with the target loihi")
    populations, arithmetic = [], loihi.ARITHMETIC
    for population in circuit.populations:
        if population.is_max_pool:
            raise SpikewrightError(f"Loihi cannot run layer {population.name!r}: it has no max pool. Use average pools")
        gain, threshold = _largest_loihi_gain(population), population.threshold
        if population.is_readout:
            # A rare class may go as high as any other; an output in other units will not.
            sizes = np.zeros(population.grid)
            sizes.flat[circuit.output_order.ravel()] = np.ravel(largest_logits)
            largest = np.minimum(8 * sizes.max(axis=(1, 2)), sizes.max())
            current = _LOGIT_ROOM * largest / population.unit
            gain = np.minimum(gain, _room(loihi.BIAS.largest, current)) if population.analogue_inputs else gain
            undrained = np.minimum(gain, _room(loihi.STATE_LIMIT, current * circuit.timesteps))
            arithmetic = replace(arithmetic, drains_readout=bool((undrained < _LEAST_READOUT_SHARE * gain).any()))
            # The host adds up in 32 bits. Rounding adds at most half a step to each weight.
            rounding = loihi.WEIGHT_STEP / 2 * (1 + sum(p.kernel.weight[0].size for p in population.projections))
            room = max(POTENTIAL_LIMIT / circuit.timesteps - rounding, POTENTIAL_LIMIT / circuit.timesteps / 2.1)
            drained = np.minimum(gain, _room(room, peak_sum(population.projections, population.bias)))
            gain = drained if arithmetic.drains_readout else undrained
        else:
            threshold = loihi_thresholds(gain * threshold)
            gain = threshold / population.threshold
        scaled = _rescaled(population, gain, threshold, _loihi_weights)
        populations.append(replace(scaled, bias=loihi.BIAS.nearest(scaled.bias)))
    return replace(circuit, populations=tuple(populations), code=RateCode(circuit.timesteps), arithmetic=arithmetic)


def _loihi_weights(weights: np.ndarray, source: str) -> np.ndarray:
    step, limit = (1, WEIGHT_LIMIT) if source == INPUT else (loihi.WEIGHT_STEP, loihi.LARGEST_WEIGHT)
    return np.clip(whole_weights(weights / step) * step, -limit, limit)


def _largest_loihi_gain(population: Population) -> np.ndarray:
    channels, inputs = population.grid[0], population.analogue_inputs
    heard, analogue = _by_channel(population.spike_inputs, channels), np.abs(_by_channel(inputs, channels))
    one_sign = np.maximum(np.maximum(heard, 0).sum(axis=1), -np.minimum(heard, 0).sum(axis=1))
    # Rounding moves the sum of many weights by little, and a tenth is left for it.
    limits = (
        _room(loihi.LARGEST_WEIGHT, np.abs(heard).max(axis=1)),
        _room(0.9 * loihi.CURRENT_LIMIT, one_sign),
        _room(WEIGHT_LIMIT, analogue.max(axis=1)),
        _room(POTENTIAL_LIMIT / 4, peak_sum(population.projections, population.bias)),
        _room(loihi.BIAS.largest, np.abs(population.bias, dtype=float).max(axis=(1, 2))),
    )
    return np.min(limits, axis=0)
