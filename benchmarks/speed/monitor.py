"""The ECG monitor beside sleepecg's detector, and what teaching it costs."""

from functools import partial

import numpy as np
import sleepecg
from timing import batches_of, cpu_seconds, least_seconds

import spikewright as sw
from speed import inputs
from speed.bench import sized
from speed.inputs import FS
from speed.page import ratio
from spikewright.ecg.formats.records import read_record
from spikewright.ecg.matching import LEARNING_SECONDS


def listen(listener, chunks):
    for chunk in chunks:
        listener.push(chunk)


def a_day(bench):
    day = inputs.ecg(bench.data, hours := sized(24, 0.2))
    works = partial(listen, sw.ecg.Monitor(FS), [day]), partial(sleepecg.detect_heartbeats, day, FS)
    ours, peer = least_seconds(works)
    cells = {"sleepecg": peer, "Spikewright": ours, "Ratio": ratio(ours, peer)}
    bench.row("day", {"Input": f"{hours} hours at {FS} Hz"} | cells)


def taught(record):
    """What the first five minutes teach, and the seconds that teaching took for each beat."""
    monitor, seconds = sw.ecg.Monitor(FS), []
    for chunk in batches_of(record.signal[: LEARNING_SECONDS * FS], FS):
        for beat in monitor.push(chunk):
            label = sw.ecg.CLASSES[record.labels[np.abs(record.peaks - beat.sample).argmin()]]
            seconds.append(cpu_seconds(partial(monitor.teach, beat.sample, label)))
    return monitor.learning, np.mean(seconds[1:])  # The first may compile.


def uses(bench):
    record = read_record(bench.data / "mitdb/213.hea")
    (learning, teaching), signal = taught(record), record.signal[: sized(None, 60 * FS)]
    works = {
        "`Monitor.push`, all at once": partial(listen, sw.ecg.Monitor(FS), [signal]),
        "`Monitor.push`, a second a call": partial(listen, sw.ecg.Monitor(FS), batches_of(signal, FS)),
        "A taught monitor, all at once": partial(listen, sw.ecg.Monitor(FS, learning=learning), [signal]),
        "`SpikeListener.push` with `heartbeat-spikes`, all at once": partial(
            listen, sw.ecg.SpikeListener(FS), [signal]
        ),
    }
    for title, seconds in zip(works, least_seconds(works.values(), 0.3), strict=True):
        bench.row("uses", {"Use": title, "For each": "Second of ECG", "Microseconds": seconds * 1e6 * FS / len(signal)})
    bench.row("uses", {"Use": "`Monitor.teach`, as beats come", "For each": "Beat", "Microseconds": teaching * 1e6})


PARTS = (a_day, uses)
