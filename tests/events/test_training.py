from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import spikewright as sw
from spikewright.events.arrays import make_events
from spikewright.events.augment import merged, noise
from spikewright.events.dataset import Dataset, find_dataset
from spikewright.events.evaluation import evaluate_events
from spikewright.events.learn import dataset_of
from spikewright.events.lessons import Lessons
from spikewright.events.object_box import box_amid_noise
from spikewright.events.presets import EventRecipe, design, survey
from spikewright.events.training import _departure, train_and_convert, train_events
from spikewright.training.optimizers import adam_with_centralisation
from spikewright.training.schedules import Milestones
from spikewright.training.trainable_graph import TrainableGraphNetwork


def save_bars(folder, sensor, classes, count):
    """Simulated recordings of a bar whose angle is the class."""
    rng, (y, x) = np.random.default_rng(0), np.indices(sensor[::-1])
    for label in range(classes):
        (folder / str(label)).mkdir()
        for index in range(count):
            angle, (left, top) = np.pi * label / classes, np.multiply(sensor, rng.uniform(0.4, 0.6, 2))
            across = (x - left) * np.sin(angle) - (y - top) * np.cos(angle)
            bar = (np.abs(across) < 1.5) & (np.hypot(x - left, y - top) < sensor[1] / 3)
            np.save(folder / f"{label}/{index}.simulated.npy", sw.events.from_image(0.2 + 0.8 * bar, amplitude=3))


@pytest.mark.parametrize(("preset", "epochs"), [("default", 16), ("paper", 60)])
def test_both_presets_learn_and_their_spikes_keep_it(tmp_path, preset, epochs):
    save_bars(tmp_path, (24, 20), 3, 40)
    dataset = find_dataset(tmp_path)
    model = train_events(dataset, EventRecipe(preset, epochs, keep_every=2, validation=0))
    assert sum(isinstance(layer.operation, sw.network.graph_network.GraphConv) for layer in model.network.layers) >= 5
    assert model.provenance["training"]["simulated"] == 96
    assert evaluate_events(model, dataset.test).confusion.accuracy > 0.85


def test_the_default_preset_learns_order():
    """Each recording has the same two spots. They are too far apart for any edge to join them."""
    rng = np.random.default_rng(0)

    def spots(is_left_first):
        t = np.sort(rng.integers(0, 10_000, 300))
        x = rng.integers(0, 5, 300) + 27 * ((t < 5000) != is_left_first)
        return make_events(t, x, rng.integers(0, 6, 300), np.ones(300)), is_left_first

    pairs = [spots(index % 2) for index in range(84)]
    model = sw.events.train(pairs[:64], epochs=12, validation=0)
    assert evaluate_events(model, dataset_of(pairs[64:]).train).confusion.accuracy == 1


def test_training_goes_on_from_a_model_of_the_same_classes(data):
    recordings = find_dataset(data / "nmnist").test[::3]
    model = train_events(Dataset(recordings, [], True), EventRecipe(epochs=1, validation=0, start_from="nmnist"))
    before = sw.load("nmnist").network
    assert model.network.rule == before.rule
    assert not np.array_equal(model.network.detector.head.bias, before.detector.head.bias)
    assert evaluate_events(model, recordings).confusion.accuracy > 0.85
    for settings, message in (
        ({"start_from": "ncars"}, "in the classes background, cars"),
        ({"start_from": "ncars-paper"}, "paper's preset"),
        ({"start_from": "nmnist", "radius": 2}, "sets radius"),
    ):
        with pytest.raises(sw.SpikewrightError, match=message):
            train_events(Dataset(recordings, [], True), EventRecipe(**settings))


def test_a_plain_classifier_gains_a_detector_and_starts_from_its_own_weights(data, tmp_path):
    def plain(recipe, found):
        rule, architecture = design(recipe, found)
        return replace(rule, age_step=0, noise_filter=None), replace(architecture, object_sizes=None)

    dataset = Dataset(find_dataset(data / "nmnist").test[:20], [], True)
    before = train_and_convert(dataset, EventRecipe(epochs=1, validation=0), None, designer=plain)[1]
    before.save(tmp_path / "plain")
    after = train_events(dataset, EventRecipe(epochs=2, validation=0, seed=1, start_from=str(tmp_path / "plain")))
    assert before.network.detector is None
    assert after.network.detector.head.bias.any()
    assert after.network.rule.age_step
    kernels = (each.network.layers[-1].operation.table.ravel() for each in (before, after))
    assert np.corrcoef(*kernels)[0, 1] > 0.95


def test_a_teacher_sees_the_same_nodes_as_its_pupil(data):
    recordings = find_dataset(data / "ncars").test[::12]
    pupil, teacher = (TrainableGraphNetwork.resuming(sw.load("ncars").network) for _ in range(2))
    lessons = Lessons(pupil.rule, pupil.architecture, survey(recordings), (), len(recordings))
    lesson = lessons(recordings, np.random.default_rng(0))
    assert 1 < len(lesson.plain) < lesson.graphs.count
    with torch.no_grad():
        pupil(lesson.graphs)
        assert _departure(pupil, teacher, lesson.plain) < 1e-3
        assert _departure(pupil, teacher, lesson.plain[::-1]) > 0.1


def test_101_classes_on_a_240_by_180_sensor_train_and_stream(tmp_path):
    save_bars(tmp_path, (240, 180), 101, 1)
    model = train_events(find_dataset(tmp_path), EventRecipe(epochs=2, keep_every=8))
    stream = sw.events.Stream(model, sensor=(model.network.rule.width, model.network.rule.height))
    stream.push(sw.events.read(tmp_path / "100/0.simulated.npy"))
    assert stream.predict().logits.shape == (101,)
    assert np.ptp(stream.predict().logits) > 0


def test_the_papers_optimizer_and_schedule():
    layer = nn.Linear(4, 3)
    optimizer = adam_with_centralisation(layer, l2=0)
    layer(torch.randn(5, 4)).square().sum().backward()
    bias_gradient = layer.bias.grad.clone()
    optimizer.step()
    assert optimizer.state[layer.weight]["exp_avg"].mean(1).abs().max() < 1e-6
    assert torch.equal(layer.bias.grad, bias_gradient)
    rates = [Milestones(1e-3, 10, (0.6, 0.85)).rate([0] * epoch, 0) for epoch in (5, 6, 9)]
    assert rates == pytest.approx([1e-3, 1e-4, 1e-5])


@pytest.mark.parametrize(
    ("name", "folder", "least"), [("nmnist", "nmnist", 0.96), ("ncars", "ncars", 0.92), ("ncars-crops", "ncars", 0.92)]
)
def test_the_shipped_models_on_real_test_recordings(data, name, folder, least):
    assert evaluate_events(sw.load(name), find_dataset(data / folder).test).confusion.accuracy >= least


@pytest.mark.parametrize("hertz", [0, 0.1, 2])
def test_training_finds_the_objects_of_recordings_that_are_not_cropped(hertz):
    rng, recordings = np.random.default_rng(0), []
    for corner in rng.integers(0, 140, (12, 2)):
        box = np.r_[corner, np.add(corner, (40, 30))]
        thing = noise(box, 1.5, 100_000, rng)
        hot_pixel = make_events(np.arange(0, 100_000, 500), *np.full((3, 200), [[230], [5], [1]]))[: 200 * bool(hertz)]
        recordings.append(merged([thing, hot_pixel, noise(np.r_[0, 0, 240, 180], hertz / 10, 100_000, rng)]))
        assert np.abs(box_amid_noise(recordings[-1]) - box).max() <= 5
    found = survey(dataset_of(recordings, [0, 1] * 6).train)
    assert found.is_amid_noise == bool(hertz)
    assert found.object_sizes == pytest.approx((40, 40), abs=8)


def _uncropped(labels):
    """Noise all over, with an object at one place unless the label is "dark"."""
    rng, box = np.random.default_rng(0), np.r_[60, 40, 90, 70]
    things = [noise(box, 2 * (label != "dark"), 50_000, rng) for label in labels]
    recordings = [merged([thing, noise(np.r_[0, 0, 160, 120], 0.05, 50_000, rng)]) for thing in things]
    return dataset_of(recordings, labels).train


def test_a_large_background_class_does_not_hide_that_recordings_are_uncropped():
    found = survey(_uncropped(["thing"] * 2 + ["dark"] * 10), background="dark")
    assert found.is_amid_noise
    assert found.object_sizes == pytest.approx((30, 30), abs=6)


def test_the_noise_of_uncropped_recordings_is_also_shown_without_their_objects():
    recordings = _uncropped(["a", "b"] * 16)
    found = survey(recordings)
    lessons, rng = Lessons(*design(EventRecipe(), found), found, (), len(recordings)), np.random.default_rng(0)
    clips = [lessons._of_no_class(lessons._read(each), rng) for each in recordings]
    assert np.mean([np.ptp(clip.events["x"]) > 150 for clip in clips]) > 0.75
    assert sum(not ((abs(c.events["x"] - 75) < 10) & (abs(c.events["y"] - 55) < 10)).any() for c in clips) >= 8


def test_real_crops_are_not_taken_for_objects_amid_noise(data):
    assert not survey(find_dataset(data / "ncars").test).is_amid_noise
