"""Prophesee's DAT and RAW files."""

import re
from pathlib import Path

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.formats import decoders
from spikewright.events.formats.source import EventFile, Sensor, decoded, first_words, read_header

# Each encoding's word, the words in a record, the kinds that a word's top four bits may name, and its decoder.
_ENCODINGS = {
    "EVT2": ("<u4", 1, (0, 1, 8, 10, 14, 15), decoders.evt2),
    "EVT2.1": ("<u4", 2, (0, 1, 8, 10, 14, 15), decoders.evt21),
    "EVT3": ("<u2", 1, (0, 2, 3, 4, 5, 6, 7, 8, 10, 14, 15), decoders.evt3),
}
_TIME_WORD = 8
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
    named = re.search(r"(?im)^% (?:evt |format )(?:evt)?([\w.]+)", header)
    following = np.fromfile(path, np.uint8, 2, offset=start).tobytes()
    # Tools that convert RAW to DAT carry the RAW header's lines along.
    if "data file containing" in header.lower() or (not named and following in (b"\0\x08", b"\x0c\x08")):
        if following not in (b"\0\x08", b"\x0c\x08"):
            raise SpikewrightError("its header is not followed by Prophesee's 8-byte change-detection events")
        if version := re.search(r"(?im)^% version ([013-9])", header):
            raise SpikewrightError(f"its DAT version is {version[1]}, and only 2 can be read")
        return EventFile(path, "Prophesee DAT", stated_sensor(header), decoded(path, start + 2, decoders.dat, "<u4", 2))

    names = [named[1].upper().removesuffix(".0").replace("21", "2.1")] if named else ["2", "3"]
    names = [f"EVT{name}" if name[:1].isdigit() else name for name in names]
    if names[0] not in _ENCODINGS:
        raise SpikewrightError(
            f"its encoding is {names[0][:20]}; of Prophesee's, EVT2, EVT2.1 and EVT3 can be read. "
            "If it holds events, convert it with metavision_file_to_hdf5"
        )
    for name in names:
        word, words_a_record, kinds, decoder = _ENCODINGS[name]
        size, place = np.dtype(word).itemsize, 0 if _is_legacy_order(header) else words_a_record - 1
        found = first_words(path, start, word)[place::words_a_record] >> 8 * size - 4
        if len(found) == 0 and not named:
            raise SpikewrightError("its header is cut off")
        if np.isin(found, kinds).sum() >= 0.98 * len(found) and (len(found) == 0 or (found == _TIME_WORD).any()):
            blocks = decoded(path, start, decoder, word, words_a_record, place)
            return EventFile(path, f"Prophesee RAW ({name})", stated_sensor(header), blocks, size)
    raise SpikewrightError(f"what follows its header is not {' or '.join(names)} with time words")
