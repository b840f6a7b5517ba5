"""Memory as compiled code wants it."""

from typing import Any

import numpy as np

CACHE_LINE = 64
_WORDS_A_LINE = CACHE_LINE // 4


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def aligned(count: int, dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][:size].view(dtype)


class Table:
    """All that a kernel needs to know of a network, as one int32 array: a header, and then sections."""

    def __init__(self, header_fields: int) -> None:
        self._size = round_up(header_fields, _WORDS_A_LINE)
        self._parts = [np.zeros(self._size, np.int32)]

    def add(self, values: Any) -> int:
        """Append a section, on a cache line of its own, and return its start. Floats keep their bits."""
        array, start = np.ascontiguousarray(values).ravel(), self._size
        words = array.view(np.int32) if array.dtype.kind == "f" else array.astype(np.int32, copy=False)
        self._parts += [words, np.zeros(-len(words) % _WORDS_A_LINE, np.int32)]
        self._size += round_up(len(words), _WORDS_A_LINE)
        return start

    def finished(self, header: list[int]) -> np.ndarray:
        self._parts[0][: len(header)] = header
        return np.concatenate(self._parts, out=aligned(self._size, np.int32))
