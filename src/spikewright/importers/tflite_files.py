"""TFLite files, read without TensorFlow or LiteRT. Constants and shape arithmetic are worked out on the way."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.importers.checks import reading
from spikewright.importers.graph import Unsupported
from spikewright.importers.inputs import fitted_inputs
from spikewright.importers.quantised import QuantisedBuilder
from spikewright.importers.tflite_constants import CONSTANT_OPERATORS
from spikewright.importers.tflite_operators import FUSED_ACTIVATIONS, OPERATORS, Bordered, CrossesBatch, Operator
from spikewright.importers.tflite_schema import Table
from spikewright.importers.tflite_steps import Step, checked_steps
from spikewright.importers.tflite_tensors import Buffers, Tensor
from spikewright.network.batches import Inputs
from spikewright.network.float_network import Network
from spikewright.network.layers import Shape

# Their kernels copy integers, so that no new range applies.
_COPYING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "PAD", "MAX_POOL_2D")
_PLACES_OF_INPUT_AND_BIAS = {
    "CONV_2D": (0, 2),
    "DEPTHWISE_CONV_2D": (0, 2),
    "FULLY_CONNECTED": (0, 2),
    "TRANSPOSE_CONV": (2, 3),
}


@dataclass(frozen=True)
class _Activation:
    node: str
    batch: Shape  # as in `Operator`


def import_tflite(path: Path, samples: Inputs) -> Network:
    content = path.read_bytes()
    if content[4:8] != b"TFL3":
        raise SpikewrightError("it is not a whole TFLite model: it does not start as one")
    with reading("TFLite model"):
        model = Table.root(content)
        graph, buffers = model.subgraphs[0], Buffers(model, content, path.parent)
        tensors = [Tensor(each, buffers) for each in graph.tensors]
        steps = checked_steps(model, graph, tensors)
        signature = next((each for each in model.signatures if each.subgraph == 0), Table.empty("Signature"))
        inputs, outputs = (
            _named(getattr(graph, end), getattr(signature, end), tensors) for end in ("inputs", "outputs")
        )
        return _Graph(tensors, steps).imported(inputs, outputs, samples)


def _named(indices: np.ndarray, signature: list[Table], tensors: list[Tensor]) -> dict[str, int]:
    """In the interpreter's order, under the names that the model's author gave them where the file keeps those."""
    given = {each.tensor: each.name for each in signature}
    named = {given.get(index) or tensors[index].name: index for index in indices.tolist()}
    return named if len(named) == len(indices) else {str(place): index for place, index in enumerate(indices.tolist())}


class _Graph:
    def __init__(self, tensors: list[Tensor], steps: list[Step]) -> None:
        self._tensors, self._steps = tensors, steps
        self._values: dict[int, Any] = {-1: None}

    def imported(self, inputs: dict[str, int], outputs: dict[str, int], samples: Inputs) -> Network:
        if not (inputs and outputs):
            raise SpikewrightError("it has no input or no output")
        sources = {name: self._tensors[index] for name, index in inputs.items()}
        layouts = {name: _batch_and_sample(each, _given(samples, name)) for name, each in sources.items()}
        self._builder = builder = QuantisedBuilder(
            fitted_inputs({name: each[1] for name, each in layouts.items()}, samples)
        )
        self._batch = max(batch for batch, _ in layouts.values()) or (1,)
        try:
            for (name, source), x in zip(sources.items(), builder.inputs, strict=True):
                builder.name, builder.where = f"{name}:range", f"input {name!r}"
                real = builder.real_input(x, source.quantisation) if source.quantisation else x
                self._values[inputs[name]] = _Activation(real, layouts[name][0])
            for step in self._steps:
                builder.name, builder.where = step.name, step.where
                self._values |= zip(step.outputs, self._results(step), strict=True)
        except Unsupported as reason:
            raise SpikewrightError(f"unsupported {builder.where}: {reason}") from None
        except SpikewrightError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            raise SpikewrightError(f"cannot read {builder.where}: {error!r}") from error
        for name, index in outputs.items():
            if not isinstance(self._values.get(index), _Activation):
                raise SpikewrightError(f"its output {name!r} does not depend on its input")
        return builder.build({name: self._values[index].node for name, index in outputs.items()})[0]

    def _inputs(self, step: Step) -> list[Any]:
        values = []
        for place, index in enumerate(step.inputs):
            if index in self._values:
                values.append(self._values[index])
                continue
            source, bias = _PLACES_OF_INPUT_AND_BIAS.get(step.kind, (0, None))
            factors = [self._tensors[step.inputs[each]].quantisation for each in (source, 1) if place == bias]
            scales = [each.scale.ravel() for each in factors if each]
            values.append(self._tensors[index].constant(scales[0] * scales[1] if len(scales) == 2 else None))
        return values

    def _results(self, step: Step) -> list[Any]:
        builder, inputs = self._builder, self._inputs(step)
        if step.kind == "SHAPE" and isinstance(x := inputs[0], _Activation):
            return [np.array(x.batch + builder.shape(x.node))]
        if step.kind != "MAX_POOL_2D" and any(isinstance(each, Bordered) for each in inputs):
            raise Unsupported("its input is padded with minus infinity")
        if not any(isinstance(each, _Activation | Bordered) for each in inputs):
            constants = CONSTANT_OPERATORS[step.kind](step.options, *inputs)
            return constants if isinstance(constants, list) else [np.asarray(constants)]
        try:
            return self._apply(step, inputs, self._batch)
        except CrossesBatch:
            if self._batch != (1,):
                raise
            return self._apply(step, inputs, ())

    def _apply(self, step: Step, inputs: list[Any], batch: Shape) -> list[Any]:
        nodes = [self._node(each, batch) if isinstance(each, _Activation) else each for each in inputs]
        op = Operator(self._builder, nodes, step.options, len(step.outputs), batch)
        made = OPERATORS[step.kind](op)
        if isinstance(made, Bordered):
            return [made]
        results = []
        for index, x in zip(step.outputs, made if isinstance(made, list) else [made], strict=True):
            if fused := FUSED_ACTIVATIONS[getattr(step.options, "activation", 0)]:
                if fused not in OPERATORS:
                    raise Unsupported(f"its fused activation is {fused}")
                x = OPERATORS[fused](replace(op, inputs=[x]))
            results.append(self._activation(self._as_stored(step, self._tensors[index], x), batch))
        return results

    def _node(self, x: _Activation, batch: Shape) -> str:
        """With that batch axis left out."""
        if batch and not x.batch:
            raise CrossesBatch
        return x.node if x.batch == batch else self._builder.reshape(x.node, x.batch + self._builder.shape(x.node))

    def _activation(self, x: str, batch: Shape) -> _Activation:
        """A first axis of length one counts as the batch axis again."""
        shape = self._builder.shape(x)
        if not batch and len(shape) > 1 and shape[0] == 1:
            return _Activation(self._builder.reshape(x, shape[1:]), (1,))
        return _Activation(x, batch)

    def _as_stored(self, step: Step, tensor: Tensor, x: str) -> str:
        """What an operator's result becomes in its output tensor."""
        quantisation = tensor.quantisation
        if quantisation is None:
            if tensor.dtype.kind in "iu" and step.kind not in _COPYING:
                raise Unsupported("it rounds to plain integers")
            return x
        before = self._tensors[step.inputs[0]].quantisation
        if step.kind in _COPYING and before and before.range == quantisation.range:
            return x
        return self._builder.within_range(x, *quantisation.range)


def _given(samples: Inputs, name: str) -> Shape:
    """The shape of that input's samples, if there are any."""
    return np.shape(samples.get(name, ()) if isinstance(samples, Mapping) else samples)


def _batch_and_sample(tensor: Tensor, given: Shape) -> tuple[Shape, Shape]:
    """An input of one axis has no batch axis. The samples give the lengths that the model leaves open."""
    shape = list(tensor.shape)
    if len(shape) < 2:
        return (), tuple(shape) or (1,)
    for axis in tensor.open_axes if len(given) == len(shape) else ():
        shape[axis] = given[axis] if axis else 1
    if given[1:] == tuple(shape) and shape[0] > 1:  # The first axis is the samples' own.
        return (), tuple(shape)
    return (shape[0],), tuple(shape[1:])
