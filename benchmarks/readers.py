"""Each event format's reader beside the fastest other one, on real events repeated to a large file."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import HERE, command, run_peers
from timing import microseconds_each

import spikewright as sw
from spikewright.events.formats.source import read_header

sys.path.append(str(HERE.parent / "tests"))
import event_files


def repeated(path, line_start, times):
    content, start = path.read_bytes(), read_header(path, line_start, b"% end")[1]
    return content[:start] + content[start:] * times


def files(samples):
    events = sw.events.read(samples / "gen3_sparklers.raw")
    many = np.tile(events, 20)
    many["t"] += np.repeat(np.arange(20) * 100_000, len(events)) - events["t"][0]
    small = many.copy()
    small["x"], small["y"] = many["x"] % 128, many["y"] % 128
    return {
        "dat.dat": lambda: event_files.dat(many),
        "evt2.raw": lambda: repeated(samples / "gen3_sparklers.raw", b"% ", 20),
        "evt3.raw": lambda: repeated(samples / "gen41_sample.raw", b"% ", 50),
        "atis.bin": lambda: event_files.atis(small),
        "aedat2.aedat": lambda: repeated(samples / "mnist_0_scale04_0001.aedat", b"#", 600),
        "aedat3.aedat": lambda: event_files.aedat3(small[: 2 << 20], 500, has_frames=False),
        "aedat4.aedat4": lambda: event_files.aedat4(many, packet=5000).replace(b"\0\0\0\0\3\0\0\0???", b""),
        "text.txt": lambda: (samples / "rpg_slider_depth_events_chunk.txt").read_bytes() * 20,
    }


def compare(samples, folder):
    print(f"{'Million events a second':24}{'Whole':>8}{'Chunks':>8}{'Peer':>8}{'Ratio':>7}")
    for name, content in files(samples).items():
        (path := folder / name).write_bytes(content())
        count = len(sw.events.read(path))
        whole, chunks = (
            count / microseconds_each(lambda _, read=read: read(path), [0], 1, 0.01, 5)
            for read in (sw.events.read, lambda path: sum(map(len, sw.events.read_chunks(path))))
        )
        (peer,) = run_peers("readers", {}, path)
        speed = count / peer["microseconds"]
        print(f"{path.stem:24}{whole:8.0f}{chunks:8.0f}{speed:8.0f}{whole / speed:6.1f}x  {peer['name']}", flush=True)
        path.unlink()


def large(samples, folder):
    """A 1280x720 camera's recording, repeated with its clock moved on."""
    path = samples / "gen41_sample.raw"
    header, start = read_header(path, b"% ", b"% end")
    words = np.fromfile(path, "<u2", offset=start)
    is_high = words >> 12 == 8
    for repeats in (330, 3300):
        with (folder / "large.raw").open("wb") as file:
            file.write(header.encode())
            for lap in range(repeats):
                np.where(is_high, 8 << 12 | words + 3 * lap & 4095, words).astype("<u2").tofile(file)
        size = (folder / "large.raw").stat().st_size / 1e9
        for verb in ("info", "classify"):
            print(f"spikewright events {verb}, {size:.1f} GB: {command('events', verb, folder / 'large.raw', runs=1)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of real event files")
    with tempfile.TemporaryDirectory() as scratch:
        for part in (compare, large):
            part(parser.parse_args().samples, Path(scratch))
