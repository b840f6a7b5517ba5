"""A Keras model's config, walked call by call. Whatever would change a layer's meaning is followed or refused."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.importers import keras_configs as configs
from spikewright.importers.builder import NO_SPIKING_FORM, Builder, Unsupported
from spikewright.importers.keras_configs import MODELS, Config
from spikewright.importers.keras_layers import IDLE_LAYERS, LAYERS, SETTINGS, Handler, KerasLayer
from spikewright.importers.keras_operations import OPERATIONS
from spikewright.network.batches import checked_samples
from spikewright.network.float_network import INPUT, Network

Place = tuple[tuple[str, str], ...]
"""A layer and the models around it, each by its name and by its folder in a `.keras` file's weights."""
_CUSTOM = "it is a custom class, and code in a model file is never run"


def build_network(
    model: Config, weights: Callable[[Place], list[np.ndarray]], is_flipped: bool, samples: np.ndarray
) -> Network:
    if model["class_name"] not in MODELS or not configs.is_built_in(model):
        raise SpikewrightError(
            f"it is a custom {model['class_name']}, a model defined by code; only Keras's own Sequential and "
            "functional ones can be read"
        )
    for layer in configs.all_layers(model):  # A layer that cannot be converted matters more than the samples' shape.
        if reason := _refusal(layer):
            raise SpikewrightError(f"unsupported {_where(layer)}: {reason}")
    sizes = (configs.input_shape(model) or samples.shape)[1:]
    if None in sizes and len(sizes) == samples.ndim - 1:
        sizes = [size or found for size, found in zip(sizes, samples.shape[1:], strict=True)]
    builder = Builder(checked_samples(samples, tuple(sizes), "calibration data").shape[1:])  # type: ignore[arg-type]
    settings = [layer["config"] for layer in configs.all_layers(model) if layer["class_name"] not in MODELS]
    formats = frozenset(filter(None, (each.get("data_format") for each in settings)))

    def call(layer: Config, place: Place, operands: list[Any], keywords: Config) -> str:
        builder.name, builder.where = place[-1][0], _where(layer)
        is_training = bool(keywords.get("training"))
        try:
            if unknown := keywords.keys() - {"training"}:
                raise Unsupported(f"it is called with the argument {min(unknown)!r}")
            if layer["class_name"] in MODELS:
                return call_model(layer, place, operands, {"training": True} if is_training else {})
            config = {key: configs.plain(value) for key, value in layer["config"].items()}
            saved = KerasLayer(config, operands, weights(place), is_flipped, is_training, formats)
            return _handlers(layer)[layer["class_name"]](builder, saved)
        except Unsupported as reason:
            raise SpikewrightError(f"unsupported {builder.where}: {reason}") from None

    def call_model(inner: Config, place: Place, inputs: list[str], passed_on: Config) -> str:
        layers = _places(inner, place)
        if inner["class_name"] == "Sequential":
            for layer, where in layers.values():
                inputs = [call(layer, where, inputs, passed_on)]
            return inputs[0]
        starts, ends = (configs.sources(inner["config"][key]) for key in ("input_layers", "output_layers"))
        if len(starts) != len(inputs) or len(ends) != 1:
            raise SpikewrightError(f"it has {len(starts)} inputs and {len(ends)} outputs, not one of each")
        outputs = dict(zip(starts, inputs, strict=True))
        waiting = [
            (name, index, node)
            for name, (layer, _) in layers.items()
            for index, node in enumerate(layer["inbound_nodes"])
        ]
        # Keras 2 counts a nested model's own construction as its call 0.
        cited = {each for _, _, node in waiting for each in configs.sources(node)} | {*ends}
        while waiting:
            ready = [each for each in waiting if all(source in outputs for source in configs.sources(each[2]))]
            if not ready:
                raise SpikewrightError(f"layer {waiting[0][0]!r} takes an output that no layer gives")
            for name, index, node in ready:
                shift = layers[name][0]["class_name"] in MODELS and (name, 0) not in cited
                operands, keywords = configs.arguments(node, outputs)
                outputs[name, index + shift] = call(*layers[name], operands, keywords | passed_on)
            waiting = [each for each in waiting if each not in ready]
        return outputs[ends[0]]

    return builder.build(call_model(model, (), [INPUT], {}))[0]


def _where(layer: Config) -> str:
    return f"layer {configs.name_of(layer)!r} ({layer['class_name']})"


def _handlers(layer: Config) -> dict[str, Handler]:
    return OPERATIONS if configs.is_operation(layer) else LAYERS


def _refusal(layer: Config) -> str | None:
    """Why a layer cannot be converted, whatever its input is."""
    kind, config = layer["class_name"], layer["config"]
    if "Lambda" in kind:
        return "code in a model file is never run"
    if not configs.is_built_in(layer) or ">" in kind:  # A registered class is saved as "package>Name".
        return _CUSTOM
    if kind in MODELS or kind in IDLE_LAYERS:
        return None
    if kind not in _handlers(layer):
        return NO_SPIKING_FORM
    policy = config.get("dtype")
    if re.fullmatch(r"u?int\d+|bool", str(policy["config"].get("name") if isinstance(policy, dict) else policy)):
        return "it computes in integers"
    if "module" in layer or configs.is_operation(layer):
        return None
    # Where the file states no module, a setting that Keras's own class lacks is the only sign of a custom one.
    known = (*SETTINGS, "_initializer", "_regularizer", "_constraint")
    own = [key for key, value in config.items() if value and key not in known and key[key.rfind("_") :] not in known]
    return f"its setting {own[0]!r} is not one of Keras's, so {_CUSTOM}" if own else None


def _places(model: Config, place: Place) -> dict[str, tuple[Config, Place]]:
    places, uses = {}, Counter[str]()
    for layer in configs.layers_of(model):
        # Folders are named by class, counted in order: conv2d, conv2d_1. An operation has none.
        folder = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer["class_name"]).lower()
        name = configs.name_of(layer)
        places[name] = layer, (*place, (name, f"{folder}_{uses[folder]}" if uses[folder] else folder))
        uses[folder] += not configs.is_operation(layer)
    return places
