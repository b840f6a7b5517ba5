"""Which framework wrote a NIR graph, and what its neurons compute in a step.

NIR's equations are in continuous time, with a hard reset. Frameworks export neurons that do something else, and do not
name themselves, so they are told by the numbers that they write. docs/nir.md lists the signs.
"""

from dataclasses import dataclass

import numpy as np

from spikewright.errors import SpikewrightError
from spikewright.importers.nir_files import NirGraph, Node

FIRING = ("IF", "LIF", "CubaLIF")
NEURONS = ("I", "LI", "CubaLI", *FIRING)
_SNNTORCH_DT = 1e-4  # snnTorch has no unit of time, and its exporter always takes this step.
NORSE_DT = 1e-3  # the default step of Norse's cells, and of its exporter
_NORSE_TAUS = {"tau": 1e-2, "tau_mem": 1e-2, "tau_syn": 5e-3}  # its default time constants
_NEVER_EXPORTED = ("Linear", "Scale", "Delay", "Threshold", "I", "CubaLI")  # by Norse or Sinabs


@dataclass(frozen=True)
class Writer:
    """The default neuron of a framework."""

    title: str
    reset: str = "hard"
    is_strict: bool = True  # It fires above its threshold, not at it.
    spikes_a_step: int = 1


# Sinabs and Rockpool have no limit. What is left over here is sent in the next steps, and more would cost precision.
_BURST = 63
WRITERS = {
    "nir": Writer("NIR"),
    "snntorch": Writer("snnTorch", "soft"),
    "norse": Writer("Norse"),
    "sinabs": Writer("Sinabs", "soft", is_strict=False, spikes_a_step=_BURST),
    "rockpool": Writer("Rockpool", "soft", is_strict=False, spikes_a_step=_BURST),
    "spikingjelly": Writer("SpikingJelly", is_strict=False),
}


@dataclass(frozen=True)
class Dynamics:
    """In the terms of `NeuronLayer`, where the input is first multiplied by `gain`."""

    gain: np.ndarray | float
    potential_leak: np.ndarray | float = 0.0
    current_leak: np.ndarray | float = 1.0
    start: np.ndarray | float = 0.0


def dynamics(graph: NirGraph, node: Node, writer: str, dt: float) -> Dynamics:
    r, has_current = node["r"], node.kind.startswith("Cuba")
    if node.kind in ("I", "IF"):
        return Dynamics(r if writer in ("norse", "sinabs") else r * dt)
    tau, tau_syn = _tau(node), node["tau_syn"] if has_current else None
    if writer == "snntorch":  # It clamps its decays, which training may have taken beyond 0 and 1.
        return Dynamics(1.0, *(np.clip(_SNNTORCH_DT / each, 0, 1) for each in (tau, tau_syn) if each is not None))
    if not all((each > 0).all() for each in (tau, tau_syn) if each is not None):
        raise SpikewrightError("its time constants must be above zero")
    if writer == "sinabs":  # Its time constants are in steps, and only neurons that fire scale their input.
        leak = -np.expm1(-1 / tau)
        return Dynamics(r * leak if node.kind in FIRING else r, leak)
    if writer == "rockpool":  # The current decays before it reaches the potential.
        kept = np.exp(-dt / (tau if tau_syn is None else tau_syn))
        return Dynamics(1.0 if node.kind == "LIF" else kept, -np.expm1(-dt / tau), 1 - kept * has_current)
    step = dt * tau_scale(graph, writer, dt)
    leak, current_leak = _euler_leak(tau, step), 1.0 if tau_syn is None else _euler_leak(tau_syn, step)
    if writer == "norse":  # A spike adds its whole weight to the current.
        return Dynamics(leak * r, leak, current_leak, node["v_leak"])
    start = node.get("v_reset", 0) if writer == "spikingjelly" else 0.0
    return Dynamics(leak * r * current_leak * node.get("w_in", 1), leak, current_leak, start)


def tau_scale(graph: NirGraph, writer: str, dt: float) -> float:
    """Norse's exporter multiplies time constants by its own `dt` argument: one, the cells' step, or its default."""
    if writer != "norse" or not (taus := _taus(graph)):
        return 1.0
    if all(np.allclose(values, _NORSE_TAUS[name] * NORSE_DT, 1e-5, 0) for name, values in taus):
        return NORSE_DT
    shortest = min(values.min() for _, values in taus)
    return next((scale for scale in (1.0, dt, NORSE_DT) if shortest / scale >= dt * (1 - 1e-6)), dt)


def what_may_be_lost(graph: NirGraph, writer: str) -> str | None:
    """A setting of these neurons that their exporter leaves out of every file, and that no option restores."""
    firing = [graph.nodes[name] for name in graph.named(*FIRING)]
    if writer == "rockpool" and firing:
        return "Rockpool's exporter drops the neurons' own biases, so they are taken as zero."
    if writer == "sinabs" and graph.named("LIF", "LI"):
        return "Sinabs's exporter drops tau_syn and norm_input, so they are taken to have their defaults."
    # Norse's default reset is its default rest, zero. Whoever moved the one may well have moved the other.
    if writer == "norse" and any(node.get("v_leak", 0).any() for node in firing):
        return "Norse's exporter drops v_reset, so it is taken as zero, although v_leak is not."
    return None


def _euler_leak(tau: np.ndarray, dt: float) -> np.ndarray:
    if tau.min() < dt * (1 - 1e-6):
        raise SpikewrightError(
            f"its time constant of {tau.min():.3g} is shorter than the step of {dt:.3g}: give the dt that the network "
            "was trained with"
        )
    return np.where(tau < dt * (1 + 1e-6), 1, dt / tau)


def _tau(node: Node) -> np.ndarray:
    return node["tau_mem" if node.kind.startswith("Cuba") else "tau"]


def _taus(graph: NirGraph) -> list[tuple[str, np.ndarray]]:
    """Every field of time constants, with its name."""
    return [(name, node[name].ravel()) for node in graph.nodes.values() for name in _NORSE_TAUS if name in node.fields]


def likely_writer(graph: NirGraph, dt: float, has_extra_axes: bool) -> str:
    """A key of WRITERS. `has_extra_axes` is whether the shape of the input holds a batch or time."""
    neurons = {name: graph.nodes[name] for name in graph.named(*NEURONS)}
    # The NIR paper's graphs, from before version 1, were trained to fit NIR's equations.
    is_old = graph.version is not None and graph.version.startswith("0")
    if is_old or not neurons or graph.named("Input", "Output") != ["input", "output"]:
        return "nir"
    if any(node.get("v_reset", 0).any() for node in neurons.values()):
        return "nir"  # None of these frameworks writes it.
    if all(_is_snntorchs(name, node) for name, node in neurons.items()):
        return "snntorch"
    if not all(map(_is_float32, neurons.values())):
        return "nir"
    has_lone_numbers = any(node["r"].ndim == 0 for node in neurons.values())
    if not (graph.holds_tensors or has_extra_axes or has_lone_numbers or _looks_traced(graph)):
        return "nir"
    if all(_is_rockpools(node, dt) for node in neurons.values()):
        return "rockpool"
    if not all((node["r"] == 1).all() and (node.get("w_in", 1) == 1).all() for node in neurons.values()):
        return "nir"
    if not graph.holds_tensors and graph.named(*_NEVER_EXPORTED):
        return "nir"
    if taus := _taus(graph):
        # Sinabs counts in steps. Training may take a few of its time constants below one.
        if np.median(np.concatenate([values for _, values in taus])) >= 1 and not graph.named("CubaLIF", "CubaLI"):
            return "sinabs"
        return "norse" if graph.holds_tensors or has_extra_axes else "nir"
    # Only IF nodes: Sinabs gives each neuron a threshold, and leaves the batch out of the input's shape.
    has_batch_of_one = has_extra_axes and graph.nodes["input"]["shape"][0] == 1
    return "norse" if has_batch_of_one or has_lone_numbers else "sinabs"


def _is_float32(node: Node) -> bool:
    return np.asarray(node.fields["r"]).dtype == np.float32


def _is_snntorchs(name: str, node: Node) -> bool:
    """Its r is tau / 1e-4, and tau is 1e-4 / (1 - beta) for a float32 beta. Only recurrent layers are in float64."""
    if node.kind not in ("LIF", "CubaLIF") or node["v_leak"].any() or _is_float32(node) == name.endswith(".lif"):
        return False
    dt, tau = float(np.float32(_SNNTORCH_DT)) if _is_float32(node) else _SNNTORCH_DT, _tau(node)
    scales = [(node["r"], tau), *([(node.get("w_in", 1), node["tau_syn"])] if node.kind == "CubaLIF" else [])]
    leak = dt / tau
    in_float32_steps = leak * 2**24
    return all(np.allclose(scale, each / dt, 1e-6, 0) for scale, each in scales) and bool(
        (np.abs(in_float32_steps - np.rint(in_float32_steps)) <= np.abs(leak) * 1.01)[leak <= 0.5].all()
    )


def _is_rockpools(node: Node, dt: float) -> bool:
    return node.kind not in ("I", "IF") and np.allclose(node["r"], _tau(node) / dt * np.exp(-dt / _tau(node)), 1e-5, 0)


def _looks_traced(graph: NirGraph) -> bool:
    """NIRTorch names nodes after their modules, which a Sequential numbers, and lists the edges in no order."""
    reached = {"input"}
    for source, target in graph.edges:
        if source not in reached:
            return True
        reached.add(target)
    return any(name.rpartition(".")[2].isdigit() for name in graph.nodes)


def floor_of_converted_sinabs(graph: NirGraph) -> float | None:
    """Sinabs's `from_model` holds potentials above -1. Its neurons keep the names of the ReLUs that they replace."""
    signs = ("relu", "spike_output", "spiking_model")
    return -1.0 if any(sign in name.lower() for name in graph.named("IF") for sign in signs) else None
