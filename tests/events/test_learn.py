import numpy as np
import pandas as pd
import pytest
import torch
from event_helpers import random_events

import spikewright as sw
from spikewright.events.learn import dataset_of

TONIC_EVENT = np.dtype([("x", np.int16), ("y", np.int16), ("p", bool), ("t", np.int64)])


def bar(label, seed):
    """Simulated events of a bar that lies, or stands if `label` is odd."""
    picture, (top, left) = np.full((20, 20), 0.2), np.random.default_rng(seed).integers((6, 2), (12, 6))
    picture[top : top + 2, left : left + 12] = 1
    return sw.events.from_image(picture.T if label % 2 else picture, amplitude=3)


class TonicStyle:
    """As tonic's classes, it has a length and an index but no iterator, and makes each recording when asked."""

    classes = ("lying", "standing")

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return bar(index, index)[["x", "y", "p", "t"]].astype(TONIC_EVENT), index % 2


def test_a_tonic_style_data_set_is_learned():
    model = sw.events.train(TonicStyle(), class_names=TonicStyle.classes, epochs=20, regions=1, symmetries="mirror")
    stream, labels = sw.events.Stream(model, sensor=(20, 20)), []
    for seed in range(100, 110):
        stream.reset()
        stream.push(bar(seed, seed))
        labels.append(stream.predict().label)
    assert labels == ["lying", "standing"] * 5


def test_a_random_transform_may_move_events_off_the_surveyed_area():
    class Shifting(TonicStyle):
        reads = 0

        def __getitem__(self, index):
            events, label = super().__getitem__(index)
            self.reads += 1
            if self.reads > 2 * len(self):  # after the labels and the survey
                events["x"] += 5 if index % 3 else -5
            return events, label

    for preset in ("default", "paper"):
        assert sw.events.train(Shifting(), epochs=1, preset=preset).network.rule.width <= 20


def test_settings_may_be_paths_and_numpy_scalars(tmp_path):
    given, path = ([bar(seed, seed) for seed in range(4)], list("abab")), tmp_path / "model.safetensors"
    first = sw.events.train(*given, epochs=np.int64(1), regions=1)
    first.save(path)
    sw.events.train(*given, epochs=1, start_from=path).save(path)
    record = sw.load(path).provenance["training"]
    assert (record["start_from"], record.get("regions")) == (str(path), None)
    for settings, message in (({"start_from": first}, "save"), ({"preset": "paper", "background": "a"}, "background")):
        with pytest.raises(sw.SpikewrightError, match=message):
            sw.events.train(*given, **settings)


def test_arrays_paths_and_pairs_give_the_same_model(tmp_path):
    arrays, labels = [bar(seed, seed) for seed in range(6)], [10, 2] * 3
    paths = [str(tmp_path / f"{index}.npy") for index in range(6)]
    for path, events in zip(paths, arrays, strict=True):
        np.save(path, events)
    before = [events.copy() for events in arrays]
    models = [
        sw.events.train(*given, epochs=1)
        for given in ((arrays, np.array(labels)), (paths, torch.tensor(labels)), (zip(arrays, labels, strict=True),))
    ]
    for model in models:
        assert model.class_names == ("2", "10")
        assert np.array_equal(model.network.readout.table, models[0].network.readout.table)
    assert all(map(np.array_equal, arrays, before))


def test_rows_of_four_and_data_frames_are_read_as_files_are():
    events = random_events(50)
    rows = np.column_stack([events["x"], events["y"], events["t"], 2 * events["p"] - 1])
    for recording in dataset_of([rows, pd.DataFrame(events), torch.tensor(rows)], [0.0, 1.0, 1.0]).train:
        assert np.array_equal(recording.events(), events)


def test_class_names_may_be_a_dict_as_in_tonics_cifar10_dvs():
    assert dataset_of([random_events(9)] * 2, [1, 0], {"ship": 1, "truck": 0}).class_names == ("truck", "ship")


def test_a_checkpoint_resumes_on_the_same_arrays_only(tmp_path, capsys):
    arrays, options = [bar(seed, seed) for seed in range(4)], {"epochs": 1, "checkpoint": tmp_path / "state"}
    for _ in range(2):
        sw.events.train([each.copy() for each in arrays], list("abab"), **options)
    assert "Resuming after epoch 1" in capsys.readouterr().err
    arrays[2]["p"][0] ^= 1
    with pytest.raises(sw.SpikewrightError, match="other data"):
        sw.events.train(arrays, list("abab"), **options)


GOOD = random_events(30)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (([GOOD, GOOD], [0]), "2 recordings and 1 labels"),
        (([GOOD, GOOD],), "recording 0: it has no label"),
        ((GOOD, [0] * 30), "not one ndarray"),
        (([GOOD, GOOD], "ab"), "labels must be a list"),
        (([GOOD, GOOD], np.eye(2)), "recording 0: its label must be one name or whole number"),
        (([GOOD, GOOD], [0, np.nan]), "recording 1: its label"),
        (([GOOD, GOOD[:0]], [0, 1]), "recording 1: it holds no events"),
        (([GOOD, random_events(300)[::-1]], [0, 1]), "recording 1: event .* out of order"),
        (([(np.zeros((5, 2, 8, 8)), 0)],), "ToFrame"),
        (([GOOD, "missing.dat"], [0, 1]), "missing.dat: No such file"),
        (([GOOD, GOOD], [3, 3]), "at least two classes"),
        (([], []), "at least two classes"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.events.train(*given)
