"""A converted 2-D network in SpikingJelly, set up for speed: inference mode, one thread, the first layer once an
image, shortcuts as plain multiplications, and the better of two memory formats and several batch sizes."""

import json
import sys
from itertools import count, product, takewhile

import numpy as np
import torch
from spikingjelly.activation_based import neuron
from timing import microseconds_each
from torch.nn import functional

task = np.load(sys.argv[1])
STEPS = int(task["steps"])


def floats(name):
    return torch.tensor(task[name], dtype=torch.float32)


def numbered(pattern, first):
    return takewhile(lambda number: pattern.format(number) in task, count(first))


LAYERS = [
    (
        floats(f"{index}/bias"),
        [
            (floats(f"{index}/{n}/weight"), *task[f"{index}/{n}/form"].tolist())
            for n in numbered(f"{index}/{{}}/form", 0)
        ],
    )
    for index in numbered("{}/bias", 1)
]
CELL = neuron.IFNode(v_reset=None).eval()


def current(index, values):
    bias, ((weight, source, stride, padding, groups), *shortcuts) = LAYERS[index]
    if weight.shape[1:] == values[source].shape[1:] and not padding:
        total = functional.linear(values[source].flatten(1), weight.flatten(1), bias.flatten())[:, :, None, None]
    else:
        total = functional.conv2d(values[source], weight, bias.flatten(), stride, padding, 1, groups)
    for weight, source, stride, padding, groups in shortcuts:
        if weight.shape[1:] == (1, 1, 1):
            total = total.addcmul_(values[source], weight[:, 0])
        else:
            total += functional.conv2d(values[source], weight, None, stride, padding, 1, groups)
    return total


def run(x):
    drive, potentials, total = current(0, [x]), {}, 0
    for _ in range(STEPS):
        values = [x]
        for index in range(len(LAYERS) - 1):
            inflow = current(index, values) if index else drive
            before = potentials[index] if index in potentials else torch.full_like(inflow, 0.5)
            (spikes,), (potentials[index],) = CELL.single_step_functional_forward((inflow,), (before,))
            values.append(spikes)
        total = total + values[-1]
    return current(-1, {len(LAYERS) - 1: total / STEPS}).flatten(1)


torch.set_num_threads(1)
with torch.inference_mode():
    images, timings = floats("x"), []
    gap = float((run(images[:4]) - floats("logits")[:4]).norm() / floats("logits")[:4].norm())
    layouts = (torch.contiguous_format, torch.channels_last)[: 1 + (images.shape[2] > 1)]
    for layout, batch in product(layouts, {max(len(images) // share, 1) for share in (1, 4, 16)}):
        timings.append((microseconds_each(run, images.contiguous(memory_format=layout), batch, 0.05, 3), batch))
    print(json.dumps(dict(zip(("each", "batch"), min(timings), strict=True)) | {"gap": gap}))
