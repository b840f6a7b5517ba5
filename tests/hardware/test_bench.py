import json
import sys
import time
from datetime import datetime
from types import SimpleNamespace

import models
import numpy as np
import pytest
from helpers import convert_roughly, normal, outputs, python, relative_error, spikewright

import spikewright as sw
from spikewright.hardware import bench, power, runners


@pytest.mark.parametrize("build", models.ALL)
def test_each_float_runner_computes_the_source_model(build):
    model, shape = build()
    x = normal(60, *shape)
    snn = convert_roughly(model, x, timesteps=2, percentile=100)
    for spec, tolerance in {"pytorch": 1e-5, "onnxruntime": 1e-5, "openvino": 1e-2, "litert": 0.06}.items():
        run = runners.make_runner(spec, snn, x).run
        logits = np.concatenate([np.array(run(sample)) for sample in x[:, None]])
        assert relative_error(logits, outputs(model, x)) < tolerance, spec


def test_the_command_runs_all_five_and_lists_the_published_four(mitdb, tmp_path):
    np.savez(tmp_path / "beats.npz", x=mitdb.validation.x, y=mitdb.validation.y)
    options = "--trials", 2, "--samples", 300, "--power", "none", "--json"
    done = spikewright("hardware", "bench", "heartbeat-thesis", tmp_path / "beats.npz", *options)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row["basis"] for row in rows] == ["measured"] * 5 + ["published"] * 4
    assert all(row["accuracy"] > 0.95 and row["latency_ms"] > 0 and row["power"] == "not measured" for row in rows[:5])


def test_no_runner_loads_telemetry(tmp_path):
    code = """import os, sys, spikewright as sw
from spikewright.hardware import bench
snn = sw.load("heartbeat-fast")
bench.bench(snn, bench.noise_for(snn, 5), None, ["openvino", "onnxruntime"], bench.Protocol(1, 5, "none"))
loaded = [name for name, module in sys.modules.items() if module and name.startswith("openvino_telemetry")]
print(os.environ["ORT_DISABLE_TELEMETRY"], loaded)"""
    assert python("-c", code, HOME=str(tmp_path)).stdout == "1 []\n"
    assert not (tmp_path / "intel").exists()  # where it keeps its client's number


def test_a_runner_with_wrong_answers_is_not_timed(monkeypatch):
    snn = sw.load("heartbeat-fast")
    wrong = runners.Runner("Broken", lambda sample: snn.float_network.run(sample)[:, ::-1], 1e-3)
    monkeypatch.setattr(bench, "make_runner", lambda *_: wrong)
    with pytest.raises(sw.SpikewrightError, match="logits of Broken are"):
        bench.bench(snn, bench.noise_for(snn, 5), None, ["any"])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tvm", "a runner must be one of"),
        ("openvino:MYRIAD", "device must be one of 'CPU'"),
        ("pytorch:cuda:7", "no device"),
    ],
)
def test_a_missing_device_is_named(spec, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        runners.make_runner(spec, sw.load("heartbeat-fast"), normal(2, 1, 100))


def test_rapl_sums_the_packages_and_follows_a_wrap_around(tmp_path):
    limit = 262_143_328_850  # microjoules, as Intel's desktop processors give it
    for zone, name in {"0": "package-0", "0:0": "core", "1": "package-1", "2": "psys"}.items():
        (tmp_path / f"intel-rapl:{zone}").mkdir()
        for file, text in {"name": name, "max_energy_range_uj": limit, "energy_uj": limit - 4_000_000}.items():
            (tmp_path / f"intel-rapl:{zone}" / file).write_text(f"{text}\n")

    def spend_ten_joules():
        for path in tmp_path.glob("*/energy_uj"):
            path.write_text("6000000\n")
        time.sleep(0.2)

    start, watts = time.perf_counter(), power.rapl(tmp_path).measure(spend_ten_joules, 0.1)()
    assert watts * (time.perf_counter() - start) == pytest.approx(20, rel=0.2)
    with pytest.raises(sw.SpikewrightError, match="no RAPL"):
        power.rapl(tmp_path / "intel-rapl:0")


def test_counters_may_wrap_many_times():
    readings = np.array([[90, 5], [30, 45], [70, 85], [10, 25]])
    assert power.joules_between(readings, np.array([100, 100])) == 240


def test_nvml_counts_millijoules(monkeypatch):
    library = SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda index: index + 1,
        nvmlDeviceGetTotalEnergyConsumption=lambda handle: int(time.perf_counter() * 70_000 * handle),
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    assert power.nvml().measure(lambda: time.sleep(0.01), 0.2)() == pytest.approx(210, rel=0.1)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,power", lambda t, w: f"{t},{w}"),
        ("Timestamp (ms);Power (mW)", lambda t, w: f"{t * 1000};{w * 1000}".replace(".", ",")),
        ("My meter\nTime,Voltage (V),Current (mA)", lambda t, w: f"{datetime.fromtimestamp(t)},5,{w * 200}"),
        ("stamp,V,A", lambda t, w: f"{datetime.fromtimestamp(t).astimezone().isoformat()},5,{w / 5}"),
    ],
)
def test_a_meters_log(tmp_path, header, row, monkeypatch):
    monkeypatch.setenv("TZ", "TEST-5")
    time.tzset()
    start = 1_800_000_000
    lines = [row(start + second, 0.5 if second < 20 else 1.25) for second in range(40)]
    (tmp_path / "log.csv").write_text("\n".join([header, *lines]))
    log = power.MeterLog(tmp_path / "log.csv")
    watts = [log.watts_between(start + first, start + first + 20) for first in (0, 20)]
    with pytest.raises(sw.SpikewrightError, match="has no reading from"):
        log.watts_between(start + 50, start + 60)
    monkeypatch.undo()
    time.tzset()
    assert watts == pytest.approx([0.5, 1.25])


def test_dynamic_power_is_running_less_idle(monkeypatch):
    readings = iter([0.5, 2.0])
    monkeypatch.setattr(power, "rapl", lambda: SimpleNamespace(measure=lambda *_: lambda: next(readings)))
    snn = sw.load("heartbeat-fast")
    (result,) = bench.bench(snn, bench.noise_for(snn, 5), None, ["spiking"], bench.Protocol(2, 5))
    assert result.figures.dynamic_w == 1.5
    assert result.figures.edp_ujs == pytest.approx(1.5 * result.figures.latency_ms**2)
