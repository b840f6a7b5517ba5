"""Formats that hold events or pictures but are not read, each with the way forward."""

import re
from pathlib import Path

from spikewright.files.formats import CONTAINER_ADVICE, Format, format_of

SUFFIXES = (".bag", ".mcap", ".db3", ".es", ".mat", ".parquet", ".aedz")
AS_COLUMNS = "save its events as the columns t, x, y and p of a .npz or .csv file"
_ADVICE = CONTAINER_ADVICE | {
    Format.MATLAB: f"in MATLAB or SciPy, {AS_COLUMNS}",
    Format.PARQUET: f"with pandas, {AS_COLUMNS}",
    Format.ARROW: f"with pandas, {AS_COLUMNS}",
    Format.PICKLE: f"loading it could run code, so {AS_COLUMNS}",
    Format.TORCH_SAVE: f"loading it could run code, so {AS_COLUMNS}",
    Format.SPREADSHEET: "save it as CSV",
    Format.IMAGE: "`spikewright events simulate` makes events of it",
}
# Formats that only this reader meets, by their first bytes.
_OTHERS = {
    rb"#ROSBAG V": f"a ROS bag: with the rosbags package, {AS_COLUMNS}",
    rb"\x89MCAP": f"an MCAP file, as ROS 2 records: with the rosbags package, {AS_COLUMNS}",
    rb"SQLite format 3": f"an SQLite database, as ROS 2 records: with the rosbags package, {AS_COLUMNS}",
    rb"Event Stream[\x00-\x02]": "an Event Stream (.es) file: convert it to AEDAT 4 or CSV with faery",
    rb"\xff\xfe.\0|\xfe\xff\0": "UTF-16 text: save it as UTF-8",
    rb".{4}ftyp|RIFF.{4}AVI |\x1a\x45\xdf\xa3": (
        "a film: save its frames as pictures, and `spikewright events simulate --fps` makes events of them"
    ),
}


def unread_by_start(start: bytes) -> str | None:
    """What starts with these bytes and what to do about it, to follow "it is"."""
    return next((name for magic, name in _OTHERS.items() if re.match(magic, start, re.DOTALL)), None)


def unread_format(path: Path, start: bytes) -> str | None:
    """The same for a file, of which more than the start can be looked at."""
    if other := unread_by_start(start):
        return other
    return f"{kind}: {_ADVICE[kind]}" if (kind := format_of(path)) and kind in _ADVICE else None
