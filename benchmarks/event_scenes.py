"""How well `ncars` finds cars in composed scenes, under noise and in recordings without any.

A composed scene is made of N-Cars' crops. Each is enlarged by sending an event from every pixel that its own then
covers or, with --faint, by only spreading its events out. Training enlarges its recordings in the same two ways.
"""

import argparse
from pathlib import Path

import numpy as np

import spikewright as sw
from spikewright.events.arrays import make_events
from spikewright.events.augment import merged
from spikewright.events.dataset import find_dataset, hold_out
from spikewright.events.finder import LEAST_SCORE

WINDOW, VGA, HD = 100_000, (640, 480), (1280, 720)


def enlarged(events, zoom, is_faint):
    x, y = ((events[axis] * zoom).astype(int) for axis in "xy")
    if is_faint:
        return make_events(events["t"], x, y, events["p"])
    right, bottom = (((events[axis] + 1) * zoom).astype(int) for axis in "xy")
    steps = [(dx, dy, (x + dx < right) & (y + dy < bottom)) for dx in range(4) for dy in range(4)]
    return merged([make_events(events["t"][at], x[at] + dx, y[at] + dy, events["p"][at]) for dx, dy, at in steps])


def overlap(box, other):
    """Of two (left, top, width, height), over their union."""
    box, other = np.array(box, float), np.array(other, float)
    shared = np.maximum(np.minimum(box[:2] + box[2:], other[:2] + other[2:]) - np.maximum(box[:2], other[:2]), 0).prod()
    return shared / (box[2:].prod() + other[2:].prod() - shared)


def compose(crops, zooms, sensor, rng, is_faint=False):
    """The events of those crops that find a free place, and each one's box or None."""
    parts, boxes = [], []
    for crop, zoom in zip(crops, zooms, strict=True):
        size = [int((crop[axis].max() + 1) * zoom) for axis in "xy"]
        tries = ((*rng.integers(0, np.subtract(sensor, size) + 1), *size) for _ in range(30))
        boxes.append(next((box for box in tries if not any(overlap(box, each) for each in boxes if each)), None))
        if boxes[-1]:
            parts.append(enlarged(crop, zoom, is_faint))
            parts[-1]["x"] += boxes[-1][0]
            parts[-1]["y"] += boxes[-1][1]
    return merged(parts), boxes


def with_noise(events, sensor, hertz, rng, lead=0):
    """The noise begins `lead` microseconds before the window. A camera's has always been running."""
    count = int(hertz * sensor[0] * sensor[1] * (lead + WINDOW) / 1e6)
    t, x, y, p = (rng.integers(0, end, count) for end in (lead + WINDOW, *sensor, 2))
    return merged([events, make_events(t - lead, x, y, p)])


def shown(stream, events):
    stream.reset()
    stream.push(events)
    return stream


def average_precision(scenes):
    """The area under the interpolated curve, at an overlap of 0.5. Each scene is its detections and its true boxes."""
    outcomes = []
    for found, boxes in scenes:
        left = list(boxes)
        for each in found:
            best = max(left, key=lambda box: overlap(box, each.box), default=None)
            outcomes.append((each.score, best is not None and overlap(best, each.box) >= 0.5))
            left = [box for box in left if not (outcomes[-1][1] and box is best)]
    is_right = np.array([right for _, right in sorted(outcomes, reverse=True)], float)
    precision = np.maximum.accumulate((is_right.cumsum() / np.arange(1, len(is_right) + 1))[::-1])[::-1]
    return precision @ is_right / sum(len(boxes) for _, boxes in scenes)


def scenes(model, pick, count, rng, is_faint):
    stream, results = sw.events.Stream(model, sensor=VGA), []
    for _ in range(count):
        cars = pick("cars", rng.integers(1, 5))
        crops = cars + pick("background", 12)
        events, boxes = compose(crops, rng.uniform(1, 3, len(crops)), VGA, rng, is_faint)
        results.append((shown(stream, events).detect(least_score=0.05), [box for box in boxes[: len(cars)] if box]))
    listed = [([each for each in found if each.score >= LEAST_SCORE], boxes) for found, boxes in results]
    print(
        f"{count} composed scenes, 1 to 4 cars among up to 12 backgrounds: AP {average_precision(results):.3f}, "
        f"and {average_precision(listed):.3f} of the boxes that are listed by default"
    )


def alone(model, pick, count, rng, sensor, most_zoom=1, hertz=0, lead=0, is_faint=False):
    stream, shares = sw.events.Stream(model, sensor=sensor), {}
    for label in ("cars", "background"):
        rows = []
        for crop in pick(label, count):
            events, (box,) = compose([crop], [rng.uniform(1, most_zoom)], stream.sensor, rng, is_faint)
            shown(stream, with_noise(events, stream.sensor, hertz, rng, lead) if hertz else events)
            rows.append((stream.predict().label == "cars", any(overlap(box, it.box) >= 0.5 for it in stream.detect())))
        shares[label] = np.mean(rows, axis=0)
    noise = f"{hertz} Hz" + f" that began {lead // 1000} ms earlier" * (lead > 0)
    print(
        f"{count} of each alone in {stream.sensor}, at up to {most_zoom}x, under {noise}: cars called cars "
        f"{shares['cars'][0]:.1%}, boxed {shares['cars'][1]:.1%}; backgrounds called cars {shares['background'][0]:.1%}"
    )


def carless(model, path):
    """Every window of a recording, or of each in a folder."""
    labels = []
    for each in sorted(path.rglob("*.*"))[:200] if path.is_dir() else [path]:
        events = sw.events.read(each)
        stream = sw.events.Stream(model, sensor=tuple(int(events[axis].max()) + 1 for axis in "xy"))
        for chunk in np.split(events, np.flatnonzero(np.diff((events["t"] - events["t"][0]) // WINDOW)) + 1):
            stream.push(chunk)
            labels.append(stream.predict().label)
    print(f"{path.name}: {labels.count('cars')} of {len(labels)} windows called cars")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("scenes", "alone", "noise", "carless"))
    parser.add_argument("paths", type=Path, nargs="+", help="the N-Cars folder; for carless, recordings or folders")
    parser.add_argument("--model", default="ncars")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--faint", action="store_true")
    parser.add_argument("--validation", type=float, metavar="SHARE", help="use these recordings, not the test set")
    given, rng = parser.parse_args(), np.random.default_rng(0)
    model = sw.load(given.model)
    if given.task == "carless":
        for path in given.paths:
            carless(model, path)
        raise SystemExit
    dataset = find_dataset(given.paths[0])
    recordings = hold_out(dataset.train, given.validation)[1] if given.validation else dataset.test

    def pick(label, count):
        members = [each for each in recordings if each.label == label]
        return [members[index].events() for index in rng.permutation(len(members))[:count]]

    if given.task == "scenes":
        scenes(model, pick, given.count, rng, given.faint)
    elif given.task == "alone":
        for sensor, zoom in ((VGA, 1), (HD, 1), (VGA, 3)):
            alone(model, pick, given.count, rng, sensor, zoom, is_faint=given.faint)
    else:
        for lead in (0, WINDOW):
            alone(model, pick, given.count, rng, None, hertz=5, lead=lead)
            alone(model, pick, max(given.count // 10, 1), rng, VGA, hertz=5, lead=lead)
