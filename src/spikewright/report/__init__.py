"""One-page reports. Each figure is also a function that returns a Matplotlib figure."""

from spikewright.report.ecg import ecg_strip, ectopic_burden, heart_rate
from spikewright.report.events import confidence, event_graph, event_picture
from spikewright.report.network import (
    accuracy_against_steps,
    confusion_matrix,
    correlation_by_layer,
    energy_by_layer,
    network_page,
    operations_by_layer,
    rates_by_layer,
    spike_raster,
)

__all__ = [
    "accuracy_against_steps",
    "confidence",
    "confusion_matrix",
    "correlation_by_layer",
    "ecg_strip",
    "ectopic_burden",
    "energy_by_layer",
    "event_graph",
    "event_picture",
    "heart_rate",
    "network_page",
    "operations_by_layer",
    "rates_by_layer",
    "spike_raster",
]
