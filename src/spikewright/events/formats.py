"""Event files in the formats of the published data sets."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from spikewright.errors import SpikewrightError, naming, warn
from spikewright.events.arrays import as_events, make_events
from spikewright.network.event_graph import MOST_LATENESS

SUFFIXES = (".dat", ".bin", ".aedat", ".aedat4", ".npy")
Sensor = tuple[int, int]
Decoded = tuple[np.ndarray, Sensor | None]

# A header line is text. Requiring that keeps data that happens to start with the marker out of the header.
_DAT_HEADER = re.compile(rb"(?:% [^\n\0]*\n)+")
_AEDAT_HEADER = re.compile(rb"(?:#[^\n\0-\x08]*\n)+")
_DAVIS_SENSORS = {b"240": (240, 180), b"346": (346, 260), b"640": (640, 480)}


def read(path: str | Path) -> np.ndarray:
    """A file's events as a structured array: t (int64 microseconds), x, y and p (0 or 1), all as stored."""
    return read_with_sensor(Path(path))[0]


def read_in_order(path: Path) -> np.ndarray:
    """With each late event moved up to the time that it arrived, as a stream would take it."""
    events = read(path)
    times = np.maximum.accumulate(events["t"])
    if (late := times - events["t"] > MOST_LATENESS).any():
        raise SpikewrightError(f"{path}: event {late.argmax()} is over {MOST_LATENESS} microseconds out of order")
    events["t"] = times
    return events


def read_with_sensor(path: Path) -> Decoded:
    """The events, and the sensor's width and height where the file states them."""
    with path.open("rb") as file:
        start = file.read(16)
    decoder = next((decode for magic, decode in _BY_MAGIC.items() if start.startswith(magic)), None)
    if decoder is None and path.suffix.lower() == ".bin" and start:
        decoder = _atis
    with naming(path):
        if decoder is None:
            known = "Prophesee DAT, ATIS .bin, AEDAT 2.0 and 4, .npy"
            raise SpikewrightError(
                f"it is in none of the formats that can be read ({known})" if start else "it is empty"
            )
        return decoder(path)


def _records(data: bytes, start: int, dtype: str, fields: int, path: Path) -> np.ndarray:
    count, left_over = divmod(len(data) - start, np.dtype(dtype).itemsize * fields)
    if left_over:
        warn(f"{path} is cut off in the middle of an event; its {count:,} whole events were read")
    return np.frombuffer(data, dtype, count * fields, start).reshape(count, fields)


def _unwrapped(times: np.ndarray) -> np.ndarray:
    """32-bit times as int64, counting on past each rollover."""
    wide = times.astype(np.int64)
    if len(wide) and np.ptp(wide) >= 2**31:
        wide[1:] += np.cumsum(np.diff(wide) < -(2**31)) << 32
    return wide


def _dat(path: Path) -> Decoded:
    data = path.read_bytes()
    match = _DAT_HEADER.match(data)
    header = match[0] if match else b""
    if re.search(rb"(?im)^% (evt|format) ", header):
        raise SpikewrightError("it is a Prophesee RAW file; convert it to DAT first")
    if data[len(header) : len(header) + 2] not in (b"\x00\x08", b"\x0c\x08"):
        raise SpikewrightError("its header is not followed by Prophesee's 8-byte change-detection events")
    times, words = _records(data, len(header) + 2, "<u4", 2, path).T
    width, height = (re.search(rb"(?im)^% " + name + rb" (\d{1,9})", header) for name in (b"width", b"height"))
    events = make_events(_unwrapped(times), words & 0x3FFF, words >> 14 & 0x3FFF, words >> 28 != 0)
    return events, (int(width[1]), int(height[1])) if width and height else None


def _atis(path: Path) -> Decoded:
    x, y, high, middle, low = _records(path.read_bytes(), 0, "u1", 5, path).astype(np.int64).T
    # A row with y = 240 is no event: it marks an overflow of the camera's 13-bit clock.
    marks = y == 240
    times = ((high & 127) << 16 | middle << 8 | low) + (np.cumsum(marks) << 13)
    events = make_events(times, x, y, high >> 7)[~marks]
    if (y > 240).any() or np.count_nonzero(np.diff(events["t"]) < 0) > len(events) // 10 + 1:
        raise SpikewrightError("its bytes are not ATIS events: rows lie off the sensor, or times do not advance")
    return events, None


def _aedat2(path: Path) -> Decoded:
    data = path.read_bytes()
    match = _AEDAT_HEADER.match(data)
    if match is None:
        raise SpikewrightError("its header is cut off")
    words, times = _records(data, match.end(), ">u4", 2, path).T
    t = _unwrapped(times)
    chip = re.search(rb"(?im)^# *AEChip: *(\S+)", match[0])
    davis = re.search(rb"(?i)davis(\d*)", chip[1] if chip else b"")
    if davis:  # Bit 31 marks frames and motion data, and bit 10 external inputs.
        events = make_events(t, words >> 12 & 0x3FF, words >> 22 & 0x1FF, words >> 11 & 1)
        return events[words & 0x80000400 == 0], _DAVIS_SENSORS.get(davis[1])
    if words.max(initial=0) >> 16:
        raise SpikewrightError("its header names no DAVIS camera, and its addresses are not a DVS128's")
    return make_events(t, words >> 1 & 127, words >> 8 & 127, words & 1)[words >> 15 == 0], (128, 128)


def _aedat4(path: Path) -> Decoded:
    try:
        import aedat
    except ImportError:
        raise SpikewrightError("AEDAT 4 needs the `aedat` package: pip install aedat") from None
    try:
        decoder = aedat.Decoder(path)
        streams = {key: each for key, each in decoder.id_to_stream().items() if each["type"] == "events"}
        if len(streams) != 1:
            raise SpikewrightError(f"it holds {len(streams)} streams of events, not one")
        packets = [packet["events"] for packet in decoder if "events" in packet]
    except RuntimeError as error:
        raise SpikewrightError(str(error)) from error
    (stream,) = streams.values()
    parts = [make_events(each["t"], each["x"], each["y"], each["on"]) for each in packets]
    return np.concatenate([make_events([], [], [], []), *parts]), (stream["width"], stream["height"])


def _npy(path: Path) -> Decoded:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise SpikewrightError(f"it is not a whole .npy file of numbers ({error})") from error
    return as_events(array), None


_BY_MAGIC: dict[bytes, Callable[[Path], Decoded]] = {
    b"#!AER-DAT2.0": _aedat2,
    b"#!AER-DAT4.0": _aedat4,
    b"\x93NUMPY": _npy,
    b"% Da": _dat,
}
