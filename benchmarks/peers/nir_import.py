"""A NIR file through SpikingJelly's own importer."""

import io
import json
import sys

import nir
import numpy as np
import torch
from spikingjelly.activation_based.nir_exchange import import_from_nir

task = np.load(sys.argv[1])
graph = nir.read(io.BytesIO(task["graph"].tobytes()))
model, steps, labels = import_from_nir(graph, dt=1), int(graph.metadata["timesteps"]), []
with torch.inference_mode():
    for x in torch.tensor(task["x"].reshape(len(task["x"]), -1)[:, graph.metadata["input_order"]]).split(250):
        state, total = None, 0
        for _ in range(steps):
            output, state = model(x, state)
            total = total + output
        labels.append(total.argmax(1).numpy())
print(json.dumps({"agreement": (np.concatenate(labels) == task["labels"]).mean()}))
