"""ECGs as CSV or text: plain tables, and the exports of Apple Watch and Polar."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from spikewright.ecg.beats import BEAT_SAMPLES
from spikewright.ecg.recordings import Recording, choose_lead
from spikewright.ecg.records import MILLIVOLTS
from spikewright.errors import SpikewrightError, naming
from spikewright.files.tables import Table, seconds_in

_TIME_NAME = re.compile(r"time|elapsed|^(t|sec\w*|ms|sample\w*|index|idx|n|#|unnamed: 0)\b|^#$", re.IGNORECASE)
_COUNT_NAME = re.compile(r"^(sample\w*|index|idx|n|unnamed)\b|^#$", re.IGNORECASE)
_RATE = re.compile(
    r"(?:rate|freq|fréq|frec|\bfs\b)\D*(\d+(?:[.,]\d+)?)|(\d+(?:[.,]\d+)?)\s*(?:hertz|hz)\b", re.IGNORECASE
)
_NO_RATE = re.compile(r"heart|pulse|filter|pass|notch|mains|bpm", re.IGNORECASE)
_VOLTS = re.compile(r"(?<![^\W_])[mµμun]?V(?![^\W_])|(?<![^\W_])[mu]v(?![^\W_])")
_LONGEST_GAP = 30 * 86_400  # seconds
_NANS_A_CHUNK = 1 << 20


def open_text(path: Path, fs: float | None, lead: str | None) -> Recording:
    table = Table(path)
    if is_apples := any("hertz" in line.lower() for line in table.titles):  # Apple's: one column, whatever its commas
        table = Table(path, is_one_column=True)
    if len(table.columns) >= BEAT_SAMPLES:
        raise SpikewrightError(
            f"{path} has {len(table.columns)} columns: beats that are cut out already go to `ecg evaluate`"
        )
    head, _, is_blank = next(table.chunks(table.columns))
    by_column = dict(zip(table.columns, head[~is_blank].T, strict=True))
    clocks = [
        column for column in table.columns if len(table.columns) > 1 and _is_time(table, column, by_column[column])
    ]
    signals = [column for column in table.columns if column not in clocks]
    names = [
        _VOLTS.sub("", table.names[column]).strip(" _()[]") if len(signals) > 1 else table.names[column]
        for column in signals
    ]
    with naming(path):
        hearts = [index for index, name in enumerate(names) if re.search("ecg|ekg", name, re.IGNORECASE)]
        index = choose_lead(names, lead, hearts or None)
    unit = _VOLTS.search(table.names[signals[index]]) or _VOLTS.search("\n".join(table.titles))
    gain = MILLIVOLTS[unit[0].lower()] if unit else 1

    # A device's own counter is steadier than the phone's clock beside it, so numbers are preferred.
    timed = [(column, *_timing(table, column, by_column[column])) for column in sorted(clocks, key=table.is_clock)]
    clock, step, rate = next((each for each in timed if each[2]), timed[0] if timed else (None, 0.0, None))
    rate = _stated_rate(table.titles) or rate
    if clock is None:
        chunks = _in_row_order(table, signals[index])
    else:
        chunks = _by_time(table, clock, signals[index], step, by_column[clock], rate or fs or 1)
    titled = re.search(r"(?im)^lead[,;](?:lead )?(\w+)\s*$", "\n".join(table.titles))
    name = titled[1] if titled else "" if is_apples else names[index]
    return Recording(path.stem, rate, name or str(index), (gain * chunk for chunk in chunks))


def _stated_rate(titles: list[str]) -> float | None:
    found = (match for line in titles if not _NO_RATE.search(line) and (match := _RATE.search(line)))
    return next((float((match[1] or match[2]).replace(",", ".")) for match in found), None)


def _is_time(table: Table, column: int, values: np.ndarray) -> bool:
    """By its name or, whatever that is, by only ever rising."""
    steps = np.diff(values[~np.isnan(values)])
    rises = len(steps) > 8 and (steps >= 0).all() and (steps > 0).mean() > 0.05
    return (
        table.is_clock(column)
        or rises
        or bool(_TIME_NAME.search(table.names[column]) and steps.sum() > 0 and (steps >= 0).mean() > 0.9)
    )


def _ordinary_steps(times: np.ndarray) -> np.ndarray:
    """Those that are no gap. Rounded times make uneven steps, so the bound comes from the larger ones."""
    steps = np.diff(times[~np.isnan(times)])
    return steps[(steps >= 0) & (steps <= 1.5 * np.quantile(steps, 0.97))] if len(steps) else steps


def _timing(table: Table, column: int, times: np.ndarray) -> tuple[float, float | None]:
    """The column's step from sample to sample, and the rate if it is a time rather than a count."""
    steps, name = _ordinary_steps(times), table.names[column]
    step = float(steps.mean()) if steps.any() else 1.0
    unit = 1.0 if table.is_clock(column) else seconds_in(name)
    if unit is None and step != 1 and not _COUNT_NAME.search(name):
        # Units are a thousand apart and ECG rates span ten, so at most one unit fits.
        unit = next((each for each in (1, 1e-3, 1e-6, 1e-9) if 90 < 1 / (step * each) < 1100), None)
    return step, 1 / (step * unit) if unit and steps.any() else None


def _by_time(table: Table, clock: int, signal: int, step: float, head: np.ndarray, fs: float) -> Iterator[np.ndarray]:
    """Rows that the clock skips are gaps."""
    longest, before = max(1.6 * step, 1.2 * _ordinary_steps(head).max(initial=0)), None
    for values, lines, is_blank in table.chunks([clock, signal]):
        (times, samples), lines = values[~is_blank].T, lines[~is_blank]
        steps = np.diff(times, prepend=times[:1] if before is None else before)
        if (faults := (steps < -longest) | (steps > _LONGEST_GAP * fs * step)).any():
            raise SpikewrightError(
                f"{table.path}, line {lines[faults.argmax()]}: the time goes back, or jumps over 30 days"
            )
        breaks = np.flatnonzero(steps > longest)
        for missing, part in zip(chain([0], np.rint(steps[breaks] / step) - 1), np.split(samples, breaks), strict=True):
            for start in range(0, int(missing), _NANS_A_CHUNK):
                yield np.full(min(int(missing) - start, _NANS_A_CHUNK), np.nan)
            yield part
        before = times[-1:] if len(times) else before


def _in_row_order(table: Table, signal: int) -> Iterator[np.ndarray]:
    """With no clock, a blank line between samples could be either a missing one or nothing at all."""
    last_line, spacing = None, None
    for values, lines, is_blank in table.chunks([signal]):
        lines = lines[~is_blank]
        steps = np.diff(lines, prepend=lines[:0] if last_line is None else last_line)
        spacing = spacing or (steps[0] if len(steps) else None)  # Some programs leave every second line blank.
        if (steps != spacing).any():
            line = lines[len(lines) - len(steps) + (steps != spacing).argmax()] - 1
            raise SpikewrightError(
                f"{table.path}, line {line} is blank: write nan there if a sample is missing, or delete it"
            )
        last_line = lines[-1:] if len(lines) else last_line
        yield values[~is_blank, 0]
