"""Every reader gives the origin at the top left, and 1 for brighter."""

import struct
from pathlib import Path

import event_files
import numpy as np
import pytest
from scipy.spatial import KDTree

import spikewright as sw
from spikewright.events.arrays import make_events
from spikewright.events.classify import View, classify_whole

EVENTS = make_events(np.arange(40) * 9, np.arange(40) * 3, np.arange(40) * 7 % 101, np.arange(40) % 3 == 0)


def written(folder, content, name="a.aedat"):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize(
    ("chip", "address", "event"),
    [
        ("ch.unizh.ini.jaer.chip.retina.DVS128", 3 << 8 | 5 << 1 | 0, (122, 124, 1)),
        ("ch.unizh.ini.jaer.chip.retina.Tmpdiff128", 3 << 8 | 5 << 1 | 1, (122, 124, 0)),
        ("ch.unizh.ini.jaer.chip.retina.DVS640", 3 << 11 | 5 << 1 | 1, (634, 476, 1)),
        ("eu.seebetter.ini.chips.davis.DAVIS240C", 3 << 22 | 5 << 12 | 1 << 11, (234, 176, 1)),
        ("eu.seebetter.ini.chips.davis.Davis346blue", 3 << 22 | 5 << 12, (340, 256, 0)),
        ("eu.seebetter.ini.chips.davis.Davis208PixelParade", 3 << 22 | 5 << 12, (202, 188, 1)),
        ("DAVI346", 3 << 22 | 5 << 12, (340, 256, 0)),
    ],
)
def test_an_aedat2_address_is_the_pixel_that_jaer_shows(tmp_path, chip, address, event):
    content = f"#!AER-DAT2.0\r\n# AEChip: {chip}\r\n".encode() + struct.pack(">II", address, 7)
    assert sw.events.read(written(tmp_path, content)).tolist() == [(7, *event)]


@pytest.mark.parametrize(
    ("chip", "sensor"), [(b"DVS128", None), (b"D", (240, 180)), (b"D", (346, 260)), (b"DVS640", (640, 480))]
)
def test_an_aedat2_header_that_names_no_camera(tmp_path, chip, sensor):
    title = b"# Created by AEDat2Output in v2e (a simulator)" if sensor else b"# This is a raw AE data file"
    content = event_files.aedat2(EVENTS, chip, sensor).replace(b"# AEChip: " + chip, title)
    assert np.array_equal(sw.events.read(written(tmp_path, content)), EVENTS)


def test_a_stray_address_is_left_out_and_the_wrong_camera_is_refused(tmp_path):
    content = event_files.aedat2(EVENTS) + struct.pack(">II", 400 << 22, 999)
    with pytest.warns(sw.SpikewrightWarning, match="1 of its events lie off the sensor"):
        assert np.array_equal(sw.events.read(written(tmp_path, content)), EVENTS)
    with pytest.raises(sw.SpikewrightError, match="names the wrong camera"):
        sw.events.read(written(tmp_path, content.replace(b"Davis346red", b"DAVIS240C")))


def test_jaer_also_counts_rows_from_the_bottom_in_aedat4_and_text(tmp_path):
    stored = make_events(EVENTS["t"], EVENTS["x"], 259 - EVENTS["y"], EVENTS["p"])
    assert np.array_equal(sw.events.read(written(tmp_path, event_files.aedat4(stored, module="jAER"))), EVENTS)
    legend = "# created Mon\n# dvs-events: One event per line:  timestamp(int32 us) x y polarity(off/on=0/1)"
    rows = "".join("\n{} {} {} {}".format(*event) for event in stored.tolist())
    assert np.array_equal(sw.events.read(written(tmp_path, (legend + rows).encode(), "a.txt")), EVENTS)
    with pytest.raises(sw.SpikewrightError, match="polarities are flipped"):
        sw.events.read(written(tmp_path, (legend + " (flipped)" + rows).encode(), "a.txt"))


def test_a_model_from_before_the_turn_warns_on_aedat2_alone(tmp_path):
    old = sw.load(Path(__file__).parents[1] / "stored/format1-events-past.safetensors")
    with pytest.warns(sw.SpikewrightWarning, match="upside down.*train it again"):
        classify_whole(old, View(), written(tmp_path, event_files.aedat2(EVENTS)))
    classify_whole(old, View(), written(tmp_path, event_files.aedat3(EVENTS)))
    assert not any(sw.load(name).predates_turned_aedat2 for name in ("ncars", "ncars-paper", "nmnist"))


def test_digits_keep_their_labels_through_a_dvs128(data, tmp_path):
    right = 0
    for path in (paths := sorted(data.glob("nmnist/[Tt]est/*/*.bin"))[::4]):
        content = event_files.aedat2(sw.events.read(path), b"DVS128")
        stream = sw.events.Stream("nmnist", sensor=(128, 128), region=(0, 0, 34, 34))
        stream.push(sw.events.read(written(tmp_path, content)))
        right += stream.predict().label == path.parent.name
    assert right >= len(paths) - 2 > 20


@pytest.mark.parametrize(
    "name",
    [
        "dvs128_jaer_foam90.aedat",
        "mnist_0_scale04_0001.aedat",
        "davis240_IMU_translBoxes.aedat",
        "davis346_trimmed.aedat4",
    ],
)
def test_the_lone_events_of_real_recordings_are_brighter(data, name):
    """Leak currents make an iniVation pixel send "brighter" now and then with no change in light."""
    events = sw.events.read(data / "event-files" / name)
    points = np.column_stack([events["x"], events["y"], (events["t"] - events["t"][0]) / 10_000])
    is_lone = KDTree(points).query(points, 2)[0][:, 1] > 4
    assert is_lone.sum() > 50
    assert events["p"][is_lone].mean() > 0.7


def test_a_real_davis_has_the_boxes_on_its_desk_below_the_empty_wall(data):
    rows = sw.events.read(data / "event-files/davis240_IMU_translBoxes.aedat")["y"]
    assert (rows >= 120).sum() > 2 * (rows < 60).sum()
