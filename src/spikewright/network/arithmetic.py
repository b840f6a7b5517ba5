"""Arithmetic: the widths, rounding and delays of whatever runs a network."""

from dataclasses import dataclass

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.storage.records import stored_as


@stored_as("bias-format", "mantissa exponent")
@dataclass(frozen=True)
class BiasFormat:
    """Numbers m * 2**e, with |m| up to `mantissa` and e from 0 to `exponent`."""

    mantissa: int
    exponent: int

    def __post_init__(self) -> None:
        if not (self.mantissa > 0 and 0 <= self.exponent < 30 and self.largest < 2**30):
            raise SpikewrightError("the spiking network has a bad bias format")

    @property
    def largest(self) -> int:
        return self.mantissa << self.exponent

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """Halves round up."""
        values = np.clip(values, -self.largest, self.largest)
        step = 2.0 ** np.ceil(np.log2(np.maximum(np.abs(values) / self.mantissa, 1)))
        return (np.floor(values / step + 0.5) * step).astype(np.int32)


@stored_as("arithmetic", "chip weight_step bias_format potential_limit is_strict delay drains_readout")
@dataclass(frozen=True)
class Arithmetic:
    """The defaults are exact: nothing is rounded or clipped, and a layer hears spikes in the step they are sent."""

    chip: str | None = None
    weight_step: int = 1  # Weights that spikes cross are multiples of this.
    bias_format: BiasFormat | None = None  # of a current that flows in every step, the input's share included
    potential_limit: int | None = None  # Potentials saturate here, on both sides.
    is_strict: bool = False  # Neurons fire above their threshold, not at it.
    delay: int = 0  # steps that a spike takes to arrive
    drains_readout: bool = False  # The host empties the readout as it runs, so that it never saturates.

    def __post_init__(self) -> None:
        limit = 1 if self.potential_limit is None else self.potential_limit
        if not (0 < self.weight_step < 2**15 and 0 <= self.delay <= 64 and 0 < limit < 2**30):
            raise SpikewrightError("the spiking network has a bad arithmetic")

    def limit_for(self, is_readout: bool) -> int | None:
        """Where such a layer's potentials saturate, if they do."""
        return None if is_readout and self.drains_readout else self.potential_limit


EXACT = Arithmetic()
