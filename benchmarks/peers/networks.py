"""Converted networks in SpikingJelly, snnTorch and Sinabs, set up for speed.

Each runs in inference mode, and gets the best of its ways to step, of two memory formats and of several batch sizes.
"""

import sys
from functools import partial

import sinabs.layers
import snntorch
import torch
from peers.answering import answer, compiled, if_it_compiles, keep_freed_memory
from peers.circuit import ByLayer, ByStep
from sinabs.activation import SingleSpike
from spikingjelly.activation_based import neuron
from timing import best_of, is_quick, least_seconds

JELLY_STEP, JELLY_LAYER = (neuron.IFNode(v_reset=None, step_mode=mode).eval() for mode in "sm")
SNNTORCH, SINABS = snntorch.Leaky(beta=1.0).eval(), sinabs.layers.IAF(spike_fn=SingleSpike).eval()


def jelly_step(currents, potentials):
    (spikes,), (potentials,) = JELLY_STEP.single_step_functional_forward((currents,), (potentials,))
    return spikes, potentials


def jelly_layer(currents):
    JELLY_LAYER.v = torch.full_like(currents[0], 0.5)
    return JELLY_LAYER(currents)


def snntorch_layer(currents):
    potentials, trains = torch.full_like(currents[0], 0.5), []
    for each in currents:
        spikes, potentials = SNNTORCH(each, potentials)
        trains.append(spikes)
    return torch.stack(trains)


def sinabs_layer(currents):
    SINABS.v_mem = torch.full_like(currents[0], 0.5)
    return SINABS(currents.transpose(0, 1)).transpose(0, 1)


FORMS = {
    "SpikingJelly": ((ByStep, jelly_step), (ByLayer, jelly_layer)),
    "snnTorch": ((ByStep, SNNTORCH), (ByLayer, snntorch_layer)),
    "Sinabs": ((ByLayer, sinabs_layer),),  # Its layers take whole sequences.
}


def in_better_format(run, x):
    choices = [x, x.contiguous(memory_format=torch.channels_last)]
    times = least_seconds([partial(run, each[:2]) for each in choices], 0)
    return choices[times.index(min(times))]


@torch.inference_mode()
def measure(case):
    peers = {name: [form(case, fire) for form, fire in forms] for name, forms in FORMS.items()}
    x, logits = torch.tensor(case["x"], dtype=torch.float32), torch.tensor(case["logits"])
    x, times = in_better_format(peers["SpikingJelly"][0], x), {}
    for name, runs in peers.items():
        gap = (runs[-1](x[:2]) - logits[:2]).norm() / logits[:2].norm()
        print(f"{name}: logits are {gap:.1%} from Spikewright's", file=sys.stderr)
    for call, sizes in case["batches"].items():
        batches = [x[:size] for size in (sizes[:1] if is_quick() else sizes)]
        times[call] = {name: best_of([(run, each) for run in runs for each in batches]) for name, runs in peers.items()}
        # Each shape takes long to compile, so one batch size is tried, in the format that the compiler prefers.
        batch = x[: sizes[:2][-1]].clone(memory_format=torch.channels_last)
        choice = ByStep(case, jelly_step, compiled), batch
        times[call]["SpikingJelly, compiled"] = if_it_compiles(partial(best_of, [choice]))
    if len(times) > 1:  # One sample is a batch too.
        pairs = ((name, each, times["single"][name]) for name, each in times["batched"].items())
        times["batched"] |= {name: min(both) for name, *both in pairs if not any(isinstance(it, str) for it in both)}
    return times


keep_freed_memory()
answer(measure)
