"""A tensor as an affine function of the neurons before it, carried through linear layers."""

from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network.kernel import Grid, Kernel, as_grid
from spikewright.network.layers import Affine, AvgPool, Conv, Dense, Reshape, Slice, Transpose, Window
from spikewright.network.populations import Projection

LinearLayer = Dense | Conv | AvgPool | Affine | Slice | Reshape | Transpose
Border = tuple[int, int, float]
"""An axis, a position on it, and the gain there as a multiple of the gain in the middle."""
MOST_MATRIX_ENTRIES = 1 << 27
_MOST_BORDERS = 32


def identity_order(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(prod(shape)).reshape(shape)


@dataclass(frozen=True, eq=False)
class Linear:
    """tensor = (sum of the terms, a grid).flat[order] + constant.

    Reshapes and transposes only rearrange `order`. The constant is a whole tensor, so it stays exact at
    the borders of padded layers.
    """

    terms: tuple[Projection, ...]
    order: np.ndarray
    constant: np.ndarray

    @staticmethod
    def of(source: str, grid: Grid, order: np.ndarray) -> "Linear":
        return Linear((Projection(source, Kernel.diagonal(np.ones(grid[0]), grid[1:])),), order, np.zeros(order.shape))

    @property
    def grid(self) -> Grid:
        return self.terms[0].kernel.grid

    @property
    def is_in_grid_order(self) -> bool:
        shape = self.order.shape
        return len(shape) <= 3 and as_grid(shape) == self.grid and np.array_equal(self.order, identity_order(shape))

    def axes_to_grid(self) -> tuple[int, ...] | None:
        """The transposition that puts this tensor in its grid's order, if one does."""
        orders = permutations(range(self.order.ndim)) if self.order.ndim <= 3 else ()
        return next((axes for axes in orders if replace(self, order=self.order.transpose(axes)).is_in_grid_order), None)

    @property
    def bias(self) -> np.ndarray:
        return self._by_channel(self.constant)

    def _by_channel(self, values: np.ndarray) -> np.ndarray:
        """Values for this tensor put on its grid, as (channels, 1, 1) where each channel has only one."""
        on_grid = np.empty(self.grid)
        on_grid.flat[self.order] = np.broadcast_to(values, self.order.shape)
        corner = on_grid[:, :1, :1]
        return corner if np.allclose(on_grid, corner, rtol=1e-9, atol=0) else on_grid

    def border_gains(self, gain: np.ndarray) -> list[Border]:
        """The few rows and columns that have a gain of their own, as after an average pool that does not count its
        padding. Empty where the gain has another pattern."""
        if not self.is_in_grid_order or self.order.ndim == 1:
            return []
        gain = np.broadcast_to(gain, self.grid if self.order.ndim == 3 else self.order.shape).reshape(self.grid)
        row, column = self.grid[1] // 2, self.grid[2] // 2
        if not gain[0, row, column]:
            return []
        rows, columns = gain[0, :, column] / gain[0, row, column], gain[0, row] / gain[0, row, column]
        borders = [
            (axis, int(position), float(ratios[position]))
            for axis, ratios in enumerate((rows, columns), self.order.ndim - 2)
            for position in np.flatnonzero(ratios != 1)
        ]
        is_product = np.allclose(gain, gain[:, row, column, None, None] * np.outer(rows, columns), rtol=1e-6, atol=0)
        return borders if is_product and len(borders) <= _MOST_BORDERS else []

    def is_flattened_for(self, window: Window) -> bool:
        """Whether this is its grid with the positions in one row, and the window covers exactly that row."""
        shape = self.order.shape
        is_flat = shape == (self.grid[0], prod(self.grid[1:])) and np.array_equal(self.order, identity_order(shape))
        return is_flat and window.size == shape[1:] and window.padding_before == window.padding_after == (0,)

    def kernel_for(self, layer: LinearLayer) -> Kernel | None:
        """The layer as a kernel on this tensor's grid, where it is one."""
        if isinstance(layer, Conv | AvgPool | Slice) and self.is_in_grid_order:
            return layer.kernel(self.order.shape)
        return None

    def merging_kernel(self, layer: LinearLayer) -> Kernel | None:
        """The kernel that the layer would put after every term. None where it only rearranges or scales channels."""
        if isinstance(layer, Reshape | Transpose):
            return None
        if isinstance(layer, Affine) and self._by_channel(layer.gain).shape[1:] == (1, 1):
            return None
        return self.kernel_for(layer) or self._dense_kernel(layer, layer.apply(self.constant[None]).size)

    def through(self, layer: LinearLayer, kernel: Kernel | None = None) -> "Linear":
        """`kernel` saves working out the `merging_kernel` again."""
        constant, kernel = layer.apply(self.constant[None])[0], kernel or self.merging_kernel(layer)
        if kernel:
            terms = (replace(term, kernel=term.kernel.then(kernel)) for term in self.terms)
            return Linear(tuple(terms), identity_order(constant.shape), constant)
        if isinstance(layer, Affine):
            return replace(self.scaled(self._by_channel(layer.gain)), constant=constant)
        return Linear(self.terms, layer.apply(self.order[None])[0], constant)

    def scaled(self, gains: np.ndarray) -> "Linear":
        """With a gain on each channel of the terms. The constant stays."""
        return replace(self, terms=tuple(replace(term, kernel=term.kernel.scaled(gains)) for term in self.terms))

    def plus(self, other: "Linear") -> "Linear":
        if self.grid != other.grid or not np.array_equal(self.order, other.order):
            return self.flattened().plus(other.flattened())
        return Linear(self.terms + other.terms, self.order, self.constant + other.constant)

    def flattened(self) -> "Linear":
        kernel = self._dense_kernel(Reshape(self.order.shape), self.order.size)
        terms = (replace(term, kernel=term.kernel.then(kernel)) for term in self.terms)
        return Linear(tuple(terms), identity_order(self.order.shape), self.constant)

    def _dense_kernel(self, layer: LinearLayer, outputs: int) -> Kernel:
        """Any linear layer as one weight for each pair of input and output."""
        inputs = self.order.size
        if isinstance(layer, Dense) and inputs == layer.weight.shape[1]:
            matrix = layer.weight
        elif isinstance(layer, Affine) and inputs**2 > MOST_MATRIX_ENTRIES:
            raise SpikewrightError(
                f"each of its {inputs:,} values has a gain of its own, where a channel's positions must share one "
                "(for Keras's PReLU, set shared_axes)"
            )
        elif inputs * max(inputs, outputs) > MOST_MATRIX_ENTRIES:
            raise SpikewrightError(f"its {inputs:,} inputs are in an order that no convolution can follow")
        else:
            basis = np.eye(inputs + 1, inputs).reshape(-1, *self.order.shape)  # ends in a row of zeros
            responses = layer.apply(basis).reshape(inputs + 1, outputs)
            matrix = (responses[:-1] - responses[-1]).T
        weight = np.zeros((outputs, prod(self.grid)), matrix.dtype)
        weight[:, self.order.ravel()] = matrix
        return Kernel(weight.reshape(outputs, *self.grid), (1, 1))
