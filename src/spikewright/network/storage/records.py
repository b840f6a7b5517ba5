"""Dataclasses as a tree of JSON, with their arrays set aside as named tensors.

A record is a JSON object with a "tag" and a key for each field. Both are declared with `stored_as`, so classes and
fields can be renamed without changing the format. Decoding follows the fields' annotations, so a file can make only
the classes that are declared there.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

Tensors = dict[str, np.ndarray]
_Class = TypeVar("_Class", bound=type)
_TAGS: dict[Any, str] = {}
_FIELDS_BY_KEY: dict[Any, dict[str, str]] = {}


def stored_as(tag: str, keys: str = "") -> Callable[[_Class], _Class]:
    """Give a dataclass its tag, and its fields their keys, in order. Once released, neither may change.

    A new field needs a default, which files without its key then get.
    """

    def declare(kind: _Class) -> _Class:
        _TAGS[kind] = tag
        _FIELDS_BY_KEY[kind] = dict(zip(keys.split(), (field.name for field in fields(kind)), strict=True))
        return kind

    return declare


def encode(value: Any, place: str, tensors: Tensors) -> Any:
    """`value` as JSON. Each array goes into `tensors`, named after its `place` in the tree."""
    if isinstance(value, np.ndarray):
        tensors[place] = np.array(value, order="C", copy=None)
        return place
    if is_dataclass(value):
        names = _FIELDS_BY_KEY[type(value)]
        parts = {key: encode(getattr(value, name), f"{place}.{key}", tensors) for key, name in names.items()}
        return {"tag": _TAGS[type(value)]} | parts
    if isinstance(value, tuple):
        return [encode(item, f"{place}.{index}", tensors) for index, item in enumerate(value)]
    return value


_annotations = cache(get_type_hints)


def decode(value: Any, kind: Any, tensors: Tensors) -> Any:
    """The opposite of `encode`. `kind` is the annotation that the result must have."""
    options = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    if value is None and type(None) in options:
        return None
    kind = options[0]
    if is_dataclass(kind):
        classes = {_TAGS[option]: option for option in options if is_dataclass(option)}
        if value["tag"] not in classes:
            raise TypeError(f"it holds a record {value['tag']!r} in place of {' or '.join(map(repr, classes))}")
        kind = classes[value["tag"]]
        names, hints = _FIELDS_BY_KEY[kind], _annotations(kind)
        return kind(**{names[key]: decode(value[key], hints[names[key]], tensors) for key in value if key != "tag"})
    if kind is np.ndarray:
        return tensors[value]
    if get_origin(kind) is tuple:
        kinds = get_args(kind)[:1] * len(value) if ... in get_args(kind) else get_args(kind)
        return tuple(decode(item, each, tensors) for item, each in zip(value, kinds, strict=True))
    if not isinstance(value, (int, float) if kind is float else get_origin(kind) or kind):
        raise TypeError(f"{value!r} is no {kind.__name__}")
    return value
