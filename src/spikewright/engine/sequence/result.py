"""What a run through time returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from spikewright.engine.result import labels_of
from spikewright.network.sequence import SequenceCircuit


class SequenceResult:
    """What `SequenceNetwork.run_sequence` returns.

    Attributes:
        outputs: Ones and zeros for spikes, or an integrator's potentials, of shape (samples, steps, *output shape).
        spikes: With `record=True`, each layer's spikes by its name, of shape (samples, steps, *layer shape).
        potentials: The same for the potentials after any reset, in the float network's units.
    """

    def __init__(self, circuit: SequenceCircuit, samples: int, steps: int) -> None:
        self._circuit = circuit
        self.outputs = np.empty((samples, steps, *circuit.output_order.shape), np.float32)
        self.counts = np.zeros((samples, len(circuit.layers), 2), np.int64)  # the additions and the multiplications
        self.spikes: dict[str, np.ndarray] = {}
        self.potentials: dict[str, np.ndarray] = {}

    @property
    def synops(self) -> np.ndarray:
        """For each sample, the synapses that a spike crossed. An input of one or minus one is a spike."""
        return self.counts[..., 0].sum(1)

    @property
    def multiplies(self) -> np.ndarray:
        """For each sample, the synapses that any other value crossed."""
        return self.counts[..., 1].sum(1)

    @cached_property
    def logits(self) -> np.ndarray:
        """The outputs summed over the steps, such as counts of spikes; or the last ones, if they never leak."""
        return self._circuit.logits(self.outputs)

    @property
    def labels(self) -> np.ndarray:
        """The class number of each sample, of shape (samples,)."""
        return labels_of(self.logits)

    def __repr__(self) -> str:
        return f"<SequenceResult of {len(self.outputs):,} samples: outputs {self.outputs.shape}>"


@dataclass(frozen=True, eq=False)
class SequenceTally:
    """What a network did, added up over samples."""

    samples: int = 0
    steps: int = 0
    counts: Any = 0  # as a result's, for all samples together
    sent: Mapping[str, np.ndarray] = field(default_factory=dict)  # by layer, how often each neuron sent anything

    def __add__(self, other: "SequenceTally") -> "SequenceTally":
        sent = {name: self.sent.get(name, 0) + each for name, each in other.sent.items()}
        return SequenceTally(self.samples + other.samples, self.steps + other.steps, self.counts + other.counts, sent)
