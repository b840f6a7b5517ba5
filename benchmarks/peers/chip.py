"""A mapped network in SANA-FE's model of Loihi, with its detailed timing."""

import json
import sys

import numpy as np
import sanafe

task = np.load(sys.argv[1])
LAYERS = range(sum(name.endswith("/neurons") for name in task))


def run(sample):
    architecture, network, groups = sanafe.load_loihi(), sanafe.Network(), []
    cores = [core for tile in architecture.tiles for core in tile.cores]
    for index in LAYERS:
        rows = task[f"{index}/neurons"].tolist()
        common = {"reset_mode": "soft", "leak_decay": 1.0, "input_decay": 0.0}
        groups.append(network.create_neuron_group(f"layer{index}", len(rows), common, "loihi_dense_synapse"))
        for neuron, (threshold, start, core) in zip(groups[-1], rows, strict=True):
            neuron.set_attributes(model_attributes={"threshold": threshold / 64, "potential": start / 64})
            neuron.map_to_core(cores[core])
        for source in (each for each in LAYERS if f"{index}/from/{each}" in task):
            synapses = task[f"{index}/from/{source}"]
            pairs = list(map(tuple, synapses[:, :2].tolist()))
            groups[source].connect_neurons_sparse(groups[-1], {"weight": (synapses[:, 2] / 64).tolist()}, pairs)
    chip, totals = sanafe.SpikingChip(architecture), np.zeros(3)
    chip.load(network)
    for step in range(int(task["steps"])):
        for index in (each for each in LAYERS if task[f"{each}/delay"] == step):
            for neuron, bias in zip(
                chip.mapped_neuron_groups[f"layer{index}"], task[f"{index}/biases"][sample], strict=True
            ):
                neuron.set_attributes(model_attributes={"bias": bias / 64})
        result = chip.sim(1)
        totals += result["sim_time"], result["energy"]["total"], result["neurons_fired"]
    return totals


means = np.mean([run(sample) for sample in range(len(task["logits"]))], axis=0)
print("\n" + json.dumps(dict(zip(("seconds", "joules", "spikes"), means.tolist(), strict=True))))
