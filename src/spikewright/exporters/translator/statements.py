"""One function's statements, and the C function around them."""

import ast
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from spikewright.exporters.translator import operators
from spikewright.exporters.translator.expressions import Expressions, Linker
from spikewright.exporters.translator.function import Function, variable
from spikewright.exporters.translator.values import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    LANES,
    NOTHING,
    NUMBERS,
    Array,
    Binding,
    Kind,
    Results,
    Scalar,
    Untranslatable,
    Value,
    combined,
    converted,
    declaration,
    joined,
    literal,
    widest,
)

_INDENT, _LINE_WIDTH = "    ", 120


class Located(Untranslatable):
    """One whose message says where."""


def _wrapped(text: str, depth: int, continuation: str = 2 * _INDENT) -> str:
    indent = _INDENT * depth
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(text, _LINE_WIDTH, initial_indent=indent, subsequent_indent=indent + continuation, **options)  # type: ignore[arg-type]


def _comment(text: str, depth: int) -> str:
    return _wrapped(f"/* {' '.join(text.replace('*/', '* /').split())} */", depth, " * ")


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}


def _may_change(target: ast.expr, node: ast.expr, value: Value) -> bool:
    """Whether storing to `target` could change this expression, or be undone by it."""
    if isinstance(target, ast.Name):
        return target.id in _names(node, ast.Load)
    parts = list(ast.walk(node))
    if isinstance(target, ast.Attribute) and not any(isinstance(each, ast.Call) for each in parts):
        return any(isinstance(each, ast.Attribute) and each.attr == target.attr for each in parts)
    return value.reads or value.writes


class Body:
    """Translates a function with the types known so far, and widens them. Its text is right once none changes."""

    def __init__(self, function: Function, program: Linker) -> None:
        self._function, self._expressions = function, Expressions(function, program)
        self._comments, self._taken = dict(function.comments), set(function.names)
        self._lines: list[str] = []
        self._tuples: dict[str, Array] = {}  # local arrays
        self._depth = 1

    def translate(self) -> str:
        function, docstring = self._function, ast.get_docstring(self._function.definition)
        self._statements(function.definition.body[bool(docstring) :])
        body = "\n".join(self._lines)
        function.measured |= {each for each in function.parameters if re.search(rf"\b{each}_length\b", body)}
        parameters = []
        for name in function.parameters:
            parameters.append(declaration(function.variables[name], variable(name)))
            parameters += [f"int32_t {name}_length"] * (name in function.measured)
        head = [_comment(docstring, 0)] if docstring else []
        if isinstance(function.result, Results):
            fields = (f"{declaration(kind, f'item{index}')};" for index, kind in enumerate(function.result.kinds))
            head.insert(0, f"typedef struct {{ {' '.join(fields)} }} {function.result.name};\n")
        storage = "static" if function.is_inlined else "SEPARATE"
        signature = f"{storage} {declaration(function.result, function.name)}({', '.join(parameters) or 'void'})"
        return "\n".join([*head, _wrapped(signature, 0), "{", *self._declarations(body), body, "}"])

    def _declarations(self, body: str) -> list[str]:
        function, lines = self._function, []
        own = {name: kind for name, kind in function.variables.items() if name not in function.parameters}
        for scalar in Scalar:
            start = {BOOL: " = false", FLOAT: " = 0.0f", LANES: ""}.get(scalar, " = 0")
            if names := [variable(name) + start for name, kind in own.items() if kind == scalar]:
                lines.append(f"{scalar.value} {', '.join(names)};")
        for name, kind in own.items():
            if name in self._tuples:
                lines.append(
                    f"{declaration(self._tuples[name].element, variable(name))}[{self._tuples[name].shape[0]}];"
                )
            elif not isinstance(kind, Scalar):
                lines.append(f"{declaration(kind, variable(name))} = 0;")
        for name, kind in function.variables.items():
            # An array may be there only for a length that C has as a constant.
            is_read = re.search(rf"\b{variable(name)}\b", body) if isinstance(kind, Array) else True
            if name not in self._expressions.used or not is_read:
                lines.append(f"(void){variable(name)};")
        return [_wrapped(each, 1) for each in lines]

    def _write(self, text: str) -> None:
        self._lines.append(_wrapped(text, self._depth))

    @contextmanager
    def _block(self, opening: str = "") -> Iterator[None]:
        self._write(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self._write("}")

    def _fresh(self, stem: str) -> str:
        name = next(each for number in count() if (each := f"{stem}{number or ''}") not in self._taken)
        self._taken.add(name)
        return name

    def _kept(self, value: Value, stem: str) -> Value:
        """The value as it is now."""
        name = self._fresh(stem)
        self._write(f"{declaration(value.kind, name)} = {value.text};")
        return Value(name, value.kind)

    def _statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            last_line = node.lineno if hasattr(node, "body") else node.end_lineno or 0
            if remarks := [self._comments.pop(line) for line in sorted(self._comments) if line <= last_line]:
                self._lines += [_comment(text, self._depth) for text in [" ".join(remarks)] if "type: " not in text]
            try:
                self._statement(node)
            except Located:
                raise
            except Untranslatable as error:
                code = self._function.source.__code__
                line = code.co_firstlineno + node.lineno - 1
                raise Located(f"{self._function.module}.py, line {line}, in {code.co_name}: {error}") from None

    def _statement(self, node: ast.stmt) -> None:
        expressions = self._expressions
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)]):
                self._unpack(targets, node.value)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Tuple() as items):
                self._fill(name, items)
            case ast.Assign():
                value = expressions.value(node.value)
                if len(node.targets) > 1 and (value.reads or value.writes or value.binding < Binding.UNARY):
                    value = self._kept(value, "shared")
                for target in node.targets:
                    self._store(target, value)
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                self._branch(node)
            case ast.While(orelse=[]):
                with self._block(f"while ({expressions.condition(node.test).text})"):
                    self._statements(node.body)
            case ast.For(orelse=[]):
                self._loop(node)
            case ast.Return():
                self._write(f"return {self._returned(node.value).text};" if node.value else "return;")
            case ast.Break() | ast.Continue():
                self._write(f"{ast.unparse(node)};")
            case ast.Expr(value=ast.Call()):
                self._write(f"{expressions.value(node.value).text};")
            case _:
                raise Untranslatable(f"the {type(node).__name__} statement is not portable")

    def _target(self, node: ast.expr, value: Value) -> Value:
        if isinstance(node, ast.Name):
            if node.id in self._expressions.loop_variables or node.id in self._tuples:
                raise Untranslatable(f"{node.id} is a loop's variable or a tuple, and cannot be set")
            if isinstance(value.kind, Array) and node.id in self._function.parameters:
                raise Untranslatable(f"the parameter {node.id} cannot be set to another array")
            kind = INT32 if value.kind in NUMBERS[1:3] else value.kind
            return Value(variable(node.id), self._function.widen(node.id, kind))
        if not isinstance(node, ast.Attribute | ast.Subscript):
            raise Untranslatable(f"{ast.unparse(node)} cannot be set")
        place, whole = self._expressions.place(node), self._expressions.value(node.value).kind
        if place.kind not in NUMBERS or (isinstance(whole, Array) and whole.is_constant):
            raise Untranslatable(f"{ast.unparse(node)} is not one number, or is constant")
        self._function.writes = True
        return place

    def _store(self, node: ast.expr, value: Value) -> None:
        target = self._target(node, value)
        text = f"{target.text} = {converted(value, target.kind).text};"
        self._write(combined(text, NOTHING, Binding.ATOM, target, value).text)

    def _update(self, node: ast.AugAssign) -> None:
        old, change = self._expressions.value(node.target), self._expressions.value(node.value)
        new = operators.arithmetic(node.op, old, change)
        symbol = operators.ARITHMETIC[type(node.op)][0]
        if symbol in ("+", "-", "*", "/") and self._target(node.target, new).kind == new.kind in (INT32, INT64, FLOAT):
            self._write(f"{old.text} {symbol}= {converted(change, new.kind).text};")
        else:
            self._store(node.target, new)

    def _unpack(self, targets: list[ast.expr], node: ast.expr) -> None:
        if isinstance(node, ast.Tuple):
            values = list(map(self._expressions.value, node.elts))
            later = list(zip(node.elts, values, strict=True))
            if any(_may_change(target, *each) for index, target in enumerate(targets) for each in later[index + 1 :]):
                stems = ("new_" + re.findall(r"\w+", ast.unparse(each).partition("[")[0])[-1] for each in targets)
                values = list(map(self._kept, values, stems))
        else:
            results = self._kept(self._expressions.value(node), "results")
            if not isinstance(results.kind, Results):
                raise Untranslatable("only a tuple can be unpacked")
            values = [Value(f"{results.text}.item{index}", kind) for index, kind in enumerate(results.kind.kinds)]
        for target, value in zip(targets, values, strict=True):
            self._store(target, value)

    def _fill(self, name: str, items: ast.Tuple) -> None:
        values = list(map(self._expressions.value, items.elts))
        if name in self._tuples or len({each.kind == FLOAT for each in values}) > 1:
            raise Untranslatable(f"the tuple {name} must be set once, and hold only floats or only integers")
        self._tuples[name] = kind = Array(widest(*(each.kind for each in values)), (len(values),), is_constant=True)
        self._function.variables[name] = kind
        for index, value in enumerate(values):
            self._write(f"{variable(name)}[{index}] = {value.text};")

    def _branch(self, node: ast.If, opening: str = "") -> None:
        with self._block(f"{opening}if ({self._expressions.condition(node.test).text})"):
            self._statements(node.body)
        if node.orelse:
            self._lines.pop()
            if len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If):
                self._branch(node.orelse[0], "} else ")
            else:
                with self._block("} else"):
                    self._statements(node.orelse)

    def _loop(self, node: ast.For) -> None:
        match node.target, node.iter:
            case ast.Name(id=index), ast.Call(func=ast.Name(id="range"), args=bounds):
                with self._counting(index, *self._range(bounds, node)):
                    self._statements(node.body)
            case ast.Tuple(elts=[ast.Name(id=index), ast.Name(id=item)]), ast.Call(ast.Name("enumerate"), [items]):
                self._each(index, item, items, node.body)
            case ast.Name(id=item), items:
                self._each(self._fresh(f"{item}_index"), item, items, node.body)
            case _:
                raise Untranslatable(f"a loop over {ast.unparse(node.iter)} is not portable")

    def _range(self, nodes: list[ast.expr], loop: ast.For) -> tuple[Value, Value, Value]:
        bounds = list(map(self._expressions.value, nodes))
        first, end, step = (literal(0), *bounds, literal(1)) if len(bounds) == 1 else (*bounds, literal(1))[:3]
        if (step.whole or 0) < 1 or first.writes or end.writes:
            raise Untranslatable("a range needs a constant step above 0, and bounds that change nothing")
        # Python works out the end once, and C at every turn.
        if end.reads or _names(nodes[len(nodes) > 1], ast.Load) & _names(loop, ast.Store):
            end = self._kept(end, "loop_end")
        return first, end, step

    @contextmanager
    def _counting(self, name: str, first: Value, end: Value, step: Value) -> Iterator[None]:
        kind, index = widest(joined(joined(INT32, first.kind), end.kind)), variable(name)
        advance = f"{index}++" if step.whole == 1 else f"{index} += {step.text}"
        opening = f"for ({kind.value} {index} = {first.text}; {index} < {end.bound(Binding.SUM)}; {advance})"
        with self._block(opening), self._loop_variable(name, kind):
            yield

    @contextmanager
    def _loop_variable(self, name: str, kind: Kind) -> Iterator[None]:
        if name in self._function.variables or name in self._expressions.loop_variables:
            raise Untranslatable(f"{name} is a loop's variable, and is also set elsewhere")
        self._expressions.loop_variables[name] = kind
        yield
        del self._expressions.loop_variables[name]

    def _each(self, index: str, item: str, items: ast.expr, body: list[ast.stmt]) -> None:
        if isinstance(items, ast.Tuple):
            self._fill(name := self._fresh(f"{item}_list"), items)
            self._expressions.used.add(name)
            array = Value(name, self._tuples[name])
        else:
            array = self._expressions.value(items)
        length = operators.length(array)
        assert isinstance(array.kind, Array)
        if array.reads or len(array.kind.shape) > 1 or array.kind.element not in NUMBERS:
            raise Untranslatable(f"a loop over {ast.unparse(items)} is not portable")
        with self._counting(index, literal(0), length, literal(1)), self._loop_variable(item, array.kind.element):
            element = f"{array.bound(Binding.ATOM)}[{variable(index)}]"
            self._write(f"const {declaration(array.kind.element, variable(item))} = {element};")
            self._statements(body)

    def _returned(self, node: ast.expr) -> Value:
        function = self._function
        if isinstance(node, ast.Tuple):
            values, name = list(map(self._expressions.value, node.elts)), f"{function.name}_results"
            kinds = [each.kind for each in values]
            if isinstance(function.result, Results):
                kinds = list(map(joined, kinds, function.result.kinds))
            function.result = Results(name, tuple(kinds))
            text = f"({name}){{{', '.join(each.text for each in values)}}}"
            return combined(text, function.result, Binding.ATOM, *values)
        value = self._expressions.value(node)
        function.result = value.kind if function.result == NOTHING else joined(function.result, value.kind)
        return replace(value, kind=function.result)
