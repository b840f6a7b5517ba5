"""DataLoaders, the module view, threads and reprs."""

import tracemalloc

import numpy as np
import pytest
import torch
from helpers import Wired, convert_roughly, normal, outputs, spikewright
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import spikewright as sw
from spikewright.conversion import convert as conversion
from spikewright.network import streams
from spikewright.runtime.parallel import available_cores

X = normal(150, 2, 8, 8)


def cnn():
    torch.manual_seed(0)
    first = nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(4, 4, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))


class TwoByTwo(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.kind, self.size = nn.Linear(5, 8), nn.Linear(8, 3), nn.Linear(8, 2)

    def forward(self, a, b):
        hidden = torch.relu(self.hidden(torch.cat([a, b], 1)))
        return self.kind(hidden), self.size(hidden)


@pytest.fixture(scope="module")
def snn():
    return convert_roughly(cnn(), X, task="classification")


def loader(*arrays):
    return DataLoader(TensorDataset(*map(torch.from_numpy, arrays)), 16)


def test_batches_give_what_the_array_gives(snn, monkeypatch):
    monkeypatch.setattr(streams, "_VALUES_A_CHUNK", 5000)
    y = np.arange(len(X)) % 3
    expected = sw.evaluate(snn, X, y)
    for given in ((loader(X, y),), (list(loader(X, y)),), (iter(loader(X, y)),), (loader(X, y * 0), y)):
        found = sw.evaluate(snn, *given)
        assert np.array_equal(found.confusion.counts, expected.confusion.counts)
        assert (found.output_error, found.costs.total) == (pytest.approx(expected.output_error), expected.costs.total)
    assert sw.evaluate(snn, loader(X)).confusion is None
    assert np.array_equal(snn.run(loader(X, y)).logits, snn.run(X).logits)
    again = convert_roughly(cnn(), iter(loader(X, y)), task="classification")
    assert np.array_equal(again.run(X).logits, snn.run(X).logits)
    assert sw.diagnose(snn, loader(X)) == sw.diagnose(snn, X)


def test_bad_batches_are_named(snn):
    broken = X.copy()
    broken[77, 1] = np.nan
    for work in (snn.run, lambda x: sw.evaluate(snn, x), lambda x: sw.convert(cnn(), x)):
        with pytest.raises(sw.SpikewrightError, match="NaN in sample 77"):
            work(loader(broken))
        with pytest.raises(sw.SpikewrightError, match="only once"):
            work(iter([]))
    for count in (149, 151):
        with pytest.raises(sw.SpikewrightError, match=f"{count} labels for 150 samples"):
            sw.evaluate(snn, loader(X), np.zeros(count, int))


def test_an_autoencoder_ignores_a_classifiers_labels():
    x = normal(64, 6)
    snn = sw.convert(nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 6)), x, task="regression")
    assert sw.evaluate(snn, loader(x, x)).scores == sw.evaluate(snn, x, x).scores
    with pytest.warns(sw.SpikewrightWarning, match="ignored"):
        assert not sw.evaluate(snn, loader(x, np.zeros(64, int))).scores


def test_memory_does_not_grow_with_the_batches(monkeypatch):
    monkeypatch.setattr(streams, "_VALUES_A_CHUNK", 1 << 16)
    monkeypatch.setattr(streams, "_MOST_KEPT_VALUES", 1 << 16)
    model, batch = nn.Sequential(nn.Linear(1024, 4), nn.ReLU(), nn.Linear(4, 2)), normal(64, 1024)
    snn = convert_roughly(model, batch)
    for work in (snn.run, lambda x: sw.evaluate(snn, x), lambda x: convert_roughly(model, x)):
        work([batch])
        tracemalloc.start()
        work(batch.copy() for _ in range(200))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 200 * batch.nbytes / 2


def test_the_subsample_is_spread_and_misses_no_class():
    kept = streams.subsample(iter(np.arange(100_000).reshape(-1, 50, 1)), [], "data").ravel()
    assert len(kept) == 12_500
    assert np.array_equal(kept // 8, np.arange(12_500))
    assert np.bincount(kept % 8).min() > 1400


def test_several_inputs_and_outputs_in_batches_and_as_a_module():
    a, b, y = normal(64, 2), normal(64, 3, seed=1), np.arange(64) % 3
    snn = convert_roughly(TwoByTwo(), iter(loader(a, b, y)))
    expected = snn.run((a, b)).outputs
    for found in (snn.run(loader(a, b, y)).outputs, snn.to_torch()(torch.tensor(a), torch.tensor(b))):
        assert all(np.array_equal(*pair) for pair in zip(found, expected, strict=True))


@pytest.mark.parametrize("options", [{"code": "radix"}, {"code": "first-spike"}, {"timesteps": 8, "neuron": "signed"}])
def test_the_module_gives_the_logits_and_shows_hooks_every_operation(options):
    snn, x, crossings, sent = convert_roughly(cnn(), X, **options), X[:5], [], []
    module = snn.to_torch()

    def count(layer, inputs):
        if not layer.projection.is_analogue:
            assert set(inputs[0].unique().tolist()) <= {-1, 0, 1}
            ones = {"weight": (layer.weight != 0).short()}
            crossings.append(torch.func.functional_call(type(layer)(layer.projection), ones, inputs[0].abs()).sum())

    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(count)
        elif isinstance(layer, nn.ReLU):
            layer.register_forward_hook(lambda _, __, spikes: sent.append(spikes.abs().sum()))
    result = snn.run(x, record=True)
    assert np.array_equal(outputs(module, x), result.logits)
    assert sum(crossings) == result.synops.sum() > 0
    assert sum(sent) == sum(np.abs(each).sum() for each in result.spikes.values())


def test_the_module_runs_gates_and_upsampling():
    model = Wired(
        lambda m, x: m.last(nn.functional.interpolate((y := m.first(x).relu()) * m.gate(y).sigmoid(), scale_factor=2)),
        first=nn.Conv2d(2, 4, 3),
        gate=nn.Conv2d(4, 4, 6),
        last=nn.Conv2d(4, 1, 3),
    )
    snn = convert_roughly(model, X)
    assert np.array_equal(outputs(snn.to_torch(), X[:3]), snn.run(X[:3]).logits)


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_bound_the_engines_and_blas_for_one_conversion(threads, monkeypatch):
    from threadpoolctl import threadpool_info

    def limits(*_):
        return available_cores(), {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before = limits()
    monkeypatch.setattr(conversion, "measured", limits)
    assert convert_roughly(cnn(), X, threads=threads) == (threads, {threads})
    assert limits() == before


def test_the_command_checks_its_threads(snn, tmp_path):
    snn.save(tmp_path / "m.snn")
    np.save(tmp_path / "x.npy", X)
    done = spikewright("convert", "m.snn", "--calibration", "x.npy", "--threads", "0", cwd=tmp_path)
    assert (done.returncode, "threads must be" in done.stderr) == (1, True)


def test_reprs_are_one_short_line(snn):
    result, circuit = sw.evaluate(snn, X, snn.run(X).labels), snn.circuit
    estimate = sw.hardware.estimate(convert_roughly(cnn()[3:], normal(64, 4, 4, 4), target="loihi", timesteps=8))
    diagnosis = next(iter(sw.diagnose(snn, X).values()))
    shown = result, result.costs, estimate, snn.float_network, circuit, circuit.populations[0], snn.run(X), diagnosis
    for each in (*shown, snn.float_network.nodes[0]):
        assert type(each).__name__ in repr(each)
        assert len(repr(each)) < 160
        assert "\n" not in repr(each)
    assert "150 samples: accuracy 100.00%" in repr(result)
