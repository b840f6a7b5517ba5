"""The one linear map. Dense layers, convolutions, average pools and shortcuts are all 2-D kernels."""

from dataclasses import dataclass, replace
from math import gcd

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spikewright.network.storage.records import stored_as

Pair = tuple[int, int]
Grid = tuple[int, int, int]
"""Channels, height, width. A vector is (length, 1, 1) and a 1-D signal (channels, 1, length)."""


def as_grid(shape: tuple[int, ...]) -> Grid:
    height, width = (1, 1, *shape[1:])[-2:]
    return shape[0], height, width


def as_shape(grid: Grid) -> tuple[int, ...]:
    """The grid as a vector, 1-D signal or image."""
    channels, height, width = grid
    return grid if height > 1 else (channels, width) if width > 1 else (channels,)


@stored_as("kernel", "weight size stride padding dilation groups")
@dataclass(frozen=True, eq=False)
class Kernel:
    """y[o, p] = sum over c, k of weight[o, c, k] * x[c, p * stride - padding + k * dilation].

    `x` is zero outside its grid, `p` runs over `size`, and a negative padding crops.
    """

    weight: np.ndarray  # outputs, inputs of a group, height, width
    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    @staticmethod
    def diagonal(gains: np.ndarray, size: Pair) -> "Kernel":
        """Each channel times its own gain."""
        return Kernel(gains.reshape(-1, 1, 1, 1), size, groups=gains.size)

    @property
    def grid(self) -> Grid:
        return len(self.weight), *self.size

    @property
    def is_depthwise(self) -> bool:
        return self.groups == len(self.weight) and self.weight.shape[1] == 1

    @property
    def multiplies(self) -> int:
        return int(np.count_nonzero(self.weight)) * self.size[0] * self.size[1]

    def reach(self, axis: int, outputs: np.ndarray | None = None) -> np.ndarray:
        """The input position that each output position (rows) reads through each tap (columns)."""
        outputs = np.arange(self.size[axis]) if outputs is None else outputs
        taps = np.arange(self.weight.shape[2 + axis]) * self.dilation[axis]
        return outputs[:, None] * self.stride[axis] - self.padding[axis] + taps

    def margins(self, height: int, width: int) -> tuple[Pair, Pair]:
        """What to add to each side of an input (or cut, if negative) so that the taps cover it exactly."""
        bottom, right = (int(self.reach(axis)[-1, -1]) + 1 for axis in (0, 1))
        return (self.padding[0], bottom - height), (self.padding[1], right - width)

    def windows(self, x: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """A view of a batch as (sample, row, column, tap row, tap column, channel)."""
        (top, bottom), (left, right) = self.margins(*x.shape[2:])
        growth = [(0, 0), (max(top, 0), max(bottom, 0)), (max(left, 0), max(right, 0)), (0, 0)]
        x = x.transpose(0, 2, 3, 1)
        x = np.pad(x, growth, constant_values=fill) if np.any(growth) else x
        extent = [(taps - 1) * gap + 1 for taps, gap in zip(self.weight.shape[2:], self.dilation, strict=True)]
        view = sliding_window_view(x[:, max(-top, 0) :, max(-left, 0) :], extent, axis=(1, 2))
        view = view[:, :: self.stride[0], :: self.stride[1], :, :: self.dilation[0], :: self.dilation[1]]
        return np.moveaxis(view[:, : self.size[0], : self.size[1]], 3, -1)

    def apply(self, x: np.ndarray) -> np.ndarray:
        windows, weight = self.windows(x), self.weight.astype(x.dtype, copy=False)
        if self.is_depthwise:
            y = np.einsum("nyxijc,ijc->nyxc", windows, np.ascontiguousarray(weight[:, 0].transpose(1, 2, 0)))
        else:
            groups = zip(np.split(windows, self.groups, -1), np.split(weight, self.groups), strict=True)
            parts = [np.tensordot(inputs, taps.transpose(2, 3, 1, 0), 3) for inputs, taps in groups]
            y = parts[0] if self.groups == 1 else np.concatenate(parts, -1)
        return y.transpose(0, 3, 1, 2)

    def apply_transposed(self, y: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """The gradient of an input of that height and width, from the gradient `y` of the output."""
        y, weight = y.transpose(0, 2, 3, 1), self.weight.astype(y.dtype).transpose(2, 3, 0, 1)
        x, rows, columns = (
            np.zeros((len(y), *size, weight.shape[3] * self.groups), y.dtype),
            self.reach(0),
            self.reach(1),
        )
        for i, j in np.ndindex(weight.shape[:2]):
            (from_rows, to_rows), (from_columns, to_columns) = (
                self._inside(reached, axis, size[axis]) for axis, reached in enumerate((rows[:, i], columns[:, j]))
            )
            part, taps = y[:, from_rows, from_columns], np.ascontiguousarray(weight[i, j])
            if self.is_depthwise:
                x[:, to_rows, to_columns] += part * taps[:, 0]
            else:
                groups = zip(np.split(part, self.groups, -1), np.split(taps, self.groups), strict=True)
                x[:, to_rows, to_columns] += np.concatenate([np.tensordot(*pair, 1) for pair in groups], -1)
        return x.transpose(0, 3, 1, 2)

    def _inside(self, reached: np.ndarray, axis: int, length: int) -> tuple[slice, slice]:
        """Of one tap: the outputs that it finds input for, and that input."""
        first, end = np.searchsorted(reached, [0, length])
        if first == end:
            return slice(0), slice(0)
        return slice(first, end), slice(reached[first], reached[end - 1] + 1, self.stride[axis])

    def fan_out(self, source: Grid) -> np.ndarray:
        """How many non-zero weights leave each cell of the source."""
        by_tap = np.count_nonzero(self.weight.reshape(self.groups, -1, *self.weight.shape[1:]), axis=1)
        rows, columns = (np.zeros((self.weight.shape[2 + axis], source[1 + axis])) for axis in (0, 1))
        for axis, is_read in enumerate((rows, columns)):  # by tap and input position
            reached = self.reach(axis)
            is_inside = (reached >= 0) & (reached < source[1 + axis])
            is_read[np.nonzero(is_inside)[1], reached[is_inside]] = 1
        return (rows.T @ by_tap.reshape(source[0], *self.weight.shape[2:]) @ columns).astype(np.int64)

    def scaled(self, outputs: np.ndarray | float = 1.0, inputs: np.ndarray | float = 1.0) -> "Kernel":
        """The kernel with a gain on each output channel and each input channel."""
        count, fan_in = self.weight.shape[:2]
        by_group = np.broadcast_to(inputs, fan_in * self.groups).reshape(self.groups, fan_in)
        gains = np.repeat(by_group, count // self.groups, axis=0) * np.reshape(outputs, (-1, 1))
        return replace(self, weight=self.weight * gains[:, :, None, None])

    def by_source(self) -> np.ndarray:
        """The weights as (input channel, tap row, tap column, output of that channel's group)."""
        grouped = self.weight.reshape(self.groups, -1, *self.weight.shape[1:])
        return np.moveaxis(grouped, 1, -1).reshape(-1, *self.weight.shape[2:], grouped.shape[1])

    def regrouped(self, groups: int) -> np.ndarray:
        """The weights for fewer, larger groups, as (group, output, input, height, width)."""
        merged = self.groups // groups
        blocks = self.weight.reshape(groups, merged, -1, *self.weight.shape[1:])
        outputs, inputs, *taps = blocks.shape[2:]
        weight = np.zeros((groups, merged, outputs, merged, inputs, *taps), self.weight.dtype)
        for block in range(merged):
            weight[:, block, :, block] = blocks[:, block]
        return weight.reshape(groups, merged * outputs, merged * inputs, *taps)

    def can_feed(self, outer: "Kernel", source: Grid) -> bool:
        """Whether `then` is exact: not if the outer kernel's zero padding would lie over real input."""
        for axis in (0, 1):
            read = np.unique(outer.reach(axis))
            beyond = self.reach(axis, read[(read < 0) | (read >= self.size[axis])])
            if ((beyond >= 0) & (beyond < source[1 + axis])).any():
                return False
        return True

    def _merged_taps(self, outer: "Kernel") -> tuple[np.ndarray, np.ndarray, Pair]:
        """By axis, the tap of `then` that each outer tap (rows) and own tap (columns) meet in; and its dilation."""
        rows, columns = (
            np.arange(outer.weight.shape[2 + axis])[:, None] * outer.dilation[axis] * self.stride[axis]
            + np.arange(self.weight.shape[2 + axis]) * self.dilation[axis]
            for axis in (0, 1)
        )
        dilation = int(np.gcd.reduce(rows, None)) or 1, int(np.gcd.reduce(columns, None)) or 1
        return rows // dilation[0], columns // dilation[1], dilation

    def merged_size(self, outer: "Kernel") -> int:
        """How many weights `then` would have."""
        rows, columns, _ = self._merged_taps(outer)
        inputs = self.weight.shape[1] * self.groups // gcd(self.groups, outer.groups)
        return len(outer.weight) * inputs * int(rows.max() + 1) * int(columns.max() + 1)

    def then(self, outer: "Kernel") -> "Kernel":
        """One kernel that does this one and then `outer`."""
        if self.is_depthwise:
            groups, by_group = outer.groups, outer.regrouped(outer.groups)[..., None, None]
            products = by_group * self.weight.reshape(groups, 1, -1, 1, 1, *self.weight.shape[2:])
        else:
            groups = gcd(self.groups, outer.groups)
            products = np.einsum("gomab,gmcij->gocabij", outer.regrouped(groups), self.regrouped(groups), optimize=True)
        products = products.reshape(-1, *products.shape[2:])
        rows, columns, dilation = self._merged_taps(outer)
        weight = np.zeros((*products.shape[:2], rows.max() + 1, columns.max() + 1))
        for i, j in np.ndindex(self.weight.shape[2:]):
            weight[:, :, rows[:, i, None], columns[:, j]] += products[..., i, j]
        stride = self.stride[0] * outer.stride[0], self.stride[1] * outer.stride[1]
        top, left = (self.padding[axis] + outer.padding[axis] * self.stride[axis] for axis in (0, 1))
        return Kernel(weight, outer.size, stride, (top, left), dilation, groups)
