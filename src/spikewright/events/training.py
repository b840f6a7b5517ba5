"""Training an event-camera classifier from a folder of recordings."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict, replace
from importlib.metadata import version
from math import prod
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
from spikewright.events.dataset import Dataset, Labelled, events_within, hold_out
from spikewright.events.lessons import Lesson, Lessons
from spikewright.events.paper_preset import Resampling
from spikewright.events.presets import Designer, EventRecipe, Survey, design, survey
from spikewright.models.events import EventModel
from spikewright.models.loading import load_as
from spikewright.network.batches import evenly, spans
from spikewright.network.event_graph import AGE_LEVELS, GraphRule
from spikewright.network.graph_network import BOX_OUTPUTS, GraphDetector, GraphNetwork
from spikewright.runtime.ranks import own_share
from spikewright.training.detection_loss import detection_loss, with_none
from spikewright.training.loop import Schedule, Task, seeded, train
from spikewright.training.muon import MuonAndAdam
from spikewright.training.optimizers import adam_with_centralisation
from spikewright.training.schedules import Milestones, Trapezoid
from spikewright.training.trainable_graph import Architecture, TrainableGraphNetwork

_BATCH = 32
_MOST_WATCHED = 512  # validation recordings scored after each epoch
_MOST_CALIBRATION = 1024
_SHARE_THROUGH_SPIKES = 0.2
_LABEL_SMOOTHING = 0.05
_SPIKE_PENALTY = 0.04
_DETECTION_WEIGHT, _TEACHER_WEIGHT = 0.7, 0.35
_LEARNING_RATE, _DECAY = 6e-3, 0.04
_RESUMED_RATE, _TAUGHT_RATE = 2e-3, 7e-3  # Only with a teacher can a resumed network learn fast and not forget.
_RISING_BATCHES = 60
_SET_BY_A_MODEL = ("preset", "timesteps", "keep_every", "radius", "regions", "background", "noise_filter")


class _Loader:
    """Reads recordings from disk a batch at a time, with class probabilities as targets."""

    def __init__(self, model: TrainableGraphNetwork, class_names: tuple[str, ...]) -> None:
        self._model, self._classes = model, {name: index for index, name in enumerate(class_names)}

    def batches(
        self,
        recordings: list[Labelled],
        augment: Resampling | None = None,
        rng: np.random.Generator | None = None,
    ) -> Iterator[tuple[Graphs, Tensor]]:
        rule = self._model.rule
        for start in range(0, len(recordings), _BATCH):
            members = recordings[start : start + _BATCH]
            clips = [events_within(member, rule.width, rule.height) for member in members]
            targets = np.zeros((len(members), len(self._classes)), np.float32)
            targets[range(len(members)), [self._classes[member.label] for member in members]] = 1
            if augment and rng:
                clips, targets = augment(clips, targets, rng)
            yield build_graphs(clips, rule, self._model.architecture.pool_sizes), torch.as_tensor(targets)


def _lesson_loss(model: TrainableGraphNetwork, lesson: Lesson, teacher: TrainableGraphNetwork | None = None) -> Tensor:
    architecture, (count, classes) = model.architecture, lesson.targets.shape
    logits = with_none(model(lesson.graphs)[:count], classes)
    loss = cross_entropy(logits, torch.as_tensor(lesson.targets), label_smoothing=_LABEL_SMOOTHING)
    if model.detector:
        boxes = lesson.boxes / prod(architecture.pool_sizes)
        none = classes - 1 if architecture.background is None else architecture.background
        found = detection_loss(model.node_outputs, lesson.graphs.levels[-1], boxes, lesson.box_targets, none)
        loss = loss + _DETECTION_WEIGHT * found
    if teacher and lesson.plain:
        loss = loss + _TEACHER_WEIGHT * _departure(model, teacher, lesson.plain)
    return loss + _SPIKE_PENALTY * model.spike_cost


def _departure(model: TrainableGraphNetwork, teacher: TrainableGraphNetwork, plain: list[np.ndarray]) -> Tensor:
    """How far the votes of the model's nodes lie from the teacher's, on the first graphs of its latest batch."""
    with torch.no_grad():
        teacher.through_spikes = model.through_spikes
        teacher(build_graphs(plain, replace(model.rule, keep_every=1), model.architecture.pool_sizes))
        taught = teacher.node_logits()
    gaps = model.node_logits()[: len(taught)] - taught
    return (gaps - gaps.mean(1, keepdim=True)).square().sum() / max(gaps.numel(), 1)


def _starting_network(model: EventModel, recipe: EventRecipe, data: Survey) -> GraphNetwork:
    network, (width, height) = model.network, (model.network.rule.width, model.network.rule.height)
    if given := [name for name in _SET_BY_A_MODEL if getattr(recipe, name) != getattr(EventRecipe, name)]:
        raise SpikewrightError(f"the model to start from sets {' and '.join(given)}: leave that out")
    if network.rule.edges.is_undirected:
        raise SpikewrightError(f"{recipe.start_from} is of the paper's preset: fine-tune it, or start afresh")
    if model.class_names != data.class_names or data.width > width or data.height > height:
        raise SpikewrightError(
            f"{recipe.start_from} needs recordings of up to {width}x{height} pixels in the classes "
            f"{', '.join(model.class_names)}; these reach {data.width}x{data.height}, in {', '.join(data.class_names)}"
        )
    return network if network.detector else _with_detector(network, *design(recipe, data))


def _with_detector(network: GraphNetwork, rule: GraphRule, architecture: Architecture) -> GraphNetwork:
    """A plain classifier with the filter, the ages of clusters and the detector of a new design, all still to learn."""
    assert architecture.object_sizes
    layers, pool = list(network.layers), network.levels.index(1)
    operation, readout = layers[pool].operation, network.readout
    layers[pool] = replace(layers[pool], operation=replace(operation, bias=np.tile(operation.bias, (AGE_LEVELS, 1))))
    readout = replace(readout, rejects=architecture.background is None, background=architecture.background)
    outputs = len(readout.bias) + BOX_OUTPUTS
    table = np.zeros((1, 1, readout.table.shape[2], outputs), readout.table.dtype)
    head = replace(readout, table=table, bias=np.zeros(outputs, readout.bias.dtype), unit=np.ones(outputs, np.float32))
    rule = replace(network.rule, noise_filter=rule.noise_filter, age_step=rule.age_step, most_nodes=rule.most_nodes)
    detector = GraphDetector(head, *architecture.object_sizes)
    return replace(network, rule=rule, layers=tuple(layers), readout=readout, detector=detector)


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
    data = survey(dataset.train, recipe.background)
    teacher = None
    with seeded(recipe.seed):
        if recipe.start_from is None:
            model = TrainableGraphNetwork(*designer(recipe, data), len(dataset.class_names))
        else:
            start = load_as(EventModel, str(recipe.start_from))
            model = TrainableGraphNetwork.resuming(_starting_network(start, recipe, data))
            # A plain classifier is to learn scenes and noise, and would forget much of what it knew on the way.
            teacher = None if start.network.detector else deepcopy(model).to(device)
    rule, architecture, is_resumed = model.rule, model.architecture, model.through_spikes
    is_paper, loader = recipe.preset == "paper", _Loader(model, dataset.class_names)
    has_rates = architecture.activation == "rate"
    epochs = recipe.epochs or (paper_preset.EPOCHS if is_paper else int(np.clip(600_000 // len(fitted), 20, 150)))
    augment = Resampling(rule, mirrors="mirror" in recipe.symmetries)
    lessons = Lessons(rule, architecture, data, recipe.symmetries, len(fitted))

    def batches(epoch: int, rng: np.random.Generator) -> Iterator[tuple[Graphs, Tensor] | Lesson]:
        model.through_spikes = has_rates and epoch > max(epochs * (1 - _SHARE_THROUGH_SPIKES), not is_resumed)
        order = rng.permutation(len(fitted))
        groups = ([fitted[index] for index in own_share(order[rows])] for rows in spans(len(order), _BATCH))
        if is_paper:
            return (batch for group in groups for batch in loader.batches(group, augment, rng))
        return (lessons(group, rng) for group in groups)

    def loss(batch: tuple[Graphs, Tensor] | Lesson) -> Tensor:
        return (
            _lesson_loss(model, batch, teacher)
            if isinstance(batch, Lesson)
            else cross_entropy(model(batch[0]), batch[1])
        )

    def accuracy() -> float | None:
        if not validation:
            return None
        right = [
            with_none(model(graphs), targets.shape[1] + model.rejects).argmax(1) == targets.argmax(1)
            for graphs, targets in loader.batches(evenly(validation, _MOST_WATCHED))
        ]
        return float(torch.cat(right).float().mean())

    schedule: Schedule
    if is_paper:
        schedule = Milestones(paper_preset.LEARNING_RATE, epochs, paper_preset.MILESTONES)
        optimizer = adam_with_centralisation(model, paper_preset.L2)
    else:
        # A resumed network's batch norm is frozen, so nothing would make up for decayed weights.
        rate, decay = (_TAUGHT_RATE if teacher else _RESUMED_RATE, 0.0) if is_resumed else (_LEARNING_RATE, _DECAY)
        schedule = Trapezoid(rate, epochs, rise=min(_RISING_BATCHES * _BATCH / len(fitted), epochs / 10))
        optimizer = MuonAndAdam(model, model.hidden_kernels(), decay)
    task = Task(batches, -(-len(fitted) // _BATCH), loss, accuracy, str(recipe), dataset.train)
    with announcing_compilation("the graph convolution"):
        train(model, optimizer, schedule, task, seed=recipe.seed, checkpoint=checkpoint, device=device)

    if teacher:  # Only the readout was held to what the teacher knew.
        model.blend_readout_into_detector()
    network = model.folded()
    calibration = loader.batches([] if has_rates else evenly(fitted, _MOST_CALIBRATION))
    integer = convert_graph_network(network, architecture.timesteps, (graphs for graphs, _ in calibration))
    record = {name: value for name, value in asdict(recipe).items() if not (is_resumed and name in _SET_BY_A_MODEL)}
    record |= {"epochs": epochs, "data": dataset.fingerprint, "recordings": len(fitted)}
    record["simulated"] = sum(member.is_simulated for member in fitted)
    return model, EventModel(
        integer, network, dataset.class_names, {"spikewright": version("spikewright"), "training": record}
    )
