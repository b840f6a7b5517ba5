import event_files
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spikewright as sw
from spikewright.events.arrays import make_events
from spikewright.events.formats import ecf, open_events


def bursts(seed, count=40):
    """Runs of one time, row and polarity, of up to 300 events, as a sensor reads them out."""
    rng = np.random.default_rng(seed)
    lengths = rng.choice([1, 2, 14, 15, 31, 127, 300], count)
    steps = rng.choice([0, 1, 14, 15, 16, 255, 2**20], count)
    t, y, p = (
        each.repeat(lengths) for each in (steps.cumsum(), rng.integers(720, size=count), rng.integers(2, size=count))
    )
    return make_events(t, rng.choice([1, 1, 2, 5, 6], len(t)).cumsum() % 1280, y, p)


@pytest.mark.parametrize("flags", [None, 0, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_hdf5_plain_and_in_each_form_of_ecf(tmp_path, flags, seed):
    (path := tmp_path / "a.hdf5").write_bytes(event_files.prophesee_hdf5(events := bursts(seed), flags, chunk=1001))
    assert np.array_equal(sw.events.read(path), events)
    assert open_events(path).sensor == (1280, 720)


def test_an_ecf_file_that_was_added_to_without_the_plug_in(tmp_path):
    events = bursts(0)[:300]
    (path := tmp_path / "a.hdf5").write_bytes(event_files.prophesee_hdf5(events[:200], flags=2, chunk=100))
    with h5py.File(path, "a") as file:
        table = file["CD/events"]
        table.resize((300,))
        table.id.write_direct_chunk((200,), events[[*"xypt"]][200:].astype(table.dtype).tobytes(), filter_mask=1)
    assert np.array_equal(sw.events.read(path), events)


@settings(max_examples=150)
@given(st.integers(0, 2), st.floats(0, 0.999), st.integers(0, 255))
def test_a_cut_ecf_chunk_is_refused_and_a_changed_one_does_no_harm(flags, share, byte):
    chunk = bytearray(event_files.ecf_chunk(bursts(0, 6), flags))
    with pytest.raises(sw.SpikewrightError, match="damaged"):
        ecf.decompress(bytes(chunk[: int(share * len(chunk))]))
    chunk[int(share * len(chunk))] = byte
    try:
        outcome = {*ecf.decompress(bytes(chunk))["p"].tolist()} <= {0, 1}
    except sw.SpikewrightError as error:
        outcome = "damaged" in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("header", "is_legacy"),
    [
        (b"% evt 2.1\n% system_ID 64\n", False),
        (b"% evt 2.1\n% system_ID 49\n", True),
        (b"% format EVT21;endianness=legacy;height=720;width=1280\n", True),
        (b"% endianness little\n% format EVT21\n% system_ID 49\n", False),
    ],
)
def test_evt21_in_both_orders_with_many_events_a_word(tmp_path, header, is_legacy):
    (path := tmp_path / "a.raw").write_bytes(event_files.evt21(events := bursts(0), header + b"% end\n", is_legacy))
    assert path.stat().st_size < 2 * len(events)
    assert np.array_equal(sw.events.read(path), events)
    assert np.array_equal(np.concatenate(list(open_events(path).blocks(3))), events)


@pytest.mark.parametrize(
    ("lines", "sensor"),
    [
        (b"% system_ID 21\n", (640, 480)),
        (b"% integrator_name Prophesee\n% system_ID 40\n", (640, 480)),
        (b"% system_ID 49\n", (1280, 720)),
        (b"% system_ID 49\n% geometry 640x512\n", (640, 512)),
        (b"% integrator_name CenturyArks\n% plugin_name evc3a_plugin_gen31\n% system_ID 49\n", (640, 480)),
        (b"% system_ID 7\n", None),
    ],
)
def test_the_size_of_a_sensor_with_no_geometry_line(tmp_path, lines, sensor):
    (tmp_path / "a.raw").write_bytes(event_files.evt2(bursts(0, 3), b"% evt 2.0\n" + lines))
    assert open_events(tmp_path / "a.raw").sensor == sensor


def test_a_damaged_heap_of_strings_is_refused_and_does_not_hang(tmp_path):
    content = bytearray(event_files.prophesee_hdf5(bursts(0, 3)))
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    (tmp_path / "a.hdf5").write_bytes(content)
    with pytest.raises(sw.SpikewrightError, match="not a whole HDF5 file"):
        sw.events.read(tmp_path / "a.hdf5")
