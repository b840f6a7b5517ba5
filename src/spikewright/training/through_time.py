"""The differentiable parts of a network that lives in time. Sequences are (steps, samples, neurons)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikewright.engine.jit import announcing_compilation
from spikewright.network.sequence import NeuronLayer
from spikewright.training.neuron_scan import STEEPNESS, Neurons, scan_backward, scan_forward


def neurons_of(layer: NeuronLayer) -> Neurons:
    threshold, width = np.full(1, np.inf, np.float32), np.ones(1)
    if layer.threshold is not None:
        threshold = layer.threshold.astype(np.float32)
        width = np.where(threshold == 0, 1, np.abs(threshold))
        threshold = threshold if layer.is_strict else np.nextafter(threshold, np.float32(-np.inf))
    reset = (1, -layer.reset_value) if layer.reset == "soft" else (0, layer.reset_value)
    floor = -np.inf if layer.floor is None else layer.floor
    numbers = 1 - layer.potential_leak, 1 - layer.current_leak, layer.drive, floor, layer.start, threshold, *reset
    return Neurons(*(np.broadcast_to(each, layer.grid).astype(np.float32).flatten() for each in (*numbers, 1 / width)))


def step_neurons(neurons: Any, fires: bool, sums: Tensor, state: tuple[Any, Any]) -> tuple[Tensor, tuple[Any, Any]]:
    """One step in plain autograd, for `Neurons` of tensors: what they send, and their new current and potential."""
    current = neurons.current_kept * state[0] + sums
    potential = neurons.potential_kept * state[1] + neurons.drive + current
    potential = torch.where(potential > neurons.floor, potential, neurons.floor)
    if not fires:
        return potential, (current, potential)
    has_fired, excess = potential > neurons.threshold, (potential - neurons.threshold) * neurons.peak_slope
    smooth = excess / (1 + STEEPNESS * excess.abs())
    potential = torch.where(has_fired, neurons.reset_kept * potential + neurons.reset_added, potential)
    return has_fired + (smooth - smooth.detach()), (current, potential)


def _paired(earlier: Tensor, later: Tensor, delay: int) -> tuple[Tensor, Tensor]:
    """Views of both sequences as matrices, in which the same row is `delay` steps apart."""
    return earlier[: max(len(earlier) - delay, 0)].flatten(0, 1), later[delay:].flatten(0, 1)


def _weight_gradient(sent: Tensor, by_sums: Tensor, delay: int) -> Tensor:
    inputs, gradient = _paired(sent, by_sums, delay)
    return gradient.T @ inputs


class Scan(torch.autograd.Function):
    """All the steps of one layer, compiled. `loop_weights`, as (connection, to, from), are those to itself."""

    @staticmethod
    def forward(
        context: Any, sums: Tensor, loop_weights: Tensor, loop_delays: np.ndarray, neurons: Neurons, fires: bool
    ) -> Tensor:
        sums = sums.detach().contiguous()
        potentials, sent = torch.empty_like(sums), torch.empty_like(sums)
        loops = loop_weights.detach().mT.contiguous().numpy(), loop_delays
        with announcing_compilation("training through time"):
            scan_forward(neurons, fires, sums.numpy(), *loops, potentials.numpy(), sent.numpy())
        context.save_for_backward(loop_weights, potentials, sent)
        context.layer = neurons, fires, loop_delays
        return sent

    @staticmethod
    def backward(context: Any, by_sent: Tensor) -> tuple[Tensor | None, ...]:
        (loop_weights, potentials, sent), (neurons, fires, delays) = context.saved_tensors, context.layer
        by_sums, loops = torch.empty_like(potentials), (loop_weights.detach().contiguous().numpy(), delays)
        scan_backward(neurons, fires, by_sent.contiguous().numpy(), *loops, potentials.numpy(), by_sums.numpy())
        by_loops = [_weight_gradient(sent, by_sums, delay) for delay in delays]
        return by_sums, torch.stack(by_loops) if by_loops else None, None, None, None


class AddDelayed(torch.autograd.Function):
    """Adds to `sums`, in place, dense weights (to, from) times what one source sent, each after its delay.

    Autograd's own slices would fill and add a whole sequence for every delay.
    """

    @staticmethod
    def forward(context: Any, sums: Tensor, sent: Tensor, delays: list[int], *weights: Tensor) -> Tensor:
        for delay, weight in zip(delays, weights, strict=True):
            inputs, outputs = _paired(sent, sums, delay)
            outputs.addmm_(inputs, weight.T)
        context.mark_dirty(sums)
        context.save_for_backward(sent, *weights)
        context.delays = delays
        return sums

    @staticmethod
    def backward(context: Any, by_sums: Tensor) -> tuple[Tensor | None, ...]:
        (sent, *weights), by_sums, by_sent = context.saved_tensors, by_sums.contiguous(), None
        if context.needs_input_grad[1]:
            by_sent = sent.new_zeros(sent.shape)
            for delay, weight in zip(context.delays, weights, strict=True):
                by_inputs, gradient = _paired(by_sent, by_sums, delay)
                by_inputs.addmm_(gradient, weight)
        return by_sums, by_sent, None, *(_weight_gradient(sent, by_sums, delay) for delay in context.delays)
