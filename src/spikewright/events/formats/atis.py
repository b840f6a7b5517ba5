"""The headerless five-byte events of N-MNIST and N-Caltech101."""

from pathlib import Path

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.formats import decoders
from spikewright.events.formats.source import EventFile, decoded


def looks_right(path: Path) -> bool:
    """Whether the first events lie on the sensor, and their times advance."""
    start = np.trim_zeros(np.fromfile(path, np.uint8, 5000), "b")
    start = np.pad(start, (0, min(-len(start) % 5, path.stat().st_size - len(start))))
    _, y, high, middle, low = start[: len(start) // 5 * 5].reshape(-1, 5).astype(np.int64).T
    times = (((high & 127) << 16 | middle << 8 | low) + (np.cumsum(y == 240) << 13))[y < 240]
    stands_still = len(times) >= 100 and np.ptp(times) == 0
    runs_backwards = np.count_nonzero(np.diff(times) < 0) > len(times) // 10 + 1
    return not (len(y) == 0 or (y > 240).any() or stands_still or runs_backwards)


def open_atis(path: Path) -> EventFile:
    if not looks_right(path):
        raise SpikewrightError("its bytes are not ATIS events: rows lie off the sensor, or times do not advance")
    return EventFile(path, "ATIS", None, decoded(path, 0, decoders.atis, "u1", 5), 5)
