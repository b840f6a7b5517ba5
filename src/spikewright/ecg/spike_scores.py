"""Scores and costs of a network that listens to level crossings, on whole records with annotated beats."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spikewright.ecg.aami import aami_metrics
from spikewright.ecg.beats import CLASSES
from spikewright.ecg.dataset import Beats
from spikewright.ecg.formats.records import Record
from spikewright.ecg.level_crossing import LevelCrossingEncoder
from spikewright.ecg.spike_listener import STEP_RATE, answer_steps, closing_silence, listening_network, spike_frames
from spikewright.engine.sequence.result import SequenceTally
from spikewright.errors import SpikewrightError
from spikewright.evaluation.metrics import Confusion
from spikewright.evaluation.sequence_costs import SequenceCosts
from spikewright.models.sequence import SequenceNetwork
from spikewright.runtime.parallel import Workers


def score_spikes(
    model: SequenceNetwork, records: list[Record], beats: Beats, workers: Workers | None = None
) -> dict[str, Any]:
    """Each record is heard from end to end, and `beats`, which are `beat_places` in order, are read at their peaks.

    The costs are those of a second of ECG.
    """
    model = listening_network(model)
    tasks = [(record, beats.x[beats.x[:, 0] == index, 1]) for index, record in enumerate(records)]
    outcomes = (workers or Workers()).results(partial(_listen, model), tasks, "Listening")
    labels, spikes, tallies = zip(*outcomes, strict=True)
    confusion, tally = Confusion.of(beats.y, np.concatenate(labels), len(CLASSES)), sum(tallies, SequenceTally())
    seconds = max(round(tally.steps / STEP_RATE), 1)
    return {
        "samples": len(beats),
        "accuracy": confusion.accuracy,
        "macro_f1": confusion.macro_f1,
        "confusion": confusion.counts.tolist(),
        "classes": aami_metrics(confusion),
        "input_spikes_a_sample": sum(spikes) / sum(len(each.signal) for each in records),
        "input_spikes_a_second": sum(spikes) / seconds,
        "beats_a_second": sum(len(each.peaks) for each in records) / seconds,
        "costs_of": "a second of ECG",
    } | SequenceCosts(model, replace(tally, samples=seconds)).as_dict()


def _listen(model: SequenceNetwork, task: tuple[Record, np.ndarray]) -> tuple[np.ndarray, int, SequenceTally]:
    record, peaks = task
    if peaks.max(initial=0) > len(record.signal):
        raise SpikewrightError(f"record {record.name} has a beat at sample {peaks.max():,}, past its end")
    encoder = LevelCrossingEncoder(record.fs)
    frames = spike_frames(np.concatenate([encoder.push(record.signal), closing_silence()]))
    result, tally = model.compiled.activity(frames[None], None)
    return result.outputs[0, answer_steps(encoder, peaks)].argmax(1), int(np.count_nonzero(frames)), tally
