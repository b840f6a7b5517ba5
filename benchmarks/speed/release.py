"""This version beside release 0.1, whose source `--release` names."""

import os
import sys

import numpy as np
from event_scenes import HD
from harness import run_peers
from networks import CALIBRATION, samples
from timing import is_quick

from speed import inputs
from speed.bench import command, sized
from speed.page import times


def compare(bench, task, unit, released, ours):
    cells = {"Release 0.1": released, "This version": ours, "Times as fast": times(released / ours)}
    bench.row("tasks", {"Task": task, "Unit": unit} | cells)


def streams(bench):
    if not bench.release:
        return
    crops, scene = inputs.crops(bench.data, sized(60, 4)), inputs.end_to_end(inputs.scenes(bench.data, sized(3, 1)))
    # The stream's options, its question, whether that is asked after each event, and the recordings.
    by_event, by_time = ({}, "predict", True, crops[: sized(12, 1)]), ({}, "predict", False, crops)
    shrunk, boxes = (({"sensor": HD}, question, False, [scene]) for question in ("predict", "detect"))
    kinds = {"by event": by_event, "by time": by_time, "shrunk": shrunk}
    # The release's `ncars` has the weights that now ship as `ncars-crops`.
    sides = [
        ({name: ("ncars", *case) for name, case in kinds.items()}, os.environ | {"PYTHONPATH": str(bench.release)}),
        ({name: ("ncars-crops", *case) for name, case in kinds.items()} | {"boxes": ("ncars", *boxes)}, None),
    ]
    rounds = [
        [run_peers("release", {"cases": cases}, python=sys.executable, environment=where)[0] for cases, where in sides]
        for _ in range(sized(2, 1))
    ]
    old, new = ({name: min(it[name] for it in side) for name in side[0]} for side in zip(*rounds, strict=True))
    for task, before, after in (
        ("Crops, a prediction after each event", "by event", "by event"),
        ("Crops, a prediction every 10 ms", "by time", "by time"),
        ("A shrunk 1280x720 view, a prediction every 10 ms", "shrunk", "shrunk"),
        ("Boxes at 1280x720 every 10 ms, against the release on crops", "by time", "boxes"),
        ("The same, against the release on the shrunk view", "shrunk", "boxes"),
    ):
        compare(bench, task, "µs an event", old[before], new[after])


def converting(bench):
    if not bench.release:
        return

    def seconds(model, count, *options, **environment):
        np.save(calibration := bench.scratch / "calibration.npy", samples(bench.data, model)[0][:count])
        files = bench.data / "models" / model, "--calibration", calibration, "-o", bench.scratch / "converted"
        return command("convert", *files, *options, runs=1, **environment).seconds

    def warm_seconds(*options, **environment):
        small = seconds("mnist_allconv.h5", 12, *options, **environment)  # It compiles the engine, if need be.
        return small if is_quick() else seconds("resnet20.onnx", CALIBRATION, *options, **environment)

    released = warm_seconds(PYTHONPATH=str(bench.release))
    compare(bench, "Converting ResNet-20 with default settings", "Seconds", released, warm_seconds())
    compare(bench, "Converting ResNet-20 to the rate code", "Seconds", released, warm_seconds("--code", "rate"))


PARTS = (streams, converting)
