"""A hash of the data that long work starts from, so that the work is never resumed on other data."""

import hashlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np


def content_digest(data: Any) -> str:
    """Of arrays, files and plain values in any nest of dataclasses, lists and dicts. A file counts by its bytes."""
    digest = hashlib.sha256()
    for part in _parts(data):
        digest.update(part)
    return digest.hexdigest()[:32]


def _parts(data: Any) -> Iterator[Any]:
    if isinstance(data, np.ndarray) and data.dtype.names:  # The padding between fields holds anything.
        yield from _parts([data[name] for name in data.dtype.names])
    elif isinstance(data, np.ndarray):
        yield f"{data.dtype.str}{data.shape}".encode()
        yield np.ascontiguousarray(data)
    elif isinstance(data, Path):
        with data.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()
    elif is_dataclass(data):
        yield from _parts([getattr(data, field.name) for field in fields(data) if field.compare])
    elif isinstance(data, list | tuple | dict):
        yield f"[{len(data)}".encode()
        for item in sorted(data.items()) if isinstance(data, dict) else data:
            yield from _parts(item)
    else:
        yield f"{data!r},".encode()
