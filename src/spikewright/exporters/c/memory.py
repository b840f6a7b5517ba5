"""The working memory of an exported network."""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from spikewright.exporters.c.layers import Layer
from spikewright.exporters.c.tables import Array, narrowest_type

_INT8, _INT16, _INT32 = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.int32)


@dataclass(frozen=True)
class Memory:
    fields: list[Array]  # of the state
    readouts: str  # the field that holds their potentials, side by side
    levels: dict[str, Array] = field(default_factory=dict)  # by layer, in a temporal code
    offsets: dict[str, int] = field(default_factory=dict)  # of those in `levels`, and of readouts in theirs; in bytes

    @property
    def bytes(self) -> int:
        """With the widest fields first, only the end of the state is padded."""
        return Array("state", _INT8, sum(each.size * each.dtype.itemsize for each in self.fields)).bytes


def memory_for_rates(layers: list[Layer], is_signed: bool) -> Memory:
    """All layers run at once, so none can share."""
    pooled = {window.source.name for layer in layers for window in layer.pool_windows}
    fields = []
    for layer in layers:
        parts: dict[str, np.dtype] = {"potential": _INT32} | ({"drive": _INT32} if layer.from_input else {})
        if not layer.is_readout:
            is_counted = is_signed or layer.pool_windows or layer.name in pooled
            parts |= {"spikes": _INT8} | ({"count": _INT16} if is_counted else {})
        fields += [Array(f"{layer.name}_{part}", dtype, layer.size) for part, dtype in parts.items()]
    return Memory(sorted(fields, key=lambda each: -each.dtype.itemsize), f"{layers[-1].name}_potential")


def memory_for_levels(layers: list[Layer]) -> Memory:
    """Potentials are held for one position at a time, and a layer's levels until its last listener has run."""
    hidden, readouts = [each for each in layers if not each.is_readout], [each for each in layers if each.is_readout]
    *starts, size = accumulate((each.size for each in readouts), initial=0)
    fields = [Array("readouts", _INT32, size)]
    offsets = {each.name: start * _INT32.itemsize for each, start in zip(readouts, starts, strict=True)}
    if not hidden:
        return Memory(fields, "readouts", {}, offsets)
    levels = {
        each.name: Array(
            each.name, narrowest_type(each.population.lowest_level, each.population.highest_level), each.size
        )
        for each in hidden
    }
    lifetimes = {each.name: range(each.number, each.number + 1) for each in hidden}
    for layer in layers:
        for source in layer.heard:
            lifetimes[source.name] = range(lifetimes[source.name].start, layer.number + 1)
    sizes = {name: array.bytes for name, array in levels.items()}
    offsets |= shared_offsets(sizes, lifetimes)
    channels = max(each.grid[0] for each in hidden if not each.pool_windows)
    end = max(offsets[name] + size for name, size in sizes.items())
    fields += [Array("potentials", _INT32, channels), Array("levels", _INT16, end // 2)]
    return Memory(fields, "readouts", levels, offsets)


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
