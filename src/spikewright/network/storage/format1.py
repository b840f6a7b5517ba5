"""Format 1, whose records were named after classes and whose checksum left out the JSON."""

import zlib
from functools import reduce
from typing import Any

from spikewright.network.storage.records import Tensors

_TAGS = {
    "Neuron": "integrate-and-fire",
    "InputCoding": "input-coding",
    "Projection": "projection",
    "Population": "population",
    "Circuit": "circuit",
    "Node": "node",
    "Network": "float-network",
    "Kernel": "kernel",
    "Window": "window",
    "Dense": "dense",
    "Conv": "conv",
    "AvgPool": "avg-pool",
    "MaxPool": "max-pool",
    "Affine": "affine",
    "Relu": "relu",
    "Slice": "slice",
    "Reshape": "reshape",
    "Transpose": "transpose",
    "Add": "add",
    "Concat": "concat",
    "GraphConv": "graph-conv",
    "ClusterPool": "cluster-pool",
    "GraphLayer": "graph-layer",
    "GraphReadout": "graph-readout",
    "GraphNetwork": "graph-network",
    "PastEdges": "past-edges",
    "RadiusEdges": "radius-edges",
    "GraphRule": "graph-rule",
    "SpikingNetwork": "spiking-network",
    "EventNetwork": "event-network",
}


def checksum(tensors: Tensors) -> int:
    return reduce(lambda so_far, name: zlib.crc32(tensors[name].data, so_far), sorted(tensors), 0)


def migrated(value: Any) -> Any:
    """A tree of format 1's records as one of format 2's. The tensors stay as they are."""
    if isinstance(value, list):
        return list(map(migrated, value))
    if not isinstance(value, dict):
        return value
    record = {key: item if key == "provenance" else migrated(item) for key, item in value.items() if key != "type"}
    if value["type"] == "GraphNetwork":
        _spell_out_graph_choices(record)
    if value["type"] == "EventNetwork":
        record["predates_turned_aedat2"] = True
    return {"tag": _TAGS[value["type"]]} | record


def _spell_out_graph_choices(network: dict[str, Any]) -> None:
    """In format 1, the kind of edges also chose the features, the clusters' edges, the aggregation and kept sums."""
    rule, is_on_clusters = network["rule"], False
    if is_paper := rule["edges"]["tag"] == "radius-edges":
        rule["features"] = {"tag": "coordinate-features", "period": rule["edges"].pop("period")}
        rule["cluster_edges"] = "crossing"
    for operation in (layer["operation"] for layer in network["layers"]):
        if operation["tag"] == "cluster-pool":
            is_on_clusters = True
        else:
            operation.update(aggregation="mean" if is_paper else "sum", keeps_sums=is_on_clusters and not is_paper)
