"""Tables of numbers, as people, spreadsheets and devices save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from spikewright.errors import SpikewrightError

_SPACES = r"\s+"
_ONE_COLUMN = "\x1f"  # a separator that no line holds
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 2000, 1 << 22
_CELLS_A_CHUNK = 1 << 19
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE | re.ASCII)
_CLOCK = re.compile(r"\[?(\d{4}-\d\d-\d\d[T ])?\d+:\d\d.*")
_MISSING = ["nan", "NaN", "NAN", "NA", "N/A", "n/a", "null", "NULL", "None", "-", ""]
_SECONDS = {"ns|nanos\\w*": 1e-9, "[uµμ]s|micros\\w*": 1e-6, "ms|msec|millis\\w*": 1e-3, "s|secs?|seconds?": 1.0}


def seconds_in(name: str) -> float | None:
    """The unit of time that a column's name gives, as in "t (ms)" or "time_us"."""
    words = re.findall(r"[^\W_]+", name.lower())
    return next((unit for form, unit in _SECONDS.items() if any(re.fullmatch(form, word) for word in words)), None)


def _cells(line: str, separator: str) -> list[str]:
    cells = (
        line.split()
        if separator == _SPACES
        else next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    )
    return [cell.strip().strip("'\"") for cell in cells]


def _is_data(cells: list[str]) -> bool:
    """Mostly values. One bad cell does not make a row a title."""
    values = [bool(_NUMBER.fullmatch(cell) or _CLOCK.fullmatch(cell)) for cell in cells if cell not in _MISSING]
    return 2 * sum(values) > len(values)


class Table:
    """Works out a file's form from its first lines; `chunks` then reads it all.

    Attributes:
        titles: The lines before the data, any header among them.
        names: Each column's header, with any line of units under it; empty where there is none.
        columns: The numbers of the columns that hold anything.
    """

    def __init__(self, path: Path, is_one_column: bool = False) -> None:
        self.path = path
        with self._open() as file:
            lines = [line.rstrip("\n") for line in islice(file.readlines(_SNIFFED_CHARACTERS), _SNIFFED_LINES)]
        try:
            self._separator = _ONE_COLUMN if is_one_column else _find_separator(lines)
            rows = [_cells(line, self._separator) for line in lines]
        except csv.Error:
            rows = []
        data = [row for row in rows if _is_data(row)]
        if not data:
            raise SpikewrightError(f"{path} holds no table of numbers (it is read as UTF-8 text)")
        self._width = int(np.median([len(row) for row in data]).round()) if len(data) > 2 else len(data[0])
        self._start = next(index for index, row in enumerate(rows) if _is_data(row) and 2 * len(row) > self._width)
        while self._start and rows[self._start - 1] and {*rows[self._start - 1]} <= {*_MISSING[:3]}:
            self._start -= 1  # A recording may start with a gap.
        first = [cell for cell in rows[self._start] if cell]
        if len(first) > 2 and first == list(map(str, range(len(first)))) and len(data) > 1:
            self._start += 1  # pandas numbers the columns that have no names
        self.titles, body = lines[: self._start], rows[self._start :]
        headers = [row[row[0] in ("#", "%") and len(row) > self._width :] for row in rows[: self._start] if any(row)][
            -2:
        ]
        headers = (
            [row for row in headers if len(row) == self._width] if headers and len(headers[-1]) == self._width else []
        )
        has_units = len(headers) == 2 and any(re.fullmatch(r"\(?[mµμun]?V\)?", cell) for cell in headers[1])
        self.names = [" ".join(parts).strip() for parts in zip(*headers[-1 - has_units :], strict=True)] or [
            ""
        ] * self._width
        self.columns = [
            column for column in range(self._width) if any(row[column : column + 1] not in ([], [""]) for row in body)
        ]
        self._clocks = {
            column
            for column in self.columns
            if any(_CLOCK.fullmatch("".join(row[column : column + 1])) for row in data[:3])
        }
        self._first_row = body[0] + [""] * self._width if body else [""] * self._width
        self._decimal = "," if any("," in cell and _NUMBER.fullmatch(cell) for row in data for cell in row) else "."

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def has_zone(self, column: int) -> bool:
        """Whether a clock's times say their offset from UTC. Others are read as if they were UTC."""
        return bool(re.search(r":\d\d(\.\d+)? ?(Z|[-+]\d\d:?\d\d)$", self._first_row[column]))

    def is_clock(self, column: int) -> bool:
        """Whether a column holds dates or times of day. It is read as seconds."""
        return column in self._clocks

    def chunks(self, columns: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Float64 rows with NaN for empty cells, the line of each, and whether that line is all blank."""
        import pandas as pd  # A third of a second, which binary files are spared.

        options: dict[str, Any] = {"sep": self._separator, "decimal": self._decimal, "skipinitialspace": True}
        options |= {"names": range(self._width), "index_col": False, "skiprows": self._start, "skip_blank_lines": False}
        options |= {
            "encoding": "utf-8-sig",
            "encoding_errors": "replace",
            "na_values": _MISSING,
            "keep_default_na": False,
        }
        line, lines_read = self._start + 1, 0
        try:
            with (
                pd.read_csv(
                    self.path, chunksize=max(_CELLS_A_CHUNK // self._width, 1), low_memory=False, **options
                ) as reader,
                self._open() as text,
            ):
                for frame in reader:
                    values = np.column_stack([self._numbers(frame[column], column, line) for column in columns])
                    is_blank = frame.isna().all(axis=1).to_numpy(copy=True)
                    for row in np.flatnonzero(is_blank).tolist():  # pandas reads "nan" and nothing alike
                        is_blank[row] = not next(islice(text, line + row - 1 - lines_read, None), "").strip(" \t\n,;")
                        lines_read = line + row
                    yield values, np.arange(line, line + len(frame)), is_blank
                    line += len(frame)
        except pd.errors.ParserError as error:
            raise SpikewrightError(f"{self.path}: {str(error).strip().rpartition('error: ')[2]}") from None

    def _numbers(self, cells: Any, column: int, first_line: int) -> np.ndarray:
        import pandas as pd

        if cells.dtype.kind in "iufb":
            return cells.to_numpy(np.float64)
        text = cells.astype("string").str.strip(" '\"[]").str.replace(",", ".")
        if column not in self._clocks:
            values = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        elif text.str.contains("-").any():
            moments = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
            values = (
                moments.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
            ) / np.timedelta64(1, "s")
        else:
            parts = text.str.extract(r"^(?:(\d+):)?(\d+):(\d+\.?\d*)$").astype(float)
            values = parts.fillna({0: 0}).to_numpy() @ [3600, 60, 1]
        if (bad := np.isnan(values) & (text.fillna("") != "").to_numpy(bool)).any():
            cell = str(cells.iloc[bad.argmax()])[:40]
            raise SpikewrightError(
                f"{self.path}, line {first_line + bad.argmax()}: column {column + 1} holds {cell!r}, not a number"
            )
        return values

    def full_rows(self, columns: Sequence[int]) -> Iterator[np.ndarray]:
        """Chunks without blank rows, for tables in which no cell may be empty."""
        for values, lines, is_blank in self.chunks(columns):
            values, lines = values[~is_blank], lines[~is_blank]
            if (missing := np.isnan(values)).any():
                row, column = np.argwhere(missing)[0]
                raise SpikewrightError(f"{self.path}, line {lines[row]}: column {columns[column] + 1} is empty")
            yield values


def _find_separator(lines: list[str]) -> str:
    """Commas come after semicolons and tabs, beside which they are decimal marks."""
    filled = [line for line in lines if line.strip(' \t,;"')]
    recent = filled[len(filled) // 2 :][-200:]
    for separator in (";", "\t", ",", _SPACES):
        rows = [row for row in (_cells(line, separator) for line in recent) if len(row) > 1 and _is_data(row)]
        if 2 * len(rows) >= max(len(recent), 1) and not (separator == "," and _is_decimal_commas(filled, rows)):
            return separator
    return _ONE_COLUMN


def _is_decimal_commas(lines: list[str], rows: list[list[str]]) -> bool:
    """Whether what look like two columns of whole numbers are one. No whole number is written -0 or 05."""
    if not all(len(row) == 2 and re.fullmatch(r"-?\d+,\d+([eE]-?\d+)?", ",".join(row)) for row in rows):
        return False
    return any(re.match(r"-0,|-?\d+,0\d", line) for line in lines)


def read_table(path: Path) -> tuple[np.ndarray, list[str]]:
    """All rows as float32, and the columns' names."""
    table = Table(path)
    with np.errstate(over="ignore"):
        rows = np.concatenate([chunk.astype(np.float32) for chunk in table.full_rows(table.columns)])
    if rows.size == 0:
        raise SpikewrightError(f"{path} holds no rows of numbers")
    return rows, [table.names[column] for column in table.columns]
