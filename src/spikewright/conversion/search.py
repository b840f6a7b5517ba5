"""Trying conversions on held-out calibration data until one keeps the float network."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from spikewright.conversion.calibrate import Calibrator
from spikewright.conversion.fidelity import MANY_STEPS, Fidelity, measure_fidelity
from spikewright.conversion.finishing import Finish
from spikewright.conversion.lowering import Stages
from spikewright.conversion.normalise import Normalisation, find_scales, normalisations_to_try
from spikewright.conversion.quantise import HEADROOM_STEPS, code_input, quantise
from spikewright.conversion.thresholds import ThresholdSearch
from spikewright.engine.result import margins_of
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.circuit import Circuit, Neuron
from spikewright.runtime.progress import progress

_HORIZONS = (4, 8, 16, 32, 64, 128, HEADROOM_STEPS)
_HELD_OUT_SHARE = 1 / 3
_MOST_HELD_OUT = 4096


@dataclass(frozen=True)
class Trial:
    circuit: Circuit
    method: dict[str, Any]
    fidelity: Fidelity

    def rank(self, timesteps: int | None) -> tuple[float, float]:
        """Lower is better: the steps needed or, if no number is enough, the error that remains."""
        steps = self.fidelity.fewest_steps()
        return (np.inf, self.fidelity.logit_error[-1]) if steps is None else (timesteps or steps, 0.0)


class Search:
    """Thresholds are searched unless `per` or `percentile` sets them. `correction` is of the calibration."""

    def __init__(
        self,
        stages: Stages,
        x: np.ndarray,
        per: str | None,
        percentile: float | None,
        correction: str | None,
        finish: Finish,
    ):
        self._finish = finish
        self._stages, self._coding, self._correction = stages, code_input(stages, x), correction
        self._is_searched = per is None and percentile is None
        self._normalisations = normalisations_to_try(per, percentile)
        # A few samples must serve both to fit and to check.
        held = min(int(len(x) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
        order = np.random.RandomState(0).permutation(len(x))
        self.fitted, self.held_out = (x, x) if held < 4 else (x[np.sort(order[held:])], x[np.sort(order[:held])])
        self._scales: Callable[[Normalisation], dict[str, np.ndarray]] = cache(
            partial(find_scales, stages, self.fitted)
        )
        self._expected = stages.network.run(self.held_out)
        more = stages.network.run(self.fitted[:: -(-len(self.fitted) // _MOST_HELD_OUT)])
        self._leads = margins_of(np.concatenate([self._expected, more]).reshape(len(self._expected) + len(more), -1))

    @cached_property
    def _thresholds(self) -> ThresholdSearch:
        return ThresholdSearch(self._stages, self.fitted)

    @cached_property
    def _calibrator(self) -> Calibrator | None:
        return Calibrator(self._stages, self._coding, self.fitted, self._correction) if self._correction else None

    def _methods(self, steps: int) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any]]]:
        if self._is_searched:
            yield self._thresholds.scales(steps), {"per": "channel", "percentile": None}
        for normalisation in self._normalisations[self._is_searched : None if steps >= MANY_STEPS else 1]:
            yield self._scales(normalisation), asdict(normalisation)

    def _trial(self, scales: dict[str, np.ndarray], method: dict[str, Any], neuron: Neuron, steps: int) -> Trial:
        circuit = quantise(self._stages, self._coding, scales, neuron, steps, self._calibrator)
        return self.judged(circuit, method | {"calibrate": self._correction})

    def judged(self, circuit: Circuit, method: dict[str, Any]) -> Trial:
        circuit = self._finish.narrowed(circuit, np.abs(self._expected).max(axis=0))
        snn = SpikingNetwork(circuit, self._stages.network)
        return Trial(circuit, method, measure_fidelity(snn, self.held_out, self._expected, self._leads))

    def best(self, neurons: list[Neuron], timesteps: int | None, fewest: int) -> Trial:
        """`neurons` go from the one preferred in a tie to the one most likely to do, which is tried first."""
        trials = []
        horizons = [steps for steps in _HORIZONS if steps >= fewest] if timesteps is None else [timesteps]
        for steps in progress(horizons, "Trying numbers of steps"):
            for scales, method in self._methods(steps):
                trials.append(self._trial(scales, method, neurons[-1], steps))
                if timesteps or trials[-1].fidelity.fewest_steps():
                    trials[-1:-1] = [self._trial(scales, method, neuron, steps) for neuron in neurons[:-1]]
                if any(trial.fidelity.fewest_steps() for trial in trials):
                    return min(trials, key=lambda trial: trial.rank(timesteps))
        return min(trials, key=lambda trial: trial.rank(timesteps))
