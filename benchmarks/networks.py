"""Other people's networks in the rate code: their accuracy by default, at few steps, and with early exit."""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

import spikewright as sw
from spikewright.importers.any_model import import_model
from spikewright.network.populations import INPUT_RANGE

CALIBRATION = 200
IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MNIST_MODELS = ("mnist_allconv.h5", "mnist_cnn.keras", "mnist_mlp.onnx", "snntoolbox/models/lenet5/keras/98.96.h5")


def photographs(timm):
    """As timm's networks take them, and their labels."""
    file = np.load(timm / "photographs.npz")
    x = (file["x"] / np.float32(255) - np.float32(IMAGENET_MEAN)) / np.float32(IMAGENET_SPREAD)
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2)), file["y"]


def samples(data, name):
    if name == "ecg_cnn256.onnx":
        return centred_beats(data / "mitdb")
    file = np.load(data / "models" / ("cifar10_test_1000.npz" if "resnet" in name else "mnist_test.npz"))
    x, y = file["x"], file["y"].ravel()
    if name == "resnet20.onnx":
        x = ((x / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD).transpose(0, 3, 1, 2)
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


def float_layers(snn, x):
    """The converted network in floats, for thresholds of one, so that a peer runs the very same network on `x`."""
    circuit, layers, names = snn.circuit, [], ["input"]
    for population in circuit.populations:
        gain = population.unit if population is circuit.readout else 1 / population.threshold
        kernels = [(names.index(each.source), each.kernel.scaled(gain)) for each in population.projections]
        forms = [(source, each.weight, each.stride, each.padding, each.groups) for source, each in kernels]
        layers.append((population.bias[:, 0, 0] * gain, forms))
        names.append(population.name)
    coded = circuit.input.coded(x) / INPUT_RANGE
    return {"layers": layers, "steps": snn.timesteps, "x": coded, "logits": snn.run(x).logits}


def defaults(data):
    print(f"{'The rate code':26}{'Steps':>6}{'Neuron':>8}{'Float':>8}{'Spiking':>9}{'Synops':>14}{'Multiplies':>12}")
    for name in ("resnet20.onnx", "resnet8.h5", *MNIST_MODELS, "ecg_cnn256.onnx"):
        x, y = samples(data, name)
        snn = sw.convert(data / "models" / name, x[:CALIBRATION], code="rate")
        result = sw.evaluate(snn, x[CALIBRATION:][:10_000], y[CALIBRATION:][:10_000])
        print(
            f"{Path(name).name:26}{snn.timesteps:6}{snn.circuit.neuron.kind:>8}{result.ann_confusion.accuracy:8.2%}"
            f"{result.confusion.accuracy:9.2%}{result.costs.total.synops:14,.0f}{result.costs.ann_multiplies:12,}"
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
            result = network.run(x, early_exit=exits)
            print(
                f"  {title:20}{(result.labels == y).mean():8.2%} right{(result.labels == floats).mean():8.2%} as float{result.steps.mean():7.1f} steps{result.synops.mean():14,.0f} synops"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, few_steps, early_exit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with models/ and mitdb/")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.only:
        parts[part](arguments.data)
