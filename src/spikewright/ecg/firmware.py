"""The whole monitor as C99: the kernels of `live` translated, its networks exported, and a little C to join them."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.ecg.beats import CLASSES
from spikewright.ecg.firmware_vectors import raw_vector
from spikewright.ecg.learning import Learning
from spikewright.ecg.live.decisions import decide
from spikewright.ecg.live.episodes import BEAT, DECISIONS, KINDS, NOTICE, NOTICES_A_FINDING, STILL_OPEN
from spikewright.ecg.live.frontend import FrontEnd, feature_columns
from spikewright.ecg.live.pipeline import advance, hand_over
from spikewright.ecg.live.state import FEATURES, FINDING, RATE, REASONS, STATE, WINDOW_FEATURES
from spikewright.ecg.live.teaching import RESPONSES, add_learning
from spikewright.ecg.monitor import Monitor
from spikewright.ecg.networks import Model
from spikewright.errors import SpikewrightError
from spikewright.exporters.c.folder import Export, file_names
from spikewright.exporters.c.inputs import inputs_of
from spikewright.exporters.c.layers import c_name
from spikewright.exporters.c.render import render
from spikewright.exporters.to_c import to_c
from spikewright.exporters.translator.program import kind_of, table, translate
from spikewright.exporters.translator.values import BOOL, FLOAT, INT8, INT32, Array, Kind, Record, literal
from spikewright.models.loading import load_as, load_network
from spikewright.models.sequence import SequenceNetwork
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.populations import INPUT_LIMIT

_ROLES = ("beats", "rhythm", "af")
_LONGEST_NAME = 17  # leaves room for a role in a network's name
_BLOCKS_A_SECOND = 100  # Samples wait this short a time, as each call of the front end has a fixed cost.
_OFFSET_BITS, _LARGEST_OFFSET = 56, 63
# Bounds on a Cortex-M4 with its FPU at -O2 and -Os, which tests check. The code is with its constants and library
# routines, and without the networks.
_CODE_BYTES, _LEARNING_CODE_BYTES, _STACK_BYTES = 39_400, 700, 1200
_SMALL_FIELDS_BYTES = 64  # of a monitor, with its padding


@dataclass(frozen=True, eq=False)
class _Network:
    role: str
    model: SpikingNetwork
    export: Export

    @property
    def name(self) -> str:
        return self.export.name

    @property
    def units(self) -> np.ndarray:
        return self.model.circuit.logit_units.ravel() / self.model.circuit.averaged_steps

    @property
    def logits(self) -> Array:
        return Array(FLOAT, (1, len(self.units)))

    def scaling_tables(self) -> dict[str, np.ndarray]:
        """For each input its feature's column, offset and gain, and each logit's unit, as `binary64.c` takes them."""
        (only,) = inputs_of(self.model.circuit).values()
        columns, order = feature_columns(self.model.preprocessing), only.order.ravel()
        offsets, gains = (
            np.resize(each.astype(np.float64), len(order)) for each in (only.coding.offset, only.coding.gain)
        )
        if np.abs(offsets).max() > _LARGEST_OFFSET or min(gains.min(), self.units.min()) < 0:
            raise SpikewrightError(f"the {self.role} network was not calibrated on the monitor's features")
        offsets, places = np.unique(np.ldexp(offsets, _OFFSET_BITS).astype(np.int64), return_inverse=True)
        tables = {
            "columns": (order if columns is None else columns[order]).astype(np.int16),
            "offsets": offsets,  # Most are zero.
            "offset_places": places.astype(np.int8 if len(offsets) < 128 else np.int16),
            "gains": gains.view(np.int64),
            "units": self.units.view(np.int64),
        }
        return {f"{self.role}_{name}": values for name, values in tables.items()}


def source_names(name: str) -> list[str]:
    """Of all the files but the example and the build files."""
    if len(name) > _LONGEST_NAME:
        raise SpikewrightError(f"the monitor's name may have up to {_LONGEST_NAME} characters, not {len(name)}")
    return [*_own_sources(name).values(), *(f"{name}_{role}.{ending}" for role in _ROLES for ending in "hc")]


def _own_sources(name: str) -> dict[str, str]:
    return file_names(name, "monitor") | {"state.h": f"{name}_state.h"}


def monitor_to_c(
    fs: float,
    model: Model = "heartbeat",
    *,
    rhythm_model: Model = "heart-rhythm",
    af_model: Model = "heart-af",
    learning: Learning | str | Path | None = None,
    name: str = "ecg",
) -> Export:
    """C that gives the results of a `Monitor` with these arguments. `name` starts its files' and identifiers' names."""
    wanted = source_names(name)
    if isinstance(model := load_network(model), SequenceNetwork):
        raise SpikewrightError(
            "the monitor's firmware cannot hold a network that lives in time, such as `heartbeat-spikes`: use one like "
            "`heartbeat`, or write that network alone with `spikewright export MODEL --to c`"
        )
    front, models = FrontEnd(fs), [load_as(SpikingNetwork, each) for each in (model, rhythm_model, af_model)]
    monitor = Monitor(fs, models[0], rhythm_model=models[1], af_model=models[2], learning=learning)
    taught = _taught_tables(monitor) if learning is not None else {}
    networks = []
    for role, snn in zip(_ROLES, models, strict=True):
        blank, counts = np.zeros((1, *snn.input_shape), np.float32), role == "beats" and bool(taught)
        networks.append(_Network(role, snn, to_c(snn, blank, f"{name}_{role}", floats=False, counts=counts)))
    tables = {"filters": front.filters} | taught
    for network in networks:
        tables |= network.scaling_tables()
    layouts = {"front_end": STATE, "decisions": DECISIONS, "finding": FINDING, "notice": NOTICE, "beat": BEAT}
    records = {part: Record(f"{name}_{part}", dtype) for part, dtype in layouts.items()}
    block = int(np.ceil(front.fs / _BLOCKS_A_SECOND))
    counted_layers = _counted_layers(models[0]) if taught else []
    flash = _CODE_BYTES + _LEARNING_CODE_BYTES * bool(taught) + sum(each.nbytes for each in tables.values())
    flash += sum(each.export.flash_bytes for each in networks)
    stack = _STACK_BYTES + sum(each["size"] for each in counted_layers)  # A neuron's count takes a byte there.
    sizes = {"flash_bytes": flash, "ram_bytes": _ram_bytes(networks, block), "stack_bytes": stack}
    values: dict[str, Any] = sizes | {
        "name": name,
        "NAME": name.upper(),
        "fs": front.fs,
        "rate": f"{front.fs:.10g}",
        "tick_rate": RATE,
        "codes": {"LABEL": CLASSES, "KIND": tuple(KINDS), "REASON": REASONS},
        "still_open": STILL_OPEN,
        "networks": networks,
        "records": records.values(),
        "feature_count": FEATURES,
        "window_feature_count": WINDOW_FEATURES,
        "most_notices": NOTICES_A_FINDING,
        "block": block,
        "offset_bits": _OFFSET_BITS,
        "input_limit": INPUT_LIMIT,
        "translated": _translated(records, networks, tables),
        "tables": [table(*each) for each in tables.items()],
        "counted_layers": counted_layers,
        "starting_state": {field: front.state[field][0] for field in STATE.names or () if front.state[field].any()},
        "vector": raw_vector(monitor),
        "c_number": lambda number: literal(number).text,
    }
    sources = {file: render(f"monitor/{template}", values) for template, file in _own_sources(name).items()}
    sources |= {file: text for each in networks for file, text in each.export.sources.items() if file in wanted}
    return Export(name, sources, render("monitor/main.c", values), flash, sizes["ram_bytes"], stack)


def _taught_tables(monitor: Monitor) -> dict[str, np.ndarray]:
    (prototypes, weights), steps = monitor.learning.active, load_as(SpikingNetwork, monitor.model).timesteps
    if not len(prototypes):
        return {}
    in_eight = np.rint(8 * (np.arange(steps + 1) / steps)).astype(np.int8)
    return {
        "prototypes": prototypes,
        "prototype_weights": weights,
        "responses": RESPONSES,
        "counts_in_eight_steps": in_eight,
    }


def _counted_layers(model: SpikingNetwork) -> list[dict[str, Any]]:
    """Those whose spikes the prototypes hear."""
    numbered = enumerate(model.circuit.populations)
    return [{"name": c_name(number), "size": prod(each.grid)} for number, each in numbered if not each.spike_inputs]


def _translated(records: dict[str, Record], networks: list[_Network], tables: dict[str, np.ndarray]) -> str:
    """The arguments are those that `monitor.c` passes: it has room for one finding at a time."""
    front_end, decisions, finding, notice, beat = (Array(each, (None,)) for each in records.values())
    beats, rhythm, af = (each.logits for each in networks)
    samples, rows = Array(FLOAT, (None,)), [Array(FLOAT, (1, size)) for size in (FEATURES, WINDOW_FEATURES)]
    entries: dict[Any, list[Kind]] = {
        advance: [front_end, kind_of(tables["filters"]), samples, BOOL, finding, *rows],
        decide: [decisions, front_end, finding, beats, af, rhythm, BOOL, beat, notice],
    }
    if "prototypes" in tables:
        counts, classes = Array(INT8, tables["prototypes"].shape[1:]), beats.shape[1:]
        learned = [kind_of(tables[each]) for each in ("prototypes", "prototype_weights", "responses")]
        entries[add_learning] = [counts, *learned, Array(INT32, classes), Array(FLOAT, classes)]
    return translate(entries, {hand_over: "take_finding"})


def _ram_bytes(networks: list[_Network], block: int) -> int:
    shared = max(NOTICES_A_FINDING * NOTICE.itemsize, *(each.export.ram_bytes for each in networks))
    floats = max(FEATURES, WINDOW_FEATURES) + sum(len(each.units) for each in networks) + 2 * block
    return STATE.itemsize + DECISIONS.itemsize + FINDING.itemsize + shared + 4 * floats + _SMALL_FIELDS_BYTES
