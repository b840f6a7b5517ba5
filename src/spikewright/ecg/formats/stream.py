"""Samples that arrive one a line, as from a sensor's serial port."""

import re
from collections.abc import Iterator
from math import isfinite, nan
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, warn

_LONGEST_LINE = 1 << 16
_MOST_LINES_TO_START = 100  # that hold digits, before one must be a single number


def stream_samples(source: Any) -> Iterator[np.ndarray]:
    """Each chunk is handed on as soon as it arrives.

    Words and empty lines before the first sample are passed over. Any other line that is not one number is a
    missing sample.
    """
    number, has_started, has_warned, misfits = 0, False, False, list[str]()
    for lines in _arriving_lines(source):
        samples = []
        for line in lines:
            number += 1
            text = line.decode("utf-8-sig", "replace").strip(' \t\r"')
            try:
                value = float(text or "nan")
            except ValueError:
                fault = f"line {number} of standard input holds {text[:40]!r}, not one number"
                if not has_started and (len(line) > _LONGEST_LINE or re.search(r"\d", text)):
                    misfits.append(fault)
                    if len(misfits) == _MOST_LINES_TO_START or len(line) > _LONGEST_LINE:
                        raise SpikewrightError(f"{misfits[0]}: it must hold one sample a line") from None
                if not has_started and any(map(str.isalpha, text)):
                    if number == 1:
                        warn(f"line 1 of standard input is taken as a title: {text[:40]!r}")
                    continue
                if not has_warned:
                    warn(f"{fault}; it and any more like it are missing samples")
                samples.append(nan)
                has_warned = True
            else:
                has_started |= bool(text)
                samples += [value if isfinite(value) else nan] * has_started
        yield np.array(samples)
    if misfits and not has_started:
        raise SpikewrightError(f"{misfits[0]}: it must hold one sample a line")


def _arriving_lines(source: Any) -> Iterator[list[bytes]]:
    """Bytes without a line end are cut into lines once they pass the longest, so that they cannot pile up."""
    rest = b""
    while data := source.read1(_LONGEST_LINE):
        *lines, rest = (rest + data).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        yield lines
    if rest:
        yield [rest]
