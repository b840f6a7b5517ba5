"""Small sums and statistics that the front end's parts share."""

import numpy as np
from numba import njit

from spikewright.engine.jit import called, inlined

TINY = 1e-30
summing = njit(fastmath={"reassoc", "contract"}, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""A loop whose sums may be taken in any fixed order, so that it runs on vectors."""


@summing
def dot(values: np.ndarray, first: int, weights: np.ndarray, count: int) -> np.float32:
    total = np.float32(0)
    for index in range(count):
        total += values[np.uint64(first + index)] * weights[np.uint64(index)]
    return total


@summing
def unlikeness(one: np.ndarray, other: np.ndarray, first: int, end: int) -> float:
    """From 0 for the same wave over this stretch, whatever its baseline, through 1 for unrelated ones, to 2."""
    mine = theirs = squares = differences = np.float32(0)
    for index in range(first, end):
        a, b = one[np.uint64(index)], other[np.uint64(index)]
        mine, theirs = mine + a, theirs + b
        squares, differences = squares + a * a + b * b, differences + (a - b) * (a - b)
    count = end - first
    spread = squares - (mine * mine + theirs * theirs) / count
    return min(max(float((differences - (mine - theirs) ** 2 / count) / (spread + TINY)), 0.0), 2.0)


@inlined
def log_ratio(value: float, other: float) -> float:
    return np.float64(np.log(np.float32((value + TINY) / (other + TINY))))


@inlined
def bounded(value: float) -> float:
    """Into the range that the networks take."""
    return min(value, 2.0) if value > -2 else -2.0


@called
def remember(ring: np.ndarray, ordered: np.ndarray, count: int, value: float) -> None:
    """Put a value in place of the oldest in a ring that has taken `count`, and in the ring's sorted copy."""
    place = min(count, len(ring) - 1)
    if count >= len(ring):
        oldest = ring[count % len(ring)]
        while place and ordered[place] != oldest:
            place -= 1
        while place < len(ring) - 1 and ordered[place + 1] < value:
            ordered[place] = ordered[place + 1]
            place += 1
    while place and ordered[place - 1] > value:
        ordered[place] = ordered[place - 1]
        place -= 1
    ring[count % len(ring)] = ordered[place] = value


@inlined
def quantile(ordered: np.ndarray, count: int, share: float) -> float:
    return ordered[int(share * (min(count, len(ordered)) - 1) + 0.5)]
