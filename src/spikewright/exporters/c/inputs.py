"""Where a network's inputs lie in the one array that the C takes: side by side, each position by position."""

from dataclasses import dataclass

import numpy as np

from spikewright.network.circuit import Circuit
from spikewright.network.populations import InputCoding
from spikewright.network.synapses import by_position


@dataclass(frozen=True)
class Input:
    coding: InputCoding
    start: int
    first_channel: int  # among the channels of all inputs

    @property
    def order(self) -> np.ndarray:
        return by_position(self.coding.order)

    @property
    def sample_index(self) -> str:
        """The C expression for where value i, of channel c, is in a sample. The two usual orders need no table."""
        order, channels = self.order, len(self.coding.order)
        index, positions, first = np.arange(order.size), order.size // channels, order.min()
        formulas = {"i": index, f"c * {positions} + i / {channels}": index % channels * positions + index // channels}
        for formula, places in formulas.items():
            if np.array_equal(first + places, order):
                return f"{first} + {formula}" if first else formula
        return "order[i]"


def inputs_of(circuit: Circuit) -> dict[str, Input]:
    inputs, start, channels = {}, 0, 0
    for name, coding in circuit.inputs.items():
        inputs[name] = Input(coding, start, channels)
        start, channels = start + coding.order.size, channels + coding.gain.size
    return inputs


def coded_inputs(circuit: Circuit, samples: np.ndarray) -> np.ndarray:
    """A row for each sample."""
    grids = (coding.coded(samples).transpose(0, 2, 3, 1) for coding in circuit.inputs.values())
    return np.hstack([grid.reshape(len(samples), -1) for grid in grids]).astype(int)
