"""Work that was stopped never goes on with other samples under the same labels."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import convert_roughly, normal
from torch import nn

import spikewright as sw
from spikewright.ecg.training.thesis import Recipe, train_float
from spikewright.events.dataset import find_dataset
from spikewright.files.digest import content_digest
from spikewright.studies.histogram import histogram_cnn
from spikewright.studies.runs import Study

OTHER = "other data or settings"


def test_heartbeat_training_notices_changed_signals(records, tmp_path):
    splits, recipe = sw.ecg.load_splits(records), Recipe("mlp", most_epochs=1)
    for _ in range(2):
        train_float(splits, recipe, tmp_path / "state")
    with pytest.raises(sw.SpikewrightError, match=OTHER):
        train_float(replace(splits, train=replace(splits.train, x=-splits.train.x)), recipe, tmp_path / "state")


def test_event_training_notices_a_changed_file_of_the_same_size(tmp_path):
    events = sw.events.from_image(0.7 * np.eye(12) + 0.3)
    for name in (f"{part}/{label}/{number}.npy" for part in ("train", "test") for label in "ab" for number in (1, 2)):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "set" / name, events)
    histogram_cnn(find_dataset(tmp_path / "set"), 1, tmp_path / "state")
    moved = (tmp_path / "set").rename(tmp_path / "moved")
    histogram_cnn(find_dataset(moved), 1, tmp_path / "state")
    events["p"] = 1 - events["p"]
    np.save(moved / "train/a/1.npy", events)
    with pytest.raises(sw.SpikewrightError, match=OTHER):
        histogram_cnn(find_dataset(moved), 1, tmp_path / "state")


def test_fine_tuning_notices_another_conversion_of_the_same_network(tmp_path):
    model, x = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2)), normal(64, 3)
    first, second = (convert_roughly(model, x, timesteps=8, neuron="binary", percentile=each) for each in (90, 100))
    for _ in range(2):
        sw.finetune(first, x, epochs=1, checkpoint=tmp_path / "state")
    for snn, samples in ((second, x), (first, x[::-1])):
        with pytest.raises(sw.SpikewrightError, match=OTHER):
            sw.finetune(snn, samples, epochs=1, checkpoint=tmp_path / "state")


def test_a_study_takes_over_the_releases_folder_and_then_notices_changed_signals(tmp_path):
    (tmp_path / "runs").mkdir()
    released = {"study": "heartbeat", "quick": True, "data": "labels"}
    for name in ("runs/study.json", "results.json"):
        (tmp_path / name).write_text(json.dumps(released, indent=1))
    Study(tmp_path, released | {"content": "signals"})
    with pytest.raises(sw.SpikewrightError, match=OTHER):
        Study(tmp_path, released | {"content": "other signals"})
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(sw.SpikewrightError, match="not a Spikewright report"):
        Study(tmp_path, released | {"content": "signals"})


def test_the_digest_goes_by_values_and_not_by_their_place_in_memory():
    padded = np.dtype([("a", "i1"), ("b", "i4")], align=True)
    clean, dirty = np.zeros(2, padded), np.full(16, 255, np.uint8).view(padded)
    dirty["a"] = dirty["b"] = 0
    x = normal(4, 3)
    assert content_digest([clean, x, x[:0]]) == content_digest([dirty, np.asfortranarray(x), x[:0]])
    assert len({content_digest(each) for each in (x, x.reshape(3, 4), -x, [x, None], [[x], None])}) == 5
