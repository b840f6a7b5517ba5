"""Where a training recording's object lies, so that nobody has to draw its box."""

import numpy as np
from scipy.ndimage import uniform_filter

from spikewright.events.augment import taken

_STRAY_SHARE = 0.002  # of the events, on each side, that may lie outside a box
_CELLS_ALONG, _SMALLEST_CELL = 48, 4
_BUSY_DEVIATIONS = 4
_MOST_COVERED = 0.4  # An object that covers more of the picture leaves too little of it to tell noise by.
_MOST_DISPERSION = 1.8  # the variance of the cells' counts over their mean, which is one for random events


def extent(events: np.ndarray) -> np.ndarray:
    """(left, top, right, bottom) around all but a few stray events."""
    strays = int(_STRAY_SHARE * len(events))
    (left, right), (top, bottom) = (
        np.bincount(events[axis]).cumsum().searchsorted((strays + 1, len(events) - strays)) for axis in "xy"
    )
    return np.array([left, top, right + 1, bottom + 1], float)


def box_amid_noise(events: np.ndarray) -> np.ndarray:
    """The extent of what stands out from even noise around it or, if nothing does, that of all the events.

    A faint object with one bright part looks the same, so this is only for data sets in which it often finds something.
    """
    whole = extent(events)
    side = max(int((whole[2:] - whole[:2]).max()) // _CELLS_ALONG, _SMALLEST_CELL)
    columns, rows = ((events[axis] - int(start)) // side for axis, start in zip("xy", whole[:2], strict=True))
    width, height = ((whole[2:] - whole[:2]) // side).astype(int)
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    if not is_inside.any():
        return whole
    events, cells = taken(events, is_inside), rows[is_inside].astype(int) * width + columns[is_inside]
    is_object = _busy_cells_amid_noise(np.bincount(cells, minlength=width * height).reshape(height, width))
    return extent(taken(events, is_object.ravel()[cells])) if is_object.any() else whole


def _busy_cells_amid_noise(counts: np.ndarray) -> np.ndarray:
    """The cells that stand out, if all around them looks like noise. Otherwise none."""
    floor = np.median(counts)
    is_busy = counts > floor + _BUSY_DEVIATIONS * np.sqrt(floor + 0.5)
    # A busy cell with fewer than two busy neighbours holds a hot pixel, or is chance.
    is_object = is_busy & (uniform_filter(9.0 * is_busy, 3, mode="constant") > 2.5)
    rows, columns = (np.flatnonzero(is_object.any(axis=axis)) for axis in (1, 0))
    if len(rows) == 0:
        return is_object
    is_around = np.ones_like(is_busy)
    is_around[max(rows[0] - 1, 0) : rows[-1] + 2, max(columns[0] - 1, 0) : columns[-1] + 2] = False
    if is_around.mean() < 1 - _MOST_COVERED:
        return np.zeros_like(is_busy)
    around = counts[is_around & ~is_busy]
    return is_object & (around.var() <= _MOST_DISPERSION * around.mean())
