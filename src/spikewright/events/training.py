"""Training an event-camera classifier from a folder of recordings."""

from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from spikewright.conversion.graph_network import convert_graph_network
from spikewright.engine.events.batch import Graphs, build_graphs
from spikewright.engine.jit import announcing_compilation
from spikewright.errors import SpikewrightError
from spikewright.events import paper_preset
from spikewright.events.augment import Augmentation
from spikewright.events.dataset import Dataset, Labelled, hold_out, spread
from spikewright.events.paper_preset import Resampling
from spikewright.events.presets import TYPICAL_NODES, Designer, EventRecipe, design, survey
from spikewright.models.events import EventModel
from spikewright.network.batches import spans
from spikewright.runtime.ranks import own_share
from spikewright.training.loop import Schedule, Task, seeded, train
from spikewright.training.optimizers import adam_with_centralisation, adamw
from spikewright.training.schedules import Cosine, Milestones
from spikewright.training.trainable_graph import TrainableGraphNetwork

_BATCH = 32
_MOST_WATCHED = 512  # validation recordings scored after each epoch
_MOST_CALIBRATION = 1024
_SHARE_THROUGH_SPIKES = 0.15
_LABEL_SMOOTHING = 0.05
_SPIKE_PENALTY = 0.02


class _Loader:
    """Reads recordings from disk a batch at a time, with class probabilities as targets."""

    def __init__(self, model: TrainableGraphNetwork, class_names: tuple[str, ...]) -> None:
        self._model, self._classes = model, {name: index for index, name in enumerate(class_names)}

    def batches(
        self,
        recordings: list[Labelled],
        augment: Augmentation | Resampling | None = None,
        rng: np.random.Generator | None = None,
    ) -> Iterator[tuple[Graphs, Tensor]]:
        rule = self._model.rule
        for start in range(0, len(recordings), _BATCH):
            members = recordings[start : start + _BATCH]
            clips = [member.events() for member in members]
            targets = np.zeros((len(members), len(self._classes)), np.float32)
            targets[range(len(members)), [self._classes[member.label] for member in members]] = 1
            if augment and rng:
                clips, targets = augment(clips, targets, rng)
            yield build_graphs(clips, rule, self._model.architecture.pool_sizes), torch.as_tensor(targets)


def train_events(
    dataset: Dataset, recipe: EventRecipe | None = None, checkpoint: Path | None = None, device: str = "cpu"
) -> EventModel:
    """Train on `dataset.train`, less the recipe's validation share, and convert. The test set is not read."""
    return train_and_convert(dataset, recipe or EventRecipe(), checkpoint, device)[1]


def train_and_convert(
    dataset: Dataset, recipe: EventRecipe, checkpoint: Path | None, device: str = "cpu", designer: Designer = design
) -> tuple[TrainableGraphNetwork, EventModel]:
    """Also gives the model as it trained, with its batch norm apart."""
    if len(dataset.class_names) < 2:
        raise SpikewrightError(f"training needs at least two classes, and found {list(dataset.class_names)}")
    fitted, validation = hold_out(dataset.train, recipe.validation)
    rule, architecture = designer(recipe, survey(dataset.train))
    with seeded(recipe.seed):
        model = TrainableGraphNetwork(rule, architecture, len(dataset.class_names))
    is_paper, loader = recipe.preset == "paper", _Loader(model, dataset.class_names)
    has_rates = architecture.activation == "rate"
    epochs = recipe.epochs or (paper_preset.EPOCHS if is_paper else int(np.clip(1_000_000 // len(fitted), 20, 150)))
    augment = (
        Resampling(rule, mirrors="mirror" in recipe.symmetries)
        if is_paper
        else Augmentation((rule.width, rule.height), recipe.symmetries, TYPICAL_NODES * rule.keep_every)
    )

    def batches(epoch: int, rng: np.random.Generator) -> Iterator[tuple[Graphs, Tensor]]:
        model.through_spikes = has_rates and epoch > max(epochs * (1 - _SHARE_THROUGH_SPIKES), 1)
        order = rng.permutation(len(fitted))
        groups = ([fitted[index] for index in own_share(order[rows])] for rows in spans(len(order), _BATCH))
        return (batch for group in groups for batch in loader.batches(group, augment, rng))

    def loss(batch: tuple[Graphs, Tensor]) -> Tensor:
        logits = model(batch[0])
        if is_paper:
            return cross_entropy(logits, batch[1])
        return cross_entropy(logits, batch[1], label_smoothing=_LABEL_SMOOTHING) + _SPIKE_PENALTY * model.spike_cost

    def accuracy() -> float | None:
        if not validation:
            return None
        right = [
            model(graphs).argmax(1) == targets.argmax(1)
            for graphs, targets in loader.batches(spread(validation, _MOST_WATCHED))
        ]
        return float(torch.cat(right).float().mean())

    schedule: Schedule = (
        Milestones(paper_preset.LEARNING_RATE, epochs, paper_preset.MILESTONES) if is_paper else Cosine(7e-3, epochs)
    )
    optimizer = adam_with_centralisation(model, paper_preset.L2) if is_paper else adamw(model, decay=0.04)
    task = Task(batches, -(-len(fitted) // _BATCH), loss, accuracy, str(recipe), dataset.train)
    with announcing_compilation("the graph convolution"):
        train(model, optimizer, schedule, task, seed=recipe.seed, checkpoint=checkpoint, device=device)

    network = model.folded()
    calibration = loader.batches([] if has_rates else spread(fitted, _MOST_CALIBRATION))
    integer = convert_graph_network(network, architecture.timesteps, (graphs for graphs, _ in calibration))
    record = asdict(recipe) | {"epochs": epochs, "data": dataset.fingerprint, "recordings": len(fitted)}
    record["simulated"] = sum(member.is_simulated for member in fitted)
    return model, EventModel(
        integer, network, dataset.class_names, {"spikewright": version("spikewright"), "training": record}
    )
