"""Operators such as `x / 255`, and calls of `keras.ops` or of TensorFlow's functions, in the builder's terms.

Keras 3 saves each as a class of its own. Keras 2 saves a TFOpLambda that names a function or, before 2.4, a
TensorFlowOpLayer that holds a node of a graph. All are looked up by `plain_name`.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spikewright.importers.builder import Builder, Pool
from spikewright.importers.graph import Head, Unsupported
from spikewright.importers.keras_configs import Config, plain, plain_name
from spikewright.importers.keras_layers import LAYERS, Handler, KerasLayer, activated, reshaped, resized
from spikewright.network.activations import names_in
from spikewright.network.layers import AvgPool, MaxPool

TENSORFLOW_LAYERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_OPERANDS = ("y", "bias", "clip_value_min", "clip_value_max")  # of TensorFlow's functions, after the first
_ARGUMENTS = (
    "name axis keepdims shape perm paddings mode constant_values alpha beta approximate size method antialias "
    "preserve_aspect_ratio align_corners half_pixel_centers slice_spec dtype num_or_size_splits conjugate data_format"
)
# In a node of a graph, these settings are the last input.
_LAST_INPUTS = dict.fromkeys(("mean", "sum", "max", "concatv2", "expanddims"), "axis") | {
    "reshape": "shape",
    "transpose": "perm",
    "pad": "paddings",
    "resizebilinear": "size",
    "resizenearestneighbor": "size",
}
_ATTRIBUTES = {"keep_dims": "keepdims", "squeeze_dims": "axis", "DstT": "dtype"}


def operation_name(layer: Config) -> str:
    config = layer["config"]
    if layer["class_name"] not in TENSORFLOW_LAYERS:
        return layer["class_name"]
    # TensorFlow 1's `image.resize` places its pixels otherwise than today's, and so must not pass for it.
    function = config.get("function", "").replace("v1.image.resize", "old_resize").replace("old_resize_", "resize_")
    return config["node_def"]["op"] if "node_def" in config else function


def tensorflow_call(call: KerasLayer, keywords: Config) -> KerasLayer:
    """With its operands and settings where Keras 3 has them."""
    if "node_def" not in call.config:
        if unknown := keywords.keys() - {*_OPERANDS, *_ARGUMENTS.split()}:
            raise Unsupported(f"it is called with the argument {min(unknown)!r}")
        operands = [*call.operands, *(keywords[name] for name in _OPERANDS if name in keywords)]
        return replace(call, config=keywords, operands=operands)
    node, operands = call.config["node_def"], list(call.operands)
    for index, constant in sorted((int(key), plain(value)) for key, value in call.config["constants"].items()):
        operands.insert(index, constant)
    config = {_ATTRIBUTES.get(name, name): _attribute(value) for name, value in node.get("attr", {}).items()}
    if setting := _LAST_INPUTS.get(plain_name(node["op"])):
        config[setting] = operands.pop()
    return replace(call, config=config, operands=operands)


def _attribute(saved: Config) -> Any:
    ((kind, value),) = saved.items()
    return list(map(int, value.get("i", []))) or None if kind == "list" else value


def _setting(call: KerasLayer, *names: str) -> Any:
    value = next((call.config[name] for name in names if name in call.config), None)
    if any(isinstance(each, str) for each in np.ravel(np.array(value, object))):
        raise Unsupported(f"its {names[0]} must be a constant")
    return value


def _arithmetic(symbol: str, builder: Builder, call: KerasLayer) -> str:
    return builder.arithmetic(symbol, *call.operands)


def _bias_add(builder: Builder, call: KerasLayer) -> str:
    x, bias = call.operands
    if call.config.get("data_format") in ("NCHW", "NCW", "TkNIVw=="):  # A graph's node has its text in Base64.
        bias = np.reshape(bias, (-1, *[1] * (len(builder.shape(x)) - 1)))
    return builder.arithmetic("+", x, bias)


def _activation(name: str, builder: Builder, call: KerasLayer) -> str:
    if call.config.get("beta", 1) != 1:
        raise Unsupported("its beta is not one")
    return activated(builder, call, call.x, name, call.config)


def _clip(builder: Builder, call: KerasLayer) -> str:
    x, *bounds = call.operands
    return builder.clamp(x, *bounds or (call.config["x_min"], call.config["x_max"]))


def _axes(builder: Builder, call: KerasLayer, default: int = 0) -> list[int]:
    """For a reduction, an axis of None means all of them, the batch axis included."""
    dims = _setting(call, "axis")
    return [builder.axis(call.x, dim) for dim in np.ravel(default if dims is None else dims).tolist()]


def _reduce(kind: Pool, is_sum: bool, builder: Builder, call: KerasLayer) -> str:
    if call.config.get("initial") is not None:
        raise Unsupported("it has an initial value")
    return builder.reduce(kind, call.x, _axes(builder, call), call.config.get("keepdims", False), is_sum)


def _reshape(builder: Builder, call: KerasLayer) -> str:
    batch, *shape = _setting(call, "shape", "newshape")
    if batch not in (-1, None):
        raise Unsupported("it fixes the size of the batch")
    return reshaped(builder, call.x, shape)


def _squeeze(builder: Builder, call: KerasLayer) -> str:
    shape = builder.shape(call.x)
    axes = np.flatnonzero(np.equal(shape, 1)) if call.config.get("axis") is None else _axes(builder, call)
    return builder.reshape(call.x, np.delete(shape, axes).tolist())


def _expand_dims(builder: Builder, call: KerasLayer) -> str:
    batch, *shape = np.expand_dims(np.empty((0, *builder.shape(call.x))), _setting(call, "axis")).shape
    if batch:
        raise Unsupported("it works along the batch axis")
    return builder.reshape(call.x, shape)


def _transpose(builder: Builder, call: KerasLayer) -> str:
    order = _setting(call, "perm", "axes") or range(len(builder.shape(call.x)), -1, -1)
    return builder.transpose(call.x, [builder.axis(call.x, dim) for dim in order[1:]])


def _pad(builder: Builder, call: KerasLayer) -> str:
    before, after = np.transpose(_setting(call, "paddings", "pad_width")).tolist()
    is_zeros = call.config.get("mode", "constant").lower() == "constant" and not call.config.get("constant_values")
    if before[0] or after[0] or not is_zeros:
        raise Unsupported("only padding with zeros is converted")
    return builder.pad(call.x, before[1:], after[1:])


def _split(builder: Builder, call: KerasLayer) -> list[str]:
    (axis,), parts = _axes(builder, call), _setting(call, "num_or_size_splits", "indices_or_sections")
    length = builder.shape(call.x)[axis]
    if np.ndim(parts) == 0:
        cuts = list(range(0, length, length // parts))[1:]
    elif "num_or_size_splits" in call.config:
        cuts = np.cumsum([length - sum(parts) - 1 if size == -1 else size for size in parts[:-1]]).tolist()
    else:
        cuts = parts
    return [builder.slice(call.x, axis, slice(*ends)) for ends in zip([0, *cuts], [*cuts, None], strict=True)]


def _index(saved: Any) -> Any:
    if not isinstance(saved, dict):
        return saved
    fields = saved.get("config", saved)
    return ... if saved.get("class_name") == "__ellipsis__" else slice(fields["start"], fields["stop"], fields["step"])


def _get_item(builder: Builder, call: KerasLayer) -> str:
    x, key = call.operands[0], call.config.get("slice_spec", call.operands[-1])
    indices = list(map(_index, key if isinstance(key, list) else [key]))
    if not all(each is None or each is ... or isinstance(each, int | slice) for each in indices):
        raise Unsupported("only fixed indices and slices are converted")
    if ... in indices:
        place, given = indices.index(...), sum(each is not None for each in indices) - 1
        indices[place : place + 1] = [slice(None)] * (len(builder.shape(x)) + 1 - given)
    if indices[0] != slice(None):
        raise Unsupported("it works along the batch axis")
    shape = np.empty((0, *builder.shape(x)))[tuple(indices)].shape[1:]
    for axis, index in enumerate(each for each in indices[1:] if each is not None):
        x = builder.slice(x, axis, index if isinstance(index, slice) else slice(index, index + 1 or None))
    return builder.reshape(x, shape)


def _resize(builder: Builder, call: KerasLayer) -> str:
    config = call.config | {"interpolation": call.config.get("method") or call.config.get("interpolation", "bilinear")}
    return resized(builder, replace(call, config=config), _setting(call, "size"))


def _resize_as_tensorflow_1(method: str, builder: Builder, call: KerasLayer) -> str:
    corners, centres = call.config.get("align_corners"), call.config.get("half_pixel_centers")
    coordinates = "align_corners" if corners else None if centres else "asymmetric"
    return resized(builder, replace(call, config={"interpolation": method}), _setting(call, "size"), coordinates)


def _cast(_: Builder, call: KerasLayer) -> str:
    if "float" not in str(call.config.get("dtype")).lower():
        raise Unsupported("it rounds to integers")
    return call.x


def _softmax(builder: Builder, call: KerasLayer) -> str:
    return builder.add(Head("softmax", _axes(builder, call, -1)[0]), call.x)


_BY_NAMES: dict[str, Handler] = {
    **{name: partial(_activation, name) for name in (*names_in("keras"), "relu", "relu6")},
    "add addv2": partial(_arithmetic, "+"),
    "biasadd": _bias_add,
    "subtract sub": partial(_arithmetic, "-"),
    "multiply mul": partial(_arithmetic, "*"),
    "divide truedivide truediv realdiv": partial(_arithmetic, "/"),
    "negative neg": lambda builder, call: builder.affine(call.x, -1),
    "power pow": lambda builder, call: builder.power(*call.operands),
    "maximum": lambda builder, call: builder.extreme("max", *call.operands),
    "minimum": lambda builder, call: builder.extreme("min", *call.operands),
    "clip clipbyvalue": _clip,
    "mean average reducemean": partial(_reduce, AvgPool, False),
    "sum reducesum": partial(_reduce, AvgPool, True),
    "max amax reducemax": partial(_reduce, MaxPool, False),
    "concatenate concat concatv2": LAYERS["Concatenate"],
    "reshape": _reshape,
    "squeeze": _squeeze,
    "expanddims": _expand_dims,
    "transpose": _transpose,
    "pad": _pad,
    "split": _split,
    "getitem": _get_item,
    "resize": _resize,
    "resizebilinear": partial(_resize_as_tensorflow_1, "bilinear"),
    "resizenearestneighbor": partial(_resize_as_tensorflow_1, "nearest"),
    "cast": _cast,
    "identity stopgradient converttotensor": lambda _, call: call.x,
    "softmax logsoftmax": _softmax,
}
OPERATIONS = {name: handler for names, handler in _BY_NAMES.items() for name in names.split()}
