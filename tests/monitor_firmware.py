"""An exported ECG monitor beside Python's, on the same samples. The benchmark shares this."""

import math
import shutil
from pathlib import Path
from typing import NamedTuple

import firmware
import numpy as np

import spikewright as sw
from spikewright.ecg.firmware import monitor_to_c
from spikewright.exporters.c.folder import write_folder

PROGRAM = "monitor_events.c"
_MISSING = -(2**31)


class Results(NamedTuple):
    beats: list
    episodes: list
    unreadable: list


class Load(NamedTuple):
    """Instructions a second of ECG, and in the longest call."""

    mean: float
    busiest_second: float
    busiest_ten: float
    longest_call: int


def age(monitor, years):
    """Moves a fresh monitor's clocks on, and returns their ticks and samples."""
    state = monitor._front.state
    samples, ticks = int(state["period_samples"][0]), int(state["period_ticks"][0])
    periods = 30_720 * math.ceil(years * 365 * 86_400 * 160 / ticks / 30_720)  # All of its cycles divide that.
    state["tick"], state["samples"], monitor._front.sample_count = periods * ticks, *[periods * samples] * 2
    return periods * ticks, periods * samples


def in_python(signal, fs, years=0, **options):
    age(monitor := sw.ecg.Monitor(fs, **options), years)
    return Results(monitor.push(signal) + monitor.flush(), monitor.episodes, monitor.unreadable)


def _results(lines):
    results = Results([], [], [])
    for line in lines:
        what, name, *numbers = line.split()
        start, end, bits = map(int, numbers)
        if what == "0":
            results.beats.append((start, name, float(np.int32(bits).view(np.float32))))
        elif what == "2":
            results.unreadable.append((start, end, name))
        elif end < 0:
            results.episodes.append((name, start, None))
        else:
            results.episodes[results.episodes.index((name, start, None))] = (name, start, end)
    return results


class Exported:
    """Signals are whole numbers, with NaN for a missing sample."""

    def __init__(self, folder, fs, **options):
        self.folder, self.fs, self.export = folder, fs, monitor_to_c(fs, **options)
        write_folder(folder, self.export)
        shutil.copy(Path(__file__).with_name(PROGRAM), folder)

    def _store(self, signal):
        np.nan_to_num(signal, nan=_MISSING).astype("<i4").tofile(self.folder / "samples")

    def natively(self, flags=firmware.SANITISED):
        """A function from a signal to its `Results`."""
        program = firmware.build_natively(self.folder, flags, PROGRAM)

        def run(signal, years=0):
            self._store(signal)
            clocks = map(str, age(sw.ecg.Monitor(self.fs), years) if years else ())
            return _results(program(*clocks).splitlines()[:-1])

        return run

    def board(self, flags=("-O2",)):
        return firmware.Board(self.folder, ["ecg_push"], ["monitor"], flags, PROGRAM)

    def on(self, board, signal):
        """Its `Results` and `Load`."""
        self._store(signal)
        printed, tallies = board.run()
        *lines, busiest = printed.splitlines()
        pushes = tallies["ecg_push"]
        one, ten = (int(ticks) * firmware.INSTRUCTIONS_A_TICK for ticks in busiest.split())
        counting = firmware.COUNTING_INSTRUCTIONS * self.fs
        return _results(lines), Load(pushes.mean * self.fs, one - counting, ten / 10 - counting, pushes.most)
