"""Events as a camera with half as many pixels along each side would see them.

Each square of four pixels adds up its polarities, and sends an event whenever the sum has moved by two. An edge moves
all four the same way and comes through. Noise mostly cancels: it takes four random events on average to move by two,
so the noise of one pixel stays the same at every size.
"""

import numpy as np

from spikewright.engine.events.entry_points import unpack
from spikewright.engine.jit import entry
from spikewright.engine.vectors import at, pointer


def fresh_sums(width: int, height: int) -> np.ndarray:
    """What `halve` remembers of a view of this size."""
    return np.zeros((-(-height // 2), -(-width // 2)), np.int8)


def halve(events: np.ndarray, sums: np.ndarray, region: tuple[int, ...], now: int) -> np.ndarray:
    """The halved events of a `region` (left, top, width, height). As in a stream, time never goes back from `now`."""
    halved = np.empty(len(events), events.dtype)
    return halved[: _halve(events, sums, *region, now, halved)]


@entry
def _halve(
    events: np.ndarray, sums: np.ndarray, left: int, top: int, width: int, height: int, now: int, halved: np.ndarray
) -> int:
    words, out, count = pointer(events.view(np.int64)), pointer(halved.view(np.int64)), 0
    for index in range(len(events)):
        t, x, y, polarity = unpack(words, index)
        now, column, row = max(now, t), x - left, y - top
        if 0 <= column < width and 0 <= row < height:
            square = at(pointer(sums), (row >> 1) * sums.shape[1] + (column >> 1))
            total = square[0] + (1 if polarity > 0 else -1)
            # Always written, and overwritten unless it is sent: a branch here would often be mispredicted.
            out[2 * count], out[2 * count + 1] = now, column >> 1 | row >> 1 << 16 | (total > 0) << 32
            square[0] = 0 if abs(total) == 2 else total
            count += abs(total) == 2
    return count
