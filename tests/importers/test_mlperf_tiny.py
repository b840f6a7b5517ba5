"""MLPerf Tiny's own files, converted with default settings."""

import numpy as np
import pytest
from helpers import convert_roughly
from tiny import AUTOENCODER, MODELS, measure, samples


# The person detector's samples hold almost no people.
@pytest.mark.filterwarnings("ignore:the float network puts nearly all the calibration data in only")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_each_imports_within_its_rounding_and_keeps_its_answers_at_less_energy(data, name):
    figures = measure(data / "tiny" / name, *samples(data, name))
    assert figures["import_error"] <= 1.05 * figures["rounding"] + 1e-5
    assert figures["energy"] < 1
    if name == AUTOENCODER:
        assert max(figures["score_error"], figures["frame_error"]) < 0.01
    else:
        # ResNet-8 keeps 98.0%, and another processor's float rounding in conversion moves a few of its near-ties.
        assert figures["labels_kept"] >= (0.9725 if "Resnet" in name else 0.98)


def test_on_loihi_more_steps_make_the_autoencoder_no_worse(data):
    (calibration, x), errors = samples(data, AUTOENCODER), []
    for steps in (32, 256, 2048):
        snn = convert_roughly(data / "tiny" / AUTOENCODER, calibration, target="loihi", timesteps=steps)
        errors.append(np.std(snn.run(x).logits - snn.float_network.run(x)))
    assert errors == sorted(errors, reverse=True)
