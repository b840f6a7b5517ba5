"""The signals of a MATLAB file."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.formats.arrays import array_signals
from spikewright.ecg.formats.leads import Signal
from spikewright.errors import SpikewrightError
from spikewright.files.hdf5 import require_whole_heaps

_DAMAGE = (ValueError, LookupError, TypeError, OSError, RuntimeError, ArithmeticError, MemoryError, UnboundLocalError)
_HEADER_BYTES = 128
_MATRIX, _COMPRESSED, _PLAIN_TYPES = 14, 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CHARACTERS, _SPARSE, _LAST_NUMERIC_CLASS, _IS_COMPLEX = 4, 5, 15, 0x800


def matlab_signals(path: Path) -> list[Signal]:
    import h5py
    from scipy.io.matlab import MatReadError, loadmat

    try:
        if h5py.is_hdf5(path):  # version 7.3
            require_whole_heaps(path)
            with h5py.File(path) as file:
                variables = _hdf5_variables(file)
        else:
            _check_version_5(path.read_bytes())
            variables = dict(_flattened("", loadmat(path, simplify_cells=True)))
    except (*_DAMAGE, MatReadError, zlib.error, struct.error) as error:
        raise SpikewrightError(f"it is not a whole MATLAB file ({error})") from error
    return array_signals(variables)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays within structs and cells, named as MATLAB would reach them."""
    if isinstance(value, dict):
        for field, inner in value.items():
            if not field.startswith("__"):
                yield from _flattened(f"{name}.{field}".lstrip("."), inner)
    elif isinstance(value, list) or (type(value) is np.ndarray and value.dtype.hasobject and value.ndim):
        if all(isinstance(cell, str) for cell in value):
            yield name, np.array(list(value), str)
        else:
            for number, cell in enumerate(value, 1):
                yield from _flattened(f"{name}{{{number}}}", cell)
    elif isinstance(value, np.ndarray | str | int | float):
        yield name, np.asarray(value)


def _hdf5_variables(file: Any) -> dict[str, np.ndarray]:
    variables = {}

    def keep(name: str, node: Any) -> None:
        is_numbers = hasattr(node, "dtype") and node.dtype.kind in "iuf" and node.attrs.get("MATLAB_class") != b"char"
        if is_numbers and not name.startswith("#"):
            variables[name.replace("/", ".")] = np.asarray(node[()])

    file.visititems(keep)
    return variables


def _check_version_5(data: bytes) -> None:
    """SciPy crashes the process on an element of an unknown type, or where it expects numbers and finds none."""
    if all(data[:4]):  # Version 4 starts with a small number, and has no elements.
        order = "<" if data[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">"
        _checked_elements(memoryview(data)[_HEADER_BYTES:], order)


def _checked_elements(data: memoryview, order: str) -> list[int]:
    """The type of each element. One is a type, a size, and its content, padded to eight bytes."""
    types, start = [], 0
    while start + 8 <= len(data):
        kind, size = struct.unpack_from(f"{order}II", data, start)
        if kind >> 16:  # A small one has its size beside its type, and its content in place of the size.
            kind, size = kind & 0xFFFF, 0
        content = data[start + 8 : start + 8 + size]
        if len(content) < size or kind not in (*_PLAIN_TYPES, _MATRIX, _COMPRESSED):
            raise ValueError("a variable is cut off or of no known type")
        if kind == _COMPRESSED:
            _checked_elements(memoryview(zlib.decompress(content)), order)
        elif kind == _MATRIX and size:
            parts = _checked_elements(content, order)
            flags_type, flags_size, flags, _, shape_type, shape_size = struct.unpack_from(f"{order}6I", content)
            has_shape = shape_size >= 4 and not shape_type >> 16
            if flags_type >> 16 or flags_size != 8 or not (has_shape or flags & 0xFF > _LAST_NUMERIC_CLASS):
                raise ValueError("a variable lacks its flags or its shape")
            # Flags, shape and name come first. A sparse matrix has two lists of indices before its values.
            needed = 4 + 2 * (flags & 0xFF == _SPARSE) + bool(flags & _IS_COMPLEX)
            if _CHARACTERS <= flags & 0xFF <= _LAST_NUMERIC_CLASS and (len(parts) < needed or {*parts} - _PLAIN_TYPES):
                raise ValueError("a variable lacks its values")
        types.append(kind)
        start += 8 + size + (-size % 8) * (kind != _COMPRESSED)
    return types
