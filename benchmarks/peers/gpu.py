"""A converted network in SpikingJelly on a CUDA device, where Triton runs all of a layer's steps in one launch."""

import json
import sys

import numpy as np
import torch
from peers.circuit import ByLayer
from spikingjelly.activation_based import neuron
from timing import wall_microseconds

case = np.load(sys.argv[1], allow_pickle=True)["case"].item()
cell = neuron.IFNode(v_reset=None, step_mode="m").eval()


def all_steps(currents):
    cell.v = torch.full(currents.shape[1:], 0.5, device="cuda")
    return cell(currents.contiguous())


def labels(x):
    return network(x.cuda()).argmax(1).cpu()


torch.set_num_threads(1)
network, x = ByLayer(case, all_steps).cuda(), torch.tensor(case["x"], dtype=torch.float32)
with torch.inference_mode():
    # It picks its kernels by itself, so the profiler confirms that one launch runs all the steps.
    with torch.profiler.profile() as profile:
        all_steps(torch.rand(case["steps"], 8, 100, device="cuda"))
    print("Kernels:", {each.name[:60] for each in profile.events() if each.device_type.name == "CUDA"}, file=sys.stderr)
    agreement = float((labels(x[:256]).numpy() == case["logits"][:256].argmax(1)).mean())
    times = {size: wall_microseconds(labels, x, size, trials=3) for size in (1, 256, 2048, 8192)}
    print(json.dumps({"microseconds by batch": times, "agreement": agreement}))
