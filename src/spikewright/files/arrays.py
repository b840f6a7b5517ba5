"""NumPy's files, never unpickled."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from spikewright.errors import SpikewrightError

_DAMAGE = (ValueError, EOFError, TokenError, SyntaxError, TypeError, NotImplementedError, RuntimeError, OverflowError)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except SpikewrightError:
        raise
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.filename:  # It could not be opened. A bad offset in it has no name.
            raise
        raise SpikewrightError(f"{path} is not a whole .npy or .npz file of numbers ({error})") from error


class Stored:
    """One array of a file, of which only the header has been read."""

    def __init__(self, path: Path, member: zipfile.ZipInfo | None) -> None:
        self._path, self._member = path, member
        with self._opened() as file:
            read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = read(file)
            self._start = file.tell()
            # Deflate shrinks nothing more than 1,032 times.
            room = path.stat().st_size if member is None else min(member.file_size, 1032 * path.stat().st_size)
            if not self.dtype.hasobject and not 0 <= prod(self.shape) * self.dtype.itemsize <= room - self._start:
                raise ValueError(f"it is too short for the shape {self.shape} that it claims")

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with _reading(self._path):
            if self._member is None:
                with self._path.open("rb") as file:
                    yield file
            else:
                with zipfile.ZipFile(self._path) as archive, archive.open(self._member) as file:
                    yield file

    def whole(self) -> np.ndarray:
        with self._opened() as file:
            return npy.read_array(file)

    def chunks(self, rows: int) -> Iterator[np.ndarray]:
        """Along the first axis. A memory map would count against the process as it is read."""
        if self._is_fortran and len(self.shape) > 1:
            array = self.whole()
            yield from (array[start : start + rows] for start in range(0, len(array), rows))
            return
        with self._opened() as file:
            file.seek(self._start)
            for start in range(0, self.shape[0], rows):
                shape = (min(rows, self.shape[0] - start), *self.shape[1:])
                yield np.frombuffer(file.read(prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)


def stored_arrays(path: Path) -> dict[str, Stored]:
    """By name in lower case. The one array of a `.npy` file is named ""."""
    with _reading(path), path.open("rb") as file:
        if file.read(2) != b"PK":
            return {"": Stored(path, None)}
        members = [each for each in zipfile.ZipFile(file).infolist() if each.filename.endswith(".npy")]
        if not members:
            raise ValueError("it is an archive of something else")
        return {each.filename[:-4].lower(): Stored(path, each) for each in members}
