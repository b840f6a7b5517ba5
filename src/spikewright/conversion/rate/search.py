"""Trying rate-coded conversions on held-out samples until one keeps the float network."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from spikewright.conversion.fidelity import BROKEN_ERROR, Converted, Fidelity, measure_fidelity
from spikewright.conversion.input_coding import code_inputs
from spikewright.conversion.options import Options
from spikewright.conversion.rate.calibrate import Calibrator
from spikewright.conversion.rate.narrowing import narrowed
from spikewright.conversion.rate.normalise import Normalisation, find_scales, normalisations_to_try
from spikewright.conversion.rate.quantise import HEADROOM_STEPS, quantise, started_at_zero
from spikewright.conversion.rate.thresholds import ThresholdSearch
from spikewright.conversion.samples import Calibration
from spikewright.conversion.stages import Stages
from spikewright.errors import warn
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import INPUT
from spikewright.network.neurons import IntegrateAndFire
from spikewright.runtime.progress import progress

_MOST_ACCURACY_LOSS = 0.002
_MOST_CHANGES = 0.01
"""Of a sure classifier's labels, below _MANY_STEPS. Near-ties cost nothing on average, but more of them than this can
move the accuracy on a thousand samples by half a point."""
_MOST_LOGIT_ERROR = 0.1
_MOST_OUTPUT_ERROR = 0.05  # where the outputs are the answer, and no class is picked from them
_MANY_STEPS = 64
"""From here on rounding matters little. What error remains is mostly clipping, which more steps do not mend, so
a classifier that is sure of its answers, and keeps them, is allowed twice as much."""
_HORIZONS = (4, 8, 16, 32, 64, 128, HEADROOM_STEPS)


def fewest_steps(fidelity: Fidelity) -> int | None:
    """The fewest steps from which on all limits hold."""
    if fidelity.has_classes:
        is_lenient = fidelity.is_sure_classifier & (np.arange(len(fidelity.error)) + 1 >= _MANY_STEPS)
        kept = (fidelity.accuracy_loss <= _MOST_ACCURACY_LOSS) & (
            fidelity.error <= _MOST_LOGIT_ERROR * (1 + is_lenient)
        )
        if fidelity.is_sure_classifier:
            kept &= is_lenient | (fidelity.changes <= _MOST_CHANGES)
        elif fidelity.task is None and fidelity.has_one_output:  # It is then more likely a value than a class.
            kept &= fidelity.output_error <= _MOST_OUTPUT_ERROR
    else:
        kept = fidelity.error <= _MOST_OUTPUT_ERROR
    return int(np.flatnonzero(np.r_[True, ~kept])[-1]) + 1 if kept[-1] else None


def convert_to_rates(stages: Stages, calibration: Calibration, options: Options) -> Converted:
    fewest, timesteps = 1 if calibration.can_judge else _MANY_STEPS, options.timesteps
    best = _Search(stages, calibration, options).best(fewest)
    errors, enough = best.fidelity.error, fewest_steps(best.fidelity)
    settled = int(np.argmax(errors <= 1.1 * errors.min())) + 1
    steps = timesteps or max(enough or settled, fewest)
    if timesteps is None and not calibration.can_judge:
        warn(f"the calibration data is too little, or too much alike, to choose the steps by; using {steps}")
    if timesteps:
        is_rough = errors[steps - 1] > BROKEN_ERROR
    else:
        is_rough = not enough and (best.fidelity.is_sure_classifier or errors[steps - 1] > _MOST_LOGIT_ERROR)
    return replace(best, circuit=best.circuit.with_timesteps(steps), is_rough=is_rough)


def judged(circuit: Circuit, calibration: Calibration, options: Options, method: dict[str, Any]) -> Converted:
    """In the numbers that the options ask for."""
    circuit = started_at_zero(circuit) if options.starts_at_zero else circuit
    circuit = narrowed(circuit, options.target, options.weight_bits, np.abs(calibration.expected).max(axis=0))
    return Converted(circuit, measure_fidelity(circuit, calibration), method)


class _Search:
    """Thresholds are searched unless `normalise` or `percentile` sets them."""

    def __init__(self, stages: Stages, calibration: Calibration, options: Options) -> None:
        self._stages, self._calibration, self._options = stages, calibration, options
        self._coding = code_inputs(stages, calibration.samples)[INPUT]
        self._is_searched = options.normalise is None and options.percentile is None
        correction = options.calibrate or ("gain" if self._is_searched else "none")
        self._correction = None if correction == "none" else correction
        self._normalisations = normalisations_to_try(options.normalise, options.percentile)
        self._scales: Callable[[Normalisation], dict[str, np.ndarray]] = cache(
            partial(find_scales, stages, calibration.fitted)
        )

    @cached_property
    def _thresholds(self) -> ThresholdSearch:
        return ThresholdSearch(self._stages, self._calibration.fitted)

    @cached_property
    def _calibrator(self) -> Calibrator | None:
        x, correction = self._calibration.fitted, self._correction
        return Calibrator(self._stages, self._coding, x, correction) if correction else None

    def _methods(self, steps: int) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any]]]:
        if self._is_searched:
            yield self._thresholds.scales(steps), {"per": "channel", "percentile": None}
        for normalisation in self._normalisations[self._is_searched : None if steps >= _MANY_STEPS else 1]:
            yield self._scales(normalisation), asdict(normalisation)

    def _trial(
        self, scales: dict[str, np.ndarray], method: dict[str, Any], neuron: IntegrateAndFire, steps: int
    ) -> Converted:
        circuit = quantise(self._stages, self._coding, scales, neuron, steps, self._calibrator)
        return judged(circuit, self._calibration, self._options, method | {"calibrate": self._correction})

    def _rank(self, trial: Converted) -> tuple[float, float]:
        """Lower is better: the steps needed or, if no number is enough, the error that remains."""
        steps = fewest_steps(trial.fidelity)
        return (np.inf, trial.fidelity.error[-1]) if steps is None else (self._options.timesteps or steps, 0.0)

    def best(self, fewest: int) -> Converted:
        """The neuron most likely to do is tried first."""
        trials, timesteps, neurons = [], self._options.timesteps, self._options.rate_neurons
        horizons = [steps for steps in _HORIZONS if steps >= fewest] if timesteps is None else [timesteps]
        for steps in progress(horizons, "Trying numbers of steps"):
            for scales, method in self._methods(steps):
                trials.append(self._trial(scales, method, neurons[-1], steps))
                if timesteps or fewest_steps(trials[-1].fidelity):
                    trials[-1:-1] = [self._trial(scales, method, neuron, steps) for neuron in neurons[:-1]]
                if any(fewest_steps(trial.fidelity) for trial in trials):
                    return min(trials, key=self._rank)
        return min(trials, key=self._rank)
