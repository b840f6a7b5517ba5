"""Optimizers. Weights are laid out with their outputs first."""

from typing import Any

import torch
from torch import nn


def adamw(model: nn.Module, decay: float) -> torch.optim.Optimizer:
    """Biases and batch-norm gains do not decay."""
    weights, others = ([each for each in model.parameters() if (each.ndim > 1) == wanted] for wanted in (True, False))
    groups: list[dict[str, Any]] = [{"params": weights}, {"params": others, "weight_decay": 0}]
    return torch.optim.AdamW(groups, weight_decay=decay, fused=True)


def adam_with_centralisation(model: nn.Module, l2: float) -> torch.optim.Optimizer:
    """Gradient centralisation takes from each output's weight gradients their mean."""

    def centralise(*_: object) -> None:
        for weight in model.parameters():
            if weight.grad is not None and weight.ndim > 1:
                weight.grad -= weight.grad.mean(tuple(range(1, weight.ndim)), keepdim=True)

    optimizer = torch.optim.Adam(model.parameters(), weight_decay=l2, fused=True)
    optimizer.register_step_pre_hook(centralise)
    return optimizer
