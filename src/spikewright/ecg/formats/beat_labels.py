"""Labels that a person gave to beats: a WFDB annotation file, or a table such as the one that `ecg classify` writes."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spikewright.ecg.beats import CLASS_OF_SYMBOL
from spikewright.ecg.formats.records import OTHER_BEAT_SYMBOLS
from spikewright.ecg.live.classes import ARTEFACT, BEAT_CLASSES
from spikewright.errors import SpikewrightError

MONITOR_LABEL = "monitor_label"
"""The column in which a taught monitor's table repeats its own labels, so that later edits can be told from them."""
NO_LABEL = -1
_OF_SYMBOL = CLASS_OF_SYMBOL | OTHER_BEAT_SYMBOLS
_OF_NAME = {name.lower(): index for index, name in enumerate(BEAT_CLASSES)} | {"artifact": ARTEFACT}
_TEXT_SUFFIXES, _WORKBOOK_SUFFIXES = (".csv", ".tsv", ".txt"), (".xlsx", ".xls", ".ods", ".numbers")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,'\u2019\s]\d{3})+")


class BeatLabels(NamedTuple):
    seconds: np.ndarray  # in order
    labels: np.ndarray  # indices into BEAT_CLASSES
    is_monitors: bool  # The monitor wrote the file, so only what was edited in it is the person's word.
    monitor_labels: np.ndarray | None = None  # from the column MONITOR_LABEL; NO_LABEL where that is empty


def read_beat_labels(path: Path, fs: float) -> BeatLabels:
    """`fs` is the rate of the recording that they belong to."""
    if not path.is_file():
        raise SpikewrightError(f"{path} is not a file")
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise SpikewrightError(f"{path} is a workbook: save its sheet as CSV")
    labelled = _read_table(path, fs) if path.suffix.lower() in _TEXT_SUFFIXES else _read_annotations(path, fs)
    if not len(labelled.labels):
        raise SpikewrightError(f"{path} labels no beats")
    return labelled


def require_unedited(table: Path, annotations: Path) -> None:
    """Before `ecg classify` replaces its table. The annotations that it wrote beside that hold its own labels."""
    if not all(path.is_file() and path.stat().st_size for path in (table, annotations)):
        return
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        labels = [row.get("label") for row in csv.DictReader(file)]
    if labels and labels != [BEAT_CLASSES[each] for each in _read_annotations(annotations, 1).labels]:
        raise SpikewrightError(
            f"{table} has been edited, as its labels differ from those in {annotations.name}: name another place to "
            "write, or move it away"
        )


def _read_annotations(path: Path, fs: float) -> BeatLabels:
    import wfdb

    try:
        notes = wfdb.read_annotations(path)
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise SpikewrightError(f"{path} is neither a WFDB annotation file nor a .csv table ({error})") from error
    labels = np.array([_OF_SYMBOL.get(symbol, NO_LABEL) for symbol in notes.symbol], np.int64)
    beats = np.flatnonzero(labels != NO_LABEL)
    beats = beats[notes.sample[beats].argsort(kind="stable")]
    return BeatLabels(notes.sample[beats] / (notes.fs or fs), labels[beats], path.suffix == ".spk")


def _read_table(path: Path, fs: float) -> BeatLabels:
    rows = list(_labelled_rows(path))
    if not rows:
        return BeatLabels(np.zeros(0), np.zeros(0, np.int64), False)
    columns = rows[0][1]
    timing = "sample" if "sample" in columns else "time_s"
    # Samples are whole, so 12.000 is twelve thousand, unless the whole column is shown with decimals.
    may_be_grouped = timing == "sample" and not all(re.search(r"[.,]0+$", row[timing]) for _, row in rows)
    beats: dict[float, tuple[int, int]] = {}
    for line, row in rows:
        try:
            time = _number(row[timing], may_be_grouped) / (fs if timing == "sample" else 1)
            labels = _label(row["label"]), _label(row.get(MONITOR_LABEL, ""))
            if beats.setdefault(time, labels)[0] != labels[0]:
                raise SpikewrightError("an earlier line gives this beat another label")
        except SpikewrightError as error:
            raise SpikewrightError(f"{path}, line {line}: {error}") from None
    seconds = sorted(beats)
    given, monitors = np.array([beats[each] for each in seconds]).T
    is_monitors = not {"rr_s", "confidence", MONITOR_LABEL}.isdisjoint(columns)
    return BeatLabels(np.array(seconds), given, is_monitors, monitors if MONITOR_LABEL in columns else None)


def _labelled_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the header that has a label: its line's number, and its cells by their columns' names."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            header_line, separator, names = _header(file, path)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            for cells in reader:
                row = dict.fromkeys(names, "") | dict(zip(names, map(str.strip, cells), strict=False))
                if row["label"] and row["label"].lower() != "label":
                    yield header_line + reader.line_num, row
        except csv.Error as error:
            raise SpikewrightError(f"{path} cannot be read as a table ({error})") from None


def _header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines, 1):
        for separator in ",;\t| ":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
            if "label" in names and ("sample" in names or "time_s" in names):
                if twice := [name for name in ("label", "sample", "time_s") if names.count(name) > 1]:
                    raise SpikewrightError(f"{path} has two columns named `{twice[0]}`")
                return number, separator, names
    raise SpikewrightError(f"{path} needs a header that names `label`, and `sample` or `time_s` (it is read as UTF-8)")


def _number(cell: str, may_be_grouped: bool) -> float:
    plain = re.sub(r"\D", "", cell) if may_be_grouped and _THOUSANDS.fullmatch(cell) else cell.replace(",", ".")
    if not re.fullmatch(r"\+?(\d{1,15}\.?\d*|\.\d+)", plain, re.ASCII):  # 1.23E+05 has lost the digits that matter.
        raise SpikewrightError(f"the beat's sample or time is {cell[:40]!r}, where a plain number is needed")
    return float(plain)


def _label(cell: str) -> int:
    label = _OF_NAME.get(cell.lower(), _OF_SYMBOL.get(cell, NO_LABEL))
    if cell and label == NO_LABEL:
        raise SpikewrightError(f"{cell[:40]!r} is no label; use {', '.join(BEAT_CLASSES)} or a WFDB beat symbol")
    return label
