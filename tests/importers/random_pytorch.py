"""Random PyTorch modules, grown a step at a time. A step that PyTorch itself rejects is left out."""

from contextlib import suppress
from functools import partial

import torch
from helpers import batch_norm
from torch import nn
from torch.nn import functional as F


class Grown(nn.Module):
    """Each step is a function of the last tensor and of an earlier one, named by its index."""

    def __init__(self):
        super().__init__()
        self.parts, self.steps, self.head = nn.ModuleList(), [], nn.Identity()
        self.second_output = None  # an index

    def tensors(self, x):
        tensors = [x]
        for step, earlier in self.steps:
            tensors.append(step(tensors[-1]) if earlier is None else step(tensors[-1], tensors[earlier]))
        return tensors

    def forward(self, x):
        tensors = self.tensors(x)
        last = self.head(tensors[-1])
        return last if self.second_output is None else (last, tensors[self.second_output])


def _spatial(name, x):
    return getattr(nn, f"{name}{x.ndim - 2}d")


def _conv(pick, x):
    groups, stride = pick([1, 1, x.shape[1]]), pick([1, 1, 2])
    size, padding = [pick([1, 2, 3]) for _ in x.shape[2:]], pick([0, 1, 2, "same", "valid"])
    outputs, dilation = groups * pick([1, 2, 3]), pick([1, 1, 2])
    return _spatial("Conv", x)(x.shape[1], outputs, size, stride, padding, dilation, groups, pick([True, False]))


def _pool(pick, x):
    window = {"kernel_size": pick([2, 3]), "stride": pick([None, 1, 2]), "padding": pick([0, 1])}
    window["ceil_mode"] = pick([False, True])
    average = _spatial("AvgPool", x)(**window, count_include_pad=pick([False, True]))
    return pick([average, _spatial("MaxPool", x)(**window, dilation=pick([1, 1, 2]))])


def _global_pool(pick, x):
    axes = pick([tuple(range(2, x.ndim)) or 1, pick(range(1, x.ndim))])
    reduction = partial(pick([torch.mean, torch.sum, torch.amax]), dim=axes, keepdim=pick([False, True]))
    if x.ndim == 2 or pick([False, True]):
        return reduction
    return _spatial(pick(["AdaptiveAvgPool", "AdaptiveMaxPool"]), x)(pick([1, 1, 2]))


def _scaling(pick, x):
    constant = torch.randn([pick([1, length]) for length in x.shape[1:]])
    norm = batch_norm(nn.BatchNorm2d if x.ndim == 4 else nn.BatchNorm1d, x.shape[1])
    return pick([norm, norm, lambda x: x * constant, lambda x: constant - x, lambda x: x / 2 + 1])


def _rearrangement(pick, x):
    axis, other = pick(range(1, x.ndim)), pick(range(1, x.ndim))
    bounds = (*[slice(None)] * axis, pick([slice(1, None), slice(None, -1), slice(None, None, 2), 0]))
    amounts = [pick([0, 1, 2, -1]) for _ in range(2 * pick(range(1, x.ndim)))]
    return pick(
        [
            nn.Flatten(pick([1, 1, 2])),
            nn.Unflatten(axis, pick([(2, -1), (-1, 2), (1, -1)])),
            lambda x: x.transpose(axis, other),
            lambda x: x[bounds],
            lambda x: F.pad(x, amounts),
        ]
    )


def _dense(pick, x):
    return nn.Linear(x.shape[-1], pick([1, 3, 4, 6]), pick([True, False]))


def _activation(pick, x):
    straight = [nn.ReLU(), nn.ReLU6(), F.relu, lambda x: x.clamp(0, 0.5), nn.Dropout(), nn.LeakyReLU(0.2), torch.abs]
    straight += [nn.PReLU(x.shape[1]), nn.Hardtanh(), nn.Hardsigmoid()]
    curved = [nn.Tanh(), nn.SiLU(), nn.GELU(), nn.ELU(), nn.Hardswish(), nn.Mish(), nn.Softplus(2), nn.Softsign()]
    return pick([*straight * 2, *curved, lambda x: x * torch.sigmoid(1.7 * x)])


def _upsampling(pick, x):
    groups, stride = pick([1, 1, x.shape[1]]), pick([1, 2, 2, 3])
    form = [pick([1, 2, 3]) for _ in x.shape[2:]], stride, pick([0, 1]), pick(range(stride)), groups
    transposed = _spatial("ConvTranspose", x)(x.shape[1], groups * pick([1, 2]), *form, dilation=pick([1, 1, 2]))
    size, linear = pick([{"scale_factor": 2}, {"scale_factor": 1.5}, {"size": 5}]), "bi" * (x.ndim == 4) + "linear"
    mode = pick([{}, {"mode": "nearest-exact"}, {"mode": linear}, {"mode": linear, "align_corners": True}])
    return pick([transposed, nn.Upsample(**size, **mode)])


def _gate(pick, x):
    axes, squash = pick([tuple(range(2, x.ndim)) or 1, 1]), pick([torch.sigmoid, F.hardsigmoid])
    return lambda x: x * squash(x.mean(axes, keepdim=True))


def _join(pick, x):
    axis = pick(range(1, x.ndim))
    return pick([torch.add, torch.sub, lambda *both: torch.cat(both, axis), lambda a, b: a * b.tanh(), torch.maximum])


_STEPS = [*[_conv, _activation] * 3, _pool, _pool, _global_pool, _scaling, _rearrangement, _dense, _join, _join]
_STEPS += [_upsampling, _upsampling, _gate]
_HEADS = [(None, nn.Identity()), ("softmax", nn.Softmax(-1)), ("softmax", nn.LogSoftmax(1)), ("sigmoid", nn.Sigmoid())]


@torch.no_grad()
def random_pytorch(pick, x, _folder):
    model, x = Grown().eval(), torch.from_numpy(x)
    tensors, length = [x], pick(range(2, 9))

    def grow(make):
        with suppress(RuntimeError, ValueError, IndexError, AttributeError):
            step, earlier = make(pick, tensors[-1]), pick(range(len(tensors))) if make is _join else None
            step = step.eval() if isinstance(step, nn.Module) else step
            if earlier is not None and tensors[earlier].ndim != tensors[-1].ndim:
                return  # Broadcasting would mix the samples.
            y = step(tensors[-1]) if earlier is None else step(tensors[-1], tensors[earlier])
            if 2 <= y.ndim <= 4 and 0 < y[0].numel() <= 400 and y.isfinite().all():
                tensors.append(y)
                model.steps.append((step, earlier))
                model.parts.extend([step] * isinstance(step, nn.Module))

    while len(model.steps) < length:
        grow(pick(_STEPS))
    if pick([True, True, False]):
        grow(lambda *_: nn.Flatten())
        grow(_dense)
    head, model.head = pick(_HEADS)
    if pick([True, False, False]):
        model.second_output = pick(range(1, len(tensors)))
        return model, torch.cat([tensors[each].flatten(1) for each in (-1, model.second_output)], 1).numpy(), None
    return model, tensors[-1].numpy(), head
