from dataclasses import replace

import numpy as np
import pytest
from event_helpers import CHOICES, HEIGHT, WIDTH, random_events, recomputed, untrained
from hypothesis import given, settings
from hypothesis import strategies as st

import spikewright as sw
from spikewright.events import Stream
from spikewright.events.arrays import make_events
from spikewright.models.events import EventModel
from spikewright.network.event_graph import GraphRule, PastEdges
from spikewright.network.graph_network import ClusterPool, GraphConv, GraphLayer, GraphNetwork, GraphReadout

PRESETS = ["default", "paper"]


def after_each(stream, events, ends):
    logits = []
    for start, end in zip([0, *ends], ends, strict=False):
        stream.push(events[start:end])
        logits.append(stream.predict().logits)
    return np.array(logits)


@pytest.mark.parametrize("preset", CHOICES)
@settings(max_examples=20)
@given(
    seed=st.integers(0, 10**6),
    settings=st.sampled_from([(5, 1, 1024, 4), (1, 3, 1024, 2), (4, 1, 11, 8), (9, 2, 16, 1)]),
    window=st.sampled_from([1, 150, 2000, 10**7]),
    start=st.sampled_from([0, -500, 2**32 - 2000, 2**60]),
    cuts=st.sets(st.integers(1, 139), max_size=8),
)
def test_the_stream_equals_recomputation_after_every_event_and_any_chunking(
    preset, seed, settings, window, start, cuts
):
    _, model = untrained(preset, *settings)
    events = random_events(140, seed, start)
    expected = recomputed(model, [events[:end] for end in range(1, 141)], window)
    assert np.array_equal(after_each(Stream(model, window=window), events, range(1, 141)), expected)
    ends = [*sorted(cuts), 140]
    assert np.array_equal(after_each(Stream(model, window=window), events, ends), expected[np.array(ends) - 1])


@pytest.mark.parametrize("preset", CHOICES)
def test_the_models_of_that_test_fire_in_every_layer(preset):
    stream = Stream(untrained(preset)[1])
    logits = after_each(stream, random_events(140), range(1, 141))
    assert len(np.unique(logits, axis=0)) > (30 if "scenes" in preset else 70)
    assert all(layer.spikes > 100 for name, layer in stream.operations.items() if name not in ("graph", "readout"))


@pytest.mark.parametrize(("name", "every"), [("ncars", 1), ("ncars-paper", 10)])
def test_the_stream_equals_recomputation_on_real_recordings(data, name, every):
    model = sw.load(name)
    for path in sorted(data.glob("ncars/n-cars_test/*/*.dat"))[::120]:
        events = sw.events.read(path)
        # After every node for a stretch in which nodes leave a short window, and at the end of the full one.
        ends, window = range(1, min(len(events), 250 * every), every), int(events["t"][100])
        expected = recomputed(model, [events[:end] for end in ends], window)
        assert np.array_equal(after_each(Stream(model, window=window), events, ends), expected)
        assert np.array_equal(after_each(Stream(model), events, [len(events)]), recomputed(model, [events]))


def test_keeping_sums_saves_operations_and_changes_no_logit():
    model, events = untrained("default")[1], random_events(140)
    layers = [
        replace(each, operation=replace(each.operation, keeps_sums=False)) if "conv" in each.name else each
        for each in model.network.layers
    ]
    streams = Stream(model), Stream(replace(model, network=replace(model.network, layers=tuple(layers))))
    assert np.array_equal(*(after_each(stream, events, range(1, 141)) for stream in streams))
    kept, afresh = (sum(each.synops for each in stream.operations.values()) for stream in streams)
    assert kept < afresh / 1.5


def test_operations_of_a_graph_counted_on_paper():
    """One step; each layer has one channel that fires, and with a radius of 1.2 a node has five pixels to try.

    Event A at (0, 0): conv1 adds its own feature, 1. Its spike enters a cluster (1 add), which is averaged
    (1 multiply) and fires. The new cluster's conv2 adds that spike, 1, and the readout adds 2.
    Event B at (1, 0), same cluster: conv1 adds two features. The mean is unchanged, so nothing follows.
    Event C at (2, 0), next cluster: conv1 adds two, the pool as for A. The new spike is sent to the first
    cluster's conv2 (1), the new cluster's conv2 adds both spikes (2), both update, and the readout adds 2.
    """
    one, threshold, unit = np.ones((1, 1), np.int16), np.ones(1, np.int32), np.ones(1)
    zero = 0 * threshold
    layers = (
        GraphLayer(
            "conv1", GraphConv(np.ones((5, 2, 1), np.int16), np.ones((2, 1), np.int16), zero), 1, threshold, unit
        ),
        GraphLayer("pool", ClusterPool(2, one[0], np.zeros((8, 1), np.int32)), 1, threshold, unit),
        GraphLayer("conv2", GraphConv(np.ones((8, 1, 1), np.int16), one, zero, keeps_sums=True), 1, threshold, unit),
    )
    readout = GraphReadout(np.array([[[[3, -1]]]], np.int16), np.zeros(2), np.ones(2))
    network = GraphNetwork(GraphRule(4, 2, 1, 100, 8, PastEdges(1.2, 4, ())), layers, readout, 1)
    stream = Stream(EventModel(network, network, ("yes", "no")))
    assert after_each(stream, make_events([0, 1, 2], [0, 1, 2], [0] * 3, [1] * 3), [1, 2, 3]).tolist() == [[3, -1]] * 3
    assert {name: tuple(vars(each).values())[:4] for name, each in stream.operations.items()} == {
        "graph": (0, 3 * 5 + 2 + 4 * 8, 0, 0),  # pixels tried, edges made, and four looks at a cluster's neighbours
        "conv1": (3, 1 + 2 + 2, 0, 3),
        "pool": (2, 3, 3, 3),
        "conv2": (2, 1 + 1 + 2, 0, 3),
        "readout": (0, 4, 3 * 2, 0),
    }


@pytest.mark.parametrize("preset", PRESETS)
def test_the_cost_of_an_event_does_not_depend_on_history(preset):
    stream, events, costs = Stream(untrained(preset)[1]), random_events(100), []
    for lap in range(300):
        events["t"] += 3000 * 10**6 * bool(lap)  # a whole number of the paper's periods, and past 2**32
        before = sum(each.synops for each in stream.operations.values())
        last = after_each(stream, events, range(10, 101, 10))
        costs.append((sum(each.synops for each in stream.operations.values()) - before, last.tobytes()))
    assert len(set(costs[1:])) == 1


@pytest.mark.parametrize("preset", PRESETS)
def test_an_empty_window_has_no_label(preset):
    model = untrained(preset)[1]
    stream, events = Stream(model), random_events(50)
    assert stream.predict().label is None
    stream.push(events)
    end = int(events["t"][-1])
    assert np.array_equal(stream.predict(end + 1500).logits, recomputed(model, [events], now=end + 1500)[0])
    assert stream.predict(end + 1999).label in model.class_names
    assert stream.predict(end + 2000).label is None
    assert not stream.predict().logits.any()
    assert stream.counts.in_window == 0


def test_a_fresh_or_reset_stream_is_empty_rather_than_background():
    stream = Stream(untrained("scenes with background")[1])
    assert (stream.predict().label, stream.is_empty) == (None, True)
    stream.push(random_events(50))
    stream.reset()
    assert (stream.predict().label, stream.is_empty) == (None, True)


def test_a_region_may_be_an_array():
    assert Stream(untrained("default")[1], region=np.array([1, 2, 3, 4])).region == (1, 2, 3, 4)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("is_hot_pixel", [True, False])
def test_a_burst_at_one_time_keeps_the_latest_nodes(preset, is_hot_pixel):
    model, events = untrained(preset)[1], random_events(5000)
    events["t"] = 7
    if is_hot_pixel:
        events["x"], events["y"] = 12, 9
    stream = Stream(model)
    assert np.array_equal(after_each(stream, events, [2500, 5000])[1:], recomputed(model, [events]))
    assert stream.counts.in_window == 1024


def random_model(rule, pool_sizes):
    """Integer weights at random, with a convolution before each pool and after the last."""
    rng, channels, layers = np.random.default_rng(0), 18, []

    def weights(*shape):
        return rng.integers(-32768, 32768, shape).astype(np.int16)

    def add(operation, threshold):
        layers.append(GraphLayer(str(len(layers)), operation, 1, np.full(channels, threshold, np.int32), np.ones(1)))

    zeros = np.zeros(channels, np.int32)
    add(GraphConv(weights(rule.edges.attribute_count, 2, channels), weights(2, channels), zeros), 30_000)
    for size in pool_sizes:
        add(ClusterPool(size, weights(channels), np.full((8, channels), 6000, np.int32)), 15_000)
        add(GraphConv(weights(8, channels, channels), weights(channels, channels), zeros, keeps_sums=True), 60_000)
    network = GraphNetwork(rule, tuple(layers), GraphReadout(weights(1, 1, channels, 2), np.zeros(2), np.ones(2)), 22)
    return EventModel(network, network, ("a", "b"))


@pytest.mark.parametrize(
    ("edges", "pool_sizes"),
    [
        (PastEdges(5.5, 12, (5, 10, 20, 40, 80, 160)), (12, 2)),  # several words of offsets, and crowds of events
        (PastEdges(1, 1, ()), (1, 14)),  # crowds of clusters, and enough marked ones for a sweep
    ],
)
def test_wide_searches_and_clusters_that_fill_and_empty_equal_recomputation(edges, pool_sizes):
    model, events = random_model(GraphRule(24, 20, 1, 1500, 4096, edges), pool_sizes), random_events(3000, 0, 0, 24, 20)
    events["t"] = np.cumsum(np.tile(np.repeat([1, 8], [1200, 300]), 2))
    events["p"] = np.random.default_rng(0).random(3000) < np.arange(3000) / 3000
    ends = range(300, 3001, 300)
    logits = after_each(Stream(model), events, ends)
    assert np.array_equal(logits, recomputed(model, [events[:end] for end in ends]))
    assert len(np.unique(logits, axis=0)) > 7


def test_a_slightly_late_event_counts_as_happening_now():
    model, events = untrained("default")[1], random_events(80, start=20_000)
    late = events.copy()
    events["t"][40], late["t"][40] = events["t"][39], events["t"][39] - 10_000
    assert np.array_equal(
        after_each(Stream(model), late, [40, 41, 80]), after_each(Stream(model), events, [40, 41, 80])
    )


@pytest.mark.parametrize(
    ("field", "value", "options", "message"),
    [
        ("t", -20_000, {}, "event at time -20000 is out of order"),
        ("t", 2**63 - 1, {}, "whole microseconds"),
        ("x", WIDTH, {}, r"event at time \d+ and \(13, \d+\) is outside the 13x10 pixels.*sensor's size"),
        ("y", -1, {}, "off the 13x10 sensor"),
        ("y", 720, {"sensor": (1280, 720)}, "off the 1280x720 sensor"),
        ("p", 2, {}, "p must be"),
    ],
)
def test_a_refused_chunk_leaves_the_stream_as_it_was(field, value, options, message):
    stream, events = Stream(untrained("default")[1], **options), random_events(60)
    stream.push(events[:20])
    before = stream.predict().logits, stream.counts.events
    events[field][50] = value
    with pytest.raises(sw.SpikewrightError, match=message):
        stream.push(events[20:])
    assert np.array_equal(stream.predict().logits, before[0])
    assert stream.counts.events == before[1]


def test_a_long_chunk_is_taken_whole_or_not_at_all():
    model, events = untrained("default")[1], random_events(300_000)
    stream = Stream(model)
    events["x"][-1] = 99
    with pytest.raises(sw.SpikewrightError, match=r"and \(99, \d+\) is outside"):
        stream.push(events)
    assert np.array_equal(
        after_each(stream, events, [299_999])[0], after_each(Stream(model), events, [10**5, 2 * 10**5, 299_999])[-1]
    )


def test_a_large_sensor_is_shrunk_and_thinned_and_a_region_is_cut_out():
    model, events = untrained("default")[1], random_events(4000, width=1280, height=720)
    stream = Stream(model, window=10**7, sensor=(1280, 720), region=(1000, 600, 3 * WIDTH, 2 * HEIGHT))
    events["x"][::2], events["y"][::2] = 1000 + events["x"][::2] % (3 * WIDTH), 600 + events["y"][::2] % (2 * HEIGHT)
    inside = events[(events["x"] >= 1000) & (events["x"] < 1039) & (events["y"] >= 600) & (events["y"] < 620)]
    seen = make_events(inside["t"], (inside["x"] - 1000) // 3, (inside["y"] - 600) // 3, inside["p"])[::9]
    assert np.array_equal(after_each(stream, events, [4000]), recomputed(model, [seen], 10**7))
    assert (stream.counts.outside, stream.counts.kept) == (4000 - len(inside), len(seen))

    whole = Stream("ncars", sensor=(1280, 720), finds=False)
    whole.push(make_events([0] * 115, [1279] * 114 + [1268], [719] * 115, [1] * 115))
    assert (whole.keep_every, whole.counts.kept) == (114, 2)


def test_other_layouts_of_the_same_events_give_the_same_result():
    model, events = untrained("default")[1], random_events(60)
    expected = after_each(Stream(model), events, [60])
    tonic = np.zeros(60, [("x", "u2"), ("y", "i8"), ("P", "?"), ("t", "f8")])
    tonic["x"], tonic["y"], tonic["P"], tonic["t"] = (events[name] for name in "xypt")
    signed, frozen = events.copy(), events.copy()
    signed["p"], frozen.flags.writeable = 2 * events["p"] - 1, False
    for form in (tonic, signed, frozen, np.repeat(events, 2)[::2]):
        assert np.array_equal(after_each(Stream(model), form, [60]), expected)
    one_by_one = Stream(model)
    for event in events:
        one_by_one.push(event)
    assert np.array_equal(one_by_one.predict().logits, expected[0])
    tonic["t"] /= 1e6
    with pytest.raises(sw.SpikewrightError, match="whole microseconds"):
        Stream(model).push(tonic)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("heartbeat-thesis", {}, "no model for event cameras"),
        ("ncars", {"window": 0.1}, "microseconds"),
        ("ncars", {"sensor": (10**6, 5)}, "4,096"),
        ("ncars", {"sensor": 640}, "2 numbers"),
        ("ncars", {"sensor": (64, 48), "region": (60, 0, 10, 10)}, "past the sensor"),
    ],
)
def test_bad_options_name_the_cause(model, options, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        Stream(model, **options)


@pytest.mark.parametrize("preset", CHOICES)
def test_a_saved_model_streams_the_same(preset, tmp_path):
    model, events = untrained(preset)[1], random_events(60)
    model.save(tmp_path / "model")
    assert np.array_equal(after_each(Stream(tmp_path / "model"), events, [60]), recomputed(model, [events]))
