"""The signals of an EDF, EDF+ or BDF file."""

import threading
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.formats.leads import SAMPLES_A_CHUNK, Signal
from spikewright.errors import SpikewrightError, warn

_WARNING_FILTERS = threading.Lock()  # They belong to the process, and files are read in threads.


def is_edf(start: bytes) -> bool:
    return start.startswith((b"0       ", b"\xffBIOSEMI")) and start[252:256].strip().isdigit()


def edf_signals(path: Path) -> list[Signal]:
    import edfio

    with path.open("rb") as file:
        header, first_label = file.read(256), file.read(16)
    if header[252:256].strip() == b"1" and first_label[1:].startswith(b"DF Annotations"):
        raise SpikewrightError("it holds only annotations, as a hypnogram does: give the EDF file with the signals")
    try:
        stated_records, record_seconds = int(header[236:244]), float(header[244:252])
        if not record_seconds > 0:
            raise ValueError("its data records have no duration")
        with _WARNING_FILTERS, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Incomplete data record|.* header indicates")  # settled below
            edf = (edfio.read_bdf if header[0] == 255 else edfio.read_edf)(path, header_encoding="latin-1")
        # Bytes after the stated records are no samples. A recorder that was cut short leaves the count at -1 or 0.
        records = min(edf.num_data_records, stated_records if stated_records > 0 else edf.num_data_records)
        # edfio would give the stored integers where these cannot be read.
        channels = [each for each in edf.signals if each.physical_range and each.digital_range]
        has_breaks = header[192:197] in (b"EDF+D", b"BDF+D") and not edf.is_continuous
    except (ValueError, LookupError, ArithmeticError, MemoryError) as error:
        raise SpikewrightError(f"it is not a whole EDF file ({error})") from error
    if has_breaks:
        raise SpikewrightError("it is a discontinuous EDF+ file; export each continuous part by itself")
    if 0 < records < stated_records:
        warn(f"{path} is cut off after {records * record_seconds:,g} of {stated_records * record_seconds:,g} s")
    return [_signal(each, records * each.samples_per_data_record) for each in channels if each.samples_per_data_record]


def _signal(channel: Any, length: int) -> Signal:
    fs = channel.sampling_frequency

    def samples(first: int, count: int) -> np.ndarray:
        return channel.get_data_slice(first / fs, min(first + count, length) / fs) if length else np.zeros(0)

    def read() -> Iterator[np.ndarray]:
        return (samples(first, SAMPLES_A_CHUNK) for first in range(0, length, SAMPLES_A_CHUNK))

    return Signal(channel.label, fs, read, partial(samples, 0), channel.physical_dimension, length)
