"""The compiled engine beside SpikingJelly on networks unlike the shipped ones: random weights, one thread, best batch."""

import argparse
import tracemalloc
import warnings
from itertools import pairwise

import numpy as np
import torch
from harness import run_peers
from networks import block, circuit_arrays, untrained
from timing import microseconds_each
from torch import nn

import spikewright as sw


def convolutions(*widths, stride=1, shift=0.0):
    layers = []
    for inputs, outputs in zip((3, *widths), widths, strict=False):
        layers += [*block(inputs, outputs, 3, stride), nn.ReLU()]
        layers[-2].bias.data += shift
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)]


def dense(*widths):
    hidden = [each for sizes in pairwise(widths) for each in (nn.Linear(*sizes), nn.BatchNorm1d(sizes[1]), nn.ReLU())]
    return [nn.Flatten(), *hidden, nn.Linear(widths[-1], 10)]


# The layers, the samples' shape and the steps.
CASES = {
    "Odd channels (7, 19, 37)": (lambda: convolutions(7, 19, 37), (32, 3, 23, 23), 16),
    "Wide MLP (784, 2048, 2048)": (lambda: dense(784, 2048, 2048), (256, 784, 1, 1), 16),
    "Tiny MLP (20, 50, 30)": (lambda: dense(20, 50, 30), (4096, 20, 1, 1), 16),
    "Large images (256x256)": (lambda: convolutions(16, 32, 64, stride=2), (4, 3, 256, 256), 16),
    "1 step": (lambda: convolutions(32, 32, 32), (32, 3, 16, 16), 1),
    "1,000 steps": (lambda: convolutions(32, 32, 32), (4, 3, 8, 8), 1000),
    "Very sparse firing": (lambda: convolutions(32, 32, 32, shift=-2.5), (32, 3, 16, 16), 16),
    "Very dense firing": (lambda: convolutions(32, 32, 32, shift=12), (32, 3, 16, 16), 16),
}


def compare(name, layers, shape, steps):
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    snn = sw.convert(untrained(layers(), x[:32]), x[:32], timesteps=steps, neuron="binary", percentile=99.9)
    (peer,) = run_peers("networks", circuit_arrays(snn) | {"x": x, "steps": steps, "logits": snn.run(x).logits})
    ours = microseconds_each(lambda batch: snn.run(batch, threads=1).labels, x, len(x), 0.15, 3)
    tracemalloc.start()
    sw.SpikingNetwork(snn.circuit, snn.float_network).run(x, threads=1)
    peak, rates = tracemalloc.get_traced_memory()[1], list(snn.activity.rates.values())[:-1]
    tracemalloc.stop()
    print(
        f"{name:30}{np.mean(rates):7.1%}{peer['each']:14,.1f}{ours:13,.1f}{peer['each'] / ours:7.1f}x{peak / 1e6:9.1f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    wanted = parser.parse_args().only
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print(f"{'Microseconds a sample':30}{'Firing':>7}{'SpikingJelly':>14}{'Spikewright':>13}{'Ratio':>8}{'Peak MB':>9}")
    for name, case in CASES.items():
        if wanted in name:
            compare(name, *case)
