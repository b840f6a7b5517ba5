"""One model on a device and, under `torchrun`, kept alike on every rank by DistributedDataParallel."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, distributed, nn

from spikewright.engine.tensor import checked_device
from spikewright.runtime.ranks import rank_count


class _Loss(nn.Module):
    def __init__(self, model: nn.Module, loss: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.model, self.forward = model, loss


@contextmanager
def _native_output_on_stderr() -> Iterator[None]:
    standard_output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(standard_output, 1)
        os.close(standard_output)


@contextmanager
def replicated(model: nn.Module, loss: Callable[[Any], Tensor], device: str) -> Iterator[Callable[[Any], Tensor]]:
    """Gives the loss to call. Inside, new tensors are made on the device; afterwards the model is back on the CPU."""
    is_shared = rank_count() > 1
    place = checked_device(f"cuda:{os.environ['LOCAL_RANK']}" if is_shared and device == "cuda" else device)
    if is_shared and not distributed.is_initialized():
        with _native_output_on_stderr():  # Gloo in PyTorch 2.9 greets on standard output, which would spoil --json.
            distributed.init_process_group("gloo" if place.type == "cpu" else "cpu:gloo,cuda:nccl")
        atexit.register(distributed.destroy_process_group)
    model.to(place)
    try:
        call = nn.parallel.DistributedDataParallel(_Loss(model, loss), broadcast_buffers=False) if is_shared else loss
        with nullcontext() if place.type == "cpu" else place:
            yield call
    finally:
        model.cpu()


def agreed(model: nn.Module, total: float) -> float:
    """The ranks' mean of `total`. Batch norm's running figures become their mean too, so all then score alike."""
    if rank_count() == 1:
        return total
    mean = torch.tensor(total, dtype=torch.float64, device="cpu")
    for values in (mean, *(each for name, each in model.named_buffers() if "running_" in name)):
        distributed.all_reduce(values)
        values /= rank_count()
    return float(mean)
