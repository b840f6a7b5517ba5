import os
from pathlib import Path

import numpy as np
import pytest
import torch
import wfdb
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    """Real recordings and other people's models, which are not part of the repository."""
    folder = os.environ.get("SPIKEWRIGHT_TEST_DATA")
    if not folder:
        pytest.skip("SPIKEWRIGHT_TEST_DATA does not name a folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def cases(data):
    """Small files in the layouts of real exports, with their right values in `expected.json`."""
    if not (data / "cases").is_dir():
        pytest.skip("SPIKEWRIGHT_TEST_DATA has no folder cases/")
    return data / "cases"


@pytest.fixture(scope="session")
def mitdb(data):
    import spikewright as sw

    return sw.ecg.load_splits(data / "mitdb")


@pytest.fixture(scope="session")
def records(tmp_path_factory):
    """Two made-up WFDB records whose V beats are wide and inverted. In the second, lead II comes second."""
    folder, rng = tmp_path_factory.mktemp("records"), np.random.default_rng(0)
    for name, leads in (("100", ["MLII", "V5"]), ("101", ["V5", "MLII"])):
        peaks = np.cumsum(rng.integers(250, 330, 400))
        symbols = rng.choice(["N", "V"], len(peaks), p=[0.7, 0.3]).tolist()
        time = np.arange(peaks[-1] + 300)
        lead = rng.normal(0, 0.01, len(time))
        for peak, symbol in zip(peaks, symbols, strict=True):
            height, width = (1, 5) if symbol == "N" else (-1, 20)
            lead += height * np.exp(-(((time - peak) / width) ** 2))
        signals = np.column_stack([lead if each == "MLII" else rng.normal(0, 1, len(time)) for each in leads])
        wfdb.wrsamp(name, 360, ["mV"] * 2, leads, signals, fmt=["16"] * 2, write_dir=str(folder))
        wfdb.wrann(name, "atr", np.r_[1, peaks], ["+", *symbols], write_dir=str(folder))
    return folder
