import warnings

import models
import numpy as np
import pytest
from helpers import Wired, assert_same_recordings, convert_roughly, linear, normal, python, with_few_levels
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import spikewright as sw
from spikewright.engine.temporal.buffers import layers_of
from spikewright.network.circuit import Circuit
from spikewright.network.codes import FirstSpikeCode, RadixCode
from spikewright.network.kernel import Kernel
from spikewright.network.neurons import ListenThenFire
from spikewright.network.populations import NEVER, InputCoding, Population, Projection

CODES = ["first-spike", "radix"]
ENGINES = ["cpu", "tensor"]


@pytest.mark.parametrize("options", [{}, {"weight_bits": 8}])
@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("build", models.ALL)
def test_engines_agree_on_every_kind_of_layer(build, code, options):
    model, shape = build()
    snn = convert_roughly(model, normal(40, *shape), code=code, **options)
    snn = with_few_levels(snn, 40) if code == "first-spike" or options else snn
    x = normal(7, *shape, seed=1)
    recording = snn.run(x, record=True)
    assert_same_recordings(recording, snn.run(x, record=True, engine="tensor"))
    assert np.array_equal(snn.run(x).logits, recording.logits)
    assert np.array_equal(recording.logits_by_step[:, -1], recording.logits)
    assert all(spikes.any() for spikes in recording.spikes.values())
    if code == "first-spike":
        assert all(np.abs(spikes).sum(axis=1).max() == 1 for spikes in recording.spikes.values())
    compiled, stepped = (sw.evaluate(snn, x, device=device).costs.layers for device in (None, "cpu"))
    assert compiled == stepped


@settings(max_examples=100)
@given(
    models.generated_networks(),
    st.sampled_from([("first-spike", 9), ("first-spike", 30), ("radix", 5), ("radix", 127), ("radix", 30_000)]),
    st.sampled_from([8, 12, 16]),
    st.sampled_from([1, 2, 7, 50]),
    st.integers(1, 3),
)
def test_engines_agree_on_generated_networks(network, coding, bits, samples, threads):
    (model, shape), (code, levels) = network, coding
    snn = with_few_levels(convert_roughly(model, normal(12, *shape), code=code, weight_bits=bits), levels)
    x = normal(samples, *shape, seed=1) * np.float32([1, 1, 30])[np.arange(samples) % 3, None, None, None]
    snn.compiled.warns = False
    with warnings.catch_warnings(action="ignore", category=sw.SpikewrightWarning):
        stepped = snn.run(x, record=True, engine="tensor")
    assert_same_recordings(snn.run(x, record=True, threads=threads), stepped)


@pytest.mark.parametrize("levels", [100, 8000, 30_000])
@pytest.mark.parametrize(
    ("size", "padding", "samples"), [((6, 6), 1, 13), ((9, 15), 1, 2), ((12, 9), 0, 1), ((23, 20), 2, 1)]
)
def test_engines_agree_on_wide_3x3_kernels(size, padding, samples, levels):
    def wiring(m, x):
        x = m.stem(x)
        y = m.first(x.relu()).relu()
        return m.last((m.second(y) + m.third(y) + y).relu())

    parts = {
        "stem": nn.Conv2d(2, 17, 1),
        "first": nn.Conv2d(17, 33, 3, padding=padding),
        "last": nn.Conv2d(33, 2, 3, padding=1),
    }
    model = Wired(wiring, **parts, second=nn.Conv2d(33, 33, 3, padding=1), third=nn.Conv2d(33, 33, 3, padding=1))
    snn = with_few_levels(convert_roughly(model, normal(12, 2, *size), code="radix"), levels)
    assert any(layer.squared for layer in layers_of(snn.circuit))
    x = normal(samples, 2, *size, seed=1)
    x[0] *= 1e6
    with warnings.catch_warnings(action="ignore", category=sw.SpikewrightWarning):
        assert_same_recordings(*(snn.run(x, record=True, engine=engine) for engine in ENGINES))


def on_paper(code, levels):
    """Two neurons whose levels are their inputs, and a readout of 3 times the first less 2 times the second."""
    ones = np.ones(2, np.int32)
    coding = InputCoding((2,), np.arange(2).reshape(2, 1, 1), np.zeros(2), np.ones(2))
    passing = Projection("input", Kernel.diagonal(np.full(2, 4096, np.int16), (1, 1)))
    hidden = Population("n", (passing,), 0 * ones[:, None, None], ones, 0 * ones, np.ones(2), False, -levels, levels)
    summing = Projection("n", Kernel(np.array([3, -2], np.int16).reshape(1, 2, 1, 1), (1, 1)))
    readout = Population("out", (summing,), ones[:1, None, None], ones[:1] * NEVER, 0 * ones[:1], np.ones(1))
    float_network = convert_roughly(linear([[3, -2]], [1]), normal(20, 2)).float_network
    return sw.SpikingNetwork(Circuit(coding, (hidden, readout), np.arange(1), ListenThenFire(), code), float_network)


@pytest.mark.parametrize("engine", ENGINES)
def test_first_spikes_on_paper(engine):
    snn = on_paper(FirstSpikeCode(), 5)
    run = snn.run([[4, -1], [9, 0]], record=True, engine=engine)
    assert run.spikes["n"][0].T.tolist() == [[0, 1, 0, 0, 0], [0, 0, 0, 0, -1]]
    assert run.spikes["n"][1].T.tolist() == [[1, 0, 0, 0, 0], [0] * 5]
    assert run.potentials["out"][0, :, 0].tolist() == [0, 3, 6, 9, 12 + 2 + 1]
    assert (run.logits.ravel().tolist(), run.synops.tolist(), run.steps.tolist()) == ([15, 16], [2, 1], [5, 5])
    total = sw.evaluate(snn, [[4, -1]]).costs.total
    assert (total.spikes, total.synops, total.multiplies, total.neuron_updates) == (2, 2, 2, 2 * 5 + 5)
    assert total.energy_nj == pytest.approx((2 * 4.6 + 17 * 0.9) / 1000)


@pytest.mark.parametrize("engine", ENGINES)
def test_radix_spikes_on_paper(engine):
    snn = on_paper(RadixCode(), 10)
    run = snn.run([[7, 10], [-5, 0]], record=True, engine=engine)
    assert run.spikes["n"][0].T.tolist() == [[1, 0, 0, -1], [1, 0, 1, 0]]  # 8 - 1, and 8 + 2
    assert run.spikes["n"][1].T.tolist() == [[0, -1, 0, -1], [0] * 4]
    assert run.potentials["out"][0, :, 0].tolist() == [1, 2, 2, 2 * 2 - 3 + 1]
    assert (run.logits.ravel().tolist(), run.synops.tolist(), run.steps.tolist()) == ([2, -14], [4, 2], [4, 4])
    total = sw.evaluate(snn, [[7, 10]]).costs.total
    assert (total.spikes, total.synops, total.multiplies, total.neuron_updates) == (4, 4, 2, 2 * 4 + 4)


@pytest.mark.parametrize(("code", "levels"), [(FirstSpikeCode(), 200), (RadixCode(), 32_767), (RadixCode(), 171)])
def test_every_level_is_sent_whole_and_counted(code, levels):
    snn, wanted = on_paper(code, levels), np.arange(-levels, levels + 1)
    snn.compiled.warns = False
    run = snn.run(np.stack([wanted, 0 * wanted], axis=1), record=True)
    spikes = run.spikes["n"][:, :, 0]
    assert np.array_equal(spikes @ code.worths(levels), wanted)
    assert np.array_equal(run.synops, np.abs(spikes).sum(axis=1))
    assert np.array_equal(run.synops, code.spike_counts(wanted.astype(np.int16)))
    assert (run.synops <= np.bitwise_count(wanted)).all()


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("bits", [8, 16])
def test_the_worst_input_cannot_overflow(code, bits):
    wide = np.ones((40, 600)) * np.repeat([[1], [-1]], 20, axis=0)
    model = nn.Sequential(linear(np.ones((600, 900))), nn.ReLU(), linear(wide), nn.ReLU(), linear(np.ones((2, 40))))
    snn = with_few_levels(convert_roughly(model, normal(50, 900), code=code, weight_bits=bits), 127)
    x = np.float32([[1e9], [-1e9], [0.1]]).repeat(900, axis=1)
    with pytest.warns(sw.SpikewrightWarning, match="clipped"):
        runs = [snn.run(x, record=True, engine=engine) for engine in ENGINES]
    assert_same_recordings(*runs)
    assert runs[0].logits[0, 0] >= runs[0].logits[2, 0] > runs[0].logits[1, 0]


def gated():
    parts = {"value": nn.Linear(7, 20), "gate": nn.Linear(7, 20), "last": nn.Linear(20, 3)}
    return Wired(lambda m, x: m.last(m.value(x).tanh() * m.gate(x).sigmoid()), **parts), (7,)


@pytest.mark.parametrize("features", ["+avx,+avx2,+popcnt", ""])
def test_other_processors_give_the_same_results(tmp_path, features):
    if features and "+avx2" not in pytest.importorskip("llvmlite.binding").get_host_cpu_features().flatten():
        pytest.skip("this processor has no AVX2")
    expected, cases = [], [(models.residual, 8), (models.pools, 8), (models.depthwise, 16), (models.pools, 16)]
    cases.append((gated, 16))
    for number, (build, bits) in enumerate(cases):
        model, shape = build()
        snn = convert_roughly(model, normal(20, *shape), code=CODES[number % 2], weight_bits=bits)
        snn = with_few_levels(snn, 100 if bits == 8 else 1000)
        snn.save(tmp_path / str(number))
        np.save(tmp_path / f"{number}.npy", normal(9, *shape))
        result = snn.run(normal(9, *shape))
        expected.append(f"{result.logits.tolist()} {result.synops.tolist()}")
    code = "import spikewright as sw, numpy as np\nfor n in '01234': r = sw.load(n).run(np.load(n + '.npy')); print(r.logits.tolist(), r.synops.tolist())"  # fmt: skip  # noqa: E501
    options = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert python("-c", code, cwd=tmp_path, **options).stdout.splitlines() == expected


@pytest.mark.parametrize("code", CODES)
def test_batches_threads_storage_and_early_exit_change_nothing(code, tmp_path):
    model, shape = models.residual()
    snn, x = sw.convert(model, normal(200, *shape), code=code), normal(3000, *shape, seed=1)
    whole = snn.run(x, threads=1)
    snn.save(tmp_path / "model")
    loaded = sw.load(tmp_path / "model")
    assert loaded.code == code
    for size, threads in ((1, 1), (7, 2), (2999, 3)):
        parts = [loaded.run(x[at : at + size], threads=threads, early_exit=True) for at in range(0, len(x), size)]
        assert np.array_equal(np.concatenate([part.logits for part in parts]), whole.logits)
        assert np.array_equal(np.concatenate([part.counts for part in parts]), whole.counts)
    x[5, 0, 0, 0] = np.nan
    with pytest.raises(sw.SpikewrightError, match="NaN in sample 5"):
        snn.run(x[:9])
