"""NIR files through each framework's own importer, with its default settings.

The folder named on the command line holds NAME.READER.nir and, as (samples, steps, ...), NAME.READER.x.npy. A sample
of one step is held for the file's `timesteps`. NAME.READER.npy gets the outputs' sum.
"""

import contextlib
import json
import sys
import warnings
from pathlib import Path

import nir
import numpy as np
import torch

warnings.simplefilter("ignore")
torch.set_num_threads(1)


def step_by_step(model, x):
    state, total = None, 0
    for frame in x.unbind(1):
        output, state = model(frame, state)
        total = total + output
    return total


def snntorch(graph, x):
    from snntorch.import_nir import import_from_nir

    return step_by_step(import_from_nir(graph), x)


def norse(graph, x):
    from norse.torch import from_nir

    return step_by_step(from_nir(graph), x)


def spikingjelly(graph, x):
    from spikingjelly.activation_based.nir_exchange import import_from_nir

    return step_by_step(import_from_nir(graph, dt=float(graph.metadata["dt"])), x)


def sinabs(graph, x):
    from sinabs import from_nir

    outputs, _ = from_nir(graph, num_timesteps=x.shape[1])(x.flatten(0, 1))
    return outputs.unflatten(0, x.shape[:2]).sum(1)


def rockpool(graph, x):
    from rockpool.nn.modules import from_nir

    return from_nir(graph)(x)[0].sum(1)


for path in sorted(Path(sys.argv[2]).glob("*.nir")):
    run, totals = globals()[path.suffixes[-2][1:]], []
    with torch.no_grad(), contextlib.redirect_stdout(sys.stderr):
        for x in torch.tensor(np.load(path.with_suffix(".x.npy"))).float().split(500):
            graph = nir.read(path)  # Some importers change it, and some models keep their state.
            x = x.flatten(2)[:, :, graph.metadata["input_order"]]
            totals.append(run(graph, x.expand(-1, int(graph.metadata.get("timesteps", -1)), *x.shape[2:])))
    np.save(path.with_suffix(".npy"), torch.cat(totals).flatten(1).numpy())
    print(json.dumps({"name": path.stem}))
