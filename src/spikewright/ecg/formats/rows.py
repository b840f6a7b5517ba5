"""ECGs in text that has a whole signal on one line, as Withings exports it or a serial port leaves it."""

import re
from pathlib import Path

import numpy as np

from spikewright.ecg.formats import titles
from spikewright.ecg.formats.arrays import MOST_LEADS
from spikewright.ecg.formats.leads import Signal
from spikewright.errors import SpikewrightError
from spikewright.files.table_form import MISSING

_FEWEST_SAMPLES = 500  # Shorter rows are beats that are cut out already.
_MOST_TITLES = 30
_WITHINGS_HEADER = re.compile(r"(?=.*\bwear.?position\b).*\bsignal\b", re.IGNORECASE)


def row_signals(path: Path, lead: str | None) -> list[Signal] | None:
    """None for a file that is not laid out in a few long rows."""
    above, rows = list[str](), list[tuple[int, str]]()
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if not rows and _WITHINGS_HEADER.match(line[:1000]):
                return _withings_signals(path, number - 1, line, lead)
            if len(line) > _FEWEST_SAMPLES and _has_many_numbers(line):
                rows.append((number, line))
            elif line.strip(" \t\n,;"):
                above.append(line.strip())
            if len(rows) > MOST_LEADS or len(above) > _MOST_TITLES:
                return None
    signals, fs = [], titles.stated_rate(above)
    for number, line in rows:
        cells = _cells(line)
        name = cells.pop(0) if cells[0] not in MISSING and re.match(r"[^\W\d]", cells[0]) else ""
        signals.append(Signal.of(_numbers(cells, f"line {number}"), name, fs, titles.unit_of(name, above)))
    return signals or None


def _has_many_numbers(line: str) -> bool:
    cells = _cells(line[: 80 * _FEWEST_SAMPLES])
    return sum(re.match(r"\W?\.?\d", cell) is not None for cell in cells) >= _FEWEST_SAMPLES


def _cells(line: str) -> list[str]:
    """Commas part cells only where nothing else does, and are otherwise decimal marks."""
    line = re.sub(r'"(-?\d+),(\d+([eE][-+]?\d+)?)"', r"\1.\2", line)
    line = re.sub(r"[\[\]\"']", "", line).strip().rstrip(",;\t ")
    separator = next((each for each in ";\t" if each in line), None)
    if separator is None and not re.search(r"\d +-?\d", line):
        return [cell.strip() for cell in line.split(",")]
    return [cell.strip() for cell in line.replace(",", ".").split(separator)]


def _numbers(cells: list[str], place: str) -> np.ndarray:
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        try:
            values[index] = np.nan if cell in MISSING else float(cell)
        except ValueError:
            raise SpikewrightError(f"{place}: sample {index + 1} is {cell[:40]!r}, not a number") from None
    return values


def _withings_signals(path: Path, skipped: int, header: str, lead: str | None) -> list[Signal]:
    """Each row is a recording of its own, named by its date, with its samples in microvolts in one cell."""
    import pandas as pd

    separator = max(",;\t", key=header.count)
    try:
        table = pd.read_csv(path, sep=separator, skiprows=skipped, dtype=str, encoding_errors="replace")
        table = table.rename(columns=lambda name: name.strip().lower()).dropna(subset="signal").fillna("")
        rows = list(zip(table["date"], table["frequency"].astype(float), table["signal"], strict=True))
    except (ValueError, KeyError) as error:
        raise SpikewrightError(f"it is not a whole Withings export ({error})") from error
    if len(rows) > 1 and lead is None:
        raise SpikewrightError(
            f"it is a Withings export of {len(rows)} recordings, from {rows[0][0]} to {rows[-1][0]}: "
            "choose one with --lead, by its date or its number from 0"
        )
    return [Signal.of(_numbers(_cells(cell), f"the recording of {date}"), date, fs, "uV") for date, fs, cell in rows]
