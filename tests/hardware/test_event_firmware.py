"""Event models as C, against the Python stream."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from event_helpers import CHOICES, HEIGHT, WIDTH, as_text, random_events, untrained
from firmware import Board, build_natively

import spikewright as sw
from spikewright.events.arrays import make_events
from spikewright.events.firmware import export_stream, with_rule
from spikewright.exporters.c.folder import write_folder
from spikewright.network.event_graph import NoiseFilter

STORED = Path(__file__).parents[1] / "stored"
NO_WRONG_VECTORS = "8 test vectors, 0 wrong outputs\n"
CLOCK = 2**32


def exported(folder, stream, ram=None):
    firmware = export_stream(stream, ram)
    write_folder(folder, firmware.export)
    return firmware


def assert_same_timeline(example, stream, events, every=97):
    """The example's predictions, every `every` microseconds, are the stream's, and most of them differ."""
    printed = example("--every", str(every / 1000), "-", stdin=as_text(events)).splitlines()
    times, taken, seen = np.maximum.accumulate(events["t"]), 0, set()
    for seconds, label, *logits in (line.split("\t") for line in printed):
        now = int(times[0]) + round(float(seconds) * 1e6)
        stream.push(events[taken : (taken := np.searchsorted(times, now, "right"))])
        expected = stream.predict(now)
        assert (label, np.float32(logits).tolist()) == (expected.label or "(none)", expected.logits.tolist()), now
        seen.add(tuple(logits))
    assert taken == len(events)
    assert len(seen) > len(printed) / 4


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A folder with a built example, for a window of 30 nodes."""
    folder = tmp_path_factory.mktemp("firmware")
    exported(folder, sw.events.Stream(untrained("default", most_nodes=30)[1]))
    return folder, build_natively(folder)


@pytest.mark.parametrize("preset", CHOICES)
def test_the_c_follows_the_stream_through_full_windows_late_events_long_silences_and_wraps(preset, tmp_path):
    stream, events = sw.events.Stream(untrained(preset, most_nodes=50)[1]), random_events(900, start=CLOCK - 20_000)
    events["t"][5::17] -= 300
    events["t"][500:] += 3 * CLOCK + 7  # In 32 bits this silence looks like 7 microseconds.
    events["t"][700:] += CLOCK - 5000  # And this one like a step back.
    assert exported(tmp_path, stream).has_models_limit
    assert_same_timeline(build_natively(tmp_path), stream, events)


@pytest.mark.parametrize("name", ["format1-events-past", "format1-events-paper", "format2-events-paper"])
def test_stored_models_export_and_give_the_results_they_gave_when_written(name, tmp_path):
    exported(tmp_path, sw.events.Stream(STORED / f"{name}.safetensors"))
    example, expected = build_natively(tmp_path, ["-O0"]), np.load(STORED / f"{name}.npz")
    assert example() == NO_WRONG_VECTORS
    assert (
        np.float32(example("-", stdin=as_text(expected["events"])).split()[1:]).tolist() == expected["logits"].tolist()
    )


def test_a_sensor_a_region_a_window_and_thinning_are_the_streams(tmp_path):
    model = with_rule(untrained("scenes")[1], keep_every=2, noise_filter=NoiseFilter(100, 20_000))
    stream = sw.events.Stream(model, sensor=(30, 24), region=(3, 2, 20, 17), window=5000, finds=False)
    exported(tmp_path, stream)
    assert_same_timeline(build_natively(tmp_path), stream, random_events(3000, width=30, height=24), every=2000)


@pytest.mark.parametrize("support", [4000, 200_000_000], ids=["stamps beside nodes", "stamps of their own"])
def test_the_noise_filter_stays_exact_as_its_clock_is_set_back(support, tmp_path):
    noise_filter = NoiseFilter(support // 40, support)
    model = with_rule(
        untrained("scenes with background")[1], noise_filter=noise_filter, window=4 * support, most_nodes=40_000
    )
    stream, events = sw.events.Stream(model), random_events(3000)
    events["t"] *= support // 4000
    assert events["t"][-1] > 40 * support
    exported(tmp_path, stream, ram=10**8)
    assert_same_timeline(build_natively(tmp_path), stream, events, every=support // 4)


def test_a_window_past_the_ram_keeps_its_latest_events_and_says_so(tmp_path):
    model, events = untrained("default")[1], random_events(600)
    firmware = exported(tmp_path, sw.events.Stream(model), ram=5700)
    assert not firmware.has_models_limit
    assert 5600 < firmware.export.ram_bytes + firmware.export.stack_bytes <= 5700
    limited = sw.events.Stream(with_rule(model, most_nodes=firmware.most_nodes))
    assert_same_timeline(build_natively(tmp_path), limited, events)
    done = subprocess.run(
        [tmp_path / "example", "-"], input=as_text(events), capture_output=True, text=True, check=True
    )
    assert "nodes, so the logits may differ from Python's" in done.stderr


def test_statuses_and_counts_tell_what_became_of_each_event(small):
    program = """
    #include <assert.h>
    #include <string.h>
    #include "snn.h"
    static snn_state state, before;
    int main(void) {
        float logits[SNN_CLASSES];
        assert(snn_predict(&state, logits) == SNN_NO_LABEL);
        for (uint32_t i = 0; i < SNN_MOST_NODES; i++) assert(snn_push(&state, i - 9, 4, 3, 1) == SNN_KEPT);
        assert(!state.is_crowded);
        assert(snn_push(&state, 100, 5, 3, -1) == SNN_DISPLACED);
        assert(state.is_crowded && state.displaced == 1 && state.nodes == SNN_MOST_NODES);
        memcpy(&before, &state, sizeof state);
        assert(snn_push(&state, 200, SNN_SENSOR_WIDTH, 0, 1) == SNN_OFF_SENSOR);
        assert(snn_push(&state, 200, 0, INT32_MIN, 1) == SNN_OFF_SENSOR);
        assert(snn_push(&state, 99u - 10000u, 0, 0, 1) == SNN_OUT_OF_ORDER);
        snn_advance(&state, 50);
        assert(memcmp(&before, &state, sizeof state) == 0);
        snn_advance(&state, SNN_WINDOW - 10);
        assert(state.is_crowded);
        snn_advance(&state, SNN_WINDOW - 9);
        assert(!state.is_crowded && state.displaced == 1 && state.nodes == SNN_MOST_NODES);
        assert(snn_push(&state, 4000000000u, 0, 0, 1) == SNN_KEPT && state.nodes == 1); /* after 67 minutes */
        return 0;
    }
    """
    folder = small[0] / "statuses"
    folder.mkdir()
    for name in ("snn.h", "snn.c"):
        (folder / name).write_text((small[0] / name).read_text())
    (folder / "main.c").write_text(program)
    assert build_natively(folder)() == ""


def test_the_example_reads_text_as_people_save_it_and_times_that_have_wrapped(small):
    example, events = small[1], random_events(200, start=CLOCK - 4000)
    clean, wrapped = as_text(events), events.copy()
    wrapped["t"] %= CLOCK
    assert wrapped["t"][0] > wrapped["t"][-1]
    expected = example("--every", "0.5", "-", stdin=clean)
    for text in (
        "\ufeffTime,X,Y,Polarity\r\n" + clean.replace(" ", ",").replace("\n", "\r\n"),
        "# a camera\n\n" + clean.replace(" 0\n", " -1\n").replace(" ", "; ") + ";;;\n",
        clean.replace(" ", "\t").rstrip(),
        as_text(wrapped),
    ):
        assert example("--every", "0.5", "-", stdin=text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no events"),
        ("0.5 1 1 1\n", "line 1: an event is four whole numbers"),
        ("x,y,p,t\n1,1,1,1\n", "line 1: an event is four whole numbers: microseconds, x, y and polarity"),
        ("t,y,x,p\n1,1,1,1\n", "line 1: the columns must be microseconds, x, y and polarity, in that order"),
        ("Time Polarity X Y\n1 1 1 1\n", "line 1: the columns must be"),
        ("t_ms;x;y;p\n1;1;1;1\n", "line 1: the columns must be"),
        ("0 1 1 1\n3 4 1 5000\n", "line 2: an event is four"),
        ("99999999999999999999 1 1 1\n", "line 1: an event is four"),
        (f"0 {WIDTH} 1 1\n", f"off the {WIDTH}x{HEIGHT} sensor"),
        ("90000000 1 1 1\n0 1 1 1\n", "line 2: the event is out of order"),
        ("1" * 5000, "too long"),
    ],
)
def test_the_example_names_a_bad_line(small, text, message):
    done = subprocess.run([small[0] / "example", "-"], input=text, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_more_nodes_and_pixels_than_16_bits_count_and_any_class_names(tmp_path):
    names = ('a"); */', "é\\", "??/")
    model = replace(with_rule(untrained("default")[1], width=400, height=300, most_nodes=70_000), class_names=names)
    stream, events = sw.events.Stream(model), make_events(np.arange(72_000) // 50, 399, 299, np.arange(72_000) % 3 > 0)
    assert exported(tmp_path, stream, ram=10**8).has_models_limit
    assert_same_timeline(build_natively(tmp_path, ["-O1"]), stream, events, every=700)


@pytest.mark.parametrize(("preset", "optimisation"), [("scenes", "-Os"), ("paper", "-O2")])
def test_a_cortex_m4_gives_the_same_logits_within_the_stated_flash_and_ram(preset, optimisation, tmp_path):
    made = exported(tmp_path, sw.events.Stream(untrained(preset, most_nodes=50)[1])).export
    board = Board(tmp_path, variables=["state", "logits"], flags=[optimisation])
    assert board.run()[0] == NO_WRONG_VECTORS
    assert made.flash_bytes - 9000 < board.flash <= made.flash_bytes
    assert board.static_ram == made.ram_bytes
    assert board.stack <= made.stack_bytes
    assert not {"malloc", "calloc"} & {*board.undefined}


def test_ncars_fits_in_256_kb_and_is_exact_on_the_busiest_test_recordings(data, tmp_path):
    stream, files = sw.events.Stream("ncars"), sorted((data / "ncars").glob("*test*/*/*.dat"), key=os.path.getsize)
    firmware = exported(tmp_path, stream)
    assert firmware.export.ram_bytes + firmware.export.stack_bytes <= 256_000
    example = build_natively(tmp_path, ["-O1"])
    for path in files[-3:]:
        stream.reset()
        assert_same_timeline(example, stream, sw.events.read(path), every=10_000)
        assert stream.counts.kept > firmware.most_nodes
