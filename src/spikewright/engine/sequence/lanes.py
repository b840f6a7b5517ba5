"""The vector operations that only this engine needs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spikewright.engine.vectors import Vector, as_vector
from spikewright.network.sequence_numbers import FULL_LEAK, LEAK_BITS

LANES = 8
_WORDS, _FLOATS, _PAIRS = Vector(32, LANES), Vector(32, LANES, is_float=True), Vector(64, LANES // 2)
_ALIGNMENT = ir.IntType(32)(4)  # bytes


def _constant(vector: Vector, value: int) -> Any:
    return vector.llvm([value] * vector.lanes)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _even_and_odd(builder: Any, words: Any) -> tuple[Any, Any]:
    """Sign-extended to 64 bits where they lie, which x86 and Arm multiply without moving any lane."""
    pairs, half = builder.bitcast(words, _PAIRS.llvm), _constant(_PAIRS, 32)
    return builder.ashr(builder.shl(pairs, half), half), builder.ashr(pairs, half)


@intrinsic
def leaked(_typing: Any, _state: Any, _leak: Any) -> Any:
    """The state less its leak's share of it, rounded to the nearest."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        products = map(builder.mul, _even_and_odd(builder, args[0]), _even_and_odd(builder, args[1]))
        even, odd = (builder.add(each, _constant(_PAIRS, FULL_LEAK // 2)) for each in products)
        low = builder.bitcast(builder.lshr(even, _constant(_PAIRS, LEAK_BITS)), _WORDS.llvm)
        high = builder.bitcast(builder.shl(odd, _constant(_PAIRS, 32 - LEAK_BITS)), _WORDS.llvm)
        alternately = _WORDS.llvm([lane + lane % 2 * LANES for lane in range(LANES)])
        return builder.sub(args[0], builder.shuffle_vector(low, high, alternately))

    return _WORDS(_WORDS, _WORDS), generate


@intrinsic
def wide_products(_typing: Any, _weights: Any, _value: Any) -> Any:
    """Each weight times a 32-bit value, in 64 bits."""
    wide = Vector(64, LANES)

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = as_vector(builder, args[1], _WORDS)
        return builder.mul(as_vector(builder, args[0], wide), as_vector(builder, values, wide))

    return wide(_WORDS, types.int32), generate


@intrinsic
def bits_as_floats(_typing: Any, _bits: Any) -> Any:
    """A byte's bits as ones and zeros, the lowest first."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.uitofp(builder.bitcast(args[0], Vector(1, LANES).llvm), _FLOATS.llvm)

    return _FLOATS(types.uint8), generate


@intrinsic
def load_at_most(_typing: Any, address: Any, _count: Any) -> Any:
    """Words, of which those from `count` on are zero and are not read from memory."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        mask = builder.icmp_signed("<", _WORDS.llvm(list(range(LANES))), as_vector(builder, args[1], _WORDS))
        place = builder.bitcast(args[0], _WORDS.llvm.as_pointer())
        return _call(
            builder, f"llvm.masked.load.v{LANES}i32.p0", _WORDS.llvm, place, _ALIGNMENT, mask, _WORDS.llvm(None)
        )

    return _WORDS(address, types.int64), generate


@intrinsic
def fixed_point(_typing: Any, _bits: Any, _scale: Any) -> Any:
    """The float32 numbers that have these bits, times `scale`, rounded to integers with ties to even. They must fit."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        scaled = builder.fmul(builder.bitcast(args[0], _FLOATS.llvm), as_vector(builder, args[1], _FLOATS))
        return builder.fptosi(_call(builder, f"llvm.rint.v{LANES}f32", _FLOATS.llvm, scaled), _WORDS.llvm)

    return _WORDS(_WORDS, types.float32), generate
