import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import event_files
import numpy as np
import pytest
import torch
from event_helpers import random_events
from helpers import normal, python, spikewright

import spikewright as sw
from spikewright.runtime.parallel import Workers

COMMAND = [sys.executable, "-m", "spikewright"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real scheduler and two worker processes on loopback."""
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started.scheduler_address


@pytest.fixture(scope="module")
def work(tmp_path_factory, records):
    folder = tmp_path_factory.mktemp("work")
    for number in range(140):
        (path := folder / "clips" / ("cars", "background")[number % 2]).mkdir(parents=True, exist_ok=True)
        (path / f"{number}.dat").write_bytes(event_files.dat(random_events(100 + number, width=60, height=50)))
    (folder / "clips/cars/7.dat").write_bytes(b"\0broken")
    np.savez(folder / "beats.npz", x=np.abs(normal(9000, 1, 187)) / 4, y=np.arange(9000) % 5)
    shutil.copytree(records, folder / "records")
    return folder


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("evaluate heartbeat-thesis beats.npz", 0),
        ("events evaluate clips", 1),
        ("events classify clips", 1),
        ("ecg classify records", 0),
        ("ecg evaluate records --protocol inter-patient", 0),
    ],
)
def test_one_thread_two_and_a_cluster_give_the_same(cluster, work, command, code):
    runs = [
        spikewright(*command.split(), "--json", *option, cwd=work)
        for option in (["--threads", 1], ["--threads", 2], ["--cluster", cluster])
    ]
    assert [run.returncode for run in runs] == [code] * 3, runs[-1].stderr
    assert runs[0].stdout == runs[1].stdout == runs[2].stdout != ""
    assert all(("7.dat" in run.stderr) == bool(code) for run in runs)


def test_a_worker_killed_midway_changes_nothing(cluster, tmp_path):
    snn, batches = sw.load("heartbeat-fast"), list(0.2 * normal(12, 50, 1, 100))

    def run(task):
        if task[0] == 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return os.getpid(), snn.run(task[1]).logits

    processes, logits = zip(*Workers(cluster=cluster).results(run, list(enumerate(batches)), ""), strict=True)
    assert (tmp_path / "killed").exists()
    assert os.getpid() not in processes
    assert np.array_equal(logits, [snn.run(batch).logits for batch in batches])


def test_two_torchrun_ranks_train_to_one_processs_accuracy(data, tmp_path):
    train = ["ecg", "train", data / "ecg-files", "--epochs", 25, "--architecture", "mlp", "--json", "-o"]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
    ]
    one, two = (
        spikewright(*train, tmp_path / "one"),
        python(*launch, "-m", "spikewright", *train, tmp_path / "two", GLOO_SOCKET_IFNAME="lo"),
    )
    assert two.returncode == 0, two.stderr
    assert json.loads(two.stdout)["ann_accuracy"] == pytest.approx(json.loads(one.stdout)["ann_accuracy"], abs=0.03)
    assert json.loads(two.stdout)["ann_accuracy"] > 0.65
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]


def test_evaluating_on_the_tensor_engine_counts_the_same(tmp_path):
    x = np.abs(normal(20, 1, 187)) / 4
    for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        for early_exit in (False, True):
            both = (
                sw.evaluate("heartbeat-thesis", x, early_exit=early_exit, device=each).as_dict()
                for each in (None, device)
            )
            assert next(both) == next(both)
    with pytest.raises(sw.SpikewrightError, match="no device cuda:9"):
        sw.finetune(sw.load("heartbeat-thesis"), x, device="cuda:9")


def test_two_first_uses_at_once_leave_a_sound_cache(work, tmp_path):
    command = [*COMMAND, "evaluate", "heartbeat-thesis", "beats.npz", "--json"]
    options = {"cwd": work, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "text": True}
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) for _ in range(2)]
    first, second = (each.communicate() for each in both)
    third = subprocess.run(command, capture_output=True, check=True, **options)
    assert "Compiling" in first[1] + second[1]
    assert (first[0], second[0], third.stderr) == (third.stdout, third.stdout, "")


@pytest.mark.parametrize(
    ("command", "cue"),
    [
        ("evaluate heartbeat-thesis beats.npz", "Compiling"),
        ("ecg train records -o {}/model", "Epoch 1"),
        ("ecg classify - --fs 360", "Compiling"),
    ],
)
def test_ctrl_c_ends_a_command_within_two_seconds(work, tmp_path, command, cue):
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(tmp_path / "cache")} if cue == "Compiling" else {})
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*COMMAND, *command.format(tmp_path).split()],
        cwd=work,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as process:
        next(line for line in process.stderr if cue in line)
        time.sleep(2 * (cue == "Compiling"))
        process.send_signal(signal.SIGINT)
        assert process.wait(2) == 130
        assert "Traceback" not in process.stderr.read()
    assert {path.name for path in Path(tmp_path).iterdir()} <= {"cache", "model.checkpoint"}


def test_ctrl_c_within_a_callback_from_c_ends_quietly():
    code = """import ctypes, signal
from spikewright.cli.interrupt import end_promptly_on_interrupt
end_promptly_on_interrupt()
ctypes.CFUNCTYPE(None)(lambda: signal.default_int_handler(signal.SIGINT, None))()"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_missing_extra_names_its_install_command(tmp_path):
    code = "import sys; sys.modules['nir'] = None; from spikewright.cli.main import main; main()"
    done = python("-c", code, "export", "heartbeat", "--to", "nir", "-o", tmp_path / "a.nir")
    assert (done.returncode, "pip install 'spikewright[nir]'" in done.stderr) == (1, True)
