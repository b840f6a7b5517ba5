"""How well a spiking network keeps the float network's answers and outputs."""

from dataclasses import dataclass
from math import erfc

import numpy as np

from spikewright.conversion.samples import Calibration
from spikewright.engine.base import Engine
from spikewright.engine.choice import compiled_engine
from spikewright.engine.result import labels_of
from spikewright.evaluation.tasks import MULTI_LABEL, REGRESSION, probabilities, with_rival
from spikewright.network.batches import spans
from spikewright.network.circuit import Circuit

_SURE = 0.8
_QUANTILES = 500
_LOGITS_A_BATCH = 1 << 22
# A class's error is shrunk toward the overall one as if by this many samples: a lone outlier cannot set it.
_PRIOR_SAMPLES = 3
_LEAST_SPREAD = 1e-10  # of an output's mean square: less is float32's rounding
_BROKEN_LOSS = 0.05
BROKEN_ERROR = 0.5


@dataclass(frozen=True)
class Fidelity:
    """Each array has a figure for every number of the rate code's steps from one up, or one for a temporal code."""

    agreement: np.ndarray
    accuracy_loss: np.ndarray  # expected, taking the float network's probabilities as the truth
    changes: np.ndarray  # the expected share of labels
    lead_noise: np.ndarray  # the root mean square error of the best class's lead over the second
    logit_error: np.ndarray  # relative root mean square, in the class where it is largest
    output_error: np.ndarray  # the same over all samples
    gross_error: np.ndarray  # the same against the spread of all outputs together
    task: str | None
    is_sure_classifier: bool
    has_one_output: bool

    @property
    def has_classes(self) -> bool:
        return self.task not in (REGRESSION, MULTI_LABEL)

    @property
    def error(self) -> np.ndarray:
        """The measure that suits the task."""
        return self.logit_error if self.has_classes else self.output_error

    def is_broken(self, steps: int = 0) -> bool:
        loses_classes = self.has_classes and self.accuracy_loss[steps - 1] > _BROKEN_LOSS
        return loses_classes or (self.gross_error if self.has_classes else self.output_error)[steps - 1] > BROKEN_ERROR

    def figures(self, steps: int = 0) -> dict[str, float]:
        """After that many steps; by default, after all."""
        names = ("agreement", "accuracy_loss", "changes") * self.has_classes
        figures = {name: float(getattr(self, name)[steps - 1]) for name in (*names, "output_error")}
        return figures | {"logit_error": float(self.error[steps - 1])}


def chance_of_overtaking(lead: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.vectorize(erfc)(lead / noise / np.sqrt(2)) / 2


def _logits_by_step(engine: Engine, x: np.ndarray) -> np.ndarray:
    if not engine.circuit.is_rate_coded:
        return engine.run(x, None).logits.reshape(len(x), 1, -1)
    return engine.record(x, None).logits_by_step.reshape(len(x), engine.circuit.timesteps, -1)


def measure_fidelity(circuit: Circuit, calibration: Calibration) -> Fidelity:
    """On the held-out samples. They may hold no near-tie at all, so the leads of more samples are used too."""
    x, steps, engine = calibration.held_out, circuit.averaged_steps, compiled_engine(circuit)
    engine.warns = False  # These samples define what is usual.
    expected = calibration.expected.reshape(len(x), -1).astype(np.float64)
    scores = calibration.scores
    labels, chances = labels_of(expected[:, :scores]), probabilities(expected[:, :scores])
    # Each output's error counts against how much that output varies: its offset and its unit say nothing.
    spreads, gross_spread = expected.var(axis=0), expected.var() or (expected**2).mean() or 1.0
    varies = spreads > _LEAST_SPREAD * (expected**2).mean(axis=0)
    weights = 1 / np.where(varies, spreads, gross_spread) / len(spreads)
    output_weights = 1 / calibration.spreads**2 / expected.size
    answers, errors = np.empty((len(x), steps), int), np.empty((len(x), steps))
    gross, lead_squares, output_squares = np.zeros((3, steps))
    best_two = np.argsort(with_rival(expected[:, :scores]), axis=1)[:, None, -2:]
    for rows in spans(len(x), max(1, _LOGITS_A_BATCH // (len(spreads) * steps))):
        logits = _logits_by_step(engine, x[rows])
        misses = logits - expected[rows, None]
        squares = misses**2
        lead_misses = np.diff(np.take_along_axis(with_rival(misses[..., :scores]), best_two[rows], axis=2))
        lead_squares += (lead_misses**2).sum(axis=(0, 2))
        answers[rows] = labels_of(logits[..., :scores].reshape(-1, scores)).reshape(-1, steps)
        errors[rows] = squares @ weights
        gross += squares.sum(axis=(0, 2)) / expected.size
        output_squares += (squares @ output_weights).sum(axis=0)
    lost = chances.max(axis=1, keepdims=True) - np.take_along_axis(chances, answers, axis=1)
    # A class whose logits lie far out is judged against that distance.
    distances = (expected - expected.mean(axis=0)) ** 2 @ weights
    by_class = [
        (errors[labels == label].sum(axis=0) + _PRIOR_SAMPLES * errors.mean(axis=0))
        / (max(distances[labels == label].sum(), count) + _PRIOR_SAMPLES)
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True)
    ]
    typical_leads = np.quantile(calibration.leads, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)[:, None]
    lead_noise = np.sqrt(lead_squares / len(x))
    return Fidelity(
        agreement=(answers == labels[:, None]).mean(axis=0),
        accuracy_loss=lost.mean(axis=0),
        changes=chance_of_overtaking(typical_leads, lead_noise + 1e-30).mean(axis=0),
        lead_noise=lead_noise,
        logit_error=np.sqrt(np.max(by_class, axis=0)),
        output_error=np.sqrt(output_squares),
        gross_error=np.sqrt(gross / gross_spread),
        task=calibration.task,
        has_one_output=len(spreads) == 1,
        is_sure_classifier=len(by_class) > 1 and chances.max(axis=1).mean() >= _SURE,
    )


@dataclass(frozen=True)
class Converted:
    """What a code's conversion hands back."""

    circuit: Circuit
    fidelity: Fidelity
    method: dict[str, object]  # for the record
    is_rough: bool = False  # Its error is more than should pass in silence.

    @property
    def steps(self) -> int:
        """The place of this circuit's figures in `fidelity`."""
        return self.circuit.averaged_steps
