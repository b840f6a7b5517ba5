"""Training the monitor's networks, for people they have never seen: `heartbeat`, `heart-rhythm` and `heart-af`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikewright.ecg.dataset import Beats
from spikewright.ecg.live.classes import AF_CLASSES, BEAT_CLASSES, RHYTHM_CLASSES
from spikewright.ecg.live.frontend import WINDOW_INPUT, beat_input, feature_columns
from spikewright.ecg.live.state import FEATURE_GROUPS, WAVE_SAMPLES
from spikewright.ecg.patients import outside_ds2
from spikewright.ecg.training.lessons import Lesson, make_lessons
from spikewright.ecg.training.rates import convert_rates, rate_block
from spikewright.ecg.training.scenes import read_sources
from spikewright.errors import SpikewrightError, require_choice, require_epochs, require_seed
from spikewright.models.spiking import SpikingNetwork
from spikewright.training.loop import Task, seeded, shuffled, train
from spikewright.training.optimizers import adamw
from spikewright.training.schedules import Cosine

_BATCH = 512
_STEPS, _EPOCHS, _FEWEST_ROWS = 8, 8, 100
_WAVES = 2 * WAVE_SAMPLES
_DROPOUT, _DECAY, _SMOOTHING = 0.1, 0.2, 0.01
_CALIBRATION_ROWS = 40_000


class TwoLayers(nn.Module):
    def __init__(self, inputs: int, first: int, second: int, outputs: int) -> None:
        super().__init__()
        self.first = rate_block(nn.Linear(inputs, first), first, _STEPS)
        self.second = rate_block(nn.Linear(first, second), second, _STEPS)
        self.readout = nn.Linear(second, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.readout(3 * self.second(functional.dropout(self.first(x), _DROPOUT, self.training)))


@dataclass(frozen=True)
class Design:
    """`priors` are added to the logits: the lessons hold the rare classes far more often than a new patient does."""

    preprocessing: str
    neurons: tuple[int, int]
    classes: tuple[str, ...]
    feature_noise: float
    priors: tuple[float, ...]


DESIGNS = {
    "beats": Design(beat_input(*FEATURE_GROUPS), (112, 64), BEAT_CLASSES, 0.06, (0, -0.4, 0, -0.5, -2, -1.2)),
    "rhythm": Design(WINDOW_INPUT, (128, 64), RHYTHM_CLASSES, 0.1, (0, 0, 0, 0, 0, 0)),
    "af": Design(beat_input("timing", "context", "history"), (64, 32), AF_CLASSES, 0.1, (0, 0)),
}


def learn(
    lesson: Lesson,
    design: Design,
    *,
    timesteps: int = _STEPS,
    epochs: int = _EPOCHS,
    seed: int = 0,
    checkpoint: Path | None = None,
    device: str = "cpu",
) -> SpikingNetwork:
    columns = feature_columns(design.preprocessing)
    x = lesson.x if columns is None else np.ascontiguousarray(lesson.x[:, columns])
    is_allowed = (lesson.allowed[:, None] >> np.arange(len(design.classes))) % 2 == 1
    with seeded(seed, threads=1):
        model = TwoLayers(x.shape[1], *design.neurons, len(design.classes))
        # Drawing fresh noise would take as long as the rest of a step.
        noise = design.feature_noise * np.random.default_rng(seed).standard_normal((32 * _BATCH, x.shape[1]), "f4")

        def loss(rows: np.ndarray) -> Tensor:
            batch, first = torch.as_tensor(x[rows]).float(), int(torch.randint(30 * _BATCH, ()))
            if design.classes == BEAT_CLASSES:
                # The front end's choice of polarity can go either way for a beat as deep as it is tall.
                signs = torch.where(torch.rand(len(rows), 1) < 0.5, -1, 1)
                batch[:, :_WAVES] *= signs * (0.2 * torch.randn(len(rows), 1)).exp()
            logs = model(batch + torch.as_tensor(noise[first : first + len(rows)])).log_softmax(dim=1)
            allowed = logs.masked_fill(~torch.as_tensor(is_allowed[rows]), -torch.inf).logsumexp(dim=1)
            return -allowed.mean() - _SMOOTHING * logs.mean()

        task = Task(*shuffled(len(x), _BATCH), loss, lambda: None, design.preprocessing, (x, lesson.allowed))
        schedule = Cosine(1e-2, epochs)
        train(model, adamw(model, decay=_DECAY), schedule, task, seed=seed, checkpoint=checkpoint, device=device)
        model.get_parameter("readout.bias").data += torch.tensor(design.priors)
        some = slice(None, None, -(-len(x) // _CALIBRATION_ROWS))
        snn = convert_rates(model, Beats(x[some].astype(np.float32), lesson.allowed[some]), timesteps)
    return replace(snn, class_names=design.classes, preprocessing=design.preprocessing)


def train_monitor(
    headers: list[Path], network: str = "beats", *, epochs: int = _EPOCHS, seed: int = 0, **options: Any
) -> SpikingNetwork:
    """Train on every record but DS2's. The model remembers their names, so that scoring can leave them out."""
    require_choice("network", network, tuple(DESIGNS))
    require_epochs(epochs)
    require_seed(seed)
    headers = outside_ds2(headers)
    lesson = make_lessons(read_sources(headers), np.random.default_rng(seed))[network]
    if len(lesson.x) < _FEWEST_ROWS or len(np.unique(lesson.allowed)) < 2:
        raise SpikewrightError(f"these records give only {len(lesson.x)} examples, too few or too alike to train on")
    snn = learn(lesson, DESIGNS[network], epochs=epochs, seed=seed, **options)
    training = {"protocol": "inter-patient", "epochs": epochs, "seed": seed, "records": [each.stem for each in headers]}
    return replace(snn, provenance=snn.provenance | {"training": training})
