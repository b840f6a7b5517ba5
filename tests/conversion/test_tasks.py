import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import convert_roughly, normal, outputs, spikewright
from torch import nn

import spikewright as sw


def mlp(inputs, count, *head):
    return nn.Sequential(nn.Linear(inputs, 40), nn.ReLU(), nn.Linear(40, 30), nn.ReLU(), nn.Linear(30, count), *head)


def scaled(model, gains, shifts=0.0):
    model[4].weight.data *= torch.tensor(gains)[:, None]
    model[4].bias.data += torch.tensor(shifts)
    return model


@pytest.mark.parametrize(
    ("build", "task"),
    [
        (lambda: mlp(6, 4, nn.Softmax(1)), "classification"),
        (lambda: mlp(6, 1, nn.Sigmoid()), "classification"),
        (lambda: mlp(6, 4, nn.Sigmoid()), "multi-label"),
        (lambda: mlp(6, 6), "regression"),
        (lambda: scaled(mlp(6, 2), [1.0, 1.0], [1013.0, 20]), "regression"),
        (lambda: scaled(mlp(6, 2), [1.0, 100.0]), "regression"),
        (lambda: mlp(6, 3), None),
        (lambda: mlp(6, 1), None),
    ],
)
def test_the_task_is_told_from_the_head_and_the_outputs(build, task, tmp_path):
    sw.convert(build(), normal(300, 6)).save(tmp_path / "model")
    assert sw.load(tmp_path / "model").task == task


def test_a_trained_classifier_without_a_head_is_known_for_one(problem):
    assert sw.convert(problem[0], problem[1][:200]).task == "classification"


@pytest.mark.parametrize("code", [None, "rate"])
def test_a_regression_has_its_own_measure_and_target_and_no_early_exit(code):
    model, x, test = mlp(6, 3), normal(900, 6), normal(500, 6, seed=1)
    snn, expected = sw.convert(model, x, code=code, task="regression"), outputs(model, test)
    truth = expected + 0.01
    figures, logits = sw.evaluate(snn, test, truth).as_dict(), snn.run(test).logits
    error = np.sqrt((((logits - expected) / expected.std(axis=0)) ** 2).mean())
    assert figures["output_error"] == pytest.approx(error, rel=1e-3)
    assert error < (0.06 if code else 0.025)
    assert figures["rmse"] == pytest.approx(np.sqrt(((logits - truth) ** 2).mean()), rel=1e-3)
    assert figures["ann_rmse"] == pytest.approx(0.01, rel=1e-3)
    assert not {"agreement", "accuracy", "confusion"} & (figures.keys() | snn.provenance["conversion"].keys())
    assert np.array_equal(snn.run(test, early_exit=True).logits, logits)


@pytest.mark.parametrize("count", [1, 3])
def test_early_exit_leaves_outputs_that_may_be_values_alone(count):
    snn, x = (
        sw.convert(scaled(mlp(6, count), [1.0] * count, [5.0] + [0] * (count - 1)), normal(600, 6), timesteps=64),
        normal(50, 6),
    )
    assert np.array_equal(snn.run(x, early_exit=True).logits, snn.run(x).logits)


def test_a_multi_label_model_is_scored_label_by_label():
    model, test = scaled(mlp(6, 5, nn.Sigmoid()), [30.0] * 5), normal(400, 6, seed=1)
    snn, truth = sw.convert(model, normal(600, 6)), outputs(model, test) > 0.5
    figures = sw.evaluate(snn, test, truth).as_dict()
    assert figures["ann_label_accuracy"] == 1
    right = ((snn.run(test).logits > 0) == truth).mean()
    assert (figures["label_accuracy"], figures["agreement"]) == pytest.approx((right, right))
    assert right > 0.99
    with pytest.raises(sw.SpikewrightError, match="multi-label model with 5 outputs needs 400 rows"):
        sw.evaluate(snn, test, truth[:, :3])


def test_a_rough_regression_is_not_said_to_agree(tmp_path):
    model, x = scaled(mlp(6, 1), [1.0], [50.0]), normal(300, 6)
    with pytest.warns(sw.SpikewrightWarning, match="off by"):
        sw.convert(model, x, timesteps=1).save(tmp_path / "model")
    np.save(tmp_path / "x.npy", x)
    text = spikewright("evaluate", "model", "x.npy", cwd=tmp_path).stdout
    assert "standard deviation" in text
    assert "agree" not in text


@pytest.fixture(scope="module")
def mnist(data):
    file = np.load(data / "models/mnist_test.npz")
    return (
        data / "models/mnist_mlp.onnx",
        (file["x"].reshape(-1, 784)[:2200] / 255).astype(np.float32),
        file["y"][:2200],
    )


def test_the_default_holds_up_at_three_times_the_calibrated_range(mnist):
    model, x, y = mnist
    result = sw.evaluate(sw.convert(model, x[:200]), 3 * x[200:], y[200:])
    assert result.confusion.accuracy > result.ann_confusion.accuracy - 0.005


@pytest.mark.parametrize("engine", ["cpu", "tensor"])
@pytest.mark.parametrize(
    ("code", "scale", "message"),
    [
        ("rate", 3, "well beyond"),
        ("rate", 1 / 255, "far smaller"),
        (None, 1 / 255, "far smaller"),
        (None, 255, "clipped"),
    ],
)
def test_input_on_another_scale_is_named(mnist, code, scale, message, engine):
    model, x, _ = mnist
    snn = sw.convert(model, x[:200], code=code)
    for count in (1, 40):
        snn.run(x[200 : 200 + count], engine=engine)
        with pytest.warns(sw.SpikewrightWarning, match=f"{count} of {count} samples .*{message}.*0 to 255"):
            snn.run(x[200 : 200 + count] * np.float32(scale), engine=engine)


def test_calibration_on_one_class_holds_up_and_is_named(mnist):
    model, x, y = mnist
    with pytest.warns(sw.SpikewrightWarning, match="only . of its 10 classes"):
        snn = sw.convert(model, x[y.ravel() == 1][:200])
    result = sw.evaluate(snn, x, y)
    assert result.confusion.accuracy > result.ann_confusion.accuracy - 0.005


def test_calibrating_rates_on_any_one_class_is_named(mnist):
    model, x, y = mnist
    for digit in (0, 1, 7):
        with warnings.catch_warnings(action="always", record=True) as caught:
            assert sw.convert(model, x[y.ravel() == digit][:150], timesteps=8).task != "regression"
        assert "of its 10 classes" in str(caught[0].message)


def test_a_classifier_stored_without_its_task_still_gets_its_agreement(mnist):
    model, x, _ = mnist
    assert sw.evaluate(replace(sw.convert(model, x[:200]), task=None), x[200:400]).task == "classification"


def test_sigmoid_heads_that_give_values_are_scored_as_values():
    x = normal(300, 6)
    autoencoder, share = (sw.convert(mlp(6, count, nn.Sigmoid()), x) for count in (6, 1))
    assert autoencoder.task == "regression"
    for snn in (autoencoder, share):
        truth = 1 / (1 + np.exp(-snn.float_network.run(x)))
        assert sw.evaluate(snn, x, truth).scores["rmse"] < 0.01


def test_a_lone_output_without_a_head_gets_the_steps_that_a_value_needs():
    snn = sw.convert(mlp(6, 1), normal(900, 6), code="rate")
    assert sw.evaluate(snn, normal(900, 6, seed=1)).output_error < 0.06


@pytest.mark.parametrize("engine", ["cpu", "tensor"])
@pytest.mark.parametrize(("scale", "message"), [(1 / 4, "much smaller"), (3, "much larger|well beyond|clipped")])
@pytest.mark.parametrize("spread", [0.4, 1])
def test_a_batch_on_another_scale_is_named_however_long_the_tails(spread, scale, message, engine):
    x = np.exp(spread * normal(700, 20))
    snn = convert_roughly(mlp(20, 3), x[:500], timesteps=16)
    snn.run(x[500:], engine=engine)
    with pytest.warns(sw.SpikewrightWarning, match=message):
        snn.run(x[500:] * np.float32(scale), engine=engine)


def test_fine_tuning_keeps_an_output_in_a_far_smaller_unit():
    model, x = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2)), normal(200, 4)
    model[2].weight.data *= model[2].weight.new_tensor([[1e4], [1e-2]])
    tuned = sw.finetune(sw.convert(model, x), x)
    assert sw.evaluate(tuned, x).as_dict()["output_error"] < 0.05


def test_fine_tuning_toward_values_says_what_to_do_instead():
    x = normal(300, 6)
    with pytest.raises(sw.SpikewrightError, match=r"regression model .* leave out y"):
        sw.finetune(sw.convert(mlp(6, 3), x), x, normal(300, 3))
