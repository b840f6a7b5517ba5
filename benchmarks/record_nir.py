"""Record, for the tests, what the real frameworks export through NIR, and what they make of Spikewright's exports."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from harness import HERE, run_peers

from spikewright import SpikewrightError
from spikewright.exporters.nir_readers import READERS
from spikewright.exporters.to_nir import NirExport

sys.path.insert(0, str(HERE.parent / "tests"))
from nir_cases import CASES, X, network_for, outline

RECORDED = HERE.parent / "tests/nir_graphs/recorded"


def writers(folder):
    x = (np.random.default_rng(0).random((4, 30, 16)) < 0.4).astype(np.uint8)
    names = [each["name"] for each in run_peers("nir_writers", {"x": x, "hidden": 12, "classes": 5, "gain": 2}, folder)]
    for name in names:
        (RECORDED / f"{name}.nir").write_bytes((folder / f"{name}.nir").read_bytes())
    np.savez_compressed(RECORDED / "outputs.npz", x=x, **{name: np.load(folder / f"{name}.npy") for name in names})


def readers(folder):
    recorded = {}
    for case in CASES:
        for reader in READERS:
            with suppress(SpikewrightError):
                content, name = NirExport(network_for(case), reader).content(), f"{case}.{reader}"
                (folder / f"{name}.nir").write_bytes(content)
                np.save(folder / f"{name}.x.npy", X)
                recorded[f"{name}.outline"] = outline(content).encode()
    recorded |= {each["name"]: np.load(folder / f"{each['name']}.npy") for each in run_peers("nir_readers", {}, folder)}
    np.savez_compressed(RECORDED / "readers.npz", **recorded)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("writers", "readers"):
        with tempfile.TemporaryDirectory() as folder:
            {"writers": writers, "readers": readers}[part](Path(folder))
