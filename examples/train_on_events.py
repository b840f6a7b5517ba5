"""Train on arrays of events. These are simulated; put your own arrays or paths, or a tonic data set, in their place."""

import numpy as np

import spikewright as sw

rng, (rows, columns) = np.random.default_rng(0), np.indices((32, 32))
recordings, labels = [], ["cross", "disc"] * 60
for label in labels:
    dy, dx, size = abs(rows - rng.integers(12, 20)), abs(columns - rng.integers(12, 20)), rng.integers(5, 9)
    picture = np.hypot(dy, dx) < size if label == "disc" else (np.minimum(dy, dx) < 2) & (np.maximum(dy, dx) < size)
    recordings.append(sw.events.from_image(0.3 + 0.7 * picture))

sw.events.train(recordings[:96], labels[:96], epochs=15, regions=1).save("shapes.safetensors")

stream, right = sw.events.Stream("shapes.safetensors", sensor=(32, 32)), 0
for events, label in zip(recordings[96:], labels[96:], strict=True):
    stream.reset()
    stream.push(events)
    right += stream.predict().label == label
print(f"{right} of 24 test recordings are right")
