"""Seeded training that shows progress and resumes, to the same weights, after being killed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.errors import SpikewrightError, require_seed
from spikewright.files.digest import content_digest
from spikewright.runtime.progress import note, progress
from spikewright.runtime.ranks import own_share
from spikewright.training.checkpoint import Checkpoint
from spikewright.training.replicas import agreed, replicated


class Schedule(Protocol):
    """Depends only on the validation scores so far, so that there is no other state to resume."""

    @property
    def keeps_best(self) -> bool:
        """Whether to end on the best epoch, rather than the last."""

    def rate(self, scores: list[float], through_epoch: float) -> float: ...

    def finished(self, scores: list[float]) -> bool: ...


@dataclass(frozen=True)
class Task:
    """What to learn. `settings` and `data` tell its checkpoints from those of other runs.

    `loss` and `validate` make their tensors with `torch.as_tensor`, which puts them on the device in use.
    """

    batches: Callable[[int, np.random.Generator], Iterable[Any]]  # of an epoch, counted from 1
    batches_an_epoch: int
    loss: Callable[[Any], Tensor]
    validate: Callable[[], float | None]  # higher is better; None without validation data
    settings: str
    data: Any  # all that it learns from and validates on, as `content_digest` takes it


def shuffled(count: int, size: int) -> tuple[Callable[[int, np.random.Generator], Iterable[np.ndarray]], int]:
    """A task's `batches` and `batches_an_epoch`, for batches of the numbers of `count` samples."""
    starts = range(0, count, size)
    # A last batch of one would have no variance for batch norm, so it joins the one before.
    cuts = [start for start in starts[1:] if start < count - 1]
    return lambda _, rng: map(own_share, np.split(rng.permutation(count), cuts)), len(cuts) + 1


@contextmanager
def seeded(seed: int, threads: int | None = None) -> Iterator[None]:
    """Seeds PyTorch, and afterwards puts back the caller's generator. Small batches only lose by threads."""
    require_seed(seed)
    before = torch.get_num_threads()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        torch.set_num_threads(threads or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def train(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    schedule: Schedule,
    task: Task,
    *,
    seed: int,
    checkpoint: Path | None = None,
    device: str = "cpu",
) -> list[float]:
    """Train `model` in place, and return each epoch's validation score."""
    with replicated(model, task.loss, device) as loss:
        identity = f"{task.settings} {schedule} seed={seed} data={content_digest(task.data) if checkpoint else ''}"
        state = Checkpoint(checkpoint, identity, model, optimizer)
        if state.scores:
            note(f"Resuming after epoch {len(state.scores)} from {checkpoint}")
        while not schedule.finished(state.scores):
            epoch = len(state.scores) + 1
            model.train()
            mean_loss = agreed(model, _run_epoch(optimizer, schedule, replace(task, loss=loss), seed, state.scores))
            if not np.isfinite(mean_loss):
                raise SpikewrightError(f"training diverged in epoch {epoch}: the loss is not finite")
            model.eval()
            with torch.no_grad():
                score = task.validate()
            state.finish_epoch(agreed(model, score or 0.0))
            note(f"Epoch {epoch}: loss {mean_loss:.4f}" + ("" if score is None else f", validation {score:.4f}"))
    if schedule.keeps_best:
        model.load_state_dict(state.best)
    model.eval()
    return state.scores


def _run_epoch(
    optimizer: torch.optim.Optimizer, schedule: Schedule, task: Task, seed: int, scores: list[float]
) -> float:
    # Seeding each epoch makes a resumed run draw what an unbroken one would.
    epoch, total = len(scores) + 1, 0.0
    rng = np.random.default_rng([seed, epoch])
    with seeded(int(rng.integers(2**62))):
        for index, batch in enumerate(progress(task.batches(epoch, rng), f"Epoch {epoch}", task.batches_an_epoch)):
            for group in optimizer.param_groups:
                group["lr"] = schedule.rate(scores, index / task.batches_an_epoch)
            optimizer.zero_grad()
            loss = task.loss(batch)
            loss.backward()
            optimizer.step()
            total += loss.item()
    return total / task.batches_an_epoch
