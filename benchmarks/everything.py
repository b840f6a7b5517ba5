"""Every timing of docs/performance.md, in about a quarter of an hour. Run it on a quiet machine."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from harness import HERE

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with mitdb/, ncars/, models/, nir/, nmnist/ and event-files/")
parser.add_argument("--avx2", action="store_true", help="limit Numba, and only Numba, to AVX2")
arguments = parser.parse_args()
data = arguments.data.resolve()
for script, *options in (
    ("heartbeat", data / "mitdb", "--compile"),
    ("networks", data, "--only", "large", "defaults", "early_exit", "speed", "fast"),
    ("codes", data, "--only", "speed"),
    ("shapes",),
    ("sequences", data),
    ("sequences", data),
    ("sequences", data, "--endure", "100000000"),
    ("training_in_time",),
    ("events", data / "ncars"),
    ("event_scenes", "speed", data / "ncars"),
    ("events", data / "ncars", "--endurance", "100000000"),
    ("monitor", data / "mitdb"),
    ("monitor_learning", data),
    ("heartbeat_spikes", data / "mitdb"),
    ("monitor_folds", data),
    ("readers", data / "event-files"),
):
    print(f"\n# {script}", flush=True)
    subprocess.run(
        [sys.executable, HERE / f"{script}.py", *options], env=os.environ | AVX2 if arguments.avx2 else None, check=True
    )
