"""`ecg export`: the monitor as C gives Python's beats, confidences, episodes and spans, bit for bit."""

import json
import re
import subprocess
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import firmware
import made_up_ecg as made
import numpy as np
import pytest
import sleepecg
from helpers import convert_roughly, normal
from monitor_firmware import Exported, age, in_python
from torch import nn
from typer.testing import CliRunner

import spikewright as sw
from spikewright.cli.main import app
from spikewright.ecg.live import columns
from spikewright.ecg.live.frontend import FrontEnd, feature_columns
from spikewright.exporters.c.render import render
from spikewright.exporters.translator.program import table


@pytest.fixture(scope="module")
def ecg():
    """Five minutes of record 208 at 360 Hz, in its converter's units."""
    return np.rint(200 * sleepecg.get_toy_ecg()[0]) + 1024


def eventful(fs):
    """Each rhythm and fault that takes a path of its own."""
    normal = made.steady(70, 16)
    parts = [np.full(30, np.nan), normal, made.fibrillating_atria(25), made.steady(180, 10, "V")]
    parts += [made.fibrillating_ventricles(12), made.hiss(8), normal, np.full(1500, np.nan), made.steady(70, 8, "NV")]
    parts += [np.zeros(1500), np.clip(8 * normal[:1500], -2, 2), made.hiss(5, 2), made.steady(40, 12)]
    signal = np.concatenate(parts)
    return np.rint(1000 * np.interp(np.arange(0, len(signal), made.FS / fs), np.arange(len(signal)), signal))


def export(*arguments):
    return CliRunner().invoke(app, ["ecg", "export", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitor")
    assert "holter.h" in json.loads(export("--fs", 360, "-o", folder, "--name", "holter", "--json").stdout)["files"]
    firmware.run("make", "CFLAGS=-O0", cwd=folder)
    return lambda text, *arguments: subprocess.run(
        [folder / "example", *arguments], input=text.encode(), capture_output=True, check=False
    )


def test_the_example_checks_its_vectors(example):
    done = example("", "--check")
    right, count = map(int, re.match(rb"(\d+) of (\d+) test events are right, and 0 are wrong", done.stdout).groups())
    assert (done.returncode, right) == (0, count)
    assert count > 40


@pytest.mark.parametrize(
    ("start", "form"), [("", "{}\n"), ("\ufeffECG\r\n\r\n", ' "{}"\r\n'), ("\n# lead\n", "{}.0\n")]
)
def test_the_example_prints_the_beats(example, ecg, start, form):
    signal = ecg[:9000].copy()
    signal[4000:4200] = np.nan
    expected = in_python(signal, 360)
    done = example(start + "".join(form.format(f"{each:.0f}") for each in signal).replace("nan.0", ""))
    assert done.stdout.decode() == "".join(f"{beat.sample} {beat.label}\n" for beat in expected.beats) != ""
    assert "unreadable gap from {} to {}\n".format(*expected.unreadable[0]) in done.stderr.decode()


def test_the_example_takes_neither_a_rail_nor_empty_lines_at_the_end_for_a_gap(example, ecg):
    signal = (ecg[:9000] - 1024) * 2**16
    signal[4000:5000] = -(2**31)
    expected = ["unreadable {2} from {0} to {1}".format(*span) for span in in_python(signal, 360).unreadable]
    done = example("".join(f"{each:.0f}\n" for each in signal) + "\n" * 400)
    assert re.findall("unreadable .*", done.stderr.decode()) == expected != []


@pytest.mark.parametrize("line", ["0.25", "2.05", "1,2", "lost", "4294967296", "1" + " " * 300 + "2"])
def test_the_example_names_a_line_that_is_no_sample(example, line):
    done = example(f"1\n{line}\n3\n")
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.startswith(b"line 2 holds")


@pytest.fixture(scope="module")
def odd_rate(tmp_path_factory):
    """Samples are summed in pairs, and the table of filters is the largest."""
    return Exported(tmp_path_factory.mktemp("odd"), 2057.3)


def test_every_kind_of_signal_under_the_sanitisers(odd_rate):
    run, signal = odd_rate.natively(), eventful(odd_rate.fs)
    expected = in_python(signal, odd_rate.fs)
    assert {"af", "vt", "vf", "asystole", "signal-lost", "bradycardia"} <= {each.kind for each in expected.episodes}
    assert run(signal) == expected
    assert run(signal, years=10) == in_python(signal, odd_rate.fs, years=10)  # Both clocks are then past 32 bits.
    full_scale = np.random.default_rng(0).choice([1 - 2.0**31, 2.0**31 - 1], 12_000)
    for hard in (signal[:0], signal[300:301], signal[:3000], 900_000 * signal[:30_000], full_scale):
        assert run(hard) == in_python(hard, odd_rate.fs)


def test_there_is_no_double_and_no_heap(odd_rate):
    text = "".join([*odd_rate.export.sources.values(), odd_rate.export.example])
    assert not re.findall(r"\b(?:double|[mc]alloc|realloc|alloca)\b", text)


@pytest.mark.parametrize("flags", [["-O2", "-std=gnu11"], ["-Os"]])  # GNU's dialect would fuse multiply-adds.
def test_a_cortex_m4_gives_the_same_within_its_budget(odd_rate, flags):
    board, stated, signal = odd_rate.board(flags), odd_rate.export, eventful(odd_rate.fs)[:150_000]
    found, load = odd_rate.on(board, signal)
    assert found == in_python(signal, odd_rate.fs)
    assert board.flash <= stated.flash_bytes <= 160_000
    assert board.static_ram <= stated.ram_bytes <= 32_000 - stated.stack_bytes
    assert board.stack <= stated.stack_bytes
    assert load.busiest_ten < 2e6
    assert set(board.undefined) <= {"__aeabi_l2f", "__aeabi_ldivmod", "memcpy", "memmove", "memset"}
    # Fusing changes the last bits of features, which seldom shows in a short signal's events.
    assert not re.findall(r"\bvfn?m[as]\b", firmware.run("arm-none-eabi-objdump", "-d", "ecg.o", cwd=odd_rate.folder))


def test_the_bounds_hold_for_shallow_networks_and_a_wide_one_that_was_taught(tmp_path):
    def like(name, width):
        shipped = sw.load(name)
        inputs, outputs = shipped.input_shape[-1], len(shipped.class_names)
        model = nn.Sequential(nn.Flatten(), nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))
        snn = convert_roughly(model, normal(30, *shipped.input_shape), timesteps=8)
        return replace(snn, class_names=shipped.class_names, preprocessing=shipped.preprocessing)

    models = {"model": like("heartbeat", 800), "rhythm_model": like("heart-rhythm", 4), "af_model": like("heart-af", 4)}
    blank = sw.ecg.Monitor(360, **models).learning
    arrays = {name: it for name, it in vars(blank).items() if isinstance(it, np.ndarray)}
    one_prototype = {name: np.ones((1, *it.shape[1:]), it.dtype) for name, it in arrays.items()}
    exported = Exported(tmp_path, 360, **models, learning=replace(blank, **one_prototype))
    board, stated = exported.board(), exported.export
    assert board.flash <= stated.flash_bytes
    assert board.static_ram <= stated.ram_bytes
    assert 1200 < board.stack <= stated.stack_bytes


def test_a_model_of_version_0_1_and_what_it_was_taught(ecg, tmp_path):
    model = sw.load(Path(__file__).parents[1] / "stored/monitor/heartbeat-0.1.0.safetensors")
    monitor, signal = sw.ecg.Monitor(360, model), ecg[40_000:60_000]
    for beat in monitor.push(signal):
        monitor.teach(beat.sample, "F" if beat.label == "V" else beat.label)
    expected = in_python(signal, 360, model=model, learning=monitor.learning)
    assert [each.label for each in expected.beats] != [each.label for each in in_python(signal, 360, model=model).beats]
    assert Exported(tmp_path, 360, model=model, learning=monitor.learning).natively(["-O0"])(signal) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fs", 50], "from 100 to 8,000 Hz"),
        (["--fs", 250, "--model", "heartbeat-fast"], "already cut out"),
        (["--fs", 250, "--model", "heartbeat-spikes"], "firmware cannot hold a network that lives in time"),
        (["--fs", 250, "--name", "a_name_that_is_too_long"], "up to 17 characters"),
        (["--fs", 250, "--name", "2lead"], "C identifier"),
    ],
)
def test_a_bad_export_writes_nothing(tmp_path, arguments, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        export(*arguments, "-o", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_scaling_in_integers_rounds_as_float64_does(tmp_path):
    rng, count = np.random.default_rng(0), 3000
    gains, offsets = np.exp(rng.uniform(-3, 12, count)), rng.normal(0, 1, count) * rng.integers(0, 2, count)
    features = np.float32(rng.uniform(-4, 4, count))
    # A third lie on a tie or beside it, where only the last binary digits decide.
    offsets[::3], features[:2] = 0, 0
    gains[3::3] = (rng.integers(0, 4000, len(gains[3::3])) + 0.5) / np.abs(features[3::3].astype(float))
    potentials = (rng.integers(-(2**31) + 1, 2**31, count) >> rng.integers(0, 32, count)).astype(np.int32)
    arrays = {"features": features, "offsets": np.ldexp(offsets, 56).astype(np.int64), "gains": gains.view(np.int64)}
    parts = ["#include <stdint.h>\n#include <stdio.h>", render("portable.c", {})]
    parts += [render("monitor/binary64.c", {"offset_bits": 56, "input_limit": 32767})]
    parts += [table(*each) for each in (arrays | {"potentials": potentials}).items()]
    parts += [
        f'int main(void) {{ for (int i = 0; i < {count}; i++) printf("%d %d\\n",',
        "coded(features[i], offsets[i], gains[i]), (int)bits_of(logit_of(potentials[i], gains[i]))); }\n",
    ]
    (tmp_path / "main.c").write_text("\n".join(parts))
    cells, logits = np.array(firmware.build_natively(tmp_path)().split(), np.int32).reshape(-1, 2).T
    assert (cells == np.rint((features - offsets) * gains).clip(-32767, 32767)).all()
    assert (logits.copy().view(np.float32) == np.float32(potentials * gains)).all()


@pytest.mark.parametrize("fs", [360, 8000, 249.987654321])
def test_ten_years_on_the_beats_are_still_placed_to_the_sample(ecg, fs):
    """A float32 would have lost the time within hours."""
    signal = np.interp(np.arange(0, 12_000, 360 / fs), np.arange(len(ecg)), ecg)
    fresh, aged = sw.ecg.Monitor(fs), sw.ecg.Monitor(fs)
    ticks, samples = age(aged, years=10)
    assert abs(Fraction(samples, ticks) * 160 / Fraction(fs) - 1) < 1e-11
    early, late = ([beat.sample for beat in each.push(signal)][-20:] for each in (fresh, aged))
    assert [each - samples for each in late] == early != []


def test_the_named_columns_fill_their_groups(ecg):
    assert feature_columns("monitor:timing")[[0, -1]].tolist() == [columns.REPEATING_SHARE, columns.HEIGHT_TO_LEVEL]
    assert feature_columns("monitor:history")[0] == columns.HISTORY
    front = FrontEnd(360)
    front._out.features[:] = np.nan
    rows = front.take(ecg[:5000]).features
    assert len(rows) > 10
    assert np.isfinite(rows).all()
