"""The hardware commands on networks as `convert` gives them by default."""

import json

import models
import numpy as np
import pytest
from helpers import convert_roughly, normal, outputs
from typer.testing import CliRunner

import spikewright as sw
from spikewright.cli import hardware


@pytest.fixture
def printed(tmp_path, monkeypatch):
    """Runs a command in a folder with a classifier, a regression model and samples with its targets."""
    monkeypatch.chdir(tmp_path)
    (model, _), x = models.ends_in_relu(), normal(60, 5)
    for task in ("classification", "regression"):
        convert_roughly(model[:-1], x, task=task, code="radix").save(task)
    np.savez("x.npz", x=x, y=outputs(model[:-1], x)[:, 0])
    np.save("x.npy", x)
    return lambda *words: CliRunner().invoke(hardware.app, words, catch_exceptions=False).stdout


def test_map_names_the_code_that_it_converted_to(printed):
    text = printed("map", "classification", "x.npy")
    assert "steps a sample in the first-spike code" in text
    assert "converted from the radix code" in text
    assert "of its labels stay" in text
    assert "Estimated from one spike a neuron" in printed("map", "classification")
    assert "its worst output moves by" in printed("map", "regression", "x.npy")


def test_bench_gives_no_accuracy_for_a_regression_model(printed):
    options = "--runner", "spiking", "--trials", "1", "--samples", "5", "--power", "none", "--json"
    row = json.loads(printed("bench", "regression", "x.npz", *options).splitlines()[0])
    assert (row["device"], row["agreement"], row["accuracy"]) == ("Spikewright, radix code", None, None)


@pytest.mark.parametrize("samples", [None, 10, 60])
def test_a_max_pool_is_named_as_what_loihi_lacks(samples):
    model, shape = models.flattened_pools()
    snn = convert_roughly(model, normal(60, *shape))
    with pytest.raises(sw.SpikewrightError, match="max pool"):
        sw.hardware.estimate(snn, samples and normal(samples, *shape))
