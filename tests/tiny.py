"""MLPerf Tiny's models with real samples, and what is measured of each. The benchmark shares this."""

import os

import numpy as np
from litert import in_float, run_litert

import spikewright as sw
from spikewright.evaluation.tasks import probabilities

AUTOENCODER, PERSON_DETECTOR, WAKE_WORD = "ad01_int8.tflite", "vww_96_int8.tflite", "str_ww_ref_model.h5"
MODELS = ("kws_ref_model.tflite", "kws_ref_model_float32.tflite", "pretrainedResnet_quant.tflite")
MODELS += (PERSON_DETECTOR, AUTOENCODER, WAKE_WORD)
FOR_FIRMWARE = ("kws_ref_model.tflite", "pretrainedResnet_quant.tflite", PERSON_DETECTOR)
_CALIBRATION = 200


def samples(data, name):
    """Those to calibrate on and the rest: 200, or half of a smaller set. The person detector gets enlarged CIFAR-10."""
    if name.startswith("kws"):
        x = np.load(data / "tiny/keyword_samples.npy")
    elif name == AUTOENCODER:
        x = np.load(data / "tiny/machine_sound_samples.npy")
    elif name == WAKE_WORD:
        x = np.load(data / "tiny/wake_word_samples.npz")["x"]
    else:
        x = np.load(data / "models/cifar10_test_1000.npz")["x"]
        x = x.repeat(3, 1).repeat(3, 2) / np.float32(255) if name == PERSON_DETECTOR else x
    return split(x)


def photographs(path):
    """For the person detector, from an .npz file with 8-bit RGB images as x."""
    from PIL import Image

    return split(np.stack([Image.fromarray(each).resize((96, 96)) for each in np.load(path)["x"]]) / np.float32(255))


def split(x):
    return np.split(x[np.random.default_rng(0).permutation(len(x))], [min(_CALIBRATION, len(x) // 2)])


def references(path, x):
    """The model's outputs in its own framework, and those of its weights with no activation rounded."""
    if path.suffix == ".tflite":
        return run_litert(path.read_bytes(), x), run_litert(in_float(path.read_bytes()), x)
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    class DepthwiseConv2D(keras.layers.DepthwiseConv2D):
        def __init__(self, groups, **settings):  # Keras 2 saved this setting, and Keras 3 rejects it.
            super().__init__(**settings)

    model = keras.saving.load_model(path, {"DepthwiseConv2D": DepthwiseConv2D}, compile=False)
    return [model.predict(x, verbose=0).reshape(len(x), -1)] * 2


def anomaly_scores(x, outputs):
    return ((outputs - x) ** 2).mean(axis=1)


def measure(path, calibration, x):
    snn, (own, unrounded) = sw.convert(path, calibration), references(path, x)
    result, imported = sw.evaluate(snn, x, threads=1), snn.float_network.run(x).reshape(len(x), -1)
    imported = probabilities(imported) if snn.float_network.head else imported
    figures = {
        "code": snn.code,
        "steps": snn.timesteps,
        "energy": result.costs.total.energy_nj / result.costs.ann_energy_nj,
    }
    figures |= {"import_error": np.std(imported - own) / own.std(), "rounding": np.std(unrounded - own) / own.std()}
    if path.name == AUTOENCODER:
        found, expected = anomaly_scores(x, snn.run(x).logits), anomaly_scores(x, imported)
        # MLPerf scores a recording by the mean over its frames.
        return figures | {
            "score_error": abs(found.mean() / expected.mean() - 1),
            "frame_error": abs(found / expected - 1).mean(),
        }
    labels = own.argmax(axis=1)
    return figures | {
        "labels_kept": result.agreement,
        "own_labels_kept": (result.labels == labels).mean(),
        "own_labels_kept_unrounded": (unrounded.argmax(axis=1) == labels).mean(),
    }
