"""Compiled code that turns the spikes of a stream's top nodes into boxes.

Every node votes for a class and a box. The most confident one gathers the votes that agree with it into a proposal, and
so on with the rest. Of proposals that overlap, from any size of the view, the best is kept.
"""

from typing import NamedTuple

import numpy as np

from spikewright.engine.events import plan
from spikewright.engine.events.nodes import ints, layer_at, level_at, spikes_of
from spikewright.engine.jit import Pointer, called, entry, inlined
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import at, keep_rolled, load, lowest_bit, pointer, resize, splat, store
from spikewright.network.graph_network import BOX_OUTPUTS, GraphDetector

# A row for a vote or a proposal. A vote's row goes on with the logits.
LEFT, TOP, RIGHT, BOTTOM, QUALITY, SCORE, LABEL, FIELDS = range(8)
_LEAST_NONE_ODDS, _MOST_NONE_ODDS, _NODES_AN_OBJECT = 2.0, 6.0, 24
_LEAST_VOTE = 0.1
_AGREEING = 0.5  # the overlap of two boxes, over their union, from which they are votes for one object
_COVERED = 0.6  # the share of the smaller of two boxes in the other, from which only one is kept


class Head(NamedTuple):
    """A `GraphDetector` as the compiled code takes it."""

    weights: np.ndarray  # channels, outputs padded to whole blocks
    units: np.ndarray
    biases: np.ndarray
    background: int

    @staticmethod
    def of(detector: GraphDetector, timesteps: int) -> "Head":
        head = detector.head
        weights = np.ascontiguousarray(np.pad(head.table[0, 0], [(0, 0), (0, -len(head.bias) % BLOCK)]))
        background = plan.NO_CLASS if head.background is None else head.background
        return Head(weights, head.unit.astype(float) / timesteps, head.bias.astype(float), background)


@inlined
def _log_none_odds(nodes: int) -> float:
    """How much likelier "none of these" is taken to be than in training, in a view with this many top nodes.

    Most of a busy view holds no object, and each part of it is another chance to be fooled.
    """
    return np.log(min(max(nodes / _NODES_AN_OBJECT, _LEAST_NONE_ODDS), _MOST_NONE_ODDS))


@inlined
def _area(box: Pointer) -> float:
    return max(box[RIGHT] - box[LEFT], 0) * max(box[BOTTOM] - box[TOP], 0)


@inlined
def _shared(box: Pointer, left: float, top: float, right: float, bottom: float) -> float:
    width, height = min(box[RIGHT], right) - max(box[LEFT], left), min(box[BOTTOM], bottom) - max(box[TOP], top)
    return max(width, 0) * max(height, 0)


@inlined
def _cells(low: float, high: float, count: int) -> range:
    """Those from `low` to `high` along one side of a grid, less its border."""
    return range(max(int(low), 1), min(int(high) + 1, count - 1))


@called
def _score(row: Pointer, logits: Pointer, classes: int, background: int) -> None:
    """Label a row with its likeliest object. The score is that probability times the box's quality."""
    best = 1 if background == 0 else 0
    for label in range(classes):
        best = label if logits[label] > logits[best] and label != background else best
    total = np.exp(-logits[best]) if background == plan.NO_CLASS else 0.0
    for label in range(classes):
        total += np.exp(logits[label] - logits[best])
    row[LABEL], row[SCORE] = best, row[QUALITY] / total


@inlined
def _vote(state: Pointer, cell: int, columns: int, head: Head, doubt: float, sums: np.ndarray, row: Pointer) -> None:
    layer, width = layer_at(state, state[plan.LAYER_COUNT] - 1), head.weights.shape[1]
    spikes, blocks, classes = spikes_of(state, layer, cell), layer[plan.BLOCKS], len(head.biases) - BOX_OUTPUTS
    for lane in range(0, width, BLOCK):
        total, block = splat(0, 32, BLOCK), 0
        for word in range(layer[plan.WORDS]):
            bits, rows = spikes[word], at(pointer(head.weights), block * BLOCK * width + lane)
            while bits:
                keep_rolled()
                total = total + resize(load(at(rows, (lowest_bit(bits) & 15) * width), BLOCK), 32)
                bits &= bits - 1
            block = 0 if block + 1 == blocks else block + 1
        store(at(pointer(sums), lane), total)
    outputs = at(row, FIELDS)
    for output in range(classes + BOX_OUTPUTS):
        outputs[output] = sums[output] * head.units[output] + head.biases[output]
    for label in range(classes):
        outputs[label] -= doubt * (label != head.background)
    x, y, sides = cell % columns + 0.5, cell // columns + 0.5, at(outputs, classes)
    row[LEFT], row[TOP], row[RIGHT], row[BOTTOM] = x - sides[0], y - sides[1], x + sides[2], y + sides[3]
    row[QUALITY] = 1 / (1 + np.exp(-sides[4]))
    _score(row, outputs, classes, head.background)


@inlined
def _take_best(rows: np.ndarray, waiting: np.ndarray, count: int) -> tuple[int, int]:
    """Drop the spent rows from the first `count` in `waiting`. Returns the best row, and how many are left."""
    best, left = -1, 0
    for place in range(count):
        row = waiting[place]
        if rows[row, SCORE] > 0:
            best = row if best < 0 or rows[row, SCORE] > rows[best, SCORE] else best
            waiting[left], left = row, left + 1
    return best, left


@inlined
def _gather(votes: np.ndarray, members: Pointer, columns: int, first: int, box: Pointer) -> None:
    """Average into `box` the votes that agree with the `first`, and spend them."""
    seed, weight = at(pointer(votes), first * votes.shape[1]), votes[first, SCORE]
    for field in range(SCORE):
        box[field] = weight * seed[field]
    seed[SCORE] = 0
    for y in _cells(seed[TOP], seed[BOTTOM], len(votes) // columns):
        for x in _cells(seed[LEFT], seed[RIGHT], columns):
            vote = at(pointer(votes), (y * columns + x) * votes.shape[1])
            if members[y * columns + x] and vote[SCORE] > 0:
                shared = _shared(seed, vote[LEFT], vote[TOP], vote[RIGHT], vote[BOTTOM])
                if shared > _AGREEING * (_area(seed) + _area(vote) - shared):
                    for field in range(SCORE):
                        box[field] += vote[SCORE] * vote[field]
                    weight, vote[SCORE] = weight + vote[SCORE], 0
    for field in range(SCORE):
        box[field] /= weight


@inlined
def _pool(votes: np.ndarray, members: Pointer, columns: int, box: Pointer, logits: np.ndarray) -> bool:
    """The mean of the logits of the nodes under a box, each by how much of it is covered. False if there are none."""
    weight = 0.0
    for label in range(len(logits)):
        logits[label] = 0
    for y in _cells(box[TOP], box[BOTTOM], len(votes) // columns):
        for x in _cells(box[LEFT], box[RIGHT], columns):
            if members[y * columns + x]:
                cover = _shared(box, x, y, x + 1, y + 1)
                weight += cover
                for label in range(len(logits)):
                    logits[label] += cover * votes[y * columns + x, FIELDS + label]
    for label in range(len(logits)):
        logits[label] /= weight
    return weight > 0


@entry
def propose(state_array: np.ndarray, head: Head, cell_size: float, least_score: float) -> np.ndarray:
    """A row for each proposal of a settled stream, with boxes in pixels of which a top cell has `cell_size`."""
    state = pointer(state_array)
    level, classes = level_at(state, state[plan.LEVEL_COUNT] - 1), len(head.biases) - BOX_OUTPUTS
    members, columns = ints(state, level[plan.MEMBERS]), level[plan.COLUMNS]
    votes = np.empty((level[plan.CELL_COUNT], FIELDS + len(head.biases)))
    waiting, count, sums = np.empty(len(votes), np.int64), 0, np.empty(head.weights.shape[1], np.int32)
    nodes = 0
    for cell in range(len(votes)):
        nodes += members[cell] != 0
    doubt = _log_none_odds(nodes)
    for cell in range(len(votes)):
        if members[cell]:
            _vote(state, cell, columns, head, doubt, sums, at(pointer(votes), cell * votes.shape[1]))
            waiting[count] = cell
            count += votes[cell, SCORE] >= min(_LEAST_VOTE, least_score)
    proposals, logits, found = np.empty((count, FIELDS)), np.empty(classes), 0
    first, count = _take_best(votes, waiting, count)
    while count:
        box = at(pointer(proposals), found * FIELDS)
        _gather(votes, members, columns, first, box)
        if _pool(votes, members, columns, box, logits):
            _score(box, pointer(logits), classes, head.background)
            for side in range(QUALITY):
                box[side] = (box[side] - 1) * cell_size  # The grid has a border.
            found += box[SCORE] >= least_score
        first, count = _take_best(votes, waiting, count)
    return proposals[:found]


@entry
def best_of_overlapping(proposals: np.ndarray) -> np.ndarray:
    """The proposals that no better one overlaps, best first. It changes the others."""
    kept, waiting, found = np.empty_like(proposals), np.arange(len(proposals)), 0
    best, count = _take_best(proposals, waiting, len(waiting))
    while count:
        box = at(pointer(kept), found * FIELDS)
        for field in range(FIELDS):
            box[field] = proposals[best, field]
        for place in range(count):
            other = at(pointer(proposals), waiting[place] * FIELDS)
            shared = _shared(box, other[LEFT], other[TOP], other[RIGHT], other[BOTTOM])
            if shared >= _COVERED * min(_area(box), _area(other)):
                other[SCORE] = 0
        found += 1
        best, count = _take_best(proposals, waiting, count)
    return kept[:found]
