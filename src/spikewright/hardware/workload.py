"""What a sample asks of a chip."""

from dataclasses import dataclass

import numpy as np

from spikewright.hardware.mapping import Core
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork


@dataclass(frozen=True, eq=False)
class Workload:
    snn: SpikingNetwork | SequenceNetwork  # in the chip's arithmetic
    cores: list[Core]
    spikes: dict[str, np.ndarray]  # by layer: each neuron's, numbered `by_position`
    timesteps: int
    run_steps: int  # with the steps that spikes take to cross the layers
    host_values: float  # the numbers or spikes that the host writes and reads
    host_multiplies: float  # of an input that is not spikes
    saturation: dict[str, dict[str, float]] | None
    narrowing: dict[str, float] | None  # what the chip's arithmetic changed; empty without samples to tell by
