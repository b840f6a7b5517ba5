"""The one way into event files. The content decides the format, but for ATIS, which has no header."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, describe, naming, require_count
from spikewright.events.arrays import EVENT, as_events
from spikewright.events.formats import atis, columns, hdf5, inivation, prophesee, unread
from spikewright.events.formats.source import BLOCK, EventFile, Sensor
from spikewright.files.folders import children
from spikewright.network.event_graph import MOST_LATENESS
from spikewright.runtime.parallel import attempt
from spikewright.runtime.progress import note

__all__ = ["SUFFIXES", "EventFile", "Sensor", "files_in", "open_events", "read", "read_chunks", "read_in_order"]

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_AEDAT_SUFFIXES = (".aedat", ".aedat2", ".aedat3", ".aedat4")
SUFFIXES = (".dat", ".raw", ".bin", *_AEDAT_SUFFIXES, ".h5", ".hdf5", ".npy", ".npz", *_TEXT_SUFFIXES)
BY_START = {
    b"#!AER-DAT": inivation.open_aedat,
    b"\x93NUMPY": columns.open_numpy,
    b"PK\3\4": columns.open_numpy,
    b"\x89HDF": hdf5.open_hdf5,
}


def open_events(path: Path) -> EventFile:
    """Reads only the start of the file. One that cannot be read is named for what it is, where that is known."""
    with path.open("rb") as file:
        if not file.seekable():
            raise SpikewrightError(f"{path} is a pipe, which only `events classify` reads: save it as a file")
        start = file.read(4096)
    with naming(path):
        try:
            return _open_by_content(path, start)
        except SpikewrightError:
            if other := unread.unread_format(path, start):
                raise SpikewrightError(f"it is {other}") from None
            raise


def _open_by_content(path: Path, start: bytes) -> EventFile:
    if not start:
        raise SpikewrightError("it is empty")
    if opener := next((each for magic, each in BY_START.items() if start.startswith(magic)), None):
        return opener(path)
    is_text = columns.is_text(start)
    if start.startswith(b"% ") and not (is_text and path.suffix.lower() in _TEXT_SUFFIXES):
        return prophesee.open_prophesee(path)
    if is_text:
        return columns.open_text(path)
    if path.suffix.lower() == ".bin":
        return atis.open_atis(path)
    raise SpikewrightError(
        "it is in none of the formats that can be read (Prophesee DAT and RAW, ATIS .bin, AEDAT 2.0, 3.1 and 4, "
        f"HDF5, UTF-8 text, .npy and .npz): {unread.AS_COLUMNS}"
    )


def read(source: Any) -> np.ndarray:
    """A file's events as a structured array: t (int64 microseconds), x and y (from the top left), p (1 if brighter).

    `source` may also be a structured array with such fields, as tonic gives.
    """
    return open_events(Path(source)).whole() if isinstance(source, str | PathLike) else as_events(source)


def read_chunks(path: str | Path, size: int = BLOCK) -> Iterator[np.ndarray]:
    """The same events, `size` at a time and fewer at the end. Memory does not grow with the file."""
    return _regrouped(open_events(Path(path)).blocks(), 2 * require_count("size", size, 2**40))


def _regrouped(blocks: Iterator[np.ndarray], words: int) -> Iterator[np.ndarray]:
    held, count = [], 0
    for block in blocks:
        held.append(block.view(np.int64))
        count += len(held[-1])
        if count >= words:
            joined, count = held[0] if len(held) == 1 else np.concatenate(held), count % words
            yield from (joined[start : start + words].view(EVENT) for start in range(0, len(joined) - count, words))
            held = [joined[len(joined) - count :]] if count else []
    if count:
        yield np.concatenate(held).view(EVENT)


def read_in_order(path: Path) -> np.ndarray:
    events = read(path)
    with naming(path):
        return put_in_order(events)


def put_in_order(events: np.ndarray) -> np.ndarray:
    """Moves each late event up to the time that it arrived, as a stream would take it. It works in place."""
    times = np.maximum.accumulate(events["t"])
    if (late := times - events["t"] > MOST_LATENESS).any():
        raise SpikewrightError(f"event {late.argmax()} is over {MOST_LATENESS} microseconds out of order")
    events["t"] = times
    return events


def files_in(folder: Path) -> list[Path]:
    """A folder's own event files. Beside binary recordings, text without events is left out with a note."""
    files = [path for path in children(folder) if path.suffix.lower() in SUFFIXES + unread.SUFFIXES and path.is_file()]
    files = [path for path in files if not _is_notice(path)]
    binary = {path for path in files if path.suffix.lower() in SUFFIXES and path.suffix.lower() not in _TEXT_SUFFIXES}
    doubtful = [path for path in files if path not in binary and (binary or path.suffix.lower() in unread.SUFFIXES)]
    faults = {path: fault for path in doubtful if isinstance(fault := attempt(open_events, path), Exception)}
    if faults:
        others = f" (and {len(faults) - 1:,} more in its folder)" * (len(faults) > 1)
        note(f"Left out{others}: {describe(next(iter(faults.values())))}")
    return [path for path in files if path not in faults]


def _is_notice(path: Path) -> bool:
    """A data set's README or licence, and not a recording such as licence_plate.csv."""
    is_named_so = path.suffix.lower() in _TEXT_SUFFIXES and path.stem.lower().startswith(("readme", "licen"))
    return is_named_so and isinstance(attempt(open_events, path), Exception)
