"""Tables of numbers, as people and spreadsheets save them."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from spikewright.errors import SpikewrightError

# Commas come after semicolons and tabs, beside which they are decimal marks. None is any white space.
_SEPARATORS = (";", "\t", ",", None)
_QUOTED_DECIMAL_COMMA = re.compile(r'"(-?\d+),(\d+(?:[eE][-+]?\d+)?)"')
_MOST_TITLE_LINES = 100
_BLANK = " \t\r\n,;"


def read_table(path: Path, header: np.ndarray | None = None) -> np.ndarray:
    """The table's rows as float32. Titles, a header, blank rows and empty outer columns are passed over.

    A header made of numbers cannot be told from data, so the caller names any that it expects.
    """
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        stripped = ((number, _unquoted(line).strip(_BLANK)) for number, line in enumerate(file, 1))
        lines = ((number, line) for number, line in stripped if line and not line.startswith("# "))
        first, separator = _first_row(lines, path)
        if header is not None and first[1].split(separator) == header.astype(str).tolist():
            first, separator = _first_row(lines, path)
        current = first

        def rows() -> Iterator[str]:
            nonlocal current
            for row in chain([first], lines):
                current = row
                yield _with_decimal_points(row[1], separator)

        try:
            return np.loadtxt(rows(), np.float32, comments=None, delimiter=separator, ndmin=2)
        except ValueError:
            width = len(first[1].split(separator))
            raise SpikewrightError(f"{path}, line {current[0]}: {_fault(current[1], separator, width)}") from None


def _unquoted(line: str) -> str:
    if '"' not in line:
        return line
    return _QUOTED_DECIMAL_COMMA.sub(r"\1.\2", line).replace('"', "")


def _with_decimal_points(line: str, separator: str | None) -> str:
    return line if separator == "," else line.replace(",", ".")


def _non_numbers(line: str, separator: str | None) -> Iterator[tuple[int, str]]:
    for column, cell in enumerate(_with_decimal_points(line, separator).split(separator), 1):
        try:
            float(cell)
        except ValueError:
            yield column, cell


def _first_row(lines: Iterator[tuple[int, str]], path: Path) -> tuple[tuple[int, str], str | None]:
    """The first line that is mostly numbers, and its separator. One bad cell does not make a row a title."""
    for _, (number, line) in zip(range(_MOST_TITLE_LINES), lines, strict=False):
        for separator in _SEPARATORS:
            cells = len(line.split(separator))
            if cells > 1 and 2 * len(list(_non_numbers(line, separator))) < cells:
                return (number, line), separator
    raise SpikewrightError(f"{path} holds no table of numbers (it is read as UTF-8 text)")


def _fault(line: str, separator: str | None, width: int) -> str:
    for column, cell in _non_numbers(line, separator):
        return f"column {column} holds {cell[:40]!r}, not a number" if cell else f"column {column} is empty"
    return f"{len(line.split(separator))} values, but the first row has {width}"
