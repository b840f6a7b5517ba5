"""Small sums and statistics that the front end's parts share."""

import numpy as np

from spikewright.engine.portable import LANES, called, inlined, lanes, log, sum_lanes, zero_lanes

TINY = 1e-30
_ONES_THEN_ZEROS = np.repeat(np.array([1, 0], np.float32), LANES)


@inlined
def dot(values: np.ndarray, first: int, weights: np.ndarray, count: int) -> float:
    """`count` is a multiple of LANES."""
    sums = zero_lanes()
    for index in range(0, count, LANES):
        sums += lanes(values, first + index) * lanes(weights, index)
    return sum_lanes(sums)


@called
def unlikeness(one: np.ndarray, other: np.ndarray, first: int, end: int) -> float:
    """From 0 for the same wave over this stretch, whatever its baseline, through 1 for unrelated ones, to 2.

    Both arrays must go on for LANES values after it."""
    my_sums = their_sums = squares = differences = zero_lanes()
    for index in range(first, end, LANES):
        inside = lanes(_ONES_THEN_ZEROS, max(index + LANES - end, 0))
        a, b = lanes(one, index) * inside, lanes(other, index) * inside
        my_sums, their_sums = my_sums + a, their_sums + b
        squares, differences = squares + (a * a + b * b), differences + (a - b) * (a - b)
    mine, theirs, count = sum_lanes(my_sums), sum_lanes(their_sums), end - first
    spread = sum_lanes(squares) - (mine * mine + theirs * theirs) / count
    return min(max((sum_lanes(differences) - (mine - theirs) * (mine - theirs) / count) / (spread + TINY), 0.0), 2.0)


@called
def log_ratio(value: float, other: float) -> float:
    return log((value + TINY) / (other + TINY))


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
