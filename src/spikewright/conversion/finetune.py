"""Fine-tuning a converted network through its spikes, for dense networks and event graphs alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.conversion.finetune_sequences import finetune_sequences
from spikewright.conversion.finishing import measured
from spikewright.conversion.graph_network import convert_graph_network
from spikewright.conversion.rate.narrowing import narrowed
from spikewright.conversion.rate.quantise import requantised as requantised_rates
from spikewright.conversion.rounding import with_weights
from spikewright.conversion.stages import Stage
from spikewright.conversion.temporal.requantise import in_levels, requantised
from spikewright.engine.events import tensor as graph_tensor
from spikewright.engine.events.batch import build_graphs
from spikewright.errors import SpikewrightError, require_epochs, require_seed
from spikewright.evaluation.comparison import checked_truth
from spikewright.evaluation.metrics import checked_labels
from spikewright.evaluation.tasks import CLASSIFICATION
from spikewright.models.events import EventModel
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_float32, spans
from spikewright.training.circuit_model import CircuitModel
from spikewright.training.loop import Task, shuffled, train
from spikewright.training.optimizers import adamw
from spikewright.training.schedules import Cosine
from spikewright.training.trainable_graph import TrainableGraphNetwork

Model = TypeVar("Model", SpikingNetwork, SequenceNetwork, EventModel)
_TEMPERATURE = 2.0
_UPDATES_A_BATCH = 1 << 25  # of neurons, which bounds a batch's memory


@dataclass(frozen=True)
class _Student:
    """A network of either kind, ready to train."""

    module: CircuitModel | TrainableGraphNetwork
    inputs: Callable[[np.ndarray], Any]  # for the samples with these numbers
    teacher: np.ndarray  # the float network's logits
    batch_size: int
    finished: Callable[[], Any]
    drift: Callable[[Any], Tensor | float] = lambda _: 0.0  # a loss for what must stay as it was, after a forward pass


def finetune(
    snn: Model,
    x: Any,
    y: Any = None,
    epochs: int = 10,
    *,
    spike_penalty: float = 0.01,
    distillation: float | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    device: str = "cpu",
) -> Model:
    """Train a network through its spikes, and return a new one with the same code, steps and neurons.

    This needs PyTorch.

    Args:
        snn: A converted network, an event model, or a network that lives in time.
        x: Training samples, of shape (samples, *input_shape). For an event model, a list of event arrays. For a
            network in time, (samples, steps, *input_shape).
        y: Class numbers or one-hot rows. Without them, as for regression, it learns the float network's outputs.
            A network in time also takes a class for each step, with -1 for none, or the outputs wanted in each step.
        epochs: The number of passes over the samples.
        spike_penalty: What is added to the loss when the network does as many synaptic operations as at the start.
        distillation: The share of the loss that comes from the float network's probabilities, not from `y`.
            By default 0.5, and 0 for a network in time, which is its own float network.
        learning_rate: The peak step of Adam, as a share of a layer's typical weight. By default 0.005. For a
            network in time it is 0.002 to 0.05: the more errors the network starts with, the higher.
        seed: The seed for the order of the samples.
        checkpoint: A file in which to keep the state after each epoch, and to resume from.
        device: "cpu" or "cuda".
    """
    epochs, seed = require_epochs(epochs), require_seed(seed)
    if not (spike_penalty >= 0 and 0 <= (distillation or 0) <= 1 and (learning_rate is None or 0 < learning_rate <= 1)):
        raise SpikewrightError("spike_penalty must be at least 0, and distillation and learning_rate from 0 to 1")
    path = None if checkpoint is None else Path(checkpoint)
    if isinstance(snn, SequenceNetwork):
        trained: Any = finetune_sequences(
            *(snn, x, y, epochs),
            spike_penalty=spike_penalty,
            distillation=distillation or 0,
            learning_rate=learning_rate,
            seed=seed,
            checkpoint=path,
            device=device,
        )
        return trained
    distillation, learning_rate = 0.5 if distillation is None else distillation, learning_rate or 0.005
    if not isinstance(snn, SpikingNetwork | EventModel):
        raise SpikewrightError(f"only a converted network can be fine-tuned, not a {type(snn).__name__}")
    if isinstance(snn, SpikingNetwork):
        x = snn.float_network.checked_input(x)
    if not hasattr(x, "__len__") or len(x) == 0:
        raise SpikewrightError("there are no samples to fine-tune on")
    if isinstance(snn, SpikingNetwork) and y is not None:
        kind = snn.task or checked_truth(y, len(x), snn.circuit.output_order.size, None, snn.class_count)[0]
        if kind != CLASSIFICATION:
            raise SpikewrightError(f"a {kind} model is fine-tuned toward its float network's outputs: leave out y")
    labels = None if y is None else torch.from_numpy(checked_labels(y, len(x), snn.class_count))
    student = _circuit_student(snn, x) if isinstance(snn, SpikingNetwork) else _graph_student(snn, x)
    module, teacher = student.module, torch.from_numpy(student.teacher.reshape(len(x), -1))
    with torch.no_grad():
        module(student.inputs(np.linspace(0, len(x) - 1, student.batch_size).astype(int)))
    starting_cost, spread = float(module.spike_cost) or 1.0, teacher.var(0, correction=0).clamp(min=1e-12)
    scores = prod(snn.float_network.output_shapes[0]) if isinstance(snn, SpikingNetwork) else teacher.shape[1]

    def loss(rows: np.ndarray) -> Tensor:
        inputs = student.inputs(rows)
        logits, taught = module(inputs), torch.as_tensor(teacher[rows])
        penalty = spike_penalty * module.spike_cost / starting_cost + student.drift(inputs)
        errors = (logits - taught).square() / torch.as_tensor(spread)
        if labels is None:
            return errors.mean() + penalty
        if scores < logits.shape[1]:  # The labels are the first output's. Any others follow the float network.
            penalty = penalty + errors[:, scores:].mean()
        found, wanted = (functional.pad(each[:, :scores], (snn.class_count - scores, 0)) for each in (logits, taught))
        soft = functional.cross_entropy(found / _TEMPERATURE, (wanted / _TEMPERATURE).softmax(1)) * _TEMPERATURE**2
        return (
            (1 - distillation) * functional.cross_entropy(found, torch.as_tensor(labels[rows]))
            + distillation * soft
            + penalty
        )

    record = {"epochs": epochs, "samples": len(x), "spike_penalty": spike_penalty, "distillation": distillation}
    # In a checkpoint's hash, the teacher's logits stand for the samples.
    data = snn, student.teacher, None if labels is None else labels.numpy()
    task = Task(*shuffled(len(x), student.batch_size), loss, lambda: None, str(record), data)
    train(
        module, adamw(module, decay=0), Cosine(learning_rate, epochs), task, seed=seed, checkpoint=path, device=device
    )
    tuned = student.finished()
    return replace(tuned, provenance=tuned.provenance | {"finetuning": record})


def _circuit_student(snn: SpikingNetwork, x: np.ndarray) -> _Student:
    circuit = snn.circuit
    module, teacher = CircuitModel(circuit), snn.float_network.run(x)

    def finished() -> SpikingNetwork:
        stages = []
        for old, layer in zip(circuit.populations, module.layers, strict=True):
            trained = zip(old.projections, layer.weights(), strict=True)
            projections = tuple(with_weights(p, weight.detach().double().numpy()) for p, weight in trained)
            stage = Stage(old.name, projections, layer.bias().detach().double().numpy(), None)
            stages.append(in_levels(old) if old.is_max_pool or old.is_gathered else stage)
        if circuit.is_rate_coded:
            tuned = requantised_rates(circuit, stages)
            tuned = narrowed(tuned, circuit.arithmetic.chip, snn.weight_bits, np.abs(teacher).max(axis=0))
        else:
            tuned = requantised(circuit, stages, circuit.code, circuit.arithmetic, most_bits=snn.weight_bits or 16)
        return measured(replace(snn, circuit=tuned, is_finetuned=True), x)

    batch_size = int(np.clip(min(_UPDATES_A_BATCH // circuit.updates, max(len(x) // 64, 16)), 1, 256))
    return _Student(module, lambda rows: as_float32(x[rows]), teacher, batch_size, finished)


def _graph_student(model: EventModel, recordings: Sequence[np.ndarray]) -> _Student:
    network, batch_size = model.network, max(1, min(32, 256 // model.timesteps))
    module = TrainableGraphNetwork.resuming(network)

    def graphs(rows: Any) -> Any:
        return build_graphs([recordings[row] for row in rows], network.rule, network.pool_sizes)

    original = TrainableGraphNetwork.resuming(network).requires_grad_(False)

    def detector_drift(inputs: Any) -> Tensor | float:
        """The detector shares the layers that are tuned, and labels alone would not keep its boxes right."""
        if network.detector is None:
            return 0.0
        original.to(module.node_outputs.device)(inputs)
        return (module.node_outputs - original.node_outputs).square().sum() / max(module.node_outputs.numel(), 1)

    numbers = range(len(recordings))
    teacher = [graph_tensor.logits(model.float_network, graphs(numbers[rows])) for rows in spans(len(numbers), 32)]
    return _Student(
        module,
        graphs,
        np.concatenate(teacher),
        batch_size,
        lambda: replace(model, network=convert_graph_network(module.folded(), model.timesteps)),
        detector_drift,
    )
