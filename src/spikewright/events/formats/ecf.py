"""ECF, the compression of Prophesee's HDF5 files, which HDF5 itself can undo only with their plug-in.

A chunk is a 32-bit header (the number of events, then two flags), the times, and the addresses in one of three forms.
All numbers are little-endian. A section's decoder takes the place where it starts and returns where it ends, which
is past the end of the data if the chunk is damaged.
"""

from typing import Any

import numpy as np

from spikewright.engine.jit import announcing_compilation, called, entry, inlined
from spikewright.errors import SpikewrightError
from spikewright.events.arrays import EVENT

HDF5_FILTER = 36559
_MOST_EVENTS = 65_535
_ALL_PACKED, _COLUMNS_PACKED = 2, 1
# Where x, y and p lie in an event's second word.
_X, _Y, _P = 0, 16, 32


def decompress(chunk: bytes) -> np.ndarray:
    """The events of one chunk of the HDF5 dataset."""
    count = int.from_bytes(chunk[:4], "little") >> 2
    if count <= _MOST_EVENTS:
        words = np.zeros((count, 2), np.int64)
        with announcing_compilation("the reader of this format"):
            if _decode(np.frombuffer(chunk, np.uint8), words) <= len(chunk):
                return words.reshape(-1).view(EVENT)
    raise SpikewrightError("a chunk of its ECF-compressed events is damaged")


@inlined
def _number(data: np.ndarray, at: int, size: int) -> Any:
    """An unsigned number of `size` bytes, or zero past the end."""
    value = np.int64(0)
    if at + size <= len(data):
        for byte in range(size):
            value |= np.int64(data[np.uint64(at + byte)]) << 8 * byte
    return value


@inlined
def _times(data: np.ndarray, at: int, events: np.ndarray) -> int:
    """The first time in 64 bits; then bytes that each hold a step in time and how many events come after it.

    A count of 15 says that the true one follows in 16 bits. Steps of 15 mark the hexadecimal digits of a longer step.
    """
    time, at, done, digits = _number(data, at, 8), at + 8, 0, 0
    while done < len(events) and at <= len(data):
        byte, at = _number(data, at, 1), at + 1
        step, count = byte >> 4, byte & 15
        if step == 15:
            time, digits = time + (count << 4 * min(digits, 15)), digits + 1
            continue
        if count == 15:
            count, at = _number(data, at, 2), at + 2
        time, digits = time + step, 0
        for event in range(done, min(done + count, len(events))):
            events[event, 0] = time
        done += count
    return at


@called
def _runs(data: np.ndarray, at: int, events: np.ndarray, size: int, count_bits: int, field: int) -> int:
    """Words of `size` bytes: a value, and below it how often it repeats. All ones say that this follows in 16 bits."""
    done, longest = 0, (1 << count_bits) - 1
    while done < len(events) and at <= len(data):
        word, at = _number(data, at, size), at + size
        count = word & longest
        if count == longest:
            count, at = _number(data, at, 2), at + 2
        for event in range(done, min(done + count, len(events))):
            events[event, 1] |= word >> count_bits << field
        done += count
    return at


@inlined
def _masked_columns(data: np.ndarray, at: int, events: np.ndarray) -> int:
    """16-bit words: an event's x, then a bit for each of the next five columns, set where an event follows there."""
    done = 0
    while done < len(events) and at <= len(data):
        word, at = _number(data, at, 2), at + 2
        for step in range(6):
            if (word | 32) >> 5 - step & 1 and done < len(events):
                events[done, 1] |= (word >> 5) + step << _X
                done += 1
    return at


@inlined
def _packed(data: np.ndarray, at: int, events: np.ndarray, size: int) -> int:
    """Four addresses in three words of `size` bytes. From the top, an address is y (if it has room), x and p.

    Address k of a group has its low bits in the k lowest quarters of word k - 1, and the rest at the top of word k.
    """
    quarter, word = 2 * size, 0
    for event in range(len(events)):
        low_bits = (event & 3) * quarter
        address = word & (1 << low_bits) - 1
        if event & 3 < 3:
            word = _number(data, at + (3 * (event >> 2) + (event & 3)) * size, size)
            address |= word >> low_bits + quarter << low_bits
        events[event, 1] |= (address >> 12 & 2047) << _Y | (address >> 1 & 2047) << _X | (address & 1) << _P
    return at + (len(events) + 3) // 4 * 3 * size


@entry
def _decode(data: np.ndarray, events: np.ndarray) -> int:
    flags, at = _number(data, 0, 1), _times(data, 4, events)
    if flags & _ALL_PACKED:
        return _packed(data, at, events, 4)
    at = _runs(data, at, events, 2, 5, _Y)
    if flags & _COLUMNS_PACKED:
        return _packed(data, at, events, 2)
    return _runs(data, _masked_columns(data, at, events), events, 1, 7, _P)
