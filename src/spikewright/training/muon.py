"""Muon: momentum whose steps are made orthogonal, so that a layer learns along all its directions at the same pace."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM, _TYPICAL_STEP = 0.9, 0.4
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # as in torch.optim.Muon


def _orthogonalised(matrix: Tensor, rounds: int) -> Tensor:
    """With every singular value near one."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T, rounds).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(rounds):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix


def _step(gradient: Tensor, state: dict[str, Tensor], rate: float, rounds: int) -> Tensor:
    """What to take from a matrix of weights. It updates the momentum in `state`."""
    state["momentum"] = _MOMENTUM * state.get("momentum", 0) + gradient
    direction = _orthogonalised(gradient + _MOMENTUM * state["momentum"], rounds)
    return direction * (rate * _TYPICAL_STEP * max(direction.shape) ** 0.5)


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
            step = _step(torch.cat(gradients, 1), self.state[parameters[0]], group["lr"], rounds=5)
            for each, part in zip(parameters, step.split([each.shape[1] for each in gradients], 1), strict=True):
                each.mul_(1 - group["lr"] * group["decay"]).sub_(part.reshape(each.shape))


class MuonAndAdam(torch.optim.AdamW):
    """Muon for the `matrices`, each on its own, and AdamW for the model's other parameters."""

    def __init__(self, model: nn.Module, matrices: list[nn.Parameter], decay: float) -> None:
        others = [each for each in model.parameters() if not any(each is matrix for matrix in matrices)]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": [each for each in others if each.ndim > 1]}]
        groups.append({"params": [each for each in others if each.ndim <= 1], "weight_decay": 0})
        super().__init__(groups, weight_decay=decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        for weight in group["params"]:
            state = self.state[weight]
            state.setdefault("step", torch.zeros(()))  # AdamW expects one in every state that it loads.
            step = _step(weight.grad.flatten(1), state, group["lr"], rounds=4)
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step.view_as(weight))
            weight.grad = None  # AdamW then leaves it alone.
        return super().step(closure)
