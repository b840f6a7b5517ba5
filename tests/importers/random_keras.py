"""Random Keras files, grown a layer at a time. A layer that Keras itself rejects is left out."""

import os
from contextlib import suppress
from functools import partial

import numpy as np
import torch

os.environ["KERAS_BACKEND"] = "torch"
import keras
from keras import layers, ops

_FORMATS = ["channels_last", "channels_last", "channels_first"]


def _spatial(pick, names, shape):
    return partial(getattr(layers, f"{pick(names)}{len(shape) - 1}D"), data_format=pick(_FORMATS))


def _conv(pick, shape):
    options = {"kernel_size": [pick([1, 2, 3]) for _ in shape[1:]], "padding": pick(["valid", "same", "same"])}
    options |= pick([{}, {"strides": 2}, {"dilation_rate": 2}])
    options |= {"use_bias": pick([True, False]), "activation": pick([None, "relu"])}
    if pick([True, False, False, False]):
        return _spatial(pick, ["DepthwiseConv"], shape)(depth_multiplier=pick([1, 2]), **options)
    return _spatial(pick, ["Conv", "Conv", "SeparableConv"], shape)(pick([1, 2, 3]), **options)


def _pool(pick, shape):
    kind, padding = pick(["MaxPooling", "AveragePooling"]), pick(["valid", "same"])
    # On its PyTorch back end Keras pads an average unevenly with copies of the edge, and on no other.
    size, stride = (3, 1) if (kind, padding) == ("AveragePooling", "same") else (pick([2, 3]), pick([None, 1, 2]))
    return _spatial(pick, [kind], shape)(size, stride, padding)


def _global_pool(pick, shape):
    keep = pick([False, True])
    if pick([True, False, False]):
        return partial(pick([ops.mean, ops.sum, ops.max]), axis=pick(range(-len(shape), 0)), keepdims=keep)
    return _spatial(pick, ["GlobalMaxPooling", "GlobalAveragePooling"], shape)(keepdims=keep)


def _scaling(pick, shape):
    axis, values = pick([1, -1]), [1 + pick(range(8)) / 4 for _ in range(shape[-1])]
    return pick(
        [
            layers.BatchNormalization(axis, center=pick([True, False]), scale=pick([True, False])),
            layers.Rescaling(pick([0.5, values]), pick([-1, values])),
            layers.Normalization(mean=values, variance=values[::-1], invert=pick([False, True])),
            pick([lambda x: x / 2.0, lambda x: 1.0 - x, lambda x: -x, lambda x: x * np.float32(values)]),
        ]
    )


def _rearrangement(pick, shape):
    order = list(range(1, len(shape) + 1))
    order.append(order.pop(pick(order) - 1))
    if len(shape) > 1 and pick([True, False]):
        amounts = [(pick([0, 1]), pick([0, 2])) for _ in shape[1:]]
        kind = getattr(layers, f"{pick(['ZeroPadding', 'Cropping'])}{len(amounts)}D")
        return kind(amounts[0]) if len(amounts) == 1 else kind(amounts, data_format=pick(_FORMATS))
    reshape = layers.Reshape(pick([(2, -1), (-1, shape[-1]), (-1, 2, 1)]))
    return pick([layers.Flatten(pick(_FORMATS)), reshape, layers.Permute(order)])


def _dense(pick, _):
    return layers.Dense(pick([1, 3, 4, 6]), pick([None, "relu"]), use_bias=pick([True, False]))


def _activation(pick, _):
    forms = [layers.ReLU, partial(layers.ReLU, 0.5), partial(layers.Activation, "relu6"), partial(layers.Dropout, 0.5)]
    forms += [lambda: ops.relu, layers.LeakyReLU, partial(layers.PReLU, shared_axes=[1]), partial(layers.ReLU, 2, 0.1)]
    curved = [partial(layers.Activation, name) for name in ("tanh", "swish", "gelu", "selu", "hard_silu", "mish")]
    return pick([*forms * 2, *curved, layers.ELU, lambda: ops.gelu, lambda: lambda x: x * ops.hard_sigmoid(x)])()


def _upsampling(pick, shape):
    form = {"strides": pick([1, 2, 3]), "padding": pick(["valid", "same"]), "data_format": pick(_FORMATS)}
    transposed = getattr(layers, f"Conv{len(shape) - 1}DTranspose")(pick([1, 2]), pick([1, 2, 3, 4]), **form)
    if len(shape) == 2:
        return pick([transposed, layers.UpSampling1D(2)])
    return pick([transposed, layers.UpSampling2D((2, pick([1, 3])), pick(_FORMATS), pick(["nearest", "bilinear"]))])


def _join(pick, shape):
    kinds = [layers.Add, layers.Subtract, layers.Average, layers.Multiply, layers.Maximum]
    return pick([*kinds, partial(layers.Concatenate, pick([1, -1]))])()


_STEPS = [*[_conv] * 3, *[_pool, _activation, _join] * 2, _global_pool, _scaling, _rearrangement, _dense]
_STEPS += [_upsampling, _upsampling]


@torch.no_grad()
def random_keras(pick, x, folder):
    keras.utils.set_random_seed(pick(range(1000)))
    rng, length = np.random.default_rng(pick(range(1000))), pick(range(2, 8))
    symbols, tensors = [keras.Input(x.shape[1:])], [torch.from_numpy(x)]

    def grow(make):
        with suppress(RuntimeError, ValueError, AttributeError, TypeError):
            layer, earlier = make(pick, symbols[-1].shape[1:]), pick(range(len(symbols)))
            symbol, given = ([each[-1], each[earlier]] if make is _join else each[-1] for each in (symbols, tensors))
            symbol = layer(symbol)
            for weight in getattr(layer, "weights", []):
                values = rng.normal(0.1, 0.5, weight.shape)
                weight.assign(0.5 + abs(values) if "variance" in weight.name else values)
            y = layer(given)
            if 2 <= y.ndim <= 4 and 0 < y[0].numel() <= 400 and y.shape[1:] == symbol.shape[1:]:
                symbols.append(symbol)
                tensors.append(y)

    while len(symbols) <= length:
        grow(pick(_STEPS))
    if pick([True, True, False]):
        grow(lambda *_: layers.Flatten())
        grow(_dense)
    head, kind = pick([(None, "linear"), ("softmax", "softmax"), ("softmax", "log_softmax"), ("sigmoid", "sigmoid")])
    model = keras.Model(symbols[0], layers.Activation(kind)(symbols[-1]))
    # The older format cannot hold `keras.ops`.
    path = folder / f"model.{pick(['keras', 'h5']) if len(model.layers) == len(model.operations) else 'keras'}"
    model.save(path)
    return path, tensors[-1].numpy(), head
