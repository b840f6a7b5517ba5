"""A stored model is one safetensors file. Its metadata holds the format's version, the records and a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from spikewright.errors import SpikewrightError
from spikewright.files.formats import CONTAINER_ADVICE, Format, format_of
from spikewright.files.kinds import MODEL, Kind
from spikewright.files.outputs import write_output
from spikewright.network.storage import format1
from spikewright.network.storage.records import Tensors, decode, encode

FORMAT_VERSION = 2
_KEY = "spikewright"
_SHIPPED = Path(__file__).parents[2] / "models"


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


def write_model(path: Path, model: Any, file_kind: Kind = MODEL) -> None:
    tensors: Tensors = {}
    document = {"version": FORMAT_VERSION, "model": encode(model, "model", tensors)}
    document["crc32"] = checksum(document["model"], tensors)
    write_output(path, file_kind, safetensors.numpy.save(tensors, {_KEY: json.dumps(document)}))


def read_model(path: Path, kind: Any) -> Any:
    """The model in the file; `kind` is its class, or a union of the classes it may have."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise SpikewrightError(f"{path} holds tensors, but is not a Spikewright model")
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (SafetensorError, TypeError) as error:  # NumPy raises the second for a type that it lacks.
        if (found := format_of(path)) in CONTAINER_ADVICE:
            raise SpikewrightError(f"{path} is {found}: {CONTAINER_ADVICE[found]}") from error
        if found not in (None, Format.SAFETENSORS):
            raise SpikewrightError(f"{path} is {found}, not a Spikewright model: convert it first") from error
        raise SpikewrightError(f"{path} is truncated, or is not a Spikewright model ({error})") from error
    try:
        document = json.loads(metadata[_KEY])
        if document["version"] <= FORMAT_VERSION:
            is_format_1 = document["version"] == 1
            if document["crc32"] != (
                format1.checksum(tensors) if is_format_1 else checksum(document["model"], tensors)
            ):
                raise ValueError("its content does not match its checksum")
            return decode(format1.migrated(document["model"]) if is_format_1 else document["model"], kind, tensors)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise SpikewrightError(f"{path} is damaged: {error}") from error
    raise SpikewrightError(
        f"{path} has format version {document['version']}, newer than this Spikewright reads "
        f"({FORMAT_VERSION}): upgrade Spikewright"
    )


def checksum(records: Any, tensors: Tensors) -> int:
    """A CRC-32 of the records' JSON, and of each tensor's name, type, shape and bytes in the order of their names."""
    crc = zlib.crc32(json.dumps(records).encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(tensor.data, zlib.crc32(json.dumps([name, tensor.dtype.str, tensor.shape]).encode(), crc))
    return crc
