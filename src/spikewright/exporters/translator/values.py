"""The types of the translated language, and its expressions as typed C text."""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum

import numpy as np


class Untranslatable(Exception):
    """Python that has no C with the same result. It is a fault of the kernel, never of a user's input."""


class Scalar(Enum):
    """The numbers are in order of width."""

    BOOL = "bool"
    INT8 = "int8_t"
    INT16 = "int16_t"
    INT32 = "int32_t"
    INT64 = "int64_t"
    FLOAT = "float"
    LANES = "lanes"
    NOTHING = "void"


BOOL, INT8, INT16, INT32, INT64, FLOAT, LANES, NOTHING = Scalar
NUMBERS = (BOOL, INT8, INT16, INT32, INT64, FLOAT)
_BY_DTYPE = dict(zip(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "f4")), NUMBERS, strict=True))


@dataclass(frozen=True)
class Record:
    """A pointer to a struct."""

    name: str
    dtype: np.dtype

    def field(self, name: str) -> "Scalar | Array":
        if name not in (self.dtype.names or ()):
            raise Untranslatable(f"{self.name} has no field {name}")
        dtype = self.dtype[name]
        return Array(scalar_of(dtype.base), dtype.shape) if dtype.shape else scalar_of(dtype)

    @property
    def definition(self) -> str:
        lines = []
        for name in self.dtype.names or ():
            sizes = "".join(f"[{size}]" for size in self.dtype[name].shape)
            lines.append(f"    {scalar_of(self.dtype[name].base).value} {name}{sizes};\n")
        return f"typedef struct {{\n{''.join(lines)}}} {self.name};"


@dataclass(frozen=True)
class Array:
    """A pointer to the first row. The number of rows is None where it is known only at run time."""

    element: Scalar | Record
    shape: tuple[int | None, ...]
    is_constant: bool = False


@dataclass(frozen=True)
class Results:
    """A tuple that a function returns, as a struct."""

    name: str
    kinds: tuple["Kind", ...]


Kind = Scalar | Record | Array | Results


def scalar_of(dtype: np.dtype) -> Scalar:
    if dtype not in _BY_DTYPE:
        raise Untranslatable(f"{dtype} is not one of the portable types")
    return _BY_DTYPE[dtype]


def widest(*kinds: Kind) -> Scalar:
    if not all(each in NUMBERS for each in kinds):
        raise Untranslatable("a number is needed here")
    return NUMBERS[max(map(NUMBERS.index, kinds))]


def joined(one: Kind, other: Kind) -> Kind:
    """The type of a variable that is given values of both."""
    if one == other:
        return one
    if one in NUMBERS and other in NUMBERS and FLOAT not in (one, other):
        return widest(one, other)
    if isinstance(one, Array) and isinstance(other, Array):
        rows = one.shape[0] if one.shape[0] == other.shape[0] else None
        if (one.element, one.shape[1:]) == (other.element, other.shape[1:]):
            return Array(one.element, (rows, *one.shape[1:]), one.is_constant or other.is_constant)
    raise Untranslatable(f"one variable holds both {declaration(one, '').strip()} and {declaration(other, '').strip()}")


def declaration(kind: Kind, name: str) -> str:
    if isinstance(kind, Scalar):
        return f"{kind.value} {name}"
    if isinstance(kind, Results):
        return f"{kind.name} {name}"
    if isinstance(kind, Record):
        return f"{kind.name} *{name}"
    element = kind.element.name if isinstance(kind.element, Record) else kind.element.value
    columns = "".join(f"[{size}]" for size in kind.shape[1:])
    return f"{'const ' * kind.is_constant}{element} " + (f"(*{name}){columns}" if columns else f"*{name}")


class Binding(IntEnum):
    """How tightly an expression's outermost operator binds in C."""

    CHOICE, LOGIC, COMPARISON, BITS, SUM, PRODUCT, UNARY, ATOM = range(8)


@dataclass(frozen=True)
class Value:
    text: str
    kind: Kind
    binding: Binding = Binding.ATOM
    reads: bool = False  # memory, as against local variables
    writes: bool = False
    whole: int | None = None  # its value, if it is a constant integer
    rows: "Value | None" = None  # of an array whose type does not say

    def bound(self, least: Binding) -> str:
        return self.text if self.binding >= least else f"({self.text})"


def combined(text: str, kind: Kind, binding: Binding, *parts: Value, in_order: bool = False) -> Value:
    """An expression made of these parts. Unless it is `in_order`, C may work them out in any order."""
    writers = [each for each in parts if each.writes]
    if writers and not in_order and sum(each.reads or each.writes for each in parts) > 1:
        raise Untranslatable(f"C does not say whether {writers[0].text} runs first: give its result a name")
    return Value(text, kind, binding, any(each.reads for each in parts), bool(writers))


def literal(number: bool | int | float) -> Value:
    if isinstance(number, bool | np.bool_):
        return Value("true" if number else "false", BOOL)
    binding = Binding.UNARY if number < 0 else Binding.ATOM
    if isinstance(number, int | np.integer):
        is_narrow = abs(int(number)) < 2**31
        return Value(f"{number}{'' if is_narrow else 'LL'}", INT32 if is_narrow else INT64, binding, whole=int(number))
    if np.isnan(number):
        raise Untranslatable("NaN is not portable")
    text = f"{np.float32(number)!s}f" if np.isfinite(number) else f"{'-' * (number < 0)}infinity()"
    return Value(text, FLOAT, binding)


def truth(value: Value) -> Value:
    if value.kind == BOOL:
        return value
    zero = "0.0f" if widest(value.kind) == FLOAT else "0"
    return combined(f"{value.bound(Binding.SUM)} != {zero}", BOOL, Binding.COMPARISON, value)


def converted(value: Value, kind: Kind) -> Value:
    """With a cast wherever C would warn, or would round."""
    if value.kind == kind or kind not in NUMBERS:
        joined(value.kind, kind)
        return value
    if kind == BOOL:
        return truth(value)
    if kind == FLOAT and value.whole is not None and value.text == str(value.whole):
        return literal(float(value.whole))
    if (value.kind, kind) == (INT64, FLOAT):
        return combined(f"float_of({value.text})", FLOAT, Binding.ATOM, value)
    if (value.kind, kind) == (FLOAT, INT64):
        raise Untranslatable("a float can become a 32-bit integer, with int(), but no wider one")
    if kind != FLOAT and widest(value.kind, kind) == kind:
        return value
    return cast(value, kind)


def cast(value: Value, kind: Kind) -> Value:
    return replace(value, text=f"({widest(kind).value}){value.bound(Binding.UNARY)}", kind=kind, binding=Binding.UNARY)
