"""Memory as compiled code wants it."""

import numpy as np

CACHE_LINE = 64


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def aligned(count: int, dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][:size].view(dtype)
