"""Keras 2 and 3 models in `.h5` and `.keras` files, read as JSON and HDF5: nothing in them is run."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.importers.builder import NO_SPIKING_FORM, Builder, Unsupported
from spikewright.importers.keras_layers import LAYERS, KerasLayer
from spikewright.network.batches import checked_samples
from spikewright.network.float_network import INPUT, Network

Config = dict[str, Any]
Place = tuple[tuple[str, str], ...]
"""A layer and the models around it, each by its name and by its folder in a `.keras` file's weights."""
_MODELS = ("Sequential", "Functional", "Model")
_MOST_WEIGHTS = 1 << 29


def import_keras(path: Path, samples: np.ndarray) -> Network:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
                return _build(
                    json.loads(archive.read("config.json")), lambda place: _by_folder(file, place), False, samples
                )
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise SpikewrightError("it holds no architecture: save the whole model, not only its weights")
            if _text(file.attrs.get("keras_version", "1")).startswith("1"):
                raise SpikewrightError("it was saved by Keras 1; save it again with Keras 2 or 3")
            # Theano convolves where the others correlate, so its kernels are stored flipped.
            is_flipped = _text(file.attrs.get("backend", "")) == "theano"
            return _build(
                json.loads(file.attrs["model_config"]), lambda place: _by_name(file, place), is_flipped, samples
            )
    except SpikewrightError:
        raise
    except (OSError, LookupError, TypeError, ValueError, zipfile.BadZipFile, RecursionError) as error:
        raise SpikewrightError(f"it is not a whole Keras model ({error!r})") from error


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
    names = [] if group is None else [_text(name) for name in group.attrs.get("weight_names", [])]
    if len(place) > 1:  # A model inside another has one list for all its layers, trainable weights first.
        names = [name for name in names if f"/{place[-1][0]}/" in f"/{name}"]
    return [_array(group, name) for name in names]


def _layers(model: Config) -> list[Config]:
    return model["config"] if isinstance(model["config"], list) else model["config"]["layers"]


def _input_shape(model: Config) -> list[int | None] | None:
    first = _layers(model)[0]
    if first["class_name"] in _MODELS:
        return _input_shape(first)
    built = model["config"].get("build_input_shape") if isinstance(model["config"], dict) else None
    return first["config"].get("batch_shape") or first["config"].get("batch_input_shape") or built


def _references(value: Any) -> Iterator[tuple[str, int]]:
    """The (layer, call) of each tensor in a call's arguments, in Keras 2's form or Keras 3's."""
    if isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int):
        yield value[0], value[1]
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def _build(
    model: Config, weights: Callable[[Place], list[np.ndarray]], is_flipped: bool, samples: np.ndarray
) -> Network:
    if model["class_name"] not in _MODELS:
        raise SpikewrightError(
            f"it is a {model['class_name']}, a model defined by code; only Sequential and functional ones can be read"
        )
    sizes = (_input_shape(model) or samples.shape)[1:]
    if None in sizes and len(sizes) == samples.ndim - 1:
        sizes = [size or found for size, found in zip(sizes, samples.shape[1:], strict=True)]
    builder = Builder(checked_samples(samples, tuple(sizes), "calibration data").shape[1:])  # type: ignore[arg-type]

    def call(layer: Config, place: Place, inputs: list[str], arguments: Any = None) -> str:
        kind = layer["class_name"]
        if kind in _MODELS:
            return call_model(layer, place, inputs)
        builder.name, builder.where = place[-1][0], f"layer {place[-1][0]!r} ({kind})"
        try:
            if kind not in LAYERS or not (layer.get("module") or "keras").startswith(("keras", "tf_keras")):
                raise Unsupported("code in a model file is never run" if "Lambda" in kind else NO_SPIKING_FORM)
            return LAYERS[kind](builder, KerasLayer(layer["config"], inputs, weights(place), is_flipped, arguments))
        except Unsupported as reason:
            raise SpikewrightError(f"unsupported {builder.where}: {reason}") from None

    def call_model(inner: Config, place: Place, inputs: list[str]) -> str:
        layers, uses = {}, Counter[str]()
        for layer in _layers(inner):
            # Folders are named by class, counted in order: conv2d, conv2d_1.
            folder = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer["class_name"]).lower()
            name = layer.get("name") or layer["config"]["name"]
            layers[name] = layer, (*place, (name, f"{folder}_{uses[folder]}" if uses[folder] else folder))
            uses[folder] += not (layer.get("module") or "").startswith("keras.src.ops")
        if inner["class_name"] == "Sequential":
            for layer, where in layers.values():
                inputs = [call(layer, where, inputs)]
            return inputs[0]
        starts, ends = (list(_references(inner["config"][key])) for key in ("input_layers", "output_layers"))
        if len(starts) != len(inputs) or len(ends) != 1:
            raise SpikewrightError(f"it has {len(starts)} inputs and {len(ends)} outputs, not one of each")
        outputs = dict(zip(starts, inputs, strict=True))
        waiting = [
            (name, index, node)
            for name, (layer, _) in layers.items()
            for index, node in enumerate(layer["inbound_nodes"])
        ]
        # Keras 2 counts a nested model's own construction as its call 0.
        cited = {each for _, _, node in waiting for each in _references(node)} | {*ends}
        while waiting:
            ready = [each for each in waiting if all(source in outputs for source in _references(each[2]))]
            if not ready:
                raise SpikewrightError(f"layer {waiting[0][0]!r} takes an output that no layer gives")
            for name, index, node in ready:
                shift = layers[name][0]["class_name"] in _MODELS and (name, 0) not in cited
                outputs[name, index + shift] = call(
                    *layers[name], [outputs[source] for source in _references(node)], node
                )
            waiting = [each for each in waiting if each not in ready]
        return outputs[ends[0]]

    return builder.build(call_model(model, (), [INPUT]))[0]
