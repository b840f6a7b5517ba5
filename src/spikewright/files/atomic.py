"""Writes that leave either the old files or the whole new ones. `outputs.py` decides what may be replaced."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from spikewright.errors import SpikewrightError

unfinished: set[Path] = set()
"""The files being written now, for whoever must end the process without waiting."""


def is_stream(path: Path) -> bool:
    """Whether `path` can only be written in place: a pipe, a device such as /dev/null, or an open file with no name."""
    return path.is_fifo() or path.is_char_device() or (path.is_file() and not _target(path).exists())


def require_writable(path: Path, *, make_folders: bool = False) -> None:
    """Fail now, rather than after the long work whose result `path` is to hold."""
    if obstacle := _obstacle(path, make_folders):
        raise SpikewrightError(f"cannot write {path}: {obstacle}")


def _obstacle(path: Path, make_folders: bool) -> str | None:
    if path.is_dir():
        return "it is a folder"
    if path.exists() and not os.access(path, os.W_OK):
        return "it is read-only"
    if is_stream(path):
        return None
    if path.exists() and not path.is_file():
        return "it is a disk or a socket"
    if _target(path).is_symlink():
        return "its links go round in a circle"
    folder = _target(path).parent if path.is_symlink() else path.parent
    while make_folders and not os.path.lexists(folder):
        folder = folder.parent
    if not folder.is_dir():
        return f"{folder} is not a folder" if folder.exists() else f"the folder {folder} does not exist"
    return None if os.access(folder, os.W_OK) else f"the folder {folder} is read-only"


def write_all_or_none(contents: Mapping[Path, bytes], *, make_folders: bool = False) -> None:
    """Every file is on the disk under a temporary name before the first takes its place.

    A symbolic link stays, and the file behind it is replaced. A replaced file keeps its permissions and owner.
    """
    with ExitStack() as undo:
        for path in contents if make_folders else ():
            for folder in reversed(path.parents):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    undo.callback(_remove_if_empty, folder)
        staged = {path: _target(path).with_name(f".{secrets.token_hex(8)}.partial") for path in contents}
        staged = {path: partial for path, partial in staged.items() if not is_stream(path)}
        for path, partial in staged.items():
            unfinished.add(partial)
            undo.callback(unfinished.discard, partial)
            undo.callback(partial.unlink, missing_ok=True)
            with _errors_naming(path):
                _stage(partial, contents[path], path)
        for path in (each for each in contents if each not in staged):
            with _errors_naming(path):
                path.write_bytes(contents[path])
        # New names go first: only they can need more room on the disk, and only they can be taken back.
        for path in sorted(staged, key=Path.exists):
            if not path.exists():
                undo.callback(_target(path).unlink, missing_ok=True)
            with _errors_naming(path):
                staged[path].replace(_target(path))
        undo.pop_all()
        unfinished.difference_update(staged.values())


def _target(path: Path) -> Path:
    """The file behind any symbolic links."""
    return Path(os.path.realpath(path))


def _stage(partial: Path, content: bytes, replaced: Path) -> None:
    old = replaced.stat() if replaced.exists() else None
    # What replaces a private file is never readable by others, even for a moment.
    with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
        if old:
            for owner in (-1, old.st_uid) if hasattr(os, "chown") else ():
                with suppress(OSError):  # A member may set the group, and only root the owner too.
                    os.chown(partial, owner, old.st_gid)
            with suppress(OSError):  # FAT and some network drives have no permissions to copy.
                shutil.copystat(replaced, partial)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """A full disk's error names no file, and others would name the temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
