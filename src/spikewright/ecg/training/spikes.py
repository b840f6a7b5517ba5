"""`heartbeat-spikes`: leaky neurons with delays, trained through time on stretches of an ECG's level crossings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.conversion.fresh import random_layer
from spikewright.conversion.sequence import from_float
from spikewright.ecg.beats import CLASSES
from spikewright.ecg.dataset import Beats
from spikewright.ecg.formats.records import Record
from spikewright.ecg.level_crossing import LEVELS_A_PEAK, MOST_CROSSINGS, LevelCrossingEncoder
from spikewright.ecg.live.frontend import HIGHEST_RATE, LOWEST_RATE, checked_rate
from spikewright.ecg.spike_listener import ANSWER_STEPS, LEVEL_CROSSINGS, LINES, STEP_RATE, TICKS_A_STEP, spike_frames
from spikewright.errors import SpikewrightError, require_count
from spikewright.models.sequence import SequenceNetwork
from spikewright.network.float_network import INPUT
from spikewright.network.sequence import NeuronLayer, SequenceCircuit
from spikewright.runtime.ranks import own_share
from spikewright.training.loop import Task, seeded, train
from spikewright.training.muon import Muon
from spikewright.training.schedules import Cosine
from spikewright.training.sequence_model import SequenceModel


class _LayerPlan(NamedTuple):
    neurons: int
    leak_shifts: tuple[int, ...]  # dealt out in turn; a neuron loses 2**-shift of its potential in a step
    delays: tuple[int, ...]  # Loihi's longest is 6.
    pruned: float  # the share of its synapses that training removes


_LAYERS = {
    "slopes": _LayerPlan(64, (0, 1), (0, 1, 2, 3, 4, 5, 6), 0.7),
    "waves": _LayerPlan(64, (0, 1, 1, 2, 3, 4), (0, 1, 2, 4, 6), 0.6),
    "beats": _LayerPlan(64, (0, 1, 2, 3), (0, 2, 4, 6), 0.6),
    "readout": _LayerPlan(len(CLASSES), (1,), (0, 1, 2), 0.0),
}

# A tick's 24 lines share three trained weights for each neuron and delay: that of every crossing, with its sign, and
# more for the first two up and the first two down, which is all that a P or T wave sends. As (line, shared weight).
_UP, _PLACE = np.arange(2 * MOST_CROSSINGS) < MOST_CROSSINGS, np.arange(2 * MOST_CROSSINGS) % MOST_CROSSINGS
_SHARING = np.column_stack([np.where(_UP, 1, -1) / 3, 0.7 * (_UP & (_PLACE < 2)), 0.7 * (~_UP & (_PLACE < 2))])
_SHARED_FRAME = _SHARING.shape[1], 1, TICKS_A_STEP

EPOCHS = 30
_STRETCHES, _STEPS, _SETTLING_STEPS = 24, 128, 30  # of a batch. No beat is scored until its neurons have settled.
_BEATS_A_BATCH = 300  # An epoch has a batch for so many training beats.
_RATE, _DECAY, _SMOOTHING = 0.1, 0.03, 0.01
_SPIKE_PENALTY = 1e-5  # for each synaptic operation in a step
_TEMPO_RANGE = 0.06
_PRUNING_SPAN = 0.1, 0.6  # shares of the epochs
_NORMAL_PRIOR = 0.7  # added to N's logit, as training shows the other classes more often than they occur
_ANSWER_WEIGHTS = {-1: 0.19, 0: 0.62, 1: 0.19}  # The steps beside the answer learn too, as a peak may be misplaced.


@dataclass(frozen=True, eq=False)
class _Tape:
    """All the records' crossings end to end, with silence between them, and each labelled beat's tick."""

    crossings: np.ndarray
    ticks: np.ndarray
    labels: np.ndarray

    @staticmethod
    def varied(records: list[Record], beats: Beats, rng: np.random.Generator) -> "_Tape":
        """With each record a little faster or slower, and its levels a little finer or coarser."""
        parts, ticks = [silence := np.zeros(_STEPS * TICKS_A_STEP, np.int8)], []
        for index, record in enumerate(records):
            fs = np.clip(checked_rate(record.fs) * (1 + rng.uniform(-1, 1) * _TEMPO_RANGE), LOWEST_RATE, HIGHEST_RATE)
            encoder = LevelCrossingEncoder(fs, levels_a_peak=LEVELS_A_PEAK + int(rng.integers(-1, 2)))
            ticks.append(sum(map(len, parts)) + encoder.ticks_of(beats.x[beats.x[:, 0] == index, 1]))
            parts += [encoder.push(record.signal), silence]
        return _Tape(np.concatenate(parts), np.concatenate(ticks), beats.y)

    def loss(self, model: SequenceModel, starts: np.ndarray) -> Tensor:
        """On the stretches that begin at these ticks, for all the labelled beats in them."""
        frames = spike_frames(self.crossings[starts[:, None] + np.arange(_STEPS * TICKS_A_STEP)].ravel())
        shared = frames.reshape(-1, len(_SHARING)) @ _SHARING.astype(np.float32)
        outputs = model(torch.as_tensor(shared.reshape(len(starts), _STEPS, TICKS_A_STEP, -1)).mT)
        firsts, ends = np.searchsorted(self.ticks, starts + np.reshape(_SCORED_TICKS, (2, 1)))
        stretches = np.repeat(np.arange(len(starts)), ends - firsts)
        beats = np.concatenate(list(map(np.arange, firsts, ends)))
        answers = (self.ticks[beats] - starts[stretches]) // TICKS_A_STEP + ANSWER_STEPS
        labels = torch.as_tensor(self.labels[beats])
        errors = (
            weight * functional.cross_entropy(outputs[stretches, answers + step], labels, label_smoothing=_SMOOTHING)
            for step, weight in _ANSWER_WEIGHTS.items()
        )
        return sum(errors, _SPIKE_PENALTY * model.spike_cost)


_SCORED_TICKS = _SETTLING_STEPS * TICKS_A_STEP, (_STEPS - ANSWER_STEPS - 1) * TICKS_A_STEP  # of a stretch


def _untrained(rng: np.random.Generator) -> SequenceCircuit:
    layers, source, grid = [], INPUT, _SHARED_FRAME
    for name, plan in _LAYERS.items():
        leaks = 0.5 ** np.resize(plan.leak_shifts, plan.neurons)
        layers.append(random_layer(name, source, grid, leaks, plan.delays, rng, fires=name != "readout"))
        source, grid = name, layers[-1].grid
    return SequenceCircuit(_SHARED_FRAME, tuple(layers), source, np.arange(len(CLASSES)), 1 / STEP_RATE)


def _reweighted(layer: NeuronLayer, weights: list[np.ndarray]) -> NeuronLayer:
    pairs = zip(layer.connections, weights, strict=True)
    return replace(layer, connections=tuple(replace(c, kernel=replace(c.kernel, weight=w)) for c, w in pairs))


def _finished(circuit: SequenceCircuit) -> SequenceCircuit:
    """The trained network with a synapse from each input line, and outputs that are cheap to compare."""
    first, *middle, readout = circuit.layers
    by_line = [np.einsum("nsit,ls->ntl", each.kernel.weight, _SHARING) for each in first.connections]
    first = _reweighted(first, [each.reshape(-1, LINES, 1, 1) for each in by_line])
    # An output's largest weight sets its integer scale. If all have the same, comparing them takes only shifts.
    weights = np.stack([each.kernel.weight for each in readout.connections])
    limit = np.abs(weights).max(axis=(0, 2, 3, 4)).min()
    readout = _reweighted(readout, list(weights.clip(-limit, limit)))
    prior = _NORMAL_PRIOR * (np.array(CLASSES) == "N").reshape(-1, 1, 1)
    readout = replace(readout, bias=readout.bias + prior * readout.potential_leak)
    return replace(circuit, input_shape=(LINES,), layers=(first, *middle, readout))


def train_spikes(
    records: list[Record],
    beats: Beats,
    facts: dict[str, Any],
    *,
    epochs: int = EPOCHS,
    seed: int = 0,
    checkpoint: Path | None = None,
    device: str = "cpu",
) -> SequenceNetwork:
    """Train on the labels of `beats`, which are `beat_places` in order. `facts` go into the model's provenance."""
    require_count("the number of epochs", epochs, 10_000)
    is_inside = beats.x[:, 1] < np.array([len(each.signal) for each in records])[beats.x[:, 0]]
    beats = Beats(beats.x[is_inside], beats.y[is_inside])
    if len(np.unique(beats.y)) < 2:
        raise SpikewrightError(f"these records give only {len(beats):,} beats, too few or too alike to train on")
    chances, batch_count = np.bincount(beats.y)[beats.y] ** -0.5, -(-len(beats) // _BEATS_A_BATCH)

    def batches(epoch: int, rng: np.random.Generator) -> Iterator[tuple[_Tape, np.ndarray]]:
        """Each stretch lies at random around a beat, and beats of the rare classes are chosen more often."""
        pruning_left = np.interp((epoch - 1) / epochs, _PRUNING_SPAN, (1, 0)) ** 3
        for name, plan in _LAYERS.items():
            model.prune(name, plan.pruned * (1 - pruning_left), whole_positions=name == "slopes")
        tape = _Tape.varied(records, beats, rng)
        for ticks in rng.choice(tape.ticks, (batch_count, _STRETCHES), p=chances / chances.sum()):
            yield tape, own_share(ticks - rng.integers(*_SCORED_TICKS, _STRETCHES))

    with seeded(seed, threads=1):
        model = SequenceModel(_untrained(np.random.default_rng(seed)))
        task = Task(batches, batch_count, lambda b: b[0].loss(model, b[1]), lambda: None, "spikes", (records, beats))
        optimizer = Muon(model.layers, _DECAY)
        optimizer.register_step_pre_hook(lambda *_: model.clip_gradient())
        train(model, optimizer, Cosine(_RATE, epochs), task, seed=seed, checkpoint=checkpoint, device=device)
    training = {"architecture": "spikes", "epochs": epochs, "seed": seed, "records": [each.name for each in records]}
    return from_float(
        _finished(model.circuit()),
        weight_bits=8,
        class_names=CLASSES,
        preprocessing=LEVEL_CROSSINGS,
        provenance={"training": training | facts},
    )
