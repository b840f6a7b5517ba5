import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import made_up_ecg as made
import numpy as np
import pytest
import sleepecg
import wfdb
from helpers import spikewright

import spikewright as sw
from spikewright.cli.ecg_classify import _label_leads
from spikewright.ecg.formats.recordings import Recording


@pytest.fixture(scope="module")
def ecg():
    return sleepecg.get_toy_ecg()[0][: 60 * 360].copy()


def test_the_summary_table_and_annotations_agree(ecg, tmp_path):
    np.save(tmp_path / "my ecg.npy", np.r_[ecg[:7200], np.full(1080, np.nan), ecg[7200:14_400]])
    done = spikewright("ecg", "classify", "my ecg.npy", "--fs", 360, "--out", "results", "--json", cwd=tmp_path)
    summary = json.loads(done.stdout)
    shutil.copy(tmp_path / "results/my ecg.spk", tmp_path / "plain.spk")
    marks = wfdb.read_annotations(tmp_path / "plain.spk")
    rows = [line.split(",") for line in (tmp_path / "results/my ecg_beats.csv").read_text().splitlines()[1:]]
    beats = [(sample, symbol) for sample, symbol in zip(marks.sample, marks.symbol, strict=True) if symbol in "NSVFQ"]
    assert beats == [(int(row[0]), row[2]) for row in rows]
    assert summary["beats"] == len(rows) == sum(summary["counts"].values())
    assert 95 < summary["heart_rate_bpm"] < 120
    assert (marks.fs, marks.symbol.count("~"), [row[3] for row in rows].count("")) == (360, 2, 2)
    assert summary["unreadable_s"] == pytest.approx(3.5, abs=0.5)


def test_a_folder_keeps_its_annotations_and_a_bad_file_loses_nothing(records, tmp_path):
    folder = shutil.copytree(records, tmp_path / "records")
    (folder / ".DS_Store").touch()
    (folder / "099.hea").write_text("not a header")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    done = spikewright("ecg", "classify", folder, "--out", folder)
    assert (done.returncode, done.stdout.count("not a medical device")) == (1, 2)
    assert "099" in done.stderr
    assert all(file.read_bytes() == content for file, content in before.items())
    assert sorted(file.name for file in folder.glob("*.spk")) == ["100.spk", "101.spk"]


def test_beats_are_printed_while_standard_input_is_still_open(ecg):
    command = [sys.executable, "-m", "spikewright", "ecg", "classify", "-", "--fs", "360", "--json"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        print(*ecg[:1500], sep="\n", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["sample"] == pytest.approx(125, abs=5)
        process.stdin.close()
        assert json.loads(process.stdout.readlines()[-1])["beats"] >= 7


@pytest.mark.parametrize(
    ("samples", "code", "message"),
    [([], 1, "holds no samples"), ([np.nan] * 3600, 0, "0.0 to 10.0 s: gap"), ([0.0] * 360, 0, "No beats were found")],
)
def test_recordings_without_beats_get_a_clear_answer(tmp_path, samples, code, message):
    np.save(tmp_path / "a.npy", samples)
    done = spikewright("ecg", "classify", tmp_path / "a.npy", "--fs", 360, "--out", tmp_path)
    assert done.returncode == code
    assert message in done.stdout + done.stderr


def test_inter_patient_training_leaves_out_ds2_and_scoring_leaves_out_the_rest(records, tmp_path):
    arguments = [records, "--model", tmp_path / "model", "--json"]
    assert spikewright("ecg", "train", *arguments, "--protocol", "inter-patient", "--epochs", 60).returncode == 0
    scores = json.loads(spikewright("ecg", "evaluate", *arguments).stdout)
    assert (list(scores["records"]), scores["beats"]) == (["100"], 400)
    assert scores["accuracy"] > 0.9


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (None, 1)])
def test_what_was_labelled_is_kept_when_standard_input_is_stopped(ecg, tmp_path, stop, code):
    command = [sys.executable, "-m", "spikewright", "ecg", "classify", "-", "--fs", "360", "--json", "--out", "out"]
    command += ["--report", "page.html"] * (stop == signal.SIGINT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes
    ) as process:
        print(*ecg[:1000], "0.1\a?", *ecg[1001:3600], sep="\n", file=process.stdin, flush=True)
        while (last := json.loads(process.stdout.readline())).get("sample", 0) < 2500:
            pass
        if stop:
            process.send_signal(stop)
        else:  # The next program of a pipeline has ended.
            process.stdout.close()
            with suppress(BrokenPipeError):  # It may have noticed already.
                os.write(process.stdin.fileno(), "\n".join(map(str, ecg[3600:5000])).encode())
        assert process.wait(120) == code
        assert "Traceback" not in process.stderr.read()
    assert f"\n{last['sample']}," in (tmp_path / "out/stdin_beats.csv").read_text()
    assert wfdb.read_annotations(tmp_path / "out/stdin.spk").symbol.count("~") == 2
    assert (tmp_path / "page.html").exists() == (stop == signal.SIGINT)


def test_no_input_and_no_file_of_another_kind_is_replaced(ecg, tmp_path):
    for name in ("p.csv", "p_beats.csv", "mitbih_train.csv"):
        np.savetxt(tmp_path / name, ecg[:3600])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for arguments, message in (
        (["classify", "p.csv", "p_beats.csv", "--fs", 360, "--out", "."], "p_beats.csv is an input"),
        (["classify", "p.csv", "--fs", 360, "--out", "."], "not a table of labelled beats"),
        (["train", ".", "-o", "mitbih_train.csv"], "not a Spikewright model"),
    ):
        done = spikewright("ecg", *arguments, cwd=tmp_path)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_the_chosen_signal_is_named_and_a_folder_can_be_done_again(ecg, tmp_path):
    np.savetxt(tmp_path / "a.csv", np.c_[np.sin(np.arange(3600) / 99), ecg[:3600]], header="A1 A2", comments="")
    arguments = ["ecg", "classify", tmp_path, "--fs", 360, "--out", tmp_path]
    assert "Of 2 signals (A1, A2), this one was taken as it looks like an ECG." in spikewright(*arguments).stdout
    summary = json.loads(spikewright(*arguments, "--json").stdout)
    assert (summary["lead"], summary["signals"], summary["lead_reason"]) == ("A2", ["A1", "A2"], "it looks like an ECG")


def test_an_episode_is_printed_while_it_lasts():
    command = [sys.executable, "-m", "spikewright", "ecg", "classify", "-", "--fs", "250"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        print(*np.r_[made.steady(72, 20), made.hiss(4.5)].round(3), sep="\n", file=process.stdin, flush=True)
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        assert "Asystole begins" in next(line for line in process.stdout if not line.endswith("N\n"))
        watchdog.cancel()
        process.stdin.close()
        assert "Asystole ended" in process.stdout.read()


def test_summary_and_report_lead_with_the_episodes_of_the_lead_that_reads_best(tmp_path):
    good = np.r_[made.steady(72, 40), made.steady(180, 20, "V"), made.steady(72, 20)]
    bad = np.where(np.arange(len(good)) < 65 * made.FS, good, 0)
    wfdb.wrsamp("a", made.FS, ["mV"] * 2, ["ECG1", "ECG2"], np.c_[bad, good], fmt=["16"] * 2, write_dir=str(tmp_path))
    options = "--report", "a.html", "--rhythm-model", "heart-rhythm", "--af-model", "heart-af"
    text = spikewright("ecg", "classify", "a.hea", *options, cwd=tmp_path).stdout
    assert "lead ECG2" in text
    assert text.index("Ventricular tachycardia") < text.index("Beats") < text.index("SDNN")
    page = (tmp_path / "a.html").read_text()
    assert page.index("Ventricular tachycardia at 0:00:40") < page.index("Trends")
    named = json.loads(spikewright("ecg", "classify", "a.hea", "--lead", 0, "--json", cwd=tmp_path).stdout)
    assert [episode["kind"] for episode in named["episodes"]] == ["vt", "asystole-or-lead-off"]


def test_the_report_shows_the_lead_that_was_taken_among_leads_of_one_name(monkeypatch):
    first, drawn = np.r_[made.steady(72, 30), np.zeros(10 * made.FS)], []
    monkeypatch.setattr("spikewright.report.ecg.ecg_page", lambda signal, *_: drawn.append(np.array(signal)))
    leads = [Recording("a", made.FS, "ECG", iter([signal])) for signal in (first, made.hiss(40, 1))]
    _label_leads(leads, {"model": "heartbeat"}, None, wants_page=True)
    assert drawn[0] == pytest.approx(first, abs=1e-6)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(("full", "code"), [("stdout", 1), ("stderr", 0)])
def test_a_full_disk_behind_the_output_loses_no_beats(tmp_path, full, code):
    np.savetxt(tmp_path / "in.txt", np.r_[made.steady(72, 10), np.zeros(10 * made.FS)], "%.3f")
    command = [sys.executable, "-u", "-m", "spikewright", "ecg", "classify", "-", "--fs", "250", "--out", "out"]
    sw.ecg.Monitor(made.FS)  # Compiling now leaves the command nothing to announce.
    with (tmp_path / "in.txt").open() as samples, Path("/dev/full").open("w") as device:
        streams = {"stdout": -1, "stderr": -1, full: device}
        done = subprocess.run(command, stdin=samples, text=True, cwd=tmp_path, check=False, **streams)
    assert done.returncode == code
    assert full == "stderr" or "standard output broke off" in done.stderr
    assert (tmp_path / "out/stdin_beats.csv").read_text().count(",N,") == 12


def test_scoring_knows_the_training_records_of_every_network(records, tmp_path):
    for name, trained in (("heartbeat", ["100"]), ("heart-af", [])):
        replace(sw.load(name), provenance={"training": {"records": trained}}).save(tmp_path / f"my-{name}")
    networks = ["--model", "my-heartbeat", "--af-model", "my-heart-af"]
    scores = json.loads(spikewright("ecg", "evaluate", records, *networks, "--json", cwd=tmp_path).stdout)
    assert (list(scores["records"]), scores["trained_on"]) == (["101"], 1)  # heart-rhythm saw a record 101.


def test_a_pulse_wave_is_said_to_be_no_ecg(tmp_path):
    np.save(tmp_path / "a.npy", made.pulse_wave(60))
    text = spikewright("ecg", "classify", tmp_path / "a.npy", "--fs", made.FS, "--lead", 0).stdout
    assert "does not look like an ECG" in text
    assert "heart rate" not in text


@pytest.mark.parametrize("network", ["rhythm", "af"])
def test_the_other_networks_are_trained_and_used_by_name(records, tmp_path, network):
    options = ["--protocol", "inter-patient", "--network", network, "--epochs", 2]
    assert spikewright("ecg", "train", records, *options, cwd=tmp_path).returncode == 0
    done = spikewright("ecg", "evaluate", records, f"--{network}-model", f"heart-{network}.safetensors", cwd=tmp_path)
    assert "on 1 records, none of which" in done.stdout
    assert "False over 10 s" in done.stdout
