"""Measures every timing of docs/performance.md, and writes its tables. Run it on a quiet Linux machine."""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path
from time import monotonic

from speed import page
from speed.bench import Bench
from timing import QUICK_VARIABLE

# Each is a module of `speed`, with about the seconds that it takes on a Zen 3.
SECTIONS = {
    "rate": 170,
    "runtimes": 200,
    "growth": 90,
    "release": 170,
    "events": 60,
    "sequences": 50,
    "monitor": 15,
    "readers": 25,
    "commands": 160,
    "training": 50,
}
PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"


def measure(section, bench):
    os.setsid()  # The peers and commands that it starts can then be stopped with it.
    warnings.simplefilter("ignore")
    if section != "commands":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for part in import_module(f"speed.{section}").PARTS:
        with bench.attempt(part.__name__):
            part(bench)
    sys.exit(bench.has_failed)


def run_section(section, options, seconds):
    """The rows that it measured in a process of its own, and whether that was all of them."""
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.data, options.timm, options.release, not options.alone, Path(scratch))
        process = multiprocessing.get_context("fork").Process(target=measure, args=(section, bench))
        process.start()
        try:
            process.join(seconds)
        finally:
            if process.is_alive():
                os.killpg(process.pid, signal.SIGKILL)
                process.join()
        return bench.rows(), process.exitcode == 0


def folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text).resolve()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=folder, help="a folder with mitdb/, ncars/, poker/, models/, nir/, nmnist/ and event-files/")
    add("--timm", type=folder, help="the folder that peers/timm_models.py wrote")
    add("--release", type=folder, help="the src folder of release 0.1, to time beside this version")
    add("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the sections to measure")
    add("--minutes", type=float, help="stop after this long, and stop any section that takes twice its usual time")
    add("--quick", action="store_true", help="use small inputs, which checks the steps and fills the compilers' caches")
    add("--alone", action="store_true", help="leave out the peers")
    add("--page", type=Path, help="the page to fill: by default docs/performance.md, or none with --quick or --alone")
    options = parser.parse_args()
    if not (options.page or options.quick or options.alone):
        options.page = PAGE
    if options.page and not options.page.is_file():
        parser.error(f"{options.page} is not a file")
    return options


def main():
    options, start, failed = parse_options(), monotonic(), []
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | (
        {QUICK_VARIABLE: "1"} if options.quick else {}
    )
    is_whole, occasion = set(options.only) == set(SECTIONS), page.occasion()
    if options.page and is_whole:
        page.write_machine(options.page, occasion)
    for section in options.only:
        print(f"\n# {section}", flush=True)
        begun, seconds = monotonic(), None
        if options.minutes:
            seconds = min(start + 60 * options.minutes - begun, 2 * SECTIONS[section] + 60)
        rows, is_complete = run_section(section, options, seconds) if seconds is None or seconds > 1 else ([], False)
        print(f"{section} {'took' if is_complete else 'FAILED after'} {monotonic() - begun:.0f} s", flush=True)
        failed += [section] * (not is_complete)
        if options.page:
            page.write_section(options.page, section, rows, None if is_whole else occasion)
    print(f"\nIn all, {(monotonic() - start) / 60:.1f} minutes")
    if failed:
        sys.exit(f"Rows are missing. To measure them again, add: --only {' '.join(failed)}")


if __name__ == "__main__":
    main()
