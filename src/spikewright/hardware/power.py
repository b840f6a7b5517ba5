"""Mean power over a stretch of time: from the processor's RAPL counters, NVML, or an inline meter's log."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

import numpy as np

from spikewright.errors import SpikewrightError, import_extra
from spikewright.files.tables import Table, seconds_in

_POWERCAP = Path("/sys/class/powercap")
_POLL_SECONDS = 0.5  # far less than any counter takes to wrap around


class Meter(Protocol):
    def measure(self, work: Callable[[], object], seconds: float) -> Callable[[], float]:
        """Repeat `work` for this long. The result gives the watts, and is to be called once all work is done."""


def _repeat(work: Callable[[], object], seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        work()


class Counters:
    """Energy counters, each a function that gives joules and the value at which it starts again from zero."""

    def __init__(self, counters: list[tuple[Callable[[], float], float]]) -> None:
        self._reads, self._ranges = [read for read, _ in counters], np.array([limit for _, limit in counters])

    def measure(self, work: Callable[[], object], seconds: float) -> Callable[[], float]:
        readings, start, polls = [[read() for read in self._reads]], time.perf_counter(), -(-seconds // _POLL_SECONDS)
        for _ in range(int(polls)):
            _repeat(work, seconds / polls)
            readings.append([read() for read in self._reads])
        watts = joules_between(np.array(readings), self._ranges) / (time.perf_counter() - start)
        return lambda: watts


def joules_between(readings: np.ndarray, ranges: np.ndarray) -> float:
    """From rows of all counters' readings."""
    steps = np.diff(readings, axis=0)
    return float(np.where(steps < 0, steps + ranges, steps).sum())


def rapl(root: Path = _POWERCAP) -> Counters:
    """The processor packages. Their parts (cores, graphics) and the whole platform have zones too."""

    def joules(path: Path) -> float:
        return int(path.read_text()) / 1e6

    zones = [zone for zone in sorted(root.glob("intel-rapl:*")) if (zone / "name").read_text().startswith("package")]
    if not zones:
        raise SpikewrightError("this machine has no RAPL counters")
    try:
        joules(zones[0] / "energy_uj")
    except PermissionError:
        raise SpikewrightError(f"only root may read {zones[0] / 'energy_uj'}") from None
    return Counters([(lambda z=zone: joules(z / "energy_uj"), joules(zone / "max_energy_range_uj")) for zone in zones])  # type: ignore[misc]


def nvml() -> Counters:
    """All NVIDIA GPUs together."""
    library = import_extra("pynvml", "bench", "Measuring a GPU's power")
    try:
        library.nvmlInit()
        handles = [library.nvmlDeviceGetHandleByIndex(index) for index in range(library.nvmlDeviceGetCount())]
        reads = [lambda each=each: library.nvmlDeviceGetTotalEnergyConsumption(each) / 1e3 for each in handles]
        reads[0]()
    except (library.NVMLError, IndexError) as error:
        raise SpikewrightError(f"NVML has no energy counter here ({error})") from None
    return Counters([(read, 2**64 / 1e3) for read in reads])


class MeterLog:
    """A CSV file that a meter's own program writes while the benchmark runs."""

    def __init__(self, path: Path) -> None:
        self._path = path
        read_log(path)

    def measure(self, work: Callable[[], object], seconds: float) -> Callable[[], float]:
        start = time.time()
        _repeat(work, seconds)
        end = time.time()
        return lambda: self.watts_between(start, end)

    def watts_between(self, start: float, end: float) -> float:
        times, watts = read_log(self._path)
        # The first and last reading of a stretch may belong partly to its neighbours.
        inside = watts[(times > start + 0.1 * (end - start)) & (times < end - 0.1 * (end - start))]
        if len(inside) == 0:
            span = " to ".join(f"{datetime.fromtimestamp(each, UTC):%H:%M:%S}" for each in (start, end))
            raise SpikewrightError(
                f"{self._path} has no reading from {span} UTC: keep the meter logging by this computer's clock, "
                "and raise --power-seconds above its interval"
            )
        return float(inside.mean())


def read_log(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Unix times and watts, from columns of time and of power, or of voltage and current."""
    table = Table(path)

    def find(pattern: str) -> int | None:
        return next((each for each in table.columns if re.search(pattern, table.names[each], re.IGNORECASE)), None)

    clock = next((each for each in table.columns if table.is_clock(each)), find(r"time|^t\b"))
    power, volts, amperes = (find(rf"{word}|(?<![^\W_])[mµu]?{unit}(?![^\W_])") for word, unit in _QUANTITIES)
    columns = [power] if power is not None else [volts, amperes]
    if clock is None or None in columns:
        raise SpikewrightError(f"{path} needs a header that names a time, and power (W) or voltage (V) and current (A)")
    factors = [each for each in columns if each is not None]
    rows = np.concatenate([values for values, _, _ in table.chunks([clock, *factors])])
    rows = rows[~np.isnan(rows).any(axis=1)]  # The meter may be in the middle of a line.
    prefixes = (
        re.search(r"(?<![^\W_])([mµu])[WVA](?![^\W_])|(milli)", table.names[each], re.IGNORECASE) for each in factors
    )
    scale = np.prod([1 if each is None else 1e-3 if each[0][0] in "mM" else 1e-6 for each in prefixes])
    times = rows[:, 0] * (1 if table.is_clock(clock) else seconds_in(table.names[clock]) or 1)
    if table.is_clock(clock) and not table.has_zone(clock):
        times = times - time.localtime().tm_gmtoff
    if len(times) == 0 or not 1e9 < times[-1] < 1e10:
        raise SpikewrightError(f"{path}: times must be Unix seconds, or dates with times as in 2027-01-31 14:05:09")
    return times, scale * rows[:, 1:].prod(axis=1)


_QUANTITIES = (("power|watt", "W"), ("volt", "V"), (r"current|\bamp", "A"))
