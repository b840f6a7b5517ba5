"""Prophesee's DAT and RAW files."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.formats import decoders
from spikewright.events.formats.source import Decoder, EventFile, Sensor, decoded, read_header

_TIME_WORD = 8


class Encoding(NamedTuple):
    format: str
    decoder: Decoder
    word: str
    kinds: tuple[int, ...] = ()  # that a word's top four bits may name
    words_a_record: int = 1
    place: int = 0  # in a record, of the word that names its kind
    skipped: int = 0  # bytes between the header and the first record

    @property
    def bytes_an_event(self) -> int:
        return np.dtype(self.word).itemsize if self.kinds else 8

    def kinds_in(self, data: bytes) -> np.ndarray:
        size = np.dtype(self.word).itemsize
        return np.frombuffer(data, self.word, len(data) // size)[self.place :: self.words_a_record] >> 8 * size - 4

    def fits(self, data: bytes) -> bool:
        found = self.kinds_in(data)
        return bool((found == _TIME_WORD).any() and np.isin(found, self.kinds).mean() >= 0.98)


_DAT = Encoding("Prophesee DAT", decoders.dat, "<u4", words_a_record=2, skipped=2)
_DAT_EVENT_TYPES = b"\0\x08", b"\x0c\x08"  # each with the size of its events
_RAW = {
    "EVT2": Encoding("Prophesee RAW (EVT2)", decoders.evt2, "<u4", (0, 1, 8, 10, 14, 15)),
    "EVT2.1": Encoding("Prophesee RAW (EVT2.1)", decoders.evt21, "<u4", (0, 1, 8, 10, 14, 15), 2, place=1),
    "EVT3": Encoding("Prophesee RAW (EVT3)", decoders.evt3, "<u2", (0, 2, 3, 4, 5, 6, 7, 8, 10, 14, 15)),
}
# For headers that give no size: each sensor's system IDs, as OpenEB lists them, and its names.
_SENSORS = {
    (640, 480): ((21, 23, 25, 28, 29, 33, 34, 35, 40, 41, 151, 153, 161, 162), "gen3"),
    (320, 320): ((59, 64), "genx320"),
    (1280, 720): ((26, 30, 31, 39, 46, 48, 49, 50, 58, 66), "gen4|imx636"),
}
_FIRST_LITTLE_ENDIAN_SYSTEM = 55


def _system_id(header: str) -> int | None:
    """Other makers number their cameras in their own way."""
    system = re.search(r"(?im)^% system_ID (\d{1,9})", header)
    is_others = re.search(r"(?im)^% (camera_)?integrator_name (?!Prophesee)", header)
    return int(system[1]) if system and not is_others else None


def stated_sensor(header: str) -> Sensor | None:
    width, height = (re.search(rf"(?im)[% ;]{name}[ =:]+(\d{{1,18}})", header) for name in ("width", "height"))
    if geometry := re.search(r"(?i)geometry[ :]+(\d{1,18})[x,](\d{1,18})", header):
        return int(geometry[1]), int(geometry[2])
    if width and height:
        return int(width[1]), int(height[1])
    system = _system_id(header)
    by_system = [sensor for sensor, (systems, _) in _SENSORS.items() if system in systems]
    by_name = [
        sensor
        for sensor, (_, names) in _SENSORS.items()
        if re.search(rf"(?im)^% (plugin|sensor)_name .*({names})", header)
    ]
    return next(iter(by_system + by_name), None)


def _is_legacy_order(header: str) -> bool:
    """Whether EVT2.1 has the word that gives an event's kind before its mask, as the earlier cameras send it."""
    if stated := re.search(r"(?i)endianness[ =](\w+)", header):
        return stated[1].lower() == "legacy"
    return 0 < (_system_id(header) or 0) < _FIRST_LITTLE_ENDIAN_SYSTEM


def open_prophesee(path: Path) -> EventFile:
    header, start = read_header(path, b"% ", b"% end")
    found = encoding_after(header, np.fromfile(path, np.uint8, 1 << 16, offset=start).tobytes())
    blocks = decoded(path, start + found.skipped, found.decoder, found.word, found.words_a_record, found.place)
    return EventFile(path, found.format, stated_sensor(header), blocks, found.bytes_an_event)


def encoding_after(header: str, data: bytes) -> Encoding:
    """From the header, checked against the first bytes that follow it."""
    named = re.search(r"(?im)^% (?:evt |format )(?:evt)?([\w.]+)", header)
    # Tools that convert RAW to DAT carry the RAW header's lines along.
    if "data file containing" in header.lower() or (not named and data.startswith(_DAT_EVENT_TYPES)):
        if not data.startswith(_DAT_EVENT_TYPES):
            raise SpikewrightError("its header is not followed by Prophesee's 8-byte change-detection events")
        if version := re.search(r"(?im)^% version ([013-9])", header):
            raise SpikewrightError(f"its DAT version is {version[1]}, and only 2 can be read")
        return _DAT

    names = [named[1].upper().removesuffix(".0").replace("21", "2.1")] if named else ["2", "3"]
    names = [f"EVT{name}" if name[:1].isdigit() else name for name in names]
    if names[0] not in _RAW:
        raise SpikewrightError(
            f"its encoding is {names[0][:20]}; of Prophesee's, EVT2, EVT2.1 and EVT3 can be read. "
            "If it holds events, convert it with metavision_file_to_hdf5"
        )
    for name in names:
        encoding = _RAW[name]._replace(place=0) if _is_legacy_order(header) else _RAW[name]
        if len(kinds := encoding.kinds_in(data)) == 0 and not named:
            raise SpikewrightError("its header is cut off")
        if len(kinds) == 0 or encoding.fits(data):
            return encoding
    raise SpikewrightError(f"what follows its header is not {' or '.join(names)} with time words")


def encodings_that_fit(data: bytes) -> list[Encoding]:
    """For RAW words that come with no header."""
    pairs = np.frombuffer(data, "<u4", len(data) // 8 * 2).reshape(-1, 2)
    # EVT2.1 can pass for EVT2, but its events start at multiples of 32 columns, and its time words have no mask.
    for encoding in (_RAW["EVT2.1"], _RAW["EVT2.1"]._replace(place=0)):
        kinds, columns = encoding.kinds_in(data[: pairs.nbytes]), pairs[:, encoding.place] >> 11 & 2047
        masks = pairs[:, 1 - encoding.place]
        if encoding.fits(data) and not (columns[kinds <= 1] % 32).any() and not masks[kinds == _TIME_WORD].any():
            return [encoding]
    return [_RAW[name] for name in ("EVT2", "EVT3") if _RAW[name].fits(data)]
