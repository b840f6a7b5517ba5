"""What a monitor was taught, at work: prototype neurons that add to the logits of beats like their own."""

import numpy as np

from spikewright.ecg.live.classes import N, S, V
from spikewright.engine.portable import called, inlined

LOGIT = 1024
"""The potential of an output neuron that is worth one logit."""
RESPONSES = np.rint(64 * np.exp(-np.sqrt(np.arange(1536)) / 8)).astype(np.int8)
"""A prototype neuron's graded spike, by the squared distance of the spike counts from its weights. It ends at 0."""


@inlined
def response(counts: np.ndarray, prototype: np.ndarray, responses: np.ndarray) -> int:
    distance = np.int32(0)
    for index in range(len(counts)):
        difference = np.int16(counts[index] - prototype[index])
        distance = np.int32(distance + difference * difference)
    return responses[min(int(distance), len(responses) - 1)]


@called
def add_learning(
    counts: np.ndarray,
    prototypes: np.ndarray,
    weights: np.ndarray,
    responses: np.ndarray,
    potentials: np.ndarray,
    logits: np.ndarray,
) -> bool:
    """Change one beat's logits, using `potentials` as room. Return whether it was taught to be S or V rather than N.

    That overrules `is_steady`, by which a beat of the usual shape and timing is N."""
    for label in range(len(logits)):
        potentials[label] = 0
    for neuron in range(len(prototypes)):
        spike = response(counts, prototypes[neuron], responses)
        for label in range(len(logits)):
            potentials[label] += spike * weights[neuron, label]
    best = N
    for label in range(len(logits)):
        logits[label] += np.float32(potentials[label]) / np.float32(LOGIT)
        best = label if logits[label] > logits[best] else best
    return S <= best <= V and potentials[best] - potentials[N] > LOGIT
