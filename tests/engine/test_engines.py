import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import models
import numpy as np
import pytest
from helpers import assert_same_recordings, convert_roughly, linear, normal, python
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import spikewright as sw
from spikewright.ecg.training.architectures import cnn

NEURONS = [{"neuron": "binary"}, {"neuron": "signed"}, {"reset": "hard"}]


@pytest.fixture(scope="module")
def thesis():
    return sw.load("heartbeat-thesis")


def beats(count):
    return np.random.default_rng(1).random((count, 1, 187), np.float32)


@pytest.mark.parametrize("neuron", NEURONS)
@pytest.mark.parametrize("build", models.ALL)
def test_engines_agree_on_every_kind_of_layer(build, neuron):
    model, shape = build()
    snn = convert_roughly(model, normal(40, *shape), timesteps=19, **neuron)
    x = normal(5, *shape, seed=1)
    recording = snn.run(x, record=True)
    assert_same_recordings(recording, snn.run(x, record=True, engine="tensor"))
    assert np.array_equal(snn.run(x).logits, recording.logits)
    assert all(spikes.any() for spikes in recording.spikes.values())


@settings(max_examples=120)
@given(models.generated_networks(), st.sampled_from(NEURONS), st.integers(1, 20), st.integers(1, 5), st.integers(1, 3))
def test_engines_agree_on_generated_networks(network, neuron, timesteps, samples, threads):
    model, shape = network
    snn = convert_roughly(model, normal(12, *shape), timesteps=timesteps, percentile=99, normalise="channel", **neuron)
    x = normal(samples, *shape, seed=1)
    recording = snn.run(x, record=True, threads=threads)
    assert_same_recordings(recording, snn.run(x, record=True, engine="tensor"))
    plain = snn.run(x)
    assert np.array_equal(plain.synops, recording.synops)
    assert np.array_equal(plain.logits, recording.logits)


def test_engines_agree_on_every_test_beat(thesis, mitdb):
    compiled, tensor = (thesis.run(mitdb.test.x, record=True, engine=engine) for engine in ("cpu", "tensor"))
    assert np.array_equal(compiled.logits_by_step, tensor.logits_by_step)
    assert np.array_equal(compiled.synops, tensor.synops)
    assert_same_recordings(*(thesis.run(mitdb.test.x[::200], record=True, engine=each) for each in ("cpu", "tensor")))


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("size", [1, 2, 61, 1000])
def test_batch_size_and_threads_change_nothing(thesis, size, threads):
    x = beats(1000)
    whole = thesis.run(x, threads=1)
    parts = [thesis.run(x[start : start + size], threads=threads) for start in range(0, len(x), size)]
    assert np.array_equal(np.concatenate([part.logits for part in parts]), whole.logits)
    assert np.array_equal(np.concatenate([part.synops for part in parts]), whole.synops)


def test_callers_may_share_a_network_between_threads(thesis):
    x = beats(400)
    with ThreadPoolExecutor(4) as pool:
        logits = list(pool.map(lambda beat: thesis.run(beat[None]).logits[0], x))
    assert np.array_equal(logits, thesis.run(x).logits)


@pytest.mark.parametrize("features", ["+avx,+avx2,+popcnt", ""])
def test_processors_without_avx512_give_the_same_results(tmp_path, features):
    if features and "+avx2" not in pytest.importorskip("llvmlite.binding").get_host_cpu_features().flatten():
        pytest.skip("this processor has no AVX2")
    expected = []
    for name, (model, shape), neuron in (
        ("residual", models.residual(), "signed"),
        ("depthwise", models.depthwise(), "signed"),
        ("tabled", (cnn(), (1, 187)), "binary"),
    ):
        snn = convert_roughly(model, normal(20, *shape), timesteps=13, neuron=neuron)
        snn.save(tmp_path / name)
        np.save(tmp_path / f"{name}.npy", normal(3, *shape))
        expected.append(str(snn.run(normal(3, *shape)).logits.tolist()))
    code = "import spikewright as sw, numpy as np\nfor n in 'residual', 'depthwise', 'tabled': print(sw.load(n).run(np.load(n + '.npy')).logits.tolist())"  # fmt: skip  # noqa: E501
    options = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    done = python("-c", code, cwd=tmp_path, **options)
    assert done.stdout.splitlines() == expected
    assert "Compiling the spiking engine" in done.stderr


def relay(timesteps, **options):
    """One neuron whose rate is to equal its input."""
    model = nn.Sequential(linear([[1]]), nn.ReLU(), linear([[1]]))
    return convert_roughly(model, np.array([[0.0], [1.0]]), timesteps=timesteps, percentile=100, **options)


@pytest.mark.parametrize("engine", ["cpu", "tensor"])
def test_spike_counts_match_the_analytic_rate(engine):
    rates = np.array([-0.5, 0, 0.013, 0.11, 0.333, 0.6, 0.97, 1, 2.5])
    soft = relay(100, neuron="binary").run(rates[:, None], record=True, engine=engine).spikes["1"]
    assert soft.sum(axis=1).ravel().tolist() == np.floor(np.clip(rates, 0, 1) * 100 + 0.5).tolist()

    # After a first spike from half the threshold, a hard reset fires every ceil(1 / rate) steps.
    rates = rates[2:]
    hard = relay(100, reset="hard").run(rates[:, None], record=True, engine=engine).spikes["1"]
    assert hard.sum(axis=1).ravel().tolist() == (1 + (100 - np.ceil(0.5 / rates)) // np.ceil(1 / rates)).tolist()


def test_a_signed_neuron_takes_back_only_what_it_sent():
    # The inhibition that should silence the last neuron comes a step after the excitation.
    model = nn.Sequential(linear([[1, 0], [0, 1]]), nn.ReLU(), linear([[1, -2]]), nn.ReLU(), linear([[1]]))
    calibration, x = np.eye(2), np.array([[0.55, 0.45]])
    signed, binary = (
        convert_roughly(model, calibration, timesteps=12, neuron=neuron, percentile=100)
        .run(x, record=True)
        .spikes["3"]
        .ravel()
        for neuron in ("signed", "binary")
    )
    assert binary.tolist() == [1] + [0] * 11
    assert signed.tolist() == [1, -1] + [0] * 10


def test_each_step_of_a_recording_is_what_a_shorter_run_answers(thesis):
    x = beats(6)
    recording = thesis.run(x, record=True)
    for steps in (1, 7, 8, 9, 33):
        shorter = replace(thesis, circuit=thesis.circuit.with_timesteps(steps)).run(x)
        assert np.array_equal(shorter.logits, recording.logits_by_step[:, steps - 1])
        assert np.array_equal(shorter.labels, recording.labels_by_step[:, steps - 1])
    assert recording.spikes["relu2"].shape == recording.potentials["relu2"].shape == (6, 64, 16, 44)


def test_a_recording_is_of_the_input_as_it_was(thesis):
    x = beats(2)
    expected, recording = thesis.run(x, record=True).spikes["relu3"], thesis.run(x, record=True)
    x[:] = 0
    assert np.array_equal(recording.spikes["relu3"], expected)


def test_a_recording_past_the_limit_is_refused(thesis):
    longest = replace(thesis, circuit=thesis.circuit.with_timesteps(512))
    with pytest.raises(sw.SpikewrightError, match="record fewer samples"):
        longest.run(np.broadcast_to(beats(1), (10**6, 1, 187)), record=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_memory_beyond_input_and_output_does_not_grow(thesis, dtype):
    def overhead(x):
        tracemalloc.start()
        result = thesis.run(x, threads=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - result.logits.nbytes - result.synops.nbytes

    x = beats(20_000).astype(dtype)
    overhead(x[:100])
    assert overhead(x) < 1.2 * overhead(x[:2000]) + 2**20 / 4


@pytest.mark.parametrize("engine", ["cpu", "tensor"])
def test_input_far_out_of_range_saturates_and_says_so(engine):
    snn = relay(512, neuron="binary")
    with pytest.warns(sw.SpikewrightWarning, match="8 of 9 samples"):
        logits = snn.run(np.array([[1.0, 9, 7e4, 3e9, 1e38, 1e300, -9, -3e9, -1e300]]).T, engine=engine).logits
    assert logits.ravel() == pytest.approx([1] * 6 + [0] * 3)


def test_the_worst_input_cannot_overflow_a_wide_layer():
    model = nn.Sequential(linear(np.ones((2, 5000)) * [[1], [-1]]), nn.ReLU(), linear(np.eye(2)))
    snn = convert_roughly(model, normal(50, 5000), timesteps=4000, neuron="binary")
    with pytest.warns(sw.SpikewrightWarning):
        recording = snn.run(np.full((1, 5000), 1e9), record=True)
    assert recording.spikes["1"].sum(axis=1).tolist() == [[4000, 0]]
    assert (np.diff(recording.potentials["1"][0], axis=0) * [1, -1] > 0).all()


@pytest.mark.parametrize("engine", ["cpu", "tensor"])
@pytest.mark.parametrize(("value", "named"), [(np.nan, "NaN"), (np.inf, "an infinite value")])
@pytest.mark.parametrize("count", [3, 300])
def test_input_that_is_not_finite_is_named(thesis, engine, value, named, count):
    x = beats(count)
    x[2, 0, 5] = value
    with pytest.raises(sw.SpikewrightError, match=f"{named} in sample 2"):
        thesis.run(x, engine=engine)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.zeros((2, 1, 186), np.float32), {}, r"\(2, 1, 186\).*\(samples, 1, 187\)"),
        (np.zeros(187), {}, r"x\[None\]"),
        ("beats.npy", {}, "real numbers"),
        ([[1, 2], [3]], {}, "not an array of numbers"),
        (beats(1), {"threads": 0}, "threads"),
        (beats(1), {"engine": "gpu"}, "engine must be one of"),
    ],
)
def test_bad_calls_name_the_cause(thesis, x, options, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        thesis.run(x, **options)


def test_other_forms_of_the_same_input_give_the_same_result(thesis):
    import torch

    x = beats(3)
    frozen = x.copy()
    frozen.flags.writeable = False
    forms = [x.astype(">f8"), x.tolist(), x[:, 0], x.swapaxes(1, 2), np.asfortranarray(x), frozen]
    for form in [*forms, torch.tensor(x, requires_grad=True)]:
        assert np.array_equal(thesis.run(form).logits, thesis.run(x).logits)
    assert thesis.run(x[:0]).labels.shape == (0,)
    assert np.array_equal(pickle.loads(pickle.dumps(thesis)).run(x).logits, thesis.run(x).logits)
