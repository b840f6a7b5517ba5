"""Moving values between positions: upsampling, the spreading of a transposed convolution, and broadcasting."""

from dataclasses import dataclass
from math import prod

import numpy as np

from spikewright.network.kernel import Pair
from spikewright.network.storage.records import stored_as


@stored_as("taps", "sources weights")
@dataclass(frozen=True, eq=False)
class Taps:
    """Along one axis, y[p] = sum over k of weights[p, k] * x[sources[p, k]]."""

    sources: np.ndarray
    weights: np.ndarray

    @staticmethod
    def picking(sources: np.ndarray) -> "Taps":
        """Each position copies one of the input's or, where its source is negative, is zero."""
        return Taps(np.maximum(sources, 0)[:, None].astype(np.int32), (sources >= 0)[:, None].astype(np.int32))

    @staticmethod
    def spreading(length: int, gap: int) -> "Taps":
        """The input's positions that far apart, with zeros between."""
        sources, between = np.divmod(np.arange((length - 1) * gap + 1), gap)
        return Taps.picking(np.where(between, -1, sources))

    @staticmethod
    def averaging(length: int, wanted: int) -> "Taps":
        """The means of an adaptive pool, whose windows may overlap and differ in length."""
        edges = np.arange(wanted + 1)[:, None] * length
        firsts, ends = edges[:-1] // wanted, -(-edges[1:] // wanted)
        sources = firsts + np.arange((ends - firsts).max())
        if sources.shape[1] == 1:
            return Taps.picking(sources[:, 0])
        return Taps(np.minimum(sources, ends - 1).astype(np.int32), (sources < ends) / (ends - firsts))

    @staticmethod
    def between(places: np.ndarray, length: int) -> "Taps":
        """Linear interpolation at these fractional places, which are first clipped to the input."""
        places = np.clip(places, 0, length - 1)
        before = np.floor(places).astype(np.int32)
        sources = np.column_stack([before, np.minimum(before + 1, length - 1)])
        return Taps(sources, np.column_stack([1 - (places - before), places - before]))

    def transposed(self, length: int) -> "Taps":
        """The same weights, from the output back to an input of that length."""
        positions, taps = np.nonzero(self.weights)
        order = np.argsort(self.sources[positions, taps], kind="stable")
        positions, taps = positions[order], taps[order]
        sources = self.sources[positions, taps]
        slots = np.arange(len(sources)) - np.searchsorted(sources, sources)  # among the readers of one source
        shape = length, slots.max(initial=0) + 1
        readers, weights = np.zeros(shape, int), np.zeros(shape, self.weights.dtype)
        readers[sources, slots], weights[sources, slots] = positions, self.weights[positions, taps]
        return Taps(readers, weights)

    def apply(self, x: np.ndarray, axis: int) -> np.ndarray:
        shape = (-1,) + (1,) * (x.ndim - 1 - axis)
        taps = zip(self.sources.T, self.weights.T.astype(x.dtype), strict=True)
        # `take` would first copy all of a channel-last `x`, for every tap.
        parts = (x[(slice(None),) * axis + (sources,)] * weights.reshape(shape) for sources, weights in taps)
        return sum(parts, x.dtype.type(0))


@stored_as("resampling", "rows columns")
@dataclass(frozen=True, eq=False)
class Resampling:
    """The same for every channel of a grid."""

    rows: Taps
    columns: Taps

    @property
    def size(self) -> Pair:
        return len(self.rows.sources), len(self.columns.sources)

    @property
    def only_copies(self) -> bool:
        return all(
            each.weights.shape[1] == 1 and np.isin(each.weights, (0, 1)).all() for each in (self.rows, self.columns)
        )

    @property
    def largest_gain(self) -> float:
        return prod(np.abs(each.weights, dtype=float).sum(axis=1).max() for each in (self.rows, self.columns))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.columns.apply(self.rows.apply(x, 2), 3)

    def apply_transposed(self, y: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """The gradient of an input of that height and width, from the gradient `y` of the output."""
        back = Resampling(self.rows.transposed(size[0]), self.columns.transposed(size[1]))
        return back.apply(y.astype(float)).astype(y.dtype)

    def fan_out(self, onward: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """The synapses that leave each cell of the input, given those that leave each cell of the output."""
        links = Resampling(*(Taps(each.sources, each.weights != 0) for each in (self.rows, self.columns)))
        return links.apply_transposed(onward[None], size)[0]
