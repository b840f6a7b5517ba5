import json

import numpy as np
import pytest
from event_helpers import random_events
from helpers import python, spikewright
from PIL import Image

from spikewright.events.demo import draw_digit


def lines(done, code=0):
    assert done.returncode == code, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_simulate_train_evaluate_and_classify(tmp_path):
    for digit in "01":
        (tmp_path / "pictures" / digit).mkdir(parents=True)
        for size in range(20, 30):
            Image.fromarray(draw_digit(digit, (size, size))).save(tmp_path / f"pictures/{digit}/{size}.png")
    simulate = ["events", "simulate", "pictures", "-o", "clips", "--sensor", "24x24", "--json"]
    assert [line["simulated"] for line in lines(spikewright(*simulate, cwd=tmp_path))] == [True] * 20
    assert "exists already" in spikewright(*simulate, cwd=tmp_path).stderr

    (trained,) = lines(spikewright("events", "train", "clips", "--epochs", "40", "--json", cwd=tmp_path))
    options = ["--model", trained["path"], "--json"]
    (scored,) = lines(spikewright("events", "evaluate", "clips", "--compare", "--every-event", *options, cwd=tmp_path))
    assert (scored["recordings"], scored["accuracy"]) == (4, 1)
    assert 0 < scored["formula_per_kept_event"] < scored["per_kept_event"]["operations"]
    papers, integer = scored["energies"].values()
    assert papers["energy_nj"] == pytest.approx(scored["per_recording"]["energy_nj"])
    assert 0 < papers["ann_sparse_energy_nj"] < papers["ann_energy_nj"] == pytest.approx(scored["ann_energy_nj"])
    assert 1000 * integer["int8_energy_nj"] == pytest.approx(0.3 * scored["ann_multiplies"])

    clips = ["clips/0/20.simulated.npy", "pictures/0/20.png", "clips/1/20.simulated.npy"]
    done = spikewright("events", "classify", *clips, *options, cwd=tmp_path)
    assert [(line["path"], line["label"]) for line in lines(done, code=1)] == [(clips[0], "0"), (clips[2], "1")]
    assert "20.png: it is an image" in done.stderr
    assert "simulated events" in spikewright("events", "info", clips[0], cwd=tmp_path).stdout


def test_a_long_recording_gets_a_timeline_without_torch(tmp_path):
    events = random_events(6000, width=640, height=480)
    events["t"] = np.r_[np.arange(3000) * 80, 10**12 + np.arange(3000) * 50]
    np.save(tmp_path / "long.npy", events)
    done = python("-X", "importtime", "-m", "spikewright", "events", "classify", tmp_path / "long.npy", "--json")
    timeline = [(round(line["time_s"] % 1e6, 2), line["label"] is not None) for line in lines(done)]
    assert timeline == [(0.1, True), (0.2, True), (0.3, True), (0.4, False), (0, True), (0.1, True), (0.15, True)]
    assert {line["label"] for line in lines(done) if not line["boxes"]} == {"background", None}
    assert " torch\n" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("classify clip.npy --sensor 5x5", "clip.npy: the event at time 0 and (11, 6) is off"),
        ("classify clip.npy --sensor big", "not of the form 640x480"),
        ("classify clip.npy --every 0", "--every must be"),
        ("classify clip.npy --model heartbeat-thesis", "no model for event cameras"),
        ("evaluate .", "no class folders"),
        ("train . --preset paper --noise-filter hot-pixels", "pipeline has no filter"),
        ("simulate clip.npy -o out", "real numbers"),
    ],
)
def test_bad_input_gets_a_message(tmp_path, arguments, message):
    np.save(tmp_path / "clip.npy", random_events(50, seed=3))
    done = spikewright("events", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["clip.npy"]


@pytest.mark.parametrize(
    ("arguments", "kept", "message"),
    [
        ("train clips -o clips/a/0.npy", "clips/a/0.npy", "is not a Spikewright model"),
        ("train clips -o mine", "mine.checkpoint", "is not a training checkpoint"),
        ("classify clips/a/0.npy --report notes.html", "notes.html", "is not a Spikewright report"),
        ("classify clip.html --report clip.html", "clip.html", "is an input of this command"),
    ],
)
def test_no_command_replaces_an_input_or_a_file_of_another_kind(tmp_path, arguments, kept, message):
    for name in ("clips/a/0.npy", "clips/b/0.npy", kept):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with (tmp_path / name).open("wb") as file:
            np.save(file, random_events(50))
    before, done = (tmp_path / kept).read_bytes(), spikewright("events", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, (tmp_path / kept).read_bytes()) == (1, before)
    assert message in done.stderr
