"""What a table's first lines say of its form: the separator, where the data starts, and the columns' names."""

import csv
import re
from dataclasses import dataclass
from itertools import zip_longest
from statistics import mode
from typing import TypeVar

import numpy as np

SPACES = r"\s+"
ONE_COLUMN = "\x1f"  # a separator that no line holds
_NANS = "nan", "NaN", "NAN"
MISSING = [*_NANS, "NA", "N/A", "n/a", "null", "NULL", "None", "-", ""]
LOCAL_DATE = r"^\d\d?[./]\d\d?[./]\d{2,4},? "
INDEX_NAME = re.compile(r"id|idx|index|unnamed: [\d.]+", re.IGNORECASE)
# With the typographic minus and dash, so that such a cell is named as a fault instead of being taken for a title.
_NUMBER = re.compile(r"[-+\u2212\u2013]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
_UNIT_AFTER_NUMBER = re.compile(r"(?<=\d)\s?([mµμun]?[Vv]|[mµμun]?s|sec)\b")
_CLOCK = re.compile(rf"\[?(\d{{4}}[-/]\d\d[-/]\d\d[T ]|{LOCAL_DATE[1:]})?\d+:\d\d.*")
_UNIT = re.compile(r"[(\[]?([mµμun]?[VWAs]|px|sec)[)\]]?")
_JUDGED_ROWS = 200
Row = list[str]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Form:
    separator: str
    decimal: str
    start: int  # the index of the first line of data
    names: list[str]  # with any units under them; empty where there is no header
    filled: list[int]  # the columns that hold anything
    numeric: list[int]  # of those, the ones that hold mostly numbers or times
    first_cells: list[str]  # each column's first that is not empty


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or is_clock(cell)


def _cells(line: str, separator: str) -> Row:
    if separator == SPACES:  # A unit in brackets belongs to the name before it.
        cells = re.findall(r'"[^"]*"|\S+(?:\s+(?:\([^\d\s]*\)|\[[^\d\s]*\]))?', line)
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip().strip("'\"") for cell in cells]


def _value_share(row: Row) -> float:
    values = [_is_value(cell) for cell in row if cell not in MISSING]
    return sum(values) / max(len(values), 1)


def _trimmed(row: Row) -> Row:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell), default=0)]


def find_form(lines: list[str], is_one_column: bool = False) -> Form | None:
    """None where there is no table of numbers."""
    form = _form_of(lines, is_one_column)
    if form is None or any(map(_is_number_with_unit, form.first_cells)):
        # Such columns count as numbers, so that reading them names their first cell.
        return _form_of([_UNIT_AFTER_NUMBER.sub("", line) for line in lines], is_one_column) or form
    return form


def _is_number_with_unit(cell: str) -> bool:
    return not _is_value(cell) and _is_value(_UNIT_AFTER_NUMBER.sub("", cell))


def _form_of(lines: list[str], is_one_column: bool) -> Form | None:
    try:
        separator = ONE_COLUMN if is_one_column else _find_separator(lines)
        rows = [_cells(line, separator) for line in lines]
    except csv.Error:
        return None
    candidates = [row for row in rows if _value_share(row) >= 0.5]
    pattern = _DataPattern.of(candidates) if candidates else None
    start = pattern.first_row(rows) if pattern else None
    if pattern is None or start is None:
        return None
    if len(candidates) > 1 and _is_numbered_header(rows[start]):
        start += 1
    while start and _is_gap(rows[start - 1], lines[start - 1]):  # A recording may start with one.
        start -= 1
    body = rows[start:]
    width = pattern.width if len(body) > 2 else max(map(len, body), default=pattern.width)
    names = _names([row for row in rows[:start] if any(row)], body, width, separator)
    columns = [[row[column] for row in body if row[column:] and row[column]] for column in range(len(names))]
    filled = [column for column, cells in enumerate(columns) if cells]
    has_decimal_commas = any("," in cell and _NUMBER.fullmatch(cell) for row in body for cell in row)
    return Form(
        separator,
        decimal="," if has_decimal_commas else ".",
        start=start,
        names=names,
        filled=filled,
        numeric=[column for column in filled if column not in pattern.text_columns],
        first_cells=[cells[0] if cells else "" for cells in columns],
    )


@dataclass(frozen=True)
class _DataPattern:
    """What a table's rows of data look like, as against its titles."""

    width: int
    text_columns: set[int]

    @staticmethod
    def of(candidates: list[Row]) -> "_DataPattern":
        """From the rows that are at least half numbers. Titles are at the top, so the last ones are judged."""
        typical = _last_half(candidates)
        # Of very few rows all count, but of two the first may be a header.
        counted = typical if len(typical) > 2 else candidates[1:] if len(candidates) == 2 else candidates
        columns = enumerate(zip_longest(*typical, fillvalue=""))
        texts = {column for column, cells in columns if {*cells} - {*MISSING} and _value_share(list(cells)) < 0.5}
        return _DataPattern(mode(map(len, counted)), texts)

    def first_row(self, rows: list[Row]) -> int | None:
        pairs = enumerate(zip(rows, [[], *rows], strict=False))
        return next((index for index, (row, before) in pairs if self._is_data(row, before)), None)

    def _is_data(self, row: Row, before: Row) -> bool:
        share = _value_share([cell for column, cell in enumerate(row) if column not in self.text_columns])
        # One bad cell does not make a row a title, but "Software version, 1.9" is one.
        if share == 0.5 and len(row) == self.width:
            is_under_header = len(_trimmed(before)) == self.width and _value_share(before) == 0
            return _is_value(row[0]) or (is_under_header and any(map(str.isdigit, row[0])))
        return 2 * len(row) > self.width and share > 0.5


def _last_half(items: list[Item]) -> list[Item]:
    return items[len(items) // 2 :][-_JUDGED_ROWS:]


def _is_gap(row: Row, line: str) -> bool:
    """Whether a line that is not blank holds only NaN and empty cells."""
    return bool(row and line.strip()) and {*row} <= {*_NANS, ""}


def _is_numbered_header(row: Row) -> bool:
    """pandas numbers the columns that have no names. Its index, and columns added later, stand beside them."""
    numbers = [cell for cell in row if _is_value(cell)]
    return numbers == list(map(str, range(len(numbers)))) and (len(numbers) > 2 or row[0] == "")


def _names(titles: list[Row], body: list[Row], width: int, separator: str) -> list[str]:
    """From the last title, if it fits the data, or from the one before where the last gives units."""
    titles = [row[row[0] in ("#", "%") and len(row) > width :] for row in titles]
    has_units = len(titles) > 1 and len(titles[-2]) == len(titles[-1]) and any(map(_UNIT.fullmatch, titles[-1]))
    if has_units and any(re.fullmatch(r"t|time.*", cell, re.IGNORECASE) for cell in titles[-1]):
        has_units = False  # Columns may be named like units.
    header = _trimmed([" ".join(parts).strip() for parts in zip(*titles[-1 - has_units :], strict=True)])
    used = [len(_trimmed(row)) for row in body if any(row)] or [width]
    if len(header) == max(used) - 1 > 0 and [row[:1] for row in body[:3]] == [["1"], ["2"], ["3"]]:
        header = ["", *header]  # R leaves its row numbers without a name.
    has_optional_cells = separator != SPACES and width < max(used) <= len(header)
    if not (max(min(max(used), width), 1) <= len(header) <= width or has_optional_cells):
        return [""] * width
    return [header[0] or "index", *header[1:], *[""] * (width - len(header))]


def _find_separator(lines: list[str]) -> str:
    """Commas come after semicolons and tabs, beside which they are decimal marks."""
    filled = [line for line in lines if line.strip(' \t,;"')]
    recent = _last_half(filled)
    for separator in (";", "\t", ",", SPACES):
        rows = [
            row for row in (_cells(line, separator) for line in recent) if len(row) > 1 and _value_share(row) >= 0.5
        ]
        if separator == "," and rows and (_is_decimal_commas(filled, rows) or _are_spaced_values(recent)):
            continue
        if 2 * len(rows) >= max(len(recent), 1):
            return separator
    return ONE_COLUMN


def _are_spaced_values(lines: list[str]) -> bool:
    rows = [line.split() for line in lines]
    return 2 * sum(
        len(row) > 1 and all(map(_NUMBER.fullmatch, row)) and "," not in {cell[-1] for cell in row} for row in rows
    ) > len(rows)


def _is_decimal_commas(lines: list[str], rows: list[Row]) -> bool:
    """Whether what look like two columns of whole numbers are one. No whole number is written -0 or 05."""
    if not all(len(row) == 2 and re.fullmatch(r"-?\d+,\d+([eE]-?\d+)?", ",".join(row)) for row in rows):
        return False
    if any(re.match(r"-0,|-?\d+,0\d", line) for line in lines):
        return True
    header = next((line for line in reversed(lines) if re.search(r"[^\W\deE]", line)), None)
    is_counting = (np.diff([float(row[0]) for row in rows]) > 0).all()
    return (
        len(rows) > 8 and not is_counting and ("," not in header if header else all(len(row[1]) == 1 for row in rows))
    )
