"""An opened event file, and the loop that feeds a compiled decoder."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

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
Room = Callable[[int], np.ndarray]
"""Gives so many int64 words for a decoder to write to."""
Blocks = Callable[[int, Room], Iterator[np.ndarray]]
Decoder = Callable[..., tuple[int, int]]


@dataclass(frozen=True)
class EventFile:
    path: Path
    format: str
    sensor: Sensor | None  # where the file states it
    decode: Blocks
    bytes_an_event: int = 8  # roughly, to tell how much memory a whole file will need
    is_live: bool = False  # a pipe: its events can be read only once, and may never end

    def __post_init__(self) -> None:
        if self.sensor and not all(0 < side <= _LARGEST_SIDE for side in self.sensor):
            raise SpikewrightError("its header claims a sensor of {}x{} pixels".format(*self.sensor))

    def blocks(
        self, records: int = BLOCK, room: Room = lambda words: np.empty(words, np.int64)
    ) -> Iterator[np.ndarray]:
        """The events in order, from about this many of the file's records at a time. No block is empty."""
        with naming(self.path):
            yield from (block for block in self.decode(records, room) if len(block))

    def whole(self) -> np.ndarray:
        """Decoded in place into one allocation: touching fresh memory costs more than decoding does."""
        words, used = np.empty(2 * (self.path.stat().st_size // self.bytes_an_event + 2 * BLOCK), np.int64), 0

        def room(needed: int) -> np.ndarray:
            nonlocal words
            if used + needed > len(words):
                before, words = words, np.empty(2 * used + needed, np.int64)
                words[:used] = before[:used]
            return words[used : used + needed]

        for block in self.blocks(room=room):
            room(2 * len(block))[:] = block.view(np.int64)  # NumPy skips a copy onto itself.
            used += 2 * len(block)
        words.resize(used, refcheck=False)
        return words.view(EVENT)


def warn_of_cut(path: Path, count: int) -> None:
    warn(f"{path} is cut off in the middle of an event or packet; its {count:,} whole events were read")


def read_header(path: Path, line_form: bytes, last_line: bytes) -> tuple[str, int]:
    """The file's `leading_lines`, and where they end."""
    with path.open("rb") as file:
        if not (header := leading_lines(file, line_form, last_line)):
            raise SpikewrightError("its header is cut off")
    return header, len(header)


def leading_lines(file: BinaryIO, line_form: bytes, last_line: bytes) -> str:
    """Those of this form, a character a byte. Requiring text keeps out data that starts like a line."""
    lines, size, is_line = [], 0, re.compile(line_form + rb"[^\n\0-\x08]*\n").fullmatch
    while is_line(line := file.readline(1 << 16)):
        lines.append(line)
        size += len(line)
        if size > _LONGEST_HEADER:
            raise SpikewrightError(f"its header is over {_LONGEST_HEADER >> 20} MB long")
        if line.strip().lower() == last_line:
            break
    return b"".join(lines).decode("latin-1")


def first_words(path: Path, start: int, dtype: str) -> np.ndarray:
    """Enough of a file's data to tell what it is."""
    return np.fromfile(path, dtype, 1 << 14, offset=start)


class _Decoding:
    """One pass of a decoder. `decoder(words, state, out)` gives how many words it used and events it wrote."""

    def __init__(self, decoder: Decoder, word: str, settings: tuple[int, ...]) -> None:
        self._decoder, self._word = decoder, np.dtype(word)
        self._state, self._count = decoders.fresh_state(*settings), 0

    def step(self, data: np.ndarray, out: np.ndarray) -> tuple[int, np.ndarray]:
        """How many of these bytes were used, and their events. The rest must be offered again."""
        words = data[: len(data) - len(data) % self._word.itemsize].view(self._word)
        used, written = announced(self._decoder, words, self._state, out)
        self._count += written
        if fault := self._state[decoders.FAULT]:
            raise SpikewrightError(f"after event {self._count:,}, {decoders.FAULTS[fault]}")
        return used * self._word.itemsize, out[: 2 * written].view(EVENT)

    def finish(self, path: Path, unused_bytes: int) -> None:
        if unused_bytes or self._state[decoders.LEFT]:
            warn_of_cut(path, self._count)
        if strays := self._state[decoders.STRAYS]:
            warn(f"{path}: {strays:,} of its events lie off the sensor, and were left out")


def decoded(path: Path, start: int, decoder: Decoder, word: str, words_a_record: int, *settings: int) -> Blocks:
    """The events of a file's bytes from `start` on."""

    def blocks(records: int, room: Room) -> Iterator[np.ndarray]:
        kind, decoding = np.dtype(word), _Decoding(decoder, word, settings)
        size = kind.itemsize * words_a_record * records
        unread = path.stat().st_size - start
        if decoder is not decoders.aedat3 and (zeros := _zeros_at_end(path, start)):
            warn(f"{path} ends in {zeros:,} zero bytes, as an interrupted write leaves them; they are no events")
            unread -= zeros
            unread += -unread % (kind.itemsize * words_a_record)
        buffer, held = np.empty(min(size, unread) + decoders.LONGEST_RECORD, np.uint8), 0
        # Room for all that a block usually holds; a decoder stops early if it runs out.
        needed = 2 * (len(buffer) // kind.itemsize // words_a_record + decoders.MOST_EVENTS_A_RECORD)
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            while True:
                taken = file.readinto(buffer[held : min(max(size, held + kind.itemsize), held + unread)].data) or 0
                held, unread = held + taken, unread - taken
                used, events = decoding.step(buffer[:held], room(needed))
                yield events
                buffer[: held - used], held = buffer[used:held].copy(), held - used
                if not (used or taken) or not (held or unread):
                    break
        decoding.finish(path, held)

    return blocks


def decoded_as_they_come(path: Path, chunks: Iterator[bytes], decoder: Decoder, word: str, *settings: int) -> Blocks:
    """All the events of a chunk are given before the next is waited for."""

    def blocks(_records: int, room: Room) -> Iterator[np.ndarray]:
        decoding, held = _Decoding(decoder, word, settings), np.zeros(0, np.uint8)
        for chunk in chunks:
            held = np.concatenate([held, np.frombuffer(chunk, np.uint8)])
            while len(held):
                used, events = decoding.step(held, room(len(held) + 2 * decoders.MOST_EVENTS_A_RECORD))
                if not used:
                    break
                held = held[used:]
                yield events
        decoding.finish(path, len(held))

    return blocks


def _zeros_at_end(path: Path, start: int) -> int:
    """How many zero bytes end the file, or 0 if they are few enough to be part of its events."""
    end = size = path.stat().st_size
    with path.open("rb") as file:
        while end > start:
            length = file.seek(max(end - (256 if end == size else 1 << 20), start))
            kept = len(file.read(end - length).rstrip(b"\0"))
            end = length + kept
            if kept:
                break
    return size - end if size - end >= 64 else 0


def announced(decoder: Callable[..., Any], *arguments: Any) -> Any:
    """Call a decoder, and say so if it must first be compiled."""
    if getattr(decoder, "overloads", True):
        return decoder(*arguments)
    with announcing_compilation("the reader of this format"):
        return decoder(*arguments)
