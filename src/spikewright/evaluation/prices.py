"""What operations cost in picojoules, from TOML files."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError, naming

SHIPPED = ("papers", "integer", "memory")
_SECTIONS = {
    "arithmetic": ("source", "float_add", "float_multiply", "integer_add", "integer_multiply"),
    "memory": ("source", "access", "per_bit_held"),
}
_MOST_BYTES, _MOST_BITS, _MOST_PICOJOULES = 1 << 20, 128, 1e12

ByWidth = float | dict[int, float]
"""One price for any width, or prices at some widths in bits."""


@dataclass(frozen=True)
class Prices:
    name: str
    sources: tuple[str, ...]
    float_add: float
    float_multiply: float
    integer_add: ByWidth
    integer_multiply: ByWidth
    access: float = 0.0
    per_bit_held: float = 0.0

    @property
    def float_multiply_add(self) -> float:
        return float(f"{self.float_multiply + self.float_add:.12g}")  # 3.7 + 0.9 is 4.6, not 4.6000000000000005

    def add(self, bits: int) -> float:
        return _at_size(self.integer_add, bits, 1)

    def multiply(self, bits: int, other_bits: int) -> float:
        return _at_size(self.integer_multiply, bits * other_bits, 2)

    def memory_access(self, bits_held: float) -> float:
        return self.access + self.per_bit_held * bits_held


def _at_size(prices: ByWidth, size: int, power: int) -> float:
    """Linear in width ** power between the listed widths, and in proportion to it beyond them."""
    if not isinstance(prices, dict):
        return prices
    sizes, values = zip(*sorted((bits**power, price) for bits, price in prices.items()), strict=True)
    return float(np.interp(size, sizes, values) * size / np.clip(size, sizes[0], sizes[-1]))


def load_prices(prices: str | Path) -> Prices:
    """A shipped set by its name, or a user's file."""
    if isinstance(prices, str) and prices in SHIPPED:
        return _shipped(prices)
    if not isinstance(prices, str | Path) or not Path(prices).is_file():
        raise SpikewrightError(f"prices must be {', '.join(SHIPPED)} or a TOML file, and there is no file {prices}")
    return _read(Path(prices), f"./{prices}" if str(prices) in SHIPPED else str(prices))


@cache
def _shipped(name: str) -> Prices:
    return _read(Path(__file__).with_name("price_sets") / f"{name}.toml", name)


def _read(path: Path, name: str) -> Prices:
    with naming(path):
        if path.stat().st_size > _MOST_BYTES:
            raise SpikewrightError("it is over 1 MB, so it is no price file")
        try:
            sections = tomllib.loads(path.read_text("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise SpikewrightError(f"it is not TOML in UTF-8: {error}") from None
        _require_keys("the file", sections, ("arithmetic",), tuple(_SECTIONS))
        sources, numbers = [], dict[str, Any]()
        for title, section in sections.items():
            _require_keys(f"[{title}]", section, _SECTIONS[title][1:], _SECTIONS[title])
            sources.append(str(section.pop("source", "no source given")))
            numbers |= {
                key: (_by_width if key.startswith("integer") else _price)(key, value) for key, value in section.items()
            }
        return Prices(name, tuple(sources), **numbers)


def _require_keys(where: str, table: object, needed: tuple[str, ...], known: tuple[str, ...]) -> None:
    if not isinstance(table, dict):
        raise SpikewrightError(f"{where} must be a table")
    if unknown := [key for key in table if key not in known]:
        raise SpikewrightError(f"{where} has the unknown key {unknown[0]!r}; it takes {', '.join(known)}")
    if missing := [key for key in needed if key not in table]:
        raise SpikewrightError(f"{where} lacks {', '.join(missing)}")


def _price(key: str, value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value <= _MOST_PICOJOULES:
        raise SpikewrightError(f"{key} must be a number of picojoules from 0 to {_MOST_PICOJOULES:g}, not {value!r}")
    return float(value)


def _by_width(key: str, value: Any) -> ByWidth:
    if not isinstance(value, dict):
        return _price(key, value)
    if not value or not value.keys() <= set(map(str, range(1, _MOST_BITS + 1))):
        raise SpikewrightError(f"{key} must list widths of 1 to {_MOST_BITS} bits, as in {{ 8 = 0.03, 32 = 0.1 }}")
    return {int(bits): _price(f"{key} at {bits} bits", price) for bits, price in value.items()}
