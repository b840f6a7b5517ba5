"""PhysioNet databases, downloaded once into a cache and checked against the publisher's checksums."""

import os
import re
from pathlib import Path

import pooch

from spikewright.errors import SpikewrightError
from spikewright.runtime.progress import note, progress

_CHECKSUMS = "SHA256SUMS.txt"
_RECORD_FILE = re.compile(r"^([0-9a-f]{64}) +(\w+\.(?:hea|dat|atr))\s*$", re.MULTILINE)


def fetch_physionet(database: str, version: str) -> Path:
    """The folder that holds the database's records. An interrupted download goes on where it stopped."""
    folder = Path(os.environ.get("SPIKEWRIGHT_CACHE") or pooch.os_cache("spikewright")) / database / version
    site = os.environ.get("SPIKEWRIGHT_PHYSIONET", "https://physionet.org/files").rstrip("/")
    address = f"{site}/{database}/{version}"
    pooch.get_logger().setLevel("WARNING")

    def fetch(name: str, checksum: str | None) -> Path:
        try:
            return Path(pooch.retrieve(f"{address}/{name}", checksum, name, folder))
        except (OSError, ValueError) as error:
            raise SpikewrightError(
                f"could not download {address}/{name}: {error}\n"
                "To work offline, give a folder that holds the records instead of the name."
            ) from error

    if not (folder / _CHECKSUMS).exists():
        note(f"Downloading {database} from {address} into {folder}")
    files = _RECORD_FILE.findall(fetch(_CHECKSUMS, None).read_text("utf-8", "replace"))
    if not files:
        (folder / _CHECKSUMS).unlink()
        raise SpikewrightError(f"{address}/{_CHECKSUMS} lists no records")
    for checksum, name in progress(files, f"Fetching {database}"):
        fetch(name, checksum)
    return folder
