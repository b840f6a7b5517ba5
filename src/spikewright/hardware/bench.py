"""The thesis's benchmark: one sample a call, timed over trials, with idle and running power."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.engine.result import labels_of
from spikewright.errors import SpikewrightError, install_advice, require_count, warn
from spikewright.evaluation.metrics import checked_labels
from spikewright.hardware import power
from spikewright.hardware.devices import DeviceFigures
from spikewright.hardware.runners import MODULES, Runner, checked_logits, is_installed, make_runner
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.batches import as_float32
from spikewright.network.populations import INPUT_FRACTION_BITS
from spikewright.runtime.progress import note, progress


@dataclass(frozen=True)
class Protocol:
    """`sensor` is "auto" (RAPL for a CPU, NVML for CUDA, where they can be read), "none", one of those, or a log."""

    trials: int = 10
    samples: int = 1000
    sensor: str = "auto"
    power_seconds: float = 5.0

    def __post_init__(self) -> None:
        require_count("trials", self.trials, 10_000)
        require_count("samples", self.samples, 1_000_000)
        if not 0.1 <= self.power_seconds <= 3600:
            raise SpikewrightError(f"power must be measured for 0.1 to 3,600 seconds, not {self.power_seconds}")


@dataclass(frozen=True)
class Benchmark:
    figures: DeviceFigures
    agreement: float | None  # of the labels with the float network's, where there are classes
    accuracy: float | None

    def as_dict(self) -> dict[str, Any]:
        power_basis = "not measured" if self.figures.dynamic_w is None else "measured"
        return self.figures.as_dict() | {"agreement": self.agreement, "accuracy": self.accuracy, "power": power_basis}


def noise_for(snn: SpikingNetwork, count: int) -> np.ndarray:
    """Uniform samples within the calibrated range, for want of real ones."""
    x, random = np.zeros((count, int(np.prod(snn.input_shape))), np.float32), np.random.default_rng(0)
    for coding in snn.circuit.inputs.values():
        reach = random.random((count, *coding.order.shape)) * 2**INPUT_FRACTION_BITS / 2
        # A channel that the network barely uses has a huge range, which would swamp an 8-bit input.
        gain = np.median(coding.gain).clip(coding.gain)
        x[:, coding.order] = coding.offset[:, None, None] + reach / gain[:, None, None]
    return x.reshape(count, *snn.input_shape)


def bench(
    snn: SpikingNetwork, x: Any, y: Any = None, runners: Sequence[str] = (), protocol: Protocol | None = None
) -> list[Benchmark]:
    """Each runner on one thread; by default, all that are installed. All are checked before any is timed."""
    protocol, x = protocol or Protocol(), snn.float_network.checked_input(x)
    if len(x) == 0:
        raise SpikewrightError("there are no samples to run")
    rows = np.random.default_rng(0).permutation(len(x))[: protocol.samples]  # Files are often sorted by class.
    truth = checked_labels(y, len(x), snn.class_count)[rows] if y is not None and snn.has_classes else None
    x = as_float32(x[rows])
    if not runners and (missing := [kind for kind in MODULES if not is_installed(kind)]):
        note(f"Not installed: {', '.join(missing)}. {install_advice('bench')}")
    expected, made, labels = snn.float_network.run(x), [], []
    for spec in runners or filter(is_installed, MODULES):
        try:
            runner = make_runner(spec, snn, x)
            labels.append(labels_of(checked_logits(runner, x, expected)))
            made.append(runner)
        except SpikewrightError as error:
            if runners:
                raise
            warn(f"{spec} is left out: {error}")
    meters = [_meter(protocol.sensor, runner) for runner in made]
    pending = [_measure(runner, x, protocol, meter) for runner, meter in zip(made, meters, strict=True)]
    return [
        Benchmark(
            figures(),
            float((found == labels_of(expected)).mean()) if snn.has_classes else None,
            None if truth is None else float((found == truth).mean()),
        )
        for figures, found in zip(pending, labels, strict=True)
    ]


def _meter(sensor: str, runner: Runner) -> power.Meter | None:
    if sensor == "auto":
        try:
            return power.rapl() if runner.is_on_cpu else power.nvml() if "cuda" in runner.name else None
        except SpikewrightError:
            return None
    if sensor in ("rapl", "nvml"):
        return power.rapl() if sensor == "rapl" else power.nvml()
    return None if sensor == "none" else power.MeterLog(Path(sensor))


def _measure(
    runner: Runner, x: np.ndarray, protocol: Protocol, meter: power.Meter | None
) -> Callable[[], DeviceFigures]:
    """The figures, to be asked for at the very end: a meter's log lags behind."""
    samples: Iterator[np.ndarray] = cycle(list(x[:, None]))
    times, run = [], runner.run
    for _ in progress(range(protocol.trials), f"Timing {runner.name}"):
        start = time.perf_counter()
        for sample in islice(samples, protocol.samples):
            run(sample)
        times.append((time.perf_counter() - start) * 1000 / protocol.samples)
    deviation = float(np.std(times, ddof=1)) if len(times) > 1 else None
    figures = DeviceFigures(runner.name, "measured", float(np.mean(times)), deviation)
    if meter is None:
        return lambda: figures
    note(f"Measuring the power of {runner.name}: {protocol.power_seconds:g} s idle, then as long running")
    idle = meter.measure(lambda: time.sleep(0.05), protocol.power_seconds)
    running = meter.measure(lambda: run(next(samples)), protocol.power_seconds)

    def with_power() -> DeviceFigures:
        low, high = idle(), running()
        return replace(figures, idle_w=low, running_w=high, dynamic_w=high - low)

    return with_power
