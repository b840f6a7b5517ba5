"""One step of training beside the peers, and whole training commands."""

import numpy as np
import torch
from timing import best_of

import spikewright as sw
from speed import inputs
from speed.bench import command, sized
from speed.events import peer_task
from speed.page import beside
from spikewright.engine.events.batch import build_graphs
from spikewright.engine.events.operations import convolve
from spikewright.training.sequence_model import SequenceModel
from spikewright.training.trainable_graph import kernel_basis

# The sizes of the input, the spiking layers and the output; whether it is recurrent; the samples and their steps.
SHAPES = {
    "12 inputs, 38 recurrent neurons": ([12, 38, 7], True, 64, 256),
    "16 inputs, two layers of 64": ([16, 64, 64, 5], False, 24, 128),
    "700 inputs, 128 recurrent neurons": ([700, 128, 20], True, 32, 100),
}


def own_microseconds(sizes, recurrent, x, y):
    network = sw.fresh_network(sizes[0], sizes[1:-1], sizes[-1], leaks=[0.125], recurrent=recurrent)
    model = SequenceModel(network.float_circuit)
    optimizer, y = torch.optim.Adam(model.parameters(), 1e-4, fused=True), torch.tensor(y)

    def learn(x):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x).mean(1), y).backward()
        optimizer.step()

    return best_of([(learn, torch.tensor(x))])


def through_time(bench):
    rng, cases = np.random.default_rng(0), {}
    for name, (sizes, recurrent, samples, steps) in SHAPES.items():
        x = (rng.random((samples, steps, sizes[0])) < 0.1).astype(np.float32)
        cases[name] = {"sizes": sizes, "recurrent": recurrent, "x": x, "y": rng.integers(sizes[-1], size=samples)}
    for name, peers in bench.ask_peers("leaky", cases).items():
        batch = "{} samples of {} steps".format(*cases[name]["x"].shape)
        bench.row("time", {"Network": name, "Batch": batch} | beside(own_microseconds(**cases[name]), peers))


def graphs(bench):
    """Forward and backward through three 16-channel spline layers on the default model's event graph."""
    clips, network = inputs.crops(bench.data, 24), sw.load("ncars").network
    level = build_graphs(clips, network.rule, network.pool_sizes).levels[0]
    basis = torch.tensor(kernel_basis(network.rule, on_events=True), dtype=torch.float32)
    layers = [[torch.randn(shape, requires_grad=True) for shape in ((75, 16, 16), (16, 16))] for _ in range(3)]

    def learn(x):
        for weight, root in layers:
            x = convolve(x, level, torch.einsum("ak,kio->aio", basis, weight), root, "mean").relu()
        x.sum().backward()

    name, case = "Three spline convolutions of 16 channels", {"graphs": [peer_task(network, clips[0])], "learns": True}
    peers = bench.ask_peers("events", {name: case})[name]
    bench.row("graphs", {"Network": name} | beside(best_of([(learn, torch.rand(len(level), 16))]), peers))


def commands(bench):
    x, y = (each[: sized(5000, 100)] for each in inputs.beats(bench.data))
    np.savez(beats := bench.scratch / "beats.npz", x=x, y=y)
    for number, (title, data, *arguments) in enumerate(
        (
            ("finetune", f"The thesis's CNN, {len(x):,} beats", "heartbeat-thesis", beats),
            ("ecg train", "The thesis's CNN, MIT-BIH", bench.data / "mitdb"),
            ("events train", "POKER-DVS", bench.data / "poker"),
        )
    ):
        with bench.attempt(title):
            cost = command(*title.split(), *arguments, "--epochs", 1, "-o", bench.scratch / f"trained{number}", runs=1)
            bench.row("commands", {"Command": f"`{title} --epochs 1`", "Input": data} | cost.cells)


PARTS = (through_time, graphs, commands)
