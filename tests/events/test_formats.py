import gzip
import hashlib
import io
import json
import pickle
import re
import warnings
import zipfile
from functools import partial

import aedat
import event_files
import evt3
import h5py
import hdf5plugin
import numpy as np
import pytest
from event_files import DAT_HEADER
from helpers import python, spikewright
from hypothesis import given, settings
from hypothesis import strategies as st

import spikewright as sw
from spikewright.events.arrays import make_events
from spikewright.events.formats import files_in, open_events, plain_text
from spikewright.files.tables import Table

REAL = {
    "nmnist_sample.bin": "ATIS",
    "ncars_obj_004397_td.dat": "Prophesee DAT",
    "gen3_sparklers.raw": "Prophesee RAW (EVT2)",
    "gen41_sample.raw": "Prophesee RAW (EVT3)",
    "mnist_0_scale04_0001.aedat": "AEDAT 2.0",
    "dvs128_jaer_foam90.aedat": "AEDAT 2.0",
    "davis240_IMU_translBoxes.aedat": "AEDAT 2.0",
    "davis346_trimmed.aedat4": "AEDAT 4",
    "rpg_slider_depth_events_chunk.txt": "text",
}
# Each writer, a first time just before its clock rolls over, the longest step, and the largest coordinate.
WRITERS = {
    "dat": (event_files.dat, 2**32 - 3000, 2**28, 16_383),
    "evt2": (event_files.evt2, 2**34 - 3000, 2**28, 2047),
    "evt21": (event_files.evt21, 2**34 - 3000, 2**28, 2047),
    "evt3": (event_files.evt3, 2**24 - 3000, 2**25, 2047),
    "atis": (event_files.atis, 0, 2**16, 239),
    "aedat2": (event_files.aedat2, 2**32 - 3000, 2**28, 259),
    "dvs128": (partial(event_files.aedat2, chip=b"ch.unizh.ini.jaer.chip.retina.DVS128"), 2**32 - 3000, 2**28, 127),
    "aedat3": (event_files.aedat3, 2**31 - 3000, 2**32, 32_767),
    **{f"aedat4-{code}": (partial(event_files.aedat4, compression=code), 2**50, 2**40, 32_767) for code in (0, 1, 3)},
}
EVENTS = make_events(
    1_000_003 + 7 * np.arange(30) ** 2, np.arange(30) * 7 % 23, np.arange(30) * 5 % 17, np.arange(30) % 3 == 0
)


def digest(chunks, file):
    """Of the events as the file stores them."""
    events = np.concatenate(list(chunks))
    if file.format == "AEDAT 2.0":
        (width, height), is_dvs128 = file.sensor, file.sensor == (128, 128)
        events = make_events(events["t"], width - 1 - events["x"], height - 1 - events["y"], events["p"] ^ is_dvs128)
    return hashlib.sha256(np.column_stack([events[field].astype("<i8") for field in "txyp"]).tobytes()).hexdigest()


@pytest.mark.parametrize("name", REAL)
def test_real_files_give_their_known_events_whole_and_in_chunks(data, name, tmp_path):
    path, expected = data / "event-files" / name, json.loads((data / "event-files/expected.json").read_text())[name]
    file = open_events(path)
    assert digest([sw.events.read(path)], file) == expected["sha256_int64le_txyp"]
    for size in (37, 5000, 10**9):
        chunks = list(sw.events.read_chunks(path, size))
        assert {len(chunk) for chunk in chunks[:-1]} <= {size}
        assert digest(chunks, file) == digest(file.blocks(size), file) == expected["sha256_int64le_txyp"]
    misnamed = tmp_path / ("a.bin" if REAL[name] == "ATIS" else "a.aedat4" if REAL[name] != "AEDAT 4" else "a.dat")
    misnamed.symlink_to(path)
    assert open_events(misnamed).format == REAL[name]


def test_info_on_the_real_folder(data):
    expected = json.loads((data / "event-files/expected.json").read_text())
    done = spikewright("events", "info", *(data / "event-files" / name for name in REAL), "--json")
    for name, found in zip(REAL, map(json.loads, done.stdout.splitlines()), strict=True):
        facts = expected[name]
        assert (found["format"], found["events"]) == (REAL[name], facts["events"])
        assert found["duration_s"] == (facts["last_txyp"][0] - facts["first_txyp"][0]) / 1e6
        assert facts["sensor"] in (f"{found['width']}x{found['height']}", "crop, at most 120x100")
    twins = (
        sw.events.read(data / "event-files" / name)
        for name in ("expelliarmus_dat_sample.npy", "ncars_obj_004397_td.dat")
    )
    assert np.array_equal(*twins)


def test_other_readers_agree_with_the_test_writers(tmp_path):
    (tmp_path / "a.raw").write_bytes(event_files.evt3(EVENTS))
    theirs = evt3.decode_file(str(tmp_path / "a.raw"))
    assert np.array_equal(make_events(theirs.t, theirs.x, theirs.y, theirs.p), EVENTS)
    content = event_files.aedat4(EVENTS, compression=3, packet=30).replace(b"\0\0\0\0\3\0\0\0???", b"")
    (tmp_path / "a.aedat4").write_bytes(content)
    assert next(iter(aedat.Decoder(tmp_path / "a.aedat4")))["events"]["t"].tolist() == EVENTS["t"].tolist()


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=40)
@given(st.integers(1, 60), st.integers(0, 99), st.integers(1, 20), st.floats(0, 1))
def test_written_events_come_back_in_any_blocks_and_up_to_a_cut(tmp_path, name, count, seed, records, kept):
    (write, first, longest, side), rng, path = WRITERS[name], np.random.default_rng(seed), tmp_path / "a.bin"
    steps = np.where(rng.random(count) < 0.1, rng.integers(longest, size=count), rng.integers(200, size=count))
    events = make_events(
        first + np.cumsum(steps) - steps[0], *rng.integers(side + 1, size=(2, count)), rng.integers(2, size=count)
    )
    path.write_bytes(content := write(events))
    assert np.array_equal(np.concatenate(list(open_events(path).blocks(records))), events)
    whole = max(round(kept * count) // 3 * 3, 3)  # Packets hold three.
    if whole < count and len(write(events[:whole])) + 1 < len(content) and name != "aedat3":
        path.write_bytes(content[: len(write(events[:whole])) + 1])
        with pytest.warns(sw.SpikewrightWarning, match=f"cut off.* {whole} whole events"):
            assert np.array_equal(sw.events.read(path), events[:whole])


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4), st.floats(0, 1))
def test_damaged_files_give_events_or_a_message(tmp_path, name, changes, kept):
    content = bytearray(WRITERS[name][0](EVENTS))
    for place, byte in changes:
        content[int(place * len(content))] = byte
    (tmp_path / "a.bin").write_bytes(content[: int(len(content) * min(2 * kept, 1))])
    with warnings.catch_warnings(action="ignore", category=sw.SpikewrightWarning):
        try:
            outcome = set(sw.events.read(tmp_path / "a.bin")["p"].tolist()) <= {0, 1}
        except sw.SpikewrightError as error:
            outcome = "a.bin" in str(error)
    assert outcome


def test_a_late_event_is_neither_a_rollover_nor_moved(tmp_path):
    events = make_events([2**32 - 2, 2**32 + 3, 2**32 - 1, 2**32 + 9, 2**32 + 8], *[[1] * 5] * 3)
    (tmp_path / "a.dat").write_bytes(event_files.dat(events))
    assert np.array_equal(sw.events.read(tmp_path / "a.dat"), events)


def test_zeros_at_the_end_and_a_cut_line_are_no_events(tmp_path):
    for write in (event_files.dat, event_files.evt2, event_files.atis, event_files.aedat2):
        (tmp_path / "a.bin").write_bytes(write(np.tile(EVENTS, 2)[:31]) + bytes(4000))
        with pytest.warns(sw.SpikewrightWarning, match="zero bytes"):
            assert len(sw.events.read(tmp_path / "a.bin")) == 31
    (tmp_path / "a.txt").write_text("0.1 2 3 1\n0.2 2 3 0\n0.3 4 4 1\n0.4 2")
    with pytest.warns(sw.SpikewrightWarning, match="cut off in the middle of line 4"):
        assert len(sw.events.read(tmp_path / "a.txt")) == 3


def test_a_cut_aedat3_packet_and_atis_overflow_marks(tmp_path):
    (tmp_path / "a.aedat").write_bytes(event_files.aedat3(EVENTS)[:-8])
    with pytest.warns(sw.SpikewrightWarning, match="29 whole events"):
        assert np.array_equal(sw.events.read(tmp_path / "a.aedat"), EVENTS[:-1])
    (tmp_path / "a.bin").write_bytes(bytes([1, 2, 128, 0, 9, 0, 240, 0, 0, 0, 3, 4, 0, 1, 0]))
    assert sw.events.read(tmp_path / "a.bin").tolist() == [(9, 1, 2, 1), (256 + 8192, 3, 4, 0)]


@pytest.mark.parametrize("write", [event_files.evt2, event_files.evt3])
def test_a_raw_header_that_names_no_encoding(tmp_path, write):
    (tmp_path / "a.raw").write_bytes(write(EVENTS, header=b"% Date 2019-01-01\n% system_ID 21\n"))
    assert np.array_equal(sw.events.read(tmp_path / "a.raw"), EVENTS)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{s:.6f} {x} {y} {p}"),
        ("240 180\n", "{s:.6f}000 {x} {y} {p}"),
        ("% geometry:240,180\n", "{x},{y},{p},{t}"),
        ("", "{x}\t{y}\t{t}\t{sign}"),
        ("\ufeffMy camera, 2026\r\n\r\nPolarity;Y;X;Time (ms)\r\n", "{p};{y};{x};{comma}\r\n"),
        (",timestamp,x,y,on\n", "{n},{t},{x},{y},{flag}"),
        ('"t_ns","x","y","p","note"\n', '"{t}000","{x}","{y}","{p}","none"'),
        ("t,y,x,p\n", "{t},{y},{x},{p},"),
        ("t [ms] x y p\n", "{comma} {x} {y} {p}"),
        ("t,x,y,p\nus,px,px,\n", "{t},{x},{y},{p}"),
        ("# User name: tobi\n", "{s:.6f} {x} {y} {p}"),
        (
            "# Format is time (float s), x, y, polarity (0=off, 1=on), signal/noise (1/0)\n# User: u\n",
            "{s} {x} {y} {p} 1",
        ),
        ("# columns: y x polarity time (ms)\n# made in 2026\n", "{y} {x} {p} {comma}"),
        ("# timestamp x y polarity\n", "{s:.6f} {x} {y} {p}"),
    ],
)
def test_text_as_people_save_it(tmp_path, header, row):
    rows = (
        row.format(
            n=n, t=t, x=x, y=y, p=p, s=t / 1e6, sign=2 * p - 1, flag=bool(p), comma=str(t / 1e3).replace(".", ",")
        )
        for n, (t, x, y, p) in enumerate(EVENTS.tolist())
    )
    (tmp_path / "a.csv").write_bytes((header + "\n".join(rows)).encode())
    assert np.array_equal(sw.events.read(tmp_path / "a.csv"), EVENTS)
    assert open_events(tmp_path / "a.csv").sensor == ((240, 180) if "240" in header else None)


@pytest.mark.parametrize("row", ["{s:.6f}000 {x} {y} {p}\n", "{t}, {x}, {y}, {sign}\r\n", "{s:.6f};{x}.0;{y};{p}\n\n"])
def test_plain_text_is_read_quickly_up_to_a_line_that_is_not(tmp_path, monkeypatch, row):
    monkeypatch.setattr(plain_text, "_BYTES_A_BLOCK", 2000)
    rng, path = np.random.default_rng(0), tmp_path / "events.txt"
    times = 1_504_645_177_000_001 + np.cumsum(rng.integers(0, 99, 500))
    events = make_events(times, *(rng.integers(0, end, 500) for end in (640, 480, 2)))
    lines = [row.format(t=t, s=t / 10**6, x=x, y=y, p=p, sign=2 * p - 1) for t, x, y, p in events.tolist()]
    path.write_bytes("".join(["\ufeff# A title\n", *lines]).rstrip().encode())
    with monkeypatch.context() as patch:
        patch.delattr(Table, "full_rows")
        assert np.array_equal(sw.events.read(path), events)
    path.write_bytes("".join([*lines[:400], "+", *lines[400:]]).encode())
    assert np.array_equal(sw.events.read(path), events)
    path.write_bytes("".join([*lines[:400], "x", *lines[400:]]).encode())
    line = 400 * row.count("\n") + 1
    with pytest.raises(sw.SpikewrightError, match=f"line {line}: column 1 holds 'x"):
        sw.events.read(path)


def test_arrays_in_their_usual_layouts(tmp_path):
    t, x, y, p = event_files.columns(EVENTS)
    tonic = np.rec.fromarrays([x, y, p > 0, t], names="x,y,p,t")
    np.save(tmp_path / "records.npy", tonic)
    np.save(tmp_path / "rows.npy", np.asfortranarray(np.column_stack([x, y, t / 1e6, 2 * p - 1])))
    np.savez_compressed(tmp_path / "columns.npz", T=t, X=x, Y=y, P=p, label=3)
    np.savez(tmp_path / "named.npz", events=tonic, label=3)
    with h5py.File(tmp_path / "dsec.h5", "w") as file:
        file["t_offset"], file["ms_to_idx"] = 1_000_000, np.zeros(7, np.uint64)
        for name, values in {
            "t": (t - 1_000_000).astype("u4"),
            "x": x.astype("u2"),
            "y": y.astype("u2"),
            "p": p.astype("u1"),
        }.items():
            file.create_dataset(f"events/{name}", data=values, **hdf5plugin.Blosc("zstd"))
    with h5py.File(tmp_path / "v2e.h5", "w") as file:
        file["events"] = np.column_stack([t, x, y, 2 * p - 1]).astype(np.uint32)
    with h5py.File(tmp_path / "nested.h5", "w") as file:
        file["davis/left/events"], file["davis/left/imu"] = (
            np.column_stack([x, y, t / 1e6, 2 * p - 1]),
            np.zeros((9, 6)),
        )
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["events"] = tonic
    assert np.array_equal(sw.events.read(tonic), EVENTS)
    for path in tmp_path.iterdir():
        assert np.array_equal(np.concatenate(list(open_events(path).blocks(7))), EVENTS), path.name


def saved(save, *arrays, **named):
    save(content := io.BytesIO(), *arrays, **named)
    return content.getvalue()


def zipped(content, name):
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, "text")


def stereo_hdf5(content):
    with h5py.File(content, "w") as file:
        file["davis/left/events"] = file["davis/right/events"] = np.zeros((9, 4))


def absurd_hdf5(content):
    with h5py.File(content, "w") as file:
        for name in "txyp":
            file.create_dataset(f"events/{name}", (10**13,), "u4", chunks=(1024,))


BAD = [
    ("a.dat", b"", "empty"),
    ("a.dat", b"t,x,y,p\n", "no table of numbers"),
    ("a.dat", b"\x89PNG\r\n\x1a\n\0", "an image.*events simulate"),
    ("a.dat", b"\0\1\2\3", "none of the formats"),
    ("a.txt", b"#ROSBAG V2.0\nE\0\0\0", "a ROS bag.*rosbags"),
    ("a.dat", b"Event Stream\2\0\0\1", "Event Stream.*faery"),
    ("a.h5", b"MATLAB 7.3 MAT-file, Platform: GLNXA64" + bytes(500), "a MATLAB file"),
    ("a.bin", gzip.compress(event_files.atis(EVENTS) * 9, mtime=0), "an archive.*unpack it"),
    ("a.npy", pickle.dumps(EVENTS), "a Python pickle"),
    ("a.npz", saved(zipped, "train/a.dat"), "archive or compressed"),
    ("a.npz", saved(zipped, "xl/workbook.xml"), "a spreadsheet"),
    ("a.txt", "0.1 2 3 1\n".encode("utf-16"), "UTF-16 text"),
    (
        "a.npy",
        saved(np.save, np.column_stack([*event_files.columns(EVENTS)]) % (2**40, 99, 99, 2) * (1, 1, 1, 3)),
        "from 0 to 3",
    ),
    ("a.h5", saved(stereo_hdf5), "several sets of events .*/davis/left, /davis/right"),
    ("a.dat", DAT_HEADER[:-2], "not followed by"),
    ("a.dat", b"% Width 99999999999\n% Height 9\n" + DAT_HEADER, "claims a sensor of"),
    ("a.raw", b"% evt 2.0\n" + event_files.evt3(EVENTS, b""), "is not EVT2"),
    ("a.raw", b"% format EVT4;height=320;width=320\n% end\n", "encoding is EVT4.*metavision_file_to_hdf5"),
    ("a.raw", b"% Date 2020-09", "header is cut off"),
    ("a.bin", np.random.default_rng(0).bytes(5000), "not ATIS events"),
    ("a.bin", bytes(5000), "not ATIS events"),
    ("a.npy", b"\x93NUMPY\1", "not a whole .npy"),
    (
        "a.npy",
        saved(np.save, np.zeros((9, 4))).replace(b"(9, 4), }" + b" " * 12, b"(9000000000000, 4), }"),
        "too short for",
    ),
    ("a.npy", saved(np.save, np.zeros((9, 3))), "neither records"),
    ("a.npz", saved(np.savez, t=[1, 2], x=[1], y=[1], p=[1]), "lists of one length"),
    ("a.npz", saved(np.savez, x=[1], y=[1]), "must hold arrays t, x, y and p"),
    ("a.h5", saved(absurd_hdf5), "far too small"),
    ("a.h5", saved(absurd_hdf5)[:900], "not a whole HDF5"),
    ("a.aedat4", b"#!AER-DAT4.0\r\n\xff\xff\xff\x7f", "header is cut off"),
    ("a.aedat4", event_files.aedat4(EVENTS[:0]) + b"\1\0\0\0\xff\xff\xff\x7f", "claims 2,147,483,647 bytes"),
    ("a.aedat", event_files.aedat3(EVENTS[:0]) + b"\1\0\1\0\x08\0\0\0" + b"\x7f" * 20, "header is damaged"),
    ("a.aedat", b"#!AER-DAT2.0\r\n" + b"\x7f" * 8, "names the wrong camera or none"),
    ("a.aedat", b"#!AER-DAT1.0\r\n", "version is '1.0'"),
    ("a.txt", b"0.1 2 3 1\n0.2 2.5 3 0\n", "x must be whole pixels, but event 1"),
    ("a.txt", b"0.1 2 3 1\n0.2 2 3\n0.3 2 3 1\n", "line 2: column 4 is empty"),
    ("a.csv", b"t,x,y,p\n5,2,3,\n6,2,3,\n7,2,3,\n", r"four columns.*values in 3 \(t, x, y\)"),
    ("a.txt", b"5 2 3 7\n4 2 3 9\n", "not in the order"),
    ("a.txt", b"".join(b"%d.5 2 3 1\n" % (40 * n) for n in range(200)), "name their unit"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[each[2] for each in BAD])
def test_bad_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sw.SpikewrightError, match=f"{name}.*{message}"):
        sw.events.read(tmp_path / name)


def test_a_folders_recordings_may_be_named_like_its_notices(tmp_path):
    (tmp_path / "licence_plate.dat").write_bytes(event_files.dat(EVENTS))
    (tmp_path / "license_plate.csv").write_text("t,x,y,p\n1,2,3,1\n5,3,2,0\n")
    (tmp_path / "LICENSE.txt").write_text("Version 2.0, January 2004\n")
    assert [path.name for path in files_in(tmp_path)] == ["licence_plate.dat", "license_plate.csv"]


def test_bad_files_in_a_folder_are_refused_at_once_within_a_gigabyte_and_lose_nothing(tmp_path):
    for number, (name, content, _) in enumerate(BAD):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / name).write_bytes(content)
    for name, content in {"good.dat": event_files.dat(EVENTS), ".DS_Store": b"\0", "README.txt": b"hello"}.items():
        (tmp_path / name).write_bytes(content)
    code = """import pathlib, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
from spikewright.cli.main import main
from spikewright.events import read
for path in pathlib.Path(sys.argv[3]).glob("*/*"):
    start = time.process_time()
    try: read(path)
    except ValueError: assert time.process_time() - start < 1, path
main()"""
    spikewright("events", "info", tmp_path)  # compiles
    done = python("-c", code, "events", "info", tmp_path, OPENBLAS_NUM_THREADS="1")
    assert (done.returncode, done.stderr.count("Error: "), "Traceback" in done.stderr) == (1, len(BAD), False)
    assert "good.dat: Prophesee DAT, 23x17 (inferred), 30 events" in done.stdout


def test_a_folder_says_what_it_leaves_out(tmp_path, capsys):
    for name, content in {"a.dat": event_files.dat(EVENTS), "b.bag": b"#ROSBAG V2.0\n", "c.csv": b"1,2\n3,4\n"}.items():
        (tmp_path / name).write_bytes(content)
    assert files_in(tmp_path) == [tmp_path / "a.dat"]
    assert re.search(r"Left out \(and 1 more.*b\.bag: it is a ROS bag", capsys.readouterr().err)
