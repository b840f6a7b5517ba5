"""The event stream: on crops beside PyTorch Geometric, and in whole scenes."""

from time import perf_counter

import numpy as np
from event_scenes import HD

import spikewright as sw
from speed import inputs
from speed.bench import sized
from speed.page import ratio
from speed.playing import each_kept_event, every_10_ms, microseconds_an_event
from spikewright.engine.events.batch import build_graphs
from spikewright.network.graph_network import GraphConv

MODELS = ("ncars", "ncars-crops", "ncars-paper")


def peer_task(network, clip):
    """The graphs of one recording and the network's sizes, for the peer to compute on."""
    rule = network.rule  # The peer never drops a node, so it gets no more than a window holds.
    clip = clip[clip["t"] < clip["t"][0] + rule.window][: rule.most_nodes * rule.keep_every]
    graphs = build_graphs([clip], rule, network.pool_sizes)
    convolutions = [
        (level, *layer.operation.root.shape)
        for layer, level in zip(network.layers, network.levels, strict=True)
        if isinstance(layer.operation, GraphConv)
    ]
    task = {
        "convolutions": convolutions,
        "past_only": not rule.edges.is_undirected,
        "features": graphs.features,
    }
    for index, level in enumerate(graphs.levels):
        task[f"edges{index}"] = np.stack([level.edges.sources, level.edges.targets])
        task[f"clusters{index}"] = level.clusters if index else []
    return task


def latencies(stream, question, recordings):
    """The median and the 99th percentile of one push and its answer, in microseconds."""
    ask, times = getattr(stream, question), []
    for chunks in recordings:
        stream.reset()
        for chunk in chunks:
            start = perf_counter()
            stream.push(chunk)
            ask()
            times.append((perf_counter() - start) * 1e6)
    return dict(zip(("Median call", "99th percentile"), np.percentile(times, [50, 99]), strict=True))


def crops(bench):
    clips, streams = inputs.crops(bench.data, sized(12, 1)), {name: sw.events.Stream(name) for name in MODELS}
    graphs = {name: [peer_task(stream.model.network, clip) for clip in clips] for name, stream in streams.items()}
    answers = bench.ask_peers("events", {name: {"graphs": each, "learns": False} for name, each in graphs.items()})
    for name, stream in streams.items():
        network = stream.model.network
        kept = len(build_graphs(clips, network.rule, network.pool_sizes).features) / sum(map(len, clips))
        for title, recordings, ways in (
            ("After each kept event", [each_kept_event(stream, clip) for clip in clips], ["subgraph"]),
            ("Every 10 ms", list(map(every_10_ms, clips)), ["subgraph", "whole"]),
        ):
            ours = microseconds_an_event(stream, "predict", recordings)
            peer = min(answers[name][way] for way in ways) * kept if answers[name] else None
            cells = {"PyTorch Geometric": peer, "Spikewright": ours, "Ratio": ratio(ours, peer)}
            cells |= latencies(stream, "predict", recordings)
            bench.row("crops", {"Model": f"`{name}`", "Prediction": title} | cells)


def scenes(bench):
    stream = sw.events.Stream("ncars", sensor=HD)
    for title, zoom, hertz in (
        ("Crops at their own size", 1, 0),
        ("Crops at up to three times their size", 3, 0),
        ("The same, with noise of 1 Hz in each pixel", 3, 1),
    ):
        windows = inputs.scenes(bench.data, sized(2, 1), zoom, hertz)
        recordings = [every_10_ms(inputs.end_to_end(windows))[: sized(None, 2)]]
        cells = {"Million events a second in the scene": sum(map(len, windows)) / len(windows) / inputs.WINDOW}
        cells["Million a second processed"] = 1 / microseconds_an_event(stream, "detect", recordings)
        bench.row("scenes", {"Scene": title} | cells | latencies(stream, "detect", recordings))


PARTS = (crops, scenes)
