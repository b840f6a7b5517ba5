"""Loihi 1's number formats, as Lava's bit-accurate models define them. Values are in the chip's own units."""

from spikewright.network.arithmetic import Arithmetic, BiasFormat

WEIGHT_UNIT = 64
"""Weights and thresholds are mantissas times this."""
WEIGHT_STEP = 2 * WEIGHT_UNIT  # The sign takes the lowest of a weight's eight bits.
LARGEST_WEIGHT = 254 * WEIGHT_UNIT
LARGEST_MANTISSA = 255  # of a weight with one sign, such as the soft reset's
BIAS = BiasFormat(mantissa=4095, exponent=7)
STATE_LIMIT = 2**23 - 1
CURRENT_LIMIT = 2**21 - 1
"""Of the spikes that a neuron hears in a step: their sum has 16 bits before it is scaled."""
MOST_THRESHOLDS = 8  # distinct ones in a core

ARITHMETIC = Arithmetic("loihi", WEIGHT_STEP, BIAS, STATE_LIMIT, is_strict=True, delay=1)
