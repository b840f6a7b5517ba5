"""Prophesee's DAT and RAW files."""

import re
from pathlib import Path

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.formats import decoders
from spikewright.events.formats.source import EventFile, Sensor, decoded, first_words, read_header

# Each encoding's word, the kinds that its top four bits may name, and its decoder.
_ENCODINGS = {
    "EVT2": ("<u4", (0, 1, 8, 10, 14, 15), decoders.evt2),
    "EVT3": ("<u2", (0, 2, 3, 4, 5, 6, 7, 8, 10, 14, 15), decoders.evt3),
}


def stated_sensor(header: str) -> Sensor | None:
    width, height = (re.search(rf"(?im)[% ;]{name}[ =:]+(\d{{1,18}})", header) for name in ("width", "height"))
    if geometry := re.search(r"(?i)geometry[ :]+(\d{1,18})[x,](\d{1,18})", header):
        return int(geometry[1]), int(geometry[2])
    if width and height:
        return int(width[1]), int(height[1])
    return (1280, 720) if re.search(r"(?m)^% plugin_name .*(gen4|imx636)", header) else None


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

    names = [f"EVT{named[1].upper().removesuffix('.0')}"] if named else list(_ENCODINGS)
    if names[0] not in _ENCODINGS:
        raise SpikewrightError(f"its encoding is {names[0][:20]}; of Prophesee's, EVT2 and EVT3 can be read")
    for name in names:
        word, kinds, decoder = _ENCODINGS[name]
        found = first_words(path, start, word) >> 8 * np.dtype(word).itemsize - 4
        if len(found) == 0 and not named:
            raise SpikewrightError("its header is cut off")
        if np.isin(found, kinds).sum() >= 0.98 * len(found) and (len(found) == 0 or (found == 8).any()):
            blocks = decoded(path, start, decoder, word, 1)
            return EventFile(path, f"Prophesee RAW ({name})", stated_sensor(header), blocks, np.dtype(word).itemsize)
    raise SpikewrightError(f"what follows its header is not {' or '.join(names)} with time words")
