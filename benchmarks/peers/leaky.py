"""Dense layers of leaky neurons and a readout in snnTorch, Norse and Sinabs: running them, or training through time.

Each gets its quickest form: a linear layer takes all the steps at once, and the readout is only a linear layer.
"""

from itertools import pairwise

import norse.torch as norse
import sinabs.layers as sl
import snntorch as snn
import torch
from peers.answering import answer, compiled, if_it_compiles, keep_freed_memory
from sinabs.activation import MembraneReset, SingleSpike
from timing import best_of
from torch import nn


class Stepped(nn.Module):
    """`step(cell, currents, state)` gives a step's spikes and the next state."""

    def __init__(self, cell, step, size, recurrent):
        super().__init__()
        self.cell, self.step, self.loop = cell, step, nn.Linear(size, size, bias=False) if recurrent else None
        self.later_step = self.advance

    def advance(self, currents, sent, state):
        return self.step(self.cell, currents + self.loop(sent) if self.loop and sent is not None else currents, state)

    def forward(self, x):
        spikes, sent, state = [], None, None
        for currents in x.transpose(0, 1).contiguous():
            sent, state = (self.later_step if spikes else self.advance)(currents, sent, state)
            spikes.append(sent)
        return torch.stack(spikes, 1)


def snntorch_neurons(size, recurrent):
    def step(cell, currents, state):
        return cell(currents, torch.zeros_like(currents) if state is None else state)

    return Stepped(snn.Leaky(0.875, reset_mechanism="zero"), step, size, recurrent)


def norse_neurons(size, recurrent):
    cell = norse.LIFBoxCell(norse.LIFBoxParameters(tau_mem_inv=torch.tensor(125.0), v_th=torch.tensor(0.125)))
    return Stepped(cell, lambda cell, currents, state: cell(currents, state), size, recurrent)


def compiled_norse_neurons(size, recurrent):
    neurons = norse_neurons(size, recurrent)
    neurons.later_step = compiled(neurons.advance)
    return neurons


def sinabs_neurons(size, recurrent):
    options = {"tau_mem": 7.5, "norm_input": False, "spike_fn": SingleSpike, "reset_fn": MembraneReset()}
    layer = (
        sl.LIFRecurrent(rec_connect=nn.Linear(size, size, bias=False), **options) if recurrent else sl.LIF(**options)
    )
    layer.tau_mem.requires_grad = False
    layer.register_forward_pre_hook(lambda layer, _: layer.reset_states())
    return layer


def microseconds(neurons, sizes, recurrent, x, y=None):
    """For a sample. With the labels `y`, that is of a whole step of training."""
    x, parts = torch.tensor(x), []
    for inputs, size in pairwise(sizes[:-1]):
        parts += [nn.Linear(inputs, size), neurons(size, recurrent)]
    model = nn.Sequential(*parts, nn.Linear(*sizes[-2:]))
    if y is None:
        with torch.inference_mode():
            return best_of([(model.eval(), x)])
    optimizer, y = torch.optim.Adam(model.parameters(), 1e-4, fused=True), torch.tensor(y)

    def learn(x):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x).mean(1), y).backward()
        optimizer.step()

    return best_of([(learn, x)])


def measure(case):
    peers = {"snnTorch": snntorch_neurons, "Norse": norse_neurons, "Sinabs": sinabs_neurons}
    times = {name: microseconds(neurons, **case) for name, neurons in peers.items()}
    return times | {"Norse, compiled": if_it_compiles(lambda: microseconds(compiled_norse_neurons, **case))}


keep_freed_memory()
answer(measure)
