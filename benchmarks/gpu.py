"""The tensor engine and training on a CUDA device: equal spikes, and time beside SpikingJelly's Triton path."""

import argparse
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from harness import run_peers
from networks import float_layers, samples
from timing import wall_microseconds

import spikewright as sw
from spikewright.ecg.training import fast, thesis
from spikewright.events.dataset import find_dataset
from spikewright.events.evaluation import evaluate_events
from spikewright.events.presets import EventRecipe
from spikewright.events.training import train_events
from spikewright.hardware.bench import Protocol, bench


def equal(data, beats):
    snn, images = sw.load("heartbeat-thesis"), samples(data, "resnet20.onnx")[0]
    for name, network, x in (
        ("heartbeat-thesis", snn, beats.test.x),
        ("the same on Loihi", sw.convert(snn, beats.calibration.x, target="loihi"), beats.test.x),
        ("ResNet-20, signed", sw.convert(data / "models/resnet20.onnx", images[:200], timesteps=8), images[200:]),
    ):
        options = ({}, {"engine": "tensor", "device": "cuda"})
        cpu, gpu = (network.run(x, record=True, **each) for each in options)
        few = [network.run(x[:50], record=True, **each).spikes for each in options]
        same = [np.array_equal(cpu.logits_by_step, gpu.logits_by_step), np.array_equal(cpu.synops, gpu.synops)]
        same.append(all(np.array_equal(few[0][layer], few[1][layer]) for layer in few[0]))
        print(f"{name}, {len(x):,} samples: logits at each step, operations, and every spike of 50 are equal: {same}")


def speed(_data, beats):
    snn, x = sw.load("heartbeat-thesis"), np.resize(beats.test.x, (16_384, 1, 187))
    for name, options in {
        "Tensor engine, CUDA": {"engine": "tensor", "device": "cuda"},
        "Compiled engine, all cores": {},
    }.items():
        times = [
            wall_microseconds(lambda batch, options=options: snn.run(batch, **options), x, size, trials=3)
            for size in (1, len(x))
        ]
        print(f"{name}: {times[0]:,.1f} us one beat a call, {times[1]:.2f} us batched")
    print(run_peers("gpu", {"case": float_layers(snn, x)}))
    print(bench(snn, x, None, ["pytorch:cuda"], Protocol(3, 1000, "nvml", 2))[0].as_dict())


def training(data, beats):
    digits, centred = find_dataset(data / "nmnist"), sw.ecg.load_splits(data / "mitdb", "centred-100")

    def score(snn, splits):
        return sw.evaluate(snn, splits.validation.x, splits.validation.y).confusion.accuracy

    for name, run in {
        "thesis CNN, 1 epoch": lambda device: score(
            thesis.train_thesis(beats, thesis.Recipe(most_epochs=1), device=device), beats
        ),
        "heartbeat-fast, 2 epochs and 1 through spikes": lambda device: score(
            fast.train_fast(centred, epochs=2, device=device), centred
        ),
        "N-MNIST, 6 epochs": lambda device: (
            evaluate_events(train_events(digits, EventRecipe(epochs=6), device=device), digits.test).confusion.accuracy
        ),
    }.items():
        for device in ("cuda", "cpu"):
            start, accuracy = perf_counter(), run(device)
            print(f"{name} on {device}: {accuracy:.2%} in {perf_counter() - start:.0f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (equal, speed, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with models/, mitdb/ and nmnist/")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    for part in arguments.only:
        parts[part](arguments.data, sw.ecg.load_splits(arguments.data / "mitdb"))
