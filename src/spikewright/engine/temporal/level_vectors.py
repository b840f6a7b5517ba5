"""The vector instructions that turn a block's sums into levels, and its levels into counts of spikes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikewright.engine.temporal.products import BLOCK, LEVELS, SUMS
from spikewright.engine.vectors import LANE_ORDER, Vector, as_vector, multiply_neighbours, processor_features, shuffled

_WORD = ir.IntType(32)
_FLOAT_DIGITS = 23


def _reordered(builder: Any, block: Any) -> Any:
    return shuffled(builder, block, block, LANE_ORDER)


@intrinsic
def in_channel_order(_typing: Any, sums: Any) -> Any:
    return sums(sums), lambda _context, builder, _signature, args: _reordered(builder, args[0])


def _narrowed(context: Any, builder: Any, sums: Any, is_signed: bool) -> Any:
    """Clipped to 16 bits, in the channels' order. AVX2 has one instruction for it, which LLVM does not find itself."""
    if "+avx2" in processor_features(context):
        halves = [shuffled(builder, sums, sums, lanes) for lanes in (range(BLOCK // 2), range(BLOCK // 2, BLOCK))]
        kind, name = ir.FunctionType(LEVELS.llvm, [each.type for each in halves]), "ssdw" if is_signed else "usdw"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.pack{name}"), halves)
    lowest = -0x8000 if is_signed else 0
    for comparison, end in ((">", SUMS.llvm(lowest)), ("<", SUMS.llvm(lowest + 0xFFFF))):
        sums = builder.select(builder.icmp_signed(comparison, sums, end), sums, end)
    return _reordered(builder, as_vector(builder, sums, LEVELS))


@intrinsic
def quotients(_typing: Any, values: Any, factors: Any, highest: Any) -> Any:
    """Integers times float32, rounded toward zero and clipped to run from 0 to `highest`, as 16 bits without a sign."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        wide = builder.fptosi(builder.fmul(builder.sitofp(args[0], factors.llvm), args[1]), SUMS.llvm)
        narrow = _narrowed(context, builder, wide, is_signed=False)
        return builder.select(builder.icmp_unsigned("<", narrow, args[2]), narrow, args[2])

    return LEVELS(values, factors, highest), generate


@intrinsic
def ladder_rungs(_typing: Any, sums: Any, masks: Any, factors: Any, digits: Any) -> Any:
    """As `Ladder.rungs` in 16 bits, except that they go on rising beyond the ladder's reach.

    A float32's exponent and leading digits are just such a rung.
    """

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        floats, (signed, mask, factor, kept) = factors.llvm, args
        dropped = as_vector(builder, builder.sub(_WORD(_FLOAT_DIGITS), builder.trunc(kept, _WORD)), SUMS)
        least = builder.sitofp(builder.lshr(SUMS.llvm(1 << _FLOAT_DIGITS), dropped), floats)
        sizes = builder.select(builder.icmp_signed("<", signed, SUMS.llvm(0)), builder.neg(signed), signed)
        # Within the reach, both steps are exact, so it makes no difference whether they are fused.
        scaled = builder.fmul(builder.sitofp(builder.and_(sizes, mask), floats), factor, flags=["contract"])
        scaled = builder.fadd(scaled, least, flags=["contract"])
        rungs = builder.ashr(builder.sub(*(builder.bitcast(each, SUMS.llvm) for each in (scaled, least))), dropped)
        signs = builder.ashr(_narrowed(context, builder, signed, is_signed=True), LEVELS.llvm(15))
        return builder.sub(builder.xor(_narrowed(context, builder, rungs, is_signed=True), signs), signs)

    return LEVELS(sums, masks, factors, types.int64), generate


@intrinsic
def looked_up(_typing: Any, ladder: Any, places: Any) -> Any:
    """The words of `ladder` at a block of unsigned 16-bit `places`, in `LANE_ORDER`. Gather instructions are slower."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        words, lanes = builder.bitcast(args[1], _WORD.as_pointer()), SUMS.llvm(None)
        for first in range(0, BLOCK, 2):  # Loads are what takes the time, so one brings two places.
            pair = builder.load(builder.gep(words, [_WORD(LANE_ORDER[first] // 2)], source_etype=_WORD), typ=_WORD)
            for lane, place in enumerate((builder.and_(pair, _WORD(0xFFFF)), builder.lshr(pair, _WORD(16))), first):
                lanes = builder.insert_element(lanes, builder.load(builder.gep(args[0], [place])), _WORD(lane))
        return lanes

    return SUMS(ladder, places), generate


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
