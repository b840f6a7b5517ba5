"""Networks whose activations are firing rates from the start, so that conversion loses next to nothing."""

from typing import Any

from torch import nn

from spikewright.conversion.convert import convert
from spikewright.ecg.dataset import Beats
from spikewright.models.spiking import SpikingNetwork
from spikewright.training.spiking import RateActivation


def rate_block(linear: nn.Module, width: int, timesteps: int) -> nn.Sequential:
    norm = nn.BatchNorm1d(width)
    nn.init.constant_(norm.weight, 0.5)  # Rates saturate at one.
    return nn.Sequential(linear, norm, RateActivation(timesteps))


def convert_rates(model: nn.Module, beats: Beats, timesteps: int) -> SpikingNetwork:
    """To binary neurons, and weights that fit a microcontroller.

    Every layer was trained to saturate at one, so its maximum is its threshold."""
    calibration = beats.split(max(0.1, min(100 / len(beats), 0.5)))[1].x
    options: dict[str, Any] = {"neuron": "binary", "normalise": "layer", "percentile": 100, "task": "classification"}
    return convert(model, calibration, timesteps=timesteps, weight_bits=8, **options)
