"""Networks with each framework's default neurons: trained briefly, run there, and written by its own NIR exporter.

The folder named on the command line gets NAME.nir, and NAME.npy with the outputs for the task's `x`.
"""

import json
import sys
import warnings
from pathlib import Path

import nir
import norse.torch as norse
import numpy as np
import sinabs
import sinabs.layers as sl
import snntorch as snn
import torch
from rockpool.nn.combinators import Sequential
from rockpool.nn.modules import LIFTorch, LinearTorch
from rockpool.nn.modules.torch.nir import to_nir as rockpool_to_nir
from snntorch.export_nir import export_to_nir
from torch import nn

warnings.simplefilter("ignore")
torch.set_num_threads(1)
task, folder = np.load(sys.argv[1]), Path(sys.argv[2])
INPUTS, HIDDEN, CLASSES = task["x"].shape[2], int(task["hidden"]), int(task["classes"])
SIDE = round(INPUTS**0.5)


def dense(neurons, gain=1):
    """Two layers of `neurons(size)`. Their weights start large enough for spikes to come through."""
    layers = [nn.Linear(INPUTS, HIDDEN), neurons(HIDDEN), nn.Linear(HIDDEN, CLASSES), neurons(CLASSES)]
    for layer in layers[::2]:
        layer.weight.data *= gain * float(task["gain"])
    return layers


def convolution(neurons, pool):
    pooled = 4 * (SIDE // 2) ** 2
    front = [nn.Conv2d(1, 4, 3, padding=1), neurons((4, SIDE, SIDE)), pool, nn.Flatten()]
    return [*front, nn.Linear(pooled, CLASSES), neurons((CLASSES,))]


def in_snntorch(layers, frame=(INPUTS,)):
    model = nn.Sequential(*layers)

    def run(x):
        for layer in model:
            getattr(layer, "reset_mem", lambda: None)()
        return torch.stack([model(each.reshape(-1, *frame)) for each in x.unbind(1)], 1)

    return model, run, lambda: export_to_nir(model, torch.zeros(1, *frame), ignore_dims=[0]), 1e-4


def snntorch_neurons(kind, reset="subtract", **decays):
    def make(size):
        shape = size if isinstance(size, tuple) else (size,)
        spread = {name: value + 0.1 * torch.rand(shape) for name, value in decays.items()}
        recurrent = {"linear_features": size} if kind in (snn.RLeaky, snn.RSynaptic) else {}
        return kind(**spread, **recurrent, threshold=torch.ones(shape), init_hidden=True, reset_mechanism=reset)

    return make


def in_norse(layers):
    model = norse.SequentialState(*layers)

    def run(x):
        outputs, state = [], None
        for frame in x.unbind(1):
            output, state = model(frame, state)
            outputs.append(output)
        return torch.stack(outputs, 1)

    return model, run, lambda: norse.to_nir(model, torch.zeros(1, INPUTS)), 1e-3


def in_sinabs(model, frame=None):
    """With a `frame`, its layers take batch and time on one axis."""

    def run(x):
        sinabs.reset_states(model)
        return model(x.reshape(-1, *frame)).reshape(*x.shape[:2], -1) if frame else model(x)

    steps = task["x"].shape[1]
    sample = torch.zeros(steps, *frame) if frame else torch.zeros(1, steps, INPUTS)
    return model, run, lambda: sinabs.to_nir(model, sample), 1


def converted_by_sinabs():
    model = nn.Sequential(*dense(lambda _: nn.ReLU())[:-1])
    network = sinabs.from_model(model, add_spiking_output=True, num_timesteps=task["x"].shape[1])
    return in_sinabs(network.spiking_model, (INPUTS,))


def in_rockpool():
    model = Sequential(
        LinearTorch((INPUTS, HIDDEN)), LIFTorch(HIDDEN), LinearTorch((HIDDEN, CLASSES)), LIFTorch(CLASSES)
    )
    for layer in (model[0], model[2]):
        layer.weight.data *= 0.06 * float(task["gain"])

    def run(x):
        model.reset_state()
        return model(x)[0]

    return model, run, lambda: rockpool_to_nir(model), 1e-3


def squeezed(_):
    return sl.IAFSqueeze(num_timesteps=task["x"].shape[1])


NETWORKS = {
    "snntorch-leaky": lambda: in_snntorch(dense(snntorch_neurons(snn.Leaky, beta=0.85))),
    "snntorch-synaptic": lambda: in_snntorch(dense(snntorch_neurons(snn.Synaptic, alpha=0.5, beta=0.8))),
    "snntorch-rleaky": lambda: in_snntorch(
        [*dense(snntorch_neurons(snn.RLeaky, beta=0.8))[:3], snntorch_neurons(snn.Leaky, beta=0.8)(CLASSES)]
    ),
    "snntorch-rsynaptic": lambda: in_snntorch(dense(snntorch_neurons(snn.RSynaptic, alpha=0.4, beta=0.7))),
    "snntorch-conv": lambda: in_snntorch(
        convolution(snntorch_neurons(snn.Leaky, beta=0.85), nn.AvgPool2d(2)), (1, SIDE, SIDE)
    ),
    "snntorch-zero": lambda: in_snntorch(
        [
            *dense(snntorch_neurons(snn.RSynaptic, "zero", alpha=0.4, beta=0.7))[:3],
            snntorch_neurons(snn.Leaky, "zero", beta=0.8)(CLASSES),
        ]
    ),
    "norse-lif": lambda: in_norse(dense(lambda _: norse.LIFCell(), 3)),
    "norse-box": lambda: in_norse([*dense(lambda _: norse.LIFBoxCell(), 8)[:3], norse.LIBoxCell()]),
    "norse-iaf": lambda: in_norse(dense(lambda _: norse.IAFCell())),
    "sinabs-iaf": lambda: in_sinabs(nn.Sequential(*dense(lambda _: sl.IAF(), 2))),
    "sinabs-lif": lambda: in_sinabs(nn.Sequential(*dense(lambda _: sl.LIF(tau_mem=5.0), 6)[:3], sl.ExpLeak(3.0))),
    "sinabs-conv": lambda: in_sinabs(nn.Sequential(*convolution(squeezed, sl.SumPool2d(2))), (1, SIDE, SIDE)),
    "sinabs-converted": converted_by_sinabs,
    "rockpool-lif": in_rockpool,
}


def train(model, run):
    weights = [each for name, each in model.named_parameters() if name.endswith(("weight", "bias"))]
    optimiser = torch.optim.Adam(weights, 1e-2)
    for x, y in zip(*(torch.tensor(task[name]).split(32) for name in ("train_x", "train_y")), strict=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(run(x.float()).mean(1) * 8, y).backward()
        optimiser.step()


for name in sys.argv[3:] or NETWORKS:
    torch.manual_seed(0)
    model, run, export, dt = NETWORKS[name]()
    if "train_x" in task:
        train(model, run)
    with torch.no_grad():
        np.save(folder / f"{name}.npy", run(torch.tensor(task["x"]).float()).numpy())
    graph = export()
    if name == "sinabs-conv":  # Its convolutions lack their input's shape, without which they cannot be written.
        graph.infer_types()
    try:
        nir.write(folder / f"{name}.nir", graph)
    except TypeError:  # HDF5 cannot compress a lone number, which is what Norse and Sinabs write by default.
        nir.write(folder / f"{name}.nir", graph, compression=None)
    print(json.dumps({"name": name, "dt": dt, "reset": "refractory" if name == "snntorch-zero" else None}))
