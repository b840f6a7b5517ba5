"""The NIR paper's CNN and recurrent network in snnTorch, Norse and Sinabs, on one thread.

They are built from each framework's own layers, as the importers fail on these graphs or change their neurons. Each runs in inference
mode, and layer by layer, so that a linear layer takes several steps at once: as many as proved quickest.
"""

import io
import json
import sys

import nir
import norse.torch as norse
import numpy as np
import sinabs.layers as sl
import snntorch as snn
import torch
from sinabs.activation import MembraneReset, SingleSpike
from timing import least_cpu_microseconds
from torch import nn

torch.set_num_threads(1)
task = np.load(sys.argv[1])
cnn, braille = (nir.read(io.BytesIO(task[name].tobytes()), type_check=False).nodes for name in ("cnn", "braille"))
DT, ONE_SPIKE = 1e-4, {"spike_fn": SingleSpike, "reset_fn": MembraneReset()}


def linear(node, gain=1.0):
    if isinstance(node, nir.SumPool2d):
        return nn.AvgPool2d(2, divisor_override=1)
    if isinstance(node, nir.Flatten):
        return nn.Flatten()
    if isinstance(node, nir.Affine):
        layer = nn.Linear(*node.weight.shape[::-1])
    else:
        layer = nn.Conv2d(*node.weight.shape[1::-1], node.weight.shape[2:], node.stride.tolist(), node.padding.tolist())
    layer.weight.data, layer.bias.data = torch.tensor(node.weight * gain), torch.tensor(node.bias * gain)
    return layer


def decays(node):
    return float(1 - DT / node.tau_syn[0]), float(1 - DT / node.tau_mem[0])


class SnnTorchNeurons:
    """Like the other two wrappers, it takes (steps, samples, ...), and keeps its state until `reset`."""

    def __init__(self, node, recurrent=None):
        options = {"reset_mechanism": "zero", "init_hidden": True, "reset_delay": False}
        if isinstance(node, nir.IF):
            self.cell = snn.Leaky(1.0, reset_mechanism="zero", init_hidden=True)
        else:
            self.cell = snn.Synaptic(*decays(node), **options)  # RSynaptic cannot reset at once.
        self.recurrent = recurrent and linear(recurrent)

    def reset(self):
        self.cell.reset_mem()
        self.spikes = None

    def step(self, x):
        if self.recurrent:
            x = x + (self.recurrent.bias if self.spikes is None else self.recurrent(self.spikes))
        self.spikes = self.cell(x)
        return self.spikes

    def __call__(self, x):
        return torch.stack([self.step(each) for each in x])


class NorseNeurons(SnnTorchNeurons):
    def __init__(self, node, recurrent=None):
        if isinstance(node, nir.IF):
            self.neurons = norse.IAFCell()
        else:  # Its input is scaled by the leak, and so is this threshold.
            syn, mem = (torch.tensor((1 - each) / DT) for each in decays(node))
            self.neurons = norse.LIFCell(norse.LIFParameters(syn, mem, v_th=mem * DT), dt=DT)
        self.recurrent = recurrent and linear(recurrent)

    def reset(self):
        self.state = self.spikes = None

    def cell(self, x):
        spikes, self.state = self.neurons(x, self.state)
        return spikes


class SinabsNeurons:
    def __init__(self, node, recurrent=None):
        if isinstance(node, nir.IF):
            self.layer = sl.IAF(**ONE_SPIKE)
            return
        syn, mem = decays(node)  # Its current decays before it acts, and so this threshold is lower.
        options = {"tau_syn": -1 / np.log(syn), "spike_threshold": torch.tensor(syn), "norm_input": False, **ONE_SPIKE}
        options |= {"rec_connect": linear(recurrent)} if recurrent else {}
        self.layer = (sl.LIFRecurrent if recurrent else sl.LIF)(-1 / np.log(mem), **options)

    def reset(self):
        for name, _ in list(self.layer.named_buffers()):
            self.layer.register_buffer(name, torch.zeros(0))

    def __call__(self, x):
        return self.layer(x.transpose(0, 1)).transpose(0, 1)


def layers_of(network, neurons):
    if network == "cnn":
        return [(neurons if isinstance(node, nir.IF) else linear)(node) for node in map(cnn.get, map(str, range(13)))]
    hidden = neurons(braille["lif1.lif"], braille["lif1.w_rec"])
    return [linear(braille["fc1"]), hidden, linear(braille["fc2"]), neurons(braille["lif2"])]


def counts(layers, x, steps_a_call):
    for layer in layers:
        getattr(layer, "reset", lambda: None)()
    total = 0
    for y in x.transpose(0, 1).split(steps_a_call):
        for layer in layers:
            y = layer(y.flatten(0, 1)).unflatten(0, y.shape[:2]) if isinstance(layer, nn.Module) else layer(y)
        total = total + y.sum(0)
    return total


with torch.inference_mode():
    for peer, neurons in {"snnTorch": SnnTorchNeurons, "Norse": NorseNeurons, "Sinabs": SinabsNeurons}.items():
        for network in ("cnn", "braille"):
            layers, x = layers_of(network, neurons), torch.tensor(task[f"{network}_x"]).float()
            steps, figures = x.shape[1], {"peer": peer, "network": network}
            figures["counts"] = counts(layers, x[: 4 if network == "cnn" else 256], steps).tolist()
            forms = {"single": [(1, steps), (1, 32)], "batch": [(len(x), 4 if network == "cnn" else 16)]}
            for name, choices in forms.items():
                figures[name] = min(
                    least_cpu_microseconds(lambda x: counts(layers, x, span), x[: max(batch, 4)], batch, 0.2)  # noqa: B023
                    for batch, span in choices
                )
            if (peer, network) == ("snnTorch", "braille"):
                first, hidden, second, last = layers
                hidden.reset(), last.reset()
                figures["step"] = least_cpu_microseconds(lambda x: last.step(second(hidden.step(first(x)))), x[0], 1)  # noqa: B023
            print(json.dumps(figures), flush=True)
