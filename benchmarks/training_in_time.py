"""One batch of training through time beside snnTorch, Norse and Sinabs, on one thread, by processor time."""

import argparse

import numpy as np
import torch
from harness import run_peers
from timing import least_cpu_microseconds

import spikewright as sw
from spikewright.training.sequence_model import SequenceModel

# Inputs, spiking layers, outputs, whether recurrent, steps, and the samples of a batch.
SHAPES = {
    "Braille-sized, recurrent": (12, [38], 7, True, 256, 64),
    "Two layers of 64": (16, [64, 64], 5, False, 128, 24),
    "SHD-sized, recurrent": (700, [128], 20, True, 100, 32),
}


def own_microseconds(inputs, hidden, outputs, recurrent, x, y):
    model = SequenceModel(sw.fresh_network(inputs, hidden, outputs, leaks=[0.125], recurrent=recurrent).float_circuit)
    optimizer, y = torch.optim.Adam(model.parameters(), 1e-4, fused=True), torch.tensor(y)

    def learn(x):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x).mean(1), y).backward()
        optimizer.step()

    return least_cpu_microseconds(learn, torch.tensor(x).float(), len(x))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    alone, rng, task = parser.parse_args().alone, np.random.default_rng(0), {}
    torch.set_num_threads(1)
    for index, (inputs, hidden, outputs, recurrent, steps, samples) in enumerate(SHAPES.values()):
        task[f"x{index}"], task[f"y{index}"] = (
            rng.random((samples, steps, inputs)) < 0.1,
            rng.integers(outputs, size=samples),
        )
        task[f"sizes{index}"], task[f"recurrent{index}"] = [inputs, *hidden, outputs], recurrent
    peers = [] if alone else run_peers("training_in_time", task)
    for index, (name, shape) in enumerate(SHAPES.items()):
        own = own_microseconds(*shape[:4], task[f"x{index}"], task[f"y{index}"])
        theirs = [f"; {p['peer']} {p['us']:,.0f} ({p['us'] / own:.1f}x)" for p in peers if p["shape"] == index]
        print(f"{name}, us a sample: {own:,.0f}{''.join(theirs)}")
