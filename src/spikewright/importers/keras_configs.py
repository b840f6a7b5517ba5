"""What a saved Keras config says beyond a layer's settings: whose class it is, and how it was called."""

from collections.abc import Iterator
from typing import Any

import numpy as np

Config = dict[str, Any]
Source = tuple[str, int, int]
"""A tensor, as the name of the layer that gave it, the number of that layer's call, and that of the call's output."""
_CONSTANT = "_CONSTANT_VALUE"  # Keras 2's stand-in for a layer's name, before a call's constant first argument
MODELS = ("Sequential", "Functional", "Model")
_FRAMEWORKS = ("keras", "tf_keras", "tensorflow", "torch", "jax")


def is_built_in(saved: Config) -> bool:
    """Whether a class or function is the framework's own. Most `.h5` files state no module for a class."""
    return (saved.get("module", "keras") or "").split(".")[0] in _FRAMEWORKS


def is_operation(layer: Config) -> bool:
    """Whether it is one of `keras.ops`. Several have the class names of layers that do something else."""
    if "module" in layer:
        return "ops" in (layer["module"] or "").split(".")
    is_keras_3 = any(isinstance(call, dict) for call in layer.get("inbound_nodes", []))
    return is_keras_3 and "trainable" not in layer["config"]


def layers_of(model: Config) -> list[Config]:
    return model["config"] if isinstance(model["config"], list) else model["config"]["layers"]


def name_of(layer: Config) -> str:
    return layer.get("name") or layer["config"]["name"]


def plain_name(name: str) -> str:
    """One name for "LeakyReLU", "leaky_relu" and "nn.leaky_relu"."""
    return name.rsplit(".", 1)[-1].replace("_", "").lower()


def all_layers(model: Config) -> Iterator[Config]:
    """Also those of the models inside it."""
    for layer in layers_of(model):
        yield layer
        if layer["class_name"] in MODELS:
            yield from all_layers(layer)


def input_shapes(model: Config) -> dict[str, list[int | None] | None]:
    """By each input's name, without the batch axis."""
    if model["class_name"] == "Sequential":
        stated = {"input": _input_shape(model)}
    else:
        layers = {name_of(layer): layer for layer in layers_of(model)}
        stated = {name: _stated_shape(layers[source[0]]) for name, source in ends(model, "input_layers").items()}
    return {name: shape and shape[1:] for name, shape in stated.items()}


def ends(model: Config, key: str) -> dict[str, Source]:
    """A functional model's inputs or outputs, named by their keys if they are a dict, and else by their layers."""
    saved = plain(model["config"][key])
    found = sources(saved)
    names = list(saved) if isinstance(saved, dict) and len(saved) == len(found) else [name for name, *_ in found]
    return {
        f"{name}:{index}" if names.count(name) > 1 else name: source
        for index, (name, source) in enumerate(zip(names, found, strict=True))
    }


def _stated_shape(layer: Config) -> list[int | None] | None:
    return plain(layer["config"].get("batch_shape") or layer["config"].get("batch_input_shape"))


def _input_shape(model: Config) -> list[int | None] | None:
    first = layers_of(model)[0]
    if first["class_name"] in MODELS:
        return _input_shape(first)
    built = model["config"].get("build_input_shape") if isinstance(model["config"], dict) else None
    return _stated_shape(first) or built


def _references(value: Any) -> Iterator[list[Any]]:
    if isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def sources(value: Any) -> list[Source]:
    """Each tensor in a call's arguments, in Keras 2's form or Keras 3's."""
    found: list[Source] = []
    for name, call, index, *keywords in _references(value):
        found += [(name, call, index)] * (name != _CONSTANT) + sources(keywords)
    return found


def plain(value: Any) -> Any:
    """A saved value without Keras's wrapping of arrays and tuples."""
    if not isinstance(value, dict):
        return value
    if value.get("class_name") in ("__numpy__", "__tensor__"):
        return np.array(value["config"]["value"])
    if value.get("class_name") == "__tuple__":
        return value["items"] if "items" in value else value["config"]["value"]
    return value["value"] if value.get("type") == "ndarray" else value


def arguments(call: Any, nodes: dict[Source, str]) -> tuple[list[Any], Config]:
    """A call's operands, each a node's name or a constant, and those of its keyword arguments that are set."""
    if isinstance(call, dict):
        keywords = dict(call["kwargs"])
        given = [plain(each) for each in call["args"] or [keywords.pop("inputs", [])]]
        # A merging layer takes one list. A list of numbers is a constant.
        flat = [item for each in given for item in (each if isinstance(each, list) and sources(each) else [each])]
        operands = [operand for each in flat for operand in [nodes[one] for one in sources(each)] or [plain(each)]]
    else:  # Keras 2 repeats the keyword arguments after each input.
        keywords = {key: value for each in _references(call) for extra in each[3:] for key, value in extra.items()}
        keywords = {
            key: nodes[sources(value)[0]] if sources(value) else plain(value) for key, value in keywords.items()
        }
        operands = [plain(each[2]) if each[0] == _CONSTANT else nodes[tuple(each[:3])] for each in _references(call)]
    return operands, {key: value for key, value in keywords.items() if _is_set(value)}


def _is_set(value: Any) -> bool:
    value = plain(value)
    return any(map(_is_set, value)) if isinstance(value, list) else value is not None
