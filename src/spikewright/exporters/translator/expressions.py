"""One function's expressions, from Python's syntax tree to typed C."""

import ast
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any, Protocol

from spikewright.exporters.translator import operators
from spikewright.exporters.translator.function import Function, variable
from spikewright.exporters.translator.values import (
    BOOL,
    FLOAT,
    INT32,
    NUMBERS,
    Array,
    Binding,
    Kind,
    Record,
    Untranslatable,
    Value,
    combined,
    literal,
    truth,
    widest,
)


def _folded(node: ast.expr) -> Any:
    """The value of arithmetic on literals alone, or None. Python works it out in float64 before Numba sees it."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op=ast.USub()) if (number := _folded(node.operand)) is not None:
            return -number
        case ast.BinOp() if type(node.op) in operators.ARITHMETIC:
            left, right = _folded(node.left), _folded(node.right)
            return None if left is None or right is None else operators.ARITHMETIC[type(node.op)][2](left, right)
    return None


class Linker(Protocol):
    """The program around a function, which gives the C for what the function takes from its module."""

    def constant(self, name: str, value: Any, module: str) -> Value: ...

    def call(self, kernel: Any, arguments: list[Value]) -> Value: ...


class Expressions:
    def __init__(self, function: Function, program: Linker) -> None:
        self._function, self._program = function, program
        self.loop_variables: dict[str, Kind] = {}  # of the loops that are open
        self.used: set[str] = set()

    def value(self, node: ast.expr) -> Value:
        if (number := _folded(node)) is not None:
            return literal(number)
        if self._function.is_global(node):
            return self._program.constant(ast.unparse(node), self._function.look_up(node), self._function.module)
        match node:
            case ast.Name():
                return self._variable(node.id)
            case ast.Subscript(value=ast.Attribute(attr="shape") as shape, slice=ast.Constant(value=int(axis))):
                return operators.length(self._element(self.value(shape.value), [literal(0)] * axis))
            case ast.Attribute() | ast.Subscript():
                place = self.place(node)
                return replace(place, reads=place.reads or place.kind in NUMBERS)
            case ast.BinOp():
                return operators.arithmetic(node.op, self.value(node.left), self.value(node.right))
            case ast.UnaryOp():
                operand = self.condition if isinstance(node.operand, ast.BoolOp) else self.value
                return operators.unary(node.op, (operand if isinstance(node.op, ast.Not) else self.value)(node.operand))
            case ast.Compare():
                return self._comparisons(node)
            case ast.BoolOp():
                return self._first_deciding(node)
            case ast.IfExp():
                return operators.choice(self.condition(node.test), self.value(node.body), self.value(node.orelse))
            case ast.Call(keywords=[]):
                callee, arguments = self._function.look_up(node.func), list(map(self.value, node.args))
                if callee in operators.BUILT_IN:
                    return operators.BUILT_IN[callee](*arguments)
                result = self._program.call(callee, arguments)
                self._function.writes |= result.writes
                return result
        raise Untranslatable(f"the {type(node).__name__} expression {ast.unparse(node)} is not portable")

    def condition(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            return operators.logic(node.op, list(map(self.condition, node.values)))
        return truth(self.value(node))

    def place(self, node: ast.Attribute | ast.Subscript) -> Value:
        """A field or a part of an array. It `reads` only if finding it does."""
        whole = self.value(node.value)
        if isinstance(node, ast.Attribute):
            if not isinstance(whole.kind, Record):
                raise Untranslatable(f"the attribute {ast.unparse(node)} is not portable")
            text = f"{whole.bound(Binding.ATOM)}->{node.attr}"
            return combined(text, whole.kind.field(node.attr), Binding.ATOM, whole)
        match node.slice:
            case ast.Slice(lower=ast.expr() as lower, upper=None, step=None) if isinstance(whole.kind, Array):
                start, kind = self.value(lower), replace(whole.kind, shape=(None, *whole.kind.shape[1:]))
                return combined(f"&{self._element(whole, [start]).text}", kind, Binding.UNARY, whole, start)
            case ast.Tuple(elts=indices):
                return self._element(whole, list(map(self.value, indices)))
        return self._element(whole, [self.value(node.slice)])

    def _element(self, array: Value, indices: list[Value]) -> Value:
        if not isinstance(array.kind, Array) or len(indices) > len(array.kind.shape):
            raise Untranslatable(f"{array.text} is not an array of {len(indices)} dimensions")
        if any(widest(each.kind) == FLOAT or (each.whole or 0) < 0 for each in indices):
            raise Untranslatable("an index must be an integer from 0 on")
        text = array.bound(Binding.ATOM) + "".join(f"[{each.text}]" for each in indices)
        rest = array.kind.shape[len(indices) :]
        kind = replace(array.kind, shape=rest) if rest else array.kind.element
        if isinstance(kind, Record):
            return combined(f"&{text}", kind, Binding.UNARY, array, *indices)
        return combined(text, kind, Binding.ATOM, array, *indices) if indices else array

    def _variable(self, name: str) -> Value:
        kind = self.loop_variables.get(name) or self._function.variables.get(name)
        if kind is None:
            raise Untranslatable(f"{name} is read before it is set, or outside its loop")
        self.used.add(name)
        has_length = isinstance(kind, Array) and name in self._function.parameters
        return Value(variable(name), kind, rows=Value(f"{name}_length", INT32) if has_length else None)

    def _comparisons(self, node: ast.Compare) -> Value:
        sides = list(map(self.value, (node.left, *node.comparators)))
        self._require_repeatable(sides[1:-1])
        parts = [operators.comparison(each, *pair) for each, pair in zip(node.ops, pairwise(sides), strict=True)]
        return operators.logic(ast.And(), parts) if len(parts) > 1 else parts[0]

    def _first_deciding(self, node: ast.BoolOp) -> Value:
        """Python's `and` and `or` give one of their operands, which need not be a bool."""
        values = list(map(self.value, node.values))
        if all(each.kind == BOOL for each in values):
            return operators.logic(node.op, values)
        self._require_repeatable(values[:-1])

        def either(rest: Value, first: Value) -> Value:
            return operators.choice(first, *((first, rest) if isinstance(node.op, ast.Or) else (rest, first)))

        return reduce(either, reversed(values))

    def _require_repeatable(self, values: list[Value]) -> None:
        for each in values:
            if each.writes:
                raise Untranslatable(f"{each.text} would run twice: give its result a name")
