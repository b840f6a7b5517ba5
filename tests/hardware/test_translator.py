"""Portable kernels give the same bits in Numba and in C, and what would not is refused."""

import firmware
import numpy as np
import pytest

from spikewright.engine import jit
from spikewright.engine.portable import abs_lanes, called, entry, exp, inlined, lanes, log, sum_lanes
from spikewright.exporters.translator.program import kind_of, table, translate
from spikewright.exporters.translator.values import FLOAT, INT32, Array, Untranslatable

TENTH = 0.1
_ROWS, _RESULTS = 400, 12


@inlined
def _split(number):
    return number // 7, number % 7


@called
def _bump(values):
    values[0] += 1
    return values[0]


@entry
def _corners(floats, wholes, results):
    """Where C and Python differ unless the translator takes care."""
    for row in range(len(wholes) - 8):
        x, long, out = floats[row], wholes[row], results[row]
        quotient, rest = _split(long)
        out[0], out[1], out[2] = quotient, rest, long // 8 + long % 4
        out[3] = x * TENTH + long / 3 - 0.7 * (1 / 3)
        out[4], out[5], out[6] = np.sqrt(abs(x)), log(abs(x)), exp(x)
        one, other = x, 2.5
        one, other = other, one - other
        out[7] = (rest or -1) * one + (other if -1 < x <= 1 and not (rest > 5 or long < 0) else 0)
        out[8] = sum_lanes(abs_lanes(lanes(floats, row)))
        out[9] = 0
        for _ in range(int(out[1])):
            out[1] -= 1
            _bump(out[9:])
        for index, each in enumerate((x, one)):
            out[10 + index] = min(each, 1, max(x, -2.0))


def test_c_and_numba_give_the_same_bits(tmp_path):
    rng = np.random.default_rng(0)
    floats = np.float32(rng.normal(size=_ROWS + 8) * 10.0 ** rng.choice([-42, -9, 0, 0, 1, 30], _ROWS + 8))
    wholes = rng.integers(-(2**40), 2**40, _ROWS + 8) >> rng.integers(0, 40, _ROWS + 8)
    expected = np.zeros((_ROWS, _RESULTS), np.float32)
    _corners(floats, wholes, expected)
    program = [
        "#include <stdbool.h>\n#include <stdint.h>\n#include <stdio.h>",
        translate({_corners: [kind_of(floats), kind_of(wholes), Array(FLOAT, expected.shape)]}),
        table("x", floats) + table("n", wholes),
        f"int main(void) {{ static float out[{_ROWS}][{_RESULTS}]; test_translator_corners(x, n, out);",
        f'for (int i = 0; i < {expected.size}; i++) printf("%d\\n",',
        f"bits_of(out[i / {_RESULTS}][i % {_RESULTS}])); }}\n",
    ]
    (tmp_path / "main.c").write_text("\n".join(program))
    found = np.array(firmware.build_natively(tmp_path)().split(), np.int32)
    assert (found == expected.view(np.int32).ravel()).all()

    x, n = floats[:_ROWS], wholes[:_ROWS]
    tenth, three, constant = np.float32(TENTH), np.float32(3), np.float32(0.7) * np.float32(1 / 3)
    assert (expected[:, 3] == x * tenth + np.float32(n) / three - constant).all()
    assert (expected[:, 9] == n % 7).all()
    is_normal = np.abs(x) > 1e-37
    assert expected[is_normal, 5] == pytest.approx(np.log(np.abs(x[is_normal]).astype(float)), rel=3e-7, abs=1e-7)
    assert expected[:, 6] == pytest.approx(np.exp(x.astype(float).clip(-60, 60)), rel=5e-6, abs=0)


_DOUBLES = np.ones(3)


def _library(values, count):
    return np.log(values[0])


def _other_arithmetic(values, count):
    return _in_float64(count)


_in_float64 = jit.called(_other_arithmetic)


def _power(values, count):
    return values[0] ** 2


def _two_types(values, count):
    total = 0
    total += values[0]


def _after_its_loop(values, count):
    for index in range(count):
        values[index] = 0
    return index


def _unordered(values, count):
    return _bump(values) + values[0]


def _from_the_end(values, count):
    return values[-1]


def _wide_table(values, count):
    return _DOUBLES[count]


def _allocates(values, count):
    return [count]


def _raises(values, count):
    assert count


@called
def _recursive(values, count):
    return _recursive(values, count)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (called(_library), "log is not a portable kernel"),
        (called(_other_arithmetic), "_other_arithmetic is not a portable kernel"),
        (called(_power), "the operator Pow"),
        (called(_two_types), "both int32_t and float: total"),
        (called(_after_its_loop), "index is read before it is set, or outside its loop"),
        (called(_unordered), "whether test_translator_bump"),
        (called(_from_the_end), "from 0 on"),
        (called(_wide_table), "float64 is not one of the portable types"),
        (called(_allocates), "the List expression"),
        (called(_raises), "the Assert statement"),
        (_recursive, "recursive"),
    ],
)
def test_what_would_differ_is_refused_with_its_place(kernel, message):
    with pytest.raises(Untranslatable, match=rf"test_translator.py, line \d+, in {kernel.__name__}: .*{message}"):
        translate({kernel: [Array(FLOAT, (8,)), INT32]})
