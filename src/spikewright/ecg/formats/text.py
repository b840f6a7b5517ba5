"""ECGs in the columns of a table: plain ones, and the exports of Apple Watch, Polar, Shimmer and OpenSignals."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from spikewright.ecg.beats import BEAT_SAMPLES
from spikewright.ecg.formats import titles
from spikewright.ecg.formats.leads import Claim, Signal, claim_of
from spikewright.ecg.formats.timing import RATE_TOLERANCE, TIME_NAME, rate_of_step
from spikewright.errors import SpikewrightError
from spikewright.files.tables import Table, seconds_in

_COUNT_NAME = re.compile(r"^(sample\w*|index|idx|n|unnamed)\b|^#$", re.IGNORECASE)
_DAY = 86_400
_LONGEST_GAP = 30 * _DAY
_NANS_A_CHUNK = 1 << 20


def column_signals(path: Path, fs: float | None) -> list[Signal]:
    """Every column of numbers but the times and counts. `fs` only says how long a gap is where nothing else does."""
    table = Table(path)
    if (is_apples := titles.is_apples(table.titles)) and len(table.columns) == 2:  # Its decimal commas are not quoted.
        table = Table(path, is_one_column=True)
    if len(table.columns) >= BEAT_SAMPLES:
        raise SpikewrightError(
            f"{path} has {len(table.columns)} columns: beats that are cut out already go to `ecg evaluate`"
        )
    # A lead that starts with a long gap is known only by its name.
    named = (column for column, name in enumerate(table.names) if column in table.columns or (name and not is_apples))
    columns = [column for column in named if column not in table.text_columns]
    if not table.columns or not columns:
        raise SpikewrightError(f"{path} holds no rows of numbers")
    head, lines, is_blank = next(table.chunks(columns))
    by_column = dict(zip(columns, head[~is_blank].T, strict=True))
    if len(columns) == 1 and table.text_columns and _is_time(table, columns[0], by_column[columns[0]]):
        next(table.chunks(sorted(table.text_columns)))  # Only times are numbers: this names the first cell that is not.
    clocks = [column for column in columns if len(columns) > 1 and _is_time(table, column, by_column[column])]
    for column in clocks:
        _require_finite(table, column, by_column[column], lines[~is_blank])

    # A device's own counter is steadier than the phone's clock beside it, so numbers are preferred.
    timed = [(column, *_timing(table, column, by_column[column])) for column in sorted(clocks, key=table.is_clock)]
    clock, step, rate = next((each for each in timed if each[2]), timed[0] if timed else (None, 0.0, None))
    if (stated := titles.stated_rate(table.titles)) and rate and abs(stated / rate - 1) > RATE_TOLERANCE:
        raise SpikewrightError(f"{path} has a title that gives {stated:g} Hz, but its times give {rate:.4g} Hz")
    described = titles.opensignals_columns(table.titles)

    def signal(column: int) -> Signal:
        heading = table.names[column]
        name, sensor = described.get(column, (titles.signal_name(heading) * (not is_apples), ""))
        name = (len(columns) - len(clocks) == 1 and titles.stated_lead(table.titles)) or name
        if clock is None:
            read = partial(_in_row_order, table, column)
        else:
            read = partial(_by_time, table, clock, column, step, by_column[clock], rate or stated or fs or 1)
        unit = titles.unit_of(heading, table.titles)
        return Signal(name, stated or rate, read, lambda count: by_column[column][:count], unit, sensor=sensor)

    return [signal(column) for column in columns if column not in clocks]


def _is_time(table: Table, column: int, values: np.ndarray) -> bool:
    """By its name or, unless that is a signal's, by only ever rising."""
    steps, name = np.diff(values[np.isfinite(values)]), table.names[column]
    is_named = TIME_NAME.search(name) or _COUNT_NAME.search(name)
    rises = len(steps) > 8 and (steps >= 0).all() and (steps > 0).mean() > 0.05 and claim_of(name) == Claim.NOTHING
    return table.is_clock(column) or rises or bool(is_named and steps.sum() > 0 and (steps >= 0).mean() > 0.9)


def _require_finite(table: Table, column: int, times: np.ndarray, lines: np.ndarray) -> None:
    if (is_infinite := np.isinf(times)).any():
        row = is_infinite.argmax()
        raise SpikewrightError(f"{table.path}, line {lines[row]}: column {column + 1} holds '{times[row]}', not a time")


def _ordinary_steps(times: np.ndarray) -> np.ndarray:
    """Those that are no gap."""
    steps = np.diff(times[np.isfinite(times)])
    if not (steps > 0).any():
        return steps[:0]
    # Rounded times, and those that a phone gave to packets, make uneven steps, so the bound comes from the larger ones.
    usual, bound = np.quantile(steps[steps > 0], [0.5, 0.97]) * [1, 1.5]
    multiples, digit = steps[steps > 1.5 * usual] / usual, 10 ** np.floor(np.log10(1.01 * usual))
    is_rounded = abs(usual / digit - 1) < 0.01 and (len(multiples) > 0.1 * len(steps) or not steps.all())
    if not is_rounded and (np.abs(multiples - multiples.round()) < 0.05).sum() > 0.9 * len(multiples):
        bound = 1.5 * usual  # Whole samples were dropped.
    return steps[(steps >= 0) & (steps <= bound)]


def _timing(table: Table, column: int, times: np.ndarray) -> tuple[float, float | None]:
    """The column's step from sample to sample, and the rate if it is a time rather than a count."""
    steps, name = _ordinary_steps(times), table.names[column]
    if not steps.any():
        return 1.0, None
    step, unit = float(steps.mean()), 1.0 if table.is_clock(column) else seconds_in(name)
    # "sample interval" over "0.0028 sec" is a count. So may be any whole numbers that are not named as times.
    is_count = _COUNT_NAME.search(name) and not re.search("time", name, re.IGNORECASE)
    is_whole = (steps == steps.round()).all()
    if is_whole and (is_count or not (unit or TIME_NAME.search(name) or times[0] > 1e11)):
        return step, None
    return step, rate_of_step(step, unit)


def _by_time(table: Table, clock: int, signal: int, step: float, head: np.ndarray, fs: float) -> Iterator[np.ndarray]:
    """Rows that the clock skips are gaps."""
    longest, before = max(1.6 * step, 1.2 * _ordinary_steps(head).max(initial=0)), None
    for values, lines, is_blank in table.chunks([clock, signal]):
        (times, samples), lines = values[~is_blank].T, lines[~is_blank]
        _require_finite(table, clock, times, lines)
        steps = np.diff(times, prepend=times[:1] if before is None else before)
        steps += _DAY * (table.is_clock(clock) & (steps > -_DAY) & (steps < -0.9 * _DAY))  # midnight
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
        if last_line is None and is_blank[:3].all():
            raise _blank_line(table, lines[0])
        lines = lines[~is_blank]
        steps = np.diff(lines, prepend=lines[:0] if last_line is None else last_line)
        spacing = spacing or (steps[0] if len(steps) else None)  # Some programs leave every second line blank.
        if (steps != spacing).any():
            raise _blank_line(table, lines[len(lines) - len(steps) + (steps != spacing).argmax()] - 1)
        last_line = lines[-1:] if len(lines) else last_line
        yield values[~is_blank, 0]


def _blank_line(table: Table, line: int) -> SpikewrightError:
    return SpikewrightError(f"{table.path}, line {line} is blank: write nan there if a sample is missing, or delete it")
