"""A kernel as lists of steps. A step is an offset into the source, and a word of weights for each of 16 channels.

Strides, dilation, groups and zero weights are all worked out here, so that the compiled code knows no geometry.
"""

from dataclasses import dataclass

import numpy as np

from spikewright.engine.jit import entry
from spikewright.engine.memory import round_up
from spikewright.engine.temporal.buffers import Buffer
from spikewright.engine.temporal.products import BLOCK, BYTES, OWN_BYTES, OWN_WORDS, WORDS
from spikewright.engine.vectors import LANE_ORDER
from spikewright.network.kernel import Kernel
from spikewright.network.populations import INPUT_RANGE, POTENTIAL_LIMIT

_LONGEST_RUN = 128  # steps, whose weights then stay in the first-level cache


@dataclass(frozen=True)
class Steps:
    reading: int  # as `products` lists them
    blocks: np.ndarray  # of each step, in rising order
    offsets: np.ndarray  # in bytes, from the source position under the target's; as (steps, taps)
    weights: np.ndarray  # int32 words, as (steps, BLOCK) in `LANE_ORDER`

    def used(self) -> "Steps":
        """Without those whose weights are all zero."""
        is_used = self.weights.any(axis=1)
        return Steps(self.reading, self.blocks[is_used], self.offsets[is_used], self.weights[is_used])

    def run_starts(self, peak: int, is_input: bool = False) -> np.ndarray:
        """A run is summed in registers. It ends with its block, or before values up to `peak` could overflow it."""
        if is_input:
            pairs, room = np.abs(self.weights.view(np.int16), dtype=np.int32), (POTENTIAL_LIMIT - INPUT_RANGE) // peak
            loads = pairs[:, ::2] + pairs[:, 1::2]
        elif self.reading == BYTES:
            sides = np.maximum(self.weights.view(np.int8), 0), np.maximum(-self.weights.view(np.int8), 0)
            loads, room = np.hstack([side[:, ::2] + side[:, 1::2].astype(np.int32) for side in sides]), 32767 // peak
        else:  # Sums of 16-bit levels are bounded by the circuit itself.
            loads, room = np.zeros((len(self.blocks), 0), np.int32), 0
        return np.flatnonzero(_starts_run(self.blocks, loads, room))


def steps_of(kernel: Kernel, source: Buffer, is_input: bool = False) -> Steps:
    is_bytes = source.dtype.itemsize == 1
    rows, columns = kernel.reach(0)[0] * source.row_size, kernel.reach(1)[0] * source.position_size
    if kernel.is_depthwise and not is_input:
        reading, parts = OWN_BYTES if is_bytes else OWN_WORDS, [_depthwise(kernel, source, rows, columns)]
    else:
        spans = [(0, len(kernel.weight))]
        if kernel.groups > 1:  # Each block hears other channels.
            spans = [(first, min(first + BLOCK, len(kernel.weight))) for first in range(0, len(kernel.weight), BLOCK)]
        reading, parts = BYTES if is_bytes else WORDS, [_dense(kernel, *span, source, rows, columns) for span in spans]
    blocks, offsets, weights = (np.concatenate(each) for each in zip(*parts, strict=True))
    return Steps(reading, blocks, offsets, weights)


def _depthwise(kernel: Kernel, source: Buffer, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    taps = (rows[:, None] + columns).ravel()
    weights = np.zeros((source.channels, round_up(len(taps), 2)), np.int16)
    weights[: len(kernel.weight), : len(taps)] = kernel.weight.reshape(-1, len(taps))
    blocks, pairs = np.arange(source.channels // BLOCK), np.resize(taps, weights.shape[1]).reshape(-1, 2)
    offsets = blocks[:, None, None] * BLOCK * source.dtype.itemsize + pairs
    words = weights.view(np.int32).reshape(len(blocks), BLOCK, -1)[:, LANE_ORDER].swapaxes(1, 2)
    return blocks.repeat(len(pairs)), offsets.reshape(-1, 2), words.reshape(-1, BLOCK)


def _dense(
    kernel: Kernel, first: int, end: int, source: Buffer, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For the output channels from `first` to `end`. A tap row's source is cut into words, across its taps."""
    item, (outputs, inputs) = source.dtype.itemsize, kernel.weight.shape[:2]
    group_outputs, a_word = outputs // kernel.groups, 4 // item
    groups = np.arange(first // group_outputs, (end - 1) // group_outputs + 1)
    channels = (groups[:, None] * inputs + np.arange(inputs))[:, None]
    words, lanes = np.divmod((columns - columns[0])[:, None] // item + channels, a_word)  # group, tap, input
    used, numbers = np.unique(words, return_inverse=True)
    places = numbers.reshape(words.shape) * a_word + lanes
    packed = np.zeros((round_up(end - first, BLOCK), len(rows), len(used) * a_word), source.dtype)
    for group, group_places in zip(groups, places, strict=True):
        low, high = max(group * group_outputs, first), min((group + 1) * group_outputs, end)
        packed[low - first : high - first, :, group_places] = kernel.weight[low:high].transpose(0, 2, 3, 1)
    offsets, count = (rows[:, None] + columns[0] + 4 * used).ravel(), len(packed) // BLOCK
    weights = packed.view(np.int32).reshape(count, BLOCK, -1)[:, LANE_ORDER].swapaxes(1, 2).reshape(-1, BLOCK)
    return (first // BLOCK + np.arange(count)).repeat(len(offsets)), np.tile(offsets, count)[:, None], weights


@entry
def _starts_run(blocks: np.ndarray, loads: np.ndarray, room: int) -> np.ndarray:
    """Whether each step starts a run, so that no column of `loads` adds up to more than `room` in any run."""
    starts, sums, length = np.zeros(len(blocks), np.bool_), np.zeros(loads.shape[1], np.int64), 0
    for step in range(len(blocks)):
        highest = 0
        for lane in range(len(sums)):
            sums[lane] += loads[step, lane]
            highest = max(highest, sums[lane])
        length += 1
        if step == 0 or blocks[step] != blocks[step - 1] or highest > room or length > _LONGEST_RUN:
            starts[step], length = True, 1
            for lane in range(len(sums)):
                sums[lane] = loads[step, lane]
    return starts
