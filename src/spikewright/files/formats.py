"""Telling a file's format, so that one which a reader does not take is named and not called damaged."""

import re
import zipfile
from enum import StrEnum
from pathlib import Path, PurePosixPath


class Format(StrEnum):
    """Each value completes "it is ..."."""

    ONNX = "an ONNX model"
    KERAS = "a Keras model"
    EXPORTED = "a torch.export file"
    TORCHSCRIPT = "a TorchScript module"
    TFLITE = "a TFLite model"
    SAVED_MODEL = "a TensorFlow SavedModel"
    GRAPH_DEF = "a TensorFlow graph"
    TF_CHECKPOINT = "a TensorFlow checkpoint"
    KERAS_FOLDER = "an unzipped Keras model"
    CORE_ML = "a Core ML model"
    CAFFE = "a Caffe model"
    PADDLE = "a PaddlePaddle model"
    OPENVINO = "an OpenVINO model"
    TENSORRT = "a TensorRT engine"
    ORT = "a model in ONNX Runtime's own format"
    EXECUTORCH = "an ExecuTorch program"
    GGUF = "a GGUF model"
    TORCH_SAVE = "a file from torch.save"
    PICKLE = "a Python pickle"
    SAFETENSORS = "a safetensors file"
    NUMPY = "a NumPy file"
    HDF5 = "an HDF5 file"
    MATLAB = "a MATLAB file"
    PARQUET = "a Parquet table"
    ARROW = "an Arrow table"
    SPREADSHEET = "a spreadsheet"
    JSON = "a JSON file"
    IMAGE = "an image"
    SOUND = "a sound file"
    ARCHIVE = "an archive or compressed file"
    LFS_POINTER = "a Git LFS pointer, and not the file that it stands for"
    WEB_PAGE = "a web page"
    EMPTY = "empty"


# The first that matches counts.
_SIGNATURES = {
    Format.EMPTY: rb"\Z",
    Format.SAFETENSORS: rb".{4}\0{4}\{",
    Format.TFLITE: rb".{4}TFL3",
    Format.ORT: rb".{4}ORTM",
    Format.EXECUTORCH: rb".{4}ET\d\d",
    Format.GGUF: rb"GGUF.\0",
    Format.TORCH_SAVE: rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46",  # before PyTorch 1.6
    Format.PICKLE: rb"\x80[\x02-\x05]",
    Format.NUMPY: rb"\x93NUMPY",
    Format.HDF5: rb"\x89HDF",
    Format.MATLAB: rb"MATLAB \d\.\d MAT-file",
    Format.PARQUET: rb"PAR1\x15",
    Format.ARROW: rb"ARROW1\0",
    Format.SPREADSHEET: rb"\xd0\xcf\x11\xe0",
    Format.IMAGE: rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP",
    Format.SOUND: rb"RIFF.{4}WAVE|fLaC|OggS\0",
    Format.ARCHIVE: rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|.{257}ustar",
    Format.LFS_POINTER: rb"version https://git-lfs",
    Format.WEB_PAGE: rb"\s*<(?i:!doctype html|html)",
    Format.OPENVINO: rb"<\?xml[^>]*>\s*<net ",
}
_ZIP_MEMBERS = {
    Format.EXPORTED: "*/models/model.json serialized_exported_program.json",
    Format.KERAS: "model.weights.*",
    Format.TORCHSCRIPT: "constants.pkl",
    Format.TORCH_SAVE: "data.pkl",
    Format.SPREADSHEET: "xl/workbook.* content.xml",
    Format.NUMPY: "*.npy",
}
_FOLDER_MEMBERS = {
    Format.SAVED_MODEL: "saved_model.pb",
    Format.KERAS_FOLDER: "model.weights.h5",
    Format.CORE_ML: "Data/com.apple.CoreML",
}
# For formats without a signature, and for files too damaged to show theirs.
_NAMES = {
    Format.ONNX: "*.onnx",
    Format.KERAS: "*.keras",
    Format.TFLITE: "*.tflite *.lite",
    Format.EXPORTED: "*.pt2",
    Format.HDF5: "*.h5 *.hdf5",
    Format.NUMPY: "*.npy *.npz",
    Format.TORCH_SAVE: "*.pt *.pth",
    Format.PICKLE: "*.pkl *.pickle *.joblib",
    Format.SAVED_MODEL: "saved_model.pb",
    Format.TF_CHECKPOINT: "*.index *.meta *.data-*-of-*",
    Format.CORE_ML: "*.mlmodel",
    Format.CAFFE: "*.caffemodel *.prototxt",
    Format.PADDLE: "*.pdmodel *.pdiparams",
    Format.TENSORRT: "*.engine *.plan *.trt",
    Format.JSON: "*.json",
}


def format_of(path: Path) -> Format | None:
    """By content where that tells, else by name. None for plain text and for whatever else is unknown."""
    if path.is_dir():
        return next((kind for kind, member in _FOLDER_MEMBERS.items() if (path / member).exists()), None)
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PK\3\4") and (members := _zip_members(path)):
        return _matching(_ZIP_MEMBERS, members) or Format.ARCHIVE
    signed = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)
    if found := signed or _matching(_NAMES, [path.name.lower()]):
        return found
    # Both are protocol buffers, whose first byte says which field comes first.
    if start.startswith(b"\x08"):
        return Format.ONNX
    return Format.GRAPH_DEF if path.suffix.lower() in (".pb", ".pbtxt") else None


def _zip_members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        return []


def _matching(patterns: dict[Format, str], names: list[str]) -> Format | None:
    paths = list(map(PurePosixPath, names))
    return next(
        (kind for kind, some in patterns.items() if any(path.match(each) for each in some.split() for path in paths)),
        None,
    )


CONTAINER_ADVICE = {
    Format.ARCHIVE: "unpack it first",
    Format.LFS_POINTER: "fetch that with `git lfs pull`",
    Format.WEB_PAGE: "download the file itself, not the page that shows it",
    Format.EMPTY: "save or download it again",
}
"""What to do about a file that stands in for the one wanted, whichever reader meets it."""
