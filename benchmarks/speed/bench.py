"""What every section is given: its inputs, ways to time peers and commands, and a place for its rows."""

import json
import os
import subprocess
import sys
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from timing import is_quick

from speed.page import cell

# A child's peak memory starts from its parent's size, so this small process stands between.
WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    @property
    def cells(self):
        return {"Seconds": self.seconds, "Peak MB": self.megabytes}


def sized(full, quick):
    return quick if is_quick() else full


def command(*arguments, runs=2, piped=os.devnull, **environment):
    """The best wall time and the peak memory of `spikewright` as a whole process, with the file `piped` as its stdin."""
    line, costs = [sys.executable, "-c", WATCHER, sys.executable, "-m", "spikewright", *map(str, arguments)], []
    for _ in range(sized(runs, 1)):
        with subprocess.Popen(["cat", piped], stdout=subprocess.PIPE) as source:
            done = subprocess.run(
                line, stdin=source.stdout, capture_output=True, text=True, env=os.environ | environment
            )
        if done.returncode:
            raise RuntimeError(done.stderr)
        costs.append(Cost(*map(float, done.stdout.split())))
    return min(costs)


@dataclass
class Bench:
    data: Path
    timm: Path | None
    release: Path | None
    has_peers: bool
    scratch: Path
    has_failed: bool = False

    def row(self, table, cells):
        """Keep a row at once, so that it outlasts a later crash. `cells` go by their columns' titles."""
        texts = {title: cell(value) for title, value in cells.items()}
        print(f"{table}: " + "; ".join(f"{title}: {text}" for title, text in texts.items() if text), flush=True)
        with (self.scratch / "rows.jsonl").open("a") as file:
            print(json.dumps([table, texts]), file=file)

    def rows(self):
        path = self.scratch / "rows.jsonl"
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    @contextmanager
    def attempt(self, name):
        """Report a failure, and go on with what follows."""
        try:
            yield
        except (Exception, SystemExit):
            self.has_failed = True
            print(f"FAILED: {name}\n{traceback.format_exc()}", file=sys.stderr, flush=True)

    def ask_peers(self, script, cases):
        """For each case's name, what `peers/<script>.py` measured. That is nothing if it failed or was left out."""
        from harness import run_peers  # It loads NumPy, whose threads must be limited first.

        answers = {}
        if self.has_peers:
            with self.attempt(f"peers/{script}.py"):
                (answers,) = run_peers(script, {"cases": cases})
                self.has_failed |= len(answers) < len(cases)
        return {name: answers.get(name, {}) for name in cases}
