"""What commands may replace, and where else they can write."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import normal, python, spikewright
from typer.testing import CliRunner

import spikewright as sw
from spikewright.cli.main import app

MODEL = "heartbeat-fast"
WRITERS = [
    f"convert {MODEL} --calibration x.npz --timesteps 64 --neuron binary",
    f"finetune {MODEL} x.npz --epochs 1",
    f"report {MODEL} x.npz",
    f"export {MODEL} --to nir",
    f"export {MODEL} --to onnx",
    f"export {MODEL} --to tflite --data x.npz",
]
pytestmark = pytest.mark.filterwarnings("ignore::spikewright.SpikewrightWarning")


@pytest.fixture(autouse=True)
def _folder_with_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", x=normal(16, *sw.load(MODEL).input_shape), y=np.arange(16) % 5)


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(command, message):
    before = contents()
    with pytest.raises(sw.SpikewrightError, match=message):
        run(command)
    assert contents() == before


@pytest.mark.parametrize("command", WRITERS)
def test_a_command_replaces_its_own_output_and_nothing_else(command):
    np.savez("other.npz", results=np.arange(3))
    assert_refused(f"{command} -o other.npz", "other.npz exists and is not")
    assert [run(f"{command} -o out").exit_code for _ in range(2)] == [0, 0]
    another = WRITERS[WRITERS.index(command) - 2]
    Path("x.npz").write_text("The refusal comes before the samples are read.")
    assert_refused(f"{another} -o out", "out exists and is not")


def test_a_model_that_is_read_is_not_replaced():
    sw.load(MODEL).save("mine")
    Path("link").symlink_to("mine")
    assert_refused("convert link --calibration x.npz -o mine", "is an input")
    assert_refused("finetune mine x.npz -o link", "is an input")


@pytest.mark.parametrize("name", ["config", "net.h5", "data/x_test.npz", "data/y_test.npz", "data/x_norm.npz"])
def test_what_a_toolbox_config_names_is_not_replaced(name):
    Path("config").write_text("[paths]\ndataset_path = data\nfilename_ann = net\n")
    sw.load(MODEL).save("net.h5")
    Path("data").mkdir()
    for each in ("x_test", "y_test", "x_norm"):
        np.savez(f"data/{each}", np.zeros((5, 2)))
    assert_refused(f"convert config -o {name}", "is an input")


@pytest.mark.parametrize("name", ["snn.c", "snn.h", "snn_vectors.h"])
def test_a_users_c_that_mentions_spikewright_is_not_replaced(name):
    Path(name).write_text("/* My port of the Spikewright export. */\n")
    assert_refused(f"export {MODEL} --to c -o .", f"{name} exists and is not")


def test_a_full_disk_leaves_the_earlier_c_export_whole():
    run("export heartbeat --to c -o old")
    before = contents()
    limited = "from resource import *; setrlimit(RLIMIT_FSIZE, (9000, 9000)); import spikewright.__main__"
    run(f"evaluate {MODEL} x.npz")  # The compile cache must not be what meets the limit.
    for folder in ("old", "new/folder"):
        done = python("-B", "-c", limited, "export", MODEL, "--to", "c", "-o", folder)
        assert (done.returncode, done.stderr) == (1, f"Error: {folder}/snn.c: File too large\n")
        assert contents() == before


def test_a_file_sent_to_standard_output_arrives_alone():
    run(f"export {MODEL} --to onnx -o plain")
    Path("stdout").symlink_to("/dev/stdout")
    command = [sys.executable, "-m", "spikewright", "export", MODEL, "--to", "onnx", "-o", "stdout"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert done.stdout == Path("plain").read_bytes()
    assert b"Wrote stdout" in done.stderr


@pytest.mark.parametrize(
    ("encoding", "name", "shown"),
    [("ascii", "é", r"\xe9"), ("cp1252", "心", r"\u5fc3"), ("utf-8", "\udcff", r"\udcff")],
)
def test_what_the_console_cannot_encode_is_escaped(encoding, name, shown):
    done = spikewright("export", MODEL, "--to", "onnx", "-o", name, PYTHONIOENCODING=encoding)
    assert (done.returncode, done.stdout.split()[:2]) == (0, ["Wrote", f"{shown}."])
