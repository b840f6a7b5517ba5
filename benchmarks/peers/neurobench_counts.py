"""NeuroBench's own counts of a converted network and of its float network, from plain PyTorch layers.

The argument is a file that `benchmarks/neurobench_check.py` wrote. Each layer of weights is stepped through the
spikes that it heard, and NeuroBench's hooks do all the counting.
"""

import json
import sys

import numpy as np
import torch
from neurobench.metrics.static import ConnectionSparsity
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import TorchModel
from torch import nn

torch.set_default_dtype(torch.float64)  # Its sums of operations pass what float32 holds exactly.


class Neurons(nn.Identity):
    """NeuroBench counts the zeros that pass through here."""


def layer_of(weight, margins, stride, dilation, groups):
    if weight.ndim == 2:
        before, layer = nn.Identity(), nn.Linear(*weight.shape[::-1], bias=False)
    else:
        # NeuroBench would count padding that is applied outside the layer. Only cropping may happen there.
        (top, bottom), (left, right) = margins
        if bottom > top or right > left:
            sys.exit("Conv2d cannot pad more after its input than before it")
        before = nn.ZeroPad2d((min(left, 0), 0, min(top, 0), 0))
        channels, padding = (weight.shape[1] * groups, len(weight)), (max(top, 0), max(left, 0))
        layer = nn.Conv2d(*channels, weight.shape[2:], stride, padding, dilation, groups, bias=False)
    layer.weight.data = torch.tensor(weight, dtype=torch.float64)
    return nn.Sequential(before, layer)


class Replay(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.task, self.forms = task, json.loads(str(task["forms"]))
        self.layers = nn.ModuleList(layer_of(task[f"weight/{n}"], *form) for n, (_, *form) in enumerate(self.forms))
        self.neurons = Neurons()

    def forward(self, sample):
        for name in self.task["neurons"]:
            self.neurons(torch.from_numpy(self.task[f"values/{name}"][sample]))
        for layer, (source, *_) in zip(self.layers, self.forms, strict=True):
            for step in self.task[f"values/{source}"][sample]:
                layer(torch.from_numpy(step)[None].double())


task = dict(np.load(sys.argv[1]))
model, operations, sparsities = TorchModel(Replay(task)), SynapticOperations(), []
model.activation_modules = [Neurons]
model.register_hooks()
with torch.no_grad():
    for sample in range(len(task["values/input"])):
        model(sample)
        counts = operations(model, None, (torch.zeros(1),))
        sparsities.append(ActivationSparsity()(model, None, None))
        model.reset_hooks()
figures = {name.lower(): count for name, count in counts.items()}
print(
    json.dumps(
        figures | {"activation_sparsity": np.mean(sparsities), "connection_sparsity": ConnectionSparsity()(model)}
    )
)
