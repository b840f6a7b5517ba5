"""`export`, `finetune` and `hardware map`, given a model for event cameras."""

import json
from pathlib import Path

import numpy as np
import pytest
from event_helpers import random_events, untrained
from firmware import build_natively
from typer.testing import CliRunner

import spikewright as sw
from spikewright.cli.main import app


@pytest.fixture(autouse=True)
def _folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    untrained("default")[1].save("mine")
    np.save("wide.npy", random_events(50, width=40))


def run(command):
    return json.loads(CliRunner().invoke(app, [*command.split(), "--json"], catch_exceptions=False).stdout)


def write_clips(folder, label, width):
    Path(folder, label).mkdir(parents=True)
    for seed in range(20):
        events = random_events(80, seed, width=width)
        events["t"] //= 20
        np.save(f"{folder}/{label}/{seed:02}.npy", events)


def test_export_takes_its_vectors_from_a_recording_and_keeps_within_the_ram():
    write_clips("clips", "a", 13)
    with pytest.warns(sw.SpikewrightWarning, match="fewer events than in Python"):
        figures = run("export mine --to c -o firmware --name eye --data clips --ram 6.5")
    assert 6400 < figures["ram_bytes"] + figures["stack_bytes"] <= 6500
    assert not figures["always_exact"]
    assert "EYE_TEST_EVENTS 80\n" in Path("firmware/eye_vectors.h").read_text()
    assert build_natively(Path("firmware"), ["-O0"])() == "8 test vectors, 0 wrong outputs\n"
    assert run("export mine --to c -o firmware --name eye")["always_exact"]


def test_export_says_that_the_c_does_not_search_a_large_view():
    untrained("scenes")[1].save("finder")
    with pytest.warns(sw.SpikewrightWarning, match="--region of about 13x10"):
        run("export finder --to c -o firmware --sensor 64x48")
    assert (
        run("export finder --to c -o firmware --sensor 64x48 --region 9,9,13,10 --window 6")["most_nodes"] == 3 * 1024
    )


def test_finetune_learns_a_folder_and_leaves_its_test_recordings_unseen():
    write_clips("clips", "b", 5)
    write_clips("clips", "C", 13)
    figures = run("finetune mine clips -o tuned --epochs 12")
    assert figures["accuracy_before"] < 0.7 < 0.9 < figures["accuracy"]
    assert not Path("tuned.checkpoint").exists()
    assert (figures["recordings"], run("events evaluate clips --model tuned")["recordings"]) == (32, 8)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("hardware map mine", "(?s)no fixed place.*events evaluate FOLDER --model mine.*export mine --to c"),
        ("export mine --to nir -o out", "nir cannot hold: use --to c"),
        ("export mine --to c -o out --ram 1", "1,000 bytes of RAM are too few"),
        ("export mine --to c -o out --ram nan", "--ram must be"),
        ("export mine --to c -o out --window 2000000", "give a shorter one with --window"),
        ("export mine --to c -o out --data wide.npy", "wide.npy: the event at time"),
        ("export heartbeat-fast --to c -o out --ram 64", "only a model for event cameras takes --ram"),
        ("finetune mine wide.npy -o out", "a folder of class folders"),
        ("finetune mine unknown -o out", "no class 'lorry'"),
        ("finetune mine wide -o out", "past the model's 13x10"),
        ("finetune mine wide -o out --prices integer", "--prices does not apply"),
    ],
)
def test_what_cannot_be_done_is_named_and_nothing_is_written(command, message):
    write_clips("unknown", "lorry", 13)
    write_clips("wide", "a", 40)
    with pytest.raises(sw.SpikewrightError, match=message):
        run(command)
    assert not list(Path().glob("out*"))
