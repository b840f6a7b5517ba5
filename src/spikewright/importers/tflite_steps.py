"""The list of a TFLite graph's operators, checked before any is converted."""

from dataclasses import dataclass, replace
from typing import Any

from spikewright.errors import SpikewrightError
from spikewright.importers.builder import NO_SPIKING_FORM
from spikewright.importers.tflite_constants import CONSTANT_OPERATORS, RESHAPING
from spikewright.importers.tflite_operators import OPERATORS
from spikewright.importers.tflite_schema import OPERATOR_NAMES, Table
from spikewright.importers.tflite_tensors import Tensor

_COMPILED = "it was compiled for an accelerator; give the file from before that step"
_REASONS = {
    "edgetpu-custom-op": _COMPILED,
    "ethos-u": _COMPILED,
    "TFLite_Detection_PostProcess": "it picks boxes; export the detector without its post-processing",
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "TOPK_V2"), "it picks among scores; export the model without that step"),
    **dict.fromkeys(("WHILE", "IF", "CALL"), "control flow, as in a recurrent layer, is never run"),
    **dict.fromkeys(("CALL_ONCE", "VAR_HANDLE"), "the model keeps a state from one sample to the next"),
}


@dataclass(frozen=True)
class Step:
    kind: str
    name: str
    inputs: list[int]  # tensors by number, with -1 for one that is left out
    outputs: list[int]
    options: Any

    @property
    def where(self) -> str:
        return f"{self.kind} in layer {self.name!r}"


def checked_steps(model: Table, graph: Table, tensors: list[Tensor]) -> list[Step]:
    """Unknown operators are refused first, as the reshaping around a recurrent layer would otherwise take the blame."""
    kinds = [_kind(code) for code in model.operator_codes]
    steps = _with_dilations([_step(kinds[each.code_index], each, tensors) for each in graph.operators])
    activations = set(graph.inputs.tolist())
    for step in steps:
        is_active = step.kind != "SHAPE" and activations.intersection(step.inputs)
        if step.kind not in (OPERATORS if is_active else CONSTANT_OPERATORS):
            usual = NO_SPIKING_FORM if step.kind in OPERATOR_NAMES else "custom operators are never run"
            raise SpikewrightError(f"unsupported {step.where}: {_REASONS.get(step.kind, usual)}")
        activations.update(step.outputs if is_active else ())
    return steps


def _kind(code: Table) -> str:
    number = max(code.code, code.short_code)  # Old files have only the short one.
    name = OPERATOR_NAMES[number] if 0 <= number < len(OPERATOR_NAMES) else f"operator number {number}"
    return code.custom_name if name == "CUSTOM" else name


def _step(kind: str, table: Table, tensors: list[Tensor]) -> Step:
    if kind not in OPERATOR_NAMES:
        options = table.custom_options
    else:
        options = table.options.read_as(kind) if table.options else Table.empty(kind)
    outputs = table.outputs.tolist()
    # Converters join the names of all that they fused with semicolons.
    name = tensors[outputs[0]].name.partition(";")[0] if outputs else ""
    return Step(kind, name or kind.lower(), table.inputs.tolist(), outputs, options)


def _with_dilations(steps: list[Step]) -> list[Step]:
    """TensorFlow writes a dilated convolution as SPACE_TO_BATCH_ND, a plain one, and BATCH_TO_SPACE_ND.

    They become one convolution, whose further inputs are the dilation, the padding and the cropping.
    """
    makers = {step.outputs[0]: step for step in steps if step.inputs and step.outputs}

    def maker(step: Step, passed: list[Step]) -> Step | None:
        """Of that step's first input, past the reshaping of a 1-D signal into an image or back."""
        found = makers.get(step.inputs[0])
        if found and found.kind in RESHAPING:
            passed.append(found)
            return makers.get(found.inputs[0])
        return found

    joined = {id(step): step for step in steps}
    for last in (step for step in steps if step.kind == "BATCH_TO_SPACE_ND"):
        passed: list[Step] = []
        conv = maker(last, passed)
        if conv and conv.kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            first = maker(conv, passed)
            if first and first.kind == "SPACE_TO_BATCH_ND":
                inputs = [first.inputs[0], *[*conv.inputs, -1][1:3], *first.inputs[1:], last.inputs[2]]
                joined[id(last)] = replace(conv, inputs=inputs, outputs=last.outputs)
                for step in (first, conv, *passed):
                    joined.pop(id(step), None)
    return list(joined.values())
