"""Spikewright's NeuroBench counts beside the package's own, on ResNet-20 in every code. Fails if they differ."""

import argparse
import sys
import tempfile
from math import isclose
from pathlib import Path

from harness import run_peers
from networks import CALIBRATION, samples

import spikewright as sw

IMAGES = 4


def agrees(title, ours, snn, x):
    with tempfile.TemporaryDirectory() as folder:
        snn.save(path := f"{folder}/model.safetensors")
        (theirs,) = run_peers("neurobench_counts", {"model": path, "x": x, "is_float": title == "float"})
    for name, count in vars(ours).items():
        print(f"{title:12}{name:20}{count:20,.4f}{theirs[name]:20,.4f}", flush=True)
    # NeuroBench rounds the connection sparsity to four places.
    return all(isclose(count, theirs[name], abs_tol=6e-5) for name, count in vars(ours).items())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with models/")
data = parser.parse_args().data
x = samples(data, "resnet20.onnx")[0]
calibration, x, outcomes = x[:CALIBRATION], x[CALIBRATION:][:IMAGES], []
print(f"{'':32}{'Spikewright':>20}{'NeuroBench':>20}")
for code, options in (("radix", {}), ("first-spike", {}), ("rate", {"timesteps": 16, "neuron": "signed"})):
    snn = sw.convert(data / "models/resnet20.onnx", calibration, code=code, **options)
    costs = sw.evaluate(snn, x).costs
    outcomes.append(agrees(code, costs.neurobench, snn, x))
outcomes.append(agrees("float", costs.ann_neurobench, snn, x))
sys.exit(None if all(outcomes) else "The counts differ.")
