"""Compiled code that turns a sample into integers, as `InputCoding` defines them."""

from typing import Any

import numpy as np

from spikewright.engine.jit import Pointer, inlined
from spikewright.network.populations import INPUT_LIMIT

USUAL, UNUSUAL, NOT_FINITE = range(3)
"""What a batch's input is like: the worst of its samples."""


@inlined
def code_cells(
    x: Pointer, order: Pointer, offsets: Pointer, gains: Pointer, count: int, coded: Pointer
) -> tuple[Any, Any, bool]:
    """Code `count` neighbouring cells. Returns the lowest and the highest, and whether any was not finite."""
    lowest = highest = np.int32(0)
    is_broken = False
    for cell in range(count):
        value = np.rint((x[order[cell]] - offsets[cell]) * gains[cell])
        is_broken |= not abs(value) < np.inf
        whole = np.int32(np.fmax(np.fmin(value, INPUT_LIMIT), -INPUT_LIMIT))
        coded[cell], lowest, highest = whole, min(lowest, whole), max(highest, whole)
    return lowest, highest, is_broken


@inlined
def input_status(lowest: int, highest: int, is_broken: bool, unremarkable: Pointer) -> int:
    """`unremarkable` holds the three numbers of `input_range.unremarkable_range`."""
    if is_broken:
        return NOT_FINITE
    is_faint = 0 < max(highest, -lowest) < unremarkable[2]
    return UNUSUAL if lowest < unremarkable[0] or highest > unremarkable[1] or is_faint else USUAL
