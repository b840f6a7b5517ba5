"""Activations, gates, resizing, transposed convolutions and several inputs and outputs, into and out of each format."""

import json
from collections import namedtuple

import numpy as np
import pytest
import torch
from helpers import Wired, convert_roughly, normal, relative_error, spikewright
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, TensorDataset

import spikewright as sw
from spikewright.exporters.to_onnx import to_onnx
from spikewright.exporters.to_torch import to_torch
from spikewright.importers.any_model import import_model
from spikewright.importers.onnx_runtime import onnx_session
from spikewright.network.activations import FUNCTIONS, names_in
from spikewright.network.batches import packed
from spikewright.network.float_network import INPUT, Network, Node
from spikewright.network.layers import Activation, Multiply

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::torch.jit.TracerWarning",
    "ignore::UserWarning:torch",
)


def computed(model, *inputs):
    with torch.no_grad():
        return packed(y.numpy() for y in tree_leaves(model.eval()(*(torch.tensor(x) for x in inputs))))


def in_form(form, model, inputs, folder, names=None):
    tensors = tuple(torch.tensor(x[:2]) for x in inputs)
    if form == "onnx":
        torch.onnx.export(model.eval(), tensors, folder / "m.onnx", input_names=names, opset_version=17, dynamo=False)
        return folder / "m.onnx"
    return torch.export.export(model.eval(), tensors) if form == "exported" else model


def kinds(network):
    return [getattr(node.layer, "function", type(node.layer).__name__) for node in network.nodes]


def assert_exports(network, x):
    expected = network.run(x)
    assert relative_error(onnx_session(to_onnx(network)).run(None, {"x": x})[0], expected) < 1e-5
    assert relative_error(to_torch(network, torch.device("cpu"))(torch.tensor(x)).numpy(), expected) < 1e-5
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    from spikewright.exporters.to_tflite import to_tflite

    runner = litert.Interpreter(model_content=to_tflite(network, x))
    runner.allocate_tensors()
    found = []
    for sample in x:
        runner.set_tensor(runner.get_input_details()[0]["index"], sample[None])
        runner.invoke()
        found.append(runner.get_tensor(runner.get_output_details()[0]["index"])[0])
    assert np.sqrt(np.mean((found - expected) ** 2)) < 0.08 * abs(expected).max()


TABLE = {
    Activation(function, parameters).function + str(parameters): Activation(function, parameters)
    for function, entry in FUNCTIONS.items()
    for parameters in [each.parameters({}) for each in entry.spellings] or [()]
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layer", TABLE.values(), ids=TABLE)
def test_each_function_stays_in_float32_without_overflow_and_is_straight_between_its_bends(layer):
    sizes = np.geomspace(1e-18, 1e18 if layer.function == "square" else 1e38, 500, dtype=np.float32)
    y = layer.apply(sizes if FUNCTIONS[layer.function].needs_positive else np.concatenate([-sizes, sizes]))
    assert y.dtype == np.float32
    assert np.isfinite(y).all()
    if layer.bends is not None:
        x, corners = np.linspace(-9, 9, 1001), np.array([-9, *layer.bends, 9.0])
        assert layer.apply(x) == pytest.approx(np.interp(x, corners, layer.apply(corners)))


@pytest.mark.parametrize("layer", TABLE.values(), ids=TABLE)
def test_each_function_exports(layer):
    x = np.linspace(0.5 if FUNCTIONS[layer.function].needs_positive else -5, 5, 400, dtype=np.float32)
    assert_exports(Network((20,), (Node("it", layer, (INPUT,)),)), x.reshape(20, 20))


@pytest.mark.parametrize("name", names_in("aten"))
def test_each_function_is_pytorchs(name):
    x, settings = np.linspace(-30, 30, 1400, dtype=np.float32).reshape(7, -1), (0.5, -1) * (name == "threshold")
    before = (lambda x: x * x + 1) if name in ("log", "sqrt", "reciprocal") else (lambda x: x)
    model = Wired(lambda _, x: 2 * getattr(torch.ops.aten, name)(before(x), *settings))
    assert import_model(model, x).network.run(x) == pytest.approx(computed(model, x), rel=1e-5, abs=2e-6)


def gelu_by_tanh(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))


@pytest.mark.parametrize("form", ["module", "onnx"])
@pytest.mark.parametrize(
    ("activation", "function"),
    [
        (nn.SiLU(inplace=True), "silu"),
        (lambda x: x * torch.sigmoid(x), "silu"),
        (lambda x: x / (1 + torch.exp(-x)), "silu"),
        (lambda x: x * F.hardsigmoid(x), "hard-swish"),
        (lambda x: x * F.relu6(x + 3) / 6, "hard-swish"),
        (lambda x: F.relu6(x + 3).div_(6), "hard-sigmoid"),
        (nn.GELU(), "gelu"),
        (lambda x: x * 0.5 * (1 + torch.erf(x / 2**0.5)), "gelu"),
        (nn.GELU("tanh"), "gelu-tanh"),
        (gelu_by_tanh, "gelu-tanh"),
        (nn.Mish(), "mish"),
        (lambda x: x * F.softplus(x).tanh(), "mish"),
        (nn.Softsign(), "softsign"),
        (nn.Tanhshrink(), "tanh-shrink"),
        (nn.PReLU(), "leaky-relu"),
        (nn.PReLU(5), "Prelu"),
        (lambda x: torch.max(x, 0.1 * x), "leaky-relu"),
        (lambda x: torch.where(x > 0, x, 0.7 * (x.exp() - 1)), "elu"),
        (nn.CELU(0.5), "celu"),
        (nn.Hardtanh(-2, 3), "clip"),
        (lambda x: x.clamp(max=1), "clip"),
        (lambda x: x * torch.sigmoid(1.702 * x), "chain"),
        (lambda x: F.relu(x) ** 2, "chain"),
        (lambda x: x / torch.sqrt(1 + x * x), "chain"),
    ],
)
def test_however_an_activation_is_spelled_it_is_one_layer(activation, function, form, tmp_path):
    model, x = (
        Wired(lambda m, x: m.last(m.it(m.first(x))), first=nn.Linear(4, 5), it=activation, last=nn.Linear(5, 2)),
        4 * normal(40, 4),
    )
    network = import_model(in_form(form, model, [x], tmp_path), x).network
    assert kinds(network) == ["Dense", function, "Dense"]
    assert relative_error(network.run(x), computed(model, x)) < 1e-5
    assert_exports(network, x)


def test_a_chain_is_stored_and_may_come_last(tmp_path):
    model, x = Wired(lambda m, x: (y := m.dense(x)) * torch.sigmoid(2 * y), dense=nn.Linear(4, 3)), normal(300, 4)
    sw.convert(model, x).save(tmp_path / "model")
    snn = sw.load(tmp_path / "model")
    assert relative_error(snn.float_network.run(x), computed(model, x)) < 1e-5
    assert relative_error(snn.run(x).logits, computed(model, x)) < 0.05


def excite(m, x):
    gate = m.dense(x.mean((2, 3))).sigmoid()
    return x * gate.view(*gate.shape, 1, 1).expand_as(x)


ON_IMAGES = {
    "squeeze-and-excite": lambda: Wired(excite, dense=nn.Linear(4, 4)),
    "spatial gate": lambda: Wired(lambda m, x: m.conv(x).sigmoid() * x, conv=nn.Conv2d(4, 1, 3, padding=1)),
    "full gate": lambda: Wired(lambda _, x: (halves := x.chunk(2, 1))[0] * halves[1].tanh()),
    "glu": lambda: nn.GLU(1),
    "added by channel": lambda: Wired(lambda _, x: x + x.mean((2, 3), keepdim=True)),
    "added by position": lambda: Wired(lambda _, x: x.mean(1, keepdim=True) - x),
    "prelu": lambda: nn.PReLU(4),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "nearest to a size": lambda: nn.Upsample((13, 4)),
    "nearest by a fraction": lambda: nn.Upsample(scale_factor=1.7),
    "bilinear": lambda: nn.Upsample(scale_factor=(2, 1.5), mode="bilinear"),
    "bilinear from corners": lambda: nn.UpsamplingBilinear2d((9, 11)),
    "linear in 1-D": lambda: nn.Sequential(nn.Flatten(2), nn.Upsample(scale_factor=3, mode="linear")),
    "transposed": lambda: nn.ConvTranspose2d(4, 3, 2, 2),
    "transposed with padding": lambda: nn.ConvTranspose2d(4, 6, (3, 4), (2, 3), (1, 0), (1, 2), 2, dilation=(1, 2)),
    "transposed and cropped": lambda: nn.ConvTranspose2d(4, 2, 2, (1, 3), 2),
    "transposed in 1-D": lambda: nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(4, 4, 4, 2, 1, groups=4)),
}


@pytest.mark.parametrize("form", ["module", "exported", "onnx"])
@pytest.mark.parametrize("name", ON_IMAGES)
def test_gates_resizing_and_transposed_convolutions(name, form, tmp_path):
    model, x = nn.Sequential(nn.Conv2d(2, 4, 1), ON_IMAGES[name]()), normal(9, 2, 5, 7)
    network = import_model(in_form(form, model, [x], tmp_path), x).network
    assert relative_error(network.run(x), computed(model, x)) < 1e-5
    if name == "squeeze-and-excite":  # The gate is not repeated first.
        (gate,) = (node for node in network.nodes if isinstance(node.layer, Multiply))
        assert network.shapes[gate.inputs[1]] == (4, 1, 1)
    if form == "module":
        assert_exports(network, x)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear"])
def test_every_small_resize_lands_where_pytorchs_does(mode):
    for length in (1, 2, 3, 6, 7, 14):
        x = normal(7, 1, length)
        for options in [{"size": size} for size in range(1, 24)] + [{"scale_factor": n / 10} for n in range(11, 30, 2)]:
            model = Wired(lambda _, x, options=options: 2 * F.interpolate(x, mode=mode, **options))
            assert relative_error(import_model(model, x).network.run(x), computed(model, x)) < 1e-5


class Fusion(nn.Module):
    def __init__(self, result=tuple):
        super().__init__()
        self.conv, self.dense, self.result = nn.Conv1d(2, 3, 3), nn.Linear(15, 8), result
        self.kind, self.size = nn.Linear(8, 3), nn.Linear(8, 1)

    def forward(self, signal, facts):
        hidden = self.dense(torch.cat([self.conv(signal).relu().flatten(1), facts / 50], 1)).relu()
        return self.result([self.kind(hidden).softmax(1), self.size(hidden).sigmoid(), hidden.view(-1, 2, 4)])

    def logits(self, signal, facts):
        with torch.no_grad():
            hidden = self(torch.tensor(signal), torch.tensor(facts))
            hidden = tree_leaves(hidden)[2].flatten(1)
            return torch.cat([self.kind(hidden), self.size(hidden), hidden], 1).numpy()


def inputs(count=300):
    return normal(count, 2, 6), 50 * normal(count, 3, seed=1)


def as_dict(values):
    return dict(zip(["kind", "size", "hidden"], values, strict=True))


@pytest.mark.parametrize(
    ("form", "result", "names"),
    [
        ("module", tuple, ("0", "1", "2")),
        ("module", as_dict, ("kind", "size", "hidden")),
        ("module", namedtuple("Result", "a b c")._make, ("a", "b", "c")),
        ("module", lambda values: [values[0], {"rest": values[1:]}], ("0", "1.rest.0", "1.rest.1")),
        ("exported", as_dict, ("kind", "size", "hidden")),
        ("exported", list, ("0", "1", "2")),
        ("onnx", tuple, None),
    ],
)
def test_several_inputs_and_outputs(form, result, names, tmp_path):
    model, x = Fusion(result), inputs()
    network = sw.convert(in_form(form, model, x, tmp_path, ["signal", "facts"]), x).float_network
    assert [(part.name, part.shape) for part in network.input_parts] == [("signal", (2, 6)), ("facts", (3,))]
    assert network.output_shapes == [(3,), (1,), (2, 4)]
    assert (network.head, network.nodes[-1].layer.heads) == (None, ("softmax", "sigmoid", None))
    assert names in (None, network.nodes[-1].layer.names)
    assert relative_error(network.run(x), model.logits(*x)) < 1e-5
    assert_exports(network, packed(x)[:20])


def test_every_way_to_give_several_inputs_gives_the_same(tmp_path):
    model, (signal, facts) = Fusion(), inputs()
    snn, labels = sw.convert(model, (signal, facts)), model.logits(signal, facts)
    expected = snn.run((signal, facts))
    assert [y.shape for y in expected.outputs] == [(300, 3), (300, 1), (300, 2, 4)]
    assert relative_error(expected.logits, model.logits(signal, facts)) < 0.05
    loader = DataLoader(TensorDataset(*map(torch.tensor, (signal, facts, labels))), 64)
    batches = [((a, b), y) for a, b, y in loader]
    for x in ({"facts": facts, "signal": signal}, [signal, facts], loader, batches):
        assert np.array_equal(sw.convert(model, x).run(x).logits, expected.logits)
        assert sw.evaluate(snn, x).as_dict()["samples"] == 300

    path = in_form("onnx", model, (signal, facts), tmp_path, ["Signal", "y"])
    np.savez(tmp_path / "named.npz", y=facts, Signal=signal)
    np.savez(tmp_path / "unnamed.npz", signal, facts)
    assert spikewright("convert", path, "--calibration", "named.npz", "-o", "snn", cwd=tmp_path).returncode == 0
    assert json.loads(spikewright("evaluate", "snn", "unnamed.npz", "--json", cwd=tmp_path).stdout)["samples"] == 300
    np.savez(tmp_path / "other.npz", x=signal, y=facts)
    assert (
        "an array for each of the inputs ['Signal', 'y']"
        in spikewright("evaluate", "snn", "other.npz", cwd=tmp_path).stderr
    )


@pytest.mark.parametrize("given", [lambda a, b: (a, b), lambda a, b: {"a": a, "b": b}])
def test_a_module_may_take_its_inputs_in_one_argument(given):
    def wiring(m, both):
        signal, facts = both.values() if isinstance(both, dict) else both
        return m.fusion(signal, facts)

    model, x = Wired(wiring, fusion=Fusion()), inputs()
    assert relative_error(sw.convert(model, given(*x)).float_network.run(given(*x)), model.fusion.logits(*x)) < 1e-5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda a, _: a, "2 inputs, 'signal', 'facts', so the .* must be a tuple"),
        (lambda a, b: (a, b, b), "not 3 of them"),
        (lambda a, b: {"signal": a, "fact": b}, r"not one with \['signal', 'fact'\]"),
        (lambda a, b: (a, b[1:]), "300 for 'signal', 299 for 'facts'"),
        (lambda a, b: (b, a), r"shape \(300, 3\)"),
        (lambda a, b: (a, b * np.nan), "NaN in sample"),
    ],
)
def test_inputs_that_do_not_fit_are_named(given, message):
    model, x = Fusion(), inputs()
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.convert(model, given(*x))
    with pytest.raises(sw.SpikewrightError, match=message):
        convert_roughly(model, x).run(given(*x))
