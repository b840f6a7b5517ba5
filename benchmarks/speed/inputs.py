"""The samples, networks and files that several sections time."""

from functools import cache

import numpy as np
from event_scenes import HD, WINDOW, compose, with_noise

import spikewright as sw
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.patients import DS2
from spikewright.events.dataset import find_dataset
from spikewright.events.formats import read_in_order
from spikewright.events.formats.source import read_header

FS = 360
NIR_FILES = {"CNN": ("cnn_sinabs.nir", 1), "Recurrent": ("braille_noDelay_bias_zero.nir", 1e-4)}


@cache
def beats(data, model="heartbeat-thesis"):
    """The test beats in the model's form, shuffled, and their labels."""
    test = sw.ecg.load_splits(data / "mitdb", sw.load(model).preprocessing).test
    order = np.random.default_rng(0).permutation(len(test))
    return test.x[order], test.y[order]


@cache
def ecg(data, hours):
    """The records of people whom the monitor never saw, end to end."""
    signals = [read_record(data / f"mitdb/{name}.hea").signal for name in sorted(DS2)[: int(2 * hours) + 1]]
    return np.resize(np.concatenate(signals), round(hours * 3600 * FS))


def nir_network(data, name):
    file, dt = NIR_FILES[name]
    return sw.load(data / "nir" / file, dt=dt)


def n_mnist(data, count):
    """300 frames of 1 ms, as (polarity, y, x)."""
    paths = sorted(data.glob("nmnist/Test/*/*"))[::6][:count]
    x = np.zeros((len(paths), 300, 2, 34, 34), np.float32)
    for frames, events in zip(x, map(read_in_order, paths), strict=True):
        events = events[events["t"] < 300_000]
        np.add.at(frames, (events["t"] // 1000, events["p"].astype(int), events["y"], events["x"]), 1)
    return x


def touches(count):
    """The recurrent network's Braille data is not public, so each channel fires at a rate of its own."""
    rng = np.random.default_rng(0)
    return (rng.random((count, 256, 12)) < rng.uniform(0, 0.2, (count, 1, 12))).astype(np.float32)


def crops(data, count):
    """Test recordings of N-Cars, each 100 ms long."""
    test = find_dataset(data / "ncars").test
    return [test[index].events() for index in np.random.default_rng(0).choice(len(test), count, replace=False)]


def scenes(data, count, most_zoom=1, hertz=0):
    """Views of 1280x720 for 100 ms, each composed of 40 crops, with this much noise in each pixel."""
    rng, parts = np.random.default_rng(0), crops(data, 40 * count)
    views = (compose(parts[first::count], rng.uniform(1, most_zoom, 40), HD, rng)[0] for first in range(count))
    return [with_noise(each, HD, hertz, rng) for each in views]


def end_to_end(windows):
    events = np.concatenate(windows)
    events["t"] += np.repeat(np.arange(len(windows)) * WINDOW, list(map(len, windows)))
    return events


def write_raw(data, path, laps):
    """A 1280x720 camera's EVT3 recording, repeated with its clock moved on. Gives the number of events."""
    sample = data / "event-files/gen41_sample.raw"
    header, start = read_header(sample, b"% ", b"% end")
    words = np.fromfile(sample, "<u2", offset=start)
    is_high_time = words >> 12 == 8
    with path.open("wb") as file:
        file.write(header.encode())
        for lap in range(laps):
            np.where(is_high_time, 8 << 12 | words + 3 * lap & 4095, words).astype("<u2").tofile(file)
    return laps * len(sw.events.read(sample))


def count_in_chunks(path):
    return sum(map(len, sw.events.read_chunks(path)))
