"""Labelled beats from WFDB records or Kachuee's tables, split as the thesis splits them."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spikewright.ecg.beats import BEAT_SAMPLES, CLASSES, CUTTERS, KACHUEE
from spikewright.ecg.formats.records import Record, read_record
from spikewright.ecg.formats.wfdb_signals import headers_among
from spikewright.errors import SpikewrightError, naming, require_choice
from spikewright.files.folders import children
from spikewright.files.tables import read_table
from spikewright.runtime.progress import progress

_PHYSIONET_VERSIONS = {"mitdb": "1.0.0", "svdb": "1.0.0"}


@dataclass(frozen=True, eq=False)
class Beats:
    """Cut-out beats with their labels.

    Attributes:
        x: The beats, of shape (beats, 1, 187) from `cut_beats` or (beats, 1, 100) from `cut_centred_beats`.
        y: Each beat's index into `CLASSES`, of shape (beats,).
    """

    x: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def split(self, share: float) -> tuple["Beats", "Beats"]:
        """The rest, and `share` of each class. The choice depends on the labels alone, never on a seed."""
        # NumPy keeps RandomState's stream fixed across versions, so a test split stays a test split.
        order = np.random.RandomState(0).permutation(len(self))
        chosen = np.zeros(len(self), bool)
        for label in np.unique(self.y):
            members = order[self.y[order] == label]
            chosen[members[: round(share * len(members))]] = True
        return Beats(self.x[~chosen], self.y[~chosen]), Beats(self.x[chosen], self.y[chosen])


@dataclass(frozen=True, eq=False)
class Splits:
    """A data set's beats, divided into `train`, `validation` and `test`."""

    train: Beats
    validation: Beats
    test: Beats

    @property
    def calibration(self) -> Beats:
        """A tenth of the training beats, in the same class proportions."""
        return self.train.split(0.1)[1]

    @property
    def fingerprint(self) -> str:
        """Tells one split of one data set from another."""
        labels = np.concatenate([self.train.y, self.validation.y, self.test.y])
        return hashlib.sha256(labels.astype(np.uint8).tobytes()).hexdigest()[:16]


def load_splits(source: str | Path, preprocessing: str = KACHUEE) -> Splits:
    """Read labelled beats, and split each class 80/20 for the test set and the rest 90/10 for validation.

    Args:
        source: A folder of WFDB records, a folder with Kachuee's training and test tables (which keep their published
            split), one such table, or "mitdb" or "svdb" to download that database from PhysioNet.
        preprocessing: The way to cut beats, as a model's `preprocessing` names it. The split does not depend on it.
    """
    require_choice("preprocessing", preprocessing, tuple(CUTTERS))
    path = locate(source)
    files = children(path) if path.is_dir() else []
    headers = headers_among(files)
    if preprocessing != KACHUEE and not headers:
        raise SpikewrightError(f"{path} holds no WFDB records, and {preprocessing} beats can only be cut from those")
    if path.is_file():
        rest, test = read_kachuee_table(path).split(0.2)
    elif headers:
        records = [read_record_beats(header, preprocessing) for header in progress(headers, "Reading records")]
        rest, test = _joined(records).split(0.2)
    else:
        rest, test = (read_kachuee_table(_table(files, part, path)) for part in ("train", "test"))
    return _with_validation(rest, test, path)


def load_whole_records(source: str | Path) -> tuple[list[Record], Splits]:
    """The records, and the same split of their beats as `load_splits` makes, with `beat_places` for beats."""
    path = locate(source)
    if not (headers := headers_among(children(path) if path.is_dir() else [])):
        raise SpikewrightError(f"{path} holds no WFDB records, and a network that listens to spikes needs whole ones")
    records = read_whole_records(headers)
    return records, _with_validation(*beat_places(records).split(0.2), path)


def read_whole_records(headers: list[Path]) -> list[Record]:
    """With their default lead alone."""
    records = map(read_record, progress(headers, "Reading records"))
    return [replace(each, signals=each.signal[:, None].astype(np.float32), lead=0) for each in records]


def beat_places(records: list[Record]) -> Beats:
    """Each beat as a row of its record's place in the list and its R peak's sample."""
    places = (np.column_stack([np.full(len(each.peaks), index), each.peaks]) for index, each in enumerate(records))
    return _joined([Beats(x, record.labels) for x, record in zip(places, records, strict=True)])


def _joined(parts: list[Beats]) -> Beats:
    return Beats(np.concatenate([each.x for each in parts]), np.concatenate([each.y for each in parts]))


def _with_validation(rest: Beats, test: Beats, path: Path) -> Splits:
    splits = Splits(*rest.split(0.1), test)
    if not (len(splits.validation) and len(splits.test) and len(splits.calibration)):
        raise SpikewrightError(f"{path} has {len(rest) + len(test)} beats, too few to split")
    return splits


def locate(source: str | Path) -> Path:
    if Path(source).exists():
        return Path(source)
    if str(source) not in _PHYSIONET_VERSIONS:
        raise SpikewrightError(f"{source} is neither a folder nor a data set's name ({', '.join(_PHYSIONET_VERSIONS)})")
    from spikewright.files.download import fetch_physionet

    return fetch_physionet(str(source), _PHYSIONET_VERSIONS[str(source)])


def _table(files: list[Path], part: str, folder: Path) -> Path:
    found = [file for file in files if file.suffix.lower() == ".csv" and part in file.stem.lower()]
    if not found:
        raise SpikewrightError(f"{folder} holds neither WFDB records (.hea) nor a table like mitbih_{part}.csv")
    if len(found) > 1:
        raise SpikewrightError(f"{folder} holds several {part} tables: {', '.join(file.name for file in found)}")
    return found[0]


def read_record_beats(header: Path, preprocessing: str = KACHUEE) -> Beats:
    """Every annotated beat of a record, from its default lead."""
    record = read_record(header)
    with naming(header):
        return Beats(CUTTERS[preprocessing](record.signal, record.fs, record.peaks), record.labels)


def read_kachuee_table(path: Path) -> Beats:
    """Rows of 187 samples and a class number."""
    table, _ = read_table(path)
    if table.shape[1] == BEAT_SAMPLES + 2 and (table[:, 0] == table[:, 0].round()).all() and table[:, 0].max() > 1:
        table = table[:, 1:]  # pandas numbers the rows, also where it writes no header
    if table.shape[1] != BEAT_SAMPLES + 1:
        raise SpikewrightError(f"{path} has {table.shape[1]} columns, not {BEAT_SAMPLES} samples and a class")
    x, y = table[:, :-1], table[:, -1]
    for faults, what in (
        (~np.isin(y, np.arange(len(CLASSES))), "a class that is not 0, 1, 2, 3 or 4"),
        (~((x >= 0) & (x <= 1)).all(axis=1), "a sample that is not between 0 and 1"),
    ):
        if faults.any():
            raise SpikewrightError(f"{path}: beat {faults.argmax() + 1} has {what}")
    return Beats(np.ascontiguousarray(x[:, None]), y.astype(np.int64))
