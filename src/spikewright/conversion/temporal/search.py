"""Choosing a temporal code and each layer's levels: planned from the float network, and judged on held-out samples."""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from spikewright.conversion.fidelity import Converted, Fidelity, measure_fidelity
from spikewright.conversion.input_coding import code_inputs, without_input_offsets
from spikewright.conversion.options import Options
from spikewright.conversion.samples import Calibration
from spikewright.conversion.stages import Stages
from spikewright.conversion.temporal.ladders import Curve
from spikewright.conversion.temporal.levels import Allocation, Tradeoff, reaches, weight_errors
from spikewright.conversion.temporal.quantise import Scale, Widths, quantise
from spikewright.conversion.temporal.ranges import Profile, profile_stages
from spikewright.conversion.temporal.requantise import MOST_LOIHI_LEVELS
from spikewright.conversion.temporal.sensitivity import sensitivities
from spikewright.conversion.temporal.widths import dense_weights, narrow_layers
from spikewright.engine.temporal import winograd
from spikewright.errors import warn
from spikewright.evaluation.costs import ADD_PJ, MULTIPLY_PJ
from spikewright.evaluation.tasks import CLASSIFICATION
from spikewright.network import loihi
from spikewright.network.arithmetic import EXACT
from spikewright.network.batches import evenly
from spikewright.network.circuit import Circuit
from spikewright.network.codes import FirstSpikeCode, RadixCode, TemporalCode
from spikewright.network.layers import Activation
from spikewright.network.neurons import ListenThenFire
from spikewright.runtime.progress import progress

MOST_CHANGES = 0.01  # the expected share of a classifier's labels
MOST_LOGIT_ERROR = 0.1  # in any class
MOST_OUTPUT_ERROR = 0.02  # for every model but a known classifier
_NEAR_TIES = 0.15  # The closest answers show how many lie within any small distance of changing.
_ROUGH = 5  # times the limits
_MOST_TRIALS = 5
_HEADROOMS = (8, 4, 2, 1)
_HEADROOM_PRICE, _PRECISION_PRICE = 1.05, 1.04  # times the least energy
_NARROW_SHARE = 0.25  # of the error budget, for weights of 8 bits
# Multiplies, which bound the time that measuring takes.
_PROFILED_WORK, _WEIGHED_WORK = 3e11, 2e10


def convert_to_levels(stages: Stages, calibration: Calibration, options: Options) -> Converted:
    search, trials = _Search(stages, calibration, options), list[_Trial]()
    budget = search.first_budget
    for _ in progress(range(_MOST_TRIALS), "Trying levels"):
        trials.append(trial := search.trial(budget))
        is_stuck = len(trials) > 1 and trial.additions == trials[-2].additions
        if is_stuck or (trial.excess <= 1 and (trial.excess > 0.8 or len(trials) > 2 or not calibration.can_judge)):
            break
        budget *= np.clip((0.9 / max(trial.excess, 1e-3)) ** 2, 1 / 64, 4)
    # Where the limits are out of reach, finer levels are not worth much more energy.
    enough = max(1, 1.05 * min(trial.excess for trial in trials))
    best = min((trial for trial in trials if trial.excess <= enough), key=lambda trial: trial.additions)
    if best.excess <= 1 and (finer := search.nearly_free_budget(best)):
        best = min(best, search.trial(finer), key=lambda trial: trial.excess)
    if not calibration.can_judge:
        warn("the calibration data is too little, or too much alike, to choose the levels by; using many")
    fidelity = best.converted.fidelity
    is_rough = fidelity.error[0] > 2 * MOST_LOGIT_ERROR or (fidelity.task == CLASSIFICATION and best.excess > _ROUGH)
    return replace(best.converted, is_rough=is_rough)


@dataclass(frozen=True)
class _Trial:
    converted: Converted
    budget: float
    additions: float
    excess: float  # the error as a multiple of its limit


def _scale(profile: Profile, levels: np.ndarray, headroom: int) -> tuple[Scale, int]:
    """Given each channel's levels. Also returns the headroom that a ReLU's cap leaves."""
    units, highest = profile.units(levels), int(np.ceil(levels.max()))
    room = max(int(min(headroom, profile.cap / (units.max() * highest))), 1)
    if not isinstance(profile.stage.activation, Activation):
        return Scale(units, -highest * room * profile.stage.is_signed, highest * room), room
    (low, high), wider = profile.extent, max(headroom, 2)
    margin = (high - low) / 2 or 1
    digits = min(max(highest.bit_length() - 1, 7), 10)
    curve = Curve(profile.stage.activated, wider * low - margin, wider * high + margin, digits)
    values = np.append(curve.function(np.linspace(curve.lowest, curve.highest, 4096)), profile.values)
    ends = np.clip(1.01 * np.array([values.min(), values.max()]) / units.min(), -highest * room, highest * room)
    return Scale(units, min(int(np.floor(ends[0])), 0), max(int(np.ceil(ends[1])), 1), curve), room


class _Search:
    def __init__(self, stages: Stages, calibration: Calibration, options: Options) -> None:
        self._calibration, self._options = calibration, options
        self._codings, self._arithmetic = (
            code_inputs(stages, calibration.samples),
            loihi.ARITHMETIC if options.target else EXACT,
        )
        self._stages, work = without_input_offsets(stages, self._codings), max(stages.network.multiplies, 1)
        self._profiles = profile_stages(
            stages, evenly(calibration.fitted, int(np.clip(_PROFILED_WORK / work, 128, 16384)))
        )

        spreads = calibration.spreads
        # Noise of deviation s changes 0.4 s answers for each that lies within a unit of changing.
        near_tie = np.quantile(calibration.leads, _NEAR_TIES)
        self._most_lead_noise = max(MOST_CHANGES / 0.4 * near_tie / _NEAR_TIES, 1e-3 * spreads.mean())
        is_classifier = calibration.task == CLASSIFICATION
        # Errors are counted as shares of their limits. A classifier has two, which seldom both bind.
        limits = spreads * (MOST_LOGIT_ERROR if calibration.has_only_classes else MOST_OUTPUT_ERROR)
        self.first_budget = (0.9 if is_classifier else 0.7) / (1 if calibration.can_judge else 64)
        weighed = evenly(calibration.fitted, int(np.clip(_WEIGHED_WORK / work, 8, 256)))
        self._sensitivities = sensitivities(stages, weighed, limits, self._most_lead_noise if is_classifier else None)

        codes: list[TemporalCode] = [RadixCode(), FirstSpikeCode(sends_zero=bool(options.target))]
        reach, (narrowing, crowding) = reaches(stages), weight_errors(stages, self._profiles, self._sensitivities)
        self._narrowing = narrowing
        # A chip's weights have its own width, whatever is chosen here.
        self._weights = {} if options.target else dense_weights(stages)
        self._tradeoffs = [
            Tradeoff(
                code,
                MOST_LOIHI_LEVELS if options.target else code.most_levels,
                self._profiles,
                self._sensitivities,
                crowding,
                reach,
            )
            for code in codes
            if options.code in (None, code.name)
        ]
        multiplies = sum(p.kernel.multiplies for each in stages.stages for p in each.projections if p.is_analogue)
        projections = (p for each in stages.stages for p in each.projections)
        self._squared = {stages.senders[p.source] for p in projections if winograd.has_its_shape(p)}
        self._input_cost = multiplies * MULTIPLY_PJ / ADD_PJ  # in additions

    def _widths(self, budget: float) -> tuple[dict[str, Widths], float]:
        """And the variance that they add."""
        if bits := self._options.weight_bits:
            return dict.fromkeys(self._narrowing, Widths(bits, bits)), 0
        narrow = narrow_layers(self._narrowing, self._weights, _NARROW_SHARE * budget)
        widths = {name: Widths(dense=8 if name in narrow else 16) for name in self._narrowing}
        return widths, sum(self._narrowing[name] for name in narrow)

    def _allocation(self, budget: float) -> Allocation:
        """Room for input beyond the calibrated range is taken where it is nearly free."""
        headrooms = _HEADROOMS[-1:] if self._options.target else _HEADROOMS
        found = [each for room in headrooms for code in self._tradeoffs if (each := code.cheapest(budget, room))]
        affordable = _HEADROOM_PRICE * (self._input_cost + min(each.additions for each in found)) - self._input_cost
        return max(
            (each for each in found if each.additions <= affordable), key=lambda it: (it.headroom, -it.additions)
        )

    def nearly_free_budget(self, kept: _Trial) -> float | None:
        """A smaller budget whose energy is little above that of just meeting the limits, if there is one."""

        def cost(budget: float) -> float:
            return self._input_cost + self._allocation(budget - self._widths(budget)[1]).additions

        affordable = _PRECISION_PRICE * cost(kept.budget / max(kept.excess, 0.5) ** 2)
        budgets = kept.budget / 1.25 ** np.arange(1, 20)
        return next(reversed(list(takewhile(lambda budget: cost(budget) <= affordable, budgets))), None)

    def trial(self, budget: float) -> _Trial:
        widths, spent = self._widths(budget)
        allocation = self._allocation(budget - spent)
        scales, least_room = {}, allocation.headroom
        for name, profile in self._profiles.items():
            levels, headroom = allocation.levels[name], allocation.headroom
            if name in self._squared:  # Headroom is not worth losing the quicker method for.
                headroom = int(np.clip(winograd.MOST_LEVELS // np.ceil(levels.max()), 1, headroom))
            scales[name], room = _scale(profile, levels, headroom)
            least_room = min(least_room, room)
        codings, wider = {}, max(0.75 * least_room, 1)
        for name, coding in self._codings.items():
            usual = replace(
                coding.usual,
                lowest=int(coding.usual.lowest * wider),
                highest=int(coding.usual.highest * wider),
                loud=int(coding.usual.loud * wider),
            )
            codings[name] = replace(coding, usual=usual)
        means = {name: profile.values.mean(axis=0, dtype=float) for name, profile in self._profiles.items()}
        populations = quantise(self._stages.stages, codings, scales, widths, means, self._arithmetic)
        (first, *more), order = codings.values(), np.array(self._stages.output_order, np.int32)
        circuit = Circuit(first, populations, order, ListenThenFire(), allocation.code, self._arithmetic, tuple(more))
        fidelity = measure_fidelity(circuit, self._calibration)
        converted = Converted(circuit, fidelity, {"headroom": least_room})
        return _Trial(converted, budget, allocation.additions, self._excess(fidelity))

    def _excess(self, fidelity: Fidelity) -> float:
        shares = [fidelity.output_error[0] / MOST_OUTPUT_ERROR] * (not self._calibration.has_only_classes)
        if fidelity.has_classes:
            shares.append(fidelity.logit_error[0] / MOST_LOGIT_ERROR)
        if fidelity.task == CLASSIFICATION or (fidelity.task is None and fidelity.is_sure_classifier):
            shares.append(fidelity.lead_noise[0] / self._most_lead_noise)
        return float(max(shares))
