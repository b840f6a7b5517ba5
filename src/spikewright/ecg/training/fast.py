"""`heartbeat-fast`: a small network on centred beats, trained for four steps of binary neurons."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikewright.conversion.finetune import finetune
from spikewright.ecg.beats import CENTRED, CENTRED_SAMPLES, CLASSES, RHYTHM_FEATURES
from spikewright.ecg.dataset import Splits
from spikewright.ecg.training.rates import convert_rates, rate_block
from spikewright.ecg.training.thesis import accuracy
from spikewright.errors import require_count
from spikewright.models.spiking import SpikingNetwork
from spikewright.runtime.ranks import rank
from spikewright.training.loop import Task, seeded, shuffled, train
from spikewright.training.optimizers import adamw
from spikewright.training.schedules import Cosine

_BATCH = 256
_SPIKE_PENALTY = 0.02


class FastNetwork(nn.Module):
    """One convolution on the wave and a dense layer on the rhythm, then two dense layers on both."""

    def __init__(self, timesteps: int) -> None:
        super().__init__()
        self.wave = rate_block(nn.Conv1d(1, 16, 8, 4), 16, timesteps)
        self.rhythm = rate_block(nn.Linear(RHYTHM_FEATURES, 32), 32, timesteps)
        self.dense1 = rate_block(nn.Linear(16 * (CENTRED_SAMPLES // 4 - 1) + 32, 96), 96, timesteps)
        self.dense2 = rate_block(nn.Linear(96, 64), 64, timesteps)
        self.readout = nn.Linear(64, len(CLASSES))

    def forward(self, x: Tensor) -> Tensor:
        wave, rhythm = self.wave(x[:, :, :CENTRED_SAMPLES]), self.rhythm(x[:, 0, CENTRED_SAMPLES:])
        features = torch.cat([wave.flatten(1), rhythm], dim=1)
        self.first_rate = features.mean() if self.training else None
        hidden = self.dense2(self.dense1(functional.dropout(features, 0.1, self.training)))
        return self.readout(3 * hidden)  # Rates are small, and logits must not be.


def train_fast(
    splits: Splits,
    *,
    timesteps: int = 4,
    epochs: int = 30,
    seed: int = 0,
    checkpoint: Path | None = None,
    device: str = "cpu",
) -> SpikingNetwork:
    """`epochs` with activations rounded to the rates that can occur, then a quarter as many through spikes."""
    require_count("the number of epochs", epochs, 10_000)
    with seeded(seed, threads=1):
        model = FastNetwork(timesteps)
        x, y = splits.train.x, splits.train.y

        def loss(rows: np.ndarray) -> Tensor:
            error = functional.cross_entropy(
                model(torch.as_tensor(x[rows])), torch.as_tensor(y[rows]), label_smoothing=0.01
            )
            return error + 5 * _SPIKE_PENALTY * model.first_rate  # type: ignore[operator]

        task = Task(
            *shuffled(len(y), _BATCH), loss, lambda: accuracy(model, splits.validation), f"fast {timesteps}", splits
        )
        train(
            model, adamw(model, decay=0.05), Cosine(1e-2, epochs), task, seed=seed, checkpoint=checkpoint, device=device
        )
        snn, tuning = (
            convert_rates(model, splits.train, timesteps),
            checkpoint and checkpoint.with_suffix(".tuning.checkpoint"),
        )
        snn = finetune(
            snn, x, y, -(-epochs // 4), spike_penalty=_SPIKE_PENALTY, seed=seed, checkpoint=tuning, device=device
        )
    if tuning and rank() == 0:
        tuning.unlink()
    training = {
        "architecture": "fast",
        "epochs": epochs,
        "seed": seed,
        "protocol": "thesis",
        "data": splits.fingerprint,
    }
    return replace(snn, class_names=CLASSES, preprocessing=CENTRED, provenance=snn.provenance | {"training": training})
