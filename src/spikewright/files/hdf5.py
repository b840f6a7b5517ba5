"""A check for the damage that makes the HDF5 library loop for ever, where not even Ctrl-C reaches it."""

import mmap
import re
import struct
from pathlib import Path

_HEAP_START = re.compile(rb"GCOL\x01\0\0\0(.{4})\0{4}", re.DOTALL)  # signature, version and size
_ENTRY = struct.Struct("<H6xQ")  # index and size; the entry of index 0 is the free space at the heap's end


def require_whole_heaps(path: Path) -> None:
    """Raise a ValueError unless the entries of each global heap, which holds the file's strings, lead to its end."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for heap in list(_HEAP_START.finditer(content)):
            position, end = heap.end(), min(heap.start() + int.from_bytes(heap[1], "little"), len(content))
            while position + _ENTRY.size <= end:
                index, size = _ENTRY.unpack_from(content, position)
                step = _ENTRY.size + -(-size // 8) * 8 if index else size
                if not 0 < step <= end - position:
                    raise ValueError(f"its heap of strings is broken at byte {position:,}")
                position += step
