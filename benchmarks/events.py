"""The event stream beside PyTorch Geometric with torch-spline-conv, on one thread. Run it on a quiet machine."""

import argparse
import resource
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from harness import command, run_peers

import spikewright as sw
from spikewright.engine.events.batch import build_graphs
from spikewright.engine.events.operations import convolve
from spikewright.events.dataset import find_dataset
from spikewright.network.graph_network import GraphConv
from spikewright.training.trainable_graph import kernel_basis

MODELS = ("ncars", "ncars-paper")


def peer_task(network, clip):
    """The graphs of one recording and the network's sizes, for the peer to compute on."""
    graphs = build_graphs([clip], network.rule, network.pool_sizes)
    convolutions = [
        (level, *layer.operation.root.shape)
        for layer, level in zip(network.layers, network.levels, strict=True)
        if isinstance(layer.operation, GraphConv)
    ]
    task = {
        "convolutions": convolutions,
        "past_only": not network.rule.edges.is_undirected,
        "features": graphs.features,
    }
    for index, level in enumerate(graphs.levels):
        task[f"edges{index}"] = np.stack([level.edges.sources, level.edges.targets])
        task[f"clusters{index}"] = level.clusters if index else []
    return task


def latencies(stream, clips, cuts):
    """Seconds for each push and prediction, where `cuts(clip)` gives the chunks' ends."""
    times = []
    for clip in clips:
        stream.reset()
        for chunk in np.split(clip, cuts(clip)):
            start = perf_counter()
            stream.push(chunk)
            stream.predict()
            times.append(perf_counter() - start)
    return np.array(times) * 1e6


def compare(name, clips):
    stream = sw.events.Stream(name)
    network, keep = stream.model.network, stream.keep_every
    events, kept = sum(map(len, clips)), sum(len(clip[::keep]) for clip in clips)
    tasks = {
        f"{index}/{key}": value for index, clip in enumerate(clips) for key, value in peer_task(network, clip).items()
    }
    (peer,) = run_peers("events", tasks, "stream")
    print(f"\n{name}: {len(clips)} recordings, {events:,} events, {kept:,} kept; microseconds")
    print(f"{'':44}{'kept event':>11}{'raw event':>11}{'call: median':>14}{'99th':>10}{'peer / this':>13}")
    rows = {"PyG, K-hop subgraph after each kept event": (peer["mean"], peer["median"], peer["p99"])}
    rows["PyG, whole graph every 10 ms"] = (peer["whole"] / kept, np.nan, np.nan)
    for title, cuts in {
        "Stream, a prediction after each kept event": lambda clip: np.arange(keep, len(clip), keep),
        "Stream, a prediction every 10 ms": lambda clip: np.searchsorted(clip["t"], np.arange(1, 10) * 10_000),
    }.items():
        times = np.median([latencies(stream, clips, cuts) for _ in range(3)], axis=0)
        rows[title] = (times.sum() / kept, *np.percentile(times, [50, 99]))
    for title, (mean, median, p99) in rows.items():
        print(
            f"{title:44}{mean:11,.2f}{mean * kept / events:11,.2f}{median:14,.1f}{p99:10,.1f}{peer['mean'] / mean:12,.0f}x"
        )


def training(clips):
    """Forward and backward through three 16-channel spline layers on the default model's event graph."""
    network = sw.load("ncars").network
    level = build_graphs(clips, network.rule, network.pool_sizes).levels[0]
    basis = torch.tensor(kernel_basis(network.rule, on_events=True), dtype=torch.float32)
    layers = [[torch.randn(shape, requires_grad=True) for shape in ((75, 16, 16), (16, 16))] for _ in range(3)]
    times = []
    for _ in range(6):
        x, start = torch.rand(len(level), 16), perf_counter()
        for weight, root in layers:
            x = convolve(x, level, torch.einsum("ak,kio->aio", basis, weight), root, "mean").relu()
        x.sum().backward()
        times.append((perf_counter() - start) / len(level) * 1e6)
    (peer,) = run_peers("events", {f"0/{key}": value for key, value in peer_task(network, clips[0]).items()}, "train")
    ours = np.median(times)
    print(
        f"\nTraining, microseconds a node: {ours:.2f}; torch-spline-conv {peer['node']:.0f} ({peer['node'] / ours:.0f}x)"
    )


def frame_cnn():
    """The multiplies of dense 3x3 convolutions of the same widths on a two-channel histogram of the area."""
    network = sw.load("ncars").network
    scales = np.cumprod([1, *network.pool_sizes])
    multiplies = sum(
        9
        * layer.operation.root.size
        * -(-network.rule.width // scales[level])
        * -(-network.rule.height // scales[level])
        for layer, level in zip(network.layers, network.levels, strict=True)
        if isinstance(layer.operation, GraphConv)
    )
    print(f"A frame CNN of the same widths: {multiplies / 1e6:.1f} M multiplies a frame")


def endurance(name, clips, total):
    """Recordings played end to end from just below 2**32 microseconds, with a prediction every 10 ms."""
    stream, lap = sw.events.Stream(name), np.concatenate(clips)
    lap["t"] += 2**32 - 10**6 + np.repeat(np.arange(len(clips)) * 100_000, list(map(len, clips)))
    chunks = np.split(lap, np.searchsorted(lap["t"], lap["t"][0] + np.arange(1, 10 * len(clips)) * 10_000))
    for tenth in range(1, 11):
        start, before = perf_counter(), stream.counts.events
        while stream.counts.events < total * tenth // 10:
            for chunk in chunks:
                stream.push(chunk)
                stream.predict()
            lap["t"] += 100_000 * len(clips)
        each = (perf_counter() - start) / (stream.counts.events - before) * 1e6
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{name}: {stream.counts.events:>11,} events, {each:.2f} microseconds each, peak {memory:.1f} MB")


def commands(path, clips):
    with tempfile.TemporaryDirectory() as folder:
        long = np.concatenate(clips * 50)
        long["t"] += np.repeat(np.arange(50 * len(clips)) * 100_000, list(map(len, clips)) * 50)
        np.save(f"{folder}/long.npy", long)
        for name, cost in {
            "one clip, first use": command("events", "classify", path, runs=1, NUMBA_CACHE_DIR=folder),
            "one clip": command("events", "classify", path),
            f"{len(long):,} events": command("events", "classify", f"{folder}/long.npy", runs=1),
        }.items():
            print(f"spikewright events classify, {name}: {cost}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ncars", type=Path, help="the N-Cars folder")
    parser.add_argument("--endurance", type=int, metavar="EVENTS", help="instead, stream this many events")
    arguments = parser.parse_args()
    test = find_dataset(arguments.ncars).test
    paths = [test[index].path for index in np.random.default_rng(0).choice(len(test), 24, replace=False)]
    recordings = list(map(sw.events.read, paths))
    torch.set_num_threads(1)
    for model in MODELS:
        if arguments.endurance:
            endurance(model, recordings, arguments.endurance)
        else:
            compare(model, recordings)
    if not arguments.endurance:
        training(recordings)
        frame_cnn()
        commands(paths[0], recordings)
