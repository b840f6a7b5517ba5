"""The one rule for writing: never replace a file that is being read, or one of another kind than is being written."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from spikewright.errors import SpikewrightError
from spikewright.files.atomic import is_stream, require_writable, write_all_or_none
from spikewright.files.kinds import Kind

_STDIN = "-"


def check_outputs(
    outputs: Mapping[Path, Kind], reads: Iterable[str | Path | None] = (), *, make_folders: bool = False
) -> None:
    """Raise unless every output may be written. Call it before the long work; it changes nothing.

    Args:
        outputs: Each file that will be written, and its kind.
        reads: The files that the work reads, with "-" for standard input. None and missing files are passed over.
            The other files of a folder need no listing: only an earlier output is of the right kind to be replaced.
        make_folders: Whether missing folders will be made.
    """
    for path in outputs:
        require_writable(path, make_folders=make_folders)
    existing = [path for path in outputs if path.exists() and not is_stream(path)]
    inputs = _file_ids(reads) if existing else set()
    for path in existing:
        if _file_ids([path.absolute()]) & inputs:
            raise SpikewrightError(f"{path} is an input of this command: name another place to write")
        with path.open("rb") as file:
            if path.stat().st_size and not outputs[path].recognises(file):
                raise SpikewrightError(
                    f"{path} exists and is not {outputs[path].name}: name another place to write, or move it away"
                )


def write_outputs(outputs: Mapping[Path, tuple[Kind, bytes]], *, make_folders: bool = False) -> None:
    """Write all of these files or none. Their kinds are checked again, as a file may have appeared during the work."""
    check_outputs({path: kind for path, (kind, _) in outputs.items()}, make_folders=make_folders)
    write_all_or_none({path: content for path, (_, content) in outputs.items()}, make_folders=make_folders)


def write_output(path: Path, kind: Kind, content: bytes) -> None:
    write_outputs({path: (kind, content)})


def _file_ids(paths: Iterable[str | Path | None]) -> set[tuple[int, int]]:
    """Device and inode numbers, which are the same through every link to a file and every spelling of its name."""
    found = set()
    for path in filter(None, paths):
        with suppress(OSError):
            status = os.fstat(0) if str(path) == _STDIN else Path(path).stat()
            found.add((status.st_dev, status.st_ino))
    return found
