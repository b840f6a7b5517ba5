"""How much an error in each channel moves the answer, from a backward pass through the float stages."""

from math import prod

import numpy as np

from spikewright.conversion.stages import Stages
from spikewright.evaluation.tasks import with_rival
from spikewright.network.batches import as_float32, batches
from spikewright.network.layers import Activation, MaxPool, Relu

_NUDGE = np.float32(0.01)
_LEAK = np.float32(0.05)  # A large enough error makes a silent neuron fire, so what feeds it is not free to be coarse.


def sensitivities(
    stages: Stages, x: np.ndarray, spreads: np.ndarray, lead_scale: float | None
) -> dict[str, np.ndarray]:
    """For each channel, the variance that the answer gains if each of its firing neurons is off with a variance of one.

    The answer is a typical output, in units of its `spreads`. For a classifier it is also the best class's lead over
    the second, in units of `lead_scale`.
    """
    found = {stage.name: np.zeros(stage.grid[0]) for stage in stages.stages}
    rng, readouts = np.random.default_rng(0), [stage for stage in stages.stages if stage.activation is None]
    for rows in batches(len(x), stages.largest_grid // 4 + 1, "Weighing the layers"):
        values, slopes = {}, {}
        for stage, current, y in stages.run(as_float32(x[rows])):
            values[stage.name] = y
            if isinstance(stage.activation, Activation):
                slopes[stage.name] = (stage.activated(current + _NUDGE) - y) / _NUDGE
        flat = np.hstack([values[each.name].reshape(rows.stop - rows.start, -1) for each in readouts])
        logits, seeds = flat[:, stages.output_order.ravel()], np.zeros_like(flat)
        direction = rng.choice([-1, 1], logits.shape) / spreads / np.sqrt(len(spreads))
        if lead_scale:
            scores = prod(stages.network.output_shapes[0])
            rivals = with_rival(logits[:, :scores])
            lead, best_two = np.zeros_like(rivals), np.argsort(rivals, axis=1)[:, -2:]
            np.put_along_axis(lead, best_two, np.array([[-1, 1]]) / lead_scale, axis=1)
            direction[:, :scores] += lead[:, -scores:]
        seeds[:, stages.output_order.ravel()] = direction
        parts = np.split(seeds, np.cumsum([prod(each.grid) for each in readouts])[:-1], axis=1)
        gradients = {each.name: part.reshape(-1, *each.grid) for each, part in zip(readouts, parts, strict=True)}
        for stage in reversed(stages.stages):
            if stage.name not in gradients:
                continue
            gradient, y = gradients.pop(stage.name), values.pop(stage.name)
            if isinstance(stage.activation, Relu) and not stage.is_product:
                gradient = gradient * np.where((y > 0) & (y < (stage.activation.cap or np.inf)), np.float32(1), _LEAK)
            # Rounding leaves a zero as it is.
            rounded = gradient * (y != 0) if stage.is_product else gradient
            found[stage.name] += np.square(rounded, dtype=float).sum(axis=(0, 2, 3)) / len(x)
            if stage.name in slopes:
                gradient = gradient * np.where(slopes[stage.name], slopes.pop(stage.name), _LEAK)
            for projection, other in zip(stage.projections, stage.projections[::-1], strict=True):
                if not projection.is_analogue:
                    source, passed = values[projection.source], gradient
                    if isinstance(stage.activation, MaxPool):
                        passed = gradient * (projection.apply(source) == y)
                    elif stage.is_product:
                        passed = gradient * other.apply(values[other.source])
                    back = projection.apply_transposed(passed, source.shape[1:])
                    gradients[projection.source] = back + gradients.get(projection.source, 0)
    return found
