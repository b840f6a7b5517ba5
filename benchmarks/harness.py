"""Running a peer's script in the peers' own environment, and timing whole commands."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

HERE = Path(__file__).parent
PEER_PYTHON = Path(os.environ.get("SPIKEWRIGHT_PEERS", HERE.parent / ".venv-peers")) / "bin/python"


def run_peers(script, arrays, *options):
    """Each JSON line that `peers/<script>.py` prints when given these arrays."""
    if not PEER_PYTHON.exists():
        sys.exit(f"{PEER_PYTHON} is missing: run benchmarks/install-peers first")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/task.npz", **arrays)
        command = [PEER_PYTHON, "-m", f"peers.{script}", f"{folder}/task.npz", *options]
        output = subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def command_seconds(*arguments, runs=5, **environment):
    """The median wall time of `spikewright` as a whole process."""
    times = []
    for _ in range(runs):
        start = perf_counter()
        command = [Path(sys.executable).with_name("spikewright"), *arguments]
        subprocess.run(command, capture_output=True, check=True, env=os.environ | environment)
        times.append(perf_counter() - start)
    return median(times)
