"""Compiled code that turns a sample into integers, as `InputCoding` defines them."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from spikewright.engine.jit import Lanes, Pointer, inlined
from spikewright.engine.vectors import Vector, at, extreme, resize, splat, store, where
from spikewright.network.populations import INPUT_LIMIT

UNUSUAL, ATYPICAL, NOT_FINITE = 1, 1 << 24, 1 << 48
"""A batch's status is the sum of its samples', so it holds a count of each. One unusual sample is worth a closer look;
atypical ones only where they are most of a batch."""
CELLS = 8
"""Cells are coded this many at a time. Their tables end in padding with a gain of zero."""
_BROKEN = INPUT_LIMIT + 1


@intrinsic
def _coded(_typing: Any, x: Any, order: Any, offsets: Any, gains: Any) -> Any:
    """The cells x[order[0]], x[order[1]] and so on; _BROKEN for one that is not finite."""
    result, doubles = Vector(32, CELLS), ir.VectorType(ir.DoubleType(), CELLS)

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def call(name: str, value: Any) -> Any:
            kind = ir.FunctionType(doubles, [doubles])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{CELLS}f64"), [value]
            )

        values = ir.VectorType(ir.FloatType(), CELLS)(None)
        for lane in range(CELLS):
            value = builder.load(builder.gep(args[0], [builder.load(cgutils.gep(builder, args[1], lane))]))
            values = builder.insert_element(values, value, ir.IntType(32)(lane))
        offset, gain = (
            builder.load(builder.bitcast(each, doubles.as_pointer()), align=1, typ=doubles) for each in args[2:]
        )
        cells = call("rint", builder.fmul(builder.fsub(builder.fpext(values, doubles), offset), gain))
        is_finite = builder.fcmp_ordered("<", call("fabs", cells), doubles(float("inf")))
        for comparison, limit in (("<", INPUT_LIMIT), (">", -INPUT_LIMIT)):
            end = doubles(float(limit))
            cells = builder.select(builder.fcmp_ordered(comparison, cells, end), cells, end)
        return builder.fptosi(builder.select(is_finite, cells, doubles(float(_BROKEN))), result.llvm)

    return result(x, order, offsets, gains), generate


@inlined
def no_cells_yet() -> tuple[Lanes, Lanes]:
    return splat(0, 32, CELLS), splat(0, 32, CELLS)


@inlined
def code_cells(
    x: Pointer, order: Pointer, offsets: Pointer, gains: Pointer, count: int, coded: Pointer, ends: tuple[Lanes, Lanes]
) -> tuple[Lanes, Lanes]:
    """Code `count` neighbouring cells and their padding. Returns `ends`, the lowest and highest cells, with these."""
    lowest, highest = ends
    for first in range(0, count, CELLS):
        cells = _coded(x, at(order, first), at(offsets, first), at(gains, first))
        store(at(coded, first), resize(cells, 16))
        lowest, highest = where(cells < lowest, cells, lowest), where(cells > highest, cells, highest)
    return lowest, highest


@inlined
def input_status(ends: tuple[Lanes, Lanes], unremarkable: Pointer) -> int:
    """`unremarkable` holds the numbers of `input_range.unremarkable_range`."""
    lowest, highest = extreme(ends[0], "min"), extreme(ends[1], "max")
    if highest == _BROKEN:
        return NOT_FINITE
    peak = max(highest, -lowest)
    if lowest < unremarkable[0] or highest > unremarkable[1] or 0 < peak < unremarkable[2]:
        return UNUSUAL
    return ATYPICAL if 0 < peak < unremarkable[3] or peak > unremarkable[4] else 0
