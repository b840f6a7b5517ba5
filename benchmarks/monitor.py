"""The ECG monitor: how its labels stand up to changed signals, its speed beside sleepecg, and its memory."""

import argparse
import resource
import tempfile
from pathlib import Path
from time import process_time

import numpy as np
import sleepecg
from harness import command
from scipy.signal import resample_poly

import spikewright as sw
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.matching import match
from spikewright.ecg.patients import DS2

FS = 360


def labelled(signal, fs=FS):
    monitor = sw.ecg.Monitor(fs)
    beats = monitor.push(signal) + monitor.flush()
    return np.array([beat.sample / fs for beat in beats]), np.array([beat.label for beat in beats])


def robustness(signals):
    def interference(mains):
        phase = 2 * np.pi * np.arange(len(signals[0])) / FS
        return 0.2 * np.sin(mains * phase) + 0.5 * np.sin(0.25 * phase)

    originals = list(map(labelled, signals))
    for name, (change, fs) in {
        "inverted": (np.negative, FS),
        "scaled by 0.5": (lambda x: x / 2, FS),
        "scaled by 2": (lambda x: x * 2, FS),
        **{f"at {fs} Hz": (lambda x, fs=fs: resample_poly(x, fs, FS), fs) for fs in (250, 512)},
        **{f"{hz} Hz hum and wander": (lambda x, hz=hz: x + interference(hz), FS) for hz in (50, 60)},
    }.items():
        kept = []
        for signal, (times, labels) in zip(signals, originals, strict=True):
            new_times, new_labels = labelled(change(signal), fs)
            partners = match(new_times, times, 0.05)
            kept.append((partners >= 0) & (new_labels[partners] == labels))
        print(f"{name:24}{np.concatenate(kept).mean():8.2%} of labels stay; worst record {min(map(np.mean, kept)):.2%}")


def memory(signals):
    monitor = sw.ecg.Monitor(FS)
    for day in range(1, 11):
        for half_hour in range(48):
            monitor.push(signals[half_hour % len(signals)])
        if day in (1, 10):
            print(f"Day {day}: peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.1f} MB")


def speed(signals):
    day = np.resize(np.concatenate(signals), 86_400 * FS)

    def seconds(work):
        start = process_time()
        work()
        return process_time() - start

    pairs = [
        (seconds(lambda: sw.ecg.Monitor(FS).push(day)), seconds(lambda: sleepecg.detect_heartbeats(day, FS)))
        for _ in range(5)
    ]
    ours, theirs = np.min(pairs, axis=0)
    print(f"24 hours: {ours:.2f} s to labels; sleepecg {theirs:.2f} s to detect alone; ratio {ours / theirs:.2f}")
    with tempfile.TemporaryDirectory() as folder:
        for name, signal in (("30 seconds", day[: 30 * FS]), ("24 hours", day)):
            np.save(f"{folder}/ecg.npy", signal.astype(np.float32))
            taken = command("ecg", "classify", f"{folder}/ecg.npy", "--fs", "360", runs=3)
            print(f"spikewright ecg classify, {name}: {taken}")
        taken = command("ecg", "classify", f"{folder}/ecg.npy", "--fs", "360", "--report", f"{folder}/ecg.html", runs=1)
        print(f"The same with --report: {taken}; the page has {Path(folder, 'ecg.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mitdb", type=Path, help="a folder of MIT-BIH records")
    folder = parser.parse_args().mitdb
    records = [read_record(folder / f"{name}.hea").signal.copy() for name in sorted(DS2)]
    for part in (memory, robustness, speed):
        part(records)
