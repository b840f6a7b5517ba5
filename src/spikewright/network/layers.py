"""Float layers as plain data. `apply` is the one description of what each means.

Arrays are channel-first with a leading batch axis. Shapes and axis numbers leave the batch axis out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from spikewright.errors import require_choice
from spikewright.network.activations import FUNCTIONS
from spikewright.network.batches import packed
from spikewright.network.kernel import Kernel, as_grid
from spikewright.network.resampling import Resampling, Taps
from spikewright.network.storage.records import stored_as

Shape = tuple[int, ...]


@stored_as("window", "size stride dilation padding_before padding_after")
@dataclass(frozen=True, eq=False)
class Window:
    """Where a 1-D or 2-D filter looks; each field has one entry an axis."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding_before: Shape
    padding_after: Shape

    @staticmethod
    def tiling(size: Shape) -> "Window":
        """Windows side by side, without padding."""
        return Window(size, size, (1,) * len(size), (0,) * len(size), (0,) * len(size))

    def output_size(self, shape: Shape) -> Shape:
        room = np.add(shape[1:], self.padding_before) + self.padding_after
        extent = (np.array(self.size) - 1) * self.dilation + 1
        return tuple(((room - extent) // self.stride + 1).tolist())

    def kernel(self, weight: np.ndarray, groups: int, shape: Shape) -> Kernel:
        def pair(values: Shape, default: int) -> tuple[int, int]:
            return (default, *values)[-2], values[-1]

        return Kernel(
            weight.reshape(*weight.shape[:2], *pair(self.size, 1)),
            pair(self.output_size(shape), 1),
            pair(self.stride, 1),
            pair(self.padding_before, 0),
            pair(self.dilation, 1),
            groups,
        )

    def mean_kernel(self, shape: Shape) -> Kernel:
        return self.kernel(np.full((shape[0], 1, *self.size), 1 / np.prod(self.size)), shape[0], shape)


def _on_grid(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), *as_grid(x.shape[1:]))


def _off_grid(y: np.ndarray, like: np.ndarray) -> np.ndarray:
    return y if like.ndim == 4 else y[:, :, 0]


@stored_as("dense", "weight bias")
@dataclass(frozen=True, eq=False)
class Dense:
    """y = weight @ x + bias, along the last axis."""

    weight: np.ndarray
    bias: np.ndarray

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weight.T + self.bias


@stored_as("conv", "weight bias window groups")
@dataclass(frozen=True, eq=False)
class Conv:
    """Cross-correlation with zero padding, as PyTorch, ONNX and Keras define convolution."""

    weight: np.ndarray  # outputs, inputs of a group, *window.size
    bias: np.ndarray
    window: Window
    groups: int = 1

    def kernel(self, shape: Shape) -> Kernel:
        return self.window.kernel(self.weight, self.groups, shape)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return _off_grid(self.kernel(x.shape[1:]).apply(_on_grid(x)) + self.bias[:, None, None], x)


@stored_as("avg-pool", "window")
@dataclass(frozen=True, eq=False)
class AvgPool:
    """The mean of each window; padding counts as zeros."""

    window: Window

    def kernel(self, shape: Shape) -> Kernel:
        return self.window.mean_kernel(shape)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return _off_grid(self.kernel(x.shape[1:]).apply(_on_grid(x)), x)


@stored_as("max-pool", "window floor")
@dataclass(frozen=True, eq=False)
class MaxPool:
    """The largest value of each window; padding is ignored.

    Spikes carry nothing below zero, so a pool that may go lower needs a `floor` for each channel: a value
    that it was never seen to go under. That changes only the spiking network.
    """

    window: Window
    floor: np.ndarray | None = None

    def apply(self, x: np.ndarray) -> np.ndarray:
        windows = self.window.mean_kernel(x.shape[1:]).windows(_on_grid(x), -np.inf)
        return _off_grid(windows.max(axis=(3, 4)).transpose(0, 3, 1, 2), x)


@stored_as("affine", "gain shift")
@dataclass(frozen=True, eq=False)
class Affine:
    """y = x * gain + shift, broadcast: batch norm and input scaling."""

    gain: np.ndarray
    shift: np.ndarray

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x * self.gain + self.shift


@stored_as("relu", "cap")
@dataclass(frozen=True, eq=False)
class Relu:
    """y = min(max(x, 0), cap); ReLU6 has a cap of 6."""

    cap: float | None = None

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, 0, self.cap)


@stored_as("slice", "start step shape")
@dataclass(frozen=True, eq=False)
class Slice:
    """y[i] = x[start + i * step] on each axis, and zero where that lies outside x: also zero padding."""

    start: Shape
    step: Shape
    shape: Shape

    def transposed(self, axes: Sequence[int]) -> "Slice":
        """The same slice, for an input whose axes were put in this order."""
        return Slice(*(tuple(values[axis] for axis in axes) for values in (self.start, self.step, self.shape)))

    def _picks(self, axis: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The output positions that lie over the input, and the input positions under them."""
        positions = self.start[axis] + np.arange(self.shape[axis]) * self.step[axis]
        inside = np.flatnonzero((positions >= 0) & (positions < length))
        return inside, positions[inside]

    def kernel(self, shape: Shape) -> Kernel:
        if (self.start[0], self.step[0], self.shape[0]) == (0, 1, shape[0]):
            kernel = Kernel.diagonal(np.ones(shape[0]), as_grid(self.shape)[1:])
        else:
            kernel = Kernel(np.zeros((self.shape[0], shape[0], 1, 1)), as_grid(self.shape)[1:])
            kernel.weight[self._picks(0, shape[0])] = 1
        top, left = (0, 0, *self.start[1:])[-2:]
        return replace(kernel, stride=as_grid(self.step)[1:], padding=(-top, -left))

    def apply(self, x: np.ndarray) -> np.ndarray:
        targets, sources = zip(*(self._picks(*axis) for axis in enumerate(x.shape[1:])), strict=True)
        y = np.zeros((len(x), *self.shape), x.dtype)
        y[np.ix_(range(len(x)), *targets)] = x[np.ix_(range(len(x)), *sources)]
        return y


@stored_as("reshape", "shape")
@dataclass(frozen=True, eq=False)
class Reshape:
    shape: Shape

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), *self.shape)


@stored_as("transpose", "axes")
@dataclass(frozen=True, eq=False)
class Transpose:
    axes: Shape

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(0, *(axis + 1 for axis in self.axes))


@stored_as("add")
@dataclass(frozen=True, eq=False)
class Add:
    def apply(self, *inputs: np.ndarray) -> np.ndarray:
        return sum(inputs[1:], inputs[0])


@stored_as("concat", "axis")
@dataclass(frozen=True, eq=False)
class Concat:
    axis: int

    def apply(self, *inputs: np.ndarray) -> np.ndarray:
        return np.concatenate(inputs, self.axis + 1)


CHAIN = "chain"
_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "affine": lambda x, gain, shift: x * gain + shift,
    "add": Add().apply,
    "multiply": np.multiply,
}


@stored_as("step", "operation inputs parameters")
@dataclass(frozen=True)
class Step:
    """One operation of a chain. Input 0 is the chain's own, and input n is the result of its nth step."""

    operation: str
    inputs: tuple[int, ...]
    parameters: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require_choice("the operation", self.operation, (*FUNCTIONS, *_ARITHMETIC))

    def apply(self, values: Sequence[np.ndarray]) -> np.ndarray:
        operation = _ARITHMETIC.get(self.operation) or FUNCTIONS[self.operation].apply
        return operation(*(values[place] for place in self.inputs), *self.parameters)


@stored_as("activation", "function parameters steps")
@dataclass(frozen=True, eq=False)
class Activation:
    """An element-wise function from the table in `activations`, or a "chain" of `steps` that the table lacks."""

    function: str
    parameters: tuple[float, ...] = ()
    steps: tuple[Step, ...] = ()

    def __post_init__(self) -> None:
        require_choice("the activation", self.function, (CHAIN,) if self.steps else tuple(FUNCTIONS))

    @property
    def bends(self) -> tuple[float, ...] | None:
        """None unless it is continuous, and straight between these places."""
        bends = None if self.steps else FUNCTIONS[self.function].bends
        return bends(*self.parameters) if bends else None

    def apply(self, x: np.ndarray) -> np.ndarray:
        values = [x]
        for step in self.steps:
            values.append(step.apply(values))
        return values[-1] if self.steps else FUNCTIONS[self.function].apply(x, *self.parameters)


@stored_as("prelu", "slope")
@dataclass(frozen=True, eq=False)
class Prelu:
    """y = x above zero, and x * slope below; the slopes are broadcast. With one slope for all, it is a leaky ReLU."""

    slope: np.ndarray

    def apply(self, x: np.ndarray) -> np.ndarray:
        return FUNCTIONS["leaky-relu"].apply(x, self.slope)


@stored_as("multiply")
@dataclass(frozen=True, eq=False)
class Multiply:
    """The product of two tensors with as many axes, broadcast: a gate."""

    def apply(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left * right


@stored_as("resize", "axes")
@dataclass(frozen=True, eq=False)
class Resize:
    """Nearest or linear resizing of a 1-D or 2-D signal. There are taps for each axis after the channels."""

    axes: tuple[Taps, ...]

    @property
    def resampling(self) -> Resampling:
        return Resampling(*(Taps.picking(np.arange(1)), *self.axes)[-2:])

    def apply(self, x: np.ndarray) -> np.ndarray:
        return _off_grid(self.resampling.apply(_on_grid(x)), x)


@stored_as("conv-transpose", "conv spacing")
@dataclass(frozen=True, eq=False)
class ConvTranspose:
    """A transposed convolution, as `conv` over its input spread `spacing` positions apart, with zeros between.

    So `conv` has a stride of one, and the frameworks' kernel flipped.
    """

    conv: Conv
    spacing: Shape

    @staticmethod
    def turned(weight: np.ndarray, groups: int) -> np.ndarray:
        """The frameworks' (inputs, outputs of a group, *size) as the weight of `conv`, and the other way round."""
        by_group = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        return np.flip(by_group.reshape(-1, *by_group.shape[2:]), tuple(range(2, weight.ndim))).copy()

    @property
    def margins(self) -> tuple[Shape, Shape]:
        """What it adds before and after each axis of the frameworks' unpadded output; a negative amount is cut."""
        window = self.conv.window
        reach = (np.array(window.size) - 1) * window.dilation
        return tuple((window.padding_before - reach).tolist()), tuple((window.padding_after - reach).tolist())

    def spreading(self, shape: Shape) -> Resize:
        return Resize(tuple(map(Taps.spreading, shape[1:], self.spacing)))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.conv.apply(self.spreading(x.shape[1:]).apply(x))


@stored_as("input-part", "name start shape")
@dataclass(frozen=True, eq=False)
class InputPart:
    """One of a model's several inputs. The network's own input is then all of them, flattened and side by side."""

    name: str
    start: int
    shape: Shape

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.start : self.start + prod(self.shape)].reshape(len(x), *self.shape)


@stored_as("outputs", "names heads")
@dataclass(frozen=True, eq=False)
class Outputs:
    """The last layer of a model with several outputs: all of them, flattened and side by side."""

    names: tuple[str, ...]
    heads: tuple[str | None, ...] = ()  # for each, the softmax or sigmoid that followed it in the model

    def apply(self, *inputs: np.ndarray) -> np.ndarray:
        return packed(inputs)


Layer = (
    Dense | Conv | ConvTranspose | AvgPool | MaxPool | Resize | Affine | Relu | Activation | Prelu
    | Slice | Reshape | Transpose | Add | Multiply | Concat | InputPart | Outputs
)  # fmt: skip
