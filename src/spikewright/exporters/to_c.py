"""The spiking network as C99: integer arithmetic, no heap, no library."""

import re
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.circuit import Circuit
from spikewright.network.float_network import INPUT
from spikewright.network.populations import INPUT_FRACTION_BITS, INPUT_LIMIT, Population, Projection
from spikewright.network.synapses import by_position, synapse_matrix

EXAMPLE = "main.c"
TEST_VECTORS = 8
_CODE_BYTES = 600  # for each projection; an upper bound at -O2 on a Cortex-M4
_MOST_NUMBERS = 1 << 26


@dataclass(frozen=True)
class Export:
    files: dict[str, str]
    flash_bytes: int  # the tables exactly, and a bound on the code
    ram_bytes: int  # the state, one input and one output; the stack adds about 200


def _string(text: str) -> str:
    """A C literal in which only letters, digits and spaces stand for themselves."""
    return (
        '"'
        + "".join(
            chr(byte) if re.match(rb"[\w ]", bytes([byte])) else f"\\{byte:03o}"
            for byte in text.encode(errors="replace")
        )
        + '"'
    )


def _comment(text: str) -> str:
    return re.sub(r"[^\w .,:#-]", "_", text, flags=re.ASCII)


def _numbers(values: Any) -> str:
    texts = list(map(repr, np.ravel(values).tolist()))
    return (
        "{\n    " + ",\n    ".join(", ".join(texts[start : start + 16]) for start in range(0, len(texts), 16)) + "\n}"
    )


class _Tables:
    """Constant arrays, each in the narrowest type that holds it."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self.bytes = 0

    def add(self, name: str, values: np.ndarray) -> str:
        values = values if values.size else np.zeros(1, int)
        bits = next(
            bits for bits in (8, 16, 32) if -(2 ** (bits - 1)) <= values.min() and values.max() < 2 ** (bits - 1)
        )
        self.declarations.append(f"static const int{bits}_t {name}[{values.size}] = {_numbers(values)};")
        self.bytes += -(-values.size * bits // 32) * 4
        return name


def _projection(name: str, projection: Projection, circuit: Circuit, tables: _Tables) -> dict[str, Any]:
    kernel, source = projection.kernel, circuit.grids[projection.source]
    form = {"name": name, "kernel": kernel, "source": source, "number": list(circuit.grids).index(projection.source)}
    form |= {"is_input": projection.source == INPUT, "taps": kernel.weight.shape[2:]}
    if projection.source != INPUT:  # A spike adds a row of weights, one for each channel that hears it.
        by_group = kernel.weight.reshape(kernel.groups, -1, *kernel.weight.shape[1:])
        return form | {"weights": tables.add(f"{name}_weights", by_group.transpose(0, 2, 3, 4, 1))}
    if kernel.size == (1, 1) and 2 * np.count_nonzero(kernel.weight) < kernel.weight.size:
        # Slices of the input leave a dense layer mostly zeros.
        matrix = synapse_matrix(kernel, source)
        parts = {"starts": matrix.indptr, "places": matrix.indices, "weights": matrix.data}
        return form | {part: tables.add(f"{name}_{part}", values) for part, values in parts.items()}
    return form | {"weights": tables.add(f"{name}_weights", kernel.weight.transpose(0, 2, 3, 1))}


def _layer(number: int, population: Population, circuit: Circuit, tables: _Tables) -> dict[str, Any]:
    name, is_readout = f"layer{number}", population is circuit.readout
    is_pooled = any(
        p.source == population.name for each in circuit.populations if each.is_max_pool for p in each.projections
    )
    arrays = {"potential": 4, "drive": 4 * bool(population.analogue_inputs), "spikes": not is_readout}
    arrays["count"] = 2 * (not is_readout and (circuit.has_signed_spikes or population.is_max_pool or is_pooled))
    constants = {"bias": by_position(population.bias), "start": population.start}
    constants |= {} if is_readout else {"threshold": population.threshold}
    for part, values in constants.items():
        tables.add(f"{name}_{part}", values)
    projections = [
        {"kernel": p.kernel, "source": circuit.grids[p.source], "number": list(circuit.grids).index(p.source)}
        if population.is_max_pool
        else _projection(f"{name}_{index}", p, circuit, tables)
        for index, p in enumerate(population.projections)
    ]
    return {
        "name": name,
        "population": population,
        "size": prod(population.grid),
        "arrays": {part: size for part, size in arrays.items() if size},
        "bias_index": "i" if population.bias[0].size > 1 else "c",
        "is_readout": is_readout,
        "projections": projections,
    }


def file_names(prefix: str) -> dict[str, str]:
    """The name of the file that each template becomes."""
    if not re.fullmatch(r"[A-Za-z]\w{0,23}", prefix, re.ASCII) or prefix.lower() == "main":
        raise SpikewrightError(
            f"the name must be a C identifier of up to 24 characters other than main, not {prefix!r}"
        )
    return {
        "network.h": f"{prefix}.h",
        "network.c": f"{prefix}.c",
        "vectors.h": f"{prefix}_vectors.h",
        "main.c": EXAMPLE,
    }


def to_c(snn: SpikingNetwork, samples: np.ndarray, prefix: str = "snn") -> Export:
    """`samples` become the test vectors, and `prefix` starts the names of the files and of all that they declare."""
    names = file_names(prefix)
    circuit, tables = snn.circuit, _Tables()
    if not circuit.is_rate_coded:
        raise SpikewrightError("only the rate code can be exported to C")
    if circuit.arithmetic.chip:
        raise SpikewrightError("this network has Loihi's arithmetic: export the one that it was converted from")
    if sum(p.kernel.weight.size for each in circuit.populations for p in each.projections) > _MOST_NUMBERS:
        raise SpikewrightError(f"the network has over {_MOST_NUMBERS:,} weights, too many for a source file")
    layers = [_layer(number, each, circuit, tables) for number, each in enumerate(circuit.populations, 1)]
    coding, order, units = circuit.input, circuit.output_order.ravel(), circuit.logit_units.ravel()
    tables.add(
        "output_places",
        by_position(np.arange(prod(circuit.readout.grid)).reshape(circuit.readout.grid)).argsort()[order],
    )
    tables.add("output_ranks", np.rint(units / units.max() * (2**31 - 1)).astype(np.int64))
    state = sum(-(-layer["size"] * size // 4) * 4 for layer in layers for size in layer["arrays"].values())
    samples = samples[:: -(-len(samples) // TEST_VECTORS)]
    coded = (samples.reshape(len(samples), -1)[:, coding.order] - coding.offset[:, None, None]) * coding.gain[
        :, None, None
    ]
    potentials = snn.run(samples, record=True).potentials[circuit.readout.name][:, -1].reshape(len(samples), -1)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"numbers": _numbers, "string": _string, "comment": _comment}
    export = Export(
        {},
        tables.bytes + _CODE_BYTES * sum(len(each.projections) + 1 for each in circuit.populations),
        state + 2 * coding.order.size + 4 * order.size,
    )
    values = {
        "snn": snn,
        "circuit": circuit,
        "export": export,
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "layers": layers,
        "tables": tables.declarations,
        "input_order": by_position(coding.order),
        "is_reordered": (by_position(coding.order) != np.arange(coding.order.size)).any(),
        "units": units,
        "fraction_bits": INPUT_FRACTION_BITS,
        "input_limit": INPUT_LIMIT,
        "test_inputs": np.rint(coded).clip(-INPUT_LIMIT, INPUT_LIMIT).astype(int).transpose(0, 2, 3, 1),
        "test_outputs": potentials[:, order],
    }
    return replace(
        export, files={name: environment.get_template(f"{source}.j2").render(values) for source, name in names.items()}
    )
