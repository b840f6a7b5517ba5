"""A network that lives in time beside its float form, on the same sequences."""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from spikewright.engine.result import labels_of
from spikewright.engine.sequence.base import require_frames_in_range
from spikewright.engine.sequence.result import SequenceTally
from spikewright.errors import SpikewrightError
from spikewright.evaluation.comparison import Comparison, checked_truth
from spikewright.evaluation.metrics import Confusion
from spikewright.evaluation.prices import Prices
from spikewright.evaluation.scores import Evaluation
from spikewright.evaluation.sequence_costs import SequenceCosts
from spikewright.evaluation.tasks import CLASSIFICATION, MULTI_LABEL
from spikewright.models.sequence import SequenceNetwork
from spikewright.network.batches import as_numbers, spans, split_batch
from spikewright.network.streams import is_lazy
from spikewright.runtime.parallel import Workers

_NEURONS_A_TASK = 1 << 16


def evaluate_sequences(snn: SequenceNetwork, x: Any, y: Any, prices: Prices, workers: Workers) -> Evaluation:
    tally, logits, truths = SequenceTally(), [], []
    size = max(1, _NEURONS_A_TASK // (snn.circuit.neuron_count + prod(snn.input_shape)))
    for samples, truth in _batches(snn, x):
        tasks = [(tally.samples + rows.start, samples[rows]) for rows in spans(len(samples), size)]
        for both, counted in workers.results(partial(_run_both, snn), tasks, "Evaluating"):
            logits.append(both)
            tally += counted
        truths.append(truth)
    if not logits:
        raise SpikewrightError("there are no samples to evaluate")
    if y is None and all(each is not None for each in truths):
        y = np.concatenate([as_numbers(each, "labels") for each in truths])
    found, expected = np.concatenate(logits, axis=1)
    task = CLASSIFICATION if snn.has_classes and y is None else None
    if y is not None:
        if getattr(y, "ndim", 0) and len(y) != len(found) and len(y) * len(found) == tally.steps:
            raise SpikewrightError(
                f"the input has {len(found):,} samples of {len(y):,} steps, and there are {len(y):,} labels: if time "
                "is its first axis, as in snnTorch and Norse, pass x.swapaxes(0, 1)"
            )
        task, y = checked_truth(y, len(found), found[0].size, None)
    comparison, labels = Comparison(task, None), (labels_of(found), labels_of(expected))
    comparison.add(found, expected, y)
    is_scored = y is not None and task == CLASSIFICATION
    spiking, ann = (Confusion.of(y, each, snn.class_count) if is_scored else None for each in labels)
    agreement = comparison.label_agreement if task == MULTI_LABEL else float((labels[0] == labels[1]).mean())
    steps = tally.steps / tally.samples
    return Evaluation(
        *(task, None, round(steps), steps, *labels),
        *(agreement, comparison.output_error, spiking, ann, comparison.scores, SequenceCosts(snn, tally, prices)),
    )


def _batches(snn: SequenceNetwork, x: Any) -> Iterator[tuple[np.ndarray, Any]]:
    """An array is one batch. Those of a DataLoader or a list may bring their labels, and differ in their steps."""
    first = split_batch(x[0])[0] if isinstance(x, list | tuple) and x else None
    if not is_lazy(x) and getattr(first, "ndim", 0) <= len(snn.input_shape) + 1:
        yield snn.checked_input(x), None
        return
    for samples, truth in map(split_batch, x):
        yield snn.checked_input(samples), truth


def _run_both(snn: SequenceNetwork, task: tuple[int, np.ndarray]) -> tuple[np.ndarray, SequenceTally]:
    first_sample, x = task
    require_frames_in_range(snn.circuit, x, first_sample)
    result, tally = snn.compiled.activity(x)
    return np.stack([result.logits, snn.run_sequence(x, engine="float", threads=1).logits]), tally
