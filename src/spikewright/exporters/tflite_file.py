"""Putting INT8 tensors and operators into a TFLite file, through LiteRT's own schema."""

from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from spikewright.errors import import_extra

schema = import_extra("ai_edge_litert.schema_py_generated", "bench", "Writing TFLite")
Scale = tuple[float, int]
"""A value is scale * (integer - zero)."""


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]  # as stored, with the batch axis
    scale: Scale | None


def scale_of(low: float, high: float) -> Scale:
    low, high = min(float(low), 0.0), max(float(high), 0.0)
    step = (high - low) / 255 or 1.0
    return step, round(-128 - low / step)


def _filled(kind: str, **fields: Any) -> Any:
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


class File:
    def __init__(self) -> None:
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._codes: list[int] = []
        self._buffers = [_filled("Buffer")]

    def tensor(self, shape: tuple[int, ...], scale: Scale | None) -> Tensor:
        """INT8 with a scale, and float32 without."""
        kind = "INT8" if scale else "FLOAT32"
        return Tensor(self._add(shape, kind, [scale[0]] if scale else None, scale[1] if scale else 0), shape, scale)

    def constant(self, values: Any, dtype: type = np.int32, steps: Any = None, zero: int = 0, axis: int = 0) -> Tensor:
        """`steps` are the scale, or one for each index of `axis`."""
        array = np.asarray(values)
        if steps is not None:
            steps, limits = np.atleast_1d(steps), np.iinfo(dtype)
            by_axis = steps.reshape([-1 if each == axis else 1 for each in range(array.ndim)])
            array = np.clip(np.rint(array.astype(float) / by_axis) + zero, limits.min, limits.max)
        self._buffers.append(_filled("Buffer", data=np.frombuffer(array.astype(dtype).tobytes(), np.uint8)))
        index = self._add(array.shape, np.dtype(dtype).name.upper(), steps, zero, axis, len(self._buffers) - 1)
        return Tensor(index, array.shape, None)

    def _add(self, shape: tuple[int, ...], kind: str, steps: Any, zero: int, axis: int = 0, buffer: int = 0) -> int:
        table = _filled("Tensor", shape=list(shape), type=getattr(schema.TensorType, kind), buffer=buffer)
        table.name = f"tensor{len(self._tensors)}"
        if steps is not None:
            scales = {"scale": list(map(float, steps)), "zeroPoint": [zero] * len(steps), "quantizedDimension": axis}
            table.quantization = _filled("QuantizationParameters", **scales)
        self._tensors.append(table)
        return len(self._tensors) - 1

    def operator(
        self,
        name: str,
        inputs: list[Tensor],
        shape: tuple[int, ...],
        scale: Scale | None,
        kind: str = "",
        **options: Any,
    ) -> Tensor:
        """`kind` names the schema's table of options."""
        output, code = self.tensor(shape, scale), getattr(schema.BuiltinOperator, name)
        self._codes += [code] * (code not in self._codes)
        table = _filled("Operator", opcodeIndex=self._codes.index(code), outputs=[output.index])
        table.inputs = [each.index for each in inputs]
        if kind:
            table.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            table.builtinOptions = _filled(f"{kind}Options", **options)
        self._operators.append(table)
        return output

    def finished(self, source: Tensor, result: Tensor) -> bytes:
        graph = _filled(
            "SubGraph", tensors=self._tensors, operators=self._operators, inputs=[source.index], outputs=[result.index]
        )
        codes = [
            _filled("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)) for code in self._codes
        ]
        model = _filled("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=self._buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
