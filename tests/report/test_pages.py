import shutil
from dataclasses import replace

import event_files
import models
import numpy as np
import pytest
import sleepecg
from event_helpers import random_events
from helpers import convert_roughly, linear, normal, spikewright
from matplotlib.colors import to_hex
from playwright.sync_api import sync_playwright
from torch import nn

import spikewright as sw
from spikewright.report.charts import COLOURS

HOSTILE = "<script>alert(1)<x>$^$"


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    names = (HOSTILE, "=1+1", "_under", "心室", "Q")
    replace(sw.load("heartbeat-fast"), class_names=names).save(folder / "beats")
    replace(sw.load("ncars"), class_names=names[:2]).save(folder / "camera")
    np.savez(folder / f"{HOSTILE}.npz", x=0.2 * normal(50, 1, 100), y=np.arange(50) % 5)
    ecg = sleepecg.get_toy_ecg()[0].copy()
    ecg[9000:11_000] = np.nan
    np.save(folder / f"{HOSTILE}.npy", ecg)
    (folder / f"{HOSTILE}.dat").write_bytes(event_files.dat(random_events(3000, width=100, height=80)))
    for command in (
        ("report", "beats", f"{HOSTILE}.npz", "-o", "network.html"),
        ("ecg", "classify", f"{HOSTILE}.npy", "--fs", 360, "--report", "ecg.html", "--out", "."),
        ("events", "classify", f"{HOSTILE}.dat", "--model", "camera", "--report", "events.html"),
    ):
        done = spikewright(*command, cwd=folder)
        assert (done.returncode, "Warning" in done.stderr) == (0, False), done.stderr
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.mark.parametrize("width", [1200, 360])
@pytest.mark.parametrize(
    ("name", "figures", "text"),
    [("network", 8, "=1+1"), ("ecg", 6, "not a medical device"), ("events", 3, "Model-labelled")],
)
def test_pages_in_a_browser(pages, browser, name, figures, text, width):
    page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((pages / f"{name}.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert HOSTILE in page.inner_text("h1")
    assert text in page.inner_text("body")
    assert page.locator("script, x").count() == 0
    drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0 && image.width >= 300)")
    assert len(drawn) >= figures
    assert all(drawn)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".verdict").bounding_box()["y"] < 200


def test_the_beat_table_holds_only_numbers_and_classes(pages):
    rows = (pages / f"{HOSTILE}_beats.csv").read_text().splitlines()[1:]
    assert set("".join(rows)) <= set("0123456789.,NSVFQ")
    assert len(rows) > 400


def test_figures_show_the_data_on_labelled_axes_in_safe_colours():
    model, shape = models.residual()
    x = normal(30, *shape)
    snn, y = convert_roughly(model, x, timesteps=6, neuron="signed"), np.arange(30) % 4
    result, layers = sw.evaluate(snn, x, y), sw.diagnose(snn, x)
    curve, energy = sw.report.accuracy_against_steps(snn, x, y), sw.report.energy_by_layer(result.costs)
    assert curve.axes[0].lines[0].get_ydata()[-1] == pytest.approx(100 * result.confusion.accuracy)
    assert sum(bar.get_width() for bar in energy.axes[0].patches) == pytest.approx(result.costs.total.energy_nj)
    others = sw.report.correlation_by_layer(layers), sw.report.rates_by_layer(layers), sw.report.spike_raster(snn, x[0])
    for axes in (figure.axes[0] for figure in (curve, energy, *others, sw.report.operations_by_layer(result.costs))):
        assert "" not in (axes.get_xlabel(), axes.get_ylabel())
        colours = [line.get_color() for line in axes.lines] + [bar.get_facecolor() for bar in axes.patches]
        assert {to_hex(colour).upper() for colour in colours} <= set(COLOURS)


@pytest.mark.parametrize("build", [models.sequence, models.convolutions_in_a_row, models.pools])
def test_a_page_for_any_network_without_labels(build):
    model, shape = build()
    x = normal(9, *shape)
    snn = convert_roughly(model, x, timesteps=1, task="classification")
    assert "float network&#39;s label for" in sw.report.network_page(snn, x)


@pytest.mark.parametrize(
    ("code", "task", "fact"),
    [
        ("radix", "classification", "Spiking accuracy"),
        ("first-spike", "multi-label", "Spiking labels right"),
        ("rate", "regression", "Spiking RMS error"),
    ],
)
def test_a_page_suits_the_code_and_the_task(code, task, fact):
    model, shape = models.residual()
    x, scores = normal(30, *shape), normal(30, 4)
    y = {"classification": scores.argmax(1), "multi-label": scores > 0, "regression": scores}[task]
    page = sw.report.network_page(convert_roughly(model, x, code=code, task=task), x, y)
    assert fact in page
    assert "INT8 skipping zeros" in page
    assert ("a run of each length" in page) == ("listens and sends" not in page) == (code == "rate")
    assert ("Agreement" in page) == ("recall" in page) == ("Outputs against" not in page) == (task == "classification")


@pytest.mark.parametrize("code", ["rate", "first-spike", "radix"])
def test_a_raster_shows_the_recorded_spikes_and_a_scatter_the_outputs(code):
    weights = normal(11, 5).tolist()
    model, x = nn.Sequential(linear(weights[:10]), nn.ReLU(), linear([weights[10] * 2])), normal(40, 5)
    snn = convert_roughly(model, x, code=code, task="regression")
    (spikes,) = snn.run(x[:1], record=True).spikes.values()
    for line, sign in zip(sw.report.spike_raster(snn, x[0]).axes[0].lines, (1, -1), strict=False):
        neurons, steps = np.nonzero(spikes[0].T[spikes[0].any(axis=0)] == sign)
        assert line.get_xydata() == pytest.approx(np.c_[steps + 1, (neurons + 1) / 26])
    assert spikes.any()
    drawn = sw.report.outputs_against_float(snn, x).axes[0].lines[0].get_ydata()
    assert np.sort(drawn) == pytest.approx(np.sort(snn.run(x).logits.ravel()))
    last = sw.report.accuracy_against_steps(snn, x).axes[0].lines[0].get_ydata()[-1]
    assert last == pytest.approx(100 * sw.evaluate(snn, x).output_error, rel=1e-3)


@pytest.mark.parametrize("signal", [np.full(4000, np.nan), np.zeros(100), 900 + 200 * sleepecg.get_toy_ecg()[0][:5000]])
def test_a_page_for_any_ecg(signal, tmp_path):
    np.save(tmp_path / "a.npy", signal)
    done = spikewright("ecg", "classify", "a.npy", "--fs", 360, "--report", "a.html", cwd=tmp_path)
    assert (done.returncode, "Warning" in done.stderr) == (0, False), done.stderr
    assert "From 0:00:00" in (tmp_path / "a.html").read_text()


def test_a_report_never_replaces_a_recording(pages):
    done = spikewright("ecg", "classify", "--fs", 360, "--report", "beats", f"{HOSTILE}.npy", cwd=pages)
    assert "ends in .html" in done.stderr


def test_figures_of_a_monitors_own_beats():
    signal, fs = sleepecg.get_toy_ecg()
    monitor = sw.ecg.Monitor(fs)
    beats = [*monitor.push(signal), *monitor.flush()]
    log = sw.ecg.BeatLog.of(monitor, beats)
    assert log.summary()["counts"]["V"] == sum(beat.label == "V" for beat in beats) > 50
    assert sw.report.heart_rate(log).axes[0].lines


def test_a_page_lists_at_most_a_hundred_classes():
    x = normal(20, 3)
    snn = convert_roughly(linear(normal(300, 3).tolist()), x, timesteps=1, task="classification")
    page = sw.report.network_page(snn, x, np.full(20, 299))
    assert "<tr><td>299</td><td>20</td>" in page
    assert 100 < page.count("<tr>") < 120
