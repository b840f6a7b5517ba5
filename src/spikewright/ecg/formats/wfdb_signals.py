"""The signals of a WFDB record."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.formats.leads import SAMPLES_A_CHUNK, Signal
from spikewright.errors import SpikewrightError

_BITS = {"8": 8, "80": 8, "212": 12, "16": 16, "61": 16, "160": 16, "24": 24, "32": 32, "310": 32 / 3, "311": 32 / 3}


@contextmanager
def reading_record(header: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, ArithmeticError, OSError, MemoryError) as error:
        raise SpikewrightError(f"{header}: a file of this record is damaged or missing ({error})") from error


class WfdbSignals:
    """A record stores frames, in which each signal may have several samples.

    Attributes:
        signals: Each at its own rate.
    """

    def __init__(self, header: Path) -> None:
        import wfdb

        self._path = header
        with reading_record(header):
            stated = wfdb.read_header(header)
            self._channels = getattr(wfdb.read_channel_header(header), "signals", None) or ()
            self._stated_frames = stated.n_frames
            self._frames = stated.n_frames or self._count_frames(stated)
        self.signals = [
            Signal(
                channel.name or "",
                stated.fs * self._samples_a_frame(index),
                partial(self._chunks, index),
                partial(self._start, index),
                channel.units or "",
                self._frames * self._samples_a_frame(index),
            )
            for index, channel in enumerate(self._channels)
        ]

    def read(self, channels: Sequence[int], start: int = 0, stop: int | None = None) -> Sequence[np.ndarray]:
        """These signals in their own units, from frame `start` to before `stop`."""
        import wfdb

        if not self._frames:
            return [np.zeros(0) for _ in channels]
        stop = min(stop or self._frames, self._frames)
        with reading_record(self._path), self._with_length() as header:
            record = wfdb.read_record(header, layout="expanded", channels=list(channels), start=start, stop=stop)
        return record.signals.values

    def _samples_a_frame(self, channel: int) -> int:
        return self._channels[channel].samples_per_frame or 1

    def _start(self, channel: int, count: int) -> np.ndarray:
        return self.read([channel], stop=min(count, SAMPLES_A_CHUNK) // self._samples_a_frame(channel) or 1)[0]

    def _chunks(self, channel: int) -> Iterator[np.ndarray]:
        frames = max(SAMPLES_A_CHUNK // self._samples_a_frame(channel), 1)
        return (self.read([channel], start, start + frames)[0] for start in range(0, self._frames, frames))

    def _count_frames(self, stated: Any) -> int:
        """For a header that gives no length, or 0, which means the same."""
        if hasattr(stated, "segments"):
            return sum(segment.n_frames for segment in stated.segments)
        if not self._channels:
            return 0
        first = self._channels[0]
        if first.format not in _BITS:
            raise ValueError(f"the header gives no length, which format {first.format} needs")
        samples = sum(each.samples_per_frame or 1 for each in self._channels if each.file_name == first.file_name)
        size = (self._path.parent / first.file_name).stat().st_size - (first.byte_offset or 0)
        return max(int(8 * size / (samples * _BITS[first.format]) + 1e-6), 0)

    @contextmanager
    def _with_length(self) -> Iterator[Path]:
        """The header. wfdb takes a length of 0 at its word, so it is then shown a copy with the true one."""
        if self._stated_frames != 0:
            yield self._path
            return
        with tempfile.TemporaryDirectory() as folder:
            for part in parts_of(self._path):
                try:
                    Path(folder, part.name).symlink_to(part.resolve())
                except OSError:  # Windows lets few users make links.
                    shutil.copy(part, folder)
            before_length = rb"(?m)^([ \t]*[^#\s]\S*\s+\S+\s+\S+\s+)0+\b"
            text = re.sub(before_length, rb"\g<1>%d" % self._frames, self._path.read_bytes(), count=1)
            with (copy := Path(folder, self._path.name)).open("xb") as file:
                file.write(text)
            yield copy


def parts_of(header: Path) -> set[Path]:
    """The files that a header names: its signal files or, for a record in segments, their headers and signal files."""
    names, has_segments = _named_in(header)
    if has_segments:
        segments = [each for name in names if (each := header.parent / f"{name}.hea").is_file()]
        names = {name for each in segments for name in (each.name, *_named_in(each)[0])}
    return {header.parent / name for name in names - {"~", header.name}}


def _named_in(header: Path) -> tuple[set[str], bool]:
    """The first word of each line after the record's, and whether that line counts segments."""
    try:
        with header.open(encoding="utf-8", errors="replace") as file:
            words = re.findall(r"(?m)^[ \t]*([^#\s]\S*)", file.read(1 << 22))
    except OSError:  # Reading the record will say so.
        return set(), False
    return {word for word in words[1:] if re.fullmatch(r"[^/\\\0]{1,250}", word)}, "/" in "".join(words[:1])


def headers_among(files: Sequence[Path]) -> list[Path]:
    """Each record's header, without those of its segments."""
    headers = [file for file in files if file.suffix == ".hea"]
    parts = {part for header in headers for part in parts_of(header)}
    return [header for header in headers if header not in parts]
