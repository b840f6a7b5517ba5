"""Which of a file's signals is the ECG. Every format asks here: first what the header says, then how it looks."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from spikewright.errors import SpikewrightError

MILLIVOLTS = {"v": 1000.0, "mv": 1.0, "uv": 0.001, "µv": 0.001, "μv": 0.001, "nv": 1e-6}
SAMPLES_A_CHUNK = 1 << 19
LEAST_SHARPNESS = 5.0  # of a signal that looks like an ECG; noise has up to 4, and pulse waves and breathing less
_JUDGED_SECONDS, _WINDOW_SECONDS, _HALF_QRS_SECONDS = 120, 2.0, 0.035
_SLOWEST_RATE = 50  # Signals below it are readings, such as a heart rate.


def _words(pattern: str) -> re.Pattern[str]:
    """Finds whole words in any letter case. Digits and underscores part words, as in ECG_Status1."""
    return re.compile(rf"(?<![^\W\d_])(?:{pattern})(?![^\W\d_])", re.IGNORECASE)


_ECG = re.compile(r"ecg|ekg|electrocardio|экг|心电|心電", re.IGNORECASE)
_LEAD_II = re.compile(
    r"(?:e[ck]g)?[\W_]*(?:lead|ml|d)?[\W_]*ii|.*e[ck]g.*[\W_](?:ii|ll[\W_]ra)(?:[\W_].*)?", re.IGNORECASE
)
_STANDARD_LEAD = re.compile(
    r"(?:lead)?[\W_]*(?:(?:ml|d)?i{1,3}|av[rlf]|m?v[1-9]r?|v|mcl[1-6]?|c[cms][1-6])|lead[\W_]*\d*", re.IGNORECASE
)
# What is worked out from a signal, or says something about it. Such a name may mention the ECG, as "ECG HR" does.
_READING = _words(
    r"hrv?|bpm|pulse|(?<!sample\W)(?<!sampling\W)rate|heartrate|rri?|ibi|status|quality|sqi|r?peaks?|markers?|events?"
    r"|trigger|labels?|annotations?|flags?|phase|batt(?:ery)?|(?:leads?)?off|resp\w*|edr|imp(?:edance)?"
)
# Other sensors. A name that also says ECG is one: EDF files put "EEG" before every label of a montage.
_SENSOR = _words(
    r"(?:eeg|[el]og|emg|egg|eda|acc|ppg)(?:bit)?|gsr|scl|scr|skin|conductance|pleth\w*|bvp|spo|sao|abp|art|n?i?bp|cvp"
    r"|pap|icp|pressure|\w*flow|thor\w*|abdo|snore|breath\w*|temp(?:erature)?|accel\w*|gyro?\w*|mag|[bips]cg|pzt"
)
# EEG electrodes, named by their place on the scalp. C3 and C4 alone also name chest leads.
_SCALP = re.compile(
    r"(?:fp[12z]|(?:af|f[ct]|cp|tp|po)[1-9z]|[fp][3478z]|cz|o[12z]|t[3-8])(?:[\W_].*)?|c[34][\W_]+[amop][1-4]",
    re.IGNORECASE,
)
_OTHER_UNIT = re.compile(
    r"bpm|/min|.?ohms?|.?ω|mmhg|kpa|cmh2o|%|[uµμ]s|°c|degc|m?g|m/s.*|deg/s|l/(s|min)", re.IGNORECASE
)


class Claim(IntEnum):
    """What a header says of a signal, from the most to the least likely to be the ECG."""

    LEAD_II = 0
    ECG = 1
    NOTHING = 2
    READING = 3
    OTHER_SENSOR = 4


def claim_of(name: str) -> Claim:
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", " ", name).strip()  # EcgStatus
    if _READING.search(words):
        return Claim.READING
    if _LEAD_II.fullmatch(words):
        return Claim.LEAD_II
    if _ECG.search(words) or _STANDARD_LEAD.fullmatch(words):
        return Claim.ECG
    return Claim.OTHER_SENSOR if _SENSOR.search(words) or _SCALP.fullmatch(words) else Claim.NOTHING


@dataclass(frozen=True, eq=False)
class Signal:
    """One channel or column of a file. Nothing is read until it is asked for."""

    name: str  # empty where the file gives none
    fs: float | None
    read: Callable[[], Iterator[np.ndarray]]  # all samples as stored, in chunks
    start: Callable[[int], np.ndarray]  # up to this many samples from the start, as stored
    unit: str = ""
    length: int | None = None
    sensor: str = ""  # where the header says that apart from the name

    @staticmethod
    def of(values: np.ndarray, name: str, fs: float | None, unit: str = "") -> "Signal":
        def read() -> Iterator[np.ndarray]:
            return (values[first : first + SAMPLES_A_CHUNK] for first in range(0, len(values), SAMPLES_A_CHUNK))

        return Signal(name, fs, read, lambda count: values[:count], unit, len(values))

    @property
    def millivolts(self) -> float:
        """In one stored unit; one where the unit is no voltage."""
        return MILLIVOLTS.get(self.unit.strip().lower(), 1.0)

    @cached_property
    def claim(self) -> Claim:
        if _OTHER_UNIT.fullmatch(self.unit.strip()) or (self.fs or _SLOWEST_RATE) < _SLOWEST_RATE:
            return Claim.OTHER_SENSOR
        claims = (claim_of(self.sensor), claim_of(self.name))
        return next((claim for claim in claims if claim != Claim.NOTHING), Claim.NOTHING)

    @cached_property
    def _judged(self) -> np.ndarray:
        values = np.asarray(self.start(round(_JUDGED_SECONDS * (self.fs or 0))), float)
        return values[np.abs(values) < 1e30]

    @property
    def is_varying(self) -> bool:
        """Not a constant, a flag, a clock, or a counter that starts again."""
        steps = np.diff(self._judged)
        return bool((steps < 0).any() and (steps == 1).mean() < 0.7 and len(np.unique(self._judged)) > 4)

    @cached_property
    def sharpness(self) -> float:
        return _sharpness(self._judged, self.fs) if self.fs and self.is_varying else 0.0


def _sharpness(values: np.ndarray, fs: float) -> float:
    """How far spikes as narrow as a QRS complex, all up or all down, stand out of the usual slope in most windows."""
    lag, size = max(round(_HALF_QRS_SECONDS * fs), 1), round(_WINDOW_SECONDS * fs)
    if len(values) < fs:
        return 0.0
    for mains in (50, 60):  # A mean over one period of the hum cancels it.
        width, sums = max(round(fs / mains), 1), np.cumsum(values - values[0])
        values = (sums[width:] - sums[:-width]) / width
    rise, fall = values[lag:-lag] - values[: -2 * lag], values[lag:-lag] - values[2 * lag :]
    windows = max(len(rise) // size, 1)
    rise, fall = (each[: windows * size].reshape(windows, -1) for each in (rise, fall))
    slopes = np.abs(rise)
    floors = np.maximum(np.median(slopes, axis=1), 0.01 * slopes.max(axis=1) + 1e-9 * slopes.max() + 1e-300)
    spikes = np.stack([np.minimum(rise, fall).max(axis=1), np.minimum(-rise, -fall).max(axis=1)])
    return float(np.quantile(spikes / floors, 0.4, axis=1).max())


def signal_names(signals: Sequence[Signal]) -> list[str]:
    return [signal.name or str(index) for index, signal in enumerate(signals)]


def choose_lead(signals: Sequence[Signal], wanted: str | None = None) -> tuple[int, str]:
    """The index of the ECG, and the reason for it. `wanted` is a name in any letter case, or a number from 0."""
    if not signals:
        raise SpikewrightError("it holds no signal")
    if wanted is not None:
        return _find(signals, wanted), "it was asked for"
    named, unnamed = _claiming(signals, Claim.LEAD_II, Claim.ECG), _claiming(signals, Claim.NOTHING)
    if len(named) == 1 and not unnamed:
        return named[0], "the header names it as an ECG"
    if unnamed and len(signals) == 1:
        return 0, "it is the only signal"
    for index in named:  # A later lead must be clearly better than the first to replace it.
        if signals[index].sharpness >= max(LEAST_SHARPNESS, 2 * signals[named[0]].sharpness * (index != named[0])):
            return index, "the header names it as an ECG, and it looks like one"
    if named:  # Fibrillation and noise do not look like an ECG, so the header is believed over any other signal.
        return next((each for each in named if signals[each].is_varying), named[0]), "the header names it as an ECG"
    # People also head an ECG "pulse" or "heart rate".
    for candidates in (unnamed, _claiming(signals, Claim.READING)):
        if sharp := _sharpest(signals, candidates):
            return sharp[0], "it looks like an ECG"
    varying = [index for index in unnamed if signals[index].is_varying] or unnamed
    if len(varying) == 1:
        return varying[0], "no other signal could be an ECG, though it does not look like one"
    names = ", ".join(signal_names(signals))
    raise SpikewrightError(f"none of its signals ({names}) seems to be an ECG; if one is, name it with --lead")


def ecg_leads(signals: Sequence[Signal]) -> list[int]:
    """The chosen lead, then the others at its rate that are named as an ECG or, if none is, look like one."""
    first = choose_lead(signals)[0]
    others = _claiming(signals, Claim.LEAD_II, Claim.ECG) or _sharpest(signals, _claiming(signals, Claim.NOTHING))
    return [first, *(index for index in others if index != first and signals[index].fs == signals[first].fs)]


def _claiming(signals: Sequence[Signal], *claims: Claim) -> list[int]:
    return [index for claim in claims for index, signal in enumerate(signals) if signal.claim == claim]


def _sharpest(signals: Sequence[Signal], candidates: list[int]) -> list[int]:
    """Those that look like an ECG, and at least half as much as the best. They keep their order."""
    least = max([LEAST_SHARPNESS, *(signals[index].sharpness / 2 for index in candidates)])
    return [index for index in candidates if signals[index].sharpness >= least]


def _find(signals: Sequence[Signal], wanted: str) -> int:
    for index, signal in enumerate(signals):
        name = signal.name.lower()
        if wanted and wanted.lower() in (name, name.removeprefix("lead ").removeprefix("ecg "), signal.sensor.lower()):
            return index
    if wanted.isdecimal() and int(wanted) < len(signals):
        return int(wanted)
    # Some devices wrap a lead's name in their own, as in Shimmer_1A2B_ECG_LA-RA_24BIT_CAL.
    part = re.compile(rf"(?<![^\W_]){re.escape(wanted)}(?![^\W_])", re.IGNORECASE)
    if len(found := [index for index, signal in enumerate(signals) if part.search(signal.name)]) == 1:
        return found[0]
    raise SpikewrightError(f"it has no lead {wanted!r}, only {', '.join(signal_names(signals))}")
