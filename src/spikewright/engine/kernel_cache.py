"""Numba's cache on disk, keyed by everything that a kernel compiles in.

Numba itself looks only at the file that defines a kernel, and so misses edits to the functions and constants that the
kernel takes from other files. Here a kernel is compiled again when one of those changes, and for no other edit.
"""

import hashlib
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import EnumType
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher

_STARTED = time.time()


class KernelCache(FunctionCache):
    """Its files are named by the kernel's digest, so code that was compiled from other source is never opened."""

    def __init__(self, kernel: Dispatcher) -> None:
        super().__init__(kernel.py_func)
        self._kernel = kernel
        self._name_of_any_version = f"{kernel.__module__}.{kernel.py_func.__name__}.{sys.implementation.cache_tag}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Not before the first call: a kernel may use names that its module defines further down.
        self._name_of_this_version = f"{self._name_of_any_version}.{kernel_digest(self._kernel)}"
        self._cache_file = IndexDataCacheFile(self.cache_path, self._name_of_this_version, source_stamp=None)
        return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # On a full disk the kernel still runs.
            super().save_overload(signature, compiled)
            if self._kernel.py_func.__closure__ is None:  # The kernels that one factory makes share their name.
                for path in Path(self.cache_path).glob(f"{self._name_of_any_version}.*"):
                    if not path.name.startswith(self._name_of_this_version):
                        path.unlink()


def kernel_digest(kernel: Dispatcher) -> str:
    """A hash of the bytecode, constants and compile options of a kernel and of all that it calls."""
    contents = _Contents({"spikewright", kernel.__module__.partition(".")[0]})
    return hashlib.sha256("\0".join(contents.of(kernel)).encode()).hexdigest()[:16]


class _Contents:
    """Describes values in words that are the same in every process. What other packages define is only named."""

    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._functions_seen: dict[Any, int] = {}
        self._modules_seen: set[str] = set()

    def _is_ours(self, module: str | None) -> bool:
        return (module or "").partition(".")[0] in self._packages

    def of(self, value: Any) -> Iterator[str]:
        if value is None or isinstance(value, int | float | str | bytes):
            yield repr(value)
        elif isinstance(value, tuple | list | dict | set | frozenset):
            yield f"{type(value).__name__} of {len(value)} {getattr(value, '_fields', '')}"
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            for item in value.items() if isinstance(value, dict) else items:
                yield from self.of(item)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype!r} {value.shape} {value.strides} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, Dispatcher | FunctionType) or hasattr(value, "__wrapped__"):
            yield from self._of_callable(value)
        elif isinstance(value, CodeType):
            yield from self._of_code(value)
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, EnumType):
            yield from self.of(dict(value.__members__))
        elif isinstance(value, type) and hasattr(value, "_field_defaults"):  # a named tuple
            yield from self.of((value.__module__, value.__name__, value._fields, value._field_defaults))  # type: ignore[attr-defined]
        else:
            yield re.sub(r" at 0x\w+", "", repr(value))

    def _of_callable(self, value: Any) -> Iterator[str]:
        if value in self._functions_seen:
            yield f"function {self._functions_seen[value]}"
            return
        self._functions_seen[value] = len(self._functions_seen)
        if isinstance(value, Dispatcher):
            yield from self.of((value.targetoptions, value.locals))
            yield from self._of_function(value.py_func)
            return
        function = getattr(value, "__wrapped__", value)
        yield f"{value.__module__}.{value.__name__}"
        if isinstance(function, FunctionType) and self._is_ours(function.__module__):
            yield from self._of_function(function)
            # An intrinsic's module also gives Numba types and operators, which no kernel mentions by name.
            if function.__module__ not in self._modules_seen:
                self._modules_seen.add(function.__module__)
                yield _file_digest(Path(function.__globals__["__file__"]))

    def _of_function(self, function: Any) -> Iterator[str]:
        yield from self._of_code(function.__code__, function.__doc__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from self.of((function.__defaults__, function.__kwdefaults__, cells))
        names = list(dict.fromkeys(_names_in(function.__code__)))
        namespaces = [function.__globals__]
        for namespace in namespaces:  # It grows by each module that is used as in `plan.WINDOW`.
            for name in (each for each in names if each in namespace):
                yield name
                yield from self.of(value := namespace[name])
                is_our_module = isinstance(value, ModuleType) and self._is_ours(value.__name__)
                if is_our_module and all(vars(value) is not each for each in namespaces):
                    namespaces.append(vars(value))

    def _of_code(self, code: CodeType, docstring: str | None = None) -> Iterator[str]:
        """Without line numbers or the docstring, which change no behaviour."""
        yield f"{code.co_code.hex()} {code.co_exceptiontable.hex()} {code.co_names} {code.co_varnames}"
        yield f"{code.co_argcount} {code.co_kwonlyargcount}"
        for constant in code.co_consts:
            yield from self.of(None if constant is docstring else constant)


def _file_digest(path: Path) -> str:
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    # After an edit, this process may still hold the old code: what it compiles must serve no other.
    return f"{digest} {_STARTED}" if _STARTED < path.stat().st_mtime <= time.time() else digest


def _names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that code mentions, in its inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
