"""Train on a folder of class folders of event files. These are simulated; put your own recordings in their place."""

from pathlib import Path

import numpy as np

import spikewright as sw
from spikewright.events.dataset import find_dataset
from spikewright.events.presets import EventRecipe
from spikewright.events.training import train_events

rng, (rows, columns) = np.random.default_rng(0), np.indices((32, 32))
for label, number in np.ndindex(2, 60):
    dy, dx, size = abs(rows - rng.integers(12, 20)), abs(columns - rng.integers(12, 20)), rng.integers(5, 9)
    picture = np.hypot(dy, dx) < size if label else (np.minimum(dy, dx) < 2) & (np.maximum(dy, dx) < size)
    path = Path("recordings", ("cross", "disc")[label], f"{number}.simulated.npy")
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, sw.events.from_image(0.3 + 0.7 * picture))

dataset = find_dataset(Path("recordings"))  # The last fifth of each class is kept for testing.
train_events(dataset, EventRecipe(epochs=15, regions=1)).save("shapes.safetensors")

stream, right = sw.events.Stream("shapes.safetensors", sensor=(32, 32)), 0
for recording in dataset.test:
    stream.reset()
    stream.push(sw.events.read(recording.path))
    right += stream.predict().label == recording.label
print(f"{right} of {len(dataset.test)} test recordings are right")
