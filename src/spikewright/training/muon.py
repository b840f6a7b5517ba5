"""Muon: momentum whose steps are made orthogonal, so that a layer learns along all its directions at the same pace."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM, _TYPICAL_STEP = 0.9, 0.4
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # as in torch.optim.Muon


def _orthogonalised(matrix: Tensor) -> Tensor:
    """With every singular value near one."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """Each layer's parameters, with their outputs first, are stepped as one matrix.

    PyTorch's own takes them one by one, and works in bfloat16, which most processors lack.
    """

    def __init__(self, layers: Iterable[nn.Module], decay: float) -> None:
        super().__init__([{"params": list(layer.parameters())} for layer in layers], {"lr": 0.0, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            parameters = [each for each in group["params"] if each.grad is not None]
            gradients = [each.grad.flatten(1) for each in parameters]
            gradient, state = torch.cat(gradients, 1), self.state[parameters[0]]
            state["momentum"] = _MOMENTUM * state.get("momentum", 0) + gradient
            direction = _orthogonalised(gradient + _MOMENTUM * state["momentum"])
            step = direction * (group["lr"] * _TYPICAL_STEP * max(direction.shape) ** 0.5)
            for each, part in zip(parameters, step.split([each.shape[1] for each in gradients], 1), strict=True):
                each.mul_(1 - group["lr"] * group["decay"]).sub_(part.reshape(each.shape))
