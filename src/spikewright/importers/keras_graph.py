"""A Keras model's config, walked call by call. Whatever would change a layer's meaning is followed or refused."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.importers import keras_configs as configs
from spikewright.importers.builder import NO_SPIKING_FORM, Builder
from spikewright.importers.graph import Unsupported
from spikewright.importers.inputs import fitted_inputs
from spikewright.importers.keras_configs import MODELS, Config
from spikewright.importers.keras_layers import IDLE_LAYERS, LAYERS, SETTINGS, Handler, KerasLayer
from spikewright.importers.keras_operations import OPERATIONS, TENSORFLOW_LAYERS, operation_name, tensorflow_call
from spikewright.network.batches import Inputs
from spikewright.network.float_network import Network

Place = tuple[tuple[str, str], ...]
"""A layer and the models around it, each by its name and by its folder in a `.keras` file's weights."""
_CUSTOM = "it is a custom class, and code in a model file is never run"


def build_network(
    model: Config, weights: Callable[[Place], list[np.ndarray]], is_flipped: bool, version: str, samples: Inputs
) -> Network:
    if model["class_name"] not in MODELS or not configs.is_built_in(model):
        raise SpikewrightError(
            f"it is a custom {model['class_name']}, a model defined by code; only Keras's own Sequential and "
            "functional ones can be read"
        )
    for layer in configs.all_layers(model):  # A layer that cannot be converted matters more than the samples' shape.
        if reason := _refusal(layer):
            raise SpikewrightError(f"unsupported {_where(layer)}: {reason}")
    builder = Builder({name: x.shape[1:] for name, x in fitted_inputs(configs.input_shapes(model), samples).items()})
    settings = [layer["config"] for layer in configs.all_layers(model) if layer["class_name"] not in MODELS]
    formats = frozenset(filter(None, (each.get("data_format") for each in settings)))

    def call(layer: Config, place: Place, operands: list[Any], keywords: Config) -> list[str]:
        builder.name, builder.where = place[-1][0], _where(layer)
        is_training = bool(keywords.get("training"))
        try:
            is_tensorflow = layer["class_name"] in TENSORFLOW_LAYERS
            if not is_tensorflow and (unknown := keywords.keys() - {"training"}):
                raise Unsupported(f"it is called with the argument {min(unknown)!r}")
            if layer["class_name"] in MODELS:
                return call_model(layer, place, operands, {"training": True} if is_training else {})
            config = {key: configs.plain(value) for key, value in layer["config"].items()}
            saved = KerasLayer(config, operands, weights(place), is_flipped, is_training, formats, version)
            if is_tensorflow:
                saved = tensorflow_call(saved, {key: value for key, value in keywords.items() if key != "training"})
            handler = _handler(layer)
            assert handler
            result = handler(builder, saved)
            return result if isinstance(result, list) else [result]
        except Unsupported as reason:
            raise SpikewrightError(f"unsupported {builder.where}: {reason}") from None

    def call_model(inner: Config, place: Place, inputs: list[str], passed_on: Config) -> list[str]:
        layers = _places(inner, place)
        if inner["class_name"] == "Sequential":
            for layer, where in layers.values():
                inputs = call(layer, where, inputs, passed_on)
            return inputs
        starts, ends = (configs.sources(inner["config"][key]) for key in ("input_layers", "output_layers"))
        outputs = dict(zip(starts, inputs, strict=True))
        waiting = [
            (name, index, node)
            for name, (layer, _) in layers.items()
            for index, node in enumerate(layer["inbound_nodes"])
        ]
        # Keras 2 counts a nested model's own construction as its call 0. Keras 3 does so only among the outputs.
        if any(isinstance(node, dict) for _, _, node in waiting):
            is_nested = {name: layer["class_name"] == "Functional" for name, (layer, _) in layers.items()}
            ends = [(name, max(index - is_nested[name], 0), number) for name, index, number in ends]
        cited = {each[:2] for each in (*configs.sources([node for _, _, node in waiting]), *ends)}
        while waiting:
            ready = [each for each in waiting if all(source in outputs for source in configs.sources(each[2]))]
            if not ready:
                raise SpikewrightError(f"layer {waiting[0][0]!r} takes an output that no layer gives")
            for name, index, node in ready:
                shift = layers[name][0]["class_name"] in MODELS and (name, 0) not in cited
                operands, keywords = configs.arguments(node, outputs)
                results = call(*layers[name], operands, keywords | passed_on)
                outputs |= {(name, index + shift, number): result for number, result in enumerate(results)}
            waiting = [each for each in waiting if each not in ready]
        return [outputs[end] for end in ends]

    results = call_model(model, (), builder.inputs, {})
    names = (
        map(str, range(len(results))) if model["class_name"] == "Sequential" else configs.ends(model, "output_layers")
    )
    return builder.build(dict(zip(names, results, strict=True)))[0]


def _where(layer: Config) -> str:
    return f"layer {configs.name_of(layer)!r} ({operation_name(layer)})"


def _handler(layer: Config) -> Handler | None:
    if configs.is_operation(layer) or layer["class_name"] in TENSORFLOW_LAYERS:
        return OPERATIONS.get(configs.plain_name(operation_name(layer)))
    return LAYERS.get(layer["class_name"])


def _refusal(layer: Config) -> str | None:
    """Why a layer cannot be converted, whatever its input is."""
    kind, config = layer["class_name"], layer["config"]
    if kind in TENSORFLOW_LAYERS:  # These hold only the name of an operation.
        return None if _handler(layer) else NO_SPIKING_FORM
    if "Lambda" in kind:
        return "code in a model file is never run"
    if not configs.is_built_in(layer) or ">" in kind:  # A registered class is saved as "package>Name".
        return _CUSTOM
    if kind in MODELS or kind in IDLE_LAYERS:
        return None
    if not _handler(layer):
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
