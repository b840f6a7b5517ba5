"""The tensors of a TFLite file: their types and scales, and the real values of those that are constant."""

from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from spikewright.importers.graph import MOST_VALUES, Unsupported
from spikewright.importers.quantised import Quantisation
from spikewright.importers.tflite_schema import TYPE_NAMES, Table

_PLAIN_TYPES = ("FLOAT16", "FLOAT32", "FLOAT64", "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32")
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}


class Buffers:
    """Weights lie in the FlatBuffer, after it (where they pass 2 GB), or in files beside it."""

    def __init__(self, model: Table, content: bytes, folder: Path) -> None:
        self._model, self._content, self._folder, self._inside = model, content, folder, model.buffers
        self._outside = {each.id: each for each in model.external_buffers}

    def of(self, tensor: Table) -> np.ndarray:
        if tensor.external_buffer:
            place = self._outside[tensor.external_buffer]
            name = self._model.external_groups[place.group].name
            path = self._folder / Path(name).name
            if place.packing or not path.is_file() or path.stat().st_size < place.offset + place.length:
                raise Unsupported(f"its weights are in {name!r}, which must lie beside the model, whole and unpacked")
            return np.fromfile(path, np.uint8, place.length, offset=place.offset)
        buffer = self._inside[tensor.buffer]
        return np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset) if buffer.offset > 1 else buffer.data


class Tensor:
    def __init__(self, table: Table, buffers: Buffers) -> None:
        self._table, self._buffers = table, buffers
        self.name: str = table.name
        self.shape: tuple[int, ...] = tuple(table.shape.tolist())
        self.type = TYPE_NAMES[table.type] if table.type < len(TYPE_NAMES) else f"number {table.type}"

    @property
    def open_axes(self) -> list[int]:
        """Those whose length the model leaves to its user."""
        return np.flatnonzero(self._table.shape_signature < 0).tolist()

    @property
    def dtype(self) -> np.dtype:
        if self.type in _PACKED_BITS:
            return np.dtype(np.uint8 if self.type.startswith("U") else np.int8)
        if self.type not in (*_PLAIN_TYPES, "BFLOAT16"):
            raise Unsupported(f"its tensor {self.name!r} has the type {self.type}")
        return np.dtype(np.float32 if self.type == "BFLOAT16" else self.type.lower())

    @cached_property
    def quantisation(self) -> Quantisation | None:
        stated = self._table.quantization
        if stated is None or self.dtype.kind == "f":
            return None
        if stated.details_type:
            raise Unsupported(f"its tensor {self.name!r} is quantised in blocks or in a custom way")
        if not stated.scale.any():
            return None
        # Old converters give a bias the axis of its weights.
        axis = stated.dimension if len(self.shape) > 1 else 0
        along = (-1,) + (1,) * (len(self.shape) - axis - 1)
        scale, zero = (each.reshape(along if each.size > 1 else ()) for each in (stated.scale, stated.zero_point))
        return Quantisation(scale, zero, self.dtype)

    def constant(self, scale: np.ndarray | None = None) -> np.ndarray:
        """The real values. `scale` stands in where the file states none, as for some biases."""
        if self._table.is_variable:
            raise Unsupported(f"its tensor {self.name!r} keeps a state from one sample to the next")
        if not 0 <= prod(self.shape) <= MOST_VALUES:
            raise ValueError(f"the tensor {self.name!r} has the shape {self.shape}")
        values, quantisation = self._stored(), self.quantisation
        if sparsity := self._table.sparsity:
            values = _densified(values, self.shape, sparsity)
        elif self.type in _PACKED_BITS:
            values = values[: prod(self.shape)]
        if values.size != prod(self.shape):
            raise ValueError(f"the tensor {self.name!r} of shape {self.shape} has {values.size:,} values")
        values = values.reshape(self.shape)
        if quantisation:
            return quantisation.real(values)
        return values if scale is None or values.dtype.kind == "f" else values * scale

    def _stored(self) -> np.ndarray:
        content = self._buffers.of(self._table)
        if bits := _PACKED_BITS.get(self.type):
            # The first value is in the lowest bits. Shifting each to the top and back down extends its sign.
            raised = content[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            return (raised.view(self.dtype) >> (8 - bits)).ravel()
        if self.type == "BFLOAT16":
            return (content.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return content.view(self.dtype)


def _densified(values: np.ndarray, shape: tuple[int, ...], sparsity: Table) -> np.ndarray:
    """Each level of the stored order is dense or in compressed rows. Levels past the tensor's axes lie in blocks."""
    places = np.zeros((1, 0), int)  # for each stored value, its index at each level
    dimensions, order = sparsity.dimensions, sparsity.order.tolist()
    for level in dimensions:
        if level.is_compressed:
            counts = np.diff(level.segments.read_as(f"Indices{level.segments_type}").values.astype(int))
            indices = level.indices.read_as(f"Indices{level.indices_type}").values
            fits = counts.sum() == len(indices)
        else:
            fits = len(places) * level.size <= prod(shape)
            counts, indices = level.size, np.tile(np.arange(level.size * fits), len(places))
        if not fits:
            raise ValueError("a sparse tensor's indices do not fit it")
        places = np.column_stack([np.repeat(places, counts, axis=0), indices])
    by_axis = dict(zip(order, places.T, strict=True))
    for block, axis in enumerate(sparsity.block_map.tolist(), len(shape)):
        by_axis[axis] = by_axis[axis] * dimensions[order.index(block)].size + by_axis[block]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(by_axis[axis] for axis in range(len(shape)))] = values
    return dense.ravel()
