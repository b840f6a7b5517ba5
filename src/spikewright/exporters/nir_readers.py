"""What each framework's NIR importer really runs, found by running it. `benchmarks/nir_exchange.py` checks them."""

from dataclasses import dataclass

import numpy as np

from spikewright.errors import SpikewrightError, require_choice
from spikewright.network.float_network import INPUT
from spikewright.network.sequence import NeuronLayer, SequenceCircuit

LEAST_AGREEMENT = 0.99
LEAST_CHECKED = 100  # samples; fewer cannot show that agreement


@dataclass(frozen=True)
class Reader:
    title: str
    call: str  # how to import the file there
    nodes: tuple[str, ...]  # those that it runs rightly, besides Affine
    dt: float | None = None  # the step that it takes unless it is told another
    joins: bool = True  # It adds up the branches that meet in a node within the same step.
    loops: bool = True
    resets_to_zero: bool = False  # It ignores v_reset, or also starts there.
    shares_leaks: bool = False  # A layer has one time constant.
    bursts: bool = False  # Whatever the file says, a neuron sends floor(v / threshold) spikes and subtracts them.
    flattens_batch: bool = False  # It counts the batch among a Flatten's axes.

    @property
    def is_named(self) -> bool:
        return self is not _ANY


_GRIDS = ("Conv1d", "Conv2d", "Flatten")
_ANY = Reader("NIR", "Import it with dt={dt:g}", (*_GRIDS, "IF", "LIF", "CubaLIF", "I", "LI", "CubaLI", "Delay"))
READERS = {
    "snntorch": Reader(
        "snnTorch",
        "Import it with snntorch.import_nir.import_from_nir, and pass its state from step to step",
        (*_GRIDS, "LIF", "CubaLIF"),
        dt=1e-4,
        resets_to_zero=True,
        flattens_batch=True,
    ),
    "norse": Reader(
        "Norse",
        "Import it with norse.torch.from_nir, whose dt is {dt:g}, and pass its state from step to step",
        ("Conv2d", "Flatten", "CubaLIF"),
        dt=1e-3,
        joins=False,
        resets_to_zero=True,
        flattens_batch=True,
    ),
    "sinabs": Reader(
        "Sinabs",
        "Import it with sinabs.from_nir(graph, num_timesteps=...), which takes samples and steps on one axis",
        ("Conv2d", "Flatten", "IF", "LIF", "LI"),
        dt=1.0,
        joins=False,
        loops=False,
        bursts=True,
    ),
    "rockpool": Reader(
        "Rockpool",
        "Import it with rockpool.nn.modules.from_nir, which takes (samples, steps, inputs)",
        ("CubaLIF",),
        dt=1e-3,
        joins=False,
        bursts=True,
    ),
    "spikingjelly": Reader(
        "SpikingJelly",
        "Import it with nir_exchange.import_from_nir(graph, dt={dt:g}), and pass its state from step to step",
        (*_GRIDS, "IF", "CubaLIF"),
        resets_to_zero=True,
        shares_leaks=True,
    ),
}


def reader_named(name: str | None) -> Reader:
    """None stands for any reader that follows NIR's equations."""
    require_choice("reader", name, (None, *READERS))
    return READERS[name] if name else _ANY


def can_have_floor(layer: NeuronLayer, reader: Reader) -> bool:
    """Sinabs holds the potential of an IF node above minus its threshold."""
    return reader.bursts and "IF" in reader.nodes and layer.fires and not layer.leaks


def require_runnable(layer: NeuronLayer, reader: Reader, earlier: set[str]) -> None:
    """For a layer that starts at zero, and whose drive is in its bias unless it has a current."""

    def refuse_if(is_wrong: object, limit: str) -> None:
        if is_wrong:
            raise SpikewrightError(limit)

    loops = [each for each in layer.connections if each.source == layer.name and each.delay == 1]
    is_delayed = any(each.delay or each.source not in earlier for each in layer.connections if each not in loops)
    refuse_if(is_delayed and "Delay" not in reader.nodes, "it has no delays, and no loops through several layers")
    refuse_if(loops and not reader.loops, "it runs a layer at a time, and so has no loops")
    if layer.floor is not None:
        is_its_floor = can_have_floor(layer, reader) and np.allclose(layer.floor, -1, 1e-4)
        refuse_if(not is_its_floor, "it cannot put such a floor under a potential")
    refuse_if(layer.start.any(), "its integrators start at zero")
    if not reader.is_named:
        return
    refuse_if(layer.drive.any(), "its current-based neurons rest at zero, and start there")
    refuse_if(layer.has_current and "CubaLIF" not in reader.nodes, "it has no current-based neurons")
    if layer.threshold is None:
        has_node = "LI" in reader.nodes or (layer.potential_leak == 1).all()
        refuse_if(layer.has_current or not has_node, "it has no integrators that do not fire")
        return
    refuse_if((layer.threshold <= 0).any(), "its thresholds lie above the starting potential")
    if reader.bursts:
        is_subtracted = layer.reset == "soft" and np.allclose(layer.reset_value, layer.threshold, 1e-4)
        refuse_if(not is_subtracted, "its neurons start at zero, and a spike subtracts exactly the threshold")
    elif layer.reset == "soft":
        refuse_if(layer.has_current, "its current-based neurons have only the hard reset")
    else:
        refuse_if(reader.resets_to_zero and layer.reset_value.any(), "its neurons reset to zero, and start there")
    shared = layer.potential_leak, layer.current_leak
    refuse_if(reader.shares_leaks and any(map(np.ptp, shared)), "a layer's neurons share their time constants")


def bursting_logits(circuit: SequenceCircuit, x: np.ndarray, steps: int) -> np.ndarray:
    """What a reader that bursts sums over the steps, for thresholds of one. An `x` of one step is held."""
    x = x.reshape(*x.shape[:2], *circuit.grids[INPUT]).astype(np.float32)
    sent = {name: np.zeros((len(x), *grid), np.float32) for name, grid in circuit.grids.items()}
    currents, potentials, heard, total = dict(sent), dict(sent), dict(sent), np.zeros(())
    for step in range(steps):
        sent[INPUT] = x[:, min(step, x.shape[1] - 1)]
        for layer in circuit.layers:
            name = layer.name
            if step < x.shape[1] or any(each.source != INPUT for each in layer.connections):
                heard[name] = sum((each.kernel.apply(sent[each.source]) for each in layer.connections), layer.bias)
            currents[name] = (1 - layer.current_leak) * currents[name] + heard[name]
            potential = (1 - layer.potential_leak) * potentials[name] + currents[name]
            sent[name] = (np.floor(potential.clip(0)) if layer.fires else potential).astype(np.float32)
            potential = potential - sent[name] * layer.fires
            potentials[name] = potential if layer.floor is None else potential.clip(layer.floor)
        total = total + sent[circuit.output]
    return total.reshape(len(x), -1)
