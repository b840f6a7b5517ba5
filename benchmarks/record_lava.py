"""Records the test vectors of Loihi's step from Lava, which needs Python 3.10 with lava-nc installed."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import HERE
from torch import nn

import spikewright as sw
from spikewright.network.loihi import BIAS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("python", help="that environment's interpreter")
python, stored = parser.parse_args().python, HERE.parent / "tests/stored"

torch.manual_seed(0)
model = nn.Sequential(
    *(layer for sizes in ((6, 12), (12, 20), (20, 9)) for layer in (nn.Linear(*sizes), nn.ReLU())), nn.Linear(9, 3)
)
model[0].bias.data[0], model[0].weight.data[1:3] = -1.5, model[0].weight.data[1:3] * 4
x = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32)
snn = sw.convert(model, x, timesteps=280, reset="hard", target="loihi", percentile=99)
snn.save(stored / "loihi-hard.safetensors")
circuit, x = snn.circuit, 2 * x[:2]
task = {"x": x, "steps": circuit.run_steps}
for index, population in enumerate(circuit.populations):
    weight, bias = population.projections[0].kernel.weight[:, :, 0, 0].astype(np.int64), population.bias.ravel()
    if index == 0:  # The host's part: the first layer's current becomes its bias.
        bias = BIAS.nearest(bias + ((np.rint(x * circuit.input.gain).astype(np.int64) @ weight.T + 2048) >> 12))
    bias = np.broadcast_to(bias, (len(x), len(weight)))
    task |= {f"weight{index}": weight // 64, f"bias{index}": bias, f"start{index}": population.start}
    task[f"threshold{index}"] = np.minimum(population.threshold // 64, 2**17 - 1)
with tempfile.TemporaryDirectory() as folder:
    np.savez(path := Path(folder, "task.npz"), **task)
    subprocess.run([python, "-m", "peers.lava_step", path, stored / "loihi-hard-lava.npz"], cwd=HERE, check=True)
