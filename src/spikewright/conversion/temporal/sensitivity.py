"""How much an error in each channel moves the answer, from a backward pass through the float stages."""

from math import prod

import numpy as np

from spikewright.conversion.stages import Stages
from spikewright.evaluation.tasks import with_rival
from spikewright.network.batches import as_float32, batches
from spikewright.network.layers import MaxPool, Relu

_LEAK = np.float32(0.05)  # A large enough error makes a silent neuron fire, so what feeds it is not free to be coarse.


def sensitivities(stages: Stages, x: np.ndarray, spreads: np.ndarray | None) -> dict[str, np.ndarray]:
    """For each channel, the variance that the answer gains if each of its firing neurons is off with a variance of one.

    The answer is the best class's lead over the second or, given the outputs' `spreads`, a typical output in those.
    """
    found = {stage.name: np.zeros(stage.grid[0]) for stage in stages.stages}
    rng, readout = np.random.default_rng(0), stages.stages[-1]
    for rows in batches(len(x), stages.largest_grid // 4 + 1, "Weighing the layers"):
        values = {stage.name: y for stage, y in stages.activations(as_float32(x[rows]))}
        logits = values[readout.name].reshape(rows.stop - rows.start, -1)[:, stages.output_order.ravel()]
        if spreads is None:
            direction = np.zeros_like(with_rival(logits))
            np.put_along_axis(direction, np.argsort(with_rival(logits), axis=1)[:, -2:], np.array([[-1, 1]]), axis=1)
        else:
            direction = rng.choice([-1, 1], logits.shape) / spreads / np.sqrt(len(spreads))
        seed = np.zeros((len(logits), prod(readout.grid)), np.float32)
        seed[:, stages.output_order.ravel()] = direction[:, -logits.shape[1] :]
        gradients: dict[str, np.ndarray] = {readout.name: seed.reshape(-1, *readout.grid)}
        for stage in reversed(stages.stages):
            if stage.name not in gradients:
                continue
            gradient, y = gradients.pop(stage.name), values.pop(stage.name)
            if isinstance(stage.activation, Relu):
                gradient = gradient * np.where((y > 0) & (y < (stage.activation.cap or np.inf)), np.float32(1), _LEAK)
            found[stage.name] += np.square(gradient, dtype=float).sum(axis=(0, 2, 3)) / len(x)
            for projection in stage.projections:
                if (source := values.get(projection.source)) is not None:
                    is_pool = isinstance(stage.activation, MaxPool)
                    passed = gradient * (projection.kernel.apply(source) == y) if is_pool else gradient
                    back = projection.kernel.apply_transposed(passed, source.shape[2:])
                    gradients[projection.source] = back + gradients.get(projection.source, 0)
    return found
