"""Learning rates and stopping rules."""

from dataclasses import dataclass
from math import cos, pi


@dataclass(frozen=True)
class Plateau:
    """Divide the rate by ten for every `decay_after` epochs without a new best score; stop at `stop_after`."""

    initial_rate: float
    decay_after: int
    stop_after: int
    most_epochs: int
    keeps_best = True

    @staticmethod
    def _epochs_since_best(scores: list[float]) -> list[int]:
        return [epoch - scores.index(max(scores[: epoch + 1])) for epoch in range(len(scores))]

    def rate(self, scores: list[float], through_epoch: float) -> float:
        decays = sum(idle > 0 and idle % self.decay_after == 0 for idle in self._epochs_since_best(scores))
        return self.initial_rate * 0.1**decays

    def finished(self, scores: list[float]) -> bool:
        return len(scores) >= self.most_epochs or self.stop_after in self._epochs_since_best(scores)


@dataclass(frozen=True)
class Cosine:
    """A short linear rise, then half a cosine down to zero."""

    peak_rate: float
    epochs: int
    keeps_best = False

    def rate(self, scores: list[float], through_epoch: float) -> float:
        done = (len(scores) + through_epoch) / self.epochs
        return self.peak_rate * min(0.02 + done / 0.03, 1) * (1 + cos(pi * done)) / 2

    def finished(self, scores: list[float]) -> bool:
        return len(scores) >= self.epochs


@dataclass(frozen=True)
class Trapezoid:
    """A linear rise over `rise` epochs, the full rate until half of the epochs are done, then a line down to zero."""

    peak_rate: float
    epochs: int
    rise: float
    keeps_best = False

    def rate(self, scores: list[float], through_epoch: float) -> float:
        done = len(scores) + through_epoch
        return self.peak_rate * min(0.02 + done / self.rise, 1, 2 * (1 - done / self.epochs))

    def finished(self, scores: list[float]) -> bool:
        return len(scores) >= self.epochs


@dataclass(frozen=True)
class Milestones:
    """A tenth of the rate from each milestone on; they are shares of the epochs."""

    initial_rate: float
    epochs: int
    milestones: tuple[float, ...]
    keeps_best = False

    def rate(self, scores: list[float], through_epoch: float) -> float:
        done = (len(scores) + through_epoch) / self.epochs
        return self.initial_rate * 0.1 ** sum(done >= milestone for milestone in self.milestones)

    def finished(self, scores: list[float]) -> bool:
        return len(scores) >= self.epochs
