"""Writes that leave either the old file or the whole new one."""

import os
import secrets
from pathlib import Path

from spikewright.errors import SpikewrightError

unfinished: set[Path] = set()
"""The files being written now, for whoever must end the process without waiting."""


def require_writable(path: Path) -> None:
    """Fail now, rather than after the long work whose result `path` is to hold."""
    if path.is_dir():
        raise SpikewrightError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise SpikewrightError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise SpikewrightError(f"cannot write {path}: the folder {path.parent} is read-only")


def write_atomically(path: Path, content: bytes) -> None:
    require_writable(path)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    unfinished.add(partial)
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
        unfinished.discard(partial)
