"""A check for the damage that makes the HDF5 library loop for ever, where not even Ctrl-C reaches it."""

import re
import struct
from pathlib import Path
from typing import BinaryIO

_HEAP_START = re.compile(rb"GCOL\x01\0\0\0(.{4})\0{4}", re.DOTALL)  # signature, version and size
_ENTRY = struct.Struct("<H6xQ")  # index and size; the entry of index 0 is the free space at the heap's end
_BYTES_A_READ = 1 << 22


def require_whole_heaps(path: Path) -> None:
    """Raise a ValueError unless the entries of each global heap, which holds the file's strings, lead to its end."""
    length = path.stat().st_size
    with path.open("rb") as file:
        for offset in range(0, length, _BYTES_A_READ):
            file.seek(offset)
            for heap in _HEAP_START.finditer(file.read(_BYTES_A_READ + 15)):  # A heap's 16-byte start may straddle two.
                end = min(offset + heap.start() + int.from_bytes(heap[1], "little"), length)
                _walk_heap(file, offset + heap.end(), end)


def _walk_heap(file: BinaryIO, position: int, end: int) -> None:
    while position + _ENTRY.size <= end:
        file.seek(position)
        index, size = _ENTRY.unpack(file.read(_ENTRY.size))
        step = _ENTRY.size + -(-size // 8) * 8 if index else size
        if not 0 < step <= end - position:
            raise ValueError(f"its heap of strings is broken at byte {position:,}")
        position += step
