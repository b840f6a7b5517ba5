"""Neurons: how a neuron's state follows its input."""

from dataclasses import dataclass

from spikewright.errors import SpikewrightError, require_choice
from spikewright.network.storage.records import stored_as


@stored_as("integrate-and-fire", "signed reset")
@dataclass(frozen=True)
class IntegrateAndFire:
    """Listens and sends at once. Each step adds the input current to the potential v, and then:

    - at v >= threshold it sends +1, and v loses the threshold (soft reset) or becomes 0 (hard reset);
    - a signed neuron at v < 0 that has sent more than it took back sends -1, and v gains the threshold.
    """

    signed: bool = False
    reset: str = "soft"

    def __post_init__(self) -> None:
        require_choice("reset", self.reset, ("soft", "hard"))
        if self.signed and self.reset == "hard":
            raise SpikewrightError("signed neurons need the soft reset: a hard one forgets what to take back")

    @property
    def kind(self) -> str:
        return "signed" if self.signed else "binary"


@stored_as("listen-then-fire")
@dataclass(frozen=True)
class ListenThenFire:
    """Listens for a window of steps, and then sends for another. Its code gives each step a worth and a rung.

    When listening ends, v is the bias plus each spike heard times its weight and its worth. It is then held between
    lowest_level * threshold and (highest_level + 1) * threshold - 1. In each step of sending:

    - at v >= rung * threshold it sends +1, and v loses worth * threshold;
    - at v < (1 - rung) * threshold it sends -1, and v gains as much.

    So the worths of its spikes add up to its level, floor(v / threshold).
    """

    @property
    def kind(self) -> str:
        return "listen-then-fire"


Neuron = IntegrateAndFire | ListenThenFire
