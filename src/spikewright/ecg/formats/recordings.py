"""One lead of a recording, read in chunks from whichever format it comes in."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spikewright.ecg.formats import kardia
from spikewright.ecg.formats.arrays import numpy_signals
from spikewright.ecg.formats.edf import edf_signals, is_edf
from spikewright.ecg.formats.leads import Signal, choose_lead, ecg_leads, signal_names
from spikewright.ecg.formats.matlab import matlab_signals
from spikewright.ecg.formats.rows import row_signals
from spikewright.ecg.formats.text import column_signals
from spikewright.ecg.formats.timing import RATE_TOLERANCE
from spikewright.ecg.formats.unread import unread_format
from spikewright.ecg.formats.wfdb_signals import WfdbSignals, parts_of
from spikewright.errors import SpikewrightError, naming
from spikewright.files.folders import children
from spikewright.files.kinds import BEAT_TABLE
from spikewright.runtime.progress import note

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_SUFFIXES = (".hea", ".edf", ".bdf", ".atc", ".mat", *_TEXT_SUFFIXES, ".npy", ".npz")
# The lists and notes that PhysioNet's folders hold beside their records.
_COMPANION = re.compile(
    r"(?i:(sha\d*|md5)sums|licen[sc]e|readme|notes|changelog|\d+annotations)|(RECORDS|REFERENCE)(\W.*)?"
)


@dataclass(frozen=True, eq=False)
class Recording:
    """Chunks are in millivolts where the file gives a unit, and else as stored. NaN marks a missing sample."""

    name: str
    fs: float | None
    lead: str
    chunks: Iterator[np.ndarray]
    length: int | None = None
    lead_reason: str = "it is the only signal"
    signals: Sequence[str] = ()  # the names of all that the file holds


def recordings_in(path: Path) -> list[Path]:
    """A folder's recordings, each WFDB record once; any other path as it is."""
    if not path.is_dir():
        return [path]
    files = [each for each in children(path) if each.suffix.lower() in _SUFFIXES]
    headers = [each for each in files if each.suffix == ".hea"]
    parts = {part for header in headers for part in parts_of(header)}
    companions = {each for each in files if each.suffix.lower() in _TEXT_SUFFIXES and _COMPANION.fullmatch(each.stem)}
    passed_over = parts | companions if headers else set()
    if headers and companions:
        note(f"Taken for the database's notes, and left out: {', '.join(sorted(each.name for each in companions))}")
    files = [each for each in files if each not in passed_over and not _is_beat_table(each)]
    if not files:
        raise SpikewrightError(f"{path} holds no recordings ({', '.join(_SUFFIXES)})")
    return files


def _is_beat_table(path: Path) -> bool:
    """Whether an earlier run wrote it."""
    if not (path.name.endswith("_beats.csv") and path.is_file()):
        return False
    with path.open("rb") as file:
        return BEAT_TABLE.recognises(file)


def recording_name(path: Path) -> str:
    """The stem of a file, or the name of its WFDB record."""
    return (_header_of(path) or path).stem


def open_recording(path: Path, fs: float | None = None, lead: str | None = None) -> Recording:
    """`fs` is needed where the file does not say the rate, and must agree with one that does."""
    with naming(path):
        signals = _signals(path, fs, lead)
        return _recording(path, signals, *choose_lead(signals, lead), fs)


def open_leads(path: Path, fs: float | None = None) -> list[Recording]:
    """Every lead of the ECG, all at one rate, with that of `open_recording` first. Each reads only when iterated."""
    with naming(path):
        signals = _signals(path, fs, None)
        (first, reason), others = choose_lead(signals), ecg_leads(signals)[1:]
        leads = [(first, reason), *((index, "it is another lead of the ECG") for index in others)]
        return [_recording(path, signals, *each, fs) for each in leads]


def _recording(path: Path, signals: list[Signal], index: int, reason: str, fs: float | None) -> Recording:
    signal, names = signals[index], signal_names(signals)
    if signal.fs and fs and abs(fs / signal.fs - 1) > RATE_TOLERANCE:
        raise SpikewrightError(f"{path} says that its rate is {signal.fs:g} Hz, not {fs:g}")
    chunks = (signal.millivolts * chunk for chunk in signal.read())
    return Recording(recording_name(path), signal.fs, names[index], chunks, signal.length, reason, names)


def _header_of(path: Path) -> Path | None:
    """Of the WFDB record that `path` names, or is a file of."""
    if not path.name or path.suffix.lower() in _TEXT_SUFFIXES:
        return None
    return next(
        (each for each in (path.with_name(f"{path.name}.hea"), path.with_suffix(".hea")) if each.is_file()), None
    )


def _signals(path: Path, fs: float | None, lead: str | None) -> list[Signal]:
    """Each with a rate."""
    signals = _signals_as_stated(path, fs, lead)
    if fs is None and any(each.fs is None for each in signals):
        raise SpikewrightError(f"{path} does not say its sampling rate: give it with --fs")
    signals = [replace(each, fs=fs) if each.fs is None else each for each in signals]
    if (rate := next((each.fs for each in signals if not 0 < (each.fs or 0) < 1e9), None)) is not None:
        raise SpikewrightError(f"{rate:g} Hz is no sampling rate")
    return signals


def _signals_as_stated(path: Path, fs: float | None, lead: str | None) -> list[Signal]:
    start, suffix = b"", path.suffix.lower()
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(512)
    if start.startswith(b"\x93NUMPY") or (start and suffix == ".npz"):
        return numpy_signals(path)
    if is_edf(start) or (start and suffix in (".edf", ".bdf")):
        return edf_signals(path)
    if start.startswith(kardia.SIGNATURE):
        return kardia.kardia_signals(path)
    if header := _header_of(path):
        return WfdbSignals(header).signals
    if not path.is_file():
        raise SpikewrightError(f"{path} is neither a file nor the name of a WFDB record")
    if start.startswith(b"MATLAB") or suffix == ".mat":
        return matlab_signals(path)
    if message := unread_format(path, start):
        raise SpikewrightError(message)
    return row_signals(path, lead) or column_signals(path, fs)
