import numpy as np
import pytest
import torch
from event_helpers import HEIGHT, WIDTH, random_events, recomputed, untrained
from hypothesis import given, settings
from hypothesis import strategies as st

from spikewright.conversion.graph_network import convert_graph_network
from spikewright.engine.events import operations, tensor
from spikewright.engine.events.batch import Edges, Level, build_graphs
from spikewright.engine.events.table_conv import table_conv
from spikewright.events.arrays import make_events
from spikewright.network.event_graph import DIRECTIONS, GraphRule, PastEdges, RadiusEdges
from spikewright.training.splines import spline_basis


def listed(edges):
    attributes = np.repeat(np.arange(len(edges.starts) - 1), np.diff(edges.starts))
    return sorted(zip(edges.sources.tolist(), edges.targets.tolist(), attributes.tolist(), strict=True))


@settings(max_examples=25)
@given(st.integers(0, 99), st.sampled_from([1.0, 2.0, 3.3]), st.integers(1, 9), st.integers(1, 3))
def test_the_papers_graph_is_that_of_the_windows_events_alone(seed, radius, cap, keep_every):
    events = random_events(150, seed)
    rule = GraphRule(WIDTH, HEIGHT, keep_every, 2000, 1024, RadiusEdges(radius, cap, 500), cluster_edges="crossing")
    nodes, expected = events[::keep_every], []
    alive = np.flatnonzero(events["t"][-1] - nodes["t"] < 2000).tolist()
    points = np.column_stack([nodes["x"], nodes["y"], nodes["t"]])
    for node in alive:
        lengths = np.linalg.norm((points - points[node]) / [1, 1, 500], axis=1) / radius
        for other in [each for each in alive if each < node and lengths[each] < 1][-cap:]:
            expected += [(other, node, int(lengths[other] * 16)), (node, other, int(lengths[other] * 16))]
    on_events, clusters = build_graphs([events], rule, [4]).levels
    assert listed(on_events.edges) == sorted(expected)

    cell = [(x // 4, y // 4) for x, y, _ in points.tolist()]
    places = list(zip(clusters.x.tolist(), clusters.y.tolist(), strict=True))
    assert set(places) == {cell[node] for node in alive}
    mapped = {(cell[source], cell[target]) for source, target, _ in expected if cell[source] != cell[target]}
    assert {(places[source], places[target]) for source, target, _ in listed(clusters.edges)} == mapped
    for source, target, direction in listed(clusters.edges):
        assert np.subtract(places[source], places[target]).tolist() == DIRECTIONS[direction].tolist()


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(1, 9))
def test_past_edges_come_from_the_latest_event_of_the_nearest_pixels(seed, cap):
    events, edges = random_events(120, seed).tolist(), PastEdges(2.5, cap, (30, 300))
    expected, latest = [], {}
    for node, (t, x, y, _) in enumerate(events):
        near = [(latest.get((x + dx, y + dy)), offset) for offset, (dx, dy) in enumerate(edges.offsets.tolist())]
        near = [(other, offset, t - events[other][0]) for other, offset in near if other is not None]
        expected += [
            (other, node, 3 * offset + (age >= 30) + (age >= 300)) for other, offset, age in near if age < 900
        ][:cap]
        latest[x, y] = node
    graphs = build_graphs([random_events(120, seed)], GraphRule(WIDTH, HEIGHT, 1, 900, 1024, edges), [2])
    assert listed(graphs.levels[0].edges) == sorted(expected)


def test_four_points_with_a_huge_radius_and_one_neighbour():
    events = make_events([0, 1, 2, 3], [0, 5, 1, 9], [0, 0, 0, 0], [1] * 4)
    for edges, expected in ((PastEdges(16, 1, ()), [0, 0, 1]), (RadiusEdges(16, 1, 100), [0, 1, 2])):
        found = listed(build_graphs([events], GraphRule(10, 1, 1, 100, 16, edges), [16]).levels[0].edges)
        assert sorted((target, source) for source, target, _ in found if source < target) == list(
            enumerate(expected, 1)
        )


@pytest.mark.parametrize("case", ["d1_k4_deg1", "d2_k3_deg1", "d3_k3_deg1", "d2_k5_deg2"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_spline_convolution_matches_torch_spline_conv(data, case, dtype):
    vectors = np.load(data / "models/spline_conv_vectors.npz")
    given = {name.split("/")[1]: vectors[name] for name in vectors if name.startswith(case)}
    basis = spline_basis(given["pseudo"], given["kernel_size"], int(given["degree"]))
    x, weight, root, basis = (
        torch.tensor(each, dtype=dtype) for each in (given["x"], given["weight"], given["root"], basis)
    )
    edges = Edges.sorted(given["source"], given["target"], np.arange(len(basis)), len(basis))
    y = operations.convolve(
        x, Level(*np.zeros((3, 20)), edges), torch.einsum("ak,kio->aio", basis, weight), root, "mean"
    )
    assert y.numpy() + given["bias"] == pytest.approx(given["y"], abs=1e-5)


@pytest.mark.parametrize(("inputs", "outputs", "edge_count"), [(3, 5, 40), (16, 48, 700), (33, 16, 0)])
def test_gradients_pass_a_numerical_check(inputs, outputs, edge_count):
    rng = np.random.default_rng(0)
    edges = Edges.sorted(*rng.integers(0, 12, (2, edge_count)), rng.integers(0, 5, edge_count), 6)
    basis = torch.tensor(spline_basis(rng.random((6, 2)), [3, 3]))
    x, weight, probe = (
        torch.tensor(rng.normal(size=shape)) for shape in ((12, inputs), (9, inputs, outputs), (12, outputs))
    )

    def score(x, weight):
        return (table_conv(x, torch.einsum("ak,kio->aio", basis.to(x), weight), edges) * probe.to(x)).sum()

    # The compiled float32 gradients, against central differences in float64 along random directions.
    leaves = [each.float().requires_grad_() for each in (x, weight)]
    gradients = torch.autograd.grad(score(*leaves), leaves)
    for _ in range(5):
        steps = [1e-6 * torch.randn_like(each) for each in (x, weight)]
        change = (score(x + steps[0], weight + steps[1]) - score(x - steps[0], weight - steps[1])) / 2
        predicted = sum((gradient * step).sum() for gradient, step in zip(gradients, steps, strict=True))
        assert float(predicted) == pytest.approx(float(change), rel=1e-3, abs=1e-12)


def test_folding_and_conversion_keep_the_papers_network():
    model, converted = untrained("paper")
    clips = [random_events(90, seed) for seed in range(12)]
    graphs = build_graphs(clips, model.rule, [3])
    expected = model(graphs).detach().numpy()
    assert tensor.logits(converted.float_network, graphs) == pytest.approx(expected, abs=1e-4)
    spiking = tensor.logits(convert_graph_network(converted.float_network, 256, [graphs]), graphs)
    assert np.abs(spiking - expected).max() < 0.15 * expected.std(axis=0).max()


def test_training_through_spikes_sees_what_the_integer_network_does(monkeypatch):
    model, converted = untrained("default")
    monkeypatch.setattr(model, "through_spikes", True)
    clips = [random_events(60, seed) for seed in range(20)]
    trained = model(build_graphs(clips, model.rule, [2, 2, 2])).detach().numpy()
    # Rounding the weights flips a rare spike; most clips have none.
    assert np.median(np.abs(recomputed(converted, clips) - trained)) < 1e-3
