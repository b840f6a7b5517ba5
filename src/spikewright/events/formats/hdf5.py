"""Events in HDF5: Prophesee's files, DSEC's, and any other with one table or one set of columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.arrays import as_events, find_fields
from spikewright.events.formats import ecf
from spikewright.events.formats.columns import from_columns, from_rows, require_alike
from spikewright.events.formats.prophesee import stated_sensor
from spikewright.events.formats.source import EventFile, Room, Sensor
from spikewright.files.hdf5 import require_whole_heaps

_MOST_EVENTS_A_BYTE = 1000  # in a compressed file
_DEEPEST_GROUP, _MOST_MEMBERS = 2, 32  # of the search for events


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py
    import hdf5plugin  # noqa: F401  (DSEC's files are compressed with Blosc.)

    try:
        with h5py.File(path) as file:
            yield file
    except SpikewrightError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise SpikewrightError(f"it is not a whole HDF5 file, or its compression is unknown ({error})") from None


def _members(group: Any) -> tuple[list[str], list[str]]:
    """The names of a group's groups and of its datasets, without any that point into other files."""
    import h5py

    own = {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}
    return (
        [name for name, each in own.items() if isinstance(each, h5py.Group)],
        [
            name
            for name, each in own.items()
            if isinstance(each, h5py.Dataset) and not (each.external or each.is_virtual)
        ],
    )


def _event_sets(group: Any, depth: int = 0) -> list[list[Any]]:
    """Each camera's events in or under a group: four datasets for t, x, y and p, or one table named `events`."""
    groups, datasets = _members(group)
    if usual := [name for name in ("CD", "events") if name in groups and depth < _DEEPEST_GROUP]:
        return _event_sets(group[usual[0]], depth + 1)
    if names := [datasets[index] for index in find_fields(datasets) or ()] or ["events"] * ("events" in datasets):
        return [[group[name] for name in names]]
    below = islice(groups, _MOST_MEMBERS if depth < _DEEPEST_GROUP else 0)
    return [found for name in below for found in _event_sets(group[name], depth + 1)]


def _geometry(path: Path, file: Any) -> Sensor | None:
    """The size that Prophesee's files give as text, such as 1280x720."""
    if "geometry" not in file.attrs:
        return None
    require_whole_heaps(path)
    return stated_sensor("geometry " + str(file.attrs["geometry"]).strip("b'"))


def _columns(path: Path, places: list[str], rows: int) -> Iterator[list[np.ndarray]]:
    with _opened(path) as file:
        parts = [file[place] for place in places]
        for start in range(0, len(parts[0]), rows):
            yield [part[start : start + rows] for part in parts]


def _ecf_blocks(path: Path, place: str, records: int, room: Room) -> Iterator[np.ndarray]:
    with _opened(path) as file:
        table = file[place]
        (size,) = table.chunks
        for start in range(0, len(table), size):
            count, (is_uncompressed, chunk) = min(size, len(table) - start), table.id.read_direct_chunk((start,))
            # HDF5 stores a chunk as it is when it is written without the plug-in.
            events = as_events(np.frombuffer(chunk, table.dtype)) if is_uncompressed else ecf.decompress(chunk)
            if len(events) < count:
                raise SpikewrightError(f"the chunk at event {start:,} holds {len(events):,} events, not {count:,}")
            yield events[:count]


def open_hdf5(path: Path) -> EventFile:
    with _opened(path) as file:
        found = _event_sets(file)
        if not found:
            raise SpikewrightError(
                f"it holds {list(file)[:8]}, and neither datasets named t, x, y and p nor a table named events"
            )
        if len(found) > 1:
            raise SpikewrightError(
                f"it holds several sets of events ({', '.join(each[0].parent.name for each in found[:8])}); "
                "copy the one to use into a file of its own, as with h5copy"
            )
        first, places = found[0][0], [each.name for each in found[0]]
        if not first.shape or first.shape[0] > _MOST_EVENTS_A_BYTE * first.id.get_storage_size():
            raise SpikewrightError(f"it claims events of shape {first.shape}, which it is far too small to hold")
        format = "Prophesee HDF5" if places == ["/CD/events"] else "HDF5"
        sensor = _geometry(path, file)
        if len(places) == 1 and first.id.get_create_plist().get_filter_by_id(ecf.HDF5_FILTER):
            return EventFile(path, f"{format} (ECF)", sensor, partial(_ecf_blocks, path, places[0]), 3)
        if len(places) == 1:
            table = from_rows(path, format, first, lambda rows: (chunk[0] for chunk in _columns(path, places, rows)))
            return replace(table, sensor=sensor)
        require_alike([each.shape for each in found[0]])
        has_offset = "t_offset" in _members(file)[1] and file["t_offset"].size == 1  # as DSEC's files do
        offset = int(np.ravel(file["t_offset"])[0]) if has_offset else 0
    if abs(offset) >= 2**61:
        raise SpikewrightError(f"its t_offset of {offset} is no time in microseconds")
    names = [place.rpartition("/")[2] for place in places]
    return from_columns(path, format, names, partial(_columns, path, places), sensor, offset)
