"""`torch.export` files (.pt2), read without PyTorch's loader, which unpickles and evaluates parts of them.

The graph is JSON and the weights are raw bytes. Only operations that can be converted are ever called.
"""

import json
import operator
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor, nn

from spikewright.errors import SpikewrightError
from spikewright.importers.aten import OPERATIONS
from spikewright.importers.builder import NO_SPIKING_FORM
from spikewright.importers.checks import reading
from spikewright.importers.inputs import fitted_inputs
from spikewright.importers.pytorch import import_module
from spikewright.network.batches import Inputs
from spikewright.network.float_network import Network

_DTYPES = {1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64, 6: torch.float16}
_DTYPES |= {7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16}
_ON_SIZES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "floordiv": operator.floordiv}
_CONSTANTS = ("zeros", "ones")  # A recurrent layer makes its first state so, and it is the layer that should be named.
_DECOMPOSED = ("sym_size", "t", "chunk", "split", "split_with_sizes", "scalar_tensor")
# Where and how a tensor is stored changes no value.
_IGNORED_ARGUMENTS = ("as_device", "as_layout", "as_memory_format")


def import_exported(file: Path | IO[bytes], samples: Inputs) -> Network:
    with reading("torch.export file of a recent PyTorch"), zipfile.ZipFile(file) as archive:
        program = _Program(archive)
    arrays = fitted_inputs({name: shape[1:] for name, shape in program.shapes.items()}, samples)
    return import_module(program, arrays, next(iter(program.shapes.values()))[0])


def _size(size: dict[str, Any]) -> int:
    return size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"]


def _tensors(archive: zipfile.ZipFile, folder: str, index: str) -> dict[str, Tensor]:
    tensors = {}
    for name, entry in json.loads(archive.read(f"{folder}/{index}"))["config"].items():
        if entry["use_pickle"]:
            raise SpikewrightError(f"its {name!r} is pickled, and pickles are never loaded")
        meta, content = entry["tensor_meta"], bytearray(archive.read(f"{folder}/{entry['path_name']}"))
        storage = torch.frombuffer(content or bytearray(8), dtype=_DTYPES[meta["dtype"]])
        sizes, strides = ([_size(each) for each in meta[key]] for key in ("sizes", "strides"))
        tensors[name] = storage.as_strided(sizes, strides, _size(meta["storage_offset"]))
    return tensors


class _Program(nn.Module):
    """Runs the file's graph, so that it can be traced like any module."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        root = archive.namelist()[0].split("/")[0]
        module = json.loads(archive.read(f"{root}/models/model.json"))["graph_module"]
        stored = _tensors(archive, f"{root}/data/weights", "model_weights_config.json")
        stored |= _tensors(archive, f"{root}/data/constants", "model_constants_config.json")
        self._graph, self._constants, inputs = module["graph"], {}, []
        for spec in module["signature"]["input_specs"]:
            ((kind, fields),) = spec.items()
            if kind == "user_input":
                inputs.append(fields["arg"]["as_tensor"]["name"])
            elif kind != "constant_input":
                self._constants[fields["arg"]["name"]] = stored[fields[f"{kind}_name"]]
        for node in self._graph["nodes"]:
            _refuse_if_unknown(node)
        if not inputs or any("user_output" not in spec for spec in module["signature"]["output_specs"]):
            raise SpikewrightError("it must take tensors, and be exported in evaluation mode")
        metas = {name: self._graph["tensor_values"][name] for name in inputs}
        self.shapes = {name: [_size(size) for size in meta["sizes"]] for name, meta in metas.items()}
        self._dtypes = {name: _DTYPES[meta["dtype"]] for name, meta in metas.items()}
        self._output_names = list(_leaf_names(json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]))
        self.current_layer = "", ""

    def forward(self, *only: Tensor, **several: Tensor) -> dict[str, Tensor]:
        values: dict[str, Any] = dict(self._constants)
        for (name, dtype), x in zip(self._dtypes.items(), (*only, *several.values()), strict=True):
            values[name] = x.to(dtype) if dtype.is_floating_point else x
        for node in self._graph["nodes"]:
            if _is_assertion(node):
                continue
            self.current_layer, (_, name, overload) = _layer(node), _target(node)
            given = [each for each in node["inputs"] if next(iter(each["arg"])) not in _IGNORED_ARGUMENTS]
            arguments = [_argument(each["arg"], values) for each in given]
            if name == "sym_size":
                result: Any = arguments[0].shape[arguments[1]]
            elif name == "_operator":
                result = _ON_SIZES[overload](*map(int, arguments))
            else:
                named = dict(zip((each["name"] for each in given), arguments, strict=True))
                result = getattr(getattr(torch.ops.aten, name), overload)(**named)
            (output,) = node["outputs"][0].values()
            if isinstance(output, list):  # the parts of a split
                values |= {each["name"]: part for each, part in zip(output, result, strict=True)}
            else:
                values[output.get("name") or output["as_name"]] = result[0] if isinstance(result, tuple) else result
        outputs = (_argument(each, values) for each in self._graph["outputs"])
        return dict(zip(self._output_names, outputs, strict=True))


def _leaf_names(spec: dict[str, Any]) -> Iterator[str]:
    """Of the tensors in a nest of tuples, lists and dicts: their keys and indices."""
    if spec["type"] is None:
        yield ""
    for index, child in enumerate(spec["children_spec"]):
        key = json.loads(spec["context"])[index] if spec["type"].lower().endswith(("s.dict", "ordereddict")) else index
        yield from (f"{key}.{inner}".rstrip(".") for inner in _leaf_names(child))


def _target(node: dict[str, Any]) -> tuple[str, str, str]:
    """The namespace, name and overload of what a node calls, as in torch.ops.aten, add and Tensor."""
    namespace, name, overload = f"..{node['target']}".rsplit(".", 2)
    return namespace.lstrip("."), name, overload


def _layer(node: dict[str, Any]) -> tuple[str, str]:
    """The name and class of the module that a node came from."""
    fields = node.get("metadata", {}).get("nn_module_stack", "").rsplit(";", 1)[-1].split(",")
    return (fields[1], fields[2].rsplit(".", 1)[-1]) if len(fields) == 3 else ("", "")


def _is_assertion(node: dict[str, Any]) -> bool:
    name = _target(node)[1]
    return not node["outputs"] or "assert" in name or "constrain_range" in name


def _refuse_if_unknown(node: dict[str, Any]) -> None:
    namespace, name, overload = _target(node)
    is_arithmetic = name == "_operator" and overload in _ON_SIZES
    is_known = namespace == "torch.ops.aten" and name.strip("_") in (*OPERATIONS, *_DECOMPOSED, *_CONSTANTS)
    if not (is_arithmetic or is_known or _is_assertion(node)):
        layer, kind = _layer(node)
        where = f"layer {layer!r} ({kind})" if layer else "forward()"
        raise SpikewrightError(f"unsupported {name or overload} in {where}: {NO_SPIKING_FORM}")


def _argument(argument: dict[str, Any], values: dict[str, Any]) -> Any:
    ((kind, value),) = argument.items()
    if kind in ("name", "as_name"):
        return values[value]
    if isinstance(value, dict):
        return _argument(value, values)
    if isinstance(value, list):
        return [_argument(each, values) if isinstance(each, dict) else each for each in value]
    if kind == "as_scalar_type":
        return _DTYPES[value]
    return None if kind == "as_none" else float(value) if kind == "as_float" else value
