"""A NIR graph, from its HDF5 file or from the `nir` package's objects, as one flat set of nodes.

The file is read without that package, whose checks refuse many graphs that frameworks write, and the NIR paper's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.files.hdf5 import require_whole_heaps

IDENTITY = "Identity"
_MOST_NUMBERS = 1 << 28


@dataclass(frozen=True)
class Node:
    kind: str  # NIR's name for it
    fields: dict[str, Any]  # arrays and text

    def __getitem__(self, name: str) -> np.ndarray:
        """A field's numbers, in float64."""
        if name not in self.fields:
            raise SpikewrightError(f"it lacks its {name}")
        return np.asarray(self.fields[name], np.float64)

    def get(self, name: str, default: float) -> np.ndarray:
        return self[name] if name in self.fields else np.array(default, np.float64)


@dataclass
class NirGraph:
    """A nested graph's nodes are named "outer.inner", and its inputs and outputs become identities."""

    nodes: dict[str, Node] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    version: str | None = None  # of the package that wrote the file
    holds_tensors: bool = False  # Some parameters were PyTorch tensors, not NumPy arrays.

    def named(self, *kinds: str) -> list[str]:
        return sorted(name for name, node in self.nodes.items() if node.kind in kinds)


def holds_graph(path: Path) -> bool:
    try:
        with h5py.File(path) as file:
            return "node/type" in file
    except (OSError, KeyError, RuntimeError):
        return False


def read_graph(path: Path) -> NirGraph:
    require_whole_heaps(path)
    with h5py.File(path) as file:
        if "node/type" not in file:
            raise SpikewrightError("it is an HDF5 file, but holds no NIR graph")
        stored: list[Any] = []
        file.visititems(lambda _, item: stored.append(item) if isinstance(item, h5py.Dataset) else None)
        if (count := sum(each.size or 0 for each in stored)) > _MOST_NUMBERS:
            raise SpikewrightError(f"it holds {count:,} numbers, and the limit is {_MOST_NUMBERS:,}")
        if any(each.external or each.is_virtual for each in stored):
            raise SpikewrightError("some of its numbers are kept in other files")
        graph = _flattened(_group_fields(file["node"]))
        graph.version = _plain(file["version"][()]) if "version" in file else "0"
        # The package compresses arrays, and stores tensors as they are.
        graph.holds_tensors = any(each.compression for each in stored) and any(
            each.name.endswith("/weight") and not each.compression for each in stored
        )
        return graph


def graph_of(node: Any) -> NirGraph:
    """From a `nir.NIRGraph`, or a single node."""
    tensors: list[Any] = []

    def fields(node: Any) -> dict[str, Any]:
        own = {name: value for name, value in vars(node).items() if value is not None}
        tensors.extend(value for value in own.values() if hasattr(value, "detach"))
        # The package keeps a shape as a dictionary of one entry.
        shapes = [each for each in (own.pop("input_type", None) or {}).values() if each is not None]
        if shapes and type(node).__name__ in ("Input", "Flatten"):
            own["shape" if type(node).__name__ == "Input" else "input_type"] = shapes[0]
        for name, each in own.get("nodes", {}).items():
            if each is None:
                raise SpikewrightError(f"its node {name!r} is None: the exporter has no NIR node for that module")
        nodes = {name: fields(each) for name, each in own.pop("nodes", {}).items()}
        return {name: _plain(value) for name, value in own.items()} | {"type": type(node).__name__, "nodes": nodes}

    graph = _flattened(fields(node))
    graph.holds_tensors = bool(tensors)
    return graph


def _group_fields(group: h5py.Group) -> dict[str, Any]:
    own = {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}
    return {
        name: _group_fields(item) if isinstance(item, h5py.Group) else _plain(item[()]) for name, item in own.items()
    }


def _plain(value: Any) -> Any:
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    return value.decode() if isinstance(value, bytes) else value


def _flattened(fields: dict[str, Any]) -> NirGraph:
    metadata = fields.get("metadata")
    graph = NirGraph(metadata=dict(metadata) if isinstance(metadata, Mapping) else {})
    if fields["type"] != "NIRGraph":
        fields = {"nodes": {fields["type"].lower(): fields}, "edges": []}
    _add_graph(graph, fields, "")
    # A dotted name may stand for the input or output of a nested graph, also of one that was flattened already.
    graph.edges = list(dict.fromkeys((_end(graph, a, "Output"), _end(graph, b, "Input")) for a, b in graph.edges))
    for name in graph.named("Input", "Output"):
        is_inner = any(edge[graph.nodes[name].kind == "Input"] == name for edge in graph.edges)
        if is_inner or graph.nodes[name].fields["is_nested"]:
            graph.nodes[name] = Node(IDENTITY, {})
    return graph


def _add_graph(graph: NirGraph, fields: dict[str, Any], prefix: str) -> None:
    for name, node in fields["nodes"].items():
        if node["type"] == "NIRGraph":
            _add_graph(graph, node, f"{prefix}{name}.")
        elif prefix + name in graph.nodes:
            raise SpikewrightError(f"two of its nodes are named {prefix + name!r}")
        else:
            graph.nodes[prefix + name] = Node(node["type"], node | {"is_nested": bool(prefix)})
    graph.edges += [(prefix + _plain(source), prefix + _plain(target)) for source, target in fields["edges"]]


def _end(graph: NirGraph, name: str, kind: str) -> str:
    """The node that an edge means by this name: itself, or the one input or output of the graph of that name."""
    if name in graph.nodes:
        return name
    inside = [each for each in graph.named(kind) if each.startswith(f"{name}.")]
    if not inside:
        raise SpikewrightError(f"an edge names the node {name!r}, which it lacks")
    own = [each for each in inside if each.count(".") == min(other.count(".") for other in inside)]
    if len(own) > 1:
        raise SpikewrightError(f"an edge names the graph {name!r}, but not which {kind.lower()}: {', '.join(own)}")
    return own[0]
