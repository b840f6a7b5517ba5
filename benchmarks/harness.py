"""Running a peer's script in the peers' own environment, and timing whole commands."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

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


def command(*arguments, runs=3, **environment):
    """The median wall time and the peak memory of `spikewright` as a whole process, as text."""
    # A child's peak starts from its parent's size, so a small process stands between.
    watcher = "import resource as r, subprocess as s, sys, time; t = time.perf_counter(); s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); print(time.perf_counter() - t, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    line = [sys.executable, "-c", watcher, Path(sys.executable).with_name("spikewright"), *arguments]
    done = (subprocess.run(line, capture_output=True, check=True, env=os.environ | environment) for _ in range(runs))
    seconds, kilobytes = np.median([list(map(float, each.stdout.split())) for each in done], axis=0)
    return f"{seconds:.2f} s, {kilobytes / 1024:.0f} MB"
