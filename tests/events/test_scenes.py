import json
import pickle
import re
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from event_helpers import HEIGHT, WIDTH, random_events, recomputed, untrained
from helpers import spikewright

import spikewright as sw
from spikewright.engine.events import boxes, tensor
from spikewright.engine.events.batch import build_graphs
from spikewright.engine.events.halving import fresh_sums, halve
from spikewright.events import Stream, baselines
from spikewright.events.arrays import make_events
from spikewright.events.augment import merged, noise
from spikewright.events.classify import View
from spikewright.events.dataset import find_dataset
from spikewright.events.evaluation import evaluate_events
from spikewright.events.learn import dataset_of
from spikewright.events.presets import EventRecipe, design, survey
from spikewright.network.event_graph import NoiseFilter
from spikewright.report.events import events_page

SENSOR, ANY_SCORE = (70, 45), 1e-9


def crowd(count=3000):
    events = random_events(count, width=SENSOR[0], height=SENSOR[1])
    events["t"] //= 30
    return events


def always_boxing():
    """An untrained model whose votes are for boxes of about a cell."""
    model = untrained("scenes")[1]
    detector = model.network.detector
    head = replace(detector.head, bias=np.array([0, 0, 0, 1, 1, 1, 1, 3.0]), unit=detector.head.unit / 3)
    return replace(model, network=replace(model.network, detector=replace(detector, head=head, largest=40)))


def shown(stream, events):
    stream.reset()
    stream.push(events)
    return stream


def test_the_filter_on_paper():
    rule = replace(untrained("scenes")[1].network.rule, noise_filter=NoiseFilter(refractory=10, support=50))
    rows = [
        (0, 3, 3, 1, False),  # alone
        (1, 4, 4, 1, True),  # beside it
        (10, 4, 4, 1, False),  # too soon after that
        (11, 4, 4, 1, True),
        (12, 5, 4, 0, False),  # beside the other polarity
        (20, 6, 4, 1, False),  # two pixels away
        (61, 3, 5, 1, False),  # too late
    ]
    level = build_graphs([make_events(*np.array(rows)[:, :4].T)], rule, ()).levels[0]
    assert list(zip(level.x, level.y, strict=True)) == [(x, y) for _, x, y, _, passes in rows if passes]


def test_a_hot_pixel_makes_no_node_and_a_window_of_noise_is_not_empty():
    hot = make_events(np.arange(5000), 4, 3, np.arange(5000) % 2)
    for preset, label in (("scenes", None), ("scenes with background", "b")):
        stream = shown(Stream(untrained(preset)[1]), hot)
        assert (stream.predict().label, stream.counts.kept, stream.is_empty) == (label, 0, False)
        assert (stream.predict(4999 + 2000).label, stream.is_empty) == (None, True)


def test_recordings_of_nothing_but_noise_are_scored():
    model, hot = untrained("scenes with background")[1], make_events(np.arange(500), 4, 3, np.ones(500))
    recordings = dataset_of([hot], ["b"]).train
    figures = evaluate_events(model, recordings).as_dict() | baselines.compare(model, recordings)
    assert (figures["kept_events"], figures["accuracy"], figures["ann_accuracy"]) == (0, 1, 1)


@pytest.mark.parametrize("preset", ["scenes", "undirected ages"])
def test_clusters_age_while_no_events_come(preset):
    model, events = untrained(preset)[1], crowd(300)
    events["x"], events["y"] = events["x"] % WIDTH, events["y"] % HEIGHT
    stream, times = shown(Stream(model, window=10**6), events), events["t"][-1] + np.arange(0, 2000, 37)
    found = np.array([stream.predict(int(now)).logits for now in times])
    assert np.array_equal(found, recomputed(model, [events] * len(times), 10**6, times))
    assert len(np.unique(found, axis=0)) > 2


def test_halving_keeps_the_noise_of_a_pixel_and_doubles_an_edge():
    events = noise(np.array([0, 0, 64, 64]), 20, 1000, np.random.default_rng(0))
    events["p"] = np.random.default_rng(1).integers(0, 2, len(events))
    assert len(halve(events, fresh_sums(64, 64), (0, 0, 64, 64), 0)) / 32**2 == pytest.approx(20, rel=0.06)
    square = make_events([5, 1, 7, 8], [12, 13, 12, 13], [22, 22, 23, 23], [1] * 4)
    assert halve(square, fresh_sums(4, 4), (10, 20, 4, 4), 0).tolist() == [(5, 1, 1, 1), (8, 1, 1, 1)]


def test_every_view_of_a_scene_equals_recomputation():
    model, events, area = always_boxing(), crowd(), SENSOR
    stream, now = Stream(model, sensor=SENSOR), int(events["t"][-1])
    for chunk in np.array_split(events, 9):
        stream.push(chunk)
        stream.detect()
    assert len(stream._states) == 3
    for state in stream._states:
        network = replace(model.network, rule=model.rule_for(stream.window, area))
        graphs = build_graphs([events], network.rule, network.pool_sizes, now)
        *_, spikes = tensor.activations(network, graphs)
        head, top = network.detector.head, graphs.levels[-1]
        outputs = spikes.sum(0).numpy() @ head.table[0, 0] * head.unit.astype(float) / model.timesteps + head.bias
        # With boxes too small to agree, each node makes a proposal of its own.
        sides = np.r_[np.ones(3), np.zeros(4), 1]
        tiny = boxes.Head.of(network.detector, model.timesteps)
        tiny = tiny._replace(units=tiny.units * sides, biases=tiny.biases * sides + (1 - sides) / 4)
        rows = boxes.propose(state, tiny, 1.0, ANY_SCORE)
        rows = rows[np.lexsort((rows[:, boxes.LEFT].round(2), rows[:, boxes.TOP].round(2)))]
        weights = np.exp(outputs[:, :3])
        none_odds = np.clip(len(top) / 24, 2, 6)
        scores = weights.max(axis=1) / (none_odds + weights.sum(axis=1)) / (1 + np.exp(-outputs[:, -1]))
        assert rows[:, : boxes.RIGHT] == pytest.approx(np.column_stack([top.x, top.y]) + 0.25)
        assert rows[:, boxes.SCORE] == pytest.approx(scores, rel=1e-12)
        events, area = halve(events, fresh_sums(*area), (0, 0, *area), 0), fresh_sums(*area).shape[::-1]


def test_boxes_depend_neither_on_chunks_nor_on_earlier_questions_nor_on_the_region():
    model, events = always_boxing(), crowd()
    events["t"][::7] -= 40  # a little out of order
    expected = shown(Stream(model, sensor=SENSOR), events).detect(least_score=ANY_SCORE)
    assert len(expected) > 3
    stream = Stream(model, sensor=SENSOR)
    for chunk in np.split(events, np.sort(np.random.default_rng(0).integers(0, len(events), 40))):
        stream.push(chunk)
        stream.detect()
    copy = pickle.loads(pickle.dumps(stream))
    stream.detect(10**9)
    assert copy.detect(least_score=ANY_SCORE) == expected
    events["x"] += 101
    moved = shown(Stream(model, region=(101, 0, *SENSOR)), events).detect(least_score=ANY_SCORE)
    assert [each._replace(box=(each.box[0] - 101, *each.box[1:])) for each in moved] == expected


def test_a_model_without_a_detector_shrinks_a_large_view_and_says_why_it_finds_nothing():
    stream = Stream(untrained("default")[1], sensor=SENSOR)
    assert (stream.is_scene, stream.scale < 1) == (False, True)
    with pytest.raises(sw.SpikewrightError, match="train it again"):
        stream.detect()


def test_the_design_follows_the_data():
    rng = np.random.default_rng(0)
    dense, sparse = (noise(np.array([90, 90, 120, 120]), density, 9999, rng) for density in (8, 0.1))
    rule, architecture = design(EventRecipe(), survey(dataset_of([dense] * 2, ["BACKGROUND_Google", "ant"]).train))
    assert (rule.noise_filter, architecture.background) == (NoiseFilter(100, 0), 0)
    assert architecture.pool_sizes[0] == 2  # by the objects' size, not the area's
    data = survey(dataset_of([sparse] * 2, ["road", "wheel"]).train)
    rule, architecture = design(EventRecipe(noise_filter="background"), data)
    assert (rule.noise_filter.support, architecture.background) == (rule.window // 5, None)
    assert design(EventRecipe(background="road"), data)[1].background == 0
    with pytest.raises(sw.SpikewrightError, match="wheel"):
        design(EventRecipe(background="sky"), data)


def placed(events, left, top, zoom=1):
    steps = np.indices((zoom, zoom)).reshape(2, -1).T
    t, x, y, p = (events[name] for name in "txyp")
    return merged([make_events(t, x * zoom + left + dx, y * zoom + top + dy, p) for dx, dy in steps])


def is_on(box, events):
    low, high = (np.array([each(events[axis]) for axis in "xy"]) for each in (np.min, np.max))
    shared = np.maximum(np.minimum(np.add(box[:2], box[2:]), high) - np.maximum(box[:2], low), 0).prod()
    return shared >= 0.5 * (np.prod(box[2:]) + (high - low).prod() - shared)


@pytest.mark.parametrize(("name", "background"), [("ncars", "background"), ("nmnist", None)])
def test_the_shipped_models_find_their_objects_and_nothing_in_noise(data, name, background):
    recordings = [each for each in find_dataset(data / name).test if each.label != background]
    stream, rng, found = Stream(name, sensor=(640, 480)), np.random.default_rng(0), []
    for index, recording in enumerate(recordings[:: len(recordings) // 18]):
        events = placed(recording.events(), *rng.integers(0, 170, 2), zoom=1 + index % 3)
        boxed = [each.label for each in shown(stream, events).detect() if is_on(each.box, events)]
        found.append(boxed == [recording.label] == [stream.predict().label])
    assert np.mean(found) >= 0.75
    for view in (Stream(name), Stream(name, sensor=(200, 160))):
        for density in (0.1, 0.5, 2):
            shown(view, noise(np.array([0, 0, *view.sensor]), density, view.window - 1, rng))
            assert (view.predict().label, view.detect()) == (background, [])


def test_other_objects_in_a_scene_do_not_lower_the_confidence(data):
    digits = [each.events() for each in find_dataset(data / "nmnist").test[::25]]
    row = merged([placed(events, 10 + 45 * index, 50) for index, events in enumerate(digits)])
    stream = shown(Stream("nmnist", sensor=(200, 160)), row)
    found, prediction = stream.detect(), stream.predict()
    assert len({each.label for each in found}) > 1
    assert (prediction.label, stream.confidence(prediction)) == (found[0].label, pytest.approx(found[0].score))
    assert stream.probabilities(np.array([prediction.logits] * 2))[:, -1] == pytest.approx(1 - found[0].score, abs=1e-6)


def test_a_view_that_is_also_seen_whole_gives_the_more_confident_answer(data):
    stream, whole = (Stream("nmnist", sensor=(60, 60), finds=finds) for finds in (True, False))
    wins = 0
    for recording in find_dataset(data / "nmnist").test[::5]:
        events = placed(recording.events(), 0, 0, zoom=2)
        events = events[(events["x"] < 60) & (events["y"] < 60)]
        answer, boxed = shown(whole, events).predict(), shown(stream, events).detect(least_score=0.1)
        if answer.label and whole.confidence(answer) > max((each.score for each in boxed), default=0):
            wins, prediction = wins + 1, stream.predict()
            assert prediction.label == answer.label
            assert stream.confidence(prediction) == pytest.approx(whole.confidence(answer), abs=1e-3)
    assert wins


def test_the_command_prints_boxes_and_the_report_draws_them(data, tmp_path):
    car = placed(sw.events.read(data / "event-files/ncars_obj_004397_td.dat"), 300, 200)
    np.save(tmp_path / "scene.npy", car)
    done = spikewright("events", "classify", "scene.npy", "--json", "--report", "page.html", cwd=tmp_path)
    answer = json.loads(done.stdout)
    (box,) = answer["boxes"]
    assert (answer["label"], box["label"], is_on(box["box"], car)) == ("cars", "cars", True)
    assert answer["confidence"] == pytest.approx(box["score"], abs=1e-3)
    figures = [
        b64decode(each).decode() for each in re.findall(r'base64,([^"]+)"', (tmp_path / "page.html").read_text())
    ]
    assert sum(f"cars {box['score']:.0%}</text>" in figure for figure in figures) == 1


def test_the_report_names_the_given_sensor_and_leaves_silence_out_of_its_share(tmp_path):
    hot = make_events(np.r_[0:3000:10, 90_000:93_000:10], 4, 3, 1)
    np.save(tmp_path / "hot.npy", hot)
    page = events_page(tmp_path / "hot.npy", untrained("scenes with background")[1], View(sensor=SENSOR))
    assert re.search(r"as b at 100% of \d+ moments with events", page)
    assert "70x45" in page
