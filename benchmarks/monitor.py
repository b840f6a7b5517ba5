"""The ECG monitor: how its labels stand up to changed signals."""

import argparse
from pathlib import Path

import numpy as np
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mitdb", type=Path, help="a folder of MIT-BIH records")
    folder = parser.parse_args().mitdb
    records = [read_record(folder / f"{name}.hea").signal.copy() for name in sorted(DS2)]
    robustness(records)
