"""Calibration, layer by layer: make each channel's mean firing rate stand for its mean float activation."""

from dataclasses import replace
from math import prod

import numpy as np

from spikewright.conversion.stages import Stages
from spikewright.engine.rate.compiled import CompiledRates
from spikewright.network.batches import as_float32, evenly, spans
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode
from spikewright.network.kernel import Kernel
from spikewright.network.neurons import IntegrateAndFire
from spikewright.network.populations import NEVER, InputCoding, Population, Projection

_MOST_SAMPLES = 1024
_MOST_NEURONS = 1 << 23  # over all samples
_PRIOR_RATE = 1.0  # added to both sums of rates, so that a channel that rarely fires is barely changed
_LEAST_RESPONSIVE = 0.1


class Calibrator:
    """Runs the layers converted so far, and corrects the last by one of three means.

    "gain" changes what its spikes stand for, and so the next layers' weights. "bias" changes its constant
    current, and "potential" where its potentials start.
    """

    def __init__(self, stages: Stages, coding: InputCoding, x: np.ndarray, correction: str) -> None:
        neurons = sum(prod(stage.grid) for stage in stages.stages)
        count = int(np.clip(_MOST_NEURONS // neurons, 2, _MOST_SAMPLES))
        self._x, self._coding, self._correction = as_float32(evenly(x, count)), coding, correction
        self._sums: dict[str, np.ndarray] = {}  # of the activations, and of how many are above zero
        for rows in spans(len(self._x), max(1, count // 8)):
            for stage, y in stages.activations(self._x[rows]):
                sums = np.stack([y.sum(axis=(0, 2, 3), dtype=float), np.count_nonzero(y, axis=(0, 2, 3))])
                self._sums[stage.name] = self._sums.get(stage.name, 0) + sums

    def __call__(self, populations: list[Population], neuron: IntegrateAndFire, timesteps: int) -> Population:
        last = populations[-1]
        if all(projection.is_analogue for projection in last.projections):
            return last  # A constant current is rounded without bias already.
        zero = np.zeros(1, np.int32)
        tap = Projection(last.name, Kernel(np.zeros((1, last.grid[0], 1, 1), np.int16), (1, 1)))
        readout = Population("", (tap,), zero[:, None, None], zero + NEVER, zero, np.ones(1))
        engine = CompiledRates(Circuit(self._coding, (*populations, readout), zero, neuron, RateCode(timesteps)))
        rates = engine.values_sent(self._x, [last.name])[last.name]
        found, wanted, active = (
            rates.sum(axis=(0, 2, 3)),
            self._sums[last.name][0] / last.unit,
            self._sums[last.name][1],
        )
        if self._correction == "gain":
            return replace(last, unit=last.unit * np.clip((wanted + _PRIOR_RATE) / (found + _PRIOR_RATE), 0.5, 2))
        # Only neurons that are active respond to more current.
        missing = (wanted - found) / np.maximum(active, _LEAST_RESPONSIVE * rates[:, 0].size)
        current = np.clip(missing, -2 / timesteps, 2 / timesteps) * last.threshold
        if self._correction == "bias":
            return replace(last, bias=last.bias + np.rint(current).astype(np.int32)[:, None, None])
        return replace(last, start=last.start + np.rint(current * timesteps).astype(np.int32))
