"""The sampling rate that a recording's times give."""

import re

RATE_TOLERANCE = 0.01
TIME_NAME = re.compile(r"time|elapsed|^(t|tm|sec\w*|ms)\b", re.IGNORECASE)
_SLOWEST, _FASTEST = 90, 8800


def rate_of_step(step: float, seconds: float | None) -> float | None:
    """`seconds` is the step's unit, if known. Units are a thousand apart and ECG rates less, so at most one fits."""
    seconds = seconds or next((each for each in (1, 1e-3, 1e-6, 1e-9) if _SLOWEST < 1 / (step * each) < _FASTEST), None)
    return seconds and 1 / (step * seconds)
