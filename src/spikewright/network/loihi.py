"""Loihi 1's number formats, as Lava's bit-accurate models define them. Values are in the chip's own units."""

import numpy as np

WEIGHT_UNIT = 64
"""Weights and thresholds are mantissas times this."""
WEIGHT_STEP = 2 * WEIGHT_UNIT  # The sign takes the lowest of a weight's eight bits.
LARGEST_WEIGHT = 254 * WEIGHT_UNIT
LARGEST_MANTISSA = 255  # of a weight with one sign, such as the soft reset's
BIAS_MANTISSA, BIAS_EXPONENT = 4095, 7
LARGEST_BIAS = BIAS_MANTISSA << BIAS_EXPONENT
STATE_LIMIT = 2**23 - 1
CURRENT_LIMIT = 2**21 - 1
"""Of the spikes that a neuron hears in a step: their sum has 16 bits before it is scaled."""
MOST_THRESHOLDS = 8  # distinct ones in a core


def as_bias(values: np.ndarray) -> np.ndarray:
    """The nearest 13-bit mantissas times a power of two; halves round up."""
    values = np.clip(values, -LARGEST_BIAS, LARGEST_BIAS)
    step = 2.0 ** np.ceil(np.log2(np.maximum(np.abs(values) / BIAS_MANTISSA, 1)))
    return (np.floor(values / step + 0.5) * step).astype(np.int32)
