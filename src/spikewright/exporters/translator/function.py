"""A kernel's source, and what translating has found out about it so far."""

import ast
import builtins
import inspect
import io
import textwrap
import tokenize
from types import ModuleType
from typing import Any

from spikewright.exporters.translator.values import NOTHING, Kind, Untranslatable, joined

_C_WORDS = """auto bool case char const default do double enum extern false float goto inline int lanes long register
restrict short signed sizeof static struct switch true typedef union unsigned void volatile"""


def variable(name: str) -> str:
    """A Python name as one that C allows."""
    return f"{name}_" if name in _C_WORDS.split() else name


class Function:
    def __init__(self, kernel: Any, name: str) -> None:
        self.source, self.name, self.is_inlined = kernel.py_func, name, kernel.targetoptions.get("forceinline", False)
        text = textwrap.dedent(inspect.getsource(self.source))
        definition = ast.parse(text).body[0]
        assert isinstance(definition, ast.FunctionDef)
        self.definition = definition
        self.parameters = [each.arg for each in definition.args.args]
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        self.comments = {each.start[0]: each.string[1:].strip() for each in tokens if each.type == tokenize.COMMENT}
        self.names = {each.id for each in ast.walk(definition) if isinstance(each, ast.Name)} | set(self.parameters)
        # These only ever widen, from one round of translation to the next.
        self.variables: dict[str, Kind] = {}
        self.result: Kind = NOTHING
        self.measured: set[str] = set()  # array parameters that are followed by their length
        self.writes = False  # to memory

    @property
    def module(self) -> str:
        return self.source.__module__.rpartition(".")[2]

    @property
    def knowledge(self) -> tuple[Any, ...]:
        return dict(self.variables), self.result, set(self.measured), self.writes

    def widen(self, name: str, kind: Kind) -> Kind:
        try:
            self.variables[name] = joined(self.variables.get(name, kind), kind)
        except Untranslatable as error:
            raise Untranslatable(f"{error}: {name}, in {self.source.__name__}") from None
        return self.variables[name]

    def is_global(self, node: ast.expr) -> bool:
        """Whether this is a name of its module, or of a module that that imports."""
        if isinstance(node, ast.Attribute):
            return self.is_global(node.value) and isinstance(self.look_up(node.value), ModuleType)
        return isinstance(node, ast.Name) and node.id not in self.source.__code__.co_varnames

    def look_up(self, node: ast.expr) -> Any:
        if not self.is_global(node):
            raise Untranslatable(f"{ast.unparse(node)} is not a name of the module")
        if isinstance(node, ast.Attribute):
            return getattr(self.look_up(node.value), node.attr)
        name = ast.unparse(node)
        return self.source.__globals__[name] if name in self.source.__globals__ else getattr(builtins, name)
