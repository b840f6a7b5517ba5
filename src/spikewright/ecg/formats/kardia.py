"""The leads of an AliveCor Kardia recording (`.atc`)."""

import struct
from pathlib import Path

import numpy as np

from spikewright.ecg.formats.leads import Signal
from spikewright.errors import SpikewrightError

SIGNATURE = b"ALIVE\0\0\0"
_LEADS = {b"ecg ": "I", b"ecg2": "II", b"ecg3": "III", b"ecg4": "aVR", b"ecg5": "aVL", b"ecg6": "aVF"}
_SIGNED_16_BITS = 1


def kardia_signals(path: Path) -> list[Signal]:
    blocks = _blocks(path.read_bytes())
    if len(blocks.get(b"fmt ", b"")) < 5:
        raise SpikewrightError("it is a Kardia file without its format block")
    encoding, fs, nanovolts = struct.unpack_from("<BHH", blocks[b"fmt "])
    if encoding != _SIGNED_16_BITS:
        raise SpikewrightError(f"it is a Kardia file with samples of format {encoding}, and only format 1 is read")
    return [
        Signal.of(np.frombuffer(blocks[tag], "<i2", len(blocks[tag]) // 2) * float(nanovolts), name, fs, "nV")
        for tag, name in _LEADS.items()
        if blocks.get(tag)
    ]


def _blocks(data: bytes) -> dict[bytes, bytes]:
    """After the signature and a version, each block is a tag, a length, its content, and the sum of those bytes."""
    blocks, start = {}, len(SIGNATURE) + 4
    while start < len(data):
        end = start + 8 + int.from_bytes(data[start + 4 : start + 8], "little")
        if end + 4 > len(data):
            raise SpikewrightError(f"it is a Kardia file that is cut off in the block at byte {start:,}")
        if sum(data[start:end]) % 2**32 != int.from_bytes(data[end : end + 4], "little"):
            raise SpikewrightError(f"it is a damaged Kardia file: the block at byte {start:,} fails its checksum")
        blocks[data[start : start + 4]] = data[start + 8 : end]
        start = end + 4
    return blocks
