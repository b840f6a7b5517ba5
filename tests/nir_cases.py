"""Seeded networks for the NIR export. `benchmarks/record_nir.py` runs their exports in the real readers."""

import io

import h5py
import numpy as np
from sequences import dense, number

from spikewright.conversion.sequence import from_float
from spikewright.network.kernel import Kernel
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit

SOFT = {"reset": "soft", "reset_value": number(1)}
NEURONS = {
    "hard": {},
    "leaky": {"potential_leak": number(0.2)},
    "current": {"potential_leak": number(0.2), "current_leak": number(0.5)},
    "soft": SOFT,
    "soft-leaky": SOFT | {"potential_leak": number(0.1)},
    "soft-current": SOFT | {"potential_leak": number(0.1), "current_leak": number(0.6)},
    "resting": {"potential_leak": np.linspace(0.1, 0.3, 4)[:, None, None], "drive": number(0.02)},
}
SHAPES = {"row": (6,), "loop": (6,), "branches": (1, 6), "grid": (1, 2, 3)}
CASES = [f"{neurons}_{shape}" for neurons in NEURONS for shape in ("row", "loop")] + ["soft_branches", "soft_grid"]
X = (np.random.default_rng(0).random((3, 20, 6)) < 0.4).astype(np.float32)


def network_for(case):
    rng, (neurons, shape) = np.random.default_rng(1), case.split("_")

    def heard(source, *size, places=(1, 1), padding=(0, 0)):
        return Connection(source, Kernel(rng.normal(0.15, 0.3, size), places, padding=padding))

    def layer(name, *connections):
        return NeuronLayer(name, connections, number(1), bias=number(0.03), **NEURONS[neurons])

    if shape == "branches":
        layers = [layer("a", heard("input", 4, 1, 1, 3, places=(1, 4))), layer("b", heard("input", 4, 1, 1, 6))]
        layers.append(layer("last", heard("a", 4, 4, 1, 4), heard("b", 4, 4, 1, 1)))
    elif shape == "grid":
        layers = [layer("a", heard("input", 4, 1, 3, 3, places=(2, 3), padding=(1, 1)))]
        layers.append(layer("last", heard("a", 4, 4, 2, 3)))
    else:
        loops = [dense("a", rng.normal(0, 0.2, (4, 4)), 1)] * (shape == "loop")
        layers = [layer("a", heard("input", 4, 6, 1, 1), *loops), layer("last", heard("a", 4, 4, 1, 1))]
    readout = NeuronLayer("out", (heard("last", 3, 4, 1, 1),), None)
    circuit = SequenceCircuit(SHAPES[shape], (*layers, readout), "out", np.arange(3), 2e-3)
    return from_float(circuit, weight_bits=5 if shape == "loop" else None)


def outline(content):
    """An export's names and edges, and a sum for each array: enough to tell that it is the one that was recorded."""
    found = {}

    def note(name, item):
        if isinstance(item, h5py.Dataset):
            values = np.ravel(item[()])
            is_text = values.dtype.kind in "OS"
            found[name] = b" ".join(values).decode() if is_text else f"{values @ np.linspace(1, 2, values.size):.4g}"

    with h5py.File(io.BytesIO(content)) as file:
        file["node"].visititems(note)
    return repr(found)
