"""A quick way through text that holds nothing but plain numbers, as programs write it. `Table` reads all the rest."""

import codecs
import re
from collections.abc import Generator, Iterator

import numpy as np

from spikewright.engine.jit import Pointer, entry, inlined
from spikewright.engine.vectors import pointer
from spikewright.events.formats.source import announced
from spikewright.files.tables import ArrivingTable, Table

_BYTES_A_BLOCK = 1 << 20
_MOST_DIGITS = 18  # of an int64
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MOST_DIGITS + 1)])
_NEWLINE, _RETURN, _SPACE, _MINUS, _POINT, _ZERO = b"\n\r -.0"
_NOT_PLAIN = -1


def column_chunks(table: Table, wanted: list[int]) -> Iterator[list[np.ndarray]]:
    """Chunks of the table's `wanted` columns. If a line is not plain, the table starts again and takes over there."""
    done, is_all = (0, False) if isinstance(table, ArrivingTable) else (yield from _plain_columns(table, wanted))
    for rows in () if is_all else table.full_rows(wanted, may_be_cut=True):
        if done < len(rows) or not done:
            yield list(rows[done:].T)
        done = max(done - len(rows), 0)


def _plain_columns(table: Table, wanted: list[int]) -> Generator[list[np.ndarray], None, tuple[int, bool]]:
    """Returns how many rows it gave, and whether those were all."""
    with table.path.open("rb") as file:
        file.seek(len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0)
        titles = b"".join(file.readline(_BYTES_A_BLOCK) for _ in table.titles)
        text, done = file.read(_BYTES_A_BLOCK), 0
        first = re.match(rb"[-.\d]+([ \t,;])[^\n]*", text)
        if not first or not len(titles.splitlines()) == titles.count(b"\n") == len(table.titles):
            return 0, False
        # A point in only some of a column's numbers may be a thousands separator, which the table looks into.
        has_points = np.array([b"." in cell for cell in re.findall(rb"[-.\d]+", first[0])])
        if len(has_points) != len(table.names):
            return 0, False
        while text:
            text += file.readline(_BYTES_A_BLOCK)
            if not text.endswith(b"\n") and file.read(1):
                return done, False
            columns = np.empty((len(has_points), len(text) // (2 * len(has_points)) + 2))
            rows = announced(_parse, np.frombuffer(text + b"\n", np.uint8), first[1][0], has_points, columns)
            if rows == _NOT_PLAIN:
                return done, False
            yield [columns[column, :rows] for column in wanted]
            text, done = file.read(_BYTES_A_BLOCK), done + rows
    return done, True


@inlined
def _digits(text: Pointer, place: int) -> tuple[int, int]:
    """The whole number that starts at `place`, and where it ends."""
    number = 0
    while np.uint8(text[place] - _ZERO) < 10:
        number, place = 10 * number + text[place] - _ZERO, place + 1
    return number, place


@inlined
def _number(text: Pointer, place: int, has_point: bool) -> tuple[float, int]:
    """The number that starts at `place`, correctly rounded, and where it ends or else _NOT_PLAIN."""
    is_negative = text[place] == _MINUS
    whole, end = _digits(text, place + is_negative)
    value, is_plain = np.float64(whole), 0 < end - place - is_negative <= _MOST_DIGITS
    if has_point:
        if text[end] != _POINT:
            return value, _NOT_PLAIN
        start = end + 1
        fraction, end = _digits(text, start)
        decimals = min(end - start, _MOST_DIGITS)
        while value * _POWERS_OF_TEN[decimals] >= 2**52 and decimals and fraction % 10 == 0:
            fraction, decimals = fraction // 10, decimals - 1
        value = value * _POWERS_OF_TEN[decimals] + fraction
        is_plain &= end - start <= _MOST_DIGITS and value < 2**53  # Only the division then rounds.
        value /= _POWERS_OF_TEN[decimals]
    return -value if is_negative else value, end if is_plain else _NOT_PLAIN


@entry
def _parse(data: np.ndarray, separator: int, has_points: np.ndarray, columns: np.ndarray) -> int:
    """Fill `columns` from lines that all end in a newline. Returns the number of rows, or _NOT_PLAIN."""
    text, place, row = pointer(data), 0, 0
    while place < len(data):
        if text[place] != _NEWLINE and text[place] != _RETURN:
            for column in range(len(has_points)):
                if column:
                    if text[place] != separator:
                        return _NOT_PLAIN
                    place += 1
                    while text[place] == _SPACE:
                        place += 1
                columns[column, row], place = _number(text, place, has_points[column])
                if place == _NOT_PLAIN:
                    return _NOT_PLAIN
            row += 1
        place += text[place] == _RETURN
        if text[place] != _NEWLINE:
            return _NOT_PLAIN
        place += 1
    return row
