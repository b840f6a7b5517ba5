"""The thesis's recipe: train a float network on beats, then convert it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.conversion.convert import convert
from spikewright.ecg.beats import CLASSES, KACHUEE
from spikewright.ecg.dataset import Beats, Splits
from spikewright.ecg.training import architectures
from spikewright.errors import SpikewrightError, require_choice, require_epochs, require_seed
from spikewright.models.spiking import SpikingNetwork
from spikewright.training.loop import Task, seeded, shuffled, train
from spikewright.training.schedules import Plateau

_BATCH = 32


@dataclass(frozen=True)
class Recipe:
    """The defaults are the network that the thesis ran on Loihi."""

    architecture: str = "cnn"
    bias: bool = True
    dropout: float = 0.25
    most_epochs: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("architecture", self.architecture, ("cnn", "mlp"))
        require_epochs(self.most_epochs)
        require_seed(self.seed)
        if not 0 <= self.dropout < 1:
            raise SpikewrightError(f"dropout must be at least 0 and below 1, not {self.dropout}")


def train_float(splits: Splits, recipe: Recipe, checkpoint: Path | None = None, device: str = "cpu") -> nn.Module:
    """Adam at 0.001 on batches of 32, a tenth the rate after 5 epochs without gain, and a stop after 10."""
    x, y = splits.train.x, splits.train.y

    def loss(rows: np.ndarray) -> Tensor:
        return nn.functional.cross_entropy(model(torch.as_tensor(x[rows])), torch.as_tensor(y[rows]))

    task = Task(
        *shuffled(len(y), _BATCH),
        loss,
        lambda: accuracy(model, splits.validation),
        str(recipe),
        splits,
    )
    schedule = Plateau(1e-3, decay_after=5, stop_after=10, most_epochs=recipe.most_epochs)
    with seeded(recipe.seed, threads=1):
        build = architectures.cnn if recipe.architecture == "cnn" else architectures.mlp
        model = build(bias=recipe.bias, dropout=recipe.dropout)
        optimizer = torch.optim.Adam(model.parameters(), eps=1e-7, fused=True)
        train(model, optimizer, schedule, task, seed=recipe.seed, checkpoint=checkpoint, device=device)
    return model


def accuracy(model: nn.Module, beats: Beats) -> float:
    return float((model(torch.as_tensor(beats.x)).argmax(1).cpu().numpy() == beats.y).mean())


def train_thesis(
    splits: Splits,
    recipe: Recipe | None = None,
    *,
    timesteps: int = 64,
    reset: str = "soft",
    checkpoint: Path | None = None,
    device: str = "cpu",
) -> SpikingNetwork:
    """Train, then convert to binary neurons on a tenth of the training beats. The test split is not used."""
    recipe = recipe or Recipe()
    model = train_float(splits, recipe, checkpoint, device)
    snn = convert(
        model,
        splits.calibration.x,
        task="classification",
        timesteps=timesteps,
        neuron="binary",
        reset=reset,
        normalise="channel",
        percentile=99.9,
    )
    training = asdict(recipe) | {"protocol": "thesis", "data": splits.fingerprint}
    return replace(
        snn,
        class_names=CLASSES,
        preprocessing=KACHUEE,
        provenance=snn.provenance | {"training": training},
    )
