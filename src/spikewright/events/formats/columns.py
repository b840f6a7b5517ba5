"""Events as columns of numbers: in text and NumPy files, and for `hdf5`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, warn
from spikewright.events.arrays import checked_events, find_fields
from spikewright.events.formats.jaer import with_rows_from_top
from spikewright.events.formats.plain_text import column_chunks
from spikewright.events.formats.prophesee import stated_sensor
from spikewright.events.formats.source import EventFile, Room, Sensor
from spikewright.files.arrays import Stored, stored_arrays
from spikewright.files.table_form import INDEX_NAME
from spikewright.files.tables import ArrivingTable, Table, seconds_in

Columns = Callable[[int], Iterator[list[np.ndarray]]]
"""Chunks of about so many rows."""
_JUDGED_ROWS = 1 << 16
_ORDERS = [0, 1, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2]  # where t, x, y and p may stand in columns without names


def from_columns(
    path: Path, format: str, names: list[str], columns: Columns, sensor: Sensor | None = None, offset: int = 0
) -> EventFile:
    """The first rows settle which column is which, and the unit of time."""
    head = next(columns(_JUDGED_ROWS), None) or [np.zeros(0)] * len(names)
    if any(each.ndim != 1 or each.dtype.kind not in "biuf" for each in head):
        raise SpikewrightError("its t, x, y and p must each be one column of numbers")
    has_wrapped_signs = [_has_wrapped_signs(each) for each in head]
    signed = [each == 1 if is_wrapped else each for each, is_wrapped in zip(head, has_wrapped_signs, strict=True)]
    order = find_fields(names) or _by_content(signed, names)
    unit = _microseconds_each(path, names[order[0]], head[order[0]])

    def blocks(records: int, room: Room) -> Iterator[np.ndarray]:
        count = 0
        for chunk in columns(records):
            t, x, y, p = (chunk[index] for index in order)
            if has_wrapped_signs[order[3]]:
                p = p.astype(f"i{p.dtype.itemsize}")
            if unit < 1 and t.dtype.kind != "f":
                t = t // round(1 / unit)
            elif unit != 1 or (t.dtype.kind == "f" and seconds_in(names[order[0]])):
                with np.errstate(over="ignore", invalid="ignore"):
                    t = np.rint(t.astype(np.float64) * unit)
            events = checked_events(t, x, y, p, count)
            events["t"] += offset
            count += len(events)
            yield events

    return EventFile(path, format, sensor, blocks)


def _has_wrapped_signs(column: np.ndarray) -> bool:
    """Whether it is polarities of -1 and 1 in an unsigned type, as v2e stores them, so that -1 is the largest value."""
    if column.dtype.kind != "u" or column.max(initial=0) != (minus_one := np.iinfo(column.dtype).max):
        return False
    return bool(((column == 1) | (column == minus_one)).all() and (column.itemsize > 1 or (column == 1).any()))


def _by_content(head: list[np.ndarray], names: list[str]) -> list[int]:
    """Time is the column that rises, polarity the one with two values, and x comes before y."""
    if len(head) == 4 and not {"x", "y"} & {name.lower() for name in names}:
        is_long = len(head[0]) > 20  # With few events, coordinates may rise too. Then the usual order holds, if it can.
        rises = [(each[1:] >= each[:-1]).sum() >= 0.95 * (len(each) - 1) for each in head]
        orders = [
            [t, x, y, p]
            for t, x, y, p in _ORDERS
            if rises[t] and not any(is_long and rises[axis] and np.ptp(head[axis]) > np.ptp(head[t]) for axis in (x, y))
        ]
        for order in orders:
            if np.isin(head[order[3]], (-1, 0, 1)).all():
                return order
        for *_, p in orders:
            if is_long and len(values := np.unique(head[p])) <= 4:
                raise SpikewrightError(
                    f"its polarities in column {p + 1} run from {values[0]:g} to {values[-1]:g} and do not say which "
                    "events are brighter. Save them as 1 for brighter, and 0 or -1 for darker"
                )
    if len(head) < 4:
        named = f" ({', '.join(names)})" * all(names)
        raise SpikewrightError(f"events need the four columns t, x, y and p, but it has values in {len(head)}{named}")
    raise SpikewrightError(
        f"its {len(head)} columns are not in the order t x y p, x y t p or x y p t, and no header names t, x, y and p"
    )


def _microseconds_each(path: Path, name: str, times: np.ndarray) -> float:
    """By the column's name; otherwise fractions are seconds, and whole numbers microseconds."""
    if seconds := seconds_in(name):
        return round(seconds * 1e6, 3)
    numbers = times[np.isfinite(times)].astype(np.float64)
    is_whole = (numbers == np.floor(numbers)).all()
    # Past 1e17, a date in microseconds would be after the year 5000.
    unit, word = (
        (1e6, "seconds")
        if not is_whole
        else (1e-3, "nanoseconds")
        if numbers.max(initial=0) > 1e17
        else (1, "microseconds")
    )
    if (
        times.dtype.kind == "f"
        and len(numbers) >= 100
        and (spacing := np.median(np.diff(numbers[::20])) / 20 * unit) > 1e4
    ):
        advice = (
            f"as {word} its times give only {1e6 / spacing:.2g} events a second; name their unit, as in t_ms or t_ns"
        )
        if spacing > 2e5:
            raise SpikewrightError(advice)
        warn(f"{path}: {advice}")
    return unit


def _names_in_legend(titles: list[str], count: int) -> list[str] | None:
    """The columns as a comment lists them, as in v2e's "Format is time (float s), x, y, polarity (0=off, 1=on)"."""
    for title in reversed(titles):
        legend = re.sub(r"(?i)^[^(]*(?::|format is)|^\W+", "", title[:300])
        names = re.findall(r"[^\s,;()]+(?:[\s,]*\([^()]*\))*", legend)
        if len(names) == count and find_fields([name.partition("(")[0].strip() for name in names]):
            return names
    return None


def is_text(start: bytes) -> bool:
    return start.translate(None, bytes([*b"\t\n\r", *range(32, 256)])) == b""


def open_text(path: Path) -> EventFile:
    return from_table(Table(path))


def _event_columns(table: Table) -> tuple[list[int], list[str]]:
    """The table's columns that may hold t, x, y and p, and their names, which are empty if it gives none."""
    names = [table.names[column] for column in table.columns]
    if not find_fields(names):
        names = _names_in_legend(table.titles, len(names)) or names
    places = find_fields(names) or [place for place, name in enumerate(names) if not INDEX_NAME.fullmatch(name)]
    last_title = next((line for line in reversed(table.titles) if line.strip()), "")
    has_unmatched_header = not any(names) and re.search(r"(?i)\bx\W+y\b|\by\W+x\b", last_title)
    if not places or has_unmatched_header:
        raise SpikewrightError(f"its header {last_title[:60]!r} does not fit its {len(names)} columns")
    columns = [table.columns[place] for place in places]
    is_seconds = [any(names) and table.is_clock(column) for column in columns]
    return columns, ["t_s" if is_time else names[place] for place, is_time in zip(places, is_seconds, strict=True)]


def _sensor_in_titles(titles: str) -> Sensor | None:
    bare_size = re.search(r"(?m)^\s*(\d{1,9})[\s,;]+(\d{1,9})[\s,;]*$", titles)  # E2VID's files start with one.
    return (int(bare_size[1]), int(bare_size[2])) if bare_size else stated_sensor(titles)


def from_table(table: Table) -> EventFile:
    path, titles = table.path, "\n".join(table.titles)
    sensor, (wanted, names) = _sensor_in_titles(titles), _event_columns(table)
    if any("(flipped)" in name for name in names):
        raise SpikewrightError(
            "its header says that its polarities are flipped. In jAER, export it without flipPolarity"
        )
    file = from_columns(path, "text", names, lambda _: column_chunks(table, wanted), sensor)
    is_from_jaer = "# dvs-events: One event per line" in titles
    if is_from_jaer and not sensor and isinstance(table, ArrivingTable):
        raise SpikewrightError("jAER counts rows from the bottom, and only the whole file tells how many there are")
    return replace(file, decode=with_rows_from_top(file.decode, sensor)) if is_from_jaer else file


def open_numpy(path: Path) -> EventFile:
    arrays = stored_arrays(path)
    format, names = "NumPy .npy" if "" in arrays else "NumPy .npz", list(arrays)
    if order := find_fields(names):
        parts = [arrays[names[index]] for index in order]
        require_alike([part.shape for part in parts])
        columns: Columns = lambda rows: map(list, zip(*(part.chunks(rows) for part in parts), strict=True))  # noqa: E731
        return from_columns(path, format, [names[index] for index in order], columns)
    named = [arrays[name] for name in names if len(names) == 1 or name.startswith("event")]
    if len(named) != 1:
        raise SpikewrightError(f"it must hold arrays t, x, y and p, or one of events, but holds {names}")
    return from_rows(path, format, named[0], named[0].chunks)


def from_rows(path: Path, format: str, array: Stored | Any, chunks: Callable[[int], Iterator[np.ndarray]]) -> EventFile:
    fields = list(array.dtype.names or ())
    if fields and len(array.shape) == 1:
        wanted = [fields[index] for index in find_fields(fields) or range(len(fields))]
        return from_columns(
            path, format, wanted, lambda rows: ([each[name] for name in wanted] for each in chunks(rows))
        )
    if fields or array.shape[1:] != (4,):
        raise SpikewrightError(f"an array of shape {array.shape} is neither records of t, x, y and p nor rows of four")
    return from_columns(path, format, [""] * 4, lambda rows: (list(each.T) for each in chunks(rows)))


def require_alike(shapes: list[tuple[int, ...]]) -> None:
    if len(set(shapes)) > 1 or len(shapes[0] or ()) != 1:
        raise SpikewrightError(f"its t, x, y and p must be lists of one length, but have the shapes {shapes}")
