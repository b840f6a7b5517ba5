"""What ten times the input takes through Python, in time and in memory."""

import mmap
import tracemalloc
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
from event_scenes import HD
from networks import samples
from timing import least_seconds

import spikewright as sw
from speed import inputs
from speed.bench import sized
from speed.page import growth
from speed.playing import every_10_ms, play


def megabytes(work):
    """The peak of what it allocates, its result included."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compare(bench, title, size, run, tenths, whole):
    """The small time is the mean over the large input's ten parts, so that both sides do the same work."""

    def each_tenth():
        for each in tenths:
            run(each)

    with bench.attempt(title):
        small, large = least_seconds([each_tenth, partial(run, whole)], 1)
        cells = {"Seconds": small / 10, "Seconds at 10x": large, "Growth": growth(small / 10, large)}
        cells |= {"MB": megabytes(partial(run, tenths[0])), "MB at 10x": megabytes(partial(run, whole))}
        bench.row("python", {"Call": title, "Smaller input": size} | cells)


def by_rows(bench, title, unit, run, x):
    compare(bench, title, f"{len(x) // 10:,} {unit}", run, np.split(x, 10), x)


def networks(bench):
    beats, images = inputs.beats(bench.data)[0][: sized(20_000, 200)], samples(bench.data, "resnet20.onnx")[0]
    by_rows(bench, "`run`, rate code", "beats", partial(sw.load("heartbeat-thesis").run, threads=1), beats)
    resnet = sw.convert(bench.data / "models/resnet20.onnx", images[:12], code="radix")
    by_rows(bench, "`run`, radix code", "images", partial(resnet.run, threads=1), images[: sized(1000, 20)])
    recurrent, x = inputs.nir_network(bench.data, "Recurrent"), inputs.touches(sized(10_000, 100))
    by_rows(bench, "`run_sequence`", "samples", partial(recurrent.run_sequence, threads=1), x)
    by_rows(bench, "`start().run`", "steps", lambda frames: recurrent.start().run(frames), x.reshape(-1, 12))


def monitor(bench):
    signal = inputs.ecg(bench.data, sized(10, 0.5))
    by_rows(bench, "`Monitor.push`", "samples", lambda part: sw.ecg.Monitor(inputs.FS).push(part), signal)


def streams(bench):
    """The small input is long enough for the stream's window to be full most of the time."""
    crops, scene = inputs.crops(bench.data, sized(20, 1)), inputs.scenes(bench.data, 1)[0]
    scene = scene[scene["x"] < HD[0] // 10]
    for question, sensor, windows in (("predict", None, crops), ("detect", HD, [scene] * sized(10, 1))):
        run = partial(play, sw.events.Stream("ncars", sensor=sensor), question)
        tenth, whole = ([every_10_ms(inputs.end_to_end(windows * laps))] for laps in (1, 10))
        size = f"{sum(map(len, windows)):,} events"
        compare(bench, f"`Stream.push` and `{question}`", size, run, [tenth] * 10, whole)


def readers(bench):
    small, large, laps = bench.scratch / "small.raw", bench.scratch / "large.raw", sized(15, 1)
    size = f"{inputs.write_raw(bench.data, small, laps):,} events"
    inputs.write_raw(bench.data, large, 10 * laps)
    compare(bench, "`events.read`", size, sw.events.read, [small] * 10, large)
    compare(bench, "`events.read_chunks`", size, inputs.count_in_chunks, [small] * 10, large)


def endure(bench, title, lap, laps_in_a_tenth):
    """`lap` runs the next stretch of an endless input."""
    seconds, sizes = [], []
    for _ in range(10):
        start = process_time()
        for _ in range(laps_in_a_tenth):
            lap()
        seconds.append(process_time() - start)
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6)
    cells = {"Second tenth, seconds": seconds[1], "Last tenth, seconds": seconds[-1]}
    bench.row("endurance", {"Run": title} | cells | {"MB gained after the first tenth": sizes[-1] - sizes[0]})


def endurance(bench):
    tenth = sized(10_000_000, 100_000)
    live, frames = inputs.nir_network(bench.data, "Recurrent").start(), inputs.touches(400).reshape(-1, 12)[:100_000]
    endure(bench, "The recurrent network, 100 million steps", partial(live.run, frames), tenth // len(frames))
    stream, events = sw.events.Stream("ncars"), inputs.end_to_end(inputs.crops(bench.data, 20))
    duration, chunks = int(events["t"][-1]) + 1, every_10_ms(events)

    def lap():
        for chunk in chunks:
            stream.push(chunk)
            stream.predict()
            chunk["t"] += duration

    endure(bench, "`ncars`, 100 million events", lap, -(-tenth // len(events)))


PARTS = (networks, monitor, streams, readers, endurance)
