"""Python's operators and built-in functions on typed C expressions."""

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from spikewright.engine import portable
from spikewright.exporters.translator.values import (
    BOOL,
    FLOAT,
    INT16,
    INT32,
    INT64,
    LANES,
    Array,
    Binding,
    Kind,
    Scalar,
    Untranslatable,
    Value,
    cast,
    combined,
    converted,
    literal,
    truth,
    widest,
)

ARITHMETIC: dict[type[ast.AST], tuple[str, Binding, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", Binding.SUM, operator.add),
    ast.Sub: ("-", Binding.SUM, operator.sub),
    ast.Mult: ("*", Binding.PRODUCT, operator.mul),
    ast.Div: ("/", Binding.PRODUCT, operator.truediv),
    ast.FloorDiv: ("//", Binding.PRODUCT, operator.floordiv),
    ast.Mod: ("%", Binding.PRODUCT, operator.mod),
    ast.BitAnd: ("&", Binding.BITS, operator.and_),
    ast.BitOr: ("|", Binding.BITS, operator.or_),
    ast.RShift: (">>", Binding.BITS, operator.rshift),
}
_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_ON_LANES = {"+": "add_lanes", "-": "subtract_lanes", "*": "multiply_lanes"}
_SUFFIXES = {INT32: "int32", INT64: "int64", FLOAT: "float"}


def call(name: str, kind: Kind, *arguments: Value) -> Value:
    return combined(f"{name}({', '.join(each.text for each in arguments)})", kind, Binding.ATOM, *arguments)


def arithmetic(operation: ast.AST, left: Value, right: Value) -> Value:
    if type(operation) not in ARITHMETIC:
        raise Untranslatable(f"the operator {type(operation).__name__} is not portable")
    symbol, binding, apply = ARITHMETIC[type(operation)]
    if left.kind == right.kind == LANES and symbol in _ON_LANES:
        return call(_ON_LANES[symbol], LANES, left, right)
    is_logic = left.kind == right.kind == BOOL and symbol in ("&", "|")
    kind = BOOL if is_logic else widest(left.kind, right.kind, FLOAT if symbol == "/" else INT32)
    if kind == FLOAT and symbol not in ("+", "-", "*", "/"):
        raise Untranslatable(f"{symbol} is portable only on integers")
    whole = None if kind == FLOAT or left.whole is None or right.whole is None else apply(left.whole, right.whole)
    if whole is not None and literal(whole).kind == INT64:
        return literal(whole)
    left, right = converted(left, kind), converted(right, kind)
    if symbol in ("//", "%"):
        if whole is None or min(left.whole or 0, right.whole or 0) < 0:
            return replace(_floored(symbol, left, right, kind), whole=whole)
        symbol = symbol[0]
    least = (Binding.UNARY, Binding.UNARY) if binding == Binding.BITS else (binding, Binding(binding + 1))
    text = f"{left.bound(least[0])} {symbol} {right.bound(least[1])}"
    return replace(combined(text, kind, binding, left, right), whole=whole)


def _floored(symbol: str, left: Value, right: Value, kind: Scalar) -> Value:
    """Python divides towards minus infinity, and C towards zero."""
    if not (right.whole and right.whole > 0 and right.whole.bit_count() == 1):
        return converted(call("floor_divide" if symbol == "//" else "floor_remainder", INT64, left, right), kind)
    if symbol == "%":
        return arithmetic(ast.BitAnd(), left, arithmetic(ast.Sub(), right, literal(1)))
    return arithmetic(ast.RShift(), left, literal(right.whole.bit_length() - 1))


def unary(operation: ast.AST, value: Value) -> Value:
    if isinstance(operation, ast.Not) and value.kind != BOOL:
        return comparison(ast.Eq(), value, literal(0))
    if isinstance(operation, ast.Not):
        return combined(f"!{value.bound(Binding.ATOM)}", BOOL, Binding.UNARY, value)
    if not isinstance(operation, ast.USub):
        raise Untranslatable(f"the operator {type(operation).__name__} is not portable")
    negated = combined(f"-{value.bound(Binding.ATOM)}", widest(value.kind, INT32), Binding.UNARY, value)
    return replace(negated, whole=None if value.whole is None else -value.whole)


def comparison(operation: ast.AST, left: Value, right: Value) -> Value:
    if type(operation) not in _COMPARISONS:
        raise Untranslatable(f"the comparison {type(operation).__name__} is not portable")
    kind = widest(left.kind, right.kind)
    sides = [converted(each, kind).bound(Binding.SUM) for each in (left, right)]
    return combined(f" {_COMPARISONS[type(operation)]} ".join(sides), BOOL, Binding.COMPARISON, left, right)


def logic(operation: ast.AST, values: list[Value]) -> Value:
    """As a condition."""
    symbol = " && " if isinstance(operation, ast.And) else " || "
    text = symbol.join(truth(each).bound(Binding.COMPARISON) for each in values)
    return combined(text, BOOL, Binding.LOGIC, *values, in_order=True)


def choice(condition: Value, chosen: Value, otherwise: Value) -> Value:
    kind = widest(chosen.kind, otherwise.kind)
    parts = truth(condition), converted(chosen, kind), converted(otherwise, kind)
    text = "{} ? {} : {}".format(*(each.bound(Binding.LOGIC) for each in parts))
    return combined(text, kind, Binding.CHOICE, *parts, in_order=True)


def length(array: Value) -> Value:
    if not isinstance(array.kind, Array):
        raise Untranslatable("only an array has a length")
    if array.kind.shape[0] is not None:
        return literal(array.kind.shape[0])
    if array.rows is None:
        raise Untranslatable(f"the length of {array.text} is not known")
    return array.rows


def _extreme(which: str, *values: Value) -> Value:
    if len(values) < 2:
        raise Untranslatable(f"{which} takes two or more numbers")
    kind = widest(INT32, *(each.kind for each in values))
    return reduce(partial(call, f"{which}_{_SUFFIXES[kind]}", kind), (converted(each, kind) for each in values))


def _absolute(value: Value) -> Value:
    kind = widest(value.kind, INT32)
    return call(f"abs_{_SUFFIXES[kind]}", kind, value)


def _narrowed(kind: Scalar, value: Value) -> Value:
    return value if value.kind == kind else cast(converted(value, INT32) if value.kind == FLOAT else value, kind)


def _whole(value: Value) -> Value:
    return value if value.kind == INT64 else _narrowed(INT32, value)


def _square_root(value: Value) -> Value:
    if value.kind != FLOAT:
        raise Untranslatable("the square root of an integer would be a float64")
    return call("square_root", FLOAT, value)


def _lanes(array: Value, first: Value) -> Value:
    return replace(call("load_lanes", LANES, array, converted(first, INT32)), reads=True)


BUILT_IN: dict[Any, Callable[..., Value]] = {
    min: partial(_extreme, "min"),
    max: partial(_extreme, "max"),
    abs: _absolute,
    len: length,
    int: _whole,
    np.int16: partial(_narrowed, INT16),
    np.int32: partial(_narrowed, INT32),
    np.int64: partial(_narrowed, INT64),
    np.uint64: lambda index: index,  # It tells Numba that an index is not negative, which C takes for granted.
    np.float32: lambda value: converted(value, FLOAT),
    np.sqrt: _square_root,
    portable.lanes: _lanes,
    portable.zero_lanes: partial(call, "zero_lanes", LANES),
    portable.abs_lanes: partial(call, "abs_lanes", LANES),
    portable.sum_lanes: partial(call, "sum_lanes", FLOAT),
    portable.bits_of: lambda value: call("bits_of", INT32, converted(value, FLOAT)),
    portable.from_bits: lambda bits: call("from_bits", FLOAT, converted(bits, INT32)),
}
"""The functions that are not translated. Those that C lacks are in the template `portable.c`."""
