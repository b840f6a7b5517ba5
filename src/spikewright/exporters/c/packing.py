"""Weights laid out for the kernels of `templates/kernels.j2`, which keep a block of channels' sums in registers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from spikewright.exporters.c.tables import narrowest_type
from spikewright.network.populations import Projection

BLOCK = 8  # channels
_MOST_LISTED, _FEWEST_LISTED = 96, 16  # A longer list takes more RAM, and a shorter one is emptied too often.
_HIGH_BYTE_REACH = 2**23 - 1  # of a sum that is kept 256 times as large
_GROWTH, _FREE_BYTES = 1.25, 512  # what padding and widening may add to the flash of the plain weights


@dataclass(frozen=True)
class Packing:
    """How the weights of one projection lie, and which kernel adds them up.

    pairs: A row for each two neighbouring levels, in which each channel has the two weights side by side.
    byte_pairs: The same for weights of 8 bits. Those of channels c and c + 4 share 16 bits, as low + 256 * high.
    input_pairs: As pairs, for the input, whose sums take 64 bits.
    taps: For a depthwise kernel, a row for each tap, with a weight for each channel.
    """

    kernel: Literal["pairs", "byte_pairs", "input_pairs", "taps"]
    channels: int  # in whole blocks
    rows: int
    row_size: int  # in 16-bit numbers; zero where one row serves for all
    most_listed: int  # rows that the kernel may be given at once
    run: int = 0  # levels that lie side by side in the source; an odd run's last pair is filled with a zero


def taps_lie_together(projection: Projection) -> bool:
    """Whether a row of taps reads one unbroken run of the source."""
    return projection.kernel.groups == 1 and projection.kernel.dilation[1] == 1 and not projection.resampling


def packed(projection: Projection, levels: int) -> tuple[Packing, np.ndarray] | None:
    """For a source that sends up to `levels`. None if no kernel suits it, or it would take too much more flash."""
    kernel, weight = projection.kernel, projection.kernel.weight.astype(np.int32)
    found: tuple[Packing, np.ndarray] | None
    if kernel.groups == 1:
        found = _in_pairs(projection, weight, levels)
    elif kernel.is_depthwise and not projection.is_analogue and len(weight) % BLOCK == 0:
        found = _by_tap(weight)
    else:
        return None
    plain_bytes = weight.size * narrowest_type(weight.min(), weight.max()).itemsize
    return found if found and 2 * found[1].size <= _GROWTH * plain_bytes + _FREE_BYTES else None


def _by_tap(weight: np.ndarray) -> tuple[Packing, np.ndarray] | None:
    channels, rows = len(weight), weight.reshape(len(weight), -1).T
    if len(rows) > _MOST_LISTED:
        return None
    is_pool = (rows == rows[0]).all()
    return Packing("taps", channels, len(rows), 0 if is_pool else channels, len(rows)), rows[:1] if is_pool else rows


def _in_pairs(projection: Projection, weight: np.ndarray, levels: int) -> tuple[Packing, np.ndarray]:
    outputs, inputs, _, width = weight.shape
    run = inputs * width if taps_lie_together(projection) else inputs
    runs = np.pad(weight.transpose(0, 2, 3, 1).reshape(outputs, -1, run), [(0, -outputs % BLOCK), (0, 0), (0, run % 2)])
    pairs = runs.reshape(len(runs), -1, 2).transpose(1, 0, 2)  # row, channel, first or second
    rows, channels, _ = pairs.shape
    most = min(rows, _MOST_LISTED)
    if projection.is_analogue:
        return Packing("input_pairs", channels, rows, 2 * channels, most, run), pairs
    if np.abs(pairs).max() <= np.iinfo(np.int8).max:
        low, high = np.split(pairs.reshape(rows, -1, BLOCK, 2), 2, axis=2)
        heaviest_first = np.sort(np.abs(high).sum(axis=3), axis=0)[::-1][:most]
        safe = int((heaviest_first.cumsum(axis=0).max(axis=(1, 2)) * levels <= _HIGH_BYTE_REACH).sum())
        if safe >= min(most, _FEWEST_LISTED):
            return Packing("byte_pairs", channels, rows, channels, safe, run), low + 256 * high
    return Packing("pairs", channels, rows, 2 * channels, most, run), pairs
