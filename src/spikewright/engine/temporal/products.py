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

BLOCK = 16
_HOST = llvmlite.binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
ROWS = 12 if "+avx512bw" in _HOST else 6
"""Positions in a tile: as many as leave a few vector registers free."""

# How a step reads its source. The first two multiply one 32-bit word of it (two 16-bit or four 8-bit levels) into all
# 16 channels. In the other two, which are depthwise, each channel reads a level of its own.
WORDS, BYTES, OWN_WORDS, OWN_BYTES = range(4)

_SUMS, _HALVES, _BYTES = Vector(32, BLOCK), Vector(16, 2 * BLOCK), Vector(8, 4 * BLOCK)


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


@intrinsic(prefer_literal=True)
def add_step(_typing: Any, tile: Any, reading: Any, sources: Any, offset: Any, weights: Any) -> Any:
    """Add 16 words of `weights` times the levels that lie `offset` bytes after each position's source.

    With BYTES each sum is two 16-bit halves, which `joined_halves` adds up. The caller keeps them from overflowing.
    """
    way = reading.literal_value

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def loaded(address: Any, kind: Any) -> Any:
            return builder.load(builder.bitcast(address, kind.as_pointer()), align=1, typ=kind)

        factors, rows = (_BYTES if way == BYTES else _HALVES).llvm, []
        for sums, source in zip(*(cgutils.unpack_tuple(builder, args[index]) for index in (0, 2)), strict=True):
            address = builder.gep(source, [args[3]])
            if way in (WORDS, BYTES):
                levels = as_vector(builder, loaded(address, ir.IntType(32)), _SUMS)
            else:  # The upper half of each word is zero, and meets a weight of zero.
                levels = builder.zext(loaded(address, Vector(16 if way == OWN_WORDS else 8, BLOCK).llvm), _SUMS.llvm)
            products = multiply_neighbours(context, builder, *(builder.bitcast(v, factors) for v in (levels, args[4])))
            rows.append(builder.bitcast(builder.add(builder.bitcast(sums, products.type), products), _SUMS.llvm))
        return cgutils.pack_array(builder, rows)

    return tile(tile, reading, sources, types.int64, weights), generate


@intrinsic
def joined_halves(_typing: Any, sums: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return multiply_neighbours(context, builder, builder.bitcast(args[0], _HALVES.llvm), _HALVES.llvm([1] * 32))

    return sums(sums), generate


@intrinsic
def times_floats(_typing: Any, values: Any, factors: Any) -> Any:
    """Integers times float32, rounded toward zero."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fptosi(builder.fmul(builder.sitofp(args[0], factors.llvm), args[1]), values.llvm)

    return values(values, factors), generate


@intrinsic
def lane_bit_counts(_typing: Any, values: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(values.llvm, [values.llvm]), f"llvm.ctpop.v{values.lanes}i{values.bits}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return values(values), generate
