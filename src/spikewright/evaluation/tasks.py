"""What a model's outputs mean, which decides how it is judged."""

from math import prod

import numpy as np

from spikewright.engine.result import labels_of, margins_of, softmax
from spikewright.network.float_network import Network

CLASSIFICATION, MULTI_LABEL, REGRESSION = "classification", "multi-label", "regression"
TASKS = (CLASSIFICATION, MULTI_LABEL, REGRESSION)
_LARGEST_LEAD = 100  # A median lead beyond this is in the units of some quantity, not of log-odds.
_UNLIKE_SPREADS = 20
_CONFIDENT, _NEARLY_ONE_HOT, FEWEST_TO_SUSPECT = 0.9, 0.05, 4
_MIXED_SAMPLES, _MIXED_SCORES = 4096, 1 << 22
_CLEARER = 1.1
_FAR_CLEARER = 1.6  # Two values that move in opposite ways reach the root of two.


def with_rival(logits: np.ndarray) -> np.ndarray:
    """A lone logit competes with zero."""
    return logits if logits.shape[-1] > 1 else np.concatenate([np.zeros_like(logits), logits], axis=-1)


def probabilities(logits: np.ndarray) -> np.ndarray:
    return softmax(with_rival(logits))


def is_confident(scores: np.ndarray) -> bool:
    """Whether rows of scores are those of a classifier with little doubt, as logits or trained toward one-hot rows."""
    one_hot = labels_of(scores)[:, None] == np.arange(scores.shape[1])
    return probabilities(scores).max(axis=1).mean() > _CONFIDENT or np.abs(scores - one_hot).mean() < _NEARLY_ONE_HOT


def _may_be_one_class(scores: np.ndarray) -> bool:
    """Samples of one class hide that a model without a head is a classifier."""
    return (
        scores.shape[1] >= FEWEST_TO_SUSPECT
        and np.bincount(labels_of(scores)).max() > _CONFIDENT * len(scores)
        and is_confident(scores)
    )


def infer_task(network: Network, outputs: np.ndarray) -> str | None:
    """From the head that the model ended in or, without one, from its outputs on typical samples.

    None where they could be class scores as well as values. Such a model is held to the measures of both.
    """
    if len(network.output_shapes) > 1:
        return REGRESSION
    shape = [length for length in outputs.shape[1:] if length > 1]
    is_map = len(shape) > 1  # as an image is
    reconstructs = prod(shape) == prod(network.input_shape) > 1
    if network.head == "sigmoid" and reconstructs:
        return REGRESSION
    if network.head:
        is_one_choice = not shape or (network.head == "softmax" and not is_map)
        return CLASSIFICATION if is_one_choice else MULTI_LABEL if network.head == "sigmoid" else REGRESSION
    scores = outputs.reshape(len(outputs), -1).astype(np.float64)
    lead, spreads = np.median(margins_of(scores)), scores.std(axis=0)
    if is_map or lead > _LARGEST_LEAD:
        return REGRESSION
    if shape and len(np.unique(labels_of(scores))) > 1:
        # A classifier raises one score at a time, so mixing its samples' scores up makes its winners less clear.
        rows = min(_MIXED_SAMPLES, _MIXED_SCORES // scores.shape[1] + 1)
        mixed = np.random.default_rng(0).permuted(np.tile(scores, (-(-rows // len(scores)), 1)), axis=0)
        is_sure = probabilities(scores).max(axis=1).mean() > min(0.7, 4 / scores.shape[1])
        if lead > (_CLEARER if is_sure else _FAR_CLEARER) * np.median(margins_of(mixed)):
            return CLASSIFICATION
    if _may_be_one_class(scores):
        return None
    varying = spreads[spreads > 0]
    return REGRESSION if reconstructs or (varying.size and varying.max() > _UNLIKE_SPREADS * varying.min()) else None
