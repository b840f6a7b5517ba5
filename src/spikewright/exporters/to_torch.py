"""The float network as a PyTorch function."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any, assert_never

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.exporters.formulas import written
from spikewright.exporters.geometry import padded_slice
from spikewright.network.activations import operation_for
from spikewright.network.float_network import INPUT, Network
from spikewright.network.layers import (
    Activation,
    Add,
    Affine,
    AvgPool,
    Concat,
    Conv,
    ConvTranspose,
    Dense,
    InputPart,
    Layer,
    MaxPool,
    Multiply,
    Outputs,
    Prelu,
    Relu,
    Reshape,
    Resize,
    Shape,
    Slice,
    Transpose,
)
from spikewright.network.resampling import Taps


def to_torch(network: Network, device: torch.device) -> Callable[[Tensor], Tensor]:
    steps = [(node, _operation(node.layer, network.shapes[node.inputs[0]], device)) for node in network.nodes]

    def run(x: Tensor) -> Tensor:
        values = {INPUT: x}
        for node, operation in steps:
            x = values[node.name] = operation(*[values[name] for name in node.inputs])
        return x

    return run


def _padded(
    operation: Callable[[Tensor], Tensor], before: Shape, after: Shape, fill: float = 0.0
) -> Callable[..., Tensor]:
    margins = [margin for pair in reversed(list(zip(before, after, strict=True))) for margin in pair]
    return (lambda x: operation(functional.pad(x, margins, value=fill))) if any(margins) else operation


def _ufunc(name: str, *operands: Any) -> Tensor:
    like = next(each for each in operands if isinstance(each, Tensor))
    return getattr(torch, name)(*(torch.as_tensor(each, dtype=like.dtype) for each in operands)).to(like.dtype)


def _activation(layer: Activation) -> Callable[[Tensor], Tensor]:
    if layer.function == "clip":
        return lambda x: torch.clamp(x, *layer.parameters)
    if found := operation_for("aten", layer.function, layer.parameters):
        return partial(getattr(torch.ops.aten, found[0]), **found[1])
    return lambda x: written(layer, x, lambda *_: None, _ufunc)


def _resampling(taps: Taps, axis: int, later_axes: int, device: torch.device) -> Callable[[Tensor], Tensor]:
    sources = torch.tensor(taps.sources.T, device=device)
    weights = torch.tensor(taps.weights.T, dtype=torch.float32, device=device).reshape(
        *sources.shape, *[1] * later_axes
    )
    if len(sources) == 1 and (taps.weights == 1).all():
        return lambda x: x.index_select(axis, sources[0])
    return lambda x: reduce(torch.add, (x.index_select(axis, at) * by for at, by in zip(sources, weights, strict=True)))


def _conv_transpose(layer: ConvTranspose, device: torch.device) -> Callable[[Tensor], Tensor]:
    conv, axes = layer.conv, len(layer.spacing)
    weight, bias = (
        torch.tensor(each, dtype=torch.float32, device=device)
        for each in (layer.turned(conv.weight, conv.groups), conv.bias.reshape(-1, *[1] * axes))
    )
    convolve, finish = getattr(functional, f"conv_transpose{axes}d"), _padded(lambda y: y + bias, *layer.margins)
    return lambda x: finish(
        convolve(x, weight, stride=layer.spacing, groups=conv.groups, dilation=conv.window.dilation)
    )


def _operation(layer: Layer, shape: Shape, device: torch.device) -> Callable[..., Tensor]:
    arrays = {
        name: torch.tensor(value, dtype=torch.float32, device=device)
        for name, value in vars(layer).items()
        if isinstance(value, np.ndarray)
    }
    match layer:
        case Dense():
            return partial(functional.linear, **arrays)
        case Conv(window=window):
            convolve = getattr(functional, f"conv{len(window.size)}d")
            convolve = partial(convolve, **arrays, stride=window.stride, dilation=window.dilation, groups=layer.groups)
            if window.padding_before == window.padding_after and min(window.padding_before) >= 0:
                return partial(convolve, padding=window.padding_before)
            return _padded(convolve, window.padding_before, window.padding_after)
        case AvgPool(window=window) if max(window.dilation) > 1:  # PyTorch's own has no dilation.
            means = layer.kernel(shape).weight.reshape(shape[0], 1, *window.size)
            return _operation(Conv(means, np.zeros(shape[0]), window, shape[0]), shape, device)
        case AvgPool(window=window):
            pool = partial(
                getattr(functional, f"avg_pool{len(window.size)}d"), kernel_size=window.size, stride=window.stride
            )
            return _padded(pool, window.padding_before, window.padding_after)
        case MaxPool(window=window):
            pool = partial(
                getattr(functional, f"max_pool{len(window.size)}d"), kernel_size=window.size, stride=window.stride
            )
            return _padded(
                partial(pool, dilation=window.dilation), window.padding_before, window.padding_after, -np.inf
            )
        case Affine():
            return lambda x: torch.addcmul(arrays["shift"], x, arrays["gain"])
        case Relu(cap=cap):
            return torch.relu if cap is None else partial(torch.clamp, min=0, max=cap)
        case Slice():
            before, after, picks = padded_slice(layer, shape)
            return _padded(lambda x: x[:, *picks], before, after)
        case Reshape():
            return lambda x: x.reshape(-1, *layer.shape)
        case Transpose():
            return lambda x: x.permute(0, *(axis + 1 for axis in layer.axes))
        case Add():
            return lambda *inputs: reduce(torch.add, inputs)
        case Concat():
            return lambda *inputs: torch.cat(inputs, layer.axis + 1)
        case Activation():
            return _activation(layer)
        case Prelu():
            return lambda x: torch.where(x > 0, x, x * arrays["slope"])
        case Multiply():
            return torch.mul
        case Resize():
            steps = [_resampling(taps, axis, len(shape) - axis, device) for axis, taps in enumerate(layer.axes, 2)]
            return lambda x: reduce(lambda y, step: step(y), steps, x)
        case ConvTranspose():
            return _conv_transpose(layer, device)
        case InputPart():
            return lambda x: x[:, layer.start : layer.start + prod(layer.shape)].reshape(-1, *layer.shape)
        case Outputs():
            return lambda *inputs: torch.cat([x.reshape(len(x), -1) for x in inputs], 1)
        case _:
            assert_never(layer)
