"""Formats that hold events or pictures but are not read, each with the way forward."""

import re

SUFFIXES = (".bag", ".mcap", ".db3", ".es", ".mat", ".parquet", ".aedz")
_AS_COLUMNS = "save its events as the columns t, x, y and p of a .npz or .csv file"
_FORMATS = {
    rb"#ROSBAG V": f"a ROS bag. With the rosbags package, {_AS_COLUMNS}",
    rb"\x89MCAP": f"an MCAP file, as ROS 2 records. With the rosbags package, {_AS_COLUMNS}",
    rb"SQLite format 3": f"an SQLite database, as ROS 2 records. With the rosbags package, {_AS_COLUMNS}",
    rb"Event Stream[\0-\x02]": "an Event Stream (.es) file. Convert it to AEDAT 4 or CSV with faery",
    rb"MATLAB \d\.\d MAT-file": f"a MATLAB file. In MATLAB or SciPy, {_AS_COLUMNS}",
    rb"PAR1": f"a Parquet table. With pandas, {_AS_COLUMNS}",
    rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|xl/|docProps/|mimetype)": "a spreadsheet. Save it as CSV",
    rb"PK\x03\x04.{26}[^\0]*data\.pkl|\x80[\x02-\x05]": (
        f"a pickle, which could run code when loaded. In Python, {_AS_COLUMNS}"
    ),
    # A .npz is a ZIP archive too. The name of the first member starts at byte 30.
    rb"PK\x03\x04.{26}(?![^\0]*\.npy)": "a ZIP archive. Unpack it first",
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar": "an archive. Unpack it first",
    rb"\xff\xfe.\0|\xfe\xff\0": "UTF-16 text. Save it as UTF-8",
    rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*": "a picture. `spikewright events simulate` makes events of it",
    rb".{4}ftyp|RIFF.{4}AVI |\x1a\x45\xdf\xa3": (
        "a film. Save its frames as pictures, and `spikewright events simulate --fps` makes events of them"
    ),
}


def unread_format(start: bytes) -> str | None:
    """What a file that starts with these bytes is, to follow "it is"."""
    return next((name for magic, name in _FORMATS.items() if re.match(magic, start, re.DOTALL)), None)
