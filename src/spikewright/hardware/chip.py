"""A chip's limits and costs, from a TOML file."""

import tomllib
from dataclasses import dataclass, fields, is_dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from spikewright.errors import SpikewrightError, naming, require_choice

_SHIPPED = Path(__file__).with_name("chips")
Cost = tuple[float, float]
"""Picojoules and nanoseconds."""


@dataclass(frozen=True)
class Limits:
    source: str
    cores: int
    cores_a_tile: int
    compartments: int
    input_axons: int
    output_axons: int
    synapse_bytes: int
    thresholds: int
    soft_reset_compartments: int
    longest_delay: float
    signed_spikes: bool
    max_pools: bool


@dataclass(frozen=True)
class SynapseMemory:
    source: str
    weight_bits: int
    index_bits: float
    delay_bits: float
    entry_synapses: int
    entry_header_bits: float
    word_bits: int


@dataclass(frozen=True)
class OperationCosts:
    source: str
    synapse: Cost
    active_compartment: Cost
    idle_compartment: Cost
    spike: Cost
    message_out: Cost
    message_in: Cost
    barrier_us: dict[int, float]


@dataclass(frozen=True)
class Host:
    source: str
    management_us_a_step: float
    io_ms: float
    io_values: int
    x86_mw: float


@dataclass(frozen=True)
class Chip:
    """A neuromorphic chip's limits, and the time and energy of its operations, as its TOML file gives them."""

    name: str
    arithmetic: str
    limits: Limits
    synapse_memory: SynapseMemory
    operations: OperationCosts
    host: Host

    def __post_init__(self) -> None:
        require_choice("arithmetic", self.arithmetic, ("loihi", "none"))

    @property
    def sources(self) -> dict[str, str]:
        return {name: part.source for name, part in vars(self).items() if is_dataclass(part)}  # type: ignore[union-attr]


def load_chip(path_or_name: str | Path = "loihi") -> Chip:
    """Read a shipped chip by its name, or your own from a TOML file with the same keys as `loihi.toml`."""
    shipped = {path.stem: path for path in _SHIPPED.glob("*.toml")}
    path = Path(path_or_name) if Path(path_or_name).is_file() else shipped.get(str(path_or_name).lower())
    if path is None:
        raise SpikewrightError(f"{path_or_name} is neither a file nor a known chip ({', '.join(shipped)})")
    with naming(path):
        try:
            return _checked(tomllib.loads(path.read_text("utf-8-sig")), Chip, "the file")
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise SpikewrightError(f"it is not TOML: {error}") from None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and isfinite(value) and value >= 0


def _checked(value: Any, kind: Any, name: str) -> Any:
    if is_dataclass(kind) and isinstance(value, dict):
        kinds = {field.name: field.type for field in fields(kind)}
        if odd := sorted(kinds.keys() ^ value.keys()):
            raise SpikewrightError(f"{name} {'lacks' if odd[0] in kinds else 'has the unknown key'} {odd[0]!r}")
        return kind(**{key: _checked(value[key], kinds[key], key) for key in kinds})  # type: ignore[operator]
    if kind == Cost and isinstance(value, list) and len(value) == 2 and all(map(_is_amount, value)):
        return tuple(value)
    if kind == dict[int, float] and isinstance(value, dict) and "1" in value and all(map(str.isdecimal, value)):
        return {int(tiles): _checked(each, float, name) for tiles, each in value.items()}
    if _is_amount(value) if kind is float else type(value) is kind and (kind is not int or 0 < value < 2**40):
        return value
    forms = {int: "a whole number above zero", float: "a number from zero up", bool: "true or false", str: "text"}
    forms |= {Cost: "[picojoules, nanoseconds]", dict[int, float]: "a table like { 1 = 0.6, 4 = 1.4 }"}  # type: ignore[dict-item]
    raise SpikewrightError(f"{name} must be {forms.get(kind, 'a table')}, not {value!r}")
