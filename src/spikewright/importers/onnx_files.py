"""ONNX files. Shape arithmetic and other constants are worked out on the way, at the file's own batch size."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spikewright.errors import SpikewrightError, warn
from spikewright.importers.builder import NO_SPIKING_FORM
from spikewright.importers.checks import reading, require_same_outputs
from spikewright.importers.graph import Unsupported
from spikewright.importers.inputs import fitted_inputs
from spikewright.importers.onnx_operators import OPERATORS, Operator
from spikewright.importers.onnx_quantised import QUANTISED_OPERATORS, RUNTIME_DOMAIN
from spikewright.importers.onnx_runtime import onnx_session
from spikewright.importers.quantised import QuantisedBuilder
from spikewright.network.batches import Inputs, as_float32, packed, spans
from spikewright.network.float_network import Network

_OLDEST_OPSET = 7
_MOST_BATCH = 4096
_CHECKED_SAMPLES = 4
_OF_SHAPE = ("Shape", "Size")


def import_onnx(path: Path, samples: Inputs) -> Network:
    with reading("ONNX model"):
        return _import_model(onnx.load(path, format="protobuf"), samples)


def _import_model(model: onnx.ModelProto, samples: Inputs) -> Network:
    graph = model.graph
    opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
    if not (opset and graph.node):
        raise SpikewrightError("it is not a whole ONNX model: it has no opset or no nodes")
    if opset < _OLDEST_OPSET:
        raise SpikewrightError(f"its opset is {opset}, and the oldest that can be read is {_OLDEST_OPSET}")
    values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = [each for each in graph.input if each.name not in values]
    _refuse_unknown_operators(graph, {each.name for each in inputs})
    if not (inputs and graph.output):
        raise SpikewrightError("it has no input or no output")

    stated = {each.name: [max(size.dim_value, 0) for size in each.type.tensor_type.shape.dim] for each in inputs}
    arrays = fitted_inputs({name: sizes[1:] if sizes else None for name, sizes in stated.items()}, samples)
    batch, *others = {sizes[0] for sizes in stated.values() if sizes and sizes[0]} or {1}
    if others:
        raise SpikewrightError(f"its inputs must share their first axis, the batch, but have the shapes {stated}")
    if batch > _MOST_BATCH:
        raise SpikewrightError(f"its batch size is fixed at {batch:,}, above the limit of {_MOST_BATCH:,}")
    builder = QuantisedBuilder(arrays)
    values |= zip(arrays, builder.inputs, strict=True)
    read = {name for node in graph.node for name in node.input if name} | {each.name for each in graph.output}
    for node in graph.node:
        builder.name, builder.where = node.name or node.output[0], _where(node)
        try:
            values |= zip(node.output, _outputs(node, opset, batch, values, read, builder), strict=False)
        except Unsupported as reason:
            raise SpikewrightError(f"unsupported {builder.where}: {reason}") from None
        except SpikewrightError:
            raise
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise SpikewrightError(f"cannot read {builder.where}: {error!r}") from error
    for output in graph.output:
        if not isinstance(values.get(output.name), str):
            raise SpikewrightError(f"its output {output.name!r} does not depend on its input")
    network, whole = builder.build({each.name: values[each.name] for each in graph.output})
    if builder.is_quantised:  # The file's own outputs differ by its rounding, which has no bound to check against.
        return network
    # Several samples, even where the file takes one at a time.
    picks = np.arange(-(-_CHECKED_SAMPLES // batch) * batch)
    types = {each.name: helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in inputs}
    examples = {name: as_float32(x[picks % len(x)], what="calibration data") for name, x in arrays.items()}
    _check(model, {name: x.astype(types[name]) for name, x in examples.items()}, batch, whole)
    return network


def _where(node: onnx.NodeProto) -> str:
    return f"{node.op_type} in layer {node.name or next(filter(None, node.output), '')!r}"


def _refuse_unknown_operators(graph: onnx.GraphProto, activations: set[str]) -> None:
    """Before all else, as the shapes and transposes around a recurrent layer would otherwise take the blame."""
    for node in graph.node:
        is_quantised = node.op_type in QUANTISED_OPERATORS
        if node.domain not in ("", "ai.onnx", RUNTIME_DOMAIN * is_quantised) or any(
            each.type == each.GRAPH for each in node.attribute
        ):
            raise SpikewrightError(f"unsupported {_where(node)}: custom operators and control flow are never run")
        if node.op_type not in _OF_SHAPE and activations.intersection(node.input):
            if node.op_type not in OPERATORS and not is_quantised:
                raise SpikewrightError(f"unsupported {_where(node)}: {NO_SPIKING_FORM}")
            activations.update(filter(None, node.output))
        elif node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial"):
            raise SpikewrightError(f"unsupported {_where(node)}: its output is random")


def _outputs(
    node: onnx.NodeProto, opset: int, batch: int, values: dict[str, Any], read: set[str], builder: QuantisedBuilder
) -> list[Any]:
    """A node's name for an activation, an array for a constant. `read` names the tensors that anything takes."""
    inputs = [values[name] if name else None for name in node.input]
    if node.op_type in _OF_SHAPE and isinstance(inputs[0], str):
        inputs = [np.broadcast_to(np.float32(0), (batch, *builder.shape(inputs[0])))]
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    op = Operator(inputs, attributes, opset, batch, len(node.output))
    if node.op_type in QUANTISED_OPERATORS:
        made = QUANTISED_OPERATORS[node.op_type](builder, op)
        return made if isinstance(made, list) else [made]
    if node.op_type == "Cast" and isinstance(inputs[0], str) and builder.holds_integers(inputs[0]):
        return inputs
    if not any(isinstance(each, str) for each in inputs):
        return _constant(node, opset, inputs)
    if node.op_type != "Split" and read.intersection(node.output[1:]):
        raise Unsupported("only its first output is converted")
    result = OPERATORS[node.op_type](builder, op)
    return result if isinstance(result, list) else [result]


def _constant(node: onnx.NodeProto, opset: int, inputs: list[Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and many files need none

    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    declared = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, node.output))
    evaluator = ReferenceEvaluator(helper.make_graph([node], "constant", *declared), opsets={node.domain: opset})  # type: ignore[arg-type]
    return list(evaluator.run(None, feeds))


def _check(model: onnx.ModelProto, inputs: dict[str, np.ndarray], batch: int, whole: Network) -> None:
    examples = packed(inputs.values())
    try:
        # Its optimiser merges a Pad into a following pool, which then fails or gives other values.
        session = onnx_session(model.SerializeToString(), optimise=False)
        feeds = ({name: x[rows] for name, x in inputs.items()} for rows in spans(len(examples), batch))
        results = [session.run(None, each) for each in feeds]
    except Exception as error:  # Its errors share no base class.
        # The file may be damaged, or only newer than the runtime. Working files leave their output's shape out.
        del model.graph.output[:]
        onnx.checker.check_model(model)
        warn(f"the import was not checked against the file, which ONNX Runtime cannot run: {error}")
    else:
        expected = np.stack([packed(y.reshape(batch, -1) for y in outputs) for outputs in results])
        tolerance = 5e-2 if expected.dtype == np.float16 else 1e-3
        require_same_outputs(whole, examples, expected, "ONNX Runtime reads the file otherwise", tolerance)
