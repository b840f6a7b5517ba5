"""Python's values as C text."""

import re
from typing import Any

import numpy as np

_NUMBERS_A_LINE = 16


def string(text: str) -> str:
    """A literal in which only letters, digits and spaces stand for themselves."""
    characters = (
        chr(byte) if re.match(rb"[\w ]", bytes([byte])) else f"\\{byte:03o}" for byte in text.encode(errors="replace")
    )
    return f'"{"".join(characters)}"'


def comment(text: str) -> str:
    return re.sub(r"[^\w .,:#-]", "_", text, flags=re.ASCII)


def numbers(values: Any) -> str:
    texts = list(map(repr, np.ravel(values).tolist()))
    lines = (", ".join(texts[start : start + _NUMBERS_A_LINE]) for start in range(0, len(texts), _NUMBERS_A_LINE))
    return "{\n    " + ",\n    ".join(lines) + "\n}"
