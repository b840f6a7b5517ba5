"""The shipped float CNN, converted on the spot and run on the ECG that `sleepecg` ships."""

from time import perf_counter
from typing import Any

import numpy as np
import sleepecg

from spikewright.conversion.convert import convert
from spikewright.ecg.beats import CLASSES, cut_beats
from spikewright.evaluation.evaluate import evaluate
from spikewright.models.loading import load_as
from spikewright.models.spiking import SpikingNetwork


def run_demo() -> dict[str, Any]:
    signal, fs = sleepecg.get_toy_ecg()
    beats = cut_beats(signal, fs, sleepecg.detect_heartbeats(signal, fs))
    shipped = load_as(SpikingNetwork, "heartbeat-thesis")
    shipped.run(beats[:1])  # Any compilation happens here, outside the timings.

    start = perf_counter()
    snn = convert(shipped, beats, timesteps=shipped.timesteps, neuron="binary")
    conversion_s = perf_counter() - start
    result = evaluate(snn, beats)
    start = perf_counter()
    for beat in beats:
        snn.run(beat[None])
    microseconds = (perf_counter() - start) / len(beats) * 1e6

    def by_class(labels: np.ndarray) -> dict[str, int]:
        return dict(zip(CLASSES, np.bincount(labels, minlength=len(CLASSES)).tolist(), strict=True))

    counts = {
        "beats": len(beats),
        "counts": by_class(result.labels),
        "ann_counts": by_class(result.ann_labels),
    }
    return counts | {"conversion_s": conversion_s, "microseconds": microseconds} | result.as_dict()
