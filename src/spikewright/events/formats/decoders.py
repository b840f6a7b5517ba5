"""Compiled decoders of the binary formats. Each takes words, its state, and room for events as pairs of int64."""

from typing import Any, NamedTuple

import numpy as np

from spikewright.engine.jit import entry, inlined
from spikewright.engine.vectors import lowest_bit, pointer

LONGEST_RECORD = 32  # bytes
MOST_EVENTS_A_RECORD = 32
# What a decoder keeps between blocks: a fault's number; how many events it left out as off the sensor; the clock
# (times it has wrapped, and its high and low part); EVT3's address; and for AEDAT 3.1 the bytes left of a packet,
# whether it holds events, and their camera. The caller's settings follow.
FAULT, STRAYS, WRAPS, HIGH, LOW, ROW, COLUMN, LEFT, IS_EVENTS, SOURCE, SETTINGS = range(11)
_OFF_SENSOR, _OTHER_CAMERA, _BAD_PACKET, _COMPRESSED, _TWO_SOURCES = range(1, 6)
FAULTS = {
    _OFF_SENSOR: "an address lies off the sensor: the file is damaged, or of another format",
    _OTHER_CAMERA: "many addresses lie off the sensor: it is damaged, or its header names the wrong camera or none",
    _BAD_PACKET: "a packet's header is damaged",
    _COMPRESSED: "a packet is compressed; only the RAW form of AEDAT 3.1 can be read",
    _TWO_SOURCES: "a second camera's events begin",
}


class _Layout(NamedTuple):
    """Where a camera puts an event's fields in the 32 bits of an AEDAT 2.0 address."""

    special_bits: int  # mark frames, motion data and external inputs
    x_shift: int
    x_mask: int
    y_shift: int
    p_shift: int


DVS128, DVS640, DAVIS = range(3)
_DVS128_LAYOUT = _Layout(0x80008000, x_shift=1, x_mask=127, y_shift=8, p_shift=0)
_DVS640_LAYOUT = _Layout(0x80000000, x_shift=1, x_mask=1023, y_shift=11, p_shift=0)
_DAVIS_LAYOUT = _Layout(0x80000400, x_shift=12, x_mask=1023, y_shift=22, p_shift=11)


def fresh_state(*settings: int) -> np.ndarray:
    state = np.array([0] * SETTINGS + [*settings], np.int64)
    state[HIGH] = state[ROW] = state[SOURCE] = -1
    return state


@inlined
def _put(out: np.ndarray, count: int, t: int, x: int, y: int, p: int) -> None:
    out[np.uint64(2 * count)] = t
    out[np.uint64(2 * count + 1)] = x | y << 16 | p << 32


@inlined
def _wraps(wraps: int, before: int, now: int, bits: int) -> int:
    """How often a counter has started again. A late event from just before that counts as before it."""
    if now < before - (1 << bits - 1):
        return wraps + 1
    return wraps - 1 if wraps > 0 and now > before + (1 << bits) - (1 << bits - 8) else wraps


@entry
def dat(words: np.ndarray, state: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    count, wraps, before = len(words) // 2, state[WRAPS], state[HIGH]
    for index in range(count):
        time, word = np.int64(words[2 * index]), np.int64(words[2 * index + 1])
        wraps, before = _wraps(wraps, before, time, 32), time
        _put(out, index, wraps << 32 | time, word & 0x3FFF, word >> 14 & 0x3FFF, word >> 28 & 1)
    state[WRAPS], state[HIGH] = wraps, before
    return 2 * count, count


@entry
def evt2(words: np.ndarray, state: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """Events before the first time word have no time, and are left out as Prophesee's own decoders do."""
    count, wraps, high = 0, state[WRAPS], state[HIGH]
    time = wraps << 34 | high << 6
    for index in range(len(words)):
        word = np.int64(words[index])
        kind = word >> 28
        if kind <= 1 and high >= 0:
            _put(out, count, time | word >> 22 & 63, word >> 11 & 2047, word & 2047, kind)
            count += 1
        elif kind == 8:
            wraps, high = _wraps(wraps, high, word & 0xFFFFFFF, 28), word & 0xFFFFFFF
            time = wraps << 34 | high << 6
    state[WRAPS], state[HIGH] = wraps, high
    return len(words), count


@entry
def evt21(words: np.ndarray, state: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """Pairs of an EVT2 word and a mask of the 32 columns from its x. The setting is the word's place, 0 or 1."""
    wraps, high, place = state[WRAPS], state[HIGH], state[SETTINGS]
    used = count = 0
    while used + 1 < len(words) and 2 * (count + MOST_EVENTS_A_RECORD) <= len(out):
        word, mask = np.int64(words[used + place]), np.int64(words[used + 1 - place])
        kind, used = word >> 28, used + 2
        if kind <= 1 and high >= 0:
            time = wraps << 34 | high << 6 | word >> 22 & 63
            while mask:
                _put(out, count, time, (word >> 11 & 2047) + lowest_bit(mask), word & 2047, kind)
                count, mask = count + 1, mask & mask - 1
        elif kind == 8:
            wraps, high = _wraps(wraps, high, word & 0xFFFFFFF, 28), word & 0xFFFFFFF
    state[WRAPS], state[HIGH] = wraps, high
    return used, count


@entry
def evt3(words: np.ndarray, state: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """Words set the time, the row or a vector's first column, or give events. COLUMN holds a polarity in bit 32."""
    wraps, high, low, row, column = state[WRAPS], state[HIGH], state[LOW], state[ROW], state[COLUMN]
    used, count, most, time = 0, 0, len(out) // 2 - MOST_EVENTS_A_RECORD, wraps << 24 | high << 12 | low
    while used < len(words) and count <= most:
        word = np.int64(pointer(words)[used])
        kind, value, is_known = word >> 12, word & 4095, (high | row) >= 0
        used += 1
        if kind <= 2:  # The two commonest kinds alternate at random, so they are handled without a branch.
            _put(out, count, time, value & 2047, row, value >> 11)
            count += kind >> 1 & is_known
            row = value & 2047 if kind == 0 else row
        elif kind == 3:
            column = value & 2047 | value >> 11 << 32
        elif kind <= 5:
            if column & 0xFFFFFFFF >= 2048:
                state[FAULT] = _OFF_SENSOR
                break
            mask = (value if kind == 4 else value & 255) * is_known
            while True:  # Most vectors hold few events, so three are written before any branch.
                for _ in range(3):
                    _put(out, count, time, column + lowest_bit(mask | 4096), row, 0)
                    count, mask = count + (mask != 0), mask & mask - 1
                if not mask:
                    break
            column += 12 if kind == 4 else 8
        else:
            if kind == 6:
                low = value
            elif kind == 8 and value != high:
                wraps, high, low = _wraps(wraps, high, value, 12), value, 0
            time = wraps << 24 | high << 12 | low
    state[WRAPS], state[HIGH], state[LOW], state[ROW], state[COLUMN] = wraps, high, low, row, column
    return used, count


@entry
def atis(data: np.ndarray, state: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """A row of 240 is no event: it marks an overflow of the camera's 13-bit clock."""
    count, marks = 0, state[WRAPS]
    for start in range(0, len(data) - 4, 5):
        y, high = np.int64(data[start + 1]), np.int64(data[start + 2])
        time = (high & 127) << 16 | np.int64(data[start + 3]) << 8 | np.int64(data[start + 4])
        if y > 240:
            state[FAULT] = _OFF_SENSOR
            break
        _put(out, count, time + (marks << 13), np.int64(data[start]), y, high >> 7)
        count, marks = count + int(y < 240), marks + (y == 240)
    state[WRAPS] = marks
    return len(data) - len(data) % 5, count


@inlined
def _big_endian(words: np.ndarray, index: int) -> Any:
    """A 32-bit word with its bytes reversed, which LLVM makes one instruction."""
    word = np.int64(words[np.uint64(index)])
    return word >> 24 | word >> 8 & 0xFF00 | (word & 0xFF00) << 8 | (word & 0xFF) << 24


@inlined
def _aedat2(words: np.ndarray, state: np.ndarray, out: np.ndarray, layout: _Layout) -> tuple[int, int]:
    darker, last_column, last_row = state[SETTINGS + 1], state[SETTINGS + 2] - 1, state[SETTINGS + 3] - 1
    count, strays, wraps, before = 0, 0, state[WRAPS], state[HIGH]
    for index in range(len(words) // 2):
        word, time = _big_endian(words, 2 * index), _big_endian(words, 2 * index + 1)
        if word & layout.special_bits:
            continue
        # The row takes in any unused bits above it, so that another camera's addresses fall off the sensor.
        x, y = last_column - (word >> layout.x_shift & layout.x_mask), last_row - (word >> layout.y_shift)
        if x | y < 0:
            strays += 1
            continue
        wraps, before = _wraps(wraps, before, time, 32), time
        _put(out, count, wraps << 32 | time, x, y, word >> layout.p_shift & 1 ^ darker)
        count += 1
    state[WRAPS], state[HIGH] = wraps, before
    state[STRAYS] += strays
    if strays > 1 + count // 100 or (strays and not count):
        state[FAULT] = _OTHER_CAMERA
    return len(words) - len(words) % 2, count


@entry
def aedat2(words: np.ndarray, state: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """The settings are the layout, the polarity that means darker, and the sensor's size. Both axes are turned."""
    if state[SETTINGS] == DAVIS:  # The loop is compiled for each layout, as constant shifts are quicker.
        return _aedat2(words, state, out, _DAVIS_LAYOUT)
    if state[SETTINGS] == DVS640:
        return _aedat2(words, state, out, _DVS640_LAYOUT)
    return _aedat2(words, state, out, _DVS128_LAYOUT)


@inlined
def _int32(data: np.ndarray, at: int) -> Any:
    low = np.int64(data[np.uint64(at)]) | np.int64(data[np.uint64(at + 1)]) << 8
    return (low | np.int64(data[np.uint64(at + 2)]) << 16 | np.int64(data[np.uint64(at + 3)]) << 24) << 32 >> 32


@entry
def aedat3(data: np.ndarray, state: np.ndarray, out: np.ndarray) -> tuple[int, int]:
    """Packets with a 28-byte header. Those of type 1 hold events, each marked valid or not; others are skipped."""
    used = count = 0
    while True:
        if state[LEFT] and state[IS_EVENTS]:
            end, high = used + (min(state[LEFT], len(data) - used) & -8), state[WRAPS] << 31
            for at in range(used, end, 8):
                word = _int32(data, at)
                time = high | _int32(data, at + 4) & 0x7FFFFFFF
                _put(out, count, time, word >> 17 & 0x7FFF, word >> 2 & 0x7FFF, word >> 1 & 1)
                count += word & 1
        else:
            end = used + min(state[LEFT], len(data) - used)
        state[LEFT], used = state[LEFT] - (end - used), end
        if state[LEFT] or len(data) - used < 28:
            return used, count
        kind, source = _int32(data, used) & 0xFFFF, _int32(data, used) >> 16 & 0xFFFF
        size, overflow, capacity = _int32(data, used + 4), _int32(data, used + 12), _int32(data, used + 16)
        is_sound = 0 <= _int32(data, used + 24) <= _int32(data, used + 20) <= capacity and size > 0 and overflow >= 0
        if kind == 1 and state[SOURCE] in (-1, source):
            state[SOURCE], state[FAULT] = source, 0 if is_sound and size == 8 else _BAD_PACKET
        else:
            state[FAULT] = _BAD_PACKET if not is_sound else _TWO_SOURCES if kind == 1 else _COMPRESSED * (kind >> 15)
        if state[FAULT] or capacity * size > 1 << 30:
            state[FAULT] = state[FAULT] or _BAD_PACKET
            return used, count
        state[LEFT], state[IS_EVENTS], state[WRAPS], used = capacity * size, kind == 1, overflow, used + 28
