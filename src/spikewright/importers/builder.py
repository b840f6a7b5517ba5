"""What every importer builds with. Frameworks' conventions for padding, pooling and heads meet here, once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.network import layers
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.layers import Layer, Shape, Transpose, Window

Padding = tuple[Any, Any] | Literal["same", "same_lower"]
"""Before and after each axis, or enough for ceil(length / stride) outputs with the odd one last or first."""
Pool = type[layers.AvgPool] | type[layers.MaxPool]
NO_SPIKING_FORM = "only linear layers, pools, ReLU and ReLU6 have a spiking form"
MOST_VALUES = 1 << 27


class Unsupported(Exception):
    """Says why; the importer adds which operation and layer."""


@dataclass(frozen=True)
class Head:
    """A final softmax, log-softmax or sigmoid. It is run only to check an import: results are logits."""

    kind: str
    axis: int

    def apply(self, x: np.ndarray) -> np.ndarray:
        if self.kind == "sigmoid":
            return (1 + np.tanh(x / 2)) / 2
        logs = x - np.logaddexp.reduce(x, axis=self.axis + 1, keepdims=True)
        return logs if self.kind == "log_softmax" else np.exp(logs)


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Parsers meet a damaged file with errors of any class, so all but a lack of memory are put down to the file."""
    try:
        yield
    except (SpikewrightError, MemoryError, Warning):
        raise
    except Exception as error:
        raise SpikewrightError(f"it is not a whole {kind} ({type(error).__name__}: {error})") from error


def broadcasts_to(constant: Shape, shape: Shape) -> bool:
    return len(constant) <= len(shape) and all(n in (1, m) for n, m in zip(constant[::-1], shape[::-1], strict=False))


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


class Builder:
    """Methods take and return the names of nodes. Set `name` to the source's layer before adding its nodes."""

    def __init__(self, input_shape: Shape) -> None:
        self.name = self.where = ""
        self._nodes: dict[str, Node] = {}
        self._shapes = {INPUT: input_shape}
        self._heads: dict[str, str] = {}  # for each node at or after a head, where that head is

    def shape(self, node: str) -> Shape:
        return self._shapes[node]

    def axis(self, node: str, dim: int) -> int:
        """A framework's axis number, which counts the batch axis and may be negative."""
        axis = dim % (len(self.shape(node)) + 1) - 1
        if axis < 0:
            raise Unsupported("it works along the batch axis")
        return axis

    def add(self, layer: Layer | Head, *inputs: str) -> str:
        heads = [self._heads[name] for name in inputs if name in self._heads]
        if heads and not isinstance(layer, layers.Reshape | Transpose):
            raise SpikewrightError(f"unsupported {heads[0]}: it can only come last")
        if not isinstance(layer, Head) and not heads and (moved := self._before_transposes(layer, inputs)):
            return moved
        try:
            shape = layer.apply(*(np.zeros((0, *self.shape(name)), np.float32) for name in inputs)).shape[1:]
        except (ValueError, IndexError, ZeroDivisionError) as error:
            raise Unsupported(f"it does not fit its input of shape {self.shape(inputs[0])} ({error})") from None
        if not 0 < prod(shape) <= MOST_VALUES:
            raise Unsupported(f"its output has {prod(shape):,} values; from 1 to {MOST_VALUES:,} are possible")
        name, uses = self.name, 1
        while name in self._shapes:
            uses += 1
            name = f"{self.name}#{uses}"
        self._nodes[name], self._shapes[name] = Node(name, layer, inputs), shape  # type: ignore[arg-type]
        if heads or isinstance(layer, Head):
            self._heads[name] = heads[0] if heads else self.where
        return name

    def _before_transposes(self, layer: Layer, inputs: tuple[str, ...]) -> str | None:
        """Do a layer ahead of the transposes that feed it, so that those around channel-last layers cancel."""
        turns = [self._nodes[name].layer if name != INPUT else None for name in inputs]
        first = turns[0]
        if not (isinstance(first, Transpose) and all(getattr(turn, "axes", None) == first.axes for turn in turns)):
            return None
        sources, back = [self._nodes[name].inputs[0] for name in inputs], np.argsort(first.axes).tolist()
        if isinstance(layer, Transpose):
            return self.transpose(sources[0], [first.axes[axis] for axis in layer.axes])
        if isinstance(layer, layers.Affine):
            full = (array.reshape((1,) * (len(back) - array.ndim) + array.shape) for array in (layer.gain, layer.shift))
            layer = layers.Affine(*(array.transpose(back) for array in full))
        elif isinstance(layer, layers.Slice):
            layer = layer.transposed(back)
        elif isinstance(layer, layers.Concat):
            layer = layers.Concat(first.axes[layer.axis])
        elif not isinstance(layer, layers.Relu | layers.Add):
            return None
        return self.transpose(self.add(layer, *sources), first.axes)

    def transpose(self, x: str, axes: Sequence[int]) -> str:
        if list(axes) == list(range(len(self.shape(x)))):
            return x
        name, self.name = self.name, f"{self.name.removesuffix(':turn')}:turn"  # The layer's own name stays free.
        turned, self.name = self.add(Transpose(tuple(map(int, axes))), x), name
        return turned

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        shape = tuple(map(int, shape))
        if prod(shape) != prod(self.shape(x)):
            raise Unsupported(f"it makes {shape} of {self.shape(x)}, and so mixes samples")
        return x if shape == self.shape(x) else self.add(layers.Reshape(shape), x)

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
        if len(size) != len(lengths) or any(np.remainder(lengths, size)):
            raise Unsupported(f"the pooled size {tuple(size)} must divide the input's {lengths}")
        return self.pool(kind, x, np.floor_divide(lengths, size), np.floor_divide(lengths, size), (0, 0))

    def reduce(self, kind: Pool, x: str, axes: Sequence[int], keep: bool, is_sum: bool = False) -> str:
        shape, axes = self.shape(x), sorted(axes)
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        reduced = [1 if axis in axes else length for axis, length in enumerate(shape)]
        if 0 in axes:  # Pools leave the first axis alone, so the axes that stay go there.
            turned = self.reshape(self.transpose(x, [*kept, *axes]), (prod(reduced), *(shape[axis] for axis in axes)))
            x = self.adaptive_pool(kind, turned, [1] * len(axes))
        else:
            x = self.adaptive_pool(kind, x, reduced[1:])
        x = self.affine(x, prod(shape) / prod(reduced)) if is_sum else x
        return self.reshape(x, reduced if keep else [shape[axis] for axis in kept])

    def affine(self, x: str, gain: Any = 1, shift: Any = 0) -> str:
        """Constants broadcast as in NumPy."""
        shape = self.shape(x)
        arrays = [_for_one_sample(constant, len(shape)) for constant in (gain, shift)]
        for array in arrays:
            if not broadcasts_to(array.shape, shape):
                raise Unsupported(f"a constant of shape {array.shape} would broadcast an activation of shape {shape}")
        return self.add(layers.Affine(*arrays), x)

    def arithmetic(self, symbol: str, left: Any, right: Any) -> str:
        """`left symbol right` for +, -, * and /, where a side is a node or a constant."""
        if isinstance(left, str) and isinstance(right, str):
            if symbol in "*/":
                raise Unsupported("it multiplies two activations")
            return self.sum(left, right if symbol == "+" else self.affine(right, -1))
        x, constant = (left, numbers(right)) if isinstance(left, str) else (right, numbers(left))
        if symbol == "/" and x is right:
            raise Unsupported("it divides by an activation")
        if symbol in "*/":
            with np.errstate(divide="ignore"):  # An infinite gain is refused with the layer's name.
                return self.affine(x, constant if symbol == "*" else 1 / constant)
        if symbol == "-":
            return self.affine(x, 1, -constant) if x is left else self.affine(x, -1, constant)
        return self.affine(x, 1, constant)

    def sum(self, *inputs: str) -> str:
        if len({self.shape(name) for name in inputs}) > 1:
            raise Unsupported("it broadcasts an activation")
        return self.add(layers.Add(), *inputs)

    def batch_norm(self, x: str, axis: int, mean: Any, variance: Any, gamma: Any, beta: Any, epsilon: float) -> str:
        with np.errstate(invalid="ignore", divide="ignore"):
            gain = numbers(1 if gamma is None else gamma) / np.sqrt(numbers(variance) + epsilon)
        shift = numbers(0 if beta is None else beta) - gain * numbers(mean)
        along = gain.shape + (1,) * (len(self.shape(x)) - axis - gain.ndim)
        return self.affine(x, gain.reshape(along), shift.reshape(along))

    def clamp(self, x: str, low: Any, high: Any = None) -> str:
        if low is None or np.size(low) != 1 or low != 0 or (high is not None and (np.size(high) != 1 or high <= 0)):
            raise Unsupported("only a clamp from zero upward is a ReLU")
        return self.add(layers.Relu(None if high is None or high > 1e38 else float(np.ravel(high)[0])), x)

    def pad(self, x: str, before: Sequence[int], after: Sequence[int]) -> str:
        """With zeros, on each axis; a negative amount crops."""
        shape = self.shape(x)
        size = _ints(np.add(shape, before) + after, len(shape))
        layer = layers.Slice(_ints(np.negative(before), len(shape)), _ints(1, len(shape)), size)
        return self.add(layer, x) if np.any([before, after]) else x

    def slice(self, x: str, axis: int, bounds: slice) -> str:
        shape = list(self.shape(x))
        picked, start, step = range(shape[axis])[bounds], [0] * len(shape), [1] * len(shape)
        if picked == range(shape[axis]):
            return x
        if picked.step < 0:
            raise Unsupported("it reverses an axis")
        start[axis], step[axis], shape[axis] = picked.start, picked.step, len(picked)
        return self.add(layers.Slice(tuple(start), tuple(step), tuple(shape)), x)

    def select(self, x: str, axis: int, index: int) -> str:
        x = self.slice(x, axis, slice(index, index + 1 or None))
        return self.reshape(x, np.delete(self.shape(x), axis).tolist())

    def build(self, output: str) -> tuple[Network, Network]:
        """The network up to its logits, and the whole one. Nodes that the output ignores are dropped."""
        needed = {output}
        for node in reversed(self._nodes.values()):
            if node.name in needed:
                needed.update(node.inputs)
        nodes = [node for node in self._nodes.values() if node.name in needed]
        skipped = {node.name: node.inputs for node in nodes if isinstance(node.layer, Head)}
        body = [
            replace(node, inputs=skipped.get(node.inputs[0], node.inputs)) for node in nodes if node.name not in skipped
        ]
        if not body:
            raise SpikewrightError("the model has no layers: its output is its input")
        head = next((node.layer.kind.removeprefix("log_") for node in nodes if isinstance(node.layer, Head)), None)
        return Network(self.shape(INPUT), tuple(body), head), Network(self.shape(INPUT), tuple(nodes))


def require_same_outputs(whole: Network, x: np.ndarray, expected: np.ndarray, hint: str, tolerance: float) -> None:
    """The check of an imported network against what its own framework computes."""
    found = whole.run(x).ravel()
    gap = (
        np.abs(found - expected.ravel()).max() / max(np.abs(expected).max(), 1e-12)
        if found.size == expected.size
        else 1
    )
    if not gap <= tolerance:
        raise SpikewrightError(
            f"the imported network differs from the model by {gap:.1%} of its largest output; {hint}"
        )
