"""NeuroBench's own counts of a converted network, through `to_torch`, and of its float network.

The argument is a file that `benchmarks/neurobench_check.py` wrote. NeuroBench's harness does all the counting.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from neurobench.benchmarks import Benchmark
from neurobench.metrics.static import ConnectionSparsity
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import TorchModel
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

sys.path.insert(0, str(Path(__file__).parents[2] / "src"))  # The peers' environment does not install Spikewright.
import spikewright as sw
from spikewright.engine.torch_view import Spikes, Synapses
from spikewright.network.kernel import Kernel, as_grid
from spikewright.network.layers import Conv, Dense, Relu
from spikewright.network.populations import Projection


class FloatReplay(nn.Module):
    """Shows the hooks each layer of weights with its input, and each ReLU's output."""

    def __init__(self, network):
        super().__init__()
        self.network, self.relu, self.layers = network, Spikes(), nn.ModuleList()
        for node in (node for node in network.nodes if isinstance(node.layer, Conv | Dense)):
            layer, source = node.layer, node.inputs[0]
            is_conv = isinstance(layer, Conv)
            kernel = layer.kernel(network.shapes[source]) if is_conv else Kernel(layer.weight[..., None, None], (1, 1))
            self.layers.append(Synapses(Projection(source, kernel)))

    def forward(self, x):
        values = {"input": x} | {name: torch.tensor(y) for name, y in self.network.activations(x.numpy())}
        for layer in self.layers:
            source = values[layer.projection.source]
            layer(source.double().reshape(len(x), *as_grid(source.shape[1:])))
        for node in (node for node in self.network.nodes if isinstance(node.layer, Relu)):
            self.relu(values[node.name])
        return values[self.network.nodes[-1].name]


task = np.load(sys.argv[1])
snn, x = sw.load(str(task["model"])), torch.tensor(task["x"]).float()
model = TorchModel(FloatReplay(snn.float_network) if task["is_float"] else snn.to_torch())
metrics = [[ConnectionSparsity], [ActivationSparsity, SynapticOperations]]
found = Benchmark(model, DataLoader(TensorDataset(x, torch.zeros(len(x)))), [], [], metrics).run(quiet=True)
figures = {name.lower(): count for name, count in found["SynapticOperations"].items()}
figures |= {"activation_sparsity": found["ActivationSparsity"], "connection_sparsity": found["ConnectionSparsity"]}
print(json.dumps(figures))
