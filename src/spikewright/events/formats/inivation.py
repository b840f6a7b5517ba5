"""iniVation's AEDAT 3.1 and 4. Version 2.0 is in `jaer`."""

import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.events.arrays import EVENT
from spikewright.events.formats import decoders, jaer
from spikewright.events.formats.source import Blocks, EventFile, Room, decoded, read_header, warn_of_cut

_VERSION_4 = b"#!AER-DAT4.0\r\n"
_LARGEST_PACKET = 1 << 27


def open_aedat(path: Path) -> EventFile:
    with path.open("rb") as file:
        version = file.read(12)[9:].decode("latin-1")
    if version not in ("2.0", "3.1", "4.0"):
        raise SpikewrightError(
            f"its AEDAT version is {version!r}; 2.0, 3.1 and 4.0 can be read. In jAER, play it and record it again"
        )
    return {"2.0": jaer.open_aedat2, "3.1": _aedat3, "4.0": _aedat4}[version](path)


def _aedat3(path: Path) -> EventFile:
    header, start = read_header(path, b"#", b"#!end-header")
    if not header.rstrip().upper().endswith("#!END-HEADER"):
        raise SpikewrightError("its header is cut off")
    _, sensor = jaer.known_camera(jaer.camera_name(header))
    return EventFile(path, "AEDAT 3.1", sensor, decoded(path, start, decoders.aedat3, "u1", 8))


def _field(buffer: bytes | memoryview, number: int) -> int | None:
    """Where a field of a FlatBuffer's root table lies, unless it has its default."""
    (table,) = struct.unpack_from("<I", buffer)
    fields = table - struct.unpack_from("<i", buffer, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", buffer, fields)[0]:
        return None
    (offset,) = struct.unpack_from("<H", buffer, fields + 4 + 2 * number)
    return table + offset if offset else None


def _vector(buffer: bytes | memoryview, number: int, item_size: int) -> memoryview:
    if (place := _field(buffer, number)) is None:
        return memoryview(b"")
    place += struct.unpack_from("<I", buffer, place)[0]
    end = place + 4 + item_size * struct.unpack_from("<I", buffer, place)[0]
    if end > len(buffer):
        raise struct.error("a vector reaches past its end")
    return memoryview(buffer)[place + 4 : end]


def _aedat4(path: Path) -> EventFile:
    """A header with the compression, the place of an index and the streams as XML; then packets of any stream."""
    try:
        with path.open("rb") as file:
            file.seek(len(_VERSION_4))
            header = file.read(min(struct.unpack("<I", file.read(4))[0], 1 << 24))
            start = file.tell()
        compression, index = (
            default if (place := _field(header, number)) is None else struct.unpack_from(form, header, place)[0]
            for number, form, default in ((0, "<i", 0), (1, "<q", -1))
        )
        nodes = ElementTree.fromstring(bytes(_vector(header, 2, 1))).iterfind("node[@name='outInfo']/node")
        streams = [each for each in nodes if each.findtext("attr[@key='typeIdentifier']") == "EVTS"]
        numbers = [int(each.get("name", "")) for each in streams]
        sizes = [int(each.findtext(f"node/attr[@key='size{axis}']", "0")) for each in streams for axis in "XY"]
    except (struct.error, ElementTree.ParseError, ValueError, LookupError) as error:
        raise SpikewrightError(f"its header is cut off or damaged ({error})") from None
    if len(streams) != 1:
        raise SpikewrightError(
            f"it holds {len(streams)} streams of events, not one. In DV, export one camera's events by themselves"
        )
    if not 0 <= compression <= 4:
        raise SpikewrightError(f"it has the unknown compression {compression}")
    places, sensor = range(start, index if index >= start else 2**62), (sizes[0], sizes[1]) if any(sizes) else None
    blocks: Blocks = partial(_packets, path, places, numbers[0], compression)
    if streams[0].findtext("attr[@key='originalModuleName']") == "jAER":
        blocks = jaer.with_rows_from_top(blocks, sensor)
    return EventFile(path, "AEDAT 4", sensor, blocks, 5)


def _packets(
    path: Path, places: range, stream: int, compression: int, records: int, room: Room
) -> Iterator[np.ndarray]:
    import cramjam

    codec = (None, cramjam.lz4, cramjam.lz4, cramjam.zstd, cramjam.zstd)[compression]
    unpacked, held, count, length = (
        np.empty(_LARGEST_PACKET if codec else 0, np.uint8),
        bytearray(),
        0,
        path.stat().st_size,
    )
    with path.open("rb") as file:
        place = places.start
        while place < min(places.stop, length):
            file.seek(place)
            number, size = struct.unpack("<iI", file.read(8).ljust(8, b"\0"))
            if size > _LARGEST_PACKET:
                raise SpikewrightError(f"the packet at byte {place:,} claims {size:,} bytes")
            if number == stream and place + 8 + size <= length:
                packet = memoryview(file.read(size))
                try:
                    packet = unpacked.data[: codec.decompress_into(packet, unpacked)] if codec else packet
                    if packet[8:12] != b"EVTS":
                        raise struct.error("it holds no events")
                    held += _vector(packet[4:], 0, EVENT.itemsize)
                except (struct.error, cramjam.DecompressionError) as error:
                    raise SpikewrightError(f"the packet at byte {place:,} is damaged ({error})") from None
            place += 8 + size
            if len(held) >= records * EVENT.itemsize or place >= min(places.stop, length):
                # The events have our own layout, but for what the padding and the flag's other bits may hold.
                words, held = np.frombuffer(held, np.int64), bytearray()
                words[1::2] &= (1 << 33) - 1
                count += len(words) // 2
                yield words.view(EVENT)
    if place > length or length < places.stop < 2**62:
        warn_of_cut(path, count)
