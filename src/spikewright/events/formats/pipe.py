"""Events from a pipe, handed on as they arrive: Prophesee's words, with or without a header, or text."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from spikewright.errors import SpikewrightError, naming
from spikewright.events.formats import BY_START, columns, prophesee, unread
from spikewright.events.formats.source import EventFile, decoded_as_they_come, leading_lines
from spikewright.files.tables import ArrivingTable
from spikewright.network.event_graph import LARGEST_SENSOR

_MOST_TO_TELL = 1 << 18  # bytes: a start that is still in doubt by then is refused
_FEWEST_BYTES, _FEWEST_ROWS = 512, 32
_LONGEST_LINE = 1 << 16


class _TooEarlyError(SpikewrightError):
    """More bytes may yet tell."""


def open_pipe(name: Path, read: Callable[[int], bytes]) -> EventFile:
    """Waits only until the form is clear. `read(size)` gives the bytes that have arrived, and none at the end."""
    chunks, start = iter(partial(read, _MOST_TO_TELL), b""), b""
    with naming(name):
        for chunk in chunks:
            start += chunk
            if start.startswith(tuple(BY_START)):
                raise SpikewrightError("a pipe can hold Prophesee's RAW or DAT, or text: name any other file instead")
            try:
                return _opened(name, start, chunks, may_wait=len(start) < _MOST_TO_TELL)
            except SpikewrightError:  # A header or a table that is cut short looks wrong in many ways.
                if len(start) >= _MOST_TO_TELL:
                    raise
        if not start:
            raise SpikewrightError("it is empty")
        return _opened(name, start, None, may_wait=False)


def _opened(name: Path, start: bytes, later: Iterator[bytes] | None, may_wait: bool) -> EventFile:
    """`later` is None if `start` is all."""
    opener = _open_text if columns.is_text(start) else _open_words
    return replace(opener(name, start, later, may_wait), is_live=True)


def _open_words(name: Path, start: bytes, later: Iterator[bytes] | None, may_wait: bool) -> EventFile:
    header = leading_lines(io.BytesIO(start), b"% ", b"% end")
    data = start[len(header) :]
    if may_wait and len(data) < _FEWEST_BYTES:
        raise _TooEarlyError
    found = [prophesee.encoding_after(header, data)] if header else prophesee.encodings_that_fit(data)
    if not found:
        if other := unread.unread_by_start(start):
            raise SpikewrightError(f"it is {other}")
        raise SpikewrightError("it holds neither text nor Prophesee's EVT2, EVT2.1 or EVT3 words with their times")
    if len(found) > 1:
        raise SpikewrightError("its words could be EVT2 or EVT3: send the line '% evt 2.0' or '% evt 3.0' before them")
    (encoding,) = found
    chunks = chain([data[encoding.skipped :]], later or ())
    blocks = decoded_as_they_come(name, chunks, encoding.decoder, encoding.word, encoding.place)
    return EventFile(name, encoding.format, prophesee.stated_sensor(header), blocks)


def _open_text(name: Path, start: bytes, later: Iterator[bytes] | None, may_wait: bool) -> EventFile:
    if later is None:
        return columns.from_table(ArrivingTable(name, start, iter(())))
    first, rest = _at_last_line_end(start)
    file = columns.from_table(ArrivingTable(name, first, _whole_lines(rest, later)))
    if may_wait:
        # Until time has passed, a rising coordinate could be taken for the time, and whole seconds for microseconds.
        times = next(file.blocks())["t"]
        if len(times) < _FEWEST_ROWS or times[-1] - times[0] <= LARGEST_SENSOR:
            raise _TooEarlyError
    return file


def _at_last_line_end(text: bytes) -> tuple[bytes, bytes]:
    """A carriage return at the very end may be half of a line end."""
    end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
    return text[:end], text[end:]


def _whole_lines(rest: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        lines, rest = _at_last_line_end(rest + chunk)
        if lines:
            yield lines
        if len(rest) > _LONGEST_LINE:
            raise SpikewrightError(f"one of its lines is over {_LONGEST_LINE:,} bytes long")
    if rest:
        yield rest
