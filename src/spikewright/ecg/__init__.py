"""Heartbeat classification. Training is in `spikewright.ecg.thesis`, which imports torch."""

from spikewright.ecg.aami import aami_metrics
from spikewright.ecg.beats import CLASSES, cut_beats
from spikewright.ecg.dataset import Beats, Splits, load_splits

__all__ = ["CLASSES", "Beats", "Splits", "aami_metrics", "cut_beats", "load_splits"]
