"""WFDB records with their reference annotations."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from spikewright.ecg.beats import CLASS_OF_SYMBOL
from spikewright.ecg.formats.leads import ecg_leads, signal_names
from spikewright.ecg.formats.wfdb_signals import WfdbSignals, reading_record
from spikewright.errors import SpikewrightError, naming

OTHER_BEAT_SYMBOLS = {"B": 0, "n": 1, "r": 2, "?": 4}  # in other databases than MIT-BIH


@dataclass(frozen=True, eq=False)
class Record:
    name: str
    fs: float
    signals: np.ndarray  # samples by the leads of the ECG, in millivolts
    lead: int  # the default one
    peaks: np.ndarray
    labels: np.ndarray  # indices into CLASSES
    flutter: np.ndarray  # rows of start and end: ventricular flutter or fibrillation, which has no beats to score
    escapes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the peaks of `j` and `e` beats
    lead_name: str = ""

    @property
    def signal(self) -> np.ndarray:
        return self.signals[:, self.lead]


def read_record(header: Path) -> Record:
    import wfdb

    annotation_file = header.with_suffix(".atr")
    if not annotation_file.exists():
        raise SpikewrightError(f"{header} has no beat annotations: {annotation_file.name} is missing")
    stored = WfdbSignals(header)
    with naming(header):
        chosen, *others = ecg_leads(stored.signals)
    channels, fs = sorted([chosen, *others]), stored.signals[chosen].fs or 0.0
    signals = np.column_stack(stored.read(channels)) * [stored.signals[each].millivolts for each in channels]
    with reading_record(header):
        notes = wfdb.read_annotations(annotation_file)
    symbols = np.array(notes.symbol, str)
    labels = np.array([CLASS_OF_SYMBOL.get(symbol, OTHER_BEAT_SYMBOLS.get(symbol, -1)) for symbol in symbols], np.int64)
    # Annotations count frames, or at a rate of their own.
    times = np.rint(notes.sample * (fs / (notes.fs or fs))).astype(np.int64)
    starts, ends = times[symbols == "["], np.append(times[symbols == "]"], len(signals))
    flutter = np.column_stack([starts, ends[np.minimum(np.searchsorted(ends, starts), len(ends) - 1)]])
    peaks, escapes = times[labels >= 0], times[np.isin(symbols, ("j", "e"))]
    lead, name = channels.index(chosen), signal_names(stored.signals)[chosen]
    return Record(header.stem, fs, signals, lead, peaks, labels[labels >= 0], flutter, escapes, name)
