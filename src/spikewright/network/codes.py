"""Codes: what a spike train stands for, and when a layer listens and sends."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from spikewright.network.storage.records import stored_as

MOST_TIMESTEPS = 16_384


@stored_as("rate", "timesteps exit_margins")
@dataclass(frozen=True, eq=False)
class RateCode:
    """The value n is n spikes in `timesteps` steps. All layers run at once, and the readout gives its mean current."""

    name: ClassVar[str] = "rate"
    timesteps: int
    # By step: with early exit, a run ends after a step whose highest logit leads by more than this.
    exit_margins: np.ndarray | None = None


@stored_as("first-spike", "sends_zero")
@dataclass(frozen=True)
class FirstSpikeCode:
    """The level n is one spike, n steps before its window ends.

    A listener adds the spike's weight to a current that then flows until the window ends: n times in all.
    Zero is silence or, with `sends_zero`, a spike in one more step. Then every neuron fires exactly once, so the
    current left at the end is a constant that a chip can cancel with a synapse, as in Quartz (Lenz et al. 2023).
    """

    name: ClassVar[str] = "first-spike"
    most_levels: ClassVar[int] = 1023
    sends_zero: bool = False

    def worths(self, levels: int) -> np.ndarray:
        """What a spike is worth in each step of a window that can carry `levels`."""
        return np.arange(levels, -int(self.sends_zero), -1)

    def rungs(self, levels: int) -> np.ndarray:
        """In each step, the least level still to be sent at which a neuron fires."""
        return self.worths(levels)

    def spike_counts(self, levels: np.ndarray) -> np.ndarray:
        return (levels != 0) | self.sends_zero

    def heard_so_far(self, levels: np.ndarray, steps_left: int) -> np.ndarray:
        """What a listener has added up of each level, for a weight of one."""
        return np.sign(levels) * np.maximum(np.abs(levels) - steps_left, 0)


@stored_as("radix")
@dataclass(frozen=True)
class RadixCode:
    """The level n is a spike for each of its binary digits that is not zero, the highest first.

    Digits are +1 or -1, so 7 is 8 - 1: two spikes, not three. No such form has fewer (it is the non-adjacent form).
    A listener doubles its potential in each step, before it adds the weights of that step's spikes.
    """

    name: ClassVar[str] = "radix"
    most_levels: ClassVar[int] = 2**15 - 1

    def worths(self, levels: int) -> np.ndarray:
        """What a spike is worth in each step of a window that can carry `levels`."""
        return 2 ** np.arange((3 * levels).bit_length() - 1)[::-1]

    def rungs(self, levels: int) -> np.ndarray:
        """In each step, the least level still to be sent at which a neuron fires: over two thirds of the worth."""
        return 2 * self.worths(levels) // 3 + 1

    def spike_counts(self, levels: np.ndarray) -> np.ndarray:
        return np.bitwise_count(levels ^ 3 * levels.astype(np.int32))  # Each digit is a bit in which n and 3n differ.

    def heard_so_far(self, levels: np.ndarray, steps_left: int) -> np.ndarray:
        """What a listener has added up of each level, for a weight of one."""
        return (3 * levels >> steps_left + 1) - (levels >> steps_left + 1)


TemporalCode = FirstSpikeCode | RadixCode
"""A layer listens for a window of steps and then sends for one. A negative level has its spikes negated."""
Code = RateCode | FirstSpikeCode | RadixCode
CODE_NAMES = (RateCode.name, FirstSpikeCode.name, RadixCode.name)
