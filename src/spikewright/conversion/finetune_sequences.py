"""Training a network that lives in time on users' sequences, through time and with surrogate gradients."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.conversion.sequence import from_float
from spikewright.errors import SpikewrightError
from spikewright.evaluation.metrics import checked_labels
from spikewright.models.sequence import SequenceNetwork
from spikewright.network.batches import as_float32, as_numbers, evenly, is_one_hot
from spikewright.training.loop import Task, shuffled, train
from spikewright.training.optimizers import adamw
from spikewright.training.schedules import Cosine
from spikewright.training.sequence_model import SequenceModel

UNLABELLED = -1
_UPDATES_A_BATCH = 1 << 24  # of neurons, which bounds a batch's memory
_LOGIT_SPREAD = 2.0
_RATES = 0.002, 0.05  # the default for a network that makes no error, and for one that does no better than chance


class _Goal(NamedTuple):
    error: Callable[[Tensor, np.ndarray], Tensor]  # of a batch's outputs, given with the numbers of its samples
    starting_error: float  # as a share of a guess's


def finetune_sequences(
    snn: SequenceNetwork,
    x: Any,
    y: Any,
    epochs: int,
    *,
    spike_penalty: float,
    distillation: float,
    learning_rate: float | None,
    seed: int,
    checkpoint: Path | None,
    device: str,
) -> SequenceNetwork:
    """`finetune` for such a network, with its options checked."""
    x = snn.checked_input(x)
    if not len(x):
        raise SpikewrightError("there are no samples to fine-tune on")
    before = snn.run_sequence(x).outputs
    y = None if y is None else as_numbers(y, "labels")
    goal, module = _goal(snn, y, before, distillation), SequenceModel(snn.float_circuit)
    if not any(each.requires_grad for each in module.parameters()):
        raise SpikewrightError("this network has only pools and one-to-one connections, so no weights to train")
    fitting = _UPDATES_A_BATCH // (x.shape[1] * (snn.circuit.neuron_count + x[0, 0].size))
    batch_size = int(np.clip(min(fitting, max(len(x) // 32, 8)), 1, 64))
    with torch.no_grad():
        module(torch.tensor(as_float32(evenly(x, batch_size))))
    # A network that starts almost silent must be free to wake up.
    starting_cost = max(float(module.spike_cost), module.full_spike_cost / 100, 1e-9)

    def loss(rows: np.ndarray) -> Tensor:
        outputs = module(torch.as_tensor(as_float32(x[rows])))
        return goal.error(outputs, rows) + spike_penalty * module.spike_cost / starting_cost

    record = {"epochs": epochs, "samples": len(x), "spike_penalty": spike_penalty, "distillation": distillation}
    task = Task(*shuffled(len(x), batch_size), loss, lambda: None, str(record), (snn.float_circuit, x, y))
    # Steps that teach a new network quickly would spoil a trained one.
    learning_rate = learning_rate or float(np.interp(goal.starting_error, (0, 1), _RATES))
    optimizer = adamw(module, decay=0)
    # Loops can make one batch's gradient huge, which would stall Adam for a thousand batches.
    optimizer.register_step_pre_hook(lambda *_: module.clip_gradient())
    train(module, optimizer, Cosine(learning_rate, epochs), task, seed=seed, checkpoint=checkpoint, device=device)
    return from_float(
        module.circuit(),
        weight_bits=snn.weight_bits,
        class_names=snn.class_names,
        preprocessing=snn.preprocessing,
        provenance=snn.provenance | {"finetuning": record},
    )


def labels_whole_samples(snn: SequenceNetwork, y: np.ndarray) -> bool:
    """Whether `y` has a class number or a one-hot row for each sample, and not something for each step."""
    return (y.shape[1:] == (snn.class_count,) and is_one_hot(y)) or y.shape[1:] in ((), (1,))


def _goal(snn: SequenceNetwork, y: np.ndarray | None, before: np.ndarray, distillation: float) -> _Goal:
    """By the shape of `y`. `before` holds the network's outputs before any training."""
    (samples, steps), classes, circuit = before.shape[:2], snn.class_count, snn.float_circuit

    def each_sample(outputs: Tensor) -> Tensor:
        return (outputs.sum(1) if circuit.readout.fires or circuit.readout.leaks else outputs[:, -1])[:, None]

    if y is None:
        return _value_goal(before, before, each_sample if circuit.readout.fires else torch.clone)
    if y.shape == before.shape:
        return _value_goal(as_float32(y, what="target"), before, torch.clone)
    if labels_whole_samples(snn, y) and len(y) == samples:
        return _label_goal(snn, checked_labels(y, samples, classes)[:, None], before, each_sample, distillation)
    if y.shape != (samples, steps):
        raise SpikewrightError(
            f"y has shape {y.shape}, and must hold a class for each sample {(samples,)}, a class for each step "
            f"{(samples, steps)}, or the outputs to learn {before.shape}"
        )
    if not (is_known := np.isin(y, np.arange(UNLABELLED, classes))).all():
        sample, step = np.argwhere(~is_known)[0]
        raise SpikewrightError(
            f"step {step} of sample {sample} has the label {y[sample, step]}, not one of 0 to {classes - 1}, or "
            f"{UNLABELLED} for none. Values to predict have the outputs' shape, {before.shape}"
        )
    if (y == UNLABELLED).all():
        raise SpikewrightError(f"no step has a label: all are {UNLABELLED}")
    return _label_goal(snn, y.astype(np.int64), before, torch.clone, distillation)


def _value_goal(targets: np.ndarray, before: np.ndarray, read: Callable[[Tensor], Tensor]) -> _Goal:
    wanted = read(torch.tensor(targets))
    variance = float(wanted.var(correction=0)) or float(wanted.square().mean()) or 1.0

    def error(outputs: Tensor, rows: np.ndarray) -> Tensor:
        return functional.mse_loss(read(outputs), torch.as_tensor(wanted[rows])) / variance

    return _Goal(error, float(error(torch.tensor(before), np.arange(len(before)))))


def _label_goal(
    snn: SequenceNetwork, labels: np.ndarray, before: np.ndarray, read: Callable[[Tensor], Tensor], distillation: float
) -> _Goal:
    """Cross-entropy, where `labels` has a column for each row of logits that `read` gives for a sample."""

    def logits(outputs: Tensor) -> Tensor:
        scores = read(outputs).flatten(2)
        if scores.shape[2] == 1:  # The one output stands for class 1, against zero.
            scores = functional.pad(scores, (1, 0))
        return scores.mT

    # Counts of spikes and sums of potentials come in any size, and a softmax needs them near one.
    taught = logits(torch.tensor(before))
    spread = float(taught.var(1, correction=0).mean().sqrt()) or _LOGIT_SPREAD
    gain = min(_LOGIT_SPREAD / spread, 1 if snn.circuit.readout.fires else np.inf)
    labelled_share = float((labels != UNLABELLED).mean())

    def error(outputs: Tensor, rows: np.ndarray) -> Tensor:
        found, truth = gain * logits(outputs), torch.as_tensor(labels[rows])
        hard = functional.cross_entropy(found, truth, ignore_index=UNLABELLED, reduction="none").mean() / labelled_share
        soft = functional.cross_entropy(found, (gain * torch.as_tensor(taught[rows])).softmax(1))
        return (1 - distillation) * hard + distillation * soft

    is_wrong = (taught.argmax(1).numpy() != labels)[labels != UNLABELLED]
    return _Goal(error, float(is_wrong.mean()) / (1 - 1 / snn.class_count))
