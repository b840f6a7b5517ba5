"""An opened event file, and the loop that feeds a compiled decoder."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spikewright.engine.jit import announcing_compilation
from spikewright.errors import SpikewrightError, naming, warn
from spikewright.events.arrays import EVENT
from spikewright.events.formats import decoders

BLOCK = 1 << 16
"""Records decoded at a time: few enough to stay in the processor's cache."""
_LONGEST_HEADER = 1 << 24
_LARGEST_SIDE = 1 << 15
Sensor = tuple[int, int]
Blocks = Callable[[int], Iterator[np.ndarray]]


@dataclass(frozen=True)
class EventFile:
    path: Path
    format: str
    sensor: Sensor | None  # where the file states it
    decode: Blocks

    def __post_init__(self) -> None:
        if self.sensor and not all(0 < side <= _LARGEST_SIDE for side in self.sensor):
            raise SpikewrightError("its header claims a sensor of {}x{} pixels".format(*self.sensor))

    def blocks(self, records: int = BLOCK) -> Iterator[np.ndarray]:
        """The events in order, from about this many of the file's records at a time. No block is empty."""
        with naming(self.path):
            yield from (block for block in self.decode(records) if len(block))


def warn_of_cut(path: Path, count: int) -> None:
    warn(f"{path} is cut off in the middle of an event or packet; its {count:,} whole events were read")


def read_header(path: Path, line_form: bytes, last_line: bytes) -> tuple[str, int]:
    """The leading lines of this form, and where they end. Requiring text keeps out data that starts like a line."""
    lines, size, is_line = [], 0, re.compile(line_form + rb"[^\n\0-\x08]*\n").fullmatch
    with path.open("rb") as file:
        while is_line(line := file.readline(1 << 16)):
            lines.append(line)
            size += len(line)
            if size > _LONGEST_HEADER:
                raise SpikewrightError(f"its header is over {_LONGEST_HEADER >> 20} MB long")
            if line.strip().lower() == last_line:
                break
    if not lines:
        raise SpikewrightError("its header is cut off")
    return b"".join(lines).decode("latin-1"), size


def first_words(path: Path, start: int, dtype: str) -> np.ndarray:
    """Enough of a file's data to tell what it is."""
    return np.fromfile(path, dtype, 1 << 14, offset=start)


def decoded(
    path: Path, start: int, decoder: Callable[..., tuple[int, int]], word: str, words_a_record: int, *settings: int
) -> Blocks:
    """`decoder(words, state, out)` gives how many words it used and events it wrote; the rest comes round again."""

    def blocks(records: int) -> Iterator[np.ndarray]:
        kind, state, count = np.dtype(word), decoders.fresh_state(*settings), 0
        size = kind.itemsize * words_a_record * records
        buffer, held = np.empty(min(size, path.stat().st_size) + decoders.LONGEST_RECORD, np.uint8), 0
        # Room for all that a block usually holds; a decoder stops early if it runs out.
        room = 2 * (len(buffer) // kind.itemsize // words_a_record + decoders.MOST_EVENTS_A_RECORD)
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            while True:
                held += file.readinto(buffer[held : max(size, held + kind.itemsize)].data) or 0
                words, out = buffer[: held - held % kind.itemsize].view(kind), np.empty(room, np.int64)
                used, written = _call(decoder, words.astype(kind.newbyteorder("="), copy=False), state, out)
                if state[decoders.FAULT]:
                    raise SpikewrightError(f"after event {count + written:,}, {decoders.FAULTS[state[decoders.FAULT]]}")
                count, used = count + written, used * kind.itemsize
                yield out[: 2 * written].view(EVENT)
                buffer[: held - used], held = buffer[used:held].copy(), held - used
                if (not used or not held) and file.tell() >= path.stat().st_size:
                    break
        if held or state[decoders.LEFT]:
            warn_of_cut(path, count)

    return blocks


def _call(decoder: Callable[..., tuple[int, int]], *arrays: np.ndarray) -> tuple[int, int]:
    if getattr(decoder, "overloads", True):
        return decoder(*arrays)
    with announcing_compilation("the reader of this format"):
        return decoder(*arrays)
