"""Each event format's reader beside the fastest other one, on real events repeated to a large file."""

import sys
from functools import partial

import numpy as np
from harness import HERE
from timing import least_seconds

import spikewright as sw
from speed.bench import sized
from speed.inputs import count_in_chunks
from speed.page import ratio
from spikewright.events.formats.source import read_header

sys.path.append(str(HERE.parent / "tests"))
import event_files


def repeated(path, line_start, times):
    content, start = path.read_bytes(), read_header(path, line_start, b"% end")[1]
    return content[:start] + content[start:] * times


def files(samples):
    """For each format, its file's name and content."""
    laps = sized(10, 1)
    events = sw.events.read(samples / "gen3_sparklers.raw")
    many = np.tile(events, laps)
    many["t"] += np.repeat(np.arange(laps) * 100_000, len(events)) - events["t"][0]
    small = many.copy()
    small["x"], small["y"] = many["x"] % 128, many["y"] % 128
    return {
        "DAT": ("dat.dat", event_files.dat(many)),
        "EVT2": ("evt2.raw", repeated(samples / "gen3_sparklers.raw", b"% ", laps)),
        "EVT3": ("evt3.raw", repeated(samples / "gen41_sample.raw", b"% ", 3 * laps)),
        "ATIS": ("atis.bin", event_files.atis(small)),
        "AEDAT 2.0": ("aedat2.aedat", repeated(samples / "mnist_0_scale04_0001.aedat", b"#", 30 * laps)),
        "AEDAT 3.1": ("aedat3.aedat", event_files.aedat3(small[: 2 << 20], 500, has_frames=False)),
        "AEDAT 4": ("aedat4.aedat4", event_files.aedat4(many, packet=5000).replace(b"\0\0\0\0\3\0\0\0???", b"")),
        "Text": ("text.txt", (samples / "rpg_slider_depth_events_chunk.txt").read_bytes() * 2 * laps),
    }


def formats(bench):
    paths = {}
    for title, (name, content) in files(bench.data / "event-files").items():
        paths[title] = bench.scratch / name
        paths[title].write_bytes(content)
    for title, peer in bench.ask_peers("readers", paths).items():
        path = paths[title]
        whole, chunks = least_seconds([partial(sw.events.read, path), partial(count_in_chunks, path)], 0.2)
        millions = count_in_chunks(path) / 1e6
        cells = {"Peer": peer.get("name"), "Its speed": millions / peer["seconds"] if peer else None}
        cells |= {"`read`": millions / whole, "`read_chunks`": millions / chunks}
        bench.row("formats", {"Format": title} | cells | {"Ratio of `read`": ratio(whole, peer.get("seconds"))})


PARTS = (formats,)
