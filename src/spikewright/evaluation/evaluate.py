"""A spiking network beside its float network, on the same samples."""

from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.engine.choice import tensor_engine
from spikewright.engine.result import labels_of
from spikewright.errors import SpikewrightError
from spikewright.evaluation.comparison import Comparison
from spikewright.evaluation.costs import ConvertedCosts
from spikewright.evaluation.labelled import labelled_chunks
from spikewright.evaluation.metrics import Confusion
from spikewright.evaluation.prices import load_prices
from spikewright.evaluation.scores import Evaluation
from spikewright.evaluation.sequences import evaluate_sequences
from spikewright.evaluation.tally import Tally, run_counting
from spikewright.evaluation.tasks import CLASSIFICATION, MULTI_LABEL, infer_task
from spikewright.models.loading import load_network
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_float32, spans
from spikewright.runtime.parallel import Workers

_UPDATES_A_TASK = 1 << 27  # of neurons
_VALUES_A_TASK = 1 << 22
_FEWEST_TO_TELL_BY = 32  # samples


def evaluate(
    snn: SpikingNetwork | SequenceNetwork | str | Path,
    x: Any,
    y: Any = None,
    *,
    prices: str | Path = "papers",
    threads: int | None = None,
    early_exit: bool = False,
    cluster: str | None = None,
    device: str | None = None,
) -> Evaluation:
    """Run the spiking and the float network on the same samples, compare them, and count what each costs.

    Args:
        snn: A network, its file or a shipped model's name.
        x: An array of shape (samples, *input_shape), or a DataLoader or other iterable of batches. For a
            `SequenceNetwork` the shape is (samples, steps, *input_shape), and the outputs are summed over the steps.
        y: The truth: class numbers or one-hot rows, rows of 0 and 1 for a multi-label model, or values for a
            regression. Without it, a DataLoader's own labels are used.
        prices: The energy of each operation: "papers", "integer", "memory" or the path of a TOML file.
        threads: The number of threads that share the samples. The default is one for each core.
        early_exit: Stop each sample once its label is settled, which only a rate-coded classifier can do.
        cluster: The address of a Dask scheduler whose workers are to share the samples.
        device: "cpu" or "cuda", to run the tensor engine there in place of the compiled one.
    """
    snn, workers = load_network(snn), Workers(1 if device else threads, cluster)
    if isinstance(snn, SequenceNetwork):
        if early_exit or device:
            raise SpikewrightError("a network that lives in time is evaluated on all its steps, by the compiled engine")
        return evaluate_sequences(snn, x, y, load_prices(prices), workers)
    network, price_set = snn.float_network, load_prices(prices)
    shapes, scores = network.output_shapes, prod(network.output_shapes[0])  # Labels are those of the first output.
    size = max(
        min(
            _UPDATES_A_TASK * (64 if device else 8 if cluster else 1) // snn.circuit.updates,
            _VALUES_A_TASK // prod(snn.input_shape),
        ),
        1,
    )
    is_classifier = False
    answers, classes, tally, comparison = [], [], Tally(), None
    for samples, truth, task in labelled_chunks(snn, x, y):
        comparison = comparison or Comparison(task, network.head, shapes)
        tasks = [(rows.start, samples[rows]) for rows in spans(len(samples), size)]
        results = workers.results(partial(_run_both, snn, early_exit, device), tasks, "Evaluating")
        for (start, part), (outputs, counted) in zip(tasks, results, strict=True):
            answers.append([labels_of(each.reshape(len(each), -1)[:, :scores]) for each in outputs])
            comparison.add(*outputs, None if truth is None else truth[start : start + len(part)])
            tally += counted
            if task is None and not start and len(part) >= _FEWEST_TO_TELL_BY:  # Format 1 did not store the task.
                is_classifier = infer_task(network, outputs[1]) == CLASSIFICATION
        if truth is not None and task == CLASSIFICATION:
            classes.append(truth)
    if comparison is None or not answers:
        raise SpikewrightError("there are no samples to evaluate")
    task = CLASSIFICATION if is_classifier else task
    labels, ann_labels = np.concatenate(answers, axis=1)
    spiking, ann = (
        Confusion.of(np.concatenate(classes), each, max(scores, 2)) if classes else None
        for each in (labels, ann_labels)
    )
    costs = ConvertedCosts(snn.circuit, snn.float_network, tally, price_set)
    agreement = comparison.label_agreement if task == MULTI_LABEL else float((labels == ann_labels).mean())
    return Evaluation(
        *(task, snn.code, snn.timesteps, tally.steps / len(labels), labels, ann_labels),
        *(agreement, comparison.output_error, spiking, ann, comparison.scores, costs),
    )


def _run_both(
    snn: SpikingNetwork, early_exit: bool, device: str | None, task: tuple[int, np.ndarray]
) -> tuple[tuple[np.ndarray, np.ndarray], Tally]:
    """Both networks' outputs, and what they did."""
    x = as_float32(task[1], task[0])
    if device is None:
        result, activity = (snn.exiting if early_exit else snn.compiled).activity(x, 1)
    else:
        result, activity = tensor_engine(snn.circuit, early_exit, device).activity(x, 1)
    logits, nonzero = run_counting(snn.float_network, x)
    sent = activity | {name: np.count_nonzero(each.unclipped(x), axis=0) for name, each in snn.circuit.inputs.items()}
    return (result.logits, logits), Tally(len(x), int(result.steps.sum()), sent, nonzero)
