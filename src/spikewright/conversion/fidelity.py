"""How well a spiking network keeps the float network's answers and logits, and where it goes wrong."""

from dataclasses import dataclass

import numpy as np

from spikewright.conversion.lowering import Stages
from spikewright.engine.model import SpikingNetwork
from spikewright.engine.result import labels_of
from spikewright.network.batches import as_float32, spans

MOST_ACCURACY_LOSS = 0.002
MOST_LOGIT_ERROR = 0.1
_LOGITS_A_BATCH = 1 << 22
# A class's error is shrunk toward the overall one as if by this many samples: a lone outlier cannot set it.
_PRIOR_SAMPLES = 3
_LEAST_SPREAD = 1e-10  # of an output's mean square: less is float32's rounding
_DIAGNOSED_VALUES = 1 << 22


@dataclass(frozen=True)
class Fidelity:
    """Each array has a figure for every number of steps from one up."""

    agreement: np.ndarray
    accuracy_loss: np.ndarray  # expected, taking the float network's probabilities as the truth
    logit_error: np.ndarray  # relative root mean square, in the class where it is largest
    gross_error: np.ndarray  # the same over all samples, against the spread of all outputs together

    def fewest_steps(self) -> int | None:
        """The fewest steps from which on both limits hold."""
        kept = (self.accuracy_loss <= MOST_ACCURACY_LOSS) & (self.logit_error <= MOST_LOGIT_ERROR)
        return int(np.flatnonzero(np.r_[True, ~kept])[-1]) + 1 if kept[-1] else None

    def steps_to_settle(self) -> int:
        """The fewest steps that come within a tenth of the least logit error."""
        return int(np.argmax(self.logit_error <= 1.1 * self.logit_error.min())) + 1

    def after(self, steps: int) -> dict[str, float]:
        return {name: float(values[steps - 1]) for name, values in vars(self).items()}


def _probabilities(logits: np.ndarray) -> np.ndarray:
    logits = logits if logits.shape[1] > 1 else np.column_stack([np.zeros(len(logits)), logits])
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def measure_fidelity(snn: SpikingNetwork, x: np.ndarray, float_logits: np.ndarray) -> Fidelity:
    expected = float_logits.reshape(len(x), -1).astype(np.float64)
    labels, probabilities = labels_of(expected), _probabilities(expected)
    # Each output's error counts against how much that output varies: its offset and its unit say nothing.
    spreads, gross_spread = expected.var(axis=0), expected.var() or (expected**2).mean() or 1.0
    varies = spreads > _LEAST_SPREAD * (expected**2).mean(axis=0)
    weights = 1 / np.where(varies, spreads, gross_spread) / len(spreads)
    answers, errors = np.empty((len(x), snn.timesteps), int), np.empty((len(x), snn.timesteps))
    gross = np.zeros(snn.timesteps)
    for rows in spans(len(x), max(1, _LOGITS_A_BATCH // (len(spreads) * snn.timesteps))):
        recording = snn.run(x[rows], record=True)
        squares = (recording.logits_by_step.reshape(-1, snn.timesteps, len(spreads)) - expected[rows, None]) ** 2
        answers[rows], errors[rows] = recording.labels_by_step, squares @ weights
        gross += squares.sum(axis=(0, 2)) / expected.size
    lost = probabilities.max(axis=1, keepdims=True) - np.take_along_axis(probabilities, answers, axis=1)
    by_class = [
        (errors[labels == label].sum(axis=0) + _PRIOR_SAMPLES * errors.mean(axis=0)) / (count + _PRIOR_SAMPLES)
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
    ]
    agreement = (answers == labels[:, None]).mean(axis=0)
    return Fidelity(agreement, lost.mean(axis=0), np.sqrt(np.max(by_class, axis=0)), np.sqrt(gross / gross_spread))


def layer_errors(snn: SpikingNetwork, stages: Stages, x: np.ndarray) -> dict[str, float]:
    """For each layer, the relative error of its firing rates against the float activations."""
    neurons = sum(np.prod(grid) for grid in snn.circuit.grids.values())
    x = as_float32(x[: max(1, min(64, _DIAGNOSED_VALUES // neurons))])
    units = {population.name: population.unit[:, None, None] for population in snn.circuit.populations[:-1]}
    counts = snn.compiled.spike_counts(x)
    return {
        stage.name: float(
            np.linalg.norm(counts[stage.name] * units[stage.name] / snn.timesteps - y) / (np.linalg.norm(y) or 1)
        )
        for stage, y in stages.activations(x)
        if stage.name in units
    }


def describe_fault(snn: SpikingNetwork, stages: Stages, x: np.ndarray, figures: dict[str, float]) -> str:
    text = (
        f"at {snn.timesteps} steps the spiking network agrees with the float one on {figures['agreement']:.1%} "
        f"of held-out calibration samples, and its logits are off by {figures['logit_error']:.0%}"
    )
    errors = layer_errors(snn, stages, x)
    if not errors:
        return text
    name = list(errors)[np.diff([0, *errors.values()]).argmax()]
    return f"{text}; the error grows most at layer {name!r}, to {errors[name]:.0%} of its activations"
