import copy
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from sequences import chain, dense, number, random_circuit, random_frames, slow_circuit

import spikewright as sw
from spikewright.conversion.sequence import from_float
from spikewright.engine.sequence import compiled
from spikewright.network.kernel import Kernel
from spikewright.network.sequence import Connection, NeuronLayer, SequenceCircuit


def assert_same(one, other):
    assert np.array_equal(one.outputs, other.outputs)
    assert np.array_equal(one.counts, other.counts)
    for name in one.potentials:
        assert np.array_equal(one.potentials[name], other.potentials[name]), name
    assert all(np.array_equal(spikes, other.spikes[name]) for name, spikes in one.spikes.items())


@pytest.mark.parametrize("seed", range(40))
def test_steps_batches_and_the_tensor_engine_agree(seed):
    snn = from_float(random_circuit(seed), weight_bits=8 if seed % 5 == 0 else None)
    x = random_frames(snn.circuit, seed, samples=11, steps=20)
    result = snn.run_sequence(x, record=True)
    assert_same(result, snn.run_sequence(x, engine="tensor", record=True))
    assert_same(snn.run_sequence(x), result)
    live = snn.start()
    outputs = [live.step(frame) for frame in x[1, :7]]
    live = copy.deepcopy(live)
    outputs += list(live.run(x[1, 7:]))
    assert np.array_equal(outputs, result.outputs[1])
    assert (live.steps, live.synops, live.multiplies) == (x.shape[1], result.synops[1], result.multiplies[1])


@pytest.mark.parametrize("reset", ["soft", "hard"])
def test_a_large_layer_of_like_neurons(reset):
    kernel = Kernel(np.random.default_rng(0).choice([-0.3, 0.3], (8, 2, 3, 3)), (24, 24), padding=(1, 1))
    optional = {"bias": number(0.01), "reset_value": number(0.7), "floor": number(-1)}
    layer = NeuronLayer("a", (Connection("input", kernel),), number(1), reset=reset, **optional)
    total = NeuronLayer("b", (Connection("a", Kernel(np.ones((1, 8, 24, 24)), (1, 1))),), None)
    snn = from_float(SequenceCircuit((2, 24, 24), (layer, total), "b", np.arange(1), 1.0))
    x = random_frames(snn.circuit, 2)
    assert_same(snn.run_sequence(x, record=True), snn.run_sequence(x, engine="tensor", record=True))
    assert 0.02 < snn.run_sequence(x, record=True).spikes["a"].mean() < 0.9


def mixed_frames(shape):
    """Dense values, among which are spikes, zeros, huge values, frames that repeat and frames of other kinds."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(11, 12, *shape))
    x = np.where(rng.random(x.shape) < 0.2, rng.choice([0, 1, -1, 31.96, -31.99, 32, -900], x.shape), x)
    x[:, 2] = x[:, 3] = x[:, 7] = x[:, 1]
    x[::2, 4], x[::3, 5], x[:, 6] = 0, x[::3, 5] > 1, x[:, 6] * (np.arange(shape[-1]) < shape[-1] // 2)
    x[:, 9] = np.where(np.abs(x[:, 8]) == 1, 0, x[:, 8])  # Only its spikes differ from the frame before.
    return x.astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "weights", "size"),
    [((300,), (70, 300, 1, 1), (1, 1)), ((3, 5, 9), (40, 3, 5, 9), (1, 1)), ((6, 7, 7), (12, 6, 3, 3), (5, 5))],
)
@pytest.mark.parametrize("spread", [0.01, 0.1, 5])
def test_values_that_are_multiplied_in_bulk(shape, weights, size, spread):
    rng = np.random.default_rng(0)
    heard = (Connection("input", Kernel(rng.normal(0, spread, weights), size), delay) for delay in (0, 2))
    first = NeuronLayer("a", tuple(heard), None, number(0.5))
    onward = Kernel(rng.normal(0, 0.01 / spread, (120, *first.grid)), (1, 1))
    second = NeuronLayer("b", (Connection("a", onward),), number(1), number(0.1))
    snn, x = from_float(SequenceCircuit(shape, (first, second), "b", np.arange(120), 1.0)), mixed_frames(shape)
    expected = snn.run_sequence(x, engine="tensor", record=True)
    assert snn.compiled.plan.has_panels
    assert_same(snn.run_sequence(x, record=True), expected)
    assert_same(snn.run_sequence(x), expected)
    assert np.array_equal(snn.start().run(x[0]), expected.outputs[0])


@pytest.mark.parametrize("weight", [-0.25, -0.125, 0.2499])
def test_the_largest_digits_do_not_overflow_their_sums(weight):
    snn = from_float(chain(NeuronLayer("a", (dense("input", np.full((32, 256), weight)),), number(1)), inputs=256))
    x = np.broadcast_to(np.float32([-1024, 1023, -1023 * 2048, 1023 * 2048])[:, None, None] / 2**16, (4, 1, 256))
    assert_same(snn.run_sequence(x, record=True), snn.run_sequence(x, engine="tensor", record=True))


def test_the_largest_weight_may_share_a_panel_with_the_narrowest_digits():
    snn = from_float(chain(NeuronLayer("a", (dense("input", np.ones((32, 128))),), None), inputs=128))
    (layer,), weight = snn.circuit.layers, np.zeros((32, 128, 1, 1), np.int32)
    weight[1:], weight[0, 1:], weight[0, 0] = 1 << 14, 1, 2**29 - 200
    heard = replace(layer.connections[0], kernel=replace(layer.connections[0].kernel, weight=weight))
    snn = replace(snn, circuit=replace(snn.circuit, layers=(replace(layer, connections=(heard,)),)))
    x = np.full((1, 1, 128), 0.3, np.float32)
    assert snn.compiled.plan.has_panels
    assert_same(snn.run_sequence(x, record=True), snn.run_sequence(x, engine="tensor", record=True))


def test_integers_keep_the_float_networks_spikes():
    spikes = differences = 0
    for seed in range(40):
        snn = from_float(random_circuit(seed))
        x = random_frames(snn.circuit, seed, samples=2, steps=15)
        exact, rounded = (snn.run_sequence(x, engine=engine, record=True) for engine in ("float", "cpu"))
        spikes += sum(each.sum() for each in exact.spikes.values())
        differ = sum((each != rounded.spikes[name]).sum() for name, each in exact.spikes.items())
        differences += differ
        for name, potentials in exact.potentials.items() if not differ else ():
            assert np.abs(rounded.potentials[name] - potentials).max() < 2e-3 * max(np.abs(potentials).max(), 1), seed
    assert spikes > 10_000
    assert differences < spikes / 1000


@pytest.mark.parametrize(("reset", "value", "rate"), [("soft", 1, 0.6), ("hard", 0, 0.5)])
def test_rate_of_each_reset(reset, value, rate):
    layer = NeuronLayer("a", (dense("input", [[1]]),), number(1), reset=reset, reset_value=number(value))
    outputs = from_float(chain(layer)).run_sequence(np.full((1, 1000, 1), 0.6)).outputs
    assert outputs.mean() == pytest.approx(rate, abs=0.002)


@pytest.mark.parametrize(("is_strict", "first"), [(True, 4), (False, 3)])
def test_a_potential_that_meets_its_threshold_exactly(is_strict, first):
    layer = NeuronLayer("a", (dense("input", [[0.75]]),), number(3), is_strict=is_strict)
    assert from_float(chain(layer)).run_sequence(np.ones((1, 6, 1))).outputs.argmax() == first


def test_a_leaky_integrator_follows_its_equation_after_a_delay():
    layer = NeuronLayer("a", (dense("input", [[2]], delay=300),), None, potential_leak=number(0.001))
    outputs = from_float(chain(layer)).run_sequence(np.full((1, 5300, 1), 1000.5)).outputs[0, :, 0]
    assert not outputs[:300].any()
    assert outputs[300:] == pytest.approx(2001 / 0.001 * (1 - 0.999 ** np.arange(1, 5001)), rel=1e-5)


def test_input_in_amperes():
    layer = NeuronLayer("a", (dense("input", [[1e7]]),), number(0.02), reset="soft", reset_value=number(0.02))
    assert from_float(chain(layer)).run_sequence(np.full((1, 1000, 1), 5.01e-10)).outputs.sum() == 250


def float_and_integer_outputs(circuit, x):
    return (from_float(circuit).run_sequence(x, engine=engine).outputs for engine in ("float", "cpu"))


@pytest.mark.parametrize("potential_steps", [1000, np.inf])
def test_a_slow_current_dies_away(potential_steps):
    x = np.random.default_rng(0).random((2, 4000, 20)) < 0.004
    x[:, 1000:] = 0
    exact, rounded = float_and_integer_outputs(slow_circuit(500, potential_steps), x)
    assert exact.sum() > 100
    assert np.abs(rounded.sum(1) - exact.sum(1)).sum() <= 2


@pytest.mark.parametrize("weight_bits", [None, 8])
def test_the_engines_agree_on_currents_with_finer_units(weight_bits):
    snn = from_float(slow_circuit(np.geomspace(1, 1000, 12), 500), weight_bits=weight_bits)
    x = random_frames(snn.circuit, 3, steps=100) * np.float32([1, 30, 3000])[:, None, None]
    assert len(np.unique(snn.circuit.readout.current_shift)) > 4
    assert_same(snn.run_sequence(x, record=True), snn.run_sequence(x, engine="tensor", record=True))


@pytest.mark.parametrize("size", [2**11, 2**15, 2**23])
def test_input_in_a_converters_counts(size):
    rng = np.random.default_rng(0)
    layer = NeuronLayer("a", (dense("input", rng.normal(0, 0.2, (32, 8)) / size),), number(1), number(0.1))
    exact, rounded = float_and_integer_outputs(chain(layer, inputs=8), rng.integers(-size, size, (8, 200, 8)))
    assert (exact != rounded).sum() < exact.sum() / 100


@pytest.mark.parametrize(("size", "steps"), [(1, 20_000), (255, 500)])
def test_a_readout_hears_all_that_an_integrator_has_summed(size, steps):
    total = NeuronLayer("a", (dense("input", [[1]]),), None)
    readout = NeuronLayer("b", (dense("a", [[1]]),), None, number(1))
    outputs = from_float(chain(total, readout)).run_sequence(np.full((1, steps, 1), size)).outputs
    assert outputs[0, -1] == size * steps


def test_a_threshold_of_zero_leaves_room_for_the_potential():
    layer = NeuronLayer("a", (dense("input", [[1, -1]]),), number(0), number(0.01), reset="soft")
    exact, rounded = float_and_integer_outputs(chain(layer, inputs=2), np.repeat(np.eye(2), 200, axis=0)[None])
    assert exact.sum() == rounded.sum() > 250


@pytest.mark.parametrize("sign", [1, -1])
def test_states_saturate_and_never_wrap(sign):
    neuron = NeuronLayer("a", (dense("input", [[1]]),), number(1), current_leak=number(0), reset="soft")
    integrator = NeuronLayer("b", (dense("input", [[1]]),), None, current_leak=number(0))
    snn, x = from_float(chain(neuron, integrator)), np.full((1, 3000, 1), sign * 30_000.0)
    result = snn.run_sequence(x, record=True)
    assert (result.spikes["a"] == (sign > 0)).all()
    assert (sign * np.diff(result.outputs[0, :, 0]) >= 0).all()
    assert result.outputs[0, -1] == result.outputs[0, -2]
    assert_same(snn.run_sequence(x[:, :700], engine="tensor", record=True), snn.run_sequence(x[:, :700], record=True))


def test_long_samples_and_threads_change_nothing(monkeypatch):
    circuit = random_circuit(3)
    x = random_frames(circuit, 3, samples=5, steps=60)
    whole = from_float(circuit).run_sequence(x, record=True)
    monkeypatch.setattr(compiled, "_UPDATES_A_CALL", 1)
    snn = from_float(circuit)
    assert_same(snn.run_sequence(x.astype(float), threads=3, record=True), whole)
    assert np.array_equal(snn.start().run(x[2]), whole.outputs[2])


def test_a_live_network_keeps_its_memory_flat_and_is_its_own():
    snn = from_float(random_circuit(1))
    x, live, other = random_frames(snn.circuit, 1)[0], snn.start(), snn.start()
    tracemalloc.start()
    for frame in list(x) * 200:
        live.step(frame)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 2000
    live.reset()
    assert np.array_equal(live.run(x), other.run(x))


@pytest.mark.parametrize(("bad", "message"), [(np.nan, "NaN"), (-np.inf, "-inf"), (1e30, "up to 32768")])
def test_a_bad_frame_is_named_and_changes_nothing(bad, message):
    snn = from_float(random_circuit(2))
    x = random_frames(snn.circuit, 3).astype(float)
    spoiled, live = x.copy(), snn.start()
    spoiled[2, 9].flat[-1] = bad
    for engine in ("cpu", "tensor", "float"):
        with pytest.raises(sw.SpikewrightError, match=f"(?=.*{message}).*sample 2, step 9"):
            snn.run_sequence(spoiled, engine=engine)
    first = live.run(x[2, :5])
    with pytest.raises(sw.SpikewrightError, match=message):
        live.step(spoiled[2, 9])
    with pytest.raises(sw.SpikewrightError, match="frame 4"):
        live.run(spoiled[2, 5:])
    assert np.array_equal([*first, *live.run(x[2, 5:])], snn.run_sequence(x).outputs[2])


def test_shapes_are_checked():
    snn = from_float(chain(NeuronLayer("a", (dense("input", [[1]]),), number(1))))
    assert snn.run_sequence(np.ones((2, 5), bool)).outputs.shape == (2, 5, 1)
    assert snn.run_sequence(np.ones((0, 5, 1))).labels.shape == (0,)
    assert snn.start().step(2) == [1]
    for x, message in [
        (np.ones((5, 1)), r"x\[None\]"),
        (np.ones((2, 5, 3)), "steps, 1"),
        (np.ones((2, 0, 1)), "no steps"),
    ]:
        with pytest.raises(sw.SpikewrightError, match=message):
            snn.run_sequence(x)
    with pytest.raises(sw.SpikewrightError, match="takes"):
        snn.start().step([1, 2])


def test_each_kind_of_network_names_the_call_that_it_takes():
    with pytest.raises(sw.SpikewrightError, match=r"run_sequence\(x\), where x is \(samples, steps, 20\)"):
        from_float(slow_circuit(2, 2)).run(np.ones((3, 20)))
    converted = sw.load("heartbeat")
    for call in (converted.start, lambda: converted.run_sequence(np.ones((1, 2, 3)), threads=1)):
        with pytest.raises(sw.SpikewrightError, match=r"use run\(x\).*--to nir"):
            call()


def test_unsound_circuits_are_refused():
    layer = NeuronLayer("a", (dense("input", [[1]]),), number(1))
    for change, message in [
        ({"connections": (dense("a", [[1]]),)}, "loop with no delay"),
        ({"connections": (dense("input", [[1]], 10**6),)}, "limit"),
        ({"connections": (dense("input", [[1, 2]]),)}, "shapes"),
        ({"potential_leak": number(2)}, "leak"),
        ({"threshold": number(np.nan)}, "NaN"),
        ({"current_shift": np.ones((1, 1, 1), np.int32)}, "shift"),
    ]:
        with pytest.raises(sw.SpikewrightError, match=message):
            chain(replace(layer, **change))


def test_stored_and_pickled(tmp_path):
    snn = from_float(random_circuit(7), provenance={"source": "a test"})
    x = random_frames(snn.circuit, 7)
    result = snn.run_sequence(x, record=True)
    snn.save(tmp_path / "m.safetensors")
    for same in (sw.load(tmp_path / "m.safetensors"), pickle.loads(pickle.dumps(snn))):
        assert_same(same.run_sequence(x, record=True), result)
        assert_same(same.run_sequence(x, engine="float"), snn.run_sequence(x, engine="float"))
        assert repr(same) == repr(snn)
