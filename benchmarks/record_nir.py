"""Record small networks that snnTorch, Norse and Sinabs export, with their own outputs, for the tests."""

import numpy as np
from harness import HERE, run_peers

FOLDER = HERE.parent / "tests/nir_graphs/recorded"

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    x = (np.random.default_rng(0).random((4, 30, 16)) < 0.4).astype(np.uint8)
    written = run_peers("nir_writers", {"x": x, "hidden": 12, "classes": 5, "gain": 2}, FOLDER)
    outputs = {each["name"]: np.load(FOLDER / f"{each['name']}.npy") for each in written}
    for name in outputs:
        (FOLDER / f"{name}.npy").unlink()
    np.savez_compressed(FOLDER / "outputs.npz", x=x, **outputs)
