"""Object recognition from event cameras. Only training imports torch."""

from spikewright.events.arrays import EVENT
from spikewright.events.classify import Verdict
from spikewright.events.finder import Detection
from spikewright.events.formats import read, read_chunks
from spikewright.events.learn import train
from spikewright.events.simulate import from_frames, from_image
from spikewright.events.stream import Prediction, Stream
from spikewright.models.events import EventModel

__all__ = [
    "EVENT",
    "Detection",
    "EventModel",
    "Prediction",
    "Stream",
    "Verdict",
    "from_frames",
    "from_image",
    "read",
    "read_chunks",
    "train",
]
