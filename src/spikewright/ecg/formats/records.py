"""WFDB records with their reference annotations."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from spikewright.ecg.beats import CLASS_OF_SYMBOL
from spikewright.errors import SpikewrightError

MILLIVOLTS = {"v": 1000.0, "mv": 1.0, "uv": 0.001, "µv": 0.001, "μv": 0.001, "nv": 1e-6}
_LEAD_II = ("mlii", "ii", "lead ii", "ecg ii", "ecg lead ii")
_UNKNOWN_BEATS = {"B": 0, "n": 1, "r": 2, "?": 4}  # in other databases than MIT-BIH


def is_named_ecg(name: str) -> bool:
    return "ecg" in name.lower() or "ekg" in name.lower()


def default_lead(names: list[str]) -> int:
    """Lead II or, where there is none, the first that is named as an ECG, or the first."""
    ranks = [0 if name.strip().lower() in _LEAD_II else 1 if is_named_ecg(name) else 2 for name in names]
    return int(np.argmin(ranks))


@dataclass(frozen=True, eq=False)
class Record:
    name: str
    fs: float
    signals: np.ndarray  # samples, leads; in millivolts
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
    try:
        record, notes = wfdb.read_record(header, layout="uniform"), wfdb.read_annotations(annotation_file)
    except (ValueError, LookupError, TypeError, OSError) as error:
        raise SpikewrightError(f"cannot read the record {header.with_suffix('')}: {error}") from error
    leads, symbols = record.metadata.signals, np.array(notes.symbol, str)
    signals = record.signals.values * [MILLIVOLTS.get((each.units or "").lower(), 1) for each in leads]
    labels = np.array([CLASS_OF_SYMBOL.get(symbol, _UNKNOWN_BEATS.get(symbol, -1)) for symbol in symbols], np.int64)
    times = np.rint(notes.sample * (record.metadata.fs / (notes.fs or record.metadata.fs))).astype(np.int64)
    starts, ends = times[symbols == "["], np.append(times[symbols == "]"], len(signals))
    flutter = np.column_stack([starts, ends[np.minimum(np.searchsorted(ends, starts), len(ends) - 1)]])
    lead = default_lead([each.name or "" for each in leads])
    peaks, escapes, name = times[labels >= 0], times[np.isin(symbols, ("j", "e"))], leads[lead].name or str(lead)
    return Record(header.stem, record.metadata.fs, signals, lead, peaks, labels[labels >= 0], flutter, escapes, name)
