import io
import json
import runpy
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import event_files
import numpy as np
import pytest
from event_helpers import random_events

import spikewright as sw
from spikewright.events.classify import View, classify_file
from spikewright.events.formats.pipe import open_pipe

NAME = Path("pipe")
EVENTS = random_events(1500, width=300, height=200)


def text(events, header="", form="{0} {1} {2} {3}\n"):
    return (header + "".join(form.format(*row, row[0] / 1e6) for row in events.tolist())).encode()


FORMS = {
    "DAT": event_files.dat,
    "EVT2": event_files.evt2,
    "EVT3": event_files.evt3,
    "EVT2.1": event_files.evt21,
    "bare EVT2": lambda events: event_files.evt2(events, b""),
    "bare EVT3": lambda events: event_files.evt3(events, b""),
    "bare EVT2.1": lambda events: event_files.evt21(events, b""),
    "bare legacy EVT2.1": lambda events: event_files.evt21(events, b"", is_legacy=True),
    "text": text,
    "seconds": lambda events: text(events, "% a comment\n", "{4:.6f} {1} {2} {3}\r"),
    "CSV": lambda events: text(events, "\ufeffx,y,p,t\r\n", "{1},{2},{3},{0}\r\n\r\n")[:-4],
}


def piped(content, size=1 << 16):
    source = io.BytesIO(content)
    return open_pipe(NAME, lambda _: source.read(size))


def read_all(file):
    return np.concatenate(list(file.blocks()))


@pytest.mark.parametrize("size", [333, 1 << 20])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_events_however_the_bytes_are_cut(form, size):
    assert np.array_equal(read_all(piped(FORMS[form](EVENTS), size)), EVENTS)


@pytest.mark.parametrize("name", ["gen3_sparklers.raw", "gen41_sample.raw"])
def test_real_words_are_told_apart_without_a_header_and_from_any_word_on(data, name):
    path = data / "event-files" / name
    content, file = path.read_bytes(), sw.events.formats.open_events(path)
    words = content[sw.events.formats.source.read_header(path, b"% ", b"% end")[1] :]
    assert np.array_equal(read_all(piped(words, 4097)), file.whole())
    assert {piped(words[start:], 512).format for start in range(0, 500_000, 4004)} == {file.format}


def test_a_first_burst_does_not_settle_which_column_is_the_time():
    events = np.r_[sw.events.arrays.make_events(np.zeros(200), np.arange(200), 5, 1), EVENTS]
    assert np.array_equal(read_all(piped(text(events, form="{1} {2} {0} {3}\n"), 500)), events)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"hello\n" * 9, "no table of numbers"),
        (np.random.default_rng(0).bytes(300_000), "neither text nor"),
        ("t,x,y,p\r\n755,13,58,0\r\n".encode("utf-16"), "UTF-16 text: save it as UTF-8"),
        (b"\0\x80" * 2000, "could be EVT2 or EVT3"),
        (event_files.aedat4(EVENTS[:9]), "name any other file"),
        (text(EVENTS, "t x y p\n") + b"1 2 three 1\n", "line 1502: column 3 holds 'three'"),
        (text(EVENTS) + b"1" * 100_000, "lines is over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(content, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        read_all(piped(content, 4096))


@pytest.mark.parametrize("form", ["EVT2", "text"])
def test_a_pipe_that_is_cut_off_gives_its_whole_events(form):
    with pytest.warns(sw.SpikewrightWarning, match="cut off"):
        assert np.array_equal(read_all(piped(FORMS[form](EVENTS)[:-3], 4096)), EVENTS[:-1])


def logits(source, view):
    verdicts = [each for each in classify_file(sw.load("ncars"), view, source) if not isinstance(each, str)]
    return [(each.time, *each.prediction.logits) for each in verdicts]


@pytest.mark.parametrize(("count", "view"), [(900, View()), (6000, View((300, 200))), (6000, View(every=20_000))])
def test_a_pipe_gets_the_labels_of_its_file(tmp_path, count, view):
    events = random_events(count, width=300, height=200)
    events["x"][5], events["y"][5] = 299, 199
    (path := tmp_path / "events.txt").write_bytes(text(events))
    assert logits(piped(path.read_bytes(), 3000), view) == logits(path, view)


def test_an_unstated_sensor_widens_in_the_same_way_for_any_chunks():
    events = np.r_[random_events(5000, width=100, height=80), random_events(3000, 1, 400_000, 300, 200)]
    content = event_files.evt2(events, b"")
    small, large = (logits(piped(content, size), View()) for size in (700, 1 << 20))
    assert small == large
    assert small[0] == logits(piped(event_files.evt2(events[:5000], b"")), View((100, 80)))[0]


def test_a_pipe_of_no_stated_size_is_said_to_be_shrunk():
    pipe = piped(text(random_events(6000, width=300, height=200)), 3000)
    assert "300x200 pixels are shrunk" in next(classify_file(sw.load("ncars-paper"), View(), pipe))


def test_memory_does_not_grow_with_the_pipe():
    def peak(count):
        chunks = (event_files.evt2(random_events(2000, 0, index * 10**6, 100, 80), b"") for index in range(count))
        model = sw.load("ncars")
        tracemalloc.start()
        for _ in classify_file(model, View(), open_pipe(NAME, lambda _: next(chunks, b""))):
            pass
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(100) < peak(10) + 500_000


def test_the_command_answers_while_the_pipe_is_open_and_ends_on_ctrl_c():
    command = [sys.executable, "-m", "spikewright", "events", "classify", "-", "--every", "20", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    # A test run in the background ignores Ctrl-C, and the command would inherit that.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes) as process:
        process.stdin.write(event_files.evt3(EVENTS[EVENTS["t"] < EVENTS["t"][0] + 30_000], b""))
        assert json.loads(process.stdout.readline())["time_s"] == 0.02
        process.send_signal(signal.SIGINT)
        assert 0.02 < json.loads(process.stdout.readline())["time_s"] < 0.03
        assert process.wait() == 128 + signal.SIGINT


def test_the_camera_example_with_a_stand_in_for_openeb(monkeypatch, capsys):
    """The stand-in has the calls of OpenEB 5.1's Python bindings that the example makes, and their type of event."""
    events = random_events(6000, width=320, height=320)
    event_cd = np.dtype([("x", "<u2"), ("y", "<u2"), ("p", "<i2"), ("t", "<i8")], align=True)
    buffers, callbacks = np.array_split(events[["x", "y", "p", "t"]].astype(event_cd), 60), []
    raw = SimpleNamespace(
        start=lambda: None,
        stop=lambda: None,
        wait_next_buffer=lambda: 1 if buffers else -1,
        get_latest_raw_data=lambda: buffers.pop(0),
    )
    device = SimpleNamespace(
        get_i_geometry=lambda: SimpleNamespace(get_width=lambda: 320, get_height=lambda: 320),
        get_i_event_cd_decoder=lambda: SimpleNamespace(add_event_buffer_callback=callbacks.append),
        get_i_events_stream_decoder=lambda: SimpleNamespace(decode=lambda buffer: callbacks[0](buffer)),
        get_i_events_stream=lambda: raw,
    )
    library = SimpleNamespace(DeviceDiscovery=SimpleNamespace(open=lambda serial: device))
    monkeypatch.setitem(sys.modules, "metavision_hal", library)
    monkeypatch.setattr(sys, "argv", ["classify_a_camera.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/classify_a_camera.py"))
    stream = sw.events.Stream(sensor=(320, 320))
    stream.push(events)
    *timeline, last = capsys.readouterr().out.splitlines()
    assert len(timeline) == 3
    assert last == f"At the end, after 6,000 events: {stream.predict().label}"


@pytest.mark.parametrize("lines_a_read", [1, 7])
def test_a_line_with_too_many_cells_is_refused_wherever_a_read_ends(lines_a_read):
    lines = text(EVENTS).splitlines(keepends=True)
    lines[700] = lines[700].replace(b" ", b" 1 1 1 ", 1)
    reads = (b"".join(lines[start : start + lines_a_read]) for start in range(0, len(lines), lines_a_read))
    with pytest.raises(sw.SpikewrightError, match="4 fields in line 701"):
        list(open_pipe(NAME, lambda _: next(reads, b"")).blocks())
