"""The instructions that the stream needs beyond those of `vectors`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikewright.engine.vectors import Vector, as_vector, multiply_neighbours, paired_lanes, shuffled


@intrinsic
def prefetch(_typing: Any, address: Any) -> Any:
    """Start to bring a line of memory into the cache. Any address will do, even one outside an array."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        place, number = builder.bitcast(args[0], cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [place.type, number, number, number])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [place, number(0), number(3), number(1)])  # for reading, into the nearest cache, as data

    return types.none(address), generate


@intrinsic
def spread_bits(_typing: Any, _word: Any) -> Any:
    """A byte for each of a word's 64 bits: -1 if it is set, and otherwise 0."""
    spread = Vector(8, 64)

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        # Spelled out, as without AVX-512 LLVM would move the bits one at a time.
        eight = builder.bitcast(args[0], Vector(8, 8).llvm)
        own_bits = spread.llvm([1 << lane % 8 for lane in range(64)])
        kept = builder.and_(shuffled(builder, eight, eight, [lane // 8 for lane in range(64)]), own_bits)
        return builder.sext(builder.icmp_signed("==", kept, own_bits), spread.llvm)

    return spread(types.int64), generate


@intrinsic
def mix(_typing: Any, first: Any, second: Any, _factors: Any) -> Any:
    """first * a + second * b in 32 bits and in LANE_ORDER, for 16 lanes of int16. `factors` is a | b << 16."""
    sums = Vector(32, 16)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pairs = paired_lanes(builder, args[0], args[1])
        return multiply_neighbours(
            context, builder, pairs, builder.bitcast(as_vector(builder, args[2], sums), pairs.type)
        )

    return sums(first, second, types.int64), generate


@intrinsic
def floor_scaled(_typing: Any, source: Any, _offset: Any, _factor: Any) -> Any:
    """floor((source + offset) * factor) for lanes of int32, worked out in float32."""
    floats = Vector(32, source.lanes, is_float=True)

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        offset, factor = (as_vector(builder, each, floats) for each in args[1:])
        scaled = builder.fmul(builder.fadd(builder.sitofp(args[0], floats.llvm), offset), factor)
        kind = ir.FunctionType(floats.llvm, [floats.llvm])
        floor = cgutils.get_or_insert_function(builder.module, kind, f"llvm.floor.v{source.lanes}f32")
        return builder.fptosi(builder.call(floor, [scaled]), source.llvm)

    return source(source, types.float32, types.float32), generate
