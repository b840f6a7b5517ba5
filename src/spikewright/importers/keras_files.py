"""Keras 2 and 3 models in `.h5` and `.keras` files, read as JSON and HDF5: nothing in them is run."""

import io
import json
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.files.hdf5 import require_whole_heaps
from spikewright.importers.checks import reading
from spikewright.importers.keras_graph import Place, build_network
from spikewright.network.batches import Inputs
from spikewright.network.float_network import Network

_MOST_WEIGHTS = 1 << 29
_WEIGHT_ORDER = ["kernel", "depthwise_kernel", "pointwise_kernel", "bias"]
_WEIGHT_ORDER += ["gamma", "beta", "moving_mean", "moving_variance"]


def import_keras(path: Path, samples: Inputs) -> Network:
    with reading("Keras model"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
                model, metadata = (json.loads(archive.read(f"{name}.json")) for name in ("config", "metadata"))
                return build_network(model, partial(_by_folder, file), False, metadata["keras_version"], samples)
        require_whole_heaps(path)
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                if "node/type" in file:
                    raise SpikewrightError("it is a NIR graph, which spikes already: open it with `load` and its dt")
                raise SpikewrightError(
                    "it is an HDF5 file that holds no architecture: load any weights into their model, and save that "
                    "whole with model.save('model.keras')"
                )
            if (version := _text(_attribute(file, "keras_version", "1"))).startswith("1"):
                raise SpikewrightError("it was saved by Keras 1; save it again with Keras 2 or 3")
            # Theano convolves where the others correlate, so its kernels are stored flipped.
            is_flipped = _text(_attribute(file, "backend", "")) == "theano"
            model = json.loads(_attribute(file, "model_config", ""))
            return build_network(model, partial(_by_name, file), is_flipped, version, samples)


def _attribute(group: h5py.Group, name: str, default: Any) -> Any:
    if name not in group.attrs:
        return default
    dtype = group.attrs.get_id(name).dtype
    if dtype.hasobject and not h5py.check_string_dtype(dtype):  # The HDF5 library would crash on reading it.
        raise ValueError(f"its attribute {name!r} is not text")
    return group.attrs[name]


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _array(group: h5py.Group, name: str) -> np.ndarray:
    dataset = group[name]
    if dataset.file != group.file or dataset.external or dataset.is_virtual or dataset.size > _MOST_WEIGHTS:
        raise SpikewrightError(f"its weights {name!r} lie in another file, or number over {_MOST_WEIGHTS:,}")
    return dataset[()]


def _by_folder(file: h5py.File, place: Place) -> list[np.ndarray]:
    # Keras 2.13 called the container "_layer_checkpoint_dependencies", and Windows once got backslashes.
    for container in ("layers", "_layer_checkpoint_dependencies"):
        for separator in "/\\":
            path = separator.join(part for _, folder in place for part in (container, folder))
            if (group := file.get(f"{path}/vars")) is not None:
                return [_array(group, str(index)) for index in range(len(group))]
    return []


def _by_name(file: h5py.File, place: Place) -> list[np.ndarray]:
    group = file["model_weights"].get(place[0][0])
    names = [] if group is None else [_text(name) for name in _attribute(group, "weight_names", [])]
    if len(place) > 1:  # A model inside another has one list for all its layers.
        names = [name for name in names if f"/{place[-1][0]}/" in f"/{name}"]
    roles = {name: name.rsplit("/", 1)[-1].partition(":")[0] for name in names}
    if set(roles.values()) <= set(_WEIGHT_ORDER):  # The file lists frozen weights last.
        names.sort(key=lambda name: _WEIGHT_ORDER.index(roles[name]))
    return [_array(group, name) for name in names]
