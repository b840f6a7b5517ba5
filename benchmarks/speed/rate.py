"""Converted networks beside the spiking frameworks, which get the same weights."""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from networks import float_layers, samples
from timing import least_microseconds
from torch import nn

import spikewright as sw
from speed import inputs
from speed.bench import sized
from speed.page import beside, fastest, ratio

CALLS = {"single": "One a call", "batched": "Best batch"}


def block(before, after, size=3, stride=1, groups=1):
    return [nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(after)]


def head(width):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]


def depthwise():
    """The first half of MobileNet v1, for 32x32 images."""
    layers = [*block(3, 32), nn.ReLU6()]
    for before, after, stride in ((32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1)):
        layers += [*block(before, before, 3, stride, before), nn.ReLU6(), *block(before, after, 1), nn.ReLU6()]
    return layers + head(256)


def convolutions(*widths, stride=1, shift=0.0):
    layers = []
    for before, after in pairwise((3, *widths)):
        layers += [*block(before, after, 3, stride), nn.ReLU()]
        layers[-2].bias.data += shift
    return layers + head(widths[-1])


def dense(*widths):
    hidden = [each for sizes in pairwise(widths) for each in (nn.Linear(*sizes), nn.BatchNorm1d(sizes[1]), nn.ReLU())]
    return [nn.Flatten(), *hidden, nn.Linear(widths[-1], 10)]


# The layers, a sample's shape, the steps, and the batch sizes for the peers. The second is also compiled.
SHAPES = {
    "Odd channels (7, 19, 37)": (partial(convolutions, 7, 19, 37), (3, 23, 23), 16, (2, 8, 32)),
    "Wide MLP (784, 2048, 2048)": (partial(dense, 784, 2048, 2048), (784, 1, 1), 16, (16, 128, 256)),
    "Tiny MLP (20, 50, 30)": (partial(dense, 20, 50, 30), (20, 1, 1), 16, (256, 1024, 4096)),
    "Large images (256x256)": (partial(convolutions, 16, 32, 64, stride=2), (3, 256, 256), 16, (1, 2, 4)),
    "1 step": (partial(convolutions, 32, 32, 32), (3, 16, 16), 1, (2, 8, 32)),
    "256 steps": (partial(convolutions, 32, 32, 32), (3, 16, 16), 256, (2, 8)),
    "Sparse firing": (partial(convolutions, 32, 32, 32, shift=-2.5), (3, 16, 16), 16, (2, 8, 32)),
    "Dense firing": (partial(convolutions, 32, 32, 32, shift=12), (3, 16, 16), 16, (2, 8, 32)),
}


def untrained(layers, x):
    """Batch norm set on the data gives every layer the activity of a real network's."""
    torch.manual_seed(0)
    model = nn.Sequential(*layers())
    for layer in model:
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.from_numpy(x))
    return model.eval()


def peer_case(snn, x, **batches):
    """`batches` gives the sizes to try for each kind of call."""
    x = x[: max(map(max, batches.values()))]
    return float_layers(snn, x) | {"batches": batches}


def own_microseconds(snn, x, call):
    def run(batch):
        return snn.run(batch, threads=1).labels

    return least_microseconds([run], x, 1 if call == "single" else len(x))[0]


def networks(bench):
    beats, images = inputs.beats(bench.data)[0][:2048], samples(bench.data, "resnet20.onnx")[0]
    models = {"ResNet-20": bench.data / "models/resnet20.onnx", "Depthwise": untrained(depthwise, images[:32])}
    calibration, images = images[: sized(48, 12)], images[200 : sized(232, 216)]
    # Each has its binary form, which the peers run, its other forms, and its samples.
    cases = {
        "The thesis's CNN": (sw.load("heartbeat-thesis"), None, sw.convert("heartbeat-thesis", beats[:200]), beats)
    }
    tasks = {"The thesis's CNN": peer_case(cases["The thesis's CNN"][0], beats, single=[1], batched=[32, 128, 512])}
    for name, model in models.items():
        forms = [sw.convert(model, calibration, timesteps=16, neuron=each) for each in ("binary", "signed")]
        cases[name] = (*forms, sw.convert(model, calibration, code="radix"), images)
        tasks[name] = peer_case(forms[0], images, single=[1], batched=[1, 4, 16])
    answers = bench.ask_peers("networks", tasks)
    for name, (binary, signed, temporal, x) in cases.items():
        for call, title in CALLS.items():
            peers = answers[name].get(call, {})
            for label, snn in {name: binary, f"{name}, signed": signed}.items():
                if snn:
                    bench.row(
                        "networks", {"Network": label, "Call": title} | beside(own_microseconds(snn, x, call), peers)
                    )
            ours, best = own_microseconds(temporal, x, call), fastest(*peers.values())
            cells = {"Code": temporal.code, "Fastest peer": best, "Spikewright": ours, "Ratio": ratio(ours, best)}
            bench.row("temporal", {"Network": name, "Call": title} | cells)


def shapes(bench):
    cases, tasks = {}, {}
    for name, (layers, shape, steps, batches) in SHAPES.items():
        x = np.random.default_rng(0).normal(size=(max(batches), *shape)).astype(np.float32)
        snn = sw.convert(untrained(layers, x[:32]), x[:32], timesteps=steps, neuron="binary", percentile=99.9)
        cases[name], tasks[name] = (snn, x), peer_case(snn, x, batched=batches)
    for name, answer in bench.ask_peers("networks", tasks).items():
        snn, x = cases[name]
        cells = {"Network": name, "Firing": f"{np.mean(list(snn.activity.rates.values())[:-1]):.1%}"}
        bench.row("shapes", cells | beside(own_microseconds(snn, x, "batched"), answer.get("batched", {})))


PARTS = (networks, shapes)
