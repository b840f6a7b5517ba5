"""Running a peer's script in the peers' own environment."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
PEER_PYTHON = Path(os.environ.get("SPIKEWRIGHT_PEERS", HERE.parent / ".venv-peers")) / "bin/python"


def run_peers(script, arrays, *options, python=PEER_PYTHON, environment=None):
    """Each JSON line that `peers/<script>.py` prints when given these arrays."""
    if not Path(python).exists():
        sys.exit(f"{python} is missing: run benchmarks/install-peers first")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/task.npz", **arrays)
        command = [python, "-m", f"peers.{script}", f"{folder}/task.npz", *options]
        done = subprocess.run(command, cwd=HERE, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
