"""Recordings with what is known about them, as the monitor's training takes them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from spikewright.ecg.formats.records import read_record
from spikewright.ecg.formats.rhythm_marks import Rhythms, challenge_labels, read_rhythms
from spikewright.ecg.formats.wfdb_signals import WfdbSignals
from spikewright.runtime.progress import progress

NOT_ECG, DISTURBED = "NOT-ECG", "DISTURBED"
"""Rhythm names of our own: some other signal, and an ECG under noise of unknown strength."""
_CHALLENGE_RHYTHMS = {"N": "SINUS", "A": "AFIB", "O": "N", "~": DISTURBED}
_NOT_ECG_SIGNALS = ("PLETH", "RESP", "ABP", "ART")


@dataclass(frozen=True, eq=False)
class Scene:
    """`people` names every record that went into it, so that cross-validation can keep it from all of them."""

    people: tuple[str, ...]
    signals: np.ndarray  # samples, leads
    fs: float
    rhythms: Rhythms
    peaks: np.ndarray | None = None  # None where beats are not annotated
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # indices into CLASSES
    is_noisy: bool = False  # whether noise was added, so that errors of the detector are its doing

    @property
    def signal(self) -> np.ndarray:
        return self.signals[:, 0]

    @property
    def size(self) -> float:
        """The height of a typical QRS complex, from its lowest to its highest point."""
        count = max(int(len(self.signals) / self.fs / 1.5), 1)
        steps = self.signal[round(0.04 * self.fs) :] - self.signal[: -round(0.04 * self.fs)]
        return float(np.median(np.abs(steps[: len(steps) // count * count]).reshape(count, -1).max(axis=1)))

    def with_signal(self, signal: np.ndarray) -> "Scene":
        return replace(self, signals=signal[:, None])

    def clip(self, first: int, end: int) -> "Scene":
        rhythms = self.rhythms._replace(starts=np.maximum(self.rhythms.starts - first, 0))
        clipped = replace(self, signals=self.signals[first:end], rhythms=rhythms)
        if self.peaks is None:
            return clipped
        inside = (self.peaks >= first) & (self.peaks < end)
        return replace(clipped, peaks=self.peaks[inside] - first, labels=self.labels[inside])

    def any_clip(self, seconds: float, rng: np.random.Generator) -> "Scene":
        length = round(seconds * self.fs)
        first = int(rng.integers(max(len(self.signals) - length, 0) + 1))
        return self.clip(first, first + length)

    def any_lead(self, rng: np.random.Generator) -> "Scene":
        """One lead with a little of the others, as if the electrodes sat elsewhere."""
        count = self.signals.shape[1]
        weights: np.ndarray = np.multiply(0.4 * rng.integers(2), rng.standard_normal(count))
        weights[rng.integers(count) * (rng.random() < 0.7)] = 1
        return self.with_signal(self.signals @ weights.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Sources:
    annotated: list[Scene] = field(default_factory=list)  # with beats, as MIT-BIH
    rhythmic: list[Scene] = field(default_factory=list)  # with rhythms alone, as vfdb
    handheld: list[Scene] = field(default_factory=list)  # with one label each, as the 2017 challenge's
    noises: list[Scene] = field(default_factory=list)
    other_signals: list[Scene] = field(default_factory=list)


def _centred(signals: np.ndarray) -> np.ndarray:
    return np.nan_to_num(signals - np.nanmedian(signals, axis=0)).astype(np.float32)


def read_sources(headers: list[Path]) -> Sources:
    """Sort records by what their annotations can teach."""
    sources, labels = Sources(), {folder: challenge_labels(folder) for folder in {each.parent for each in headers}}
    by_name = {header.stem: header for header in headers}
    for header in progress(headers, "Reading records"):
        name, annotation_file, stored = header.stem, header.with_suffix(".atr"), WfdbSignals(header)
        label = labels[header.parent].get(name)
        others = [index for index, each in enumerate(stored.signals) if each.name.upper() in _NOT_ECG_SIGNALS]
        for index in [0] if label else others:
            signal, fs = _centred(stored.read([index])[0][:, None]), stored.signals[index].fs or 0.0
            scene = Scene((name,), signal, fs, Rhythms.steady(_CHALLENGE_RHYTHMS[label] if label else NOT_ECG))
            (sources.handheld if label else sources.other_signals).append(scene)
        if label or (others and not annotation_file.is_file()):
            continue
        record = read_record(header)
        signals = _centred(np.roll(record.signals, -record.lead, axis=1))
        scene = Scene((name,), signals, record.fs, read_rhythms(annotation_file, record.fs))
        if name[3:4] == "e" and name[:3] in by_name:  # The noise stress test names its records as 118e06.
            sources.noises.extend(_added_noise(scene, record.signals - read_record(by_name[name[:3]]).signals))
        elif len(record.peaks):
            sources.annotated.append(replace(scene, peaks=record.peaks, labels=record.labels))
        else:
            sources.rhythmic.append(scene)
    return sources


def _added_noise(noisy: Scene, noise: np.ndarray) -> list[Scene]:
    """Noise is on for two minutes in every four, from the fifth on. Each stretch counts as a person of its own."""
    noise, length = _centred(noise), round(120 * noisy.fs)
    starts = range(round(300 * noisy.fs), len(noise) - length, 2 * length)
    return [
        replace(noisy, people=(f"{noisy.people[0]}/{index}",), signals=noise[start : start + length])
        for index, start in enumerate(starts)
    ]
