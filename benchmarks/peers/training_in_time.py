"""One batch of training through time in snnTorch, Norse and Sinabs: leaky neurons, then a readout.

Each gets its quickest form: a linear layer takes all the steps at once, and the readout is only a linear layer.
"""

import json
import sys
from itertools import pairwise

import norse.torch as norse
import numpy as np
import sinabs.layers as sl
import snntorch as snn
import torch
from sinabs.activation import MembraneReset, SingleSpike
from timing import least_cpu_microseconds
from torch import nn

torch.set_num_threads(1)


class Stepped(nn.Module):
    """`step(cell, currents, state)` gives a step's spikes and the next state."""

    def __init__(self, cell, step, size, recurrent):
        super().__init__()
        self.cell, self.step, self.loop = cell, step, nn.Linear(size, size, bias=False) if recurrent else None

    def forward(self, x):
        spikes, state = [], None
        for currents in x.unbind(1):
            looped = currents + self.loop(spikes[-1]) if self.loop and spikes else currents
            sent, state = self.step(self.cell, looped, state)
            spikes.append(sent)
        return torch.stack(spikes, 1)


def snntorch_neurons(size, recurrent):
    def step(cell, currents, state):
        return cell(currents, torch.zeros_like(currents) if state is None else state)

    return Stepped(snn.Leaky(0.875, reset_mechanism="zero"), step, size, recurrent)


def norse_neurons(size, recurrent):
    cell = norse.LIFBoxCell(norse.LIFBoxParameters(tau_mem_inv=torch.tensor(125.0), v_th=torch.tensor(0.125)))
    return Stepped(cell, lambda cell, currents, state: cell(currents, state), size, recurrent)


def sinabs_neurons(size, recurrent):
    options = {"tau_mem": 7.5, "norm_input": False, "spike_fn": SingleSpike, "reset_fn": MembraneReset()}
    layer = (
        sl.LIFRecurrent(rec_connect=nn.Linear(size, size, bias=False), **options) if recurrent else sl.LIF(**options)
    )
    layer.tau_mem.requires_grad = False
    layer.register_forward_pre_hook(lambda layer, _: layer.reset_states())
    return layer


def microseconds(neurons, sizes, recurrent, x, y):
    parts = []
    for inputs, size in pairwise(sizes[:-1]):
        parts += [nn.Linear(inputs, size), neurons(size, recurrent)]
    model = nn.Sequential(*parts, nn.Linear(*sizes[-2:]))
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def learn(x):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x).mean(1), y).backward()
        optimizer.step()

    return least_cpu_microseconds(learn, x, len(x))


task = np.load(sys.argv[1])
for shape in range(len(task) // 4):
    sizes, recurrent = task[f"sizes{shape}"].tolist(), bool(task[f"recurrent{shape}"])
    x, y = torch.tensor(task[f"x{shape}"]).float(), torch.tensor(task[f"y{shape}"])
    for peer, neurons in {"snnTorch": snntorch_neurons, "Norse": norse_neurons, "Sinabs": sinabs_neurons}.items():
        print(json.dumps({"peer": peer, "shape": shape, "us": microseconds(neurons, sizes, recurrent, x, y)}))
