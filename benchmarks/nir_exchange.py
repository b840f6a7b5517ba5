"""How many labels stay the same when a network crosses through NIR, from or to the real frameworks."""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from hardware import CUT_BEATS, test_beats
from harness import run_peers

import spikewright as sw
from spikewright.exporters.nir_readers import READERS
from spikewright.exporters.to_nir import to_nir

SAMPLES, STEPS = 2000, 25
rng = np.random.default_rng(0)


def mnist(data):
    digits = np.load(data / "models/mnist_test.npz")
    return (digits["x"] / digits["x"].max()).astype(np.float32), digits["y"].astype(np.int64)


def imports(data, folder):
    """Each framework's default neurons, trained for 100 batches on MNIST at 14 by 14, as random spikes."""
    images, y = mnist(data)
    chances = images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 1, 196)[: SAMPLES + 3200]
    x = rng.random((len(chances), STEPS, 196), np.float32) < chances / 2
    task = {"x": x[:SAMPLES], "train_x": x[SAMPLES:], "train_y": y[SAMPLES : len(x)], "hidden": 64, "classes": 10}
    for each in run_peers("nir_writers", task | {"gain": 1}, folder):
        path = folder / f"{each['name']}.nir"
        theirs = np.load(path.with_suffix(".npy")).sum(axis=1).argmax(axis=1)
        text = f"{each['name']}: accuracy {(theirs == y[:SAMPLES]).mean():.1%} there"
        for title, options in (("by default", {}), ("with one spike a step", {"spikes_a_step": 1})):
            network = sw.load(path, dt=each["dt"], reset=each["reset"], **options)
            labels = network.run_sequence(x[:SAMPLES].reshape(SAMPLES, STEPS, *network.input_shape)).labels
            text += f"; {(labels == theirs).mean():.2%} the same {title}"
        print(text, flush=True)


def exports(data, folder):
    """Converted on 2,000 samples, and compared on 2,000 others."""
    tasks = {str(data / "models/mnist_mlp.onnx"): mnist(data)[0].reshape(-1, 784, 1)}
    tasks |= {name: rng.permutation(test_beats(data / "mitdb", name)) for name in (*CUT_BEATS, "heartbeat")}
    expected = {}
    for model, samples in tasks.items():
        for reader in READERS:
            snn, name = sw.convert(model, samples[-SAMPLES:], reader=reader), f"{Path(model).stem}.{reader}"
            (folder / f"{name}.nir").write_bytes(to_nir(snn, reader))
            np.save(folder / f"{name}.x.npy", samples[:SAMPLES, None])
            expected[name] = snn.timesteps, snn.run(samples[:SAMPLES]).labels, snn.float_network.run(samples[:SAMPLES])
    run_peers("nir_readers", {}, folder)
    for name, (steps, labels, logits) in expected.items():
        same, kept = ((each.argmax(axis=1) == labels).mean() for each in (np.load(folder / f"{name}.npy"), logits))
        print(f"{name}, {steps} steps: {same:.2%} the same there; {kept:.2%} the same as the float network")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (imports, exports)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with mitdb/ and models/")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The graph looks like")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](options.data, Path(folder))
