"""Learning a person from labelled beats, by two local integer rules in the notation of Loihi's learning engine.

Each beat recruits a prototype neuron, whose input weights become the spike counts x1 of the beat network's first layer:

    dw = y0 * x1 - y0 * w

The prototypes are then replayed. While one fires (x0) and its label does not lead by a margin, the teacher sets the
trace y2 of that label's output neuron, and y3 of its strongest rival. The prototype's output weights follow

    dw = x0 * y2 - x0 * y3

The number of replays limits each weight, so that one wrong label is outvoted by its neighbours.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikewright.ecg.live.classes import N, S, V
from spikewright.ecg.live.frontend import Found
from spikewright.ecg.live.state import CANDIDATE, FEATURES
from spikewright.ecg.live.teaching import LOGIT, RESPONSES, add_learning, response
from spikewright.ecg.networks import MonitorNetwork
from spikewright.engine.jit import announcing_compilation, entry
from spikewright.errors import SpikewrightError
from spikewright.files.digest import content_digest
from spikewright.files.kinds import LEARNING
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.storage.files import read_model, write_model
from spikewright.network.storage.records import stored_as

MOST_PROTOTYPES = 1024
PASSED_OVER_SECONDS = 300
_FREED = MOST_PROTOTYPES // 4  # prototypes that are given up together when there are too many
_REPLAYS, _MARGIN = 16, 5 * LOGIT
# The teacher's y2 and y3: for a taught beat, one passed over between two taught ones, and one passed over before any.
_TAUGHT_TRACE, _BETWEEN_TRACE, _BEFORE_TRACE = 8, 4, 1
_EARLIER_RECORDING = -1.0  # in place of a prototype's time


class Examples(NamedTuple):
    """Beats to learn from, in order of time."""

    seconds: np.ndarray
    features: np.ndarray
    is_steady: np.ndarray
    labels: np.ndarray  # indices into the network's classes
    is_taught: np.ndarray  # The others were passed over, and have the label that the monitor gave.


def is_passed_over(seconds: np.ndarray, taught: np.ndarray) -> np.ndarray:
    """Which times come shortly before one of the sorted `taught` ones, so that the teacher has probably seen them.

    Corrections alone would show only one side of the border between two classes."""
    following = np.append(taught, np.inf)[np.searchsorted(taught, seconds)]
    return (seconds < following) & (following - seconds <= PASSED_OVER_SECONDS)


@stored_as("ecg-learning", "network prototypes potentials labels traces weights")
@dataclass(frozen=True, eq=False)
class Learning:
    """What a monitor was taught. Each array has a row for each prototype neuron, oldest first."""

    network: str  # a digest of the beat network that it belongs to
    prototypes: np.ndarray  # int8 input weights: its beat's spike counts
    potentials: np.ndarray  # int32: what the network alone gave each class for that beat, in units of 1 / LOGIT
    labels: np.ndarray  # int8
    traces: np.ndarray  # int8: how strongly the teacher signals an error
    weights: np.ndarray  # int16 output weights, one for each class

    def __post_init__(self) -> None:
        (count, _), (_, classes) = self.prototypes.shape, self.weights.shape
        forms = [(each.dtype, each.shape) for each in (self.potentials, self.labels, self.traces, self.weights)]
        expected = [("i4", (count, classes)), ("i1", (count,)), ("i1", (count,)), ("i2", (count, classes))]
        if forms != expected or self.prototypes.dtype != "i1" or not np.isin(self.labels, range(classes)).all():
            raise SpikewrightError("the arrays of this learning do not fit each other")

    def __repr__(self) -> str:
        taught = (self.traces == _TAUGHT_TRACE).sum()
        return f"<Learning from {taught:,} taught beats and {len(self.traces) - taught:,} passed over>"

    @cached_property
    def active(self) -> tuple[np.ndarray, np.ndarray]:
        """The input and output weights of the prototypes that change any logit."""
        is_active = self.weights.any(axis=1)
        return self.prototypes[is_active], self.weights[is_active]

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, which `Monitor(learning=...)` opens again."""
        write_model(Path(path), self, LEARNING)

    @staticmethod
    def load(source: "Learning | str | Path", model: SpikingNetwork) -> "Learning":
        """From a file, unless it is loaded already. It must have been learned with this beat network."""
        if isinstance(source, Learning):
            learning, name = source, "this learning"
        else:
            with Path(source).open("rb") as file:
                if not LEARNING.recognises(file):
                    raise SpikewrightError(f"{source} is not {LEARNING.name}")
            learning, name = read_model(Path(source), Learning), str(source)
        if learning.network != _digest(model):
            raise SpikewrightError(f"{name} belongs to another beat network: use that model, or teach this one anew")
        return learning


def _digest(model: SpikingNetwork) -> str:
    """Of the numbers alone, so that it outlasts new fields in the classes that hold them."""
    layers = [([p.kernel.weight for p in each.projections], each.threshold) for each in model.circuit.populations]
    return content_digest([layers, model.circuit.timesteps])


@entry
def _replay(
    prototypes: np.ndarray, potentials: np.ndarray, labels: np.ndarray, traces: np.ndarray, responses: np.ndarray
) -> np.ndarray:
    """The output weights. `potentials` is (classes, prototypes), and follows every change of a weight."""
    classes, count = potentials.shape
    weights = np.zeros((count, classes), np.int16)
    spikes = np.zeros((count, count), np.int8)  # of each prototype for each one's beat, filled when first needed
    for _ in range(_REPLAYS):
        for neuron in range(count):
            label, trace = labels[neuron], traces[neuron]
            rival = 1 if label == 0 else 0
            for other in range(classes):
                if other != label and potentials[other, neuron] > potentials[rival, neuron]:
                    rival = other
            if potentials[label, neuron] - potentials[rival, neuron] >= _MARGIN:
                continue
            if not weights[neuron, label]:
                for beat in range(count):
                    spikes[neuron, beat] = response(prototypes[beat], prototypes[neuron], responses)
            for output, change in ((label + 0, trace + 0), (rival, -trace)):
                weights[neuron, output] += change
                heard, sent = potentials[output], spikes[neuron]
                for beat in range(count):
                    heard[beat] += change * sent[beat]
    return weights


@entry
def _adjust(
    counts: np.ndarray, prototypes: np.ndarray, weights: np.ndarray, responses: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    is_ectopic, potentials = np.empty(len(counts), np.bool_), np.empty(logits.shape[1], np.int32)
    for beat in range(len(counts)):
        is_ectopic[beat] = add_learning(counts[beat], prototypes, weights, responses, potentials, logits[beat])
    return is_ectopic


class Learner:
    """Keeps the prototypes. The output weights are learned from zero when they are next needed, so that they do not
    depend on the order of teaching, and a label that was replaced leaves nothing behind."""

    def __init__(self, network: MonitorNetwork, earlier: Learning | str | Path | None = None) -> None:
        if not network.model.circuit.is_rate_coded:
            raise SpikewrightError("only a beat network in the rate code can be taught, as the rule counts spikes")
        self._network, self._digest = network, _digest(network.model)
        inputs = network.spike_counts(np.zeros((0, FEATURES), np.float32)).shape[1]
        classes = len(network.model.class_names or ())
        fields: list[Any] = [
            ("prototypes", "i1", inputs),
            ("potentials", "i4", classes),
            ("labels", "i1"),
            ("traces", "i1"),
        ]
        self._learning = None if earlier is None else Learning.load(earlier, network.model)
        self._neurons = np.zeros(len(self._learning.labels) if self._learning else 0, [("seconds", "f8"), *fields])
        if self._learning:
            self._neurons["seconds"] = _EARLIER_RECORDING
            for name, *_ in fields:
                self._neurons[name] = getattr(self._learning, name)
        with announcing_compilation("the monitor's learning"):  # Now, not in the middle of live data.
            counts, logits = np.zeros((0, inputs), np.int8), np.zeros((0, classes), np.float32)
            _adjust(counts, *self.learning.active, RESPONSES, logits)

    @property
    def learning(self) -> Learning:
        if self._learning is None:
            names = "prototypes", "potentials", "labels", "traces"
            prototypes, potentials, labels, traces = (self._neurons[name].copy() for name in names)
            weights = _replay(prototypes, potentials.T.copy(), labels, traces, RESPONSES)
            self._learning = Learning(self._digest, prototypes, potentials, labels, traces, weights)
        return self._learning

    def add(self, examples: Examples) -> None:
        """Each recruits a prototype neuron, in place of any that the same beat had."""
        for start in range(0, len(examples.seconds), _FREED):
            new = self._recruited(Examples(*(each[start : start + _FREED] for each in examples)))
            neurons = np.concatenate([self._neurons[~np.isin(self._neurons["seconds"], new["seconds"])], new])
            self._neurons, self._learning = neurons[neurons["seconds"].argsort(kind="stable")], None
            self._strengthen_between()
            if len(neurons) > MOST_PROTOTYPES:  # The oldest go, and first those that have no effect.
                by_worth = self.learning.weights.any(axis=1).argsort(kind="stable")
                self._neurons, self._learning = self._neurons[np.sort(by_worth[_FREED - MOST_PROTOTYPES :])], None

    def _strengthen_between(self) -> None:
        """Between two corrections the teacher was watching. Before the first, a wrong label may have gone unseen."""
        seconds, traces = self._neurons["seconds"], self._neurons["traces"]
        taught = seconds[(traces == _TAUGHT_TRACE) & (seconds != _EARLIER_RECORDING)]
        traces[(traces == _BEFORE_TRACE) & is_passed_over(-seconds, -taught[::-1])] = _BETWEEN_TRACE

    def _recruited(self, examples: Examples) -> np.ndarray:
        neurons = np.zeros(len(examples.seconds), self._neurons.dtype)
        potentials = np.rint(LOGIT * self._network.logits(examples.features))
        # The decisions call a steady beat N whatever the network says, so S or V has yet to be learned for it.
        is_overruled = examples.is_steady & ((examples.labels == S) | (examples.labels == V))
        potentials[is_overruled, N] = potentials[is_overruled].max(axis=1)
        neurons["seconds"], neurons["labels"], neurons["potentials"] = examples.seconds, examples.labels, potentials
        neurons["prototypes"] = self._network.spike_counts(examples.features)
        neurons["traces"] = np.where(examples.is_taught, _TAUGHT_TRACE, _BEFORE_TRACE)
        return neurons

    def adjust(self, found: Found, logits: np.ndarray) -> np.ndarray:
        """Change the candidates' logits in place, and return the findings that the decisions should take."""
        if not len(found.features):
            return found.findings
        is_ectopic = _adjust(self._network.spike_counts(found.features), *self.learning.active, RESPONSES, logits)
        findings = found.findings.copy()
        findings["is_steady"][findings["kind"] == CANDIDATE] &= ~is_ectopic
        return findings
