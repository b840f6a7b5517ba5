"""The working memory of an exported network."""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from spikewright.exporters.c.layers import Layer
from spikewright.exporters.c.schedule import Schedule, schedules
from spikewright.exporters.c.tables import Array, narrowest_type, struct_bytes

_INT8, _INT16, _INT32, _UINT32, _INT64 = map(np.dtype, ("int8", "int16", "int32", "uint32", "int64"))


@dataclass(frozen=True)
class Memory:
    fields: list[Array]  # of the state
    readouts: str  # the field that holds their potentials, side by side
    levels: dict[str, Array] = field(default_factory=dict)  # by layer, in a temporal code
    offsets: dict[str, int] = field(default_factory=dict)  # of those in `levels`, and of readouts in theirs; in bytes
    rings: dict[str, int] = field(default_factory=dict)  # the rows held, of those in `levels` that do not hold all
    steps: list[tuple[int, int]] = field(default_factory=list)  # as in a `Schedule`

    @property
    def bytes(self) -> int:
        return struct_bytes(self.fields, self.fields[0].dtype.itemsize)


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
    """Potentials are held for one position at a time, and a layer's levels until its last listener has read them."""
    return min((_memory_on(schedule, layers) for schedule in schedules(layers)), key=lambda memory: memory.bytes)


def _memory_on(schedule: Schedule, layers: list[Layer]) -> Memory:
    hidden, readouts = [each for each in layers if not each.is_readout], [each for each in layers if each.is_readout]
    *starts, readout_size = accumulate((each.size for each in readouts), initial=0)
    offsets = {each.name: start * _INT32.itemsize for each, start in zip(readouts, starts, strict=True)}
    packed = [each for layer in layers for each in layer.packed_links]
    tapped = {link.source.name for link, packing in packed if packing.kernel == "taps"}
    levels, rings = {}, dict[str, int]()
    for layer in hidden:
        (channels, height, width), rows = layer.grid, schedule.held_rows[layer.number]
        # The kernels read 16 bits faster than 8, and a short ring can afford them.
        is_wide = layer.name in tapped or 2 * rows < height
        dtype = _INT16 if is_wide else narrowest_type(layer.population.lowest_level, layer.population.highest_level)
        levels[layer.name] = Array(layer.name, dtype, channels * rows * width)
        rings |= {layer.name: rows} if rows < height else {}
    sizes = {name: array.bytes for name, array in levels.items()}
    offsets |= shared_offsets(sizes, {each.name: schedule.lifetimes[each.number] for each in hidden})
    input_channels = [packing.channels for _, packing in packed if packing.kernel == "input_pairs"]
    fields = [
        Array("input_sums", _INT64, max(input_channels, default=0)),
        Array("readouts", _INT32, readout_size),
        Array("potentials", _INT32, max(each.padded_channels for each in layers if not each.pool_windows)),
        Array("list", _UINT32, max((2 * packing.most_listed + 2 for _, packing in packed), default=0)),
        Array("levels", _INT16, max((offsets[name] + size for name, size in sizes.items()), default=0) // 2),
    ]
    return Memory([each for each in fields if each.size], "readouts", levels, offsets, rings, schedule.steps)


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
