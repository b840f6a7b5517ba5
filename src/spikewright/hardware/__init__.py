"""Mapping a network onto a neuromorphic chip, benchmarking it across devices, and exporting it."""

from spikewright.hardware.chip import Chip, load_chip
from spikewright.hardware.estimate import Estimate, estimate

__all__ = ["Chip", "Estimate", "estimate", "load_chip"]
