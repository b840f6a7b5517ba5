import os
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import nn

import spikewright as sw
from spikewright.conversion.temporal.requantise import in_levels, requantised


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def linear(weight, bias=None):
    weight = torch.tensor(weight, dtype=torch.float32)
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.weight.data, layer.bias.data = weight, torch.tensor(bias or [0] * len(weight), dtype=torch.float32)
    return layer


def batch_norm(kind, channels):
    """With statistics and gains far from the identity, some gains negative."""
    norm = kind(channels)
    for tensor in (norm.running_mean, norm.weight.data, norm.bias.data):
        tensor.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


class Wired(nn.Module):
    """A module whose forward pass is `wiring(self, x)`."""

    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring = wiring
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.wiring(self, x)


def outputs(model, x):
    with torch.no_grad():
        return model.eval()(torch.from_numpy(x)).numpy()


def convert_roughly(*args, **options):
    """For tests that want too few steps, or a hard reset, on purpose."""
    with warnings.catch_warnings(action="ignore", category=sw.SpikewrightWarning):
        return sw.convert(*args, **options)


def with_few_levels(snn, most):
    """The same kind of network with shorter windows, which the tensor engine steps through quickly."""
    circuit = snn.circuit
    stages = [in_levels(each) for each in circuit.populations]
    return replace(snn, circuit=requantised(circuit, stages, circuit.code, circuit.arithmetic, most))


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def assert_same_recordings(first, second):
    for name in ("logits", "synops", "logits_by_step"):
        assert np.array_equal(getattr(first, name), getattr(second, name)), name
    for quantity in ("spikes", "potentials"):
        assert getattr(first, quantity).keys() == getattr(second, quantity).keys()
        for layer, values in getattr(first, quantity).items():
            assert np.array_equal(values, getattr(second, quantity)[layer]), (quantity, layer)


def python(*args, cwd=None, **env):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | env, check=False)


def spikewright(*args, **options):
    return python("-m", "spikewright", *args, **options)
