"""The thesis's CNN in each peer, set up for speed.

Every peer runs in inference mode on one thread and computes the first layer once a beat. Each is tried
both ways: a step at a time, and a layer at a time with all steps in one convolution.
"""

import json
import sys
from importlib.metadata import version

import numpy as np
import torch
from spikingjelly.activation_based import neuron
from timing import microseconds_each
from torch.nn import functional

task = np.load(sys.argv[1])
DEVICE = "cuda" if "--cuda" in sys.argv else "cpu"
STEPS = int(task["steps"])
WEIGHTS, BIASES = (
    [torch.tensor(task[f"{kind}{index}"], dtype=torch.float32, device=DEVICE) for index in range(5)]
    for kind in ("weight", "bias")
)


def layer(index, x):
    if index < 3:
        return functional.conv1d(x, WEIGHTS[index], BIASES[index], stride=2)
    return functional.linear(x.flatten(1), WEIGHTS[index].flatten(1), BIASES[index])


def by_layer(fire):
    """`fire(index, currents)` takes and gives (steps, beats, ...)."""

    def run(x):
        currents = layer(0, x)
        currents = currents.expand(STEPS, *currents.shape)
        for index in range(4):
            currents = layer(index + 1, fire(index, currents).flatten(0, 1)).unflatten(0, (STEPS, -1))
        return currents.mean(0).argmax(1)

    return run


def by_step(fire, compiled=False):
    """`fire(index, current, potential)` gives the spikes and the next potential."""

    def step(current, potentials, total):
        updated = []
        for index, potential in enumerate(potentials):
            spikes, potential = fire(index, current, potential)
            current = layer(index + 1, spikes)
            updated.append(potential)
        return updated, total + current

    step = torch.compile(step, dynamic=False) if compiled else step

    def run(x):
        drive, total = layer(0, x), torch.zeros(len(x), 5)
        potentials = [torch.full((len(x), *shape), 0.5) for shape in ((8, 92), (16, 44), (32, 20), (32,))]
        for _ in range(STEPS):
            potentials, total = step(drive, potentials, total)
        return total.argmax(1)

    return run


def spikingjelly(compiled=False):
    single, multi = (neuron.IFNode(v_reset=None, step_mode=mode).eval() for mode in "sm")

    def one_step(_, current, potential):
        (spikes,), (potential,) = single.single_step_functional_forward((current,), (potential,))
        return spikes, potential

    def all_steps(_, currents):
        multi.v = torch.full(currents.shape[1:], 0.5)
        return multi(currents)

    return [by_step(one_step, compiled=True)] if compiled else [by_step(one_step), by_layer(all_steps)]


def spikingjelly_triton():
    cell = neuron.IFNode(v_reset=None, step_mode="m").eval()

    def all_steps(_, currents):
        cell.v = torch.full(currents.shape[1:], 0.5, device=DEVICE)
        return cell(currents.contiguous())

    # It picks its kernels by itself, so the profiler confirms that one launch runs all the steps.
    with torch.profiler.profile() as profile:
        all_steps(0, torch.rand(STEPS, 8, 100, device=DEVICE))
    print("Kernels:", {each.name[:60] for each in profile.events() if each.device_type.name == "CUDA"}, file=sys.stderr)
    return [lambda x: by_layer(all_steps)(x.to(DEVICE)).cpu()]


def snn_torch():
    import snntorch

    cells = [snntorch.Leaky(beta=1.0).eval() for _ in range(4)]

    def one_step(index, current, potential):
        return cells[index](current, potential)

    def all_steps(index, currents):
        potential, trains = torch.full(currents.shape[1:], 0.5), []
        for current in currents:
            spikes, potential = cells[index](current, potential)
            trains.append(spikes)
        return torch.stack(trains)

    return [by_step(one_step), by_layer(all_steps)]


def sinabs_layers():
    import sinabs.activation
    import sinabs.layers

    cells = [sinabs.layers.IAF(spike_fn=sinabs.activation.SingleSpike).eval() for _ in range(4)]

    def all_steps(index, currents):
        cells[index].v_mem = torch.full(currents.shape[1:], 0.5)
        return cells[index](currents.transpose(0, 1)).transpose(0, 1)

    return [by_layer(all_steps)]  # Its layers take whole sequences.


def report(name, runs, batches):
    x = torch.from_numpy(task["x"])
    agreement = min(float((run(x[:256]).numpy() == task["labels"][:256]).mean()) for run in runs)
    single = min(microseconds_each(run, x, 1, trials=3) for run in runs)
    batched, batch = min((microseconds_each(run, x, size, 0.1, 3), size) for run in runs for size in batches)
    print(json.dumps({"name": name, "single": single, "batched": batched, "batch": batch, "agreement": agreement}))


torch.set_num_threads(1)
with torch.inference_mode():
    if DEVICE == "cuda":
        sys.exit(report("SpikingJelly, Triton", spikingjelly_triton(), (256, 2048, 8192)))
    for package, build in {
        "SpikingJelly": spikingjelly,
        "Sinabs": sinabs_layers,
        "snnTorch": snn_torch,
    }.items():
        report(f"{package} {version(package)}", build(), (16, 32, 64, 128, 256, 512))
    if "--compile" in sys.argv:
        report("SpikingJelly under torch.compile", spikingjelly(compiled=True), (64, 256))
