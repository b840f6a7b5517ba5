"""Training `heartbeat`, the monitor's classifier for people it has never seen."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.dataset import Beats
from spikewright.ecg.formats.records import Record, read_record
from spikewright.ecg.live.frontend import HIGHEST_RATE, LOWEST_RATE, MONITOR_FEATURES, find_beats
from spikewright.ecg.live.state import RHYTHM_FEATURES, WAVE_SAMPLES
from spikewright.ecg.matching import MATCH_SECONDS, match
from spikewright.ecg.patients import DS2
from spikewright.ecg.training.rates import convert_rates, rate_block
from spikewright.ecg.training.rhythms import simulated_rhythms
from spikewright.errors import SpikewrightError, naming, require_count
from spikewright.models.spiking import SpikingNetwork
from spikewright.runtime.progress import progress
from spikewright.training.loop import Task, seeded, shuffled, train
from spikewright.training.optimizers import adamw
from spikewright.training.schedules import Cosine

_BATCH = 512
_VARIANTS = 3
_NORMAL_KEPT = 0.3
_MOST_OF_A_CLASS = 400
_TRAINED_STEPS = 8  # Rounding to fewer steps than it will run for keeps it from leaning on fine differences.
_FEATURE_NOISE, _DROPOUT, _DECAY = 0.06, 0.15, 0.3
# Added to the logits. Training sees far more F and Q beats than a new patient is likely to have.
_PRIORS = (0.0, 0.0, 0.5, -2.0, -2.0)


class MonitorNetwork(nn.Module):
    """A convolution on the beat and on its difference from the usual one, two layers on the rhythm, two on both."""

    def __init__(self, timesteps: int = _TRAINED_STEPS) -> None:
        super().__init__()
        self.wave = rate_block(nn.Conv1d(2, 12, 8, 4), 12, timesteps)
        self.shape = rate_block(nn.Linear(12 * (WAVE_SAMPLES // 4 - 1), 64), 64, timesteps)
        self.rhythm = rate_block(nn.Linear(RHYTHM_FEATURES, 96), 96, timesteps)
        self.both = rate_block(nn.Linear(64 + 96, 64), 64, timesteps)
        self.readout = nn.Linear(64, len(CLASSES))

    def forward(self, x: Tensor) -> Tensor:
        waves = self.wave(x[:, : 2 * WAVE_SAMPLES].unflatten(1, (2, WAVE_SAMPLES))).flatten(1)
        shape = self.shape(functional.dropout(waves, _DROPOUT, self.training))
        joined = torch.cat([shape, self.rhythm(x[:, 2 * WAVE_SAMPLES :])], dim=1)
        return self.readout(3 * self.both(functional.dropout(joined, _DROPOUT, self.training)))


def _views(record: Record, rng: np.random.Generator) -> Iterator[tuple[Record, np.ndarray, float]]:
    """Each lead as it is; other rhythms; mixtures of leads with noise, as if the heart ran faster or slower."""
    leads = record.signals - np.nanmedian(record.signals, axis=0)
    for lead in leads.T[:3]:
        yield record, lead, record.fs
    for simulated in simulated_rhythms(record, rng):
        yield simulated, simulated.signal, record.fs
    for _ in range(_VARIANTS):
        signal = leads @ (rng.normal(0, 0.5, leads.shape[1]) + (np.arange(leads.shape[1]) == record.lead))
        size = np.nanstd(signal) * rng.random() ** 2
        knots = np.arange(0, len(signal), record.fs * rng.uniform(0.1, 1))
        wander = np.interp(np.arange(len(signal)), knots, rng.normal(0, 0.5 * size, len(knots)))
        fs = np.clip(record.fs * np.exp(rng.uniform(-0.2, 0.2)), LOWEST_RATE, HIGHEST_RATE)
        yield record, signal + wander + rng.normal(0, 0.15 * size, len(signal)), float(fs)


def training_beats(records: Iterable[Record], rng: np.random.Generator) -> Beats:
    """Features of the beats that the front end finds, with the labels of the annotations that they match."""
    features, labels = [], []
    for record in records:
        for source, signal, fs in _views(record, rng):
            with naming(Path(record.name)):
                found = find_beats(signal, fs)
            partners = match(source.peaks, found.samples, MATCH_SECONDS * record.fs)
            y = np.append(source.labels, -1)[partners]
            # No one patient's ectopic beats, and not the many normal ones, should make up the lesson.
            counts = np.bincount(y[y >= 0], minlength=len(CLASSES))
            chances = np.r_[_NORMAL_KEPT, np.minimum(_MOST_OF_A_CLASS / np.maximum(counts[1:], 1), 1), 0]
            kept = rng.random(len(y)) < chances[y]
            features.append(found.features[kept])
            labels.append(y[kept])
    return Beats(np.concatenate(features), np.concatenate(labels))


def _train_float(beats: Beats, epochs: int, seed: int, checkpoint: Path | None, device: str = "cpu") -> nn.Module:
    model, x, y = MonitorNetwork(), beats.x, beats.y

    def loss(rows: np.ndarray) -> Tensor:
        # The front end's choice of polarity can go either way for a beat as deep as it is tall.
        gains = (0.2 * torch.randn(len(rows), 1)).exp() * torch.where(torch.rand(len(rows), 1) < 0.5, -1, 1)
        is_wave = torch.arange(x.shape[1]) < 2 * WAVE_SAMPLES
        batch = torch.as_tensor(x[rows]) * torch.where(is_wave, gains, 1) + _FEATURE_NOISE * torch.randn(
            len(rows), x.shape[1]
        )
        return functional.cross_entropy(model(batch), torch.as_tensor(y[rows]), label_smoothing=0.02)

    task = Task(*shuffled(len(y), _BATCH), loss, lambda: None, "monitor", beats)
    train(
        model, adamw(model, decay=_DECAY), Cosine(1e-2, epochs), task, seed=seed, checkpoint=checkpoint, device=device
    )
    model.readout.bias.data += torch.tensor(_PRIORS)
    return model


def train_monitor(
    headers: list[Path],
    *,
    timesteps: int = 16,
    epochs: int = 16,
    seed: int = 0,
    checkpoint: Path | None = None,
    device: str = "cpu",
) -> SpikingNetwork:
    """Train on every record but DS2's. The model remembers their names, so that scoring can leave them out."""
    require_count("the number of epochs", epochs, 10_000)
    headers = [header for header in headers if header.stem not in DS2]
    if not headers:
        raise SpikewrightError("all of these records belong to DS2, which is kept for testing")
    with seeded(seed, threads=1):
        beats = training_beats(map(read_record, progress(headers, "Finding beats")), np.random.default_rng(seed))
        if len(beats) < 100:
            raise SpikewrightError(f"only {len(beats)} annotated beats were found, too few to train on")
        snn = convert_rates(_train_float(beats, epochs, seed, checkpoint, device), beats, timesteps)
    training = {"protocol": "inter-patient", "epochs": epochs, "seed": seed, "records": [each.stem for each in headers]}
    return replace(
        snn, class_names=CLASSES, preprocessing=MONITOR_FEATURES, provenance=snn.provenance | {"training": training}
    )
