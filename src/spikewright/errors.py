"""What Spikewright raises and warns with when the cause lies in its input."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any


class SpikewrightError(ValueError):
    """Bad input. The message names the cause and is fit to show without a traceback."""


class SpikewrightWarning(UserWarning):
    """The work was done, but the result deserves a second look."""


def describe(error: Exception) -> str:
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


def warn(message: str) -> None:
    warnings.warn(message, SpikewrightWarning, stacklevel=3)


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise SpikewrightError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_count(name: str, value: object, most: int, least: int = 1) -> int:
    """`value` as an int, if it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value.__index__() <= most:
        raise SpikewrightError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value.__index__())


def require_seed(value: object) -> int:
    return require_count("seed", value, 2**63 - 1, least=0)


def require_epochs(value: object) -> int:
    return require_count("the number of epochs", value, 10_000)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A module of one of the package's optional dependencies."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SpikewrightError(
            f"{purpose} needs {module.partition('.')[0]} ({error}). {install_advice(extra)}"
        ) from None


def install_advice(extra: str) -> str:
    # pip finds Spikewright installed, from wherever it came, and adds only what the extra needs.
    return f"Install it with: pip install 'spikewright[{extra}]'"


@contextmanager
def needing_pytorch(purpose: str) -> Iterator[None]:
    """Around the import of a module that imports PyTorch, which is an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] != "torch":
            raise
        raise SpikewrightError(f"{purpose} needs PyTorch. {install_advice('torch')}") from None


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Put the file's name before any error that does not start with it."""
    try:
        yield
    except SpikewrightError as error:
        raise SpikewrightError(error if str(error).startswith(str(path)) else f"{path}: {error}") from None
