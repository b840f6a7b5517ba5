"""Accuracy against steps, from one run."""

import numpy as np

from spikewright.evaluation.metrics import Confusion
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import spans
from spikewright.runtime.progress import progress

_LOGITS_A_BATCH = 1 << 23


def scores_by_step(snn: SpikingNetwork, x: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The accuracy and the macro-F1 that a run of each length would have."""
    parts = spans(len(x), max(_LOGITS_A_BATCH // (snn.timesteps * snn.class_count), 1))
    labels = np.concatenate(
        [snn.run(x[rows], record=True).labels_by_step for rows in progress(parts, "Scoring each step")]
    )
    # Only the classes that occur need a row, however many outputs there are.
    classes, numbers = np.unique(np.column_stack([truth, labels]), return_inverse=True)
    numbers = numbers.reshape(len(x), -1)
    confusions = (Confusion.of(numbers[:, 0], step, len(classes)) for step in numbers.T[1:])
    accuracy, macro_f1 = np.array([(each.accuracy, each.macro_f1) for each in confusions]).T
    return accuracy, macro_f1
