"""What default training learns: POKER-DVS by five-fold cross-validation, or two simulated classes that differ in order."""

import argparse
from pathlib import Path

import numpy as np

import spikewright as sw
from spikewright.events.dataset import find_dataset

SIDE, FRAMES = 48, 20


def flashes(is_left_first, rng):
    """A disc appears and fades on one side, and then another on the other side."""
    y, x = np.indices((SIDE, SIDE))
    left, right = (
        np.hypot(x - at - rng.normal(0, 1.5), y - rng.uniform(14, 34)) < rng.uniform(4, 6) for at in (11, 37)
    )
    discs = (left, right) if is_left_first else (right, left)
    return sw.events.from_frames(
        [0.2 + 0.7 * it * np.sin(phase) for it in discs for phase in np.linspace(0, 3, FRAMES)], 200
    )


def right_answers(training, test, sensor=None):
    stream, right = sw.events.Stream(sw.events.train(training, validation=0), sensor=sensor), 0
    for events, label in test:
        stream.reset()
        stream.push(events)
        right += stream.predict().label == label
    print(f"{right} of {len(test)} right", flush=True)
    return right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("poker", type=Path, nargs="?", help="POKER-DVS in class folders; without it, the order")
    parser.add_argument("--folds", type=int, default=5, help="run only the first so many")
    given, rng = parser.parse_args(), np.random.default_rng(0)
    if given.poker:
        dataset = find_dataset(given.poker)
        pairs = sorted(((it.events(), it.label) for it in dataset.train + dataset.test), key=lambda pair: pair[1])
        folds = [([it for index, it in enumerate(pairs) if index % 5 != fold], pairs[fold::5]) for fold in range(5)]
        print(f"In all: {sum(right_answers(*fold, (128, 128)) for fold in folds[: given.folds])}")
    else:
        pairs = [(flashes(index % 2, rng), ("right first", "left first")[index % 2]) for index in range(280)]
        right_answers(pairs[:80], pairs[80:], (SIDE, SIDE))
