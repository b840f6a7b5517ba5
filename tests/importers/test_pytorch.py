import numpy as np
import pytest
import torch
from helpers import Wired, normal, outputs
from torch import nn
from torch.nn import functional as F

import spikewright as sw
from spikewright.importers.pytorch import import_module


def between(layer):
    return nn.Sequential(nn.Linear(4, 4), layer, nn.Linear(4, 2))


def wired(wiring):
    return Wired(wiring, dense=nn.Linear(4, 4))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (between(nn.LayerNorm(4)), r"layer '1' \(LayerNorm\)"),
        (between(nn.Softmax(1)), r"layer '1' \(Softmax\).*only come last"),
        (between(nn.BatchNorm1d(4, track_running_stats=False)), "statistics of each batch"),
        (
            Wired(lambda m, x: m.rnn(x[:, None])[0], rnn=nn.LSTM(4, 3, batch_first=True)),
            r"layer 'rnn' \(LSTM\)",
        ),
        (wired(lambda m, x: m.dense(x)[:, None] @ x[:, :, None]), "multiplies two activations as matrices"),
        (wired(lambda m, x: m.dense(x) / x), "div in forward.*not defined for every value"),
        (wired(lambda m, x: m.dense(x.abs().log())), "not defined for every value"),
        (wired(lambda m, x: m.dense(x) if x.sum() > 0 else x), "control flow that depends on data"),
        (wired(lambda m, x: m.dense(x - x.mean(0))), "unsupported mean"),
        (wired(lambda m, x: F.dropout(m.dense(x))), "even in evaluation mode"),
        (wired(lambda m, x: m.dense(x) + torch.randn(4)), "differs from the model"),
        (wired(lambda m, x: (m.dense(x), "text")), "tensors, not a str"),
        (wired(lambda m, x: m.dense(torch.from_numpy(x.numpy() ** 2))), "could not be traced"),
        (wired(lambda m, x: m.dense(x) / float(x.numpy().max())), "differs from the model"),
        (wired(lambda m, x: m.dense(x)[:, x.max(1)[1][0]]), "indices of a maximum"),
        (wired(lambda m, x: m.dense(x).max(1)[1]), "not the indices"),
        (wired(lambda m, x: m.dense(x).min(1)[0]), "not that along an axis"),
        (wired(lambda m, x: m.dense(x).sum(1, dtype=torch.int32)), "rounds to integers"),
        (wired(lambda m, x: torch.addmm(torch.eye(len(x), 4), x, m.dense.weight)), "from one sample of a batch"),
        (nn.Identity(), "no layers"),
        (nn.LazyLinear(3), "no values yet"),
        (wired(lambda m, x: m.dense(x.features)), "does not run on calibration data"),
    ],
)
def test_what_cannot_be_converted_is_named(model, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.convert(model, normal(20, 4))


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.RNN])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda rnn: Wired(lambda m, x: m.memory(x)[0][:, -1], memory=rnn),
        lambda rnn: Wired(lambda m, x: m.memory(x.transpose(0, 1))[0].transpose(0, 1), memory=rnn),
        lambda rnn: Wired(lambda m, x: m.memory(x, None), memory=rnn),
        lambda rnn: Wired(lambda m, x: F.relu(m.memory(x)), memory=rnn),
    ],
)
def test_a_recurrent_layer_is_named_and_not_the_data(kind, wrap):
    with pytest.raises(sw.SpikewrightError, match=rf"layer 'memory' \({kind.__name__}\): it is recurrent"):
        sw.convert(wrap(kind(4, 3, batch_first=True)), normal(20, 5, 4))


def test_nan_in_the_weights_is_named():
    model = between(nn.ReLU())
    model[2].weight.data[0, 0] = np.nan
    with pytest.raises(sw.SpikewrightError, match=r"NaN.*'2.weight'"):
        sw.convert(model, normal(20, 4))


def test_what_is_no_model_is_named():
    with pytest.raises(sw.SpikewrightError, match="not a OrderedDict"):
        sw.convert(between(nn.ReLU()).state_dict(), normal(20, 4))


@pytest.mark.parametrize(
    ("head", "name"),
    [(nn.Softmax(1), "softmax"), (nn.LogSoftmax(-1), "softmax"), (nn.Sigmoid(), "sigmoid"), (nn.Identity(), None)],
)
def test_a_final_softmax_or_sigmoid_is_left_off_and_remembered(head, name, tmp_path):
    body, x = between(nn.ReLU()), normal(50, 4)
    sw.convert(nn.Sequential(body, head), x, timesteps=64).save(tmp_path / "model")
    network = sw.load(tmp_path / "model").float_network
    assert network.run(x) == pytest.approx(outputs(body, x), abs=1e-6)
    assert network.head == name


def test_one_relu_called_twice_gives_two_layers():
    relu = nn.ReLU()
    model = nn.Sequential(nn.Linear(4, 9), relu, nn.Linear(9, 5), relu, nn.Linear(5, 2))
    spikes = sw.convert(model, normal(200, 4)).run(normal(1, 4), record=True).spikes
    assert {name: train.shape[2] for name, train in spikes.items()} == {"1": 9, "1#2": 5}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "prepare",
    [
        nn.Module.double,
        torch.jit.script,
        lambda model: nn.utils.parametrizations.weight_norm(model[0]) and model,
    ],
)
def test_other_forms_of_a_module(prepare):
    model, x = between(nn.ReLU()), normal(5, 4)
    expected = outputs(model, x)
    assert import_module(prepare(model), x).run(x) == pytest.approx(expected, abs=1e-5)


def test_a_model_that_scales_integer_input_is_traced_with_integers():
    model = wired(lambda m, x: m.dense(x.float() / 255 if x.dtype == torch.uint8 else x))
    x = np.arange(0, 240, 12, np.uint8).reshape(5, 4)
    assert import_module(model, x).run(x) == pytest.approx(outputs(model, x), abs=1e-6)
    with pytest.raises(sw.SpikewrightError, match="Embedding"):
        import_module(nn.Sequential(nn.Embedding(256, 2)), x.astype(np.int64))


def test_a_squeezed_sigmoid_is_a_head():
    model, x = Wired(lambda m, x: torch.sigmoid(m.dense(x)).squeeze(), dense=nn.Linear(4, 1)), normal(5, 4)
    assert import_module(model, x).run(x) == pytest.approx(outputs(model.dense, x).ravel(), abs=1e-6)


def test_a_model_that_caches_a_tensor_can_still_be_trained():
    def wiring(m, x):
        m.gain = torch.full((4,), 2.0) if m.gain is None else m.gain
        return m.dense(x) * m.gain

    model = Wired(wiring, dense=nn.Linear(4, 4), gain=None)
    import_module(model, normal(5, 4))
    model(torch.ones(1, 4)).sum().backward()
    assert model.dense.bias.grad.tolist() == [2] * 4
