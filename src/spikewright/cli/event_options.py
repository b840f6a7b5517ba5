"""Reading the options that say what an event model looks at."""

import re
from typing import Any

from spikewright.errors import SpikewrightError


def sensor_of(text: str | None) -> tuple[int, int] | None:
    return _numbers(text, 2, "640x480")


def region_of(text: str | None) -> tuple[int, int, int, int] | None:
    return _numbers(text, 4, "LEFT,TOP,WIDTH,HEIGHT")


def _numbers(text: str | None, count: int, form: str) -> Any:
    if text is None:
        return None
    if not re.fullmatch(r"\s*[x,]\s*".join([r"\d{1,9}"] * count), text.lower()):
        raise SpikewrightError(f"{text!r} is not of the form {form}")
    return tuple(map(int, re.findall(r"\d+", text)))


def microseconds_of(milliseconds: float | None, option: str) -> int | None:
    if milliseconds is not None and not 0.001 <= milliseconds <= 1e9:
        raise SpikewrightError(f"{option} must be from 0.001 to a billion milliseconds, not {milliseconds}")
    return None if milliseconds is None else round(milliseconds * 1000)
