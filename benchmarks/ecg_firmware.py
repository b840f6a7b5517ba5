"""The ECG monitor as C on MIT-BIH and vfdb: its results against Python's, its memory and its instructions."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import HERE
from scipy.signal import resample_poly

from spikewright.ecg.formats.records import read_record

sys.path.insert(0, str(HERE.parent / "tests"))
from firmware import SANITISED
from monitor_firmware import Exported, in_python

COUNTS_A_MILLIVOLT = 200  # of both databases' converters


def agreement(pairs):
    totals = [sum(len(expected[part]) for _, expected in pairs) for part in range(3)]
    exact = sum(found == expected for found, expected in pairs)
    return f"{exact} of {len(pairs)} records are Python's exactly ({totals[0]:,} beats, {totals[1]:,} episodes, {totals[2]:,} unreadable spans)"


def measure(title, signals, fs, options):
    with tempfile.TemporaryDirectory() as folder:
        exported, expected = Exported(Path(folder), fs), [in_python(signal, fs) for signal in signals]
        print(f"{title} at {fs:g} Hz", flush=True)
        if "native" in options.only:
            run = exported.natively([*SANITISED, "-O2"])
            print(
                f"  Under the sanitisers, {agreement(list(zip(map(run, signals), expected, strict=True)))}", flush=True
            )
        if "board" in options.only:
            board = exported.board()
            found, loads = zip(*(exported.on(board, signal) for signal in signals), strict=True)
            means, seconds, tens, calls = np.transpose(loads) / 1e6
            print(f"  On the Cortex-M4, {agreement(list(zip(found, expected, strict=True)))}")
            print(f"  Flash {board.flash:,} B; RAM {board.ram:,} B, of which {board.stack:,} are stack")
            print(
                f"  Million instructions a second: mean {means.mean():.2f}; busiest record {means.max():.2f}, 10 s {tens.max():.2f}, second {seconds.max():.2f}; longest call {calls.max():.2f}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with mitdb/ and vfdb/")
    parser.add_argument("--all", action="store_true", help="whole records, in place of 20 s from the middle of each")
    parser.add_argument("--only", nargs="+", choices=("native", "board"), default=("native", "board"))
    parser.add_argument("--fs", type=int, help="resample to this rate")
    options = parser.parse_args()
    for database in ("mitdb", "vfdb"):
        signals = []
        for record in map(read_record, sorted((options.data / database).glob("*.hea"))):
            middle, fs = len(record.signal) // 2, options.fs or int(record.fs)
            signal = record.signal if options.all else record.signal[middle : middle + int(20 * record.fs)]
            signal = signal if fs == record.fs else resample_poly(np.nan_to_num(signal), fs, int(record.fs))
            signals.append(np.rint(COUNTS_A_MILLIVOLT * signal))
        measure(database, signals, fs, options)


if __name__ == "__main__":
    main()
