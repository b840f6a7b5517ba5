"""A set of kernels with all that they call, as one piece of C."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikewright.engine.portable import is_portable
from spikewright.exporters.c.render import render
from spikewright.exporters.translator import operators
from spikewright.exporters.translator.function import Function
from spikewright.exporters.translator.statements import Body
from spikewright.exporters.translator.values import (
    INT32,
    NOTHING,
    NUMBERS,
    Array,
    Binding,
    Kind,
    Untranslatable,
    Value,
    converted,
    literal,
    scalar_of,
)

_NUMBERS_A_LINE = 8


def translate(entries: Mapping[Any, Sequence[Kind]], provided: Mapping[Any, str] = {}) -> str:
    """Static C functions, each named MODULE_FUNCTION, after the constants and helpers that they need.

    A variable takes the widest type that it is given anywhere, and so does a parameter. An array parameter whose
    length is needed, and is not the same in every call, is followed by that length.

    Args:
        entries: The kernels that C will call, with the types of their arguments.
        provided: Kernels that return nothing, and the C functions to call in their place.
    """
    program = Program(provided)
    while True:
        known = program.knowledge
        program.begin_round()
        for kernel, kinds in entries.items():
            program.call(kernel, [Value("", kind, rows=Value("", INT32)) for kind in kinds])
        if program.knowledge == known:
            return program.text


def table(name: str, values: np.ndarray) -> str:
    """The definition of a constant array."""

    def braced(part: np.ndarray, indent: str) -> str:
        if part.ndim > 1:
            lines = [braced(row, indent + "    ") for row in part]
        else:
            texts = [literal(each).text for each in part]
            lines = [", ".join(texts[at : at + _NUMBERS_A_LINE]) for at in range(0, len(texts), _NUMBERS_A_LINE)]
        return "{\n" + ",\n".join(f"{indent}    {each}" for each in lines) + f"\n{indent}}}"

    sizes = "".join(f"[{size}]" for size in values.shape)
    return f"static const {scalar_of(values.dtype).value} {name}{sizes} = {braced(values, '')};"


def kind_of(values: np.ndarray) -> Array:
    """The type of a `table`."""
    return Array(scalar_of(values.dtype), values.shape, is_constant=True)


class Program:
    def __init__(self, provided: Mapping[Any, str]) -> None:
        self._provided = provided
        self._functions: dict[Any, Function] = {}
        self._names: dict[Hashable, str] = {}
        self.begin_round()

    def begin_round(self) -> None:
        self._constants: dict[str, str] = {}
        self._definitions: dict[Function, str] = {}  # callees before their callers
        self._begun: set[Function] = set()

    @property
    def knowledge(self) -> list[Any]:
        return [each.knowledge for each in self._functions.values()]

    @property
    def text(self) -> str:
        constants = "\n".join(sorted(self._constants.values()))
        return "\n\n".join([render("portable.c", {}).rstrip(), constants, *self._definitions.values()])

    def _name(self, thing: Hashable, *choices: str) -> str:
        if thing not in self._names:
            self._names[thing] = next(each for each in choices if each not in self._names.values())
        return self._names[thing]

    def constant(self, name: str, value: Any, module: str) -> Value:
        """A module's number or array, under its own name unless another value has that."""
        if not isinstance(value, int | float | np.ndarray):
            raise Untranslatable(f"{name}, a {type(value).__name__}, is not portable")
        if not isinstance(value, np.ndarray) and not np.isfinite(value):
            return literal(value)
        name = name.lstrip("_").replace(".", "_").upper()
        identity = id(value) if isinstance(value, np.ndarray) else repr(value)
        name = self._name((name, identity), name, f"{module.upper()}_{name}")
        if isinstance(value, np.ndarray):
            self._constants[name] = table(name, value)
            return Value(name, kind_of(value))
        number = literal(value)
        self._constants[name] = f"#define {name} {number.bound(Binding.ATOM)}"
        return replace(number, text=name, binding=Binding.ATOM)

    def call(self, kernel: Any, arguments: list[Value]) -> Value:
        if kernel in self._provided:
            return replace(operators.call(self._provided[kernel], NOTHING, *arguments), writes=True)
        function = self._function(kernel)
        if len(arguments) != len(function.parameters):
            raise Untranslatable(f"{kernel.__name__} must be given each of its parameters")
        for name, argument in zip(function.parameters, arguments, strict=True):
            function.widen(name, argument.kind)
        if function not in self._definitions:
            if function in self._begun:
                raise Untranslatable(f"{kernel.__name__} is recursive, so its stack has no bound")
            self._begun.add(function)
            self._definitions[function] = Body(function, self).translate()
        passed = []
        for name, argument in zip(function.parameters, arguments, strict=True):
            passed.append(converted(argument, function.variables[name]))
            passed += [operators.length(argument)] if name in function.measured else []
        result = operators.call(function.name, function.result, *passed)
        has_pointers = any(each.kind not in NUMBERS for each in arguments)
        return replace(result, reads=result.reads or has_pointers, writes=result.writes or function.writes)

    def _function(self, kernel: Any) -> Function:
        if not is_portable(kernel):
            raise Untranslatable(f"{getattr(kernel, '__name__', kernel)} is not a portable kernel")
        if kernel not in self._functions:
            module, name = kernel.__module__.rpartition(".")[2], kernel.__name__
            name = self._name(kernel, f"{module}_{name.lstrip('_')}", f"{module}_{name}", f"{module}_{name}_")
            self._functions[kernel] = Function(kernel, name)
        return self._functions[kernel]
