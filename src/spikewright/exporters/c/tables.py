"""Constant arrays, each in the narrowest type that holds it."""

from dataclasses import dataclass

import numpy as np

from spikewright.engine.memory import round_up
from spikewright.errors import SpikewrightError
from spikewright.exporters.c.literals import numbers
from spikewright.network.synapses import by_position

_MOST_WEIGHTS = 1 << 26
_TYPES = (np.int8, np.uint8, np.int16, np.int32)


@dataclass(frozen=True)
class Array:
    """A template writes it as its name."""

    name: str
    dtype: np.dtype
    size: int

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return f"{self.dtype.name}_t"

    @property
    def bytes(self) -> int:
        """With the padding that lets any other array follow it."""
        return round_up(self.size * self.dtype.itemsize, 4)


def struct_bytes(fields: list[Array], alignment: int, before: int = 0) -> int:
    """With the widest fields first, only the end of a struct is padded. They follow `before` other bytes."""
    return round_up(before + sum(each.size * each.dtype.itemsize for each in fields), alignment)


def require_few_weights(count: int) -> None:
    if count > _MOST_WEIGHTS:
        raise SpikewrightError(f"the network has over {_MOST_WEIGHTS:,} weights, too many for a source file")


def narrowest_type(lowest: int, highest: int) -> np.dtype:
    return np.dtype(next(each for each in _TYPES if np.iinfo(each).min <= lowest and highest <= np.iinfo(each).max))


class Tables:
    def __init__(self) -> None:
        self.declarations: dict[Array, str] = {}

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.declarations)

    def add(self, name: str, values: np.ndarray, dtype: type | None = None, attribute: str = "") -> Array:
        values = values if values.size else np.zeros(1, int)
        array = Array(name, np.dtype(dtype) if dtype else narrowest_type(values.min(), values.max()), values.size)
        self.declarations[array] = f"static const {array.type} {name}[{array.size}]{attribute} = {numbers(values)};"
        return array

    def add_grid(self, name: str, values: np.ndarray, dtype: type | None = None) -> str:
        """The C expression for the value at channel c, row y and column x.

        Such values mostly differ only at the borders, so rows that are alike are stored once, and so are columns.
        """
        index, step = "c", len(values)
        for axis, position, title in ((2, "x", "columns"), (1, "y", "rows")):
            lines = [line.tobytes() for line in np.moveaxis(values, axis, 0)]
            _, distinct, places = np.unique(np.array(lines, object), return_index=True, return_inverse=True)
            values = values.take(distinct, axis)
            if len(distinct) > 1:
                index = f"(int32_t){self.add(f'{name}_{title}', places)}[{position}] * {step} + {index}"
            step *= len(distinct)
        return f"{self.add(name, by_position(values), dtype)}[{index}]"
