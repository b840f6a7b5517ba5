"""The spiking network as C99: integer arithmetic, no heap, no library."""

import re
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.exporters.answers import has_classes
from spikewright.exporters.c import literals
from spikewright.exporters.c.layers import Layer, layers_of
from spikewright.exporters.c.memory import memory_for_levels, memory_for_rates
from spikewright.exporters.c.tables import Tables
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.arithmetic import EXACT
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode, TemporalCode
from spikewright.network.populations import INPUT_FRACTION_BITS, INPUT_LIMIT
from spikewright.network.synapses import by_position

EXAMPLE = "main.c"
TEST_VECTORS = 8
STACK_BYTES = 300
_CODE_BYTES = 600  # for each layer and each projection; an upper bound at -O2 and -Os on a Cortex-M4
_MOST_NUMBERS = 1 << 26


@dataclass(frozen=True)
class Export:
    files: dict[str, str]
    flash_bytes: int  # the tables exactly, and a bound on the code
    ram_bytes: int  # the state, one input and one output; the stack adds up to STACK_BYTES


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
    names, circuit = file_names(prefix), snn.circuit
    _require_exportable(circuit)
    tables, trace_tables = Tables(), Tables()
    layers = layers_of(circuit, tables, trace_tables)
    if isinstance(circuit.code, RateCode):
        memory = memory_for_rates(layers, circuit.has_signed_spikes)
    else:
        memory = memory_for_levels(layers)
        _add_windows(circuit.code, layers, trace_tables)
    _add_outputs(circuit, has_classes(snn), tables)
    parts = sum(1 + len(each.from_input) + len(each.from_spikes) + len(each.pool_windows) for each in layers)
    export = Export(
        {},
        tables.bytes + _CODE_BYTES * parts,
        memory.bytes + 2 * circuit.input.order.size + 4 * circuit.output_order.size,
    )
    values = {
        "snn": snn,
        "circuit": circuit,
        "export": export,
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "layers": layers,
        "memory": memory,
        "tables": tables.declarations.values(),
        "trace_tables": trace_tables.declarations.values(),
        "is_classifier": has_classes(snn),
        "units": circuit.logit_units.ravel(),
        **_input_values(circuit),
        **_test_vectors(snn, samples[:: -(-len(samples) // TEST_VECTORS)]),
    }
    # Each code's template extends network.c with its neurons.
    names["rate.c" if circuit.is_rate_coded else "temporal.c"] = names.pop("network.c")
    templates = _templates()
    return replace(
        export, files={name: templates.get_template(f"{source}.j2").render(values) for source, name in names.items()}
    )


def _require_exportable(circuit: Circuit) -> None:
    if not circuit.is_plain:
        raise SpikewrightError("only ReLU networks with one input and one output can be exported to C")
    if circuit.arithmetic != EXACT:
        raise SpikewrightError("this network has Loihi's arithmetic: export the one that it was converted from")
    if sum(p.kernel.weight.size for each in circuit.populations for p in each.projections) > _MOST_NUMBERS:
        raise SpikewrightError(f"the network has over {_MOST_NUMBERS:,} weights, too many for a source file")


def _add_windows(code: TemporalCode, layers: list[Layer], tables: Tables) -> None:
    """These two tables are all that the C knows of a temporal code."""
    for levels in sorted({layer.population.levels for layer in layers if not layer.is_readout}):
        tables.add(f"worths_of_{levels}", code.worths(levels))
        tables.add(f"rungs_of_{levels}", code.rungs(levels))


def _add_outputs(circuit: Circuit, is_classifier: bool, tables: Tables) -> None:
    grid, units = circuit.readout.grid, circuit.logit_units.ravel()
    places = by_position(np.arange(prod(grid)).reshape(grid)).argsort()
    tables.add("output_places", places[circuit.output_order.ravel()])
    if is_classifier and units.size > 1:
        tables.add("output_ranks", np.rint(units / units.max() * (2**31 - 1)).astype(np.int64))


def _input_values(circuit: Circuit) -> dict[str, Any]:
    """The two usual orders of a sample, channels last and channels first, need no table."""
    order, channels = by_position(circuit.input.order), len(circuit.input.order)
    index, positions = np.arange(order.size), order.size // channels
    formulas = {
        "i": index,
        f"c * {positions} + i / {channels}": index % channels * positions + index // channels,
        "order[i]": order,
    }
    return {
        "input_order": order,
        "sample_index": next(formula for formula, places in formulas.items() if np.array_equal(places, order)),
        "fraction_bits": INPUT_FRACTION_BITS,
        "input_limit": INPUT_LIMIT,
    }


def _test_vectors(snn: SpikingNetwork, samples: np.ndarray) -> dict[str, np.ndarray]:
    circuit, readout = snn.circuit, snn.circuit.readout
    potentials = np.zeros((len(samples), circuit.run_steps, *readout.grid), np.int32)

    def trace_readout(batch: np.ndarray, rows: slice) -> int:  # A recording of every layer could take gigabytes.
        snn.compiled.trace_batch(batch, "potentials", {readout.name: potentials[rows]})
        return 0

    snn.compiled.each_batch(samples, 1, trace_readout)
    return {
        "test_inputs": circuit.input.coded(samples).astype(int).transpose(0, 2, 3, 1),
        "test_outputs": potentials[:, -1].reshape(len(samples), -1)[:, circuit.output_order.ravel()],
    }


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"numbers": literals.numbers, "string": literals.string, "comment": literals.comment}
    return environment
