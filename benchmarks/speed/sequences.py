"""Networks that live in time, beside snnTorch, Norse and Sinabs."""

from functools import partial

import numpy as np
from timing import least_microseconds

import spikewright as sw
from speed import inputs
from speed.page import beside


def own_microseconds(network, x, batch):
    return least_microseconds([partial(network.run_sequence, threads=1)], x, batch)[0]


def nir_graphs(bench):
    samples = {"CNN": inputs.n_mnist(bench.data, 8), "Recurrent": inputs.touches(1024)}
    networks, cases = {name: inputs.nir_network(bench.data, name) for name in samples}, {}
    for name, checked, steps_a_call in (("CNN", 2, 4), ("Recurrent", 256, 16)):
        counts = networks[name].run_sequence(samples[name][:checked]).outputs.sum(axis=1)
        cases[name] = {"path": bench.data / "nir" / inputs.NIR_FILES[name][0], "x": samples[name], "counts": counts}
        cases[name] |= {"steps_a_call": steps_a_call, "is_live": name == "Recurrent"}
    answers = bench.ask_peers("sequences", cases)
    for name, x in samples.items():
        for call, title, ours in (
            ("single", "One a call", own_microseconds(networks[name], x[:64], 1)),
            ("batched", f"{len(x):,} a call", own_microseconds(networks[name], x, len(x))),
        ):
            bench.row("networks", {"Network": name, "Call": title} | beside(ours, answers[name].get(call, {})))
    (ours,) = least_microseconds([partial(step_through, networks["Recurrent"].start())], samples["Recurrent"][0], 256)
    cells = beside(ours, answers["Recurrent"].get("live", {}))
    bench.row("networks", {"Network": "Recurrent", "Call": "One live step"} | cells)


def step_through(live, frames):
    for frame in frames:
        live.step(frame)


def analogue(bench):
    """No input is zero, so there is no work to skip in the first layer."""
    x = np.random.default_rng(0).standard_normal((256, 100, 700), np.float32)
    network = sw.fresh_network(700, 128, 20, leaks=[0.125], recurrent=True)
    calls = {"One a call": 1, f"{len(x)} a call": len(x)}
    cases = {title: {"sizes": [700, 128, 20], "recurrent": True, "x": x[:batch]} for title, batch in calls.items()}
    for title, peers in bench.ask_peers("leaky", cases).items():
        ours = own_microseconds(network, x[: 16 * calls[title]], calls[title])
        bench.row("networks", {"Network": "Analogue input", "Call": title} | beside(ours, peers))


PARTS = (nir_graphs, analogue)
