"""A dense kernel's weights cut into 16-bit digits, for multiplying many values at once.

One instruction multiplies sixteen pairs of 16-bit numbers, but only four of 32 bits. So a value is split into two
digits, and a weight too if it needs that. A panel holds one digit of the weights from a chunk of 128 sources to 32
neurons. Its sums cannot overflow 32 bits. Each of its 64 rows pairs a source with the one eight further on.
"""

import numpy as np

from spikewright.engine.memory import Table
from spikewright.engine.sequence.lanes import LANES

PANEL_ROWS, PANEL_NEURONS = 64, 32
CHUNK = 2 * PANEL_ROWS
VALUE_DIGIT_BITS = 11
LARGEST_VALUE_DIGIT = 1 << VALUE_DIGIT_BITS - 1
"""A value's digits are from minus this, up to one less than it."""

# A panel opens with 64 bits that mark its rows that are not zero. Its sums are shifted left by WEIGHT_SHIFT.
USED_ROWS = 0
CHUNK_NUMBER, FIRST_NEURON, WEIGHT_SHIFT, WEIGHTS, PANEL_FIELDS = range(2, 7)


def make_panels(matrix: np.ndarray, table: Table) -> np.ndarray:
    """The fields of the panels for weights given as (sources, neurons). Their digits are added to the table."""
    padded = np.pad(matrix, [(0, -len(matrix) % CHUNK), (0, -matrix.shape[1] % PANEL_NEURONS)])
    blocks = padded.shape[1] // PANEL_NEURONS
    weights = padded.reshape(-1, PANEL_ROWS // LANES, 2, LANES, blocks, PANEL_NEURONS).transpose(0, 4, 1, 3, 5, 2)
    weights = weights.reshape(-1, blocks, PANEL_ROWS, PANEL_NEURONS, 2)  # by chunk and block of neurons
    panels = []
    for chunk, block in np.ndindex(weights.shape[:2]):
        for shift, digits in _digits(weights[chunk, block]):
            if (used_rows := np.packbits(digits.any(axis=(1, 2)), bitorder="little").view(np.int32)).any():
                place = table.add(digits.astype(np.int16).ravel().view(np.int32))
                panels.append([*used_rows, chunk, block * PANEL_NEURONS, shift, place])
    return np.array(panels, np.int32).reshape(-1, PANEL_FIELDS)


def _digits(weights: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each digit's shift and values. A digit is as wide as the sums allow, so that few weights need another."""
    if not weights.any():
        return []
    bits = 16
    while True:
        high = (weights + (1 << bits - 1)) >> bits
        low = weights - (high << bits)
        if int(np.abs(low).sum(axis=(0, 2)).max()) * LARGEST_VALUE_DIGIT < 2**31:
            return [(0, low), *((bits + shift, digits) for shift, digits in _digits(high))]
        bits -= 1
