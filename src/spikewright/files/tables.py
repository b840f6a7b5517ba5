"""Tables of numbers, as people, spreadsheets and devices save them."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from spikewright.errors import SpikewrightError, warn
from spikewright.files.table_form import INDEX_NAME, LOCAL_DATE, MISSING, find_form, is_clock

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 2000, 1 << 22
_CELLS_A_CHUNK = 1 << 19
_SECONDS = {"ns|nanos\\w*": 1e-9, "[uµμ]s|micros\\w*": 1e-6, "ms|msec|millis\\w*": 1e-3, "s|secs?|seconds?": 1.0}


def seconds_in(name: str) -> float | None:
    """The unit of time that a column's name gives, as in "t (ms)" or "time_us"."""
    words = re.findall(r"[^\W_]+", name.lower())
    return next((unit for form, unit in _SECONDS.items() if any(re.fullmatch(form, word) for word in words)), None)


class Table:
    """Works out a file's form from its first lines; `chunks` then reads it all.

    Attributes:
        titles: The lines before the data, any header among them.
        names: Each column's header, with any line of units under it; empty where there is none.
        columns: The numbers of the columns that hold anything in those lines.
        text_columns: Those of them that hold mostly words.
    """

    _lines_before = 0  # the text that `_open` gives

    def __init__(self, path: Path, is_one_column: bool = False) -> None:
        self.path = path
        with self._open() as file:
            lines = [line.rstrip("\n") for line in islice(file.readlines(_SNIFFED_CHARACTERS), _SNIFFED_LINES)]
        if (form := find_form(lines, is_one_column)) is None:
            raise SpikewrightError(f"{path} holds no table of numbers (it is read as UTF-8 text)")
        self._form, self.titles, self.names, self.columns = form, lines[: form.start], form.names, form.filled
        self.text_columns = set(form.filled) - set(form.numeric)

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace")

    def has_zone(self, column: int) -> bool:
        """Whether a clock's times say their offset from UTC. Others are read as if they were UTC."""
        return bool(re.search(r":\d\d(\.\d+)? ?(Z|[-+]\d\d:?\d\d)$", self._form.first_cells[column]))

    def is_clock(self, column: int) -> bool:
        """Whether a column holds dates or times of day. It is read as seconds, without a date like 01/02/27."""
        return is_clock(self._form.first_cells[column])

    def chunks(self, columns: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Float64 rows with NaN for empty cells, the line of each, and whether that line is all blank."""
        import pandas as pd  # A third of a second, which binary files are spared.

        form, width = self._form, len(self.names)
        options: dict[str, Any] = {"sep": form.separator, "decimal": form.decimal, "skipinitialspace": True}
        options |= {"names": range(width), "index_col": False, "skip_blank_lines": False, "low_memory": False}
        options |= {
            "na_values": [*MISSING, ",", ";"],
            "keep_default_na": False,
            "chunksize": max(_CELLS_A_CHUNK // width, 1),
        }
        line, lines_read = self._lines_before + form.start + 1, self._lines_before
        try:
            with self._open() as data, self._open() as text:
                for _ in self.titles:  # pandas would take a lone quote in a title as opening a cell.
                    data.readline()
                for frame in pd.read_csv(data, **options):
                    values = self._values(frame, columns, line)
                    is_blank = frame.isna().all(axis=1).to_numpy(copy=True)
                    for row in np.flatnonzero(is_blank).tolist():  # pandas reads "nan" and nothing alike
                        is_blank[row] = not next(islice(text, line + row - 1 - lines_read, None), "").strip(" \t\n,;")
                        lines_read = line + row
                    yield values, np.arange(line, line + len(frame)), is_blank
                    line += len(frame)
        except pd.errors.ParserError as error:
            skipped = self._lines_before + form.start
            cause = re.sub(r"(?<=line )\d+|(?<=at row )\d+", lambda number: str(int(number[0]) + skipped), str(error))
            raise SpikewrightError(f"{self.path}: {cause.strip().rpartition('error: ')[2]}") from None

    def _values(self, frame: Any, columns: Sequence[int], first_line: int) -> np.ndarray:
        read = [(column, *self._numbers(frame[column], column)) for column in columns]
        if faults := [(row, column) for column, _, row in read if row is not None]:
            row, column = min(faults)
            cell = str(frame[column].iloc[row])[:40]
            raise SpikewrightError(
                f"{self.path}, line {first_line + row}: column {column + 1} holds {cell!r}, not a number"
                + " (its minus is a typographic one: replace it with -)" * cell.startswith(("\u2212", "\u2013"))
            )
        for column, values, _ in read:
            if not self.is_clock(column):
                self._refuse_thousands(values, column, first_line)
        return np.column_stack([values for _, values, _ in read])

    def _numbers(self, cells: Any, column: int) -> tuple[np.ndarray, int | None]:
        """The values, and the first row that holds something else."""
        import pandas as pd

        if cells.dtype.kind in "iufb":
            return cells.to_numpy(np.float64), None
        text = cells.astype("string").str.strip(" '\"[]").str.replace(LOCAL_DATE, "", regex=True).str.replace(",", ".")
        if not self.is_clock(column):
            values = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        elif text.str.contains("[-/]").any():
            moments = pd.to_datetime(text.str.replace("/", "-"), errors="coerce", format="ISO8601", utc=True)
            values = (
                moments.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
            ) / np.timedelta64(1, "s")
        else:
            parts = text.str.extract(r"^(?:(\d+):)?(\d+):(\d+\.?\d*)$").astype(float)
            values = parts.fillna({0: 0}).to_numpy() @ [3600, 60, 1]
        is_bad = np.isnan(values) & (text.fillna("") != "").to_numpy(bool)
        return values, int(is_bad.argmax()) if is_bad.any() else None

    def _refuse_thousands(self, values: np.ndarray, column: int, first_line: int) -> None:
        """Among whole numbers in the hundreds, 1,016 or 1.016 is a thousand and sixteen."""
        sizes = np.abs(values)
        if 100 <= np.nanmax(sizes, initial=0) < 1000 and (is_marked := sizes > np.floor(sizes)).any():
            marked, whole = sizes[is_marked], sizes[~is_marked]
            # Where most numbers are small, the marked ones must take up where the whole ones leave off.
            goes_on = np.nanmax(whole, initial=0) > 700 and marked.min() < 1.3 and (marked.round(2) != marked).any()
            if marked.min() > 1 and marked.max() < 100 and (goes_on or np.nanmedian(whole.tolist() or [0]) >= 100):
                raise SpikewrightError(
                    f"{self.path}, line {first_line + is_marked.argmax()}: column {column + 1} seems to have a "
                    "thousands separator; save the numbers without one"
                )

    def full_rows(self, columns: Sequence[int], may_be_cut: bool = False) -> Iterator[np.ndarray]:
        """Chunks without blank rows, for tables in which no cell may be empty but those of a line that was cut off."""
        for values, lines, is_blank in self.chunks(columns):
            values, lines = values[~is_blank], lines[~is_blank]
            if (missing := np.isnan(values)).any():
                row, column = np.argwhere(missing)[0]
                if not (may_be_cut and self._is_unfinished(lines[row])):
                    raise SpikewrightError(f"{self.path}, line {lines[row]}: column {columns[column] + 1} is empty")
                warn(f"{self.path} is cut off in the middle of line {lines[row]:,}; the lines before it were read")
                values = values[:row]
            yield values

    def _is_unfinished(self, line: int) -> bool:
        with self._open() as file:
            return not next(islice(file, line - 1 - self._lines_before, None), "\n").endswith("\n")


class ArrivingTable(Table):
    """A table that comes through a pipe. Its first lines settle its form, and `later` gives the rest, in whole lines.

    Only one reader may go past the first lines.
    """

    def __init__(self, name: Path, first: bytes, later: Iterator[bytes]) -> None:
        self._text, self._later = first, later
        super().__init__(name)

    def _open(self) -> TextIO:
        return io.TextIOWrapper(io.BytesIO(self._text), encoding="utf-8-sig", errors="replace")

    def _refuse_thousands(self, values: np.ndarray, column: int, first_line: int) -> None:
        """The few rows that happen to arrive together cannot tell a separator from a decimal mark."""

    def chunks(self, columns: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        yield from super().chunks(columns)
        self.titles, self._form = [], replace(self._form, start=0)
        for text in self._later:
            # pandas does not count the cells of a text's first line, so a blank one is put first, and dropped again.
            self._lines_before, self._text = self._lines_before + len(self._text.splitlines()) - 1, b"\n" + text
            for index, (values, lines, is_blank) in enumerate(super().chunks(columns)):
                rows = slice(index == 0, None)
                yield values[rows], lines[rows], is_blank[rows]


def read_table(path: Path) -> tuple[np.ndarray, list[str]]:
    """All rows as float32, and the columns' names. Columns headed as an index are left out."""
    table = Table(path)
    columns = [column for column in table.columns if not INDEX_NAME.fullmatch(table.names[column])]
    with np.errstate(over="ignore"):
        chunks = [chunk.astype(np.float32) for chunk in table.full_rows(columns)] if columns else []
    if not any(map(len, chunks)):
        raise SpikewrightError(f"{path} holds no rows of numbers")
    return np.concatenate(chunks), [table.names[column] for column in columns]
