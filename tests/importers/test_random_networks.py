"""Random networks from each framework convert to their source's outputs, or are refused by the layer's name.

SPIKEWRIGHT_RANDOM_NETWORKS sets how many are built. A test's name holds its seed.
"""

import os
import random
import re

import numpy as np
import pytest
import torch
from helpers import convert_roughly, normal
from importers.random_keras import random_keras
from importers.random_onnx import random_onnx
from importers.random_pytorch import random_pytorch

import spikewright as sw
from spikewright.conversion.lowering import Relays, lower

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:(torch|keras)")

COUNT = int(os.environ.get("SPIKEWRIGHT_RANDOM_NETWORKS", "60"))
SOURCES = [random_pytorch, random_onnx, random_keras]
SHAPES = [(6,), (1, 12), (3, 8), (7, 2), (1, 6, 6), (2, 5, 7), (6, 5, 3)]
# The limits that the manual states. Any other refusal, such as a failed check of the import, is a fault.
LIMITS = "have a spiking form|must divide the input's|a pool over spikes cannot follow"
RATE_LIMITS = "layer '.+': neither the rate code nor Loihi|Loihi can run several inputs or outputs"


def error(found, expected):
    """The root mean square error, as a share of the largest output. Some networks cancel to nearly zero."""
    return np.sqrt(np.mean((found.reshape(expected.shape) - expected) ** 2)) / max(abs(expected).max(), 0.1)


def lowered(network, x, relays):
    """What the stages compute, before any rounding."""
    stages = lower(network, x, relays)
    readouts = [y.reshape(len(x), -1) for stage, y in stages.activations(x) if stage.activation is None]
    return np.hstack(readouts)[:, stages.output_order]


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_network(seed, tmp_path, record_property):
    torch.manual_seed(seed)
    pick = random.Random(seed).choice
    x = normal(8, *pick(SHAPES), seed=seed)
    model, logits, head = SOURCES[seed % len(SOURCES)](pick, x, tmp_path)
    try:
        # With under 12 samples none is held out, so every activation lies within its calibrated range.
        snn = convert_roughly(model, x, code=pick(["radix", "first-spike"]))
    except sw.SpikewrightError as refusal:
        record_property("refusal", str(refusal))
        is_named = re.search(rf"(layer '.+'|\w in forward\(\)).*({LIMITS})|the model has no layers", str(refusal))
        if not is_named:
            raise
        return
    assert snn.float_network.head == head
    assert error(snn.float_network.run(x), logits) < 1e-5
    assert error(lowered(snn.float_network, x, Relays.for_code(False, None)), logits) < 1e-5
    assert error(snn.run(x, threads=1).logits, logits) < 0.02
    try:
        rates = convert_roughly(snn, x, timesteps=512, neuron="signed", percentile=100)
    except sw.SpikewrightError as refusal:
        if not re.search(RATE_LIMITS, str(refusal)):
            raise
    else:
        assert error(lowered(snn.float_network, x, Relays.for_code(True, None)), logits) < 1e-5
        assert error(rates.run(x, threads=1).logits, logits) < 0.02

    # The default settings, which hold some samples out and take the fewest spikes that keep the network.
    default = convert_roughly(model, np.concatenate([x, normal(112, *x.shape[1:], seed=seed + 1)]))
    assert error(default.run(x, threads=1).logits, logits) < 0.1
