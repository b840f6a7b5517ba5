"""What may be said of a network's outputs."""

from spikewright.models.spiking import SpikingNetwork


def has_classes(snn: SpikingNetwork) -> bool:
    """Whether each sample gets one class. A model whose task could not be told may be a classifier."""
    return snn.task in (None, "classification")
