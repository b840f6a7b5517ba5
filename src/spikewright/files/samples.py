"""Samples and labels in NumPy files."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from spikewright.errors import SpikewrightError


def read_samples(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Samples, and labels if there are any, from a `.npy` file or a `.npz` with `x` and `y`."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded, None
            names = {name.lower(): name for name in loaded.files}
            if len(names) == 1:
                return loaded[loaded.files[0]], None
            if "x" in names:
                return loaded[names["x"]], loaded[names["y"]] if "y" in names else None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SpikewrightError(f"{path} is not a whole .npy or .npz file of numbers") from error
    raise SpikewrightError(f"{path} must hold samples as 'x' and labels as 'y', but holds {loaded.files}")
