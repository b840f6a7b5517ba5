import json
import subprocess
import sys

import numpy as np
import pytest
import typer
from helpers import python, spikewright

import spikewright as sw
from spikewright.cli.main import app


def figures(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def samples(tmp_path, records):
    beats = sw.ecg.load_splits(records).train
    np.savez(tmp_path / "beats.npz", x=beats.x, y=beats.y)
    return tmp_path / "beats.npz"


def imported(*args):
    done = python("-X", "importtime", "-m", "spikewright", *args)
    assert done.returncode == 0, done.stderr
    return {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    modules = imported("--help")
    assert "typer" in modules
    assert not modules & {"numpy", "numba", "torch", "rich"}


def test_running_a_stored_model_never_imports_torch(samples, records):
    for command in (["evaluate", "heartbeat-thesis", samples], ["ecg", "evaluate", records]):
        modules = imported(*command)
        assert "numba" in modules
        assert "torch" not in modules


def test_the_demo(tmp_path):
    result = figures(spikewright("demo", "--json", cwd=tmp_path))
    # The five minutes hold about 500 beats, a fifth of them ventricular.
    assert 450 < result["beats"] == sum(result["counts"].values()) < 550
    assert 60 < result["counts"]["V"] < 140
    assert result["agreement"] > 0.95
    camera = result["event_camera"]
    assert np.equal(camera["digits"], camera["labels"]).sum() >= 7
    assert "Energy a beat (estimated" in spikewright("demo").stdout


def test_convert_then_evaluate(samples, tmp_path):
    path = tmp_path / "new.safetensors"
    converted = figures(spikewright("convert", "heartbeat-thesis", "--calibration", samples, "-o", path, "--json"))
    scored = figures(spikewright("evaluate", path, samples, "--json"))
    assert scored["timesteps"] == converted["timesteps"] == sw.load(path).timesteps
    assert abs(scored["accuracy"] - scored["ann_accuracy"]) < 0.03
    assert {"macro_f1", "synops", "energy_nj", "ann_energy_nj"} <= scored.keys()
    assert "Macro-F1" in spikewright("evaluate", path, samples).stdout


def test_training_survives_a_kill_and_its_model_evaluates(records, tmp_path):
    arguments = ["ecg", "train", str(records), "--epochs", "8", "--json", "-o"]
    with subprocess.Popen(
        [sys.executable, "-m", "spikewright", *arguments, "killed"], cwd=tmp_path, stderr=-1
    ) as process:
        next(line for line in process.stderr if line.startswith(b"Epoch 2"))
        process.kill()
    assert not (tmp_path / "killed").exists()
    resumed = spikewright(*arguments, "killed", cwd=tmp_path)
    assert "Resuming after epoch" in resumed.stderr
    figures(spikewright(*arguments, "unbroken", cwd=tmp_path))
    assert (tmp_path / "killed").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))

    scored = spikewright("ecg", "evaluate", records, "--model", tmp_path / "killed", "--json")
    assert figures(scored)["accuracy"] > 0.97
    assert figures(scored)["classes"]["V"]["recall"] > 0.9
    assert not scored.stderr


def test_scoring_other_beats_than_a_model_was_split_on_says_so(records):
    done = spikewright("ecg", "evaluate", records)
    assert "trained on another set of beats" in done.stderr
    assert "same patients" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate missing beats.npz", "neither a file nor a shipped model"),
        ("evaluate beats.npz beats.npz", "not a Spikewright model"),
        ("evaluate heartbeat-thesis missing.npz", "missing.npz: No such file"),
        ("evaluate heartbeat-thesis heartbeat.safetensors", "no table of numbers"),
        ("evaluate heartbeat-thesis pickled.npy", "not a whole .npy or .npz"),
        ("convert heartbeat-thesis --calibration beats.npz -o beats.npz", "is an input"),
        ("convert heartbeat-thesis --calibration beats.npz -o no/model", "folder no does not exist"),
        ("ecg evaluate missing", "neither a folder nor a data set"),
        ("ecg train .", "exists already"),
    ],
)
def test_bad_input_gets_a_message_and_changes_nothing(samples, tmp_path, arguments, message):
    (tmp_path / "heartbeat.safetensors").write_text("days of training")
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    done = spikewright(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_every_option_and_argument_says_what_it_is():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert [each.name for each in command.params if "." not in (each.help or "").partition("[default")[0]] == []
    assert len(commands) > 20
