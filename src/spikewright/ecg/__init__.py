"""Monitoring raw ECGs, and classifying heartbeats. The command `spikewright ecg train` trains the networks."""

from spikewright.ecg.aami import aami_metrics
from spikewright.ecg.beats import CLASSES, cut_beats, cut_centred_beats
from spikewright.ecg.dataset import Beats, Splits, load_splits
from spikewright.ecg.learning import Learning
from spikewright.ecg.level_crossing import LevelCrossingEncoder
from spikewright.ecg.monitor import Beat, Episode, Monitor, Span
from spikewright.ecg.spike_listener import SpikeListener, spike_frames
from spikewright.ecg.summary import BeatLog

__all__ = [
    "CLASSES",
    "Beat",
    "BeatLog",
    "Beats",
    "Episode",
    "Learning",
    "LevelCrossingEncoder",
    "Monitor",
    "Span",
    "SpikeListener",
    "Splits",
    "aami_metrics",
    "cut_beats",
    "cut_centred_beats",
    "load_splits",
    "spike_frames",
]
