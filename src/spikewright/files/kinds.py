"""The kinds of file that Spikewright writes, and how each is known by its content.

Each must also know what earlier releases wrote, so that a command can be repeated over their output.
"""

import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

_LARGEST_SAFETENSORS_HEADER = 100_000_000  # the format's own limit
_GLANCE_BYTES = 512


@dataclass(frozen=True)
class Kind:
    name: str  # completes "it is not ..."
    recognises: Callable[[BinaryIO], bool]  # is given a file that is open at its start


def starting_with(pattern: bytes) -> Callable[[BinaryIO], bool]:
    """Recognises a file whose first bytes match this regular expression."""
    return lambda file: re.match(pattern, file.read(_GLANCE_BYTES)) is not None


def _safetensors_with(*keys: str) -> Callable[[BinaryIO], bool]:
    """Recognises a safetensors file by the keys of its metadata, even if the rest is cut off or damaged."""

    def recognises(file: BinaryIO) -> bool:
        size = int.from_bytes(file.read(8), "little")
        header = file.read(size) if size <= _LARGEST_SAFETENSORS_HEADER else b""
        return header.startswith(b'{"__metadata__"') and all(f'"{key}":"'.encode() in header for key in keys)

    return recognises


def _is_model(file: BinaryIO) -> bool:
    """A monitor's learning is stored in the same format."""
    is_learning = LEARNING.recognises(file)
    file.seek(0)
    return not is_learning and _safetensors_with("spikewright")(file)


def _is_page(file: BinaryIO) -> bool:
    is_html = file.read(15) == b"<!doctype html>"
    file.seek(max(file.seek(0, os.SEEK_END) - _GLANCE_BYTES, 0))
    return is_html and b"<footer>Made by Spikewright " in file.read()


def _is_nir_export(file: BinaryIO) -> bool:
    import h5py

    try:
        with h5py.File(file) as graph:
            return "node/metadata/input_order" in graph
    except (OSError, KeyError, RuntimeError):
        return False


def _is_tflite_export(file: BinaryIO) -> bool:
    """Ours numbers its tensors, and has no description: the root table's fourth field, which names other converters.

    Models that were stripped for a microcontroller have no description either.
    """
    try:
        root, identifier = struct.unpack("<I4s", file.read(8))
        file.seek(root)
        file.seek(root - struct.unpack("<i", file.read(4))[0])  # to the table's list of field offsets
        *_, description = struct.unpack("<6H", file.read(12))
    except (struct.error, OSError):
        return False
    return identifier == b"TFL3" and description == 0 and b"\7\0\0\0tensor0\0" in file.read()


_C_OPENINGS = (
    rb"/\* Exported by Spikewright\. ",
    rb"/\* A spiking network, exported by Spikewright: ",
    rb"/\* Inputs, and the outputs that Spikewright's engine gave for them\. \*/",
)

LEARNING = Kind("a monitor's saved learning", starting_with(rb'(?s).{8}\{"__metadata__".*\\"ecg-learning\\"'))
MODEL = Kind("a Spikewright model", _is_model)
CHECKPOINT = Kind("a training checkpoint", _safetensors_with("identity", "scores"))
PAGE = Kind("a Spikewright report", _is_page)
C_EXPORT = Kind("C that Spikewright exported", starting_with(b"|".join(_C_OPENINGS)))
NIR_EXPORT = Kind("a NIR graph that Spikewright exported", _is_nir_export)
ONNX_EXPORT = Kind("an ONNX model that Spikewright exported", starting_with(rb"(?s)\x08.\x12\x0bspikewright"))
TFLITE_EXPORT = Kind("a TFLite model that Spikewright exported", _is_tflite_export)
BEAT_TABLE = Kind("a table of labelled beats", starting_with(rb"sample,time_s,label,rr_s\b"))
# WFDB files name no author, so this is any that opens with a note of its sampling rate, as ours do.
BEAT_ANNOTATIONS = Kind("a file of beat annotations", starting_with(rb"(?s)\x00X.\xfc## time resolution: "))
SIMULATED_EVENTS = Kind("simulated events", starting_with(rb"(?s)\x93NUMPY.{4}\{'descr': \[\('t', '<i8'\), \('x'"))
STUDY_RESULTS = Kind("a study's results", starting_with(rb'\{\s*"study": '))
STUDY_RUN = Kind("a study's run", starting_with(rb'\{\n "'))
