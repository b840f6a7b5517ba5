"""Real beats set to simulated rhythms, for training.

Few training patients have fibrillation, sinus arrhythmia, pauses or long atrial runs, yet telling these apart
is most of what makes an early beat supraventricular or not.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spikewright.ecg.formats.records import Record

_NORMAL, _SUPRAVENTRICULAR = 0, 1
# Seconds from a beat's peak. Only what lies between one beat's T wave and the next one's P wave is stretched.
_P_START, _P_END, _T_END = 0.26, 0.07, 0.4


def simulated_rhythms(record: Record, rng: np.random.Generator) -> Iterator[Record]:
    """One lead of the record as fibrillation, as sinus arrhythmia with pauses, and with atrial runs."""
    count, real = len(record.peaks), np.diff(record.peaks, prepend=0) / record.fs
    if count < 20 or np.diff(record.peaks).min() < 3:
        return
    usual, is_normal = np.median(real), record.labels == _NORMAL
    # Intervals beside an ectopic beat are part of what it is, so they stay.
    is_free = is_normal & np.roll(is_normal, 1)
    pauses = np.where(rng.random(count) < rng.choice([0, 0.03, 0.1]), rng.uniform(1.7, 2.6, count), 1)

    irregular = usual * rng.uniform(0.7, 1.2) * np.exp(rng.normal(0, rng.uniform(0.12, 0.3), count)) * pauses**0.5
    is_conducted = record.labels <= _SUPRAVENTRICULAR
    fibrillating = _retimed(record, np.where(is_conducted, irregular, real), np.zeros(count), rng)
    yield replace(fibrillating, labels=np.where(is_conducted, _NORMAL, record.labels))

    breathing = 1 + rng.uniform(0.03, 0.2) * np.sin(np.cumsum(rng.uniform(0.5, 1.5, count)) * rng.uniform(0.5, 1.3))
    yield _retimed(record, np.where(is_free, real * breathing * pauses, real), np.ones(count), rng)

    longest_run, longest_rest = rng.choice([2, 6, 15]), rng.choice([3, 10, 30])
    lengths = rng.integers(1, [longest_rest + 1, longest_run + 1], (count, 2)).ravel()
    is_early = np.resize([False, True], len(lengths)).repeat(lengths)[:count] & is_free
    sinus = real * rng.uniform(1, 1.7)
    early = usual * rng.uniform(0.6, 0.8) * rng.normal(1, 0.03, count)
    intervals = np.where(is_early, early, sinus * np.where(np.roll(is_early, 1), rng.uniform(1, 1.5), 1))
    with_runs = _retimed(record, np.where(is_free, intervals, real), np.where(is_early, rng.uniform(-1, 0.7), 1), rng)
    yield replace(with_runs, labels=np.where(is_early, _SUPRAVENTRICULAR, record.labels))


def _retimed(record: Record, intervals: np.ndarray, p_gains: np.ndarray, rng: np.random.Generator) -> Record:
    """With these seconds before each beat, and each one's P wave scaled."""
    signal, fs, peaks = record.signals[:, rng.integers(record.signals.shape[1])].copy(), record.fs, record.peaks
    offsets = np.arange(-round(_P_START * fs), -round(_P_END * fs))
    chosen = (p_gains != 1) & (np.diff(peaks, prepend=0) > 0.45 * fs) & (peaks < len(signal))
    places = peaks[chosen, None] + offsets
    line = np.linspace(signal[places[:, 0]], signal[places[:, -1]], len(offsets), axis=1)
    signal[places] = line + p_gains[chosen, None] * (signal[places] - line)

    moved = peaks[0] + np.r_[0, np.cumsum(np.maximum(intervals[1:], 0.3) * fs)]
    shortest = np.minimum(np.diff(peaks), np.diff(moved))
    after, before = np.minimum(_T_END * fs, 0.5 * shortest), np.minimum(_P_START * fs, 0.35 * shortest)
    old, new = (
        np.r_[0, np.column_stack([each[:-1] + after, each[1:] - before]).ravel(), each[-1]] for each in (peaks, moved)
    )
    signal = np.interp(np.interp(np.arange(round(moved[-1])), new, old), np.arange(len(signal)), signal)
    if not p_gains.any():  # Fibrillation has small waves of its own in place of the P wave.
        phase = np.cumsum(rng.normal(2 * np.pi * rng.uniform(4, 8) / fs, 3 / fs**0.5, len(signal)))
        signal += rng.uniform(0, 0.15) * np.nanstd(np.diff(signal)) * fs / 20 * np.sin(phase)
    return replace(record, signals=signal[:, None], lead=0, peaks=np.rint(moved).astype(np.int64))
