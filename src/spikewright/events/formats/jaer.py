"""jAER's AEDAT 2.0, and turning what jAER writes to the usual origin: its rows count from the bottom."""

import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.formats import decoders
from spikewright.events.formats.source import BLOCK, Blocks, EventFile, Room, Sensor, decoded, first_words, read_header


class _Address(NamedTuple):
    layout: int  # one of those that `decoders.aedat2` knows
    darker: int  # the stored polarity that means darker


_DVS128 = _Address(decoders.DVS128, darker=1)
_DVS640 = _Address(decoders.DVS640, darker=0)
_DAVIS = _Address(decoders.DAVIS, darker=0)
_LARGEST_DAVIS = 1024, 512
_CAMERAS: dict[str, tuple[_Address, Sensor | None]] = {
    "dvs128|tmpdiff128": (_DVS128, (128, 128)),
    "dvs640": (_DVS640, (640, 480)),
    "davis128": (_DAVIS, (128, 128)),
    "davis208": (_DAVIS._replace(darker=1), (208, 192)),
    "davis240|dvs240|sbret": (_DAVIS, (240, 180)),
    "davis?346": (_DAVIS, (346, 260)),  # A converter from AEDAT 4 writes DAVI346.
    "davis640": (_DAVIS, (640, 480)),
    "davis": (_DAVIS, None),
}
_USUAL_SENSORS = (240, 180), (346, 260), (640, 480)


def camera_name(header: str) -> str:
    """In lower case, from an AEDAT 2.0 or 3.1 header. It is empty where there is none."""
    named = re.search(r"(?im)^# *(?:AEChip|Source \d+): *(\S+)", header)
    return named[1].lower() if named else ""


def known_camera(name: str) -> tuple[_Address | None, Sensor | None]:
    return next((camera for form, camera in _CAMERAS.items() if re.search(form, name)), (None, None))


def open_aedat2(path: Path) -> EventFile:
    header, start = read_header(path, b"#", b"#end of ascii header")
    following = np.fromfile(path, np.uint8, 4096, offset=start).tobytes()
    if following.startswith(b"#") and following.isascii() and b"\0" not in following:
        raise SpikewrightError("its header is cut off")
    name = camera_name(header) or _camera_by_addresses(header, first_words(path, start, ">u4")[::2])
    address, sensor = known_camera(name)
    if address is None:
        raise SpikewrightError(
            f"its chip is {name[-60:]}; of AEDAT 2.0, DVS128, DVS640 and DAVIS cameras can be read. "
            "In jAER, export its events as text"
        )

    def turned(sensor: Sensor) -> Blocks:
        return decoded(path, start, decoders.aedat2, "<u4", 2, *address, *sensor)

    @cache
    def turned_to_fit() -> Blocks:
        # Turning makes the largest stored coordinate the smallest.
        corners = [(block["x"].min(), block["y"].min()) for block in _all_of(turned(_LARGEST_DAVIS))]
        width, height = np.subtract(_LARGEST_DAVIS, np.min([*corners, _LARGEST_DAVIS], axis=0)).tolist()
        return turned(_smallest_holding(width, height, _USUAL_SENSORS))

    return EventFile(path, "AEDAT 2.0", sensor, turned(sensor) if sensor else lambda *rest: turned_to_fit()(*rest))


def _camera_by_addresses(header: str, addresses: np.ndarray) -> str:
    """For the headers of converters and early recordings, which name no camera."""
    events = addresses[addresses >> 31 == 0]
    if (events >> 16).any() and not (events & 1023).any():  # A DAVIS leaves the lowest ten bits unused.
        return "davis"
    return "dvs640" if " in v2e " in header and (events & 1023).any() else "dvs128"


def with_rows_from_top(blocks: Blocks, sensor: Sensor | None) -> Blocks:
    """For jAER's text and AEDAT 4. Without a `sensor`, the events are read once more to find it."""

    @cache
    def height() -> int:
        if sensor:
            return sensor[1]
        corners = [(int(block["x"].max()) + 1, int(block["y"].max()) + 1) for block in _all_of(blocks)]
        columns, rows = np.max([*corners, (0, 0)], axis=0).tolist()
        return _smallest_holding(columns, rows, ((128, 128), *_USUAL_SENSORS))[1]

    def flipped(records: int, room: Room) -> Iterator[np.ndarray]:
        last_row = height() - 1
        for block in blocks(records, room):
            block["y"] = last_row - block["y"]
            yield block

    return flipped


def _all_of(blocks: Blocks) -> Iterator[np.ndarray]:
    return filter(len, blocks(BLOCK, partial(np.empty, dtype=np.int64)))


def _smallest_holding(width: int, height: int, sensors: tuple[Sensor, ...]) -> Sensor:
    return next((each for each in sensors if width <= each[0] and height <= each[1]), (width, height))
