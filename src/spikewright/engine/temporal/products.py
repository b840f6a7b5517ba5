"""The vector instructions of the closed form: a block of 16 channels at several positions at once.

A tile's sums are a tuple of vectors, one for each position, so that they stay in registers.
"""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from spikewright.engine.vectors import Vector, as_vector, multiply_neighbours
from spikewright.network.populations import LADDER_REACH

BLOCK = 16
_HOST = llvmlite.binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
ROWS = 12 if "+avx512bw" in _HOST else 6
"""Positions in a tile: as many as leave a few vector registers free."""

NARROW_ROWS = 4  # in depthwise tiles, and for what the wide ones leave over

# How a step reads its source. The first two multiply one 32-bit word of it (two 16-bit or four 8-bit levels) into all
# 16 channels. In the other two, which are depthwise, each channel reads its own level at each of two taps.
WORDS, BYTES, OWN_WORDS, OWN_BYTES = range(4)
DEPTHWISE_ORDER = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]
"""The channel in each lane of a depthwise sum, and the reverse. AVX2 pairs two taps up most cheaply in this order."""

_SUMS, _LEVELS, _HALVES, _BYTES = Vector(32, BLOCK), Vector(16, BLOCK), Vector(16, 2 * BLOCK), Vector(8, 4 * BLOCK)


@intrinsic(prefer_literal=True)
def empty_tile(_typing: Any, rows: Any) -> Any:
    tile = types.UniTuple(_SUMS, rows.literal_value)
    return tile(rows), lambda context, *_: context.get_constant_null(tile)


@intrinsic(prefer_literal=True)
def tile_sources(_typing: Any, memory: Any, places: Any, rows: Any) -> Any:
    """The addresses in `memory` of the first `rows` of `places`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        offsets = [builder.load(cgutils.gep(builder, args[1], row)) for row in range(rows.literal_value)]
        return cgutils.pack_array(builder, [builder.gep(args[0], [offset]) for offset in offsets])

    return types.UniTuple(memory, rows.literal_value)(memory, places, rows), generate


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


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
                levels = as_vector(builder, loaded(source, 0, ir.IntType(32)), _SUMS)
            else:
                stored = Vector(16 if way == OWN_WORDS else 8, BLOCK).llvm
                first, second = (as_vector(builder, loaded(source, tap, stored), _LEVELS) for tap in (0, 1))
                levels = _shuffled(
                    builder, first, second, [lane + tap for lane in DEPTHWISE_ORDER for tap in (0, BLOCK)]
                )
            products = multiply_neighbours(context, builder, *(builder.bitcast(v, factors) for v in (levels, args[4])))
            rows.append(builder.bitcast(builder.add(builder.bitcast(sums, products.type), products), _SUMS.llvm))
        return cgutils.pack_array(builder, rows)

    return tile(tile, reading, sources, offsets, weights), generate


@intrinsic(prefer_literal=True)
def by_channel(_typing: Any, sums: Any, reading: Any) -> Any:
    """A row of a tile as one 32-bit sum for each channel, in order."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if reading.literal_value == BYTES:
            return multiply_neighbours(context, builder, builder.bitcast(args[0], _HALVES.llvm), _HALVES.llvm(1))
        return args[0] if reading.literal_value == WORDS else _shuffled(builder, args[0], args[0], DEPTHWISE_ORDER)

    return sums(sums, reading), generate


@intrinsic
def times_floats(_typing: Any, values: Any, factors: Any) -> Any:
    """Integers times float32, rounded toward zero."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fptosi(builder.fmul(builder.sitofp(args[0], factors.llvm), args[1]), values.llvm)

    return values(values, factors), generate


@intrinsic
def saturated(_typing: Any, values: Any, highest: Any) -> Any:
    """32-bit lanes clipped to run from 0 to `highest`, as 16 bits without a sign."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        wide = args[0]
        for comparison, end in ((">", _SUMS.llvm(0)), ("<", _SUMS.llvm(0xFFFF))):  # x86 does both as it narrows.
            wide = builder.select(builder.icmp_signed(comparison, wide, end), wide, end)
        narrow = as_vector(builder, wide, _LEVELS)
        return builder.select(builder.icmp_unsigned("<", narrow, args[1]), narrow, args[1])

    return _LEVELS(values, highest), generate


@intrinsic
def lane_bit_counts(_typing: Any, values: Any) -> Any:
    """Of 16-bit lanes."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        halves = Vector(8, 2 * values.lanes).llvm
        count = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(halves, [halves]), f"llvm.ctpop.v{halves.count}i8"
        )
        return multiply_neighbours(context, builder, builder.call(count, [builder.bitcast(args[0], halves)]), halves(1))

    return values(values), generate


@intrinsic
def neighbour_products(_typing: Any, left: Any, right: Any) -> Any:
    """Of 16-bit lanes: the products, added up in pairs, in 32 bits."""
    sums = Vector(32, left.lanes // 2)
    return sums(left, right), lambda context, builder, _signature, args: multiply_neighbours(context, builder, *args)


@intrinsic
def ladder_rungs(_typing: Any, sizes: Any, multipliers: Any, digits: Any) -> Any:
    """As `ladder_rung` of their products. A float32's exponent and leading digits are just such a rung."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        floats, word = multipliers.llvm, ir.IntType(32)
        dropped = as_vector(builder, builder.sub(word(23), builder.trunc(args[2], word)), sizes)
        least, most = builder.sitofp(builder.lshr(sizes.llvm(1 << 23), dropped), floats), floats(float(LADDER_REACH))
        scaled = builder.fadd(builder.fmul(builder.sitofp(args[0], floats), args[1]), least)
        scaled = builder.select(builder.fcmp_ordered("<", scaled, most), scaled, most)
        return builder.lshr(builder.sub(*(builder.bitcast(each, sizes.llvm) for each in (scaled, least))), dropped)

    return sizes(sizes, multipliers, types.int64), generate
