"""The vector instructions of the closed form: a block of 16 channels at several positions at once.

A tile's sums are a tuple of vectors, one for each position, so that they stay in registers.
"""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from spikewright.engine.vectors import Vector, as_vector, multiply_neighbours, paired_lanes

BLOCK = 16
_HOST = llvmlite.binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
ROWS = 12 if "+avx512bw" in _HOST else 6
"""Positions in a tile: as many as leave a few vector registers free."""

NARROW_ROWS = 4  # in depthwise tiles, and for what the wide ones leave over

# How a step reads its source. The first two multiply one 32-bit word of it (two 16-bit or four 8-bit levels) into all
# 16 channels. In the other two, which are depthwise, each channel reads its own level at each of two taps.
WORDS, BYTES, OWN_WORDS, OWN_BYTES = range(4)

SUMS, LEVELS, _HALVES, _BYTES = Vector(32, BLOCK), Vector(16, BLOCK), Vector(16, 2 * BLOCK), Vector(8, 4 * BLOCK)


@intrinsic(prefer_literal=True)
def empty_tile(_typing: Any, rows: Any) -> Any:
    tile = types.UniTuple(SUMS, rows.literal_value)
    return tile(rows), lambda context, *_: context.get_constant_null(tile)


@intrinsic(prefer_literal=True)
def tile_sources(_typing: Any, memory: Any, places: Any, rows: Any) -> Any:
    """The addresses in `memory` of the first `rows` of `places`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        offsets = [builder.load(cgutils.gep(builder, args[1], row)) for row in range(rows.literal_value)]
        return cgutils.pack_array(builder, [builder.gep(args[0], [offset]) for offset in offsets])

    return types.UniTuple(memory, rows.literal_value)(memory, places, rows), generate


@intrinsic(prefer_literal=True)
def add_step(_typing: Any, tile: Any, reading: Any, sources: Any, offsets: Any, weights: Any) -> Any:
    """Add 16 words of `weights` times the levels that lie `offsets` bytes after each position's source.

    `offsets` points to one or, in a depthwise step, two. With BYTES each sum is two 16-bit halves, and the caller
    keeps them from overflowing.
    """
    way = reading.literal_value

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def loaded(source: Any, tap: int, kind: Any) -> Any:
            address = builder.gep(source, [builder.load(cgutils.gep(builder, args[3], tap))])
            return builder.load(builder.bitcast(address, kind.as_pointer()), align=1, typ=kind)

        factors, rows = (_BYTES if way == BYTES else _HALVES).llvm, []
        for sums, source in zip(*(cgutils.unpack_tuple(builder, args[index]) for index in (0, 2)), strict=True):
            if way in (WORDS, BYTES):
                levels = as_vector(builder, loaded(source, 0, ir.IntType(32)), SUMS)
            else:
                stored = Vector(16 if way == OWN_WORDS else 8, BLOCK).llvm
                first, second = (as_vector(builder, loaded(source, tap, stored), LEVELS) for tap in (0, 1))
                levels = paired_lanes(builder, first, second)
            products = multiply_neighbours(context, builder, *(builder.bitcast(v, factors) for v in (levels, args[4])))
            rows.append(builder.bitcast(builder.add(builder.bitcast(sums, products.type), products), SUMS.llvm))
        return cgutils.pack_array(builder, rows)

    return tile(tile, reading, sources, offsets, weights), generate


@intrinsic(prefer_literal=True)
def whole_sums(_typing: Any, sums: Any, reading: Any) -> Any:
    """A row of a tile as one 32-bit sum for each channel."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if reading.literal_value == BYTES:
            return multiply_neighbours(context, builder, builder.bitcast(args[0], _HALVES.llvm), _HALVES.llvm(1))
        return args[0]

    return sums(sums, reading), generate


@intrinsic
def widened(_typing: Any, levels: Any) -> Any:
    """16-bit levels in the order of their channels, as 32-bit sums in `LANE_ORDER`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ashr(builder.bitcast(paired_lanes(builder, args[0], args[0]), SUMS.llvm), SUMS.llvm(16))

    return SUMS(levels), generate


@intrinsic
def level_products(_typing: Any, left: Any, right: Any) -> Any:
    """Of two blocks of 16-bit levels, as 32-bit sums in `LANE_ORDER`."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return multiply_neighbours(context, builder, *(paired_lanes(builder, each, LEVELS.llvm(0)) for each in args))

    return SUMS(left, right), generate
