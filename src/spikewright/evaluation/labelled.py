"""Samples beside their truth, whether they come as arrays or a batch at a time."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, warn
from spikewright.evaluation.comparison import checked_truth
from spikewright.evaluation.tasks import REGRESSION
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_numbers
from spikewright.network.streams import chunks, is_stream


def labelled_chunks(snn: SpikingNetwork, x: Any, y: Any) -> Iterator[tuple[np.ndarray, np.ndarray | None, str | None]]:
    """Checked samples, their truth if there is any, and the task, which the first truth may settle."""
    network, task = snn.float_network, snn.task
    outputs, scores = snn.circuit.output_order.size, prod(network.output_shapes[0])
    pairs = _streamed(snn, x, y) if is_stream(x, network) else [(network.checked_input(x), y)]
    for number, (samples, truth) in enumerate(pairs):
        if truth is not None and len(samples):
            found, truth = checked_truth(truth, len(samples), outputs, task, scores)
            if number and found != task:
                raise SpikewrightError(f"the labels start as those of a {task} model and go on as a {found} one's")
            task = found
        yield samples, truth, task


def _streamed(snn: SpikingNetwork, x: Any, y: Any) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    given, count, kinds = None if y is None else as_numbers(y, "labels"), 0, set()
    for samples, labels in chunks(x, snn.float_network):
        count += len(samples)
        if given is not None:
            if count <= len(given):
                yield samples, given[count - len(samples) : count]
            continue
        kinds |= {each is None for each in labels}
        if len(kinds) > 1:
            raise SpikewrightError("some batches have labels, and others have none")
        truth = None if labels[0] is None else np.concatenate([as_numbers(each, "labels") for each in labels])
        if truth is not None and snn.task == REGRESSION and truth.size != len(samples) * snn.circuit.output_order.size:
            # An autoencoder is often fed from a classifier's loader.
            if count == len(samples):
                warn("the batches' labels do not have the shape of this regression model's outputs, and are ignored")
            truth = None
        yield samples, truth
    if given is not None and count != len(given):
        raise SpikewrightError(f"there are {len(given):,} labels for {count:,} samples")
