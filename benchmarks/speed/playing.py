"""Feeding a `Stream` as a camera would. It uses only names that release 0.1 has too."""

import numpy as np
from timing import least_seconds

import spikewright as sw


def split(events, ends):
    """Into chunks of the very type that the readers give. `push` would convert those of a joined or pickled array."""
    return np.split(events.view(sw.events.EVENT), ends)


def every_10_ms(events):
    return split(events, np.flatnonzero(np.diff(events["t"] // 10_000)) + 1)


def each_kept_event(stream, events):
    return split(events, np.arange(stream.keep_every, len(events), stream.keep_every))


def play(stream, question, recordings):
    """Each recording is a list of chunks. The method named `question` is called after each chunk."""
    ask = getattr(stream, question)
    for chunks in recordings:
        stream.reset()
        for chunk in chunks:
            stream.push(chunk)
            ask()


def microseconds_an_event(stream, question, recordings):
    (seconds,) = least_seconds([lambda: play(stream, question, recordings)])
    return seconds * 1e6 / sum(len(chunk) for chunks in recordings for chunk in chunks)
