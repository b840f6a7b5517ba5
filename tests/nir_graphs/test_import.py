"""NIR graphs by NIR's own equations, against a simulator that steps every node."""

import json

import h5py
import nir
import numpy as np
import pytest
import torch
from helpers import spikewright

import spikewright as sw
from spikewright.events.formats import read_in_order

DT = 1e-3
rng = np.random.default_rng(0)


def affine(outputs, inputs, gain=1.0):
    return nir.Affine(gain * rng.normal(0.2, 1, (outputs, inputs)) / inputs**0.5, rng.normal(0, 0.1, outputs))


def conv(outputs, inputs, size, stride=1, padding=0, dilation=1, groups=1):
    weight = rng.normal(0.1, 0.5, (outputs, inputs // groups, *size))
    kind = nir.Conv2d if len(size) == 2 else nir.Conv1d
    return kind(None, weight, stride, padding, dilation, groups, rng.normal(0, 0.1, outputs))


def neurons(kind, *shape):
    """Every parameter differs from neuron to neuron."""
    spans = {"tau": (2 * DT, 9 * DT), "tau_mem": (2 * DT, 9 * DT), "tau_syn": (DT, 4 * DT), "w_in": (1, 2)}
    spans |= {"v_leak": (-0.2, 0.2), "v_threshold": (0.5, 1), "v_reset": (-0.3, 0.1)}
    spans["r"] = (0.5 / DT, 1 / DT) if kind in (nir.I, nir.IF) else (2, 4)
    return kind(**{name: rng.uniform(*span, shape) for name, span in spans.items() if name in kind.__annotations__})


def chain(shape, *nodes, loops=(), **more):
    named = {"input": nir.Input(np.array(shape))} | {f"n{place}": node for place, node in enumerate(nodes)}
    named["output"] = nir.Output(None)
    return nir.NIRGraph(named | more, [*zip(named, list(named)[1:], strict=False), *loops], type_check=False)


def step_node(node, x, state):
    name = type(node).__name__
    if name in ("Affine", "Linear"):
        return np.einsum("...oi,s...i->s...o", node.weight, x) + getattr(node, "bias", 0)
    if name.startswith("Conv"):
        arrays = map(torch.tensor, (x, node.weight, node.bias))
        return getattr(torch, name.lower())(*arrays, node.stride, node.padding, node.dilation, node.groups).numpy()
    if "Pool" in name:
        window = (tuple(each.tolist()) for each in (node.kernel_size, node.stride, node.padding))
        return torch.nn.AvgPool2d(*window, divisor_override=1 if "Sum" in name else None)(torch.tensor(x)).numpy()
    if name == "Flatten":
        return torch.tensor(x).flatten(node.start_dim + 1, node.end_dim).numpy()
    if name == "Delay":
        past, steps = state.setdefault("past", []), np.rint(node.delay / DT)
        past.insert(0, x)
        return sum(each * (steps == age) for age, each in enumerate(past))
    if not hasattr(node, "r"):
        return 1.0 * (x > node.threshold) if name == "Threshold" else x * getattr(node, "scale", 1)
    i, v = state.get("i", 0), state.get("v", 0)
    i = i + DT / node.tau_syn * (node.w_in * x - i) if "Cuba" in name else x
    tau = getattr(node, "tau_mem", getattr(node, "tau", None))
    v = v + DT * (node.r * i if tau is None else (node.v_leak - v + node.r * i) / tau)
    spikes = v > getattr(node, "v_threshold", np.inf)
    state.update(i=i, v=np.where(spikes, getattr(node, "v_reset", 0), v))
    return 1.0 * spikes if name.endswith("F") else v


def simulate(graph, x, order=None):
    """Nodes step in this order, and hear the last that each source sent."""
    sent, states, outputs = {}, {name: {} for name in graph.nodes}, []
    for frame in x.swapaxes(0, 1):
        sent["input"] = frame
        for name in order or list(graph.nodes)[1:]:
            heard = sum(sent.get(source, 0) for source, target in graph.edges if target == name)
            sent[name] = step_node(graph.nodes[name], heard, states[name])
        outputs.append(sent["output"])
    return np.stack(outputs, 1)


def frames(*shape):
    return np.random.default_rng(1).poisson(0.6, (3, 25, *shape)).astype(float)


def pool(kind, size, stride, padding):
    return kind(*(np.array([each, each]) for each in (size, stride, padding)))


def flatten(start=0):
    return nir.Flatten(None, start, -1)


GRAPHS = {
    **{
        kind.__name__: chain([6], affine(8, 6), neurons(kind, 8), affine(4, 8), neurons(kind, 4))
        for kind in (nir.I, nir.IF, nir.LI, nir.LIF, nir.CubaLI, nir.CubaLIF)
    },
    "neurons on the input": chain([5], neurons(nir.LIF, 5)),
    "no neurons": chain([5], nir.Scale(rng.normal(size=5)), nir.Linear(rng.normal(size=(3, 5)))),
    "threshold": chain([5], affine(7, 5), nir.Threshold(rng.random(7)), affine(3, 7)),
    "threshold on an integrator": chain([5], affine(7, 5), neurons(nir.LI, 7), nir.Threshold(rng.random(7))),
    "a delay for each neuron": chain([5], affine(7, 5), nir.Delay(np.arange(7) % 4 * DT), neurons(nir.LIF, 7)),
    "delayed output": chain([5], neurons(nir.IF, 5), nir.Delay(np.arange(5) * DT)),
    "a delay for each place": chain([2, 3, 3], nir.Delay(rng.integers(3, size=(2, 3, 3)) * DT), conv(2, 2, (2, 2))),
    "padded twice": chain(
        [2, 7, 6], conv(4, 2, (3, 3), 1, 1), conv(4, 4, (3, 2), 2, 1, 1, 2), neurons(nir.LIF, 4, 4, 4)
    ),
    "pools": chain(
        [2, 9, 9],
        *(neurons(nir.IF, 2, 9, 9), pool(nir.SumPool2d, 2, 2, 0), conv(3, 2, (3, 3), 1, 1), neurons(nir.LI, 3, 4, 4)),
        *(pool(nir.AvgPool2d, 3, 2, 1), flatten(), affine(4, 12)),
    ),
    "1-D": chain([2, 12], conv(3, 2, (3,), 1, "same", 2), neurons(nir.CubaLIF, 3, 12), conv(2, 3, (4,), 2, "valid")),
    "flattened neurons": chain([1, 5, 5], conv(2, 1, (3, 3)), flatten(), neurons(nir.LIF, 18), affine(3, 18)),
    "partly flattened": chain([2, 3, 3], conv(2, 2, (1, 1)), flatten(1), conv(3, 2, (3,)), neurons(nir.IF, 3, 7)),
    "stacked weights": chain([2, 5], nir.Linear(rng.normal(size=(2, 3, 5))), neurons(nir.LIF, 2, 3)),
    "fan-out and fan-in": chain(
        [6],
        affine(6, 6),
        neurons(nir.LIF, 6),
        affine(6, 6),
        neurons(nir.LIF, 6),
        loops=[("input", "n3"), ("n1", "output")],
    ),
    "loop of two layers": chain(
        [6], affine(6, 6), neurons(nir.LIF, 6), affine(6, 6), neurons(nir.IF, 6), loops=[("n3", "n0")]
    ),
    "loop with no neurons": chain([4], affine(4, 4, 0.3), nir.Scale(np.full(4, 0.5)), loops=[("n1", "n0")]),
    "dense loop on a grid": chain(
        [1, 4, 4],
        *(conv(2, 1, (3, 3)), flatten(), neurons(nir.LIF, 8)),
        loops=[("n2", "back"), ("back", "n2")],
        back=nir.Linear(rng.normal(size=(8, 8))),
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_follows_nirs_equations(name):
    graph = GRAPHS[name]
    x, network = frames(*graph.nodes["input"].input_type["input"]), sw.load(graph, dt=DT)
    expected = simulate(graph, x)
    assert expected.std() > 0.05
    assert network.run_sequence(x, engine="float").outputs == pytest.approx(expected, abs=1e-4)
    assert np.isclose(network.run_sequence(x).outputs, expected, 1e-3, 1e-3).mean() > 0.99


def saved(graph, path):
    graph.infer_types()
    nir.write(path, graph)
    return path


@pytest.mark.parametrize("steps", [1, 3])
def test_a_loop_takes_just_its_delay(steps):
    back, loops = {"back": affine(5, 5), "late": nir.Delay(np.full(5, steps * DT))}, [("n1", "back"), ("back", "late")]
    graph = chain([5], affine(5, 5), neurons(nir.LIF, 5), loops=[*loops, ("late", "n1")], **back)
    found = sw.load(graph, dt=DT).run_sequence(frames(5), engine="float").outputs
    graph.nodes["late"].delay -= DT  # The simulator takes a step of its own around a loop.
    assert np.array_equal(found, simulate(graph, frames(5)))


def test_nested_graphs_in_a_file_equal_the_flat_one(tmp_path):
    first, lif, back = affine(5, 4), neurons(nir.CubaLIF, 5), nir.Linear(rng.normal(size=(5, 5)))
    inner = chain([5], lif, loops=[("n0", "back"), ("back", "n0")], back=back)
    flat = chain([4], first, lif, loops=[("n1", "back"), ("back", "n1")], back=back)
    inner.infer_types()
    (middle := chain([5], inner)).infer_types()
    network = sw.load(saved(chain([4], first, middle), tmp_path / "nested.h5"), dt=DT)
    assert np.array_equal(network.run_sequence(frames(4), engine="float").outputs, simulate(flat, frames(4)))


def test_several_inputs_and_outputs_lie_side_by_side():
    nodes = {"a": nir.Input(np.array([2])), "b": nir.Input(np.array([1])), "w": nir.Linear(np.array([[1.0], [2]]))}
    nodes |= {"y": nir.Output(np.array([2])), "z": nir.Output(np.array([1]))}
    network = sw.load(nir.NIRGraph(nodes, [("a", "y"), ("b", "w"), ("w", "y"), ("b", "z")]), dt=1)
    assert network.run_sequence([[[1, 2, 5]]]).outputs.ravel() == pytest.approx([6, 12, 5])
    assert "the inputs a, b" in network.description


@pytest.mark.parametrize(("reset", "rate"), [(None, 0.5), ("hard", 0.5), ("soft", 0.6)])
def test_either_reset(reset, rate):
    network = sw.load(chain([1], nir.IF(np.ones(1), np.ones(1) - 1e-4)), dt=1, reset=reset)
    assert network.run_sequence(np.full((1, 100, 1), 0.6)).outputs.mean() == pytest.approx(rate)


def test_a_soft_reset_spelled_in_parts_becomes_one_layer():
    parts, loops = (nir.I(np.ones(1)), nir.Threshold(np.ones(1) - 1e-4)), [("n1", "take"), ("take", "n0")]
    network = sw.load(chain([1], *parts, loops=loops, take=nir.Scale(-np.ones(1))), dt=1)
    assert [each.reset for each in network.circuit.layers] == ["soft"]
    assert network.run_sequence(np.full((1, 100, 1), 0.6)).outputs.sum() == 60


def test_dt_comes_from_the_metadata_or_is_asked_for(tmp_path):
    graph = chain([5], neurons(nir.LIF, 5))
    with pytest.raises(sw.SpikewrightError, match=r"a\.nir: .* give dt"):
        sw.load(saved(graph, tmp_path / "a.nir"))
    graph.metadata["dt"] = DT
    assert sw.load(saved(graph, tmp_path / "b.nir")).dt == DT


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (chain([5], neurons(nir.LIF, 5)), {"dt": 1}, "'n0' .LIF.: its time constant .* shorter than the step"),
        (chain([5], neurons(nir.LIF, 5)), {"dt": 0}, "dt must be a number above zero"),
        (chain([5], neurons(nir.LIF, 5)), {"reset": "zero"}, "reset must be one of"),
        (chain([5], affine(3, 4)), {}, r"'n0' .Affine.: its weights have the shape \(3, 4\)"),
        (chain([5], affine(3, 5), neurons(nir.IF, 4)), {}, r"'n1' .IF.: its parameters have the shape \(4,\)"),
        (chain([5], affine(3, 5), loops=[("input", "output")]), {}, "'output' adds up the unlike shapes"),
        (chain([5], affine(3, 5), loops=[("n0", "gone")]), {}, "names the node 'gone'"),
        (chain([5], affine(3, 5), loops=[("stray", "n0")], stray=affine(5, 5)), {}, "no path .* 'stray'"),
        (chain([5], nir.Scale(np.full(5, np.nan)), neurons(nir.IF, 5)), {}, "NaN or infinite numbers in layer 'n1'"),
        (chain([5], nir.Delay(np.full(5, 1e6))), {}, "its delays take"),
        (chain([10**9], nir.Scale(np.ones(1))), {}, "its input 'input' has the shape"),
        ("heartbeat", {}, "dt is for NIR graphs"),
    ],
)
def test_faults_are_named(graph, options, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.load(graph, **{"dt": DT} | options)


def test_an_unknown_node_and_a_cut_file_are_named(tmp_path):
    path = saved(chain([5], neurons(nir.LIF, 5)), tmp_path / "a.nir")
    (tmp_path / "cut.nir").write_bytes(path.read_bytes()[:3000])
    with h5py.File(path, "r+") as file:
        file["node/nodes/n0/type"][()] = "Izhikevich"
    for name, message in ("a.nir", "'n0' is a Izhikevich"), ("cut.nir", "not a whole NIR graph"):
        with pytest.raises(sw.SpikewrightError, match=message):
            sw.load(tmp_path / name, dt=DT)


def test_convert_stores_a_graph(tmp_path):
    path = saved(chain([5], affine(4, 5), neurons(nir.LIF, 4)), tmp_path / "a.nir")
    figures = json.loads(spikewright("convert", "a.nir", "--dt", DT, "--reset", "soft", "--json", cwd=tmp_path).stdout)
    stored, direct = sw.load(tmp_path / figures["path"]), sw.load(path, dt=DT, reset="soft")
    assert np.array_equal(stored.run_sequence(frames(5)).outputs, direct.run_sequence(frames(5)).outputs)
    assert "soft reset" in figures["assumptions"][0]
    done = spikewright("convert", "a.nir", "--dt", DT, "--timesteps", 4, cwd=tmp_path)
    assert (done.returncode, "--timesteps is for float networks" in done.stderr) == (1, True)


def test_the_papers_neuron_fires_at_norses_steps(data):
    current, potential, _ = np.loadtxt(data / "nir/lif_norse.csv", delimiter=",").T
    result = sw.load(data / "nir/lif_norse.nir", dt=1e-4).run_sequence(current[None, :, None], record=True)
    assert np.flatnonzero(result.outputs).tolist() == [460, 510, 710, 760]
    assert result.potentials["1"].ravel() == pytest.approx(potential, abs=1e-5)


def test_the_papers_cnn_reads_n_mnist(data):
    network, paths, right = sw.load(data / "nir/cnn_sinabs.nir", dt=1), sorted(data.glob("nmnist/Test/*/*")), 0
    for path in paths:
        events, x = read_in_order(path), np.zeros((1, 300, 2, 34, 34), np.uint8)
        events = events[events["t"] < 300_000]
        np.add.at(x[0], (events["t"] // 1000, events["p"].astype(int), events["y"], events["x"]), 1)
        right += network.run_sequence(x).labels[0] == int(path.parent.name)
    assert (len(paths), right >= 97) == (100, True)
