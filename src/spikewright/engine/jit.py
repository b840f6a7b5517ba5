"""How kernels are compiled and cached."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numba import config, njit
from numba.core import event

from spikewright.engine.kernel_cache import KernelCache
from spikewright.runtime.progress import note

Pointer = Any
Lanes = Any
"""Names for annotations: Numba infers the types of `vectors` itself."""

_PART = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inlined(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A part of a kernel. Inlining lets constant arguments remove the branches that they decide."""
    return njit(forceinline=True, **_PART, **options)(function)


def called(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A large part that several places use, left to LLVM so that compiling stays quick."""
    return njit(**_PART, **options)(function)


def entry(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A kernel that Python calls: free to run on several threads, and cached wherever Numba finds it can write."""
    kernel = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if not config.DISABLE_JIT:
        with suppress(RuntimeError):  # Both the package's folder and the user's are read-only.
            kernel._cache = KernelCache(kernel)
    return kernel


_announced: set[str] = set()


class _Announcer(event.Listener):
    def __init__(self, what: str) -> None:
        self._message = f"Compiling {what} for this processor; later runs reuse it."

    def on_start(self, _event: Any) -> None:
        if self._message not in _announced:  # Several threads may be waiting for the one compilation.
            _announced.add(self._message)
            note(self._message)

    def on_end(self, _event: Any) -> None:
        pass


@contextmanager
def announcing_compilation(what: str) -> Iterator[None]:
    """Say so if a kernel called inside is not in the cache."""
    with event.install_listener("numba:compile", _Announcer(what)):
        yield
