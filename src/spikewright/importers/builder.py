"""What every importer builds with. Frameworks' conventions for padding, pooling and resizing meet here, once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal

import numpy as np

from spikewright.importers import resizing
from spikewright.importers.graph import MOST_VALUES, Graph, Unsupported, broadcasts_to
from spikewright.network import layers
from spikewright.network.activations import UNBOUNDED, Framework, function_named
from spikewright.network.layers import Shape, Window
from spikewright.network.resampling import Taps

Padding = tuple[Any, Any] | Literal["same", "same_lower"]
"""Before and after each axis, or enough for ceil(length / stride) outputs with the odd one last or first."""
Pool = type[layers.AvgPool] | type[layers.MaxPool]
NO_SPIKING_FORM = "only linear layers, pools, gates and element-wise activations have a spiking form"
_HIGHEST_POWER = 8
_MOST_REVERSED = 4


def _for_one_sample(constant: Any, axes: int) -> np.ndarray:
    """Without the batch axis that a constant may have, where a model was exported for a fixed batch."""
    array = numbers(constant)
    if array.ndim != axes + 1:
        return array
    if not np.array_equal(array, np.broadcast_to(array[:1], array.shape), equal_nan=True):
        raise Unsupported(f"its constant of shape {array.shape} differs from one sample of a batch to the next")
    return array[0]


def numbers(values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def _ints(values: Any, count: int) -> Shape:
    return tuple(np.broadcast_to(np.array(values, int), count).tolist())


class Builder(Graph):
    """The frameworks' operations, each as nodes of the graph."""

    def dense(self, x: str, weight: Any, bias: Any = None) -> str:
        weight = numbers(weight)
        if weight.ndim != 2:
            raise Unsupported("its weights must be a matrix")
        return self.add(layers.Dense(weight, self._bias(bias, len(weight))), x)

    @staticmethod
    def _bias(bias: Any, outputs: int) -> np.ndarray:
        values = _for_one_sample(0 if bias is None else bias, 1)
        if not broadcasts_to(values.shape, (outputs,)):
            raise Unsupported(f"its bias of shape {values.shape} does not fit its {outputs} outputs")
        return numbers(np.broadcast_to(values, outputs))

    def _window(self, x: str, size: Any, stride: Any, dilation: Any, padding: Padding) -> Window:
        lengths = np.array(self.shape(x)[1:])
        if len(lengths) not in (1, 2):
            raise Unsupported(f"it needs channels and one or two more axes, and got {self.shape(x)}")
        size, stride, dilation = (_ints(values, len(lengths)) for values in (size, stride, dilation))
        if min(*size, *stride, *dilation) < 1:
            raise Unsupported("its size, stride and dilation must be positive")
        if isinstance(padding, str):
            whole = np.maximum((-(-lengths // stride) - 1) * stride + (np.array(size) - 1) * dilation + 1 - lengths, 0)
            before = (whole + (padding == "same_lower")) // 2
            padding = before, whole - before
        return Window(size, stride, dilation, *(_ints(side, len(lengths)) for side in padding))

    def conv(self, x: str, weight: Any, bias: Any, stride: Any, dilation: Any, padding: Padding, groups: int) -> str:
        """`weight` is (outputs, inputs of a group, *size)."""
        weight = numbers(weight)
        window = self._window(x, weight.shape[2:], stride, dilation, padding)
        if weight.shape[1] * groups != self.shape(x)[0] or len(weight) % groups:
            raise Unsupported(f"its weights {weight.shape} do not fit {self.shape(x)[0]} channels")
        return self.add(layers.Conv(weight, self._bias(bias, len(weight)), window, int(groups)), x)

    def conv_transpose(
        self, x: str, weight: Any, bias: Any, stride: Any, dilation: Any, crop: tuple[Any, Any], groups: int
    ) -> str:
        """`weight` is (inputs, outputs of a group, *size). `crop` is what is cut from the full output before and after
        each axis: the frameworks' padding, less any output padding at the end."""
        weight = numbers(weight)
        stated = self._window(x, weight.shape[2:], stride, dilation, crop)
        if len(weight) != self.shape(x)[0] or len(weight) % groups:
            raise Unsupported(f"its weights {weight.shape} do not fit {self.shape(x)[0]} channels")
        flipped = layers.ConvTranspose.turned(weight, groups)
        reach = (np.array(stated.size) - 1) * stated.dilation
        window = self._window(
            x, stated.size, 1, dilation, (reach - stated.padding_before, reach - stated.padding_after)
        )
        conv = layers.Conv(flipped, self._bias(bias, len(flipped)), window, int(groups))
        return self.add(layers.ConvTranspose(conv, stated.stride) if max(stated.stride) > 1 else conv, x)

    def resize(
        self,
        x: str,
        size: Sequence[int],
        mode: str,
        coordinates: str,
        rounding: str = "floor",
        *,
        scales: Sequence[float | None] | None = None,
        divides: bool = False,
    ) -> str:
        """To that `size` after the channels. `resizing.places` explains the conventions."""
        lengths = self.shape(x)[1:]
        if len(lengths) not in (1, 2) or len(size) != len(lengths):
            raise Unsupported(f"it needs channels and one or two more axes, and got {self.shape(x)}")
        if mode not in ("nearest", "linear"):
            raise Unsupported(f"only nearest and linear resizing are converted, not {mode}")
        if min(size) < 1 or prod(size) > MOST_VALUES:
            raise Unsupported(f"it resizes to {tuple(size)}; from 1 to {MOST_VALUES:,} values are possible")
        axes = []
        for length, wanted, scale in zip(lengths, size, scales or [None] * len(size), strict=True):
            if (at := resizing.places(length, int(wanted), coordinates, scale, divides)) is None:
                raise Unsupported(f"its coordinates, {coordinates}, are not converted")
            axes.append(resizing.taps(at, length, rounding if mode == "nearest" else None))
        is_idle = tuple(size) == lengths and not any(scale not in (None, 1) for scale in scales or ())
        return x if is_idle else self.add(layers.Resize(tuple(axes)), x)

    def pool(
        self,
        kind: Pool,
        x: str,
        size: Any,
        stride: Any,
        padding: Padding,
        *,
        dilation: Any = 1,
        ceil: bool = False,
        counts_padding: bool = False,
    ) -> str:
        """With `ceil`, a last window that overhangs is kept if it starts before the far padding."""
        shape, stated = self.shape(x), self._window(x, size, stride, dilation, padding)
        window = stated
        if ceil:
            overhang = np.minimum(
                np.add(stated.padding_after, stated.stride), (np.array(size) - 1) * stated.dilation + 1
            )
            window = replace(stated, padding_after=_ints(overhang - 1, len(shape) - 1))
        pooled = self.add(kind(window), x)
        if kind is layers.MaxPool:
            return pooled
        # AvgPool divides by the whole window, so windows over the border need a gain.
        margins = np.column_stack([window.padding_before, window.padding_after])
        counted = np.column_stack([stated.padding_before, stated.padding_after]) * counts_padding
        mask = np.pad(np.pad(np.ones(shape[1:]), counted, constant_values=1), np.maximum(margins - counted, 0))
        unpadded = replace(window, padding_before=_ints(0, len(margins)), padding_after=_ints(0, len(margins)))
        share = layers.AvgPool(unpadded).apply(mask[None, None])[0]
        return pooled if np.allclose(share, 1) else self.affine(pooled, 1 / share)

    def adaptive_pool(self, kind: Pool, x: str, size: Sequence[int]) -> str:
        lengths = self.shape(x)[1:]
        if kind is layers.AvgPool and len(size) == len(lengths) < 3 and any(np.remainder(lengths, size)):
            return self.add(layers.Resize(tuple(map(Taps.averaging, lengths, size))), x)
        if len(size) != len(lengths) or any(np.remainder(lengths, size)):
            raise Unsupported(f"the pooled size {tuple(size)} must divide the input's {lengths}")
        return self.pool(kind, x, np.floor_divide(lengths, size), np.floor_divide(lengths, size), (0, 0))

    def reduce(self, kind: Pool, x: str, axes: Sequence[int], keep: bool, is_sum: bool = False) -> str:
        shape, axes = self.shape(x), sorted(axes)
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        reduced = [1 if axis in axes else length for axis, length in enumerate(shape)]
        if 0 in axes:  # Pools leave the first axis alone, so the axes that stay go there.
            pooled = [shape[axis] for axis in axes] if len(axes) < 3 else [prod(shape) // prod(reduced)]
            turned = self.reshape(self.transpose(x, [*kept, *axes]), (prod(reduced), *pooled))
            x = self.adaptive_pool(kind, turned, [1] * len(pooled))
        else:
            x = self.adaptive_pool(kind, x, reduced[1:])
        x = self.affine(x, prod(shape) / prod(reduced)) if is_sum else x
        return self.reshape(x, reduced if keep else [shape[axis] for axis in kept])

    def affine(self, x: str, gain: Any = 1, shift: Any = 0) -> str:
        """Constants broadcast as in NumPy."""
        return self.add(layers.Affine(self._constant_for(x, gain), self._constant_for(x, shift)), x)

    def _constant_for(self, x: str, constant: Any) -> np.ndarray:
        shape = self.shape(x)
        array = _for_one_sample(constant, len(shape))
        if not broadcasts_to(array.shape, shape):
            raise Unsupported(f"a constant of shape {array.shape} would broadcast an activation of shape {shape}")
        return array

    def arithmetic(self, symbol: str, left: Any, right: Any) -> str:
        """`left symbol right` for +, -, * and /, where a side is a node or a constant."""
        if symbol == "/" and isinstance(right, str):
            symbol, right = "*", self.activation(right, "reciprocal")
        if isinstance(left, str) and isinstance(right, str):
            if symbol == "*":
                return self.add(layers.Multiply(), *self._aligned([left, right]))
            return self.sum(left, right if symbol == "+" else self.affine(right, -1))
        x, constant = (left, numbers(right)) if isinstance(left, str) else (right, numbers(left))
        if symbol in "*/":
            with np.errstate(divide="ignore"):  # An infinite gain is refused with the layer's name.
                return self.affine(x, constant if symbol == "*" else 1 / constant)
        if symbol == "-":
            return self.affine(x, 1, -constant) if x is left else self.affine(x, -1, constant)
        return self.affine(x, 1, constant)

    def sum(self, *inputs: str) -> str:
        return self.add(layers.Add(), *self._aligned(inputs))

    def extreme(self, kind: Literal["max", "min"], left: Any, right: Any) -> str:
        """The larger or smaller of each pair of values, where a side is a node or a constant."""
        x, other = (left, right) if isinstance(left, str) else (right, left)
        if not isinstance(other, str) and np.size(other) == 1:
            return self.clamp(x, other) if kind == "max" else self.clamp(x, None, other)
        excess = self.clamp(self.arithmetic("-", x, other), 0)
        return self.arithmetic("+", other, excess) if kind == "max" else self.arithmetic("-", x, excess)

    def compare(self, symbol: str, left: Any, right: Any) -> str:
        """One where `left symbol right` holds and else zero, for >, <, >= and <=."""
        sides = (left, right) if symbol in (">", "<=") else (right, left)
        is_above = self.activation(self.arithmetic("-", *sides), "step")
        return self.affine(is_above, -1, 1) if "=" in symbol else is_above

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> str:
        """As NumPy's `where`, for a condition of ones and zeros."""
        if not isinstance(condition, str):
            raise Unsupported("its condition is a constant")
        chosen = self.arithmetic("*", condition, if_true)
        return self.sum(chosen, self.arithmetic("*", self.affine(condition, -1, 1), if_false))

    def power(self, x: Any, exponent: Any) -> str:
        if isinstance(exponent, str) or np.size(exponent) != 1:
            raise Unsupported("its exponent must be one constant")
        exponent = float(np.ravel(exponent)[0])
        if exponent < 0:
            return self.activation(self.power(x, -exponent), "reciprocal")
        if exponent == 0.5:
            return self.activation(x, "sqrt")
        if exponent not in range(1, _HIGHEST_POWER + 1):
            raise Unsupported(f"its exponent is {exponent:g}, not 0.5 or a whole number from 1 to {_HIGHEST_POWER}")
        return x if exponent == 1 else self.arithmetic("*", self.power(x, exponent - 1), x)

    def activation(self, x: str, function: str, *parameters: float) -> str:
        """A function of the table in `network.activations`."""
        if not np.isfinite(parameters).all():
            raise Unsupported("its settings are not finite")
        return self.add(layers.Activation(function, tuple(map(float, parameters))), x)

    def named_activation(self, x: str, framework: Framework, name: str, settings: Mapping[str, Any]) -> str:
        """By its name and settings in that framework."""
        if (found := function_named(framework, name, settings)) is None:
            raise Unsupported(f"its activation is {name}, which is not converted with these settings")
        return self.activation(x, found[0], *found[1])

    def prelu(self, x: str, slope: Any) -> str:
        slope = self._constant_for(x, slope)
        return self.activation(x, "leaky-relu", slope.item()) if slope.size == 1 else self.add(layers.Prelu(slope), x)

    def batch_norm(self, x: str, axis: int, mean: Any, variance: Any, gamma: Any, beta: Any, epsilon: float) -> str:
        with np.errstate(invalid="ignore", divide="ignore"):
            gain = numbers(1 if gamma is None else gamma) / np.sqrt(numbers(variance) + epsilon)
        shift = numbers(0 if beta is None else beta) - gain * numbers(mean)
        along = gain.shape + (1,) * (len(self.shape(x)) - axis - gain.ndim)
        return self.affine(x, gain.reshape(along), shift.reshape(along))

    def clamp(self, x: str, low: Any, high: Any = None) -> str:
        """A bound may be None, a constant or a node."""
        if any(isinstance(bound, str) or np.size(bound) != 1 for bound in (low, high)):
            x = x if low is None else self.extreme("max", x, low)
            return x if high is None else self.extreme("min", x, high)
        low, high = (
            float(np.clip(np.ravel(default if bound is None else bound).astype(float)[0], -UNBOUNDED, UNBOUNDED))
            for bound, default in ((low, -UNBOUNDED), (high, UNBOUNDED))
        )
        if low == 0 < high:
            return self.add(layers.Relu(None if high > 1e38 else high), x)
        return x if min(-low, high) > 1e38 else self.activation(x, "clip", min(low, high), high)

    def pad(self, x: str, before: Sequence[int], after: Sequence[int], fill: Any = 0) -> str:
        """With a constant, on each axis; a negative amount crops."""
        if fill:
            return self.affine(self.pad(self.affine(x, 1, -fill), before, after), 1, fill)
        shape = self.shape(x)
        size = _ints(np.add(shape, before) + after, len(shape))
        layer = layers.Slice(_ints(np.negative(before), len(shape)), _ints(1, len(shape)), size)
        return self.add(layer, x) if np.any([before, after]) else x

    def pad_with_copies(self, x: str, before: Sequence[int], after: Sequence[int], mode: Any) -> str:
        """In one of NumPy's modes, such as "reflect" or "edge"."""
        shape = self.shape(x)
        if (
            len(shape) not in (2, 3)
            or before[0]
            or after[0]
            or not 0 <= np.min([before, after]) <= np.max([before, after]) <= max(shape)
        ):
            raise Unsupported("only rows and columns can be padded with copies, and only once")
        picks = (
            np.pad(np.arange(length), margins, mode) for length, *margins in zip(shape, before, after, strict=True)
        )
        return self.add(layers.Resize(tuple(map(Taps.picking, picks))[1:]), x)

    def rearrange(self, x: str, parts: Sequence[int], axes: Sequence[int], shape: Sequence[int]) -> str:
        """Split the axes into `parts`, transpose those, and join them into `shape`."""
        return self.reshape(self.transpose(self.reshape(x, parts), axes), shape)

    def slice(self, x: str, axis: int, bounds: slice) -> str:
        shape = list(self.shape(x))
        picked, start, step = range(shape[axis])[bounds], [0] * len(shape), [1] * len(shape)
        if picked == range(shape[axis]):
            return x
        if picked.step < 0:  # as from RGB to BGR
            if not 0 < len(picked) <= _MOST_REVERSED:
                raise Unsupported(f"it reverses an axis of more than {_MOST_REVERSED} values")
            return self.add(layers.Concat(axis), *(self.slice(x, axis, slice(index, index + 1)) for index in picked))
        start[axis], step[axis], shape[axis] = picked.start, picked.step, len(picked)
        return self.add(layers.Slice(tuple(start), tuple(step), tuple(shape)), x)

    def select(self, x: str, axis: int, index: int) -> str:
        x = self.slice(x, axis, slice(index, index + 1 or None))
        return self.reshape(x, np.delete(self.shape(x), axis).tolist())
