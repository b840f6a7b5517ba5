"""Vectors and raw pointers for Numba.

These are LLVM's own vector types, which it splits over whatever registers the processor has: AVX-512,
AVX2 or NEON. Nothing here checks bounds; the code that builds a kernel's tables answers for them.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_INDEX = ir.IntType(32)
# By the bits of the factors: a processor's feature, its instruction, and the bits of its registers.
_NEIGHBOUR_INSTRUCTIONS = {
    16: (("+avx512bw", "llvm.x86.avx512.pmaddw.d.512", 512), ("+avx2", "llvm.x86.avx2.pmadd.wd", 256)),
    8: (("+avx512bw", "llvm.x86.avx512.pmaddubs.w.512", 512), ("+avx2", "llvm.x86.avx2.pmadd.ub.sw", 256)),
}
LANE_ORDER = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]
"""The order in which AVX2 widens, narrows and interleaves 16 lanes most cheaply. Taken twice, it changes nothing."""


class Vector(types.Type):
    """`lanes` signed integers of `bits` bits, or of float32. One-bit lanes are the result of a comparison."""

    def __init__(self, bits: int, lanes: int, is_float: bool = False) -> None:
        self.bits, self.lanes, self.is_float = bits, lanes, is_float
        super().__init__(f"Vector({'f' if is_float else 'i'}{bits} x {lanes})")

    @staticmethod
    def at(address: Any, lanes: int) -> "Vector":
        return Vector(address.dtype.bitwidth, lanes, address.dtype == types.float32)

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.is_float else ir.IntType(self.bits), self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _resized(builder: Any, value: Any, wanted: Any) -> Any:
    if value.type == wanted:
        return value
    have, want = (getattr(each, "element", each).width for each in (value.type, wanted))
    return builder.sext(value, wanted) if have < want else builder.trunc(value, wanted)


def as_vector(builder: Any, value: Any, vector: Vector) -> Any:
    """A vector with its lanes resized, or a scalar in every lane."""
    if isinstance(value.type, ir.VectorType):
        return _resized(builder, value, vector.llvm)
    first = builder.insert_element(vector.llvm(None), _resized(builder, value, vector.llvm.element), _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, vector.lanes)(None))


@intrinsic
def pointer(_typing: Any, array: Any) -> Any:
    """The address of a contiguous array, which the caller must keep alive."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def at(_typing: Any, address: Any, offset: Any) -> Any:
    """The address `offset` elements further on."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return address(address, types.int64), generate


@intrinsic(prefer_literal=True)
def local_array(_typing: Any, dtype: Any, count: Any) -> Any:
    """Room that lasts until the calling function returns. LLVM keeps it in registers if every index is a constant."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        kind = ir.ArrayType(context.get_value_type(dtype.instance_type), count.literal_value)
        with builder.goto_entry_block():
            room = builder.alloca(kind)
        return builder.bitcast(room, context.get_value_type(result))

    return result(dtype, count), generate


@intrinsic
def view(_typing: Any, address: Any, dtype: Any) -> Any:
    """The same address, read as another type."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(address, dtype), generate


@intrinsic(prefer_literal=True)
def load(_typing: Any, address: Any, lanes: Any) -> Any:
    vector = Vector.at(address, lanes.literal_value)

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], vector.llvm.as_pointer()), align=1, typ=vector.llvm)

    return vector(address, lanes), generate


@intrinsic
def store(_typing: Any, address: Any, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[1], builder.bitcast(args[0], vector.llvm.as_pointer()), align=1)

    return types.none(address, vector), generate


def _part(builder: Any, vector: Any, first: int, lanes: int) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, lanes)(list(range(first, first + lanes))))


def _joined(builder: Any, parts: list[Any]) -> Any:
    """A power of two of equal vectors, end to end."""
    while len(parts) > 1:
        lanes = 2 * parts[0].type.count
        order = ir.VectorType(_INDEX, lanes)(list(range(lanes)))
        parts = [builder.shuffle_vector(*pair, order) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _row(builder: Any, address: Any, stride: Any, row: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(address, [builder.mul(stride, stride.type(row))]), kind.as_pointer())


@intrinsic(prefer_literal=True)
def load_rows(_typing: Any, address: Any, stride: Any, rows: Any, lanes: Any) -> Any:
    """Several rows of `lanes`, `stride` elements apart, as one vector."""
    kind = Vector.at(address, lanes.literal_value).llvm
    count = rows.literal_value

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        places = [_row(builder, args[0], args[1], row, kind) for row in range(count)]
        return _joined(builder, [builder.load(place, align=1, typ=kind) for place in places])

    return Vector.at(address, count * kind.count)(address, types.int64, rows, lanes), generate


@intrinsic(prefer_literal=True)
def pick_rows(_typing: Any, address: Any, picks: Any, rows: Any, lanes: Any) -> Any:
    """The rows of a table that the lowest bytes of the integer `picks` name, as one vector."""
    kind = Vector.at(address, lanes.literal_value).llvm
    count = rows.literal_value

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        table, word = builder.bitcast(args[0], kind.as_pointer()), args[1].type
        numbers = [builder.and_(builder.lshr(args[1], word(8 * row)), word(255)) for row in range(count)]
        places = [builder.gep(table, [each], source_etype=kind) for each in numbers]
        return _joined(builder, [builder.load(place, align=1, typ=kind) for place in places])

    return Vector.at(address, count * kind.count)(address, types.int64, rows, lanes), generate


@intrinsic(prefer_literal=True)
def store_rows(_typing: Any, address: Any, stride: Any, rows: Any, vector: Any) -> Any:
    lanes = vector.lanes // rows.literal_value

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        for row in range(rows.literal_value):
            part = _part(builder, args[3], row * lanes, lanes)
            builder.store(part, _row(builder, args[0], args[1], row, part.type), align=1)

    return types.none(address, types.int64, rows, vector), generate


def processor_features(context: Any) -> list[str]:
    return context.codegen().magic_tuple()[2].split(",")


@intrinsic
def has_wide_registers(_typing: Any) -> Any:
    """Whether the processor has 32 registers of 512 bits. A constant in the compiled code."""
    return types.boolean(), lambda context, *_: ir.IntType(1)("+avx512bw" in processor_features(context))


def shuffled(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def paired_lanes(builder: Any, first: Any, second: Any) -> Any:
    """The 16 lanes of two vectors side by side, in `LANE_ORDER`."""
    return shuffled(builder, first, second, [lane + other for lane in LANE_ORDER for other in (0, len(LANE_ORDER))])


def multiply_neighbours(context: Any, builder: Any, left: Any, right: Any) -> Any:
    """Emit left[0::2] * right[0::2] + left[1::2] * right[1::2], in lanes of twice the bits.

    x86 has one instruction for this, and with VNNI it takes the addition that follows along too. Of 8-bit
    factors, `left` must not be negative and the sums must fit.
    """
    bits, lanes, features = left.type.element.width, left.type.count, processor_features(context)
    for feature, instruction, register in _NEIGHBOUR_INSTRUCTIONS[bits]:
        if feature in features and (width := register // bits) <= lanes:
            kind = ir.FunctionType(Vector(2 * bits, width // 2).llvm, [Vector(bits, width).llvm] * 2)
            multiply = cgutils.get_or_insert_function(builder.module, kind, instruction)
            parts = ([_part(builder, each, first, width) for each in (left, right)] for first in range(0, lanes, width))
            return _joined(builder, [builder.call(multiply, operands) for operands in parts])
    products = builder.mul(*(as_vector(builder, each, Vector(2 * bits, lanes)) for each in (left, right)))
    picks = (ir.VectorType(_INDEX, lanes // 2)(list(range(odd, lanes, 2))) for odd in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, pick) for pick in picks))


@intrinsic(prefer_literal=True)
def pair_products(_typing: Any, weights: Any, address: Any, stride: Any, rows: Any) -> Any:
    """For each row's pair (a, b) of int16 at `address`: weights[0::2] * a + weights[1::2] * b, in 32 bits."""
    sums = Vector(32, weights.lanes // 2)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        parts = []
        for row in range(rows.literal_value):
            pair = builder.load(_row(builder, args[1], args[2], row, _INDEX), align=1, typ=_INDEX)
            pairs = builder.bitcast(as_vector(builder, pair, sums), weights.llvm)
            parts.append(multiply_neighbours(context, builder, args[0], pairs))
        return _joined(builder, parts)

    return Vector(32, sums.lanes * rows.literal_value)(weights, address, types.int64, rows), generate


@intrinsic
def add_outer_product(_typing: Any, sums: Any, address: Any, stride: Any, row: Any) -> Any:
    """In float32, where `sums` is several rows: add to each `row` times its own scalar at `address`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        parts, scalar = [], row.llvm.element
        for index in range(sums.lanes // row.lanes):
            factor = builder.load(_row(builder, args[1], args[2], index, scalar), typ=scalar)
            product = builder.fmul(as_vector(builder, factor, row), args[3], flags=["contract"])
            parts.append(
                builder.fadd(_part(builder, args[0], index * row.lanes, row.lanes), product, flags=["contract"])
            )
        return _joined(builder, parts)

    return sums(sums, address, types.int64, row), generate


@intrinsic(prefer_literal=True)
def splat(_typing: Any, value: Any, bits: Any, lanes: Any) -> Any:
    vector = Vector(bits.literal_value, lanes.literal_value)
    return vector(value, bits, lanes), lambda _context, builder, _signature, args: as_vector(builder, args[0], vector)


@intrinsic(prefer_literal=True)
def resize(_typing: Any, source: Any, bits: Any) -> Any:
    """The lanes sign-extended or truncated to `bits`."""
    vector = Vector(bits.literal_value, source.lanes)
    return vector(source, bits), lambda _context, builder, _signature, args: as_vector(builder, args[0], vector)


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """As NumPy's; `chosen` may be a scalar."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(args[0], as_vector(builder, args[1], otherwise), args[2])

    return otherwise(mask, chosen, otherwise), generate


@intrinsic
def total(_typing: Any, source: Any) -> Any:
    """The sum of the lanes, in 64 bits."""
    wide = Vector(64, source.lanes)

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [wide.llvm])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.add.v{wide.lanes}i64")
        return builder.call(add, [as_vector(builder, args[0], wide)])

    return types.int64(source), generate


@intrinsic(prefer_literal=True)
def extreme(_typing: Any, source: Any, which: Any) -> Any:
    """The "min" or the "max" of the lanes."""
    name = f"llvm.vector.reduce.s{which.literal_value}.v{source.lanes}i{source.bits}"

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        reduce = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(source.llvm.element, [source.llvm]), name
        )
        return _resized(builder, builder.call(reduce, args[:1]), ir.IntType(64))

    return types.int64(source, which), generate


@intrinsic
def keep_rolled(_typing: Any) -> Any:
    """Stop LLVM unrolling the enclosing loop, which gives a short one a second exit to mispredict."""

    def generate(_context: Any, builder: Any, _signature: Any, _args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.none(), generate


@intrinsic
def count_bits(_typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _context, builder, _signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_typing: Any, value: Any) -> Any:
    """The position of the lowest set bit of a value that is not zero."""
    return types.int64(types.int64), lambda _context, builder, _signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def mask_bits(_typing: Any, mask: Any) -> Any:
    """A comparison's result as an integer, lane 0 in the lowest bit."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


def _define(operation: Any, emit: Callable[[Any, Any, Any], Any], compares: bool = False) -> None:
    """Give vectors a Python operator. Its right side may be a scalar, or a vector of narrower lanes."""

    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return emit(builder, args[0], as_vector(builder, args[1], left))

        return (Vector(1, left.lanes) if compares else left)(left, right), generate

    @overload(operation, jit_options={"forceinline": True})
    def _overload(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Vector) else None


def _add(builder: Any, left: Any, right: Any) -> Any:
    return (builder.fadd if left.type.element == ir.FloatType() else builder.add)(left, right)


def _comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: builder.icmp_signed(symbol, left, right)


for _operation, _emit in {
    operator.add: _add,
    operator.sub: ir.IRBuilder.sub,
    operator.mul: ir.IRBuilder.mul,
    operator.and_: ir.IRBuilder.and_,
    operator.or_: ir.IRBuilder.or_,
    operator.xor: ir.IRBuilder.xor,
    operator.lshift: ir.IRBuilder.shl,
    operator.rshift: ir.IRBuilder.ashr,
}.items():
    _define(_operation, _emit)
for _operation, _symbol in {operator.ge: ">=", operator.gt: ">", operator.lt: "<", operator.eq: "=="}.items():
    _define(_operation, _comparison(_symbol), compares=True)
