"""What a graph network's detector learns: each top node says what it lies on, and where that object's sides are."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.engine.events.batch import Level
from spikewright.network.graph_network import BOX_OUTPUTS

_NODE_WEIGHT, _BOX_WEIGHT, _QUALITY_WEIGHT = 0.5, 1.0, 0.25
_WRONG_OVERLAP, _RIGHT_OVERLAP = 0.35, 0.65  # Between these, a box counts as partly right.


def with_none(logits: Tensor, classes: int) -> Tensor:
    """Adds the logit of "none of these", which is zero, if that is one more class."""
    return functional.pad(logits, (0, classes - logits.shape[1]))


def detection_loss(outputs: Tensor, nodes: Level, boxes: np.ndarray, targets: np.ndarray, none: int) -> Tensor:
    """
    Args:
        outputs: The detector's, for each of the `nodes`.
        boxes: (graphs, objects, 4), as left, top, right and bottom in cells.
        targets: (graphs, objects, classes): each box's class probabilities.
        none: The class of "none of these", whose boxes are not learned.
    """
    corners = np.stack([nodes.x, nodes.y], axis=1).astype(np.float32)
    around = boxes[nodes.samples] - np.tile(corners, 2)[:, None]
    covers = (around[..., 2:].clip(0, 1) - around[..., :2].clip(0, 1)).prod(axis=2)
    owners, cover = nodes.samples * boxes.shape[1] + covers.argmax(axis=1), covers.max(axis=1, initial=0)
    boxes, targets = boxes.reshape(-1, 4), targets.reshape(-1, targets.shape[2])
    logits = with_none(outputs[:, :-BOX_OUTPUTS], targets.shape[1])

    # An object's class is read from the mean of the nodes under its box, as it is when detecting.
    totals = np.bincount(owners, cover, len(boxes)).astype(np.float32)
    shares = torch.as_tensor(cover / np.maximum(totals[owners], 1e-6))
    pooled = logits.new_zeros(targets.shape).index_add_(0, torch.as_tensor(owners), logits * shares[:, None])
    by_object = functional.cross_entropy(pooled, torch.as_tensor(targets), reduction="none", label_smoothing=0.02)

    # A node that an object only grazes is not asked for its class, nor one on a patchwork of two classes.
    node_targets = np.where(cover[:, None] > 0, targets[owners], np.arange(targets.shape[1]) == none)
    is_clear = (node_targets.max(axis=1) > 0.99) & ((cover > 0.3) | (node_targets[:, none] > 0.99))
    by_node = functional.cross_entropy(logits, torch.as_tensor(node_targets), reduction="none")

    sides = torch.as_tensor((boxes[owners] - np.tile(corners + 0.5, 2)) * np.array([-1, -1, 1, 1], np.float32))
    found, size = outputs[:, -BOX_OUTPUTS:-1], (sides[:, :2] + sides[:, 2:]).clamp(min=0.1)
    shared = _area(torch.minimum(found, sides))
    overlap = shared / (_area(found) + _area(sides) - shared + 1e-6)
    by_box = ((found - sides).abs() / size.repeat(1, 2)).mean(1) + (1 - overlap)
    is_right = ((overlap.detach() - _WRONG_OVERLAP) / (_RIGHT_OVERLAP - _WRONG_OVERLAP)).clamp(0, 1)
    by_quality = functional.binary_cross_entropy_with_logits(outputs[:, -1], is_right, reduction="none")
    is_object = (node_targets.max(axis=1) > 0.99) & (node_targets[:, none] < 0.5)
    return (
        _mean(by_object, totals > 0)
        + _NODE_WEIGHT * _mean(by_node, is_clear)
        + _mean(_BOX_WEIGHT * by_box + _QUALITY_WEIGHT * by_quality, is_object * cover / np.sqrt(totals[owners] + 1))
    )


def _area(sides: Tensor) -> Tensor:
    return (sides[:, 0] + sides[:, 2]).relu() * (sides[:, 1] + sides[:, 3]).relu()


def _mean(values: Tensor, weights: np.ndarray) -> Tensor:
    return values @ torch.as_tensor((weights / max(weights.sum(), 1e-6)).astype(np.float32))
