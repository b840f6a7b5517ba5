"""The layout of the flat table and the scratch memory that the closed form reads. `planner` fills them in."""

from dataclasses import dataclass

import numpy as np

from spikewright.engine.temporal.buffers import Buffer
from spikewright.engine.temporal.products import BLOCK
from spikewright.engine.temporal.winograd import TERM_STRIDE, TERMS
from spikewright.network.populations import INPUT_RANGE

STRIP = 120
"""The most positions whose sums are worked out together, a block of channels at a time."""
# The scratch memory opens with a strip's sums, the fractions that the input's sums have left over, and its levels.
# Winograd's method adds the sums of its terms, and then the transformed levels.
FRACTIONS = STRIP * BLOCK  # in words; the rest are in bytes
STRIP_LEVELS, TERM_SUMS = 8 * STRIP * BLOCK, 10 * STRIP * BLOCK
TERM_LEVELS = TERM_SUMS + 4 * TERMS * TERM_STRIDE

# How many spikes a level takes.
ONE_UNLESS_ZERO, ALWAYS_ONE, ONE_A_DIGIT = range(3)
# The readings besides those of `products`. The input's sums are divided by its range: at once, if one run has them all.
WHOLE_INPUT, PART_OF_INPUT = range(4, 6)
# Each position has its own list of places in the source, each with a weight; or two places, whose levels a gate
# multiplies; or it takes the largest level of a window.
GATHER_WORDS, GATHER_BYTES, GATE, POOL_WORDS, POOL_BYTES = range(6, 11)
# The input that a run serves. The largest possible input soon overflows a sum, so usual input has longer runs.
QUIET, LOUD, ANY_INPUT = 1, 2, 3
QUIET_LIMIT = 5 * INPUT_RANGE // 4

# `Plan.table` is int32, and opens with these fields: sizes,
GROUP, STEPS, SPIKE_RULE, LAYER_COUNT, INPUT_COUNT, LOGITS = range(6)
# and where each of its sections starts.
LAYERS, INPUTS, LOGIT_PLACES, LOGIT_STRIDES, LOGIT_UNITS, HEADER_FIELDS = range(6, 12)
# An input: two sizes, and where its own sections start.
INPUT_ROWS, ROW_CELLS, UNREMARKABLE, ORDER, OFFSETS, GAINS, ROW_PLACES, INPUT_FIELDS = range(8)
# A layer: its sizes, and where its own sections start. The SQUARED fields describe the source of Winograd's method.
POSITIONS, STRIP_LENGTH, BLOCKS, ITEM_SIZE, LOWEST, RUNGS, BORDERED_ROWS = range(7)
BLOCK_SIZE, FAN_OUT_PARTS, FAN_OUT_SIZE, LADDER_DIGITS, LADDER_FIRST, LADDER_LAST = range(7, 13)
SQUARED_CHANNELS, SQUARED_ROW_SIZE, SQUARED_CORNERS = range(13, 16)
TARGETS, GAPS, BIAS_PLACES, CONSTANTS, FAN_OUT_PLACES, FAN_OUTS = range(16, 22)
FIRST_RUNS, RUNS, LADDER, LAYER_FIELDS = range(22, 26)
# A run of steps: how it reads, what it serves, and where its source positions, offsets and weights start. One that
# gathers or gates has its lists in SOURCES, its channels' offset in STEP_OFFSETS, and a step for each tap.
# SUMS is where in the scratch memory it adds: zero, but for one of Winograd's terms.
READING, SERVES, SOURCES, STEP_OFFSETS, WEIGHTS, STEP_COUNT, SUMS, RUN_FIELDS = range(8)
# A block's constants are BLOCK_SIZE words, in rows with a word for each lane: a mask and a factor that divide by the
# thresholds; the same for a ladder's unit; what is added after a ladder; and a bias for each kind of position.
THRESHOLD_SCALING, LADDER_SCALING, AFTER_LADDER, BIASES = 0, 2 * BLOCK, 4 * BLOCK, 5 * BLOCK
# Fan-outs are cut into parts that fit 16 bits. Each part of each block has FAN_OUT_SIZE of them: a row for each kind
# of position, in the channels' order.
FAN_OUT_BITS = 15


@dataclass(frozen=True, eq=False)
class Plan:
    table: np.ndarray
    buffers: dict[str, Buffer]
    layer_names: list[str]  # in the order in which they run
    scratch_size: int  # in bytes

    @property
    def group(self) -> int:
        """Samples that run side by side, so that a small network's dense layers fill their tiles too."""
        return int(self.table[GROUP])
