"""Other people's networks in the rate code: accuracy at few steps, early exit, and speed beside SpikingJelly and ONNX Runtime."""

import argparse
import resource
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from harness import run_peers
from timing import microseconds_each
from torch import nn

import spikewright as sw
from spikewright.ecg.training.architectures import cnn
from spikewright.importers.any_model import import_model
from spikewright.importers.onnx_runtime import onnx_session

CALIBRATION = 200
MNIST_MODELS = ("mnist_allconv.h5", "mnist_cnn.keras", "mnist_mlp.onnx", "snntoolbox/models/lenet5/keras/98.96.h5")


def samples(data, name):
    if name == "ecg_cnn256.onnx":
        return centred_beats(data / "mitdb")
    file = np.load(data / "models" / ("cifar10_test_1000.npz" if "resnet" in name else "mnist_test.npz"))
    x, y = file["x"], file["y"].ravel()
    if name == "resnet20.onnx":
        x = ((x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2)
    elif name in MNIST_MODELS:
        x = (x / 255).reshape((-1, 784) if "mlp" in name else x.shape)
    return np.ascontiguousarray(x, np.float32), y


def centred_beats(folder):
    """Every beat of MIT-BIH as that model takes them, shuffled: 256 samples of the first lead, z-scored."""
    import wfdb

    beats, labels = [], []
    for header in sorted(folder.glob("*.hea")):
        signal = wfdb.read_record(header, layout="uniform", channels=[0]).signals.values[:, 0]
        notes = wfdb.read_annotations(header.with_suffix(".atr"))
        for peak, symbol in zip(notes.sample, notes.symbol, strict=True):
            if symbol in sw.ecg.beats.CLASS_OF_SYMBOL and 128 <= peak < len(signal) - 128:
                beats.append(signal[peak - 128 : peak + 128])
                labels.append(sw.ecg.beats.CLASS_OF_SYMBOL[symbol])
    x, order = np.array(beats, np.float32), np.random.default_rng(0).permutation(len(beats))
    return ((x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True))[order, None], np.array(labels)[order]


def defaults(data):
    print(
        f"{'The rate code':26}{'Steps':>6}{'Neuron':>8}{'Float':>8}{'Spiking':>9}{'Synops':>14}{'Multiplies':>12}{'Seconds':>9}"
    )
    for name in ("resnet20.onnx", "resnet8.h5", *MNIST_MODELS, "ecg_cnn256.onnx"):
        (x, y), start = samples(data, name), perf_counter()
        snn = sw.convert(data / "models" / name, x[:CALIBRATION], code="rate")
        seconds, result = perf_counter() - start, sw.evaluate(snn, x[CALIBRATION:][:10_000], y[CALIBRATION:][:10_000])
        print(
            f"{Path(name).name:26}{snn.timesteps:6}{snn.circuit.neuron.kind:>8}{result.ann_confusion.accuracy:8.2%}"
            f"{result.confusion.accuracy:9.2%}{result.costs.total.synops:14,.0f}{result.costs.ann_multiplies:12,}{seconds:9.1f}"
        )
    x, y = samples(data, "ecg_cnn256.onnx")
    network = import_model(data / "models/ecg_cnn256.onnx", x).network
    print(f"ecg_cnn256.onnx in float, on all {len(x):,} beats: {(network.run(x).argmax(1) == y).mean():.2%}")


def few_steps(data):
    x, y = samples(data, "resnet20.onnx")
    for steps in (8, 16):
        snn = sw.convert(data / "models/resnet20.onnx", x[:CALIBRATION], timesteps=steps)
        result = snn.run(x[CALIBRATION:])
        print(
            f"ResNet-20, {steps} steps: {(result.labels == y[CALIBRATION:]).mean():.2%}, {result.synops.mean():,.0f} synops"
        )


def early_exit(data):
    splits, (images, labels) = sw.ecg.load_splits(data / "mitdb"), samples(data, "resnet20.onnx")
    resnet = sw.convert(data / "models/resnet20.onnx", images[:CALIBRATION], code="rate")
    for name, snn, x, y in (
        ("heartbeat-thesis", sw.load("heartbeat-thesis"), splits.test.x, splits.test.y),
        ("ResNet-20", resnet, images[CALIBRATION:], labels[CALIBRATION:]),
    ):
        by_step = snn.run(x, record=True).labels_by_step
        early, floats = snn.run(x, early_exit=True), snn.float_network.run(x).argmax(axis=1)
        print(
            f"{name}, {snn.timesteps} steps: early exit changes {(early.labels != by_step[:, -1]).mean():.2%} of labels"
        )
        rows = [("early exit", snn, True)]
        for title, truth in (("fixed, as accurate", y), ("fixed, as faithful", floats)):
            curve = (by_step == truth[:, None]).mean(axis=0)
            steps = int(np.argmax(curve >= min((early.labels == truth).mean(), curve.max()))) + 1
            rows.append((title, replace(snn, circuit=snn.circuit.with_timesteps(steps)), False))
        for title, network, exits in rows:
            network.run(x[:1], early_exit=exits)
            start = perf_counter()
            result = network.run(x, threads=1, early_exit=exits)
            each = (perf_counter() - start) / len(x) * 1e6
            print(
                f"  {title:20}{(result.labels == y).mean():8.2%} right{(result.labels == floats).mean():8.2%} as float{result.steps.mean():7.1f} steps{result.synops.mean():14,.0f} synops{each:9,.1f} us"
            )


def block(inputs, outputs, size=3, stride=1, groups=1):
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


def untrained(layers, x):
    """Batch norm set on the data gives every layer the activity of a real network's."""
    model = nn.Sequential(*layers)
    with torch.no_grad():
        for _ in range(40):
            model(torch.from_numpy(x))
    return model.eval()


def depthwise_network(x):
    """The first half of MobileNet v1, for 32x32 images."""
    layers = [*block(3, 32), nn.ReLU6()]
    for inputs, outputs, stride in ((32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1)):
        layers += [*block(inputs, inputs, 3, stride, inputs), nn.ReLU6(), *block(inputs, outputs, 1), nn.ReLU6()]
    return untrained([*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10)], x)


def circuit_arrays(snn):
    """The converted network in floats, for thresholds of one, so that the peer runs the very same network."""
    circuit, arrays, names = snn.circuit, {}, ["input"]
    for index, population in enumerate(circuit.populations, 1):
        gain = population.unit if population is circuit.readout else 1 / population.threshold
        arrays[f"{index}/bias"] = population.bias * gain[:, None, None]
        for number, projection in enumerate(population.projections):
            kernel = projection.kernel.scaled(gain, circuit.input.gain / 4096 if projection.source == "input" else 1)
            arrays[f"{index}/{number}/weight"] = kernel.weight
            arrays[f"{index}/{number}/form"] = [
                names.index(projection.source),
                kernel.stride[0],
                kernel.padding[0],
                kernel.groups,
            ]
        names.append(population.name)
    return arrays


def speed(data):
    x, _ = samples(data, "resnet20.onnx")
    torch.manual_seed(0)
    for name, model in (("ResNet-20", data / "models/resnet20.onnx"), ("Depthwise", depthwise_network(x[:8]))):
        binary, signed = (sw.convert(model, x[:48], timesteps=16, neuron=neuron) for neuron in ("binary", "signed"))
        (peer,) = run_peers(
            "networks", circuit_arrays(binary) | {"x": x[200:232], "steps": 16, "logits": binary.run(x[200:232]).logits}
        )
        print(
            f"{name}, 16 steps: SpikingJelly {peer['each']:,.0f} us an image (batch {peer['batch']}; logits {peer['gap']:.1%} from ours)"
        )
        for snn in (binary, signed):
            ours = microseconds_each(lambda batch, snn=snn: snn.run(batch, threads=1).labels, x[200:], 32)
            same = np.array_equal(snn.run(x[:2]).logits, snn.run(x[:2], engine="tensor").logits)
            print(
                f"  {snn.circuit.neuron.kind}: {ours:,.0f} us, {peer['each'] / ours:.1f}x; equal to the tensor engine: {same}"
            )


def fast(data):
    snn = sw.load("heartbeat-fast")
    ours, theirs = (
        np.random.default_rng(0).permutation(sw.ecg.load_splits(data / "mitdb", form).test.x)
        for form in (snn.preprocessing, "kachuee-187")
    )
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(
            cnn().eval(), (torch.from_numpy(theirs[:1]),), f"{folder}/cnn.onnx", input_names=["x"], dynamo=False
        )
        session = onnx_session(Path(folder, "cnn.onnx").read_bytes())
    for _ in range(3):
        spiking = microseconds_each(lambda beat: snn.run(beat, threads=1).logits, ours, 1)
        peer = microseconds_each(lambda beat: session.run(None, {"x": beat}), theirs, 1)
        print(
            f"One beat a call: heartbeat-fast {spiking:.2f} us, ONNX Runtime on the float CNN {peer:.2f} us ({peer / spiking:.2f}x)"
        )


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(*block(inputs, outputs, 3, stride), nn.ReLU(), *block(outputs, outputs))
        self.shortcut = nn.Sequential(*block(inputs, outputs, 1, stride) if stride > 1 else [])

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu()


def large(data):
    """ResNet-18 with random weights, on images enlarged to 224x224."""
    x = samples(data, "resnet20.onnx")[0][:40].repeat(7, axis=2).repeat(7, axis=3)
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    layers = [*block(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *map(Residual, widths, widths[1:])]
    model, start = (
        untrained([*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)], x[:2]),
        perf_counter(),
    )
    snn = sw.convert(model, x[:32], timesteps=16, neuron="signed")
    middle, _ = perf_counter(), snn.run(x[32:], threads=1)
    seconds, memory = (
        (middle - start, (perf_counter() - middle) / 8),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    print(
        f"ResNet-18, 16 steps: converted in {seconds[0]:.0f} s, {seconds[1]:.2f} s an image, peak {memory / 2**20:.2f} GiB"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, defaults, few_steps, early_exit, speed, fast)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with models/ and mitdb/")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for part in arguments.only:
        parts[part](arguments.data)
