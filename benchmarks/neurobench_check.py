"""Spikewright's NeuroBench counts beside the package's own, on ResNet-20 in every code. Fails if they differ."""

import argparse
import json
import sys
from math import isclose
from pathlib import Path

from harness import run_peers
from networks import CALIBRATION, samples

import spikewright as sw
from spikewright.network.layers import Conv, Dense, Relu

IMAGES = 4


def geometry(kernel, shape):
    return kernel.margins(*shape[1:]), kernel.stride, kernel.dilation, kernel.groups


def task(values, neurons, layers):
    """`values` are (samples, steps, ...) by name, and `layers` (source, weight, geometry)."""
    arrays = {f"values/{name}": each for name, each in values.items()}
    arrays |= {f"weight/{index}": weight for index, (_, weight, _) in enumerate(layers)}
    return arrays | {"neurons": neurons, "forms": json.dumps([[source, *form] for source, _, form in layers])}


def spiking_task(snn, x):
    circuit, spikes = snn.circuit, snn.run(x, record=True, engine="tensor").spikes
    values = {
        name: each.reshape(len(x), -1, *circuit.grids[name])[:, circuit.schedule[name].sending]
        for name, each in spikes.items()
    }
    projections = [p for each in circuit.populations for p in each.projections]
    layers = [(p.source, p.kernel.weight, geometry(p.kernel, circuit.grids[p.source])) for p in projections]
    return task(values | {"input": circuit.input.coded(x)[:, None]}, list(spikes), layers)


def float_task(network, x):
    values, layers = {name: y[:, None] for name, y in [("input", x), *network.activations(x)]}, []
    for node in network.nodes:
        if isinstance(node.layer, Conv | Dense):
            shape = network.shapes[node.inputs[0]]
            form = geometry(node.layer.kernel(shape), shape) if isinstance(node.layer, Conv) else [None] * 4
            layers.append((node.inputs[0], node.layer.weight, form))
    return task(values, [node.name for node in network.nodes if isinstance(node.layer, Relu)], layers)


def agrees(title, ours, arrays):
    (theirs,) = run_peers("neurobench_counts", arrays)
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
    outcomes.append(agrees(code, costs.neurobench, spiking_task(snn, x)))
outcomes.append(agrees("float", costs.ann_neurobench, float_task(snn.float_network, x)))
sys.exit(None if all(outcomes) else "The counts differ.")
