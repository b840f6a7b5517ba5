"""How well a spiking network keeps the float network's answers and logits."""

from dataclasses import dataclass
from math import erfc

import numpy as np

from spikewright.engine.result import labels_of
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import spans

MOST_ACCURACY_LOSS = 0.002
MOST_CHANGES = 0.01
"""Of a sure classifier's labels, below MANY_STEPS. Near-ties cost nothing on average, but more of them than this can
move the accuracy on a thousand samples by half a point."""
MOST_LOGIT_ERROR = 0.1
MANY_STEPS = 64
"""From here on rounding matters little. What error remains is mostly clipping, which more steps do not mend, so
a classifier that is sure of its answers, and keeps them, is allowed twice as much."""
_SURE = 0.8
_QUANTILES = 500
_LOGITS_A_BATCH = 1 << 22
# A class's error is shrunk toward the overall one as if by this many samples: a lone outlier cannot set it.
_PRIOR_SAMPLES = 3
_LEAST_SPREAD = 1e-10  # of an output's mean square: less is float32's rounding


@dataclass(frozen=True)
class Fidelity:
    """Each array has a figure for every number of steps from one up."""

    agreement: np.ndarray
    accuracy_loss: np.ndarray  # expected, taking the float network's probabilities as the truth
    changes: np.ndarray  # the expected share of labels
    logit_error: np.ndarray  # relative root mean square, in the class where it is largest
    gross_error: np.ndarray  # the same over all samples, against the spread of all outputs together
    is_sure_classifier: bool

    def fewest_steps(self) -> int | None:
        """The fewest steps from which on all limits hold."""
        is_lenient = self.is_sure_classifier & (np.arange(len(self.agreement)) + 1 >= MANY_STEPS)
        kept = (self.accuracy_loss <= MOST_ACCURACY_LOSS) & (self.logit_error <= MOST_LOGIT_ERROR * (1 + is_lenient))
        if self.is_sure_classifier:
            kept &= is_lenient | (self.changes <= MOST_CHANGES)
        return int(np.flatnonzero(np.r_[True, ~kept])[-1]) + 1 if kept[-1] else None

    def steps_to_settle(self) -> int:
        """The fewest steps that come within a tenth of the least logit error."""
        return int(np.argmax(self.logit_error <= 1.1 * self.logit_error.min())) + 1

    def after(self, steps: int) -> dict[str, float]:
        return {name: float(values[steps - 1]) for name, values in vars(self).items() if np.ndim(values)}


def with_rival(logits: np.ndarray) -> np.ndarray:
    """A lone logit competes with zero."""
    return logits if logits.shape[-1] > 1 else np.concatenate([np.zeros_like(logits), logits], axis=-1)


def chance_of_overtaking(lead: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.vectorize(erfc)(lead / noise / np.sqrt(2)) / 2


def _probabilities(logits: np.ndarray) -> np.ndarray:
    logits = with_rival(logits)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def measure_fidelity(snn: SpikingNetwork, x: np.ndarray, float_logits: np.ndarray, leads: np.ndarray) -> Fidelity:
    """`leads` are the float network's on more samples than `x`, which may hold no near-tie at all."""
    expected = float_logits.reshape(len(x), -1).astype(np.float64)
    labels, probabilities = labels_of(expected), _probabilities(expected)
    # Each output's error counts against how much that output varies: its offset and its unit say nothing.
    spreads, gross_spread = expected.var(axis=0), expected.var() or (expected**2).mean() or 1.0
    varies = spreads > _LEAST_SPREAD * (expected**2).mean(axis=0)
    weights = 1 / np.where(varies, spreads, gross_spread) / len(spreads)
    answers, errors = np.empty((len(x), snn.timesteps), int), np.empty((len(x), snn.timesteps))
    gross, lead_squares = np.zeros((2, snn.timesteps))
    best_two = np.argsort(with_rival(expected), axis=1)[:, None, -2:]
    for rows in spans(len(x), max(1, _LOGITS_A_BATCH // (len(spreads) * snn.timesteps))):
        recording = snn.run(x[rows], record=True)
        misses = recording.logits_by_step.reshape(-1, snn.timesteps, len(spreads)) - expected[rows, None]
        squares = misses**2
        lead_squares += (np.diff(np.take_along_axis(with_rival(misses), best_two[rows], axis=2)) ** 2).sum(axis=(0, 2))
        answers[rows], errors[rows] = recording.labels_by_step, squares @ weights
        gross += squares.sum(axis=(0, 2)) / expected.size
    lost = probabilities.max(axis=1, keepdims=True) - np.take_along_axis(probabilities, answers, axis=1)
    # A class whose logits lie far out is judged against that distance.
    distances = (expected - expected.mean(axis=0)) ** 2 @ weights
    by_class = [
        (errors[labels == label].sum(axis=0) + _PRIOR_SAMPLES * errors.mean(axis=0))
        / (max(distances[labels == label].sum(), count) + _PRIOR_SAMPLES)
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
    ]
    is_sure = len(by_class) > 1 and probabilities.max(axis=1).mean() >= _SURE
    agreement = (answers == labels[:, None]).mean(axis=0)
    typical_leads = np.quantile(leads, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)[:, None]
    changes = chance_of_overtaking(typical_leads, np.sqrt(lead_squares / len(x)) + 1e-30).mean(axis=0)
    return Fidelity(
        agreement, lost.mean(axis=0), changes, np.sqrt(np.max(by_class, axis=0)), np.sqrt(gross / gross_spread), is_sure
    )
