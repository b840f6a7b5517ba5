"""One-page reports. Each figure is also a function that returns a Matplotlib figure."""

from spikewright.report.costs import energy_by_layer, energy_by_prices, operations_by_layer
from spikewright.report.ecg import ecg_strip, ectopic_burden, heart_rate
from spikewright.report.events import confidence, event_graph, event_picture
from spikewright.report.layers import (
    correlation_by_layer,
    layer_schedule,
    levels_by_layer,
    outputs_by_step,
    rates_by_layer,
    spike_raster,
)
from spikewright.report.network import accuracy_against_steps, confusion_matrix, network_page
from spikewright.report.outputs import error_against_steps, error_by_output, outputs_against_float

__all__ = [
    "accuracy_against_steps",
    "confidence",
    "confusion_matrix",
    "correlation_by_layer",
    "ecg_strip",
    "ectopic_burden",
    "energy_by_layer",
    "energy_by_prices",
    "error_against_steps",
    "error_by_output",
    "event_graph",
    "event_picture",
    "heart_rate",
    "layer_schedule",
    "levels_by_layer",
    "network_page",
    "operations_by_layer",
    "outputs_against_float",
    "outputs_by_step",
    "rates_by_layer",
    "spike_raster",
]
