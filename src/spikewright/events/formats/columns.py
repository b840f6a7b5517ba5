"""Events as columns of numbers: in text, NumPy and HDF5 files."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, warn
from spikewright.events.arrays import checked_events, find_fields
from spikewright.events.formats.prophesee import stated_sensor
from spikewright.events.formats.source import EventFile, Room, Sensor
from spikewright.files.arrays import Stored, stored_arrays
from spikewright.files.table_form import INDEX_NAME
from spikewright.files.tables import Table, seconds_in

Columns = Callable[[int], Iterator[list[np.ndarray]]]
"""Chunks of about so many rows."""
_JUDGED_ROWS = 1 << 16
_MOST_EVENTS_A_BYTE = 1000  # in a compressed file


def _from_columns(
    path: Path, format: str, names: list[str], columns: Columns, sensor: Sensor | None = None, offset: int = 0
) -> EventFile:
    """The first rows settle which column is which, and the unit of time."""
    head = next(columns(_JUDGED_ROWS), None) or [np.zeros(0)] * len(names)
    if any(each.ndim != 1 or each.dtype.kind not in "biuf" for each in head):
        raise SpikewrightError("its t, x, y and p must each be one column of numbers")
    order = find_fields(names) or _by_content(head, names)
    unit = _microseconds_each(path, names[order[0]], head[order[0]])

    def blocks(records: int, room: Room) -> Iterator[np.ndarray]:
        count = 0
        for chunk in columns(records):
            t, x, y, p = (chunk[index] for index in order)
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


def _by_content(head: list[np.ndarray], names: list[str]) -> list[int]:
    """Time is the column that rises, polarity the one with two values, and x comes before y."""
    if len(head) == 4 and not {"x", "y"} & {name.lower() for name in names}:
        is_polarity = [np.isin(each, (-1, 0, 1)).all() for each in head]
        rises = [(each[1:] >= each[:-1]).sum() >= 0.95 * (len(each) - 1) for each in head]
        # With few events, coordinates may rise too. Then the usual order holds, if it can.
        for order in ([0, 1, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2]):
            others_rise = any(
                rises[index] and np.ptp(head[index]) > np.ptp(head[order[0]])
                for index in order[1:3]
                if len(head[0]) > 20
            )
            if rises[order[0]] and is_polarity[order[3]] and not others_rise:
                return order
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


def open_text(path: Path) -> EventFile:
    table = Table(path)
    titles = "\n".join(table.titles)
    size = re.search(r"(?m)^\s*(\d{1,9})[\s,;]+(\d{1,9})[\s,;]*$", titles)  # E2VID's files start with one.
    names = [table.names[column] for column in table.columns]
    sensor = (int(size[1]), int(size[2])) if size else stated_sensor(titles)
    others = [index for index, name in enumerate(names) if not INDEX_NAME.fullmatch(name)]
    wanted = [table.columns[index] for index in find_fields(names) or others]
    last_title = next((line for line in reversed(table.titles) if line.strip()), "")
    if not wanted or (not any(names) and re.search(r"(?i)\bx\W+y\b|\by\W+x\b", last_title)):
        raise SpikewrightError(f"its header {last_title[:60]!r} does not fit its {len(names)} columns")
    names = ["t_s" if table.is_clock(column) and any(table.names) else table.names[column] for column in wanted]
    return _from_columns(
        path, "text", names, lambda _: (list(rows.T) for rows in table.full_rows(wanted, may_be_cut=True)), sensor
    )


def open_numpy(path: Path) -> EventFile:
    arrays = stored_arrays(path)
    format, names = "NumPy .npy" if "" in arrays else "NumPy .npz", list(arrays)
    if order := find_fields(names):
        parts = [arrays[names[index]] for index in order]
        _require_alike([part.shape for part in parts])
        columns: Columns = lambda rows: map(list, zip(*(part.chunks(rows) for part in parts), strict=True))  # noqa: E731
        return _from_columns(path, format, [names[index] for index in order], columns)
    named = [arrays[name] for name in names if len(names) == 1 or name.startswith("event")]
    if len(named) != 1:
        raise SpikewrightError(f"it must hold arrays t, x, y and p, or one of events, but holds {names}")
    return _from_rows(path, format, named[0], named[0].chunks)


def _from_rows(
    path: Path, format: str, array: Stored | Any, chunks: Callable[[int], Iterator[np.ndarray]]
) -> EventFile:
    fields = list(array.dtype.names or ())
    if fields and len(array.shape) == 1:
        wanted = [fields[index] for index in find_fields(fields) or range(len(fields))]
        return _from_columns(
            path, format, wanted, lambda rows: ([each[name] for name in wanted] for each in chunks(rows))
        )
    if fields or array.shape[1:] != (4,):
        raise SpikewrightError(f"an array of shape {array.shape} is neither records of t, x, y and p nor rows of four")
    return _from_columns(path, format, [""] * 4, lambda rows: (list(each.T) for each in chunks(rows)))


def _require_alike(shapes: list[tuple[int, ...]]) -> None:
    if len(set(shapes)) > 1 or len(shapes[0] or ()) != 1:
        raise SpikewrightError(f"its t, x, y and p must be lists of one length, but have the shapes {shapes}")


@contextmanager
def _hdf5(path: Path) -> Iterator[Any]:
    import h5py
    import hdf5plugin  # noqa: F401  (DSEC's files are compressed with Blosc.)

    try:
        with h5py.File(path) as file:
            yield file
    except SpikewrightError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise SpikewrightError(f"it is not a whole HDF5 file, or its compression is unknown ({error})") from None


def open_hdf5(path: Path) -> EventFile:
    """DSEC's layout: events/t, x, y and p, and a t_offset to add. They may also lie at the top, or in one table."""
    import h5py

    def own(group: Any, kind: type) -> list[str]:
        """Not what points into other files."""
        linked = (name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink))
        members = (name for name in linked if isinstance(group[name], kind))
        return [name for name in members if kind is h5py.Group or not (group[name].external or group[name].is_virtual)]

    def columns(names: list[str], rows: int) -> Iterator[list[np.ndarray]]:
        with _hdf5(path) as file:
            parts = [file[name] for name in names]
            for start in range(0, len(parts[0]), rows):
                yield [part[start : start + rows] for part in parts]

    with _hdf5(path) as file:
        group = file["events"] if "events" in own(file, h5py.Group) else file
        names = own(group, h5py.Dataset)
        names = [names[index] for index in find_fields(names) or ()] or ["events"] * ("events" in names)
        if not names:
            raise SpikewrightError(f"it holds {list(file)[:8]}, not DSEC's events/t, events/x, events/y and events/p")
        first, places = group[names[0]], [group[name].name for name in names]
        if not first.shape or first.shape[0] > _MOST_EVENTS_A_BYTE * first.id.get_storage_size():
            raise SpikewrightError(f"it claims events of shape {first.shape}, which it is far too small to hold")
        if len(names) == 1:
            return _from_rows(path, "HDF5", first, lambda rows: (chunk[0] for chunk in columns(places, rows)))
        _require_alike([group[name].shape for name in names])
        has_offset = "t_offset" in own(file, h5py.Dataset) and file["t_offset"].size == 1
        offset = int(np.ravel(file["t_offset"])[0]) if has_offset else 0
    if abs(offset) >= 2**61:
        raise SpikewrightError(f"its t_offset of {offset} is no time in microseconds")
    return _from_columns(path, "HDF5", names, lambda rows: columns(places, rows), offset=offset)
