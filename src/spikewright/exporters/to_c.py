"""The spiking network as C99: integer arithmetic, no heap, no library."""

from dataclasses import replace
from itertools import accumulate
from math import prod

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.exporters.c.folder import Export, file_names
from spikewright.exporters.c.inputs import coded_inputs, inputs_of
from spikewright.exporters.c.layers import Layer, layers_of
from spikewright.exporters.c.memory import Memory, memory_for_levels, memory_for_rates
from spikewright.exporters.c.render import render
from spikewright.exporters.c.tables import Tables, require_few_weights
from spikewright.models.spiking import SpikingNetwork
from spikewright.network.arithmetic import EXACT
from spikewright.network.batches import evenly
from spikewright.network.circuit import Circuit
from spikewright.network.codes import RateCode, TemporalCode
from spikewright.network.populations import INPUT_FRACTION_BITS, INPUT_LIMIT, LADDER_REACH
from spikewright.network.synapses import places_by_position

TEST_VECTORS = 8
STACK_BYTES = 300
_CODE_BYTES = 600  # for each layer and each projection; an upper bound at -O2 and -Os on a Cortex-M4
_DENSE_CODE_BYTES = 240  # the same for each layer and each helper of a chain of dense layers in the rate code


def to_c(
    snn: SpikingNetwork, samples: np.ndarray, prefix: str = "snn", *, floats: bool = True, counts: bool = False
) -> Export:
    """`samples` become the test vectors, and `prefix` starts the names of the files and of all that they declare.

    Without `floats` the header lacks the functions that use floating point, which the example needs.
    With `counts`, the state of a rate-coded network keeps each neuron's spikes in the last run, as `layerN_count`.
    """
    names, circuit = file_names(prefix), snn.circuit
    _require_exportable(circuit)
    tables, trace_tables = Tables(), Tables()
    layers = layers_of(circuit, tables, trace_tables)
    if isinstance(circuit.code, RateCode):
        memory = memory_for_rates(layers, circuit.has_signed_spikes or counts)
    else:
        memory = memory_for_levels(layers)
        _add_windows(circuit.code, layers, trace_tables)
        for name, values in zip(("step_layers", "step_rows"), np.transpose(memory.steps), strict=True):
            tables.add(name, values)
    inputs, output_shapes = inputs_of(circuit).values(), snn.float_network.output_shapes
    input_size = sum(each.order.size for each in inputs)
    class_scores = prod(output_shapes[0]) * snn.has_classes  # Of several outputs, the first gives the class.
    _add_outputs(circuit, class_scores, tables)
    helpers = _helpers(layers, memory, circuit.is_rate_coded)
    export = Export(
        prefix,
        {},
        "",
        tables.bytes + _code_bytes(layers, helpers, circuit.is_rate_coded),
        memory.bytes + 2 * input_size + 4 * circuit.output_order.size,
        STACK_BYTES,
    )
    values = {
        "snn": snn,
        "circuit": circuit,
        "export": export,
        "floats": floats,
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "layers": layers,
        "memory": memory,
        "helpers": helpers,
        "tables": tables.declarations.values(),
        "trace_tables": trace_tables.declarations.values(),
        "class_scores": class_scores,
        "output_shapes": dict(zip(accumulate(map(prod, output_shapes), initial=0), output_shapes, strict=False)),
        "units": circuit.logit_units.ravel(),
        "inputs": inputs,
        "input_size": input_size,
        "input_offsets": np.concatenate([each.coding.offset for each in inputs]),
        "input_gains": np.concatenate([each.coding.gain for each in inputs]),
        "sample_size": prod(snn.input_shape),
        "fraction_bits": INPUT_FRACTION_BITS,
        "input_limit": INPUT_LIMIT,
        "ladder_reach": LADDER_REACH,
        **_test_vectors(snn, evenly(samples, TEST_VECTORS)),
    }
    # Each code's template extends network.c with its neurons.
    names["rate.c" if circuit.is_rate_coded else "temporal.c"] = names.pop("network.c")
    sources = {name: render(template, values) for template, name in names.items()}
    return replace(export, sources=sources, example=render("main.c", values))


def _require_exportable(circuit: Circuit) -> None:
    if circuit.arithmetic != EXACT:
        raise SpikewrightError("this network has Loihi's arithmetic: export the one that it was converted from")
    require_few_weights(circuit.weight_count)


def _helpers(layers: list[Layer], memory: Memory, is_rate_coded: bool) -> list[tuple[str, ...]]:
    """The functions that the layers call: each one's macro in `kernels.j2`, and its types."""
    found: set[tuple[str, ...]] = set()
    for layer in layers:
        found |= {("dot",) for link in layer.from_input if link.takes_dot}
        if is_rate_coded:
            found |= {("add_rows", link.weights.type, "int8_t") for link in layer.from_spikes if link.is_dense}
            continue
        if layer.fires_in_blocks:
            found.add(("fire", memory.levels[layer.name].type))
        for link, packing in layer.packed_links:
            found.add((f"add_{packing.kernel}",))
            if packing.kernel != "taps":
                level_type = "int16_t" if packing.kernel == "input_pairs" else memory.levels[link.source.name].type
                found.add(("list_odd_pairs" if link.inputs % 2 else "list_pairs", level_type))
        plain = (link for link in layer.from_spikes if not (link.packing or link.is_depthwise))
        found |= {("add_rows", link.weights.type, memory.levels[link.source.name].type) for link in plain}
    return sorted(found)


def _code_bytes(layers: list[Layer], helpers: list[tuple[str, ...]], is_rate_coded: bool) -> int:
    parts = sum(1 + len(each.from_input) + len(each.heard) for each in layers)
    if not is_rate_coded:
        return _CODE_BYTES * (parts + len(helpers))
    links = [link for each in layers for link in each.from_input + each.from_spikes]
    if parts == 2 * len(layers) == 2 * len(links) and all(link.is_dense for link in links):
        # `dot` is short, and shares its part with the function that runs the layers.
        return _DENSE_CODE_BYTES * (len(layers) + len({*helpers, ("dot",)}))
    return _CODE_BYTES * parts  # In the rate code a helper takes the place of a layer's own loops.


def _add_windows(code: TemporalCode, layers: list[Layer], tables: Tables) -> None:
    """These two tables are all that the C knows of a temporal code."""
    for levels in sorted({layer.population.levels for layer in layers if not layer.is_readout}):
        tables.add(f"worths_of_{levels}", code.worths(levels))
        tables.add(f"rungs_of_{levels}", code.rungs(levels))


def _add_outputs(circuit: Circuit, class_scores: int, tables: Tables) -> None:
    places = np.zeros(0, int)
    for readout in circuit.readouts:
        places = np.append(places, places.size + places_by_position(readout.grid))
    tables.add("output_places", places[circuit.output_order.ravel()])
    if class_scores > 1:
        units = circuit.logit_units.ravel()[:class_scores]
        tables.add("output_ranks", np.rint(units / units.max() * (2**31 - 1)).astype(np.int64))


def _test_vectors(snn: SpikingNetwork, samples: np.ndarray) -> dict[str, np.ndarray]:
    circuit, last_potentials = snn.circuit, []

    def trace_readouts(batch: np.ndarray, _rows: slice) -> int:  # A recording of every layer could take gigabytes.
        for sample in batch:
            traces = {each.name: np.zeros((1, circuit.run_steps, *each.grid), np.int32) for each in circuit.readouts}
            snn.compiled.trace_batch(sample[None], "potentials", traces)
            last_potentials.append(np.concatenate([trace[0, -1].ravel() for trace in traces.values()]))
        return 0

    snn.compiled.each_batch(samples, 1, trace_readouts)
    outputs = np.stack(last_potentials)[:, circuit.output_order.ravel()]
    return {"test_inputs": coded_inputs(circuit, samples), "test_outputs": outputs}
