"""Winograd's F(2x2, 3x3) in exact integers: 16 products for a square of four outputs, where a plain sum takes 36.

The weights are transformed at four times their value, so that they stay whole. Sums may wrap around on the way, as
long as four times the result fits 32 bits.
"""

import numpy as np

from spikewright.engine.jit import Lanes, Pointer, called, inlined
from spikewright.engine.temporal.products import BLOCK
from spikewright.engine.vectors import at, keep_rolled, load, store, view
from spikewright.network.kernel import Kernel
from spikewright.network.populations import WEIGHT_LIMIT, Projection, peak_sum

SQUARE, TERMS = 4, 16
MOST_SQUARES = 24  # in a strip
TERM_STRIDE = (MOST_SQUARES + 1) * BLOCK  # between two terms' sums; the spare row spreads them over the cache
SUM_LIMIT, MOST_LEVELS = 2**29 - 1, WEIGHT_LIMIT // SQUARE
_WEIGHT_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32)


def has_its_shape(projection: Projection) -> bool:
    """Whether the kernel is one that gains."""
    kernel = projection.kernel
    is_plain = (kernel.weight.shape[2:], kernel.stride, kernel.dilation, kernel.groups) == ((3, 3), (1, 1), (1, 1), 1)
    is_large = kernel.weight.shape[1] >= BLOCK and min(kernel.size) >= 6
    return is_plain and is_large and not projection.is_analogue


def transformed_weights(projection: Projection, levels: int) -> Kernel | None:
    """As a kernel with a tap row for each term. None where the numbers would not fit."""
    weight = projection.kernel.weight
    peak = peak_sum((projection,), np.zeros((len(weight), 1, 1)), {projection.source: levels}).max()
    if levels > MOST_LEVELS or peak > SUM_LIMIT:
        return None
    terms = weight.reshape(-1, 9).astype(np.float32) @ np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM).T
    fits = max(terms.max(), -terms.min()) <= WEIGHT_LIMIT
    return Kernel(terms.astype(np.int16).reshape(*weight.shape[:2], TERMS, 1), (1, 1)) if fits else None


@inlined
def _spread(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> tuple:
    return a - c, b + c, c - b, b - d


@inlined
def _four_blocks(row: Pointer, step: int) -> tuple:
    return load(row, BLOCK), load(at(row, step), BLOCK), load(at(row, 2 * step), BLOCK), load(at(row, 3 * step), BLOCK)


@inlined
def _row_of_levels(row: Pointer, step: int) -> tuple:
    a, b, c, d = _four_blocks(row, step)
    return _spread(a, b, c, d)


@called
def transform_levels(
    memory: Pointer, corners: Pointer, squares: int, row_size: int, channels: int, into: Pointer
) -> None:
    """From the 4 x 4 levels at each of `corners` to `into`, as (term, square, channel). Sizes are in levels."""
    term_size = (MOST_SQUARES + 1) * channels
    for square in range(squares):
        corner = view(at(memory, corners[square]), np.int16)
        for first in range(0, channels, BLOCK):
            keep_rolled()
            top, out = at(corner, first), at(into, square * channels + first)
            a, b = _row_of_levels(top, channels), _row_of_levels(at(top, row_size), channels)
            c, d = _row_of_levels(at(top, 2 * row_size), channels), _row_of_levels(at(top, 3 * row_size), channels)
            for column in range(4):
                terms = _spread(a[column], b[column], c[column], d[column])
                for row in range(4):
                    store(at(out, (4 * row + column) * term_size), terms[row])


@inlined
def _row_of_terms(row: Pointer) -> tuple:
    a, b, c, d = _four_blocks(row, np.int64(TERM_STRIDE))
    return a + b + c, b - c - d


@called
def add_squares(terms: Pointer, squares: int, sums: Pointer, has_sums: bool) -> None:
    """Add each square's four outputs to `sums`, or else set them, from its 16 terms."""
    size = 4 * TERM_STRIDE
    for square in range(squares):
        keep_rolled()
        top = at(terms, square * BLOCK)
        a, b = _row_of_terms(top), _row_of_terms(at(top, size))
        c, d = _row_of_terms(at(top, 2 * size)), _row_of_terms(at(top, 3 * size))
        for column in range(2):
            outputs = a[column] + b[column] + c[column], b[column] - c[column] - d[column]
            for row in range(2):
                out, lanes = at(sums, (SQUARE * square + 2 * row + column) * BLOCK), outputs[row] >> 2
                store(out, load(out, BLOCK) + lanes if has_sums else lanes)
