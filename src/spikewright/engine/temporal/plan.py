"""The layout of the flat table and the scratch memory that the closed form reads. `planner` fills them in."""

from dataclasses import dataclass

import numpy as np

from spikewright.engine.temporal.buffers import Buffer
from spikewright.engine.temporal.products import BLOCK
from spikewright.engine.temporal.winograd import TERM_STRIDE, TERMS

STRIP = 120
"""The most positions whose sums are worked out together, a block of channels at a time."""
# The scratch memory opens with a strip's sums, the fractions that the input's sums have left over, and its levels.
# Winograd's method adds the sums of its terms, and then the transformed levels.
FRACTIONS = STRIP * BLOCK  # in words; the rest are in bytes
STRIP_LEVELS, TERM_SUMS = 8 * STRIP * BLOCK, 10 * STRIP * BLOCK
TERM_LEVELS = TERM_SUMS + 4 * TERMS * TERM_STRIDE

# How many spikes a level takes.
ONE_UNLESS_ZERO, ALWAYS_ONE, ONE_A_DIGIT = range(3)
# How a run's sums join the strip's: added; divided by the input's range and added; the larger is kept; or multiplied.
ADD, ADD_INPUT, KEEP_LARGER, MULTIPLY = range(4)
# Besides the readings of `products`: each position has its own list of places in the source, each with a weight.
GATHER_WORDS, GATHER_BYTES = range(4, 6)

# `Plan.table` is int32, and opens with these fields: sizes,
GROUP, STEPS, SPIKE_RULE, LAYER_COUNT, INPUT_COUNT, LOGITS = range(6)
# and where each of its sections starts.
LAYERS, INPUTS, LOGIT_PLACES, LOGIT_STRIDES, LOGIT_UNITS, HEADER_FIELDS = range(6, 12)
# An input: two sizes, and where its own sections start.
INPUT_ROWS, ROW_CELLS, UNREMARKABLE, ORDER, OFFSETS, GAINS, ROW_PLACES, INPUT_FIELDS = range(8)
# A layer: its sizes, and where its own sections start. The SQUARED fields describe the source of Winograd's method.
POSITIONS, STRIP_LENGTH, BLOCKS, ITEM_SIZE, LOWEST, RUNGS, BLOCK_SIZE = range(7)
LADDER_LENGTH, LADDER_DIGITS, LADDER_FIRST, SQUARED_CHANNELS, SQUARED_ROW_SIZE, SQUARED_CORNERS = range(7, 13)
TARGETS, KINDS, CONSTANTS, FIRST_RUNS, RUNS, LADDER, LADDER_CONSTANTS, LAYER_FIELDS = range(13, 21)
# A run of steps: how it reads and joins, and where its source positions, offsets and weights start. One that
# gathers has its places and weights in SOURCES, its channels' offset in STEP_OFFSETS, and a step for each tap.
# SUMS is where in the scratch memory it adds: zero, but for one of Winograd's terms.
READING, JOINING, SOURCES, STEP_OFFSETS, WEIGHTS, STEP_COUNT, SUMS, RUN_FIELDS = range(8)
# A block's constants are rows of BLOCK words: a shift and a factor for the sums, and then for each kind of position a
# bias and a fan-out. A row of fan-outs holds their lowest 15 bits, and then their next 15.
SHIFT, FACTOR, BY_KIND = range(0, 3 * BLOCK, BLOCK)
FAN_OUT_BITS = 15


@dataclass(frozen=True, eq=False)
class Plan:
    table: np.ndarray
    buffers: dict[str, Buffer]
    scratch_size: int  # in bytes

    @property
    def group(self) -> int:
        """Samples that run side by side, so that a small network's dense layers fill their tiles too."""
        return int(self.table[GROUP])
