"""One lead of a recording, read in chunks from whichever format it comes in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.formats.records import MILLIVOLTS, default_lead, is_named_ecg
from spikewright.errors import SpikewrightError, naming, warn
from spikewright.files.folders import children
from spikewright.files.samples import read_samples
from spikewright.network.batches import as_numbers

RATE_TOLERANCE = 0.01
_SAMPLES_A_CHUNK = 1 << 19
_SUFFIXES = (".hea", ".edf", ".bdf", ".csv", ".tsv", ".txt", ".npy")
_LONGEST_LINE = 1 << 16


@dataclass(frozen=True, eq=False)
class Recording:
    """Chunks are in millivolts where the file gives a unit, and else as stored. NaN marks a missing sample."""

    name: str
    fs: float | None
    lead: str
    chunks: Iterator[np.ndarray]
    length: int | None = None


def could_be_ecg(values: np.ndarray) -> bool:
    """Not a constant, a clock, or a counter that starts again."""
    steps = np.diff(values[np.isfinite(values)].astype(float))
    return bool(steps.any() and (steps < 0).any() and (steps == 1).mean() < 0.7)


def choose_lead(names: list[str], wanted: str | None, candidates: list[int] | None = None) -> int:
    """By name, in any letter case, or by number from 0.

    By default lead II, one named as an ECG, or the first of the `candidates`.
    """
    candidates = list(range(len(names))) if candidates is None else candidates
    if not candidates:
        raise SpikewrightError("it holds no signal")
    if wanted is None:
        return default_lead(names) if default_lead(["", *names]) else candidates[0]
    for index, name in enumerate(names):
        if name and wanted.lower() in (name.lower(), name.lower().removeprefix("lead ").removeprefix("ecg ")):
            return index
    if wanted.isdecimal() and int(wanted) < len(names):
        return int(wanted)
    raise SpikewrightError(
        f"it has no lead {wanted!r}, only {', '.join(name or str(index) for index, name in enumerate(names))}"
    )


def recordings_in(path: Path) -> list[Path]:
    """A folder's recordings, each WFDB record once; any other path as it is."""
    if not path.is_dir():
        return [path]
    files = [
        each for each in children(path) if each.suffix.lower() in _SUFFIXES and not each.name.endswith("_beats.csv")
    ]
    # PhysioNet's folders hold lists such as SHA256SUMS.txt beside their records.
    has_records = any(each.suffix == ".hea" for each in files)
    files = [each for each in files if not (has_records and each.suffix == ".txt")]
    if not files:
        raise SpikewrightError(f"{path} holds no recordings ({', '.join(_SUFFIXES)})")
    return files


def open_recording(path: Path, fs: float | None = None, lead: str | None = None) -> Recording:
    """`fs` is needed where the file does not say the rate, and must agree with one that does."""
    from spikewright.ecg.formats.text import open_text

    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(256)
    headers = (path.with_name(f"{path.name}.hea"), path.with_suffix(".hea")) if path.name else ()
    header = next((each for each in headers if each.is_file()), None)
    is_edf = start.startswith((b"0       ", b"\xffBIOSEMI")) and start[252:].strip().isdigit()
    if start.startswith(b"\x93NUMPY"):
        recording = _array(path, lead)
    elif is_edf or (path.suffix.lower() == ".edf" and start):
        recording = _edf(path, lead)
    elif header and path.suffix.lower() not in (".csv", ".txt", ".tsv"):
        recording = _wfdb(header, lead)
    elif path.is_file():
        recording = open_text(path, fs, lead)
    else:
        raise SpikewrightError(f"{path} is neither a file nor the name of a WFDB record")
    if recording.fs is None and fs is None:
        raise SpikewrightError(f"{path} does not say its sampling rate: give it with --fs")
    if recording.fs and fs and abs(fs / recording.fs - 1) > RATE_TOLERANCE:
        raise SpikewrightError(f"{path} says that its rate is {recording.fs:g} Hz, not {fs:g}")
    return replace(recording, fs=recording.fs or fs)


def _wfdb(path: Path, lead: str | None) -> Recording:
    import wfdb

    def guarded(call: Any, **options: Any) -> Any:
        try:
            return call(path, **options)
        except (ValueError, LookupError, TypeError, OSError, MemoryError) as error:
            raise SpikewrightError(
                f"the header or signal file of {path.with_suffix('')} is damaged or missing ({error})"
            ) from error

    header = guarded(wfdb.read_header)
    signals = getattr(guarded(wfdb.read_channel_header), "signals", ())
    with naming(path):
        in_volts = [index for index, each in enumerate(signals) if (each.units or "").lower() in MILLIVOLTS]
        channel = choose_lead([each.name or "" for each in signals], lead, in_volts or None)
    length, gain = header.n_frames, MILLIVOLTS.get((signals[channel].units or "").lower(), 1)
    bounds = (
        [(start, min(start + _SAMPLES_A_CHUNK, length)) for start in range(0, min(length, 1 << 36), _SAMPLES_A_CHUNK)]
        if length
        else [(0, None)]
    )
    reads = (
        guarded(wfdb.read_record, layout="uniform", channels=[channel], start=start, stop=stop)
        for start, stop in bounds
    )
    return Recording(
        path.stem,
        header.fs,
        signals[channel].name or str(channel),
        (gain * each.signals.values[:, 0] for each in reads),
        length,
    )


def _edf(path: Path, lead: str | None) -> Recording:
    import edfio

    with naming(path):
        try:
            with path.open("rb") as file:
                start = file.read(256)
            if not float(start[244:252]) > 0:
                raise ValueError("its data records have no duration")
            edf = (edfio.read_bdf if start[0] == 255 else edfio.read_edf)(path, header_encoding="latin-1")
            signals, duration, is_continuous = edf.signals, edf.duration, edf.is_continuous
            # edfio would give the stored integers where these cannot be read.
            names = [each.label for each in signals if each.physical_range and each.digital_range]
        except (ValueError, LookupError, ArithmeticError, MemoryError) as error:
            raise SpikewrightError(f"it is not a whole EDF file ({error})") from error
        if not is_continuous:
            raise SpikewrightError("it is a discontinuous EDF+ file; export each continuous part by itself")
        hearts = [index for index, name in enumerate(names) if is_named_ecg(name)]
        if lead is None and not hearts and len(names) > 1 and default_lead(["", *names]) == 0:
            raise SpikewrightError(
                f"none of its signals is named as an ECG: choose one of {', '.join(names)} with --lead"
            )
        signal = signals[choose_lead(names, lead)]
    fs, gain = signal.sampling_frequency, MILLIVOLTS.get(signal.physical_dimension.lower(), 1)
    length = round(duration * fs)
    ends = ((start, min(start + _SAMPLES_A_CHUNK, length)) for start in range(0, length, _SAMPLES_A_CHUNK))
    return Recording(
        path.stem, fs, signal.label, (gain * signal.get_data_slice(start / fs, end / fs) for start, end in ends), length
    )


def _array(path: Path, lead: str | None) -> Recording:
    """Samples, or samples by leads either way round."""
    with naming(path):
        array = np.atleast_2d(as_numbers(read_samples(path)[0], "ECG"))
        if array.ndim != 2 or min(array.shape) > 16:
            raise SpikewrightError(f"an array of shape {array.shape} is no recording of up to 16 leads")
        leads = array.T if array.shape[0] > array.shape[1] > 0 else array
        likely = [index for index, values in enumerate(leads) if could_be_ecg(values[:_SAMPLES_A_CHUNK])]
        index = choose_lead([""] * len(leads), lead, likely or None)
    chunks = (leads[index, start : start + _SAMPLES_A_CHUNK] for start in range(0, leads.shape[1], _SAMPLES_A_CHUNK))
    return Recording(path.stem, None, str(index), chunks, leads.shape[1])


def stream_samples(source: Any) -> Iterator[np.ndarray]:
    """One number a line, handed on as soon as it arrives. After the first, an empty line is a missing sample."""
    rest, number, has_started = b"", 0, False
    while (data := source.read1(_LONGEST_LINE)) or rest:
        *lines, rest = (rest + (data or b"\n")).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            raise SpikewrightError("standard input must hold one sample a line")
        samples = []
        for line in lines:
            number += 1
            text = line.decode("utf-8-sig", "replace").strip(' \t\r"')
            try:
                samples.append(float(text or "nan"))
            except ValueError:
                if has_started or not any(character.isalpha() for character in text):
                    raise SpikewrightError(
                        f"line {number} of standard input holds {text[:40]!r}, not one number"
                    ) from None
                warn(f"line {number} of standard input is taken as a title: {text[:40]!r}")
                continue
            has_started |= bool(text)
            samples = samples if has_started else []
        yield np.array(samples)
