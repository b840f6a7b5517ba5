"""The stored format: one safetensors file whose metadata is a tree of dataclasses as JSON.

A dataclass is an object of its fields plus "type", its class's name; an array is the name of a tensor.
Loading follows the fields' annotations, so a file can make only the classes that are declared there.
Class and field names are therefore part of the format.
"""

import json
import zlib
from dataclasses import fields, is_dataclass
from functools import cache, reduce
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from spikewright.errors import SpikewrightError
from spikewright.files.atomic import write_atomically

FORMAT_VERSION = 1
_KEY = "spikewright"
_SHIPPED = Path(__file__).parent.parent / "models"


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.safetensors"))


def locate(path_or_name: str | Path) -> Path:
    """The file itself or, where there is none, the shipped model of that name."""
    path = Path(path_or_name)
    if path.is_file():
        return path
    if str(path_or_name) in shipped_names():
        return _SHIPPED / f"{path_or_name}.safetensors"
    raise SpikewrightError(f"{path} is neither a file nor a shipped model ({', '.join(shipped_names())})")


def write_model(path: Path, model: Any) -> None:
    tensors: dict[str, np.ndarray] = {}
    document = {"version": FORMAT_VERSION, "model": _encode(model, "model", tensors)}
    document["crc32"] = _checksum(tensors)
    write_atomically(path, safetensors.numpy.save(tensors, {_KEY: json.dumps(document)}))


def read_model(path: Path, kind: Any) -> Any:
    """The model in the file; `kind` is its class, or a union of the classes it may have."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise SpikewrightError(f"{path} holds tensors, but is not a Spikewright model")
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except SafetensorError as error:
        raise SpikewrightError(f"{path} is truncated, or is not a Spikewright model ({error})") from error
    try:
        document = json.loads(metadata[_KEY])
        if document["version"] <= FORMAT_VERSION:
            model = _decode(document["model"], kind, tensors)
            if document["crc32"] != _checksum(tensors):
                raise ValueError("its tensors do not match their checksum")
            return model
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise SpikewrightError(f"{path} is damaged: {error}") from error
    raise SpikewrightError(
        f"{path} has format version {document['version']}, newer than this Spikewright reads "
        f"({FORMAT_VERSION}): upgrade Spikewright"
    )


def _checksum(tensors: dict[str, np.ndarray]) -> int:
    return reduce(lambda so_far, name: zlib.crc32(tensors[name].data, so_far), sorted(tensors), 0)


def _encode(value: Any, place: str, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        tensors[place] = np.array(value, order="C", copy=None)
        return place
    if is_dataclass(value):
        return {"type": type(value).__name__} | {
            field.name: _encode(getattr(value, field.name), f"{place}.{field.name}", tensors) for field in fields(value)
        }
    if isinstance(value, tuple):
        return [_encode(item, f"{place}.{index}", tensors) for index, item in enumerate(value)]
    return value


_annotations = cache(get_type_hints)


def _decode(value: Any, kind: Any, tensors: dict[str, np.ndarray]) -> Any:
    options = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    if value is None and type(None) in options:
        return None
    kind = options[0]
    if is_dataclass(kind):
        classes = {option.__name__: option for option in options}
        if value["type"] not in classes:
            raise TypeError(f"it holds a {value['type']} in place of a {' or '.join(classes)}")
        hints = _annotations(classes[value["type"]])
        return classes[value["type"]](
            **{name: _decode(value[name], hints[name], tensors) for name in value if name != "type"}
        )
    if kind is np.ndarray:
        return tensors[value]
    if get_origin(kind) is tuple:
        kinds = get_args(kind)[:1] * len(value) if ... in get_args(kind) else get_args(kind)
        return tuple(_decode(item, each, tensors) for item, each in zip(value, kinds, strict=True))
    if not isinstance(value, (int, float) if kind is float else get_origin(kind) or kind):
        raise TypeError(f"{value!r} is no {kind.__name__}")
    return value
