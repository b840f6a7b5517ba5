"""Writers of each binary event format, from its specification."""

import io
import struct
from itertools import groupby

import cramjam
import h5py
import numpy as np

DAT_HEADER = b"% Data file containing CD events.\n% Version 2\n\x0c\x08"


def columns(events):
    return (events[name].astype(np.int64) for name in "txyp")


def dat(events):
    t, x, y, p = columns(events)
    return DAT_HEADER + np.column_stack([t, x | y << 14 | p << 28]).astype("<u4").tobytes()


def evt2(events, header=b"% evt 2.0\n% end\n"):
    t, x, y, p = columns(events)
    words = np.column_stack(
        [8 << 28 | t >> 6 & 0xFFFFFFF, np.full(len(t), 10 << 28), p << 28 | (t & 63) << 22 | x << 11 | y]
    )
    is_new = np.diff(t >> 6, prepend=-1) != 0
    return header + words[np.column_stack([is_new, is_new & (x == 0), x >= 0])].astype("<u4").tobytes()


def evt21(events, header=b"% format EVT21;height=320;width=320\n% end\n", is_legacy=False):
    """Events that differ only in rising columns of one group of 32 share a word."""
    words, high = [], None
    for t, x, y, p in events.tolist():
        if t >> 6 != high:
            words.append([0, 8 << 28 | (high := t >> 6) & 0xFFFFFFF])
        word = p << 28 | (t & 63) << 22 | (x & ~31) << 11 | y
        if words[-1][1] != word or words[-1][0] >> (x & 31):
            words.append([0, word])
        words[-1][0] |= 1 << (x & 31)
    return header + np.array(words, "<u4").reshape(-1, 2)[:, :: -1 if is_legacy else 1].tobytes()


def _ecf_runs(values, form, count_bits):
    longest, runs = (1 << count_bits) - 1, ((value, len(list(run))) for value, run in groupby(values.tolist()))
    return b"".join(
        struct.pack(form, value << count_bits | min(count, longest)) + struct.pack("<H", count) * (count >= longest)
        for value, count in runs
    )


def _ecf_packed(values, size):
    a, b, c, d = np.pad(values, (0, -len(values) % 4)).reshape(-1, 4).T
    one, two, three = 2 * size, 4 * size, 6 * size
    words = [a << one | b % (1 << one), b >> one << two | c % (1 << two), c >> two << three | d]
    return np.column_stack(words).astype(f"<u{size}").tobytes()


def ecf_chunk(events, flags):
    t, x, y, p = columns(events)
    parts, now = [struct.pack("<IQ", len(t) << 2 | flags, t[0])], t[0]
    for time, run in groupby(t.tolist()):
        step, count, now = time - now, len(list(run)), time
        if step >= 15:
            parts.append(bytes(0xF0 | int(digit, 16) for digit in reversed(f"{step:x}")))
        parts += [bytes([step * (step < 15) << 4 | min(count, 15)]), struct.pack("<H", count) * (count >= 15)]
    if flags & 2:
        return b"".join([*parts, _ecf_packed(y << 12 | x << 1 | p, 4)])
    parts.append(_ecf_runs(y, "<H", 5))
    if flags & 1:
        return b"".join([*parts, _ecf_packed(x << 1 | p, 2)])
    words, last = [], 0
    for column in x.tolist():
        if words and last < column <= (words[-1] >> 5) + 5:
            words[-1] |= 32 >> column - (words[-1] >> 5)
        else:
            words.append(column << 5)
        last = column
    return b"".join([*parts, np.array(words, "<u2").tobytes(), _ecf_runs(p, "<B", 7)])


def prophesee_hdf5(events, flags=None, chunk=16_384):
    """Plain, or compressed with ECF in the form that `flags` name."""
    kind = np.dtype([("x", "<u2"), ("y", "<u2"), ("p", "<i2"), ("t", "<i8")], align=True)
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.attrs["geometry"], file["EXT_TRIGGER/events"] = "1280x720", np.zeros(2, [("p", "<i2"), ("t", "<i8")])
        if flags is None:
            file["CD/events"] = events[[*"xypt"]].astype(kind)
        else:
            options = {"chunks": (chunk,), "maxshape": (None,), "compression": 36559, "allow_unknown_filter": True}
            table = file.create_dataset("CD/events", len(events), kind, **options)
            for start in range(0, len(events), chunk):
                table.id.write_direct_chunk((start,), ecf_chunk(events[start : start + chunk], flags))
    return content.getvalue()


def evt3(events, header=b"% format EVT3;height=720;width=1280\n% end\n"):
    """An event at an even x goes in a vector, as its second bit where there is room."""
    words, high = [], None
    for t, x, y, p in events.tolist():
        words += [8 << 12 | each & 4095 for each in ([t >> 12] if high is None else range(high + 1000, t >> 12, 1000))]
        words += [8 << 12 | t >> 12 & 4095, 6 << 12 | t & 4095, y]
        if x % 2 or x < 9:
            words.append(2 << 12 | p << 11 | x)
        else:
            words += [3 << 12 | p << 11 | x - 9, 5 << 12, 4 << 12 | 2]
        high = t >> 12
    return header + np.array(words, "<u2").tobytes()


def atis(events):
    t, x, y, p = columns(events)
    return np.column_stack([x, y, p << 7 | t >> 16, t >> 8, t]).astype(np.uint8).tobytes()


def aedat2(events, chip=b"eu.seebetter.ini.chips.davis.Davis346red", sensor=(346, 260)):
    """As jAER's cameras send them: both axes backwards, and on a DVS128 a polarity of 0 for brighter."""
    t, x, y, p = columns(events)
    if b"DVS128" in chip:
        address = 127 - y << 8 | 127 - x << 1 | 1 - p
    else:
        x, y = sensor[0] - 1 - x, sensor[1] - 1 - y
        address = y << 11 | x << 1 | p if b"DVS640" in chip else y << 22 | x << 12 | p << 11
    frames = np.column_stack([np.full(len(t), 1 << 31 | 77), t, address, t])
    return b"#!AER-DAT2.0\r\n# AEChip: " + chip + b"\r\n" + frames.astype(">u4").tobytes()


def aedat3(events, packet=3, has_frames=True):
    parts = [b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DAVIS346B\r\n#!END-HEADER\r\n"]
    cuts = np.union1d(np.flatnonzero(np.diff(events["t"] >> 31)) + 1, np.arange(packet, len(events), packet))
    for part in np.split(events, cuts.astype(int)) if len(events) else ():
        t, x, y, p = columns(part)
        parts += [struct.pack("<hhiiiiii", 2, 1, 38, 8, 0, 1, 1, 1) + b"\1" * 38] * has_frames
        parts.append(struct.pack("<hhiiiiii", 1, 1, 8, 4, t[0] >> 31, len(t) + 1, len(t) + 1, len(t)))
        parts.append(struct.pack("<II", 6, 0))  # not valid
        parts.append(np.column_stack([x << 17 | y << 2 | p << 1 | 1, t & 0x7FFFFFFF]).astype("<u4").tobytes())
    return b"".join(parts)


def aedat4(events, compression=1, packet=3, module="capture"):
    def stream(number, kind):
        sizes = '<attr key="sizeX" type="int">346</attr><attr key="sizeY" type="int">260</attr>'
        facts = f'<attr key="typeIdentifier">{kind}</attr><attr key="originalModuleName">{module}</attr>'
        return f'<node name="{number}">{facts}<node name="info">{sizes}</node></node>'

    text = f'<dv><node name="outInfo">{stream(0, "FRME")}{stream(1, "EVTS")}</node></dv>'.encode()
    header = (
        struct.pack("<I4s5H2xiiqII", 20, b"IOHE", 10, 20, 4, 8, 16, 12, compression, -1, 4, len(text)) + text + b"\0"
    )
    parts = [b"#!AER-DAT4.0\r\n", struct.pack("<I", len(header)), header]
    compress = (bytes, cramjam.lz4.compress, None, cramjam.zstd.compress)[compression]
    for start in range(0, len(events), packet):
        rows = events[start : start + packet].view(np.int64).tobytes()
        body = struct.pack("<I4s3H2xiII", 16, b"EVTS", 6, 8, 4, 8, 4, len(rows) // 16) + rows
        body = bytes(compress(struct.pack("<I", len(body)) + body))
        parts += [struct.pack("<ii", 0, 3), b"???", struct.pack("<ii", 1, len(body)), body]
    return b"".join(parts)
