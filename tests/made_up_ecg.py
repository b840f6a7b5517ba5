"""ECGs of a person whom no network was trained on, made of Gaussian humps."""

import numpy as np

FS = 250
# Seconds from the peak, width in seconds, and millivolts.
_P = [(-0.17, 0.025, 0.13)]
_QRS = [(-0.03, 0.009, -0.1), (0, 0.011, 1.1), (0.03, 0.01, -0.25)]
_WIDE = [(0, 0.035, -1.4), (0.07, 0.025, -0.3)]


def hiss(seconds, size=0.01, fs=FS):
    return np.random.default_rng(0).normal(0, size, round(seconds * fs))


def beats(intervals, labels="N", t_wave=0.25, fs=FS):
    """A beat after each interval. The labels repeat; A is a conducted beat without a P wave."""
    peaks = np.cumsum(intervals)
    signal = hiss(peaks[-1] + min(intervals[-1], 0.8) * 0.6, fs=fs)
    time, hurry = np.arange(len(signal)) / fs, np.sqrt(np.minimum(intervals, 1))
    for peak, label, pace in zip(peaks, np.resize(list(labels), len(peaks)), hurry, strict=True):
        humps = (
            [*_WIDE, (0.3 * pace, 0.07 * pace, 0.6)] if label == "V" else [*_QRS, (0.28 * pace, 0.05 * pace, t_wave)]
        )
        humps += [(at, width, height if label == "N" else -height) for at, width, height in _P if label in "NS"]
        near = slice(max(int((peak - 0.4) * fs), 0), int((peak + 0.7) * fs))
        for at, width, height in humps:
            signal[near] += height * np.exp(-0.5 * ((time[near] - peak - at) / width) ** 2)
    return signal


def steady(rate, seconds, labels="N", **options):
    count = round(seconds * rate / 60)
    return beats(60 / rate * (1 + 0.02 * np.sin(np.arange(count))), labels, **options)


def fibrillating_atria(seconds):
    return beats(0.65 * np.exp(np.random.default_rng(1).normal(0, 0.22, round(seconds / 0.665))), "A")


def fibrillating_ventricles(seconds):
    rng, time = np.random.default_rng(2), np.arange(seconds * FS) / FS
    hertz, size = (
        np.interp(time, np.arange(0, seconds, 0.4), rng.uniform(*each, int(np.ceil(seconds / 0.4))))
        for each in ((4, 6), (0.2, 0.6))
    )
    phase = 2 * np.pi * np.cumsum(hertz) / FS
    return size * (np.sin(phase) + 0.2 * np.sin(2 * phase)) + hiss(seconds)


def pulse_wave(seconds):
    age = np.arange(seconds * FS) / FS % 0.83
    return np.exp(-(((age - 0.22) / 0.11) ** 2)) + 0.45 * np.exp(-(((age - 0.48) / 0.15) ** 2)) + hiss(seconds, 0.003)
