"""Format 1, whose records were named after classes and whose checksum left out the JSON."""

import zlib
from functools import reduce
from typing import Any

import numpy as np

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
    reshapings = {
        "Circuit": _circuit,
        "SpikingNetwork": _spiking_network,
        "GraphNetwork": _graph_network,
        "EventNetwork": lambda record: record | {"predates_turned_aedat2": True},
    }
    return {"tag": _TAGS[value["type"]]} | reshapings.get(value["type"], dict)(record)


def _graph_network(network: dict[str, Any]) -> dict[str, Any]:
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
    return network


_LOIHI = {
    "chip": "loihi",
    "weight_step": 128,
    "bias_format": {"tag": "bias-format", "mantissa": 4095, "exponent": 7},
    "potential_limit": 2**23 - 1,
    "is_strict": True,
    "delay": 1,
}


def _circuit(record: dict[str, Any]) -> dict[str, Any]:
    """It had only the rate code, and its neuron's `target` stood for the arithmetic."""
    code = {"tag": "rate", "timesteps": record.pop("timesteps"), "exit_margins": record.pop("exit_margins", None)}
    arithmetic = {None: {}, "loihi": _LOIHI}[record["neuron"].pop("target", None)]
    return record | {"code": code, "arithmetic": {"tag": "arithmetic"} | arithmetic}


def _spiking_network(record: dict[str, Any]) -> dict[str, Any]:
    """Its provenance held settings too."""
    provenance = record.get("provenance", {})
    settings = {key: provenance[key] for key in ("weight_bits", "exit_loss") if key in provenance}
    if activity := provenance.get("activity"):
        largest = np.ravel(activity["largest_logit"]).tolist()
        settings["activity"] = {"tag": "activity", "rates": activity["rates"], "largest_logits": largest}
    task = "classification" if record.get("class_names") else None
    return record | settings | {"task": task, "is_finetuned": "finetuning" in provenance}
