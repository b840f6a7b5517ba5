"""The NIR paper's CNN and recurrent network in snnTorch, Norse and Sinabs, on one thread.

They are built from each framework's own layers, as the importers fail on these graphs or change their neurons. Each runs in inference
mode, and layer by layer, so that a linear layer takes several steps at once: as many as proved quickest.
"""

import sys
from functools import partial

import nir
import norse.torch as norse
import numpy as np
import sinabs.layers as sl
import snntorch as snn
import torch
from peers.answering import answer, compiled, if_it_compiles, keep_freed_memory
from sinabs.activation import MembraneReset, SingleSpike
from timing import best_of
from torch import nn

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


def layers_of(nodes, neurons):
    if "lif2" not in nodes:
        return [(neurons if isinstance(node, nir.IF) else linear)(node) for node in map(nodes.get, map(str, range(13)))]
    hidden = neurons(nodes["lif1.lif"], nodes["lif1.w_rec"])
    return [linear(nodes["fc1"]), hidden, linear(nodes["fc2"]), neurons(nodes["lif2"])]


def advance(layers, y):
    """The output counts of some steps, from `y` as (steps, samples, ...)."""
    for layer in layers:
        y = layer(y.flatten(0, 1)).unflatten(0, y.shape[:2]) if isinstance(layer, nn.Module) else layer(y)
    return y.sum(0)


def counts(layers, steps_a_call, later_steps, x):
    for layer in layers:
        getattr(layer, "reset", lambda: None)()
    first, *rest = x.transpose(0, 1).contiguous().split(steps_a_call)
    return sum((later_steps(layers, y) for y in rest), advance(layers, first))


def live_step(layers, frames):
    (first, hidden, second, last), frames = layers, frames[:, None]
    hidden.reset(), last.reset()
    return best_of([(lambda x: [last.step(second(hidden.step(first(frame)))) for frame in x], frames)])


@torch.inference_mode()
def measure(case):
    nodes, x = nir.read(case["path"], type_check=False).nodes, torch.tensor(case["x"])
    calls = {"single": (x[:1], (x.shape[1], 32)), "batched": (x, (case["steps_a_call"],))}
    times = {call: {} for call in (*calls, "live")}

    def check(name, run):
        correlation = np.corrcoef(run(x[: len(case["counts"])]).ravel(), case["counts"].ravel())[0, 1]
        print(f"{name}: output counts correlate {correlation:.4f} with Spikewright's", file=sys.stderr)

    for peer, neurons in {"snnTorch": SnnTorchNeurons, "Norse": NorseNeurons, "Sinabs": SinabsNeurons}.items():
        layers = layers_of(nodes, neurons)
        check(peer, partial(counts, layers, x.shape[1], advance))
        for call, (batch, spans) in calls.items():
            times[call][peer] = best_of([(partial(counts, layers, span, advance), batch) for span in spans])
        if case["is_live"] and peer != "Sinabs":  # Its layers take whole sequences.
            times["live"][peer] = live_step(layers, x[0])
    for call, (batch, _) in calls.items():
        run = partial(counts, layers_of(nodes, NorseNeurons), 1, compiled(advance))
        times[call]["Norse, compiled"] = if_it_compiles(partial(best_of, [(run, batch)]))
    return times


keep_freed_memory()
answer(measure)
