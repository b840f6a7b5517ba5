"""The frame-based ablation: a plain CNN on each recording's event histogram."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikewright.evaluation.costs import MULTIPLY_PJ
from spikewright.events.dataset import Dataset, Labelled
from spikewright.events.evaluation import class_numbers
from spikewright.events.presets import survey
from spikewright.importers.pytorch import import_module
from spikewright.network.batches import spans
from spikewright.training.loop import Task, seeded, shuffled, train
from spikewright.training.optimizers import adamw
from spikewright.training.schedules import Cosine

_BATCH = 64
_LAYERS = ((16, 2), (16, 2), (32, 1), (32, 2), (64, 1), (64, 2))  # channels and stride


def _histograms(recordings: Iterable[Labelled], width: int, height: int) -> Tensor:
    frames = []
    for events in (recording.events() for recording in recordings):
        x, y = np.minimum(events["x"], width - 1), np.minimum(events["y"], height - 1).astype(np.int64)
        frames.append(np.bincount((y * width + x) * 2 + events["p"], minlength=2 * height * width))
    return torch.from_numpy(np.array(frames, np.float32).reshape(-1, height, width, 2)).log1p_().permute(0, 3, 1, 2)


def histogram_cnn(dataset: Dataset, epochs: int, checkpoint: Path) -> dict[str, Any]:
    """Six 3x3 convolutions, as the graph network has six. It trains without augmentation."""
    area, layers, inputs = survey(dataset.train), [], 2
    truth = torch.from_numpy(class_numbers(dataset.train, dataset.class_names))

    def loss(rows: np.ndarray) -> Tensor:
        return functional.cross_entropy(
            model(_histograms((dataset.train[row] for row in rows), area.width, area.height)), truth[rows]
        )

    with seeded(0):
        for channels, stride in _LAYERS:
            layers += [nn.Conv2d(inputs, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()]
            inputs = channels
        model = nn.Sequential(
            *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, len(dataset.class_names))
        )
    task = Task(*shuffled(len(truth), _BATCH), loss, lambda: None, "histogram", dataset.train)
    train(model, adamw(model, decay=0.05), Cosine(3e-3, epochs), task, seed=0, checkpoint=checkpoint)
    with torch.no_grad():
        frames = (_histograms(dataset.test[rows], area.width, area.height) for rows in spans(len(dataset.test), _BATCH))
        labels = np.concatenate([model(each).argmax(1).numpy() for each in frames])
    multiplies = import_module(model, _histograms(dataset.test[:2], area.width, area.height).numpy()).multiplies
    accuracy = float((labels == class_numbers(dataset.test, dataset.class_names)).mean())
    return {
        "accuracy": accuracy,
        "multiplies": multiplies,
        "energy_nj": multiplies * MULTIPLY_PJ / 1000,
        "epochs": epochs,
    }
