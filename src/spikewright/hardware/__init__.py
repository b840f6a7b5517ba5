"""Mapping a network onto a neuromorphic chip, and benchmarking it across devices."""

from spikewright.hardware.chip import Chip, load_chip
from spikewright.hardware.estimate import Estimate, estimate

__all__ = ["Chip", "Estimate", "estimate", "load_chip"]
