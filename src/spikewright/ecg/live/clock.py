"""Between samples and ticks, in whole numbers: a float32 would lose a sample within hours."""

from fractions import Fraction
from typing import Any

from spikewright.ecg.live.state import RATE
from spikewright.engine.portable import called, inlined

_LONGEST_PERIOD = 1 << 20  # ticks, which keeps the products below within 64 bits for decades
_HEADROOM = 1024  # samples, more than any offset, so that dropping a fraction rounds down


def period(fs: float) -> tuple[int, int]:
    """A number of samples, and the number of ticks that take as long."""
    return (Fraction(fs) / RATE).limit_denominator(_LONGEST_PERIOD).as_integer_ratio()


@inlined
def tick_at(s: Any, sample: int) -> int:
    """Rounded down."""
    return sample * s.period_ticks // s.period_samples


@inlined
def first_sample_of(s: Any, tick: int) -> int:
    return (tick * s.period_samples + s.period_ticks - 1) // s.period_ticks


@called
def sample_at(s: Any, tick: int, offset: float) -> int:
    """The sample that is nearest to a few ticks' `offset` from this tick."""
    whole = tick * s.period_samples // s.period_ticks
    rest = (tick * s.period_samples - whole * s.period_ticks + offset * s.period_samples) / s.period_ticks
    return whole + int(rest + (_HEADROOM + 0.5)) - _HEADROOM


@inlined
def end_recording(s: Any) -> None:
    s.end_tick = tick_at(s, s.samples)
    s.end_offset = (s.samples * s.period_ticks - s.end_tick * s.period_samples) / s.period_samples


@inlined
def ticks_to_end(s: Any, tick: int) -> float:
    """Vast until the recording has ended."""
    return s.end_tick - tick + s.end_offset


@inlined
def ticks_since_described(s: Any, tick: int) -> float:
    """From the centre of the last candidate that was described."""
    return tick - s.last_tick - s.last_offset
