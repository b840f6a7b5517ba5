"""The float network as a PyTorch function."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.errors import SpikewrightError
from spikewright.exporters.geometry import padded_slice
from spikewright.network.float_network import INPUT, Network
from spikewright.network.layers import (
    Add,
    Affine,
    AvgPool,
    Concat,
    Conv,
    Dense,
    Layer,
    MaxPool,
    Relu,
    Reshape,
    Shape,
    Slice,
    Transpose,
)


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
        case _:
            raise SpikewrightError(f"a {type(layer).__name__} layer cannot be exported")
