"""Compiled code that adds the weights of a cluster's changed spikes to the kept sums at TARGETS.

Two changes in one step go together, for the cost of one.
"""

import numpy as np

from spikewright.engine.events import plan
from spikewright.engine.events.instructions import mix
from spikewright.engine.events.plan import BLOCKS, TARGETS_A_SPIKE, WORD_BITS
from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.rate.layout import BLOCK
from spikewright.engine.vectors import at, keep_rolled, load, lowest_bit, store, view


@inlined
def _sign_at(spikes: int, bit: int) -> int:
    return (spikes >> bit & 1) * 2 - 1


@inlined
def _deliver_word(state: Pointer, table: Pointer, blocks: int, group: int, new: int, changed: int) -> None:
    targets, size = at(state, state[plan.TARGETS]), blocks * TARGETS_A_SPIKE * BLOCK
    while changed:
        bit, changed = lowest_bit(changed), changed & changed - 1
        partners = changed & 0xFFFF << (bit & -BLOCK)
        other, changed = lowest_bit(partners or 1 << bit), changed ^ partners & -partners
        signs = _sign_at(new, bit) & 0xFFFF | _sign_at(new, other) * (partners != 0) << 16
        rows, other_rows = at(table, (bit & 15) * size), at(table, (other & 15) * size)
        sums = at(view(state, np.int32), group * blocks * WORD_BITS + (bit & -BLOCK))
        for block in range(blocks):
            keep_rolled()
            for target in range(TARGETS_A_SPIKE):
                place, row = at(sums, block * WORD_BITS + targets[target]), (block * TARGETS_A_SPIKE + target) * BLOCK
                change = mix(load(at(rows, row), BLOCK), load(at(other_rows, row), BLOCK), signs)
                store(place, load(place, BLOCK) + change)


@inlined
def deliver(state: Pointer, weights: Pointer, layer: Pointer, after: Pointer, new: Pointer, old: Pointer) -> None:
    """Add the weights of the spikes that are only in `new`, and subtract those only in `old`."""
    sources, blocks = layer[BLOCKS], after[BLOCKS]
    for group in range(state[plan.GROUPS]):
        for source in range(sources):
            word = group * sources + source
            table = at(weights, after[plan.WEIGHTS] + source * BLOCK * blocks * TARGETS_A_SPIKE * BLOCK)
            _deliver_word(state, table, blocks, group, new[word], new[word] ^ old[word])
