"""Keras itself, on its PyTorch back end, writes the files and says what they compute."""

import os

import numpy as np
import pytest
from helpers import convert_roughly, normal, relative_error

import spikewright as sw
from spikewright.conversion.fold import fold_batch_norm
from spikewright.conversion.lowering import lower
from spikewright.importers.any_model import import_model
from spikewright.importers.keras_configs import plain_name
from spikewright.network.activations import names_in

os.environ["KERAS_BACKEND"] = "torch"
import keras
from keras import layers, ops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def images():
    return keras.Sequential(
        [
            keras.Input((9, 8, 2)),
            layers.RandomFlip(),
            layers.Rescaling(0.5, -1),
            layers.Conv2D(4, 3, strides=2, padding="same", use_bias=False),
            layers.MaxPooling2D(padding="same"),
            layers.BatchNormalization(scale=False),
            layers.ReLU(6),
            layers.ZeroPadding2D(((1, 2), (2, 1))),
            layers.DepthwiseConv2D(2, depth_multiplier=2, activation="relu"),
            layers.BatchNormalization(),
            layers.SeparableConv2D(6, 2, padding="same", activation="relu6"),
            layers.Cropping2D(((0, 1), (0, 0))),
            layers.Conv2D(4, 1, groups=2, activation="relu"),
            layers.AveragePooling2D(2),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(3),
        ]
    )


def signals():
    x = keras.Input((12, 3))
    shared = layers.Conv1D(3, 3, padding="causal", dilation_rate=2, activation="relu")
    scaled = layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 6])(x)
    inner = keras.Sequential(
        [keras.Input((12, 3)), layers.Dense(3), layers.BatchNormalization(), layers.Activation("relu")]
    )
    joined = layers.Concatenate()([layers.Add()([shared(shared(scaled)), scaled]), inner(scaled)])
    pooled = [layers.GlobalAveragePooling1D()(joined), layers.GlobalMaxPooling1D()(layers.ReLU()(joined))]
    return keras.Model(x, layers.Dense(1)(layers.Subtract()(pooled)))


def nested():
    x = keras.Input((2, 6, 6))
    inner = keras.Model(x, layers.Conv2D(3, 3, data_format="channels_first", activation="relu")(x))
    flat = keras.Input((72,))
    y = inner(layers.Permute((3, 1, 2))(layers.Reshape((6, -1, 2))(flat)))
    return keras.Model(flat, layers.Dense(2)(layers.Flatten(data_format="channels_first")(y)))


def with_operators():
    x = keras.Input((5,))
    y = layers.Dense(5, activation="relu")(x / 2.0)
    return keras.Model(x, layers.Dense(2)(layers.Add()([keras.ops.relu(y + x), y])))


@pytest.mark.parametrize(
    ("build", "suffix"),
    [
        *((build, suffix) for build in (images, signals, nested) for suffix in ("keras", "h5")),
        (with_operators, "keras"),
    ],
)
def test_what_keras_saves(build, suffix, tmp_path):
    model, rng = build(), np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(
            rng.uniform(0.5, 2, weight.shape) if "variance" in weight.name else rng.normal(0.1, 0.5, weight.shape)
        )
    model.save(tmp_path / f"model.{suffix}")
    x = normal(6, *model.input_shape[1:])
    network, expected = import_model(tmp_path / f"model.{suffix}", x).network, model.predict(x, verbose=0)
    stages = lower(fold_batch_norm(network), x)
    *_, (_, readout) = stages.activations(x)
    assert relative_error(network.run(x), expected) < 1e-5
    assert relative_error(readout.reshape(6, -1)[:, stages.output_order], expected) < 1e-4


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (
            lambda: layers.Lambda(lambda x: 2 * x, name="double"),
            r"layer 'double' \(Lambda\): code in a model file is never run",
        ),
        (
            lambda: layers.Dense(2, activation="sparsemax", name="smooth"),
            r"layer 'smooth' \(Dense\): its activation is sparsemax",
        ),
        (lambda: layers.LSTM(2, name="memory"), r"layer 'memory' \(LSTM\)"),
        (lambda: layers.LayerNormalization(name="norm"), r"layer 'norm' \(LayerNormalization\)"),
    ],
)
def test_what_cannot_be_converted_is_named(layer, message, suffix, tmp_path):
    keras.Sequential([keras.Input((3, 4)), layer()]).save(tmp_path / f"model.{suffix}")
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.convert(tmp_path / f"model.{suffix}", normal(9, 3, 4))


def test_bad_files_are_named(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2)])
    model.save_weights(tmp_path / "only.weights.h5")
    with pytest.raises(sw.SpikewrightError, match="no architecture"):
        sw.convert(tmp_path / "only.weights.h5", normal(9, 4))
    for name in ("cut.h5", "cut.keras"):
        model.save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
        with pytest.raises(sw.SpikewrightError, match="not a whole Keras model"):
            sw.convert(tmp_path / name, normal(9, 4))
    with pytest.raises(sw.SpikewrightError, match="save the Keras model"):
        sw.convert(model, normal(9, 4))


def save(model, folder, suffix="keras"):
    model.save(folder / f"model.{suffix}")
    return folder / f"model.{suffix}"


@pytest.mark.parametrize(
    "first", [lambda: layers.ZeroPadding2D(3), lambda: layers.Cropping2D(((1, 2), (3, 0))), layers.ReLU]
)
def test_a_large_image_may_be_padded_or_cropped_first(first, tmp_path):
    body = [layers.Conv2D(4, 7, 2, activation="relu"), layers.ZeroPadding2D(1), layers.MaxPooling2D(3, 2)]
    model = keras.Sequential([keras.Input((96, 96, 3)), first(), *body, layers.GlobalAveragePooling2D()])
    x = normal(4, 96, 96, 3)
    snn = convert_roughly(save(model, tmp_path), x, timesteps=64)
    assert relative_error(snn.run(x).logits, model.predict(x, verbose=0)) < 0.02


def functional(wiring, shape=(3, 4)):
    x = keras.Input(shape)
    return keras.Model(x, wiring(x))


def assert_imports(model, path):
    x = normal(5, *model.input_shape[1:])
    assert relative_error(import_model(path, x).network.run(x), model.predict(x, verbose=0)) < 1e-5


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize(
    "wiring",
    [
        lambda x: ops.average(x, axis=1),
        lambda x: ops.sum(ops.relu6(-x), axis=(1, 2), keepdims=True),
        lambda x: ops.reshape(ops.transpose(ops.concatenate([x, 2 - x], 1), (0, 2, 1)), (-1, 24)),
        lambda x: x * np.float32([1, 2, 3, 4]),
        lambda x: layers.Rescaling(np.float32([1, 2, 3, 4]), [4, 3, 2, 1])(x),
        lambda x: ops.clip(ops.maximum(x, 0.3 * x) ** 2, -1, 2) + ops.leaky_relu(x, 0.4) * ops.gelu(x, False),
        lambda x: ops.expand_dims(ops.squeeze(ops.mean(x, 1, keepdims=True), 1), -1),
        lambda x: ops.pad(ops.multiply(*ops.split(x, 2, -1)), [(0, 0), (1, 2), (0, 1)]),
        lambda x: layers.Multiply()([x, layers.Dense(4, "sigmoid")(layers.GlobalAveragePooling1D()(x))]),
        lambda x: layers.ReLU(1.5, 0.2, 0.5)(x),
        lambda x: layers.Dense(2, layers.LeakyReLU(0.1))(x),
        lambda x: layers.Conv1DTranspose(2, 3, 2, "same", output_padding=1)(x),
        lambda x: layers.Resizing(5, 7)(layers.Reshape((3, 2, 2))(x)),
        lambda x: layers.BatchNormalization(trainable=False)(x, training=True),
        lambda x: layers.Dense(2, activation=ops.relu)(layers.Dropout(0.5)(x, training=False)),
    ],
)
def test_operations_and_call_arguments_are_followed(wiring, suffix, tmp_path):
    model = functional(wiring)
    assert_imports(model, save(model, tmp_path, suffix))


def test_indexing_is_followed(tmp_path):
    model = functional(lambda x: x[:, 1:, None, 0] + x[..., ::2, 1:2])
    assert_imports(model, save(model, tmp_path))


@pytest.mark.parametrize(
    "name", [name for name in dir(keras.activations) if plain_name(name) in {*names_in("keras")} - {"threshold"}]
)
def test_each_activation_is_kerass(name, tmp_path):
    model = functional(lambda x: 2 * layers.Activation(name)(3 * x))
    assert_imports(model, save(model, tmp_path))


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_several_inputs_and_outputs(suffix, tmp_path):
    signal, facts, inner = keras.Input((6, 2), name="signal"), keras.Input((3,), name="facts"), keras.Input((15,))
    heads = keras.Model(inner, [layers.Dense(3)(inner), layers.Dense(1)(inner)])
    kind, size = heads(layers.Concatenate()([layers.Flatten()(signal), facts]))
    model = keras.Model({"signal": signal, "facts": facts}, {"kind": layers.Softmax()(kind), "size": size})
    x = {"signal": normal(40, 6, 2), "facts": normal(40, 3)}
    network = convert_roughly(save(model, tmp_path, suffix), x).float_network
    assert (network.nodes[-1].layer.names, network.nodes[-1].layer.heads) == (("kind", "size"), ("softmax", None))
    logits = keras.Model(model.input, [kind, size]).predict(x, verbose=0)
    assert relative_error(network.run(x), np.hstack(logits)) < 1e-5


def relu(x):
    return 2 * ops.relu(x)


def custom_dense(module, **extra):
    def get_config(self):
        return layers.Dense.get_config(self) | extra

    def call(self, x):
        return 2 * layers.Dense.call(self, x)

    return type("Dense", (layers.Dense,), {"__module__": module, "call": call, "get_config": get_config})


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize(
    ("wiring", "message"),
    [
        (lambda x: layers.BatchNormalization(name="it")(x, training=True), "statistics of each batch"),
        (lambda x: keras.Sequential([layers.BatchNormalization(name="it")])(x, training=True), "of each batch"),
        (lambda x: layers.Dropout(0.5, name="it")(x, training=True), "its output is random"),
        (lambda x: layers.Softmax(name="it")(x, mask=np.float32([1, 1, 0, 0])), "the argument 'mask'"),
        (lambda x: layers.Softmax(0, name="it")(x), "batch axis"),
        (lambda x: layers.Add(name="it")([x, x, np.ones((1, 3, 4), np.float32)]), "a constant"),
        (lambda x: layers.Rescaling(9, dtype="int32", name="it")(x), "integers"),
        (lambda x: layers.Dense(2, activation=relu, name="it")(x), "a custom relu"),
        (lambda x: custom_dense("__main__", gain=2)(2, name="it")(x), "custom class"),
    ],
)
def test_what_would_change_a_layers_meaning_is_named(wiring, message, suffix, tmp_path):
    with pytest.raises(sw.SpikewrightError, match=f"layer 'it'.*{message}"):
        sw.convert(save(functional(wiring), tmp_path, suffix), normal(9, 3, 4))


@pytest.mark.parametrize("module", ["__main__", "keras_extras"])
def test_a_custom_class_with_a_built_in_name_is_refused(module, tmp_path):
    with pytest.raises(sw.SpikewrightError, match=r"layer 'it' \(Dense\): it is a custom class"):
        sw.convert(save(functional(custom_dense(module)(2, name="it")), tmp_path), normal(9, 3, 4))
    model = type("Sequential", (keras.Sequential,), {"__module__": module})([keras.Input((4,)), layers.Dense(2)])
    with pytest.raises(sw.SpikewrightError, match="a model defined by code"):
        sw.convert(save(model, tmp_path), normal(9, 4))


def test_a_weighted_average_is_refused(tmp_path):
    model = functional(lambda x: ops.average(x, axis=1, weights=np.float32([1, 2, 3])))
    with pytest.raises(sw.SpikewrightError, match=r"\(Average\).*'weights'"):
        sw.convert(save(model, tmp_path), normal(9, 3, 4))


def test_a_recurrent_layer_is_named_and_not_the_data(tmp_path):
    with pytest.raises(sw.SpikewrightError, match=r"layer 'memory' \(GRU\)"):
        sw.convert(save(functional(layers.GRU(2, name="memory")), tmp_path), normal(9, 12))


@pytest.fixture
def _channels_first():
    keras.config.set_image_data_format("channels_first")
    yield
    keras.config.set_image_data_format("channels_last")


def rescaled(shape, scale):
    return keras.Sequential([keras.Input(shape), layers.Rescaling(scale, 0.5), layers.Conv2D(2, 2)])


@pytest.mark.usefixtures("_channels_first")
def test_a_scale_for_each_channel_under_channels_first(tmp_path):
    for model in (rescaled((3, 4, 5), [1, 2, 3]), rescaled((3, 4, 3), [[[1]], [[2]], [[3]]])):
        assert_imports(model, save(model, tmp_path))
    with pytest.raises(sw.SpikewrightError, match=r"\(Rescaling\).*give the scale three axes"):
        sw.convert(save(rescaled((3, 4, 3), [1, 2, 3]), tmp_path), normal(9, 3, 4, 3))


def test_a_scale_for_each_channel_under_channels_last(tmp_path):
    model = rescaled((3, 4, 3), [1, 2, 3])
    assert_imports(model, save(model, tmp_path))


def test_one_frozen_weight_keeps_its_role(tmp_path):
    norm = layers.BatchNormalization()
    model = functional(norm)
    norm.gamma.trainable = False
    assert_imports(model, save(model, tmp_path, "h5"))
