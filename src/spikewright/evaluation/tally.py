"""What is counted while the two networks run, added up over the samples."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from spikewright.network.float_network import INPUT, Network
from spikewright.network.layers import Activation, Conv, ConvTranspose, Dense, Prelu, Relu

ACTIVATIONS = Relu, Prelu, Activation


@dataclass(frozen=True, eq=False)
class Tally:
    samples: int = 0
    steps: int = 0
    # By layer, each neuron's spikes. By input, how often each coded value was not zero.
    sent: Mapping[str, np.ndarray] = field(default_factory=dict)
    # By node of the float network, how often each value was not zero.
    nonzero: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __add__(self, other: "Tally") -> "Tally":
        sent, nonzero = (
            {name: mine.get(name, 0) + counts for name, counts in theirs.items()}
            for mine, theirs in ((self.sent, other.sent), (self.nonzero, other.nonzero))
        )
        return Tally(self.samples + other.samples, self.steps + other.steps, sent, nonzero)


def run_counting(network: Network, x: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The float logits, and `Tally.nonzero` for the outputs of activations and the inputs of layers with weights."""
    counted = [node.name for node in network.nodes if isinstance(node.layer, ACTIVATIONS)]
    counted += [node.inputs[0] for node in network.nodes if isinstance(node.layer, Dense | Conv | ConvTranspose)]
    nonzero, logits = {name: np.zeros(network.shapes[name], np.int64) for name in counted}, []

    def count(name: str, values: np.ndarray) -> None:
        if name in nonzero:
            nonzero[name] += (values != 0).sum(axis=0, dtype=np.int32)

    count(INPUT, x)
    for rows in network.batches(len(x)):
        for name, y in network.activations(x[rows]):
            count(name, y)
        logits.append(y)
    return np.concatenate(logits, dtype=np.float32), nonzero
