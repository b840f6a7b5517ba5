"""Which layers get weights of 8 bits."""

from collections.abc import Callable

import numpy as np

from spikewright.conversion.stages import Stages

_MOST_FOR_FLASH = 2**20  # weights; a larger network is not for a microcontroller


def dense_weights(stages: Stages) -> dict[str, int]:
    """By layer, how many weights could have 8 bits."""
    return {
        stage.name: sum(p.kernel.weight.size for p in stage.projections if not (p.is_analogue or p.kernel.is_depthwise))
        for stage in stages.stages
    }


def narrow_layers(harms: dict[str, float], weights: dict[str, int], allowed: float) -> list[str]:
    """As many layers as the variance `allowed` pays for, given what each would add, since narrow layers run faster.

    If that leaves most of a small network's weights wide, flash matters more, and the least harm a weight goes first.
    """

    def cheapest(price: Callable[[str], float]) -> list[str]:
        names = sorted((name for name, harm in harms.items() if harm <= allowed), key=price)
        return names[: np.searchsorted(np.cumsum([harms[name] for name in names]), allowed, "right")]

    def count(names: list[str]) -> int:
        return sum(weights.get(name, 0) for name in names)

    most_layers, total = cheapest(lambda name: harms[name]), sum(weights.values())
    if 2 * count(most_layers) >= total or total > _MOST_FOR_FLASH:
        return most_layers
    return max(most_layers, cheapest(lambda name: harms[name] / max(weights[name], 1)), key=count)
