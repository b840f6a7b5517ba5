"""The working memory of an exported network."""

from dataclasses import dataclass, field

import numpy as np

from spikewright.exporters.c.layers import Layer
from spikewright.exporters.c.tables import Array, narrowest_type

_INT8, _INT16, _INT32 = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.int32)


@dataclass(frozen=True)
class Memory:
    fields: list[Array]  # of the state
    levels: dict[str, Array] = field(default_factory=dict)  # by layer, in a temporal code
    offsets: dict[str, int] = field(default_factory=dict)  # of those, in bytes from the start of the field `levels`

    @property
    def bytes(self) -> int:
        """With the widest fields first, only the end of the state is padded."""
        return Array("state", _INT8, sum(each.size * each.dtype.itemsize for each in self.fields)).bytes


def memory_for_rates(layers: list[Layer], is_signed: bool) -> Memory:
    """All layers run at once, so none can share."""
    pooled = {window.source for layer in layers for window in layer.pool_windows}
    fields = []
    for layer in layers:
        parts = {"potential": _INT32} | ({"drive": _INT32} if layer.from_input else {})
        if not layer.is_readout:
            is_counted = is_signed or layer.pool_windows or layer.name in pooled
            parts |= {"spikes": _INT8} | ({"count": _INT16} if is_counted else {})
        fields += [Array(f"{layer.name}_{part}", dtype, layer.size) for part, dtype in parts.items()]
    return Memory(sorted(fields, key=lambda each: -each.dtype.itemsize))


def memory_for_levels(layers: list[Layer]) -> Memory:
    """Potentials are held for one position at a time, and a layer's levels until its last listener has run."""
    *hidden, readout = layers
    fields = [Array(f"{readout.name}_potential", _INT32, readout.size)]
    if not hidden:
        return Memory(fields)
    levels = {
        each.name: Array(
            each.name, narrowest_type(each.population.lowest_level, each.population.highest_level), each.size
        )
        for each in hidden
    }
    lifetimes = {each.name: range(each.number, each.number + 1) for each in hidden}
    for layer in layers:
        for source in [each.source for each in layer.from_spikes] + [each.source for each in layer.pool_windows]:
            lifetimes[source] = range(lifetimes[source].start, layer.number + 1)
    sizes = {name: array.bytes for name, array in levels.items()}
    offsets = shared_offsets(sizes, lifetimes)
    channels = max(each.grid[0] for each in hidden if not each.pool_windows)
    end = max(offsets[name] + size for name, size in sizes.items())
    return Memory([*fields, Array("potentials", _INT32, channels), Array("levels", _INT16, end // 2)], levels, offsets)


def shared_offsets(sizes: dict[str, int], lifetimes: dict[str, range]) -> dict[str, int]:
    """The largest first, each buffer goes to the lowest place that is free for all of its lifetime."""
    offsets: dict[str, int] = {}
    for name in sorted(sizes, key=lambda each: -sizes[each]):
        life, offset = lifetimes[name], 0
        rivals = [each for each in offsets if lifetimes[each].start < life.stop and life.start < lifetimes[each].stop]
        for rival in sorted(rivals, key=lambda each: offsets[each]):
            if offset + sizes[name] > offsets[rival]:
                offset = max(offset, offsets[rival] + sizes[rival])
        offsets[name] = offset
    return offsets
