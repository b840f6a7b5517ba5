"""The headerless five-byte events of N-MNIST and N-Caltech101."""

from pathlib import Path

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.formats import decoders
from spikewright.events.formats.source import EventFile, decoded


def open_atis(path: Path) -> EventFile:
    start = np.trim_zeros(np.fromfile(path, np.uint8, 5000), "b")
    start = np.pad(start, (0, min(-len(start) % 5, path.stat().st_size - len(start))))
    _, y, high, middle, low = start[: len(start) // 5 * 5].reshape(-1, 5).astype(np.int64).T
    times = (((high & 127) << 16 | middle << 8 | low) + (np.cumsum(y == 240) << 13))[y < 240]
    stands_still = len(times) >= 100 and np.ptp(times) == 0
    if len(y) == 0 or (y > 240).any() or stands_still or np.count_nonzero(np.diff(times) < 0) > len(times) // 10 + 1:
        raise SpikewrightError("its bytes are not ATIS events: rows lie off the sensor, or times do not advance")
    return EventFile(path, "ATIS", None, decoded(path, 0, decoders.atis, "u1", 5), 5)
