import json
import zipfile

import models
import pytest
import torch
from helpers import Wired, normal, outputs, relative_error
from torch import nn

import spikewright as sw
from spikewright.importers.any_model import import_model

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def export(model, x, **options):
    return torch.export.export(model.eval(), (torch.from_numpy(x),), **options)


@pytest.mark.parametrize("build", models.ALL)
def test_exported_files(build, tmp_path):
    model, shape = build()
    x = normal(5, *shape)
    torch.export.save(export(model, x[:2]), tmp_path / "model.pt2")
    assert relative_error(import_model(tmp_path / "model.pt2", x).network.run(x), outputs(model, x)) < 1e-5


@pytest.mark.parametrize("build", [models.residual, models.pools])
def test_decomposed_programs_with_a_dynamic_batch(build):
    model, shape = build()
    x = normal(5, *shape)
    program = export(model, x[:3], dynamic_shapes=({0: torch.export.Dim.AUTO},)).run_decompositions()
    assert relative_error(import_model(program, x).network.run(x), outputs(model, x)) < 1e-5


def test_attention_is_named():
    model = Wired(lambda m, x: m.attention(x, x, x)[0], attention=nn.MultiheadAttention(4, 1, batch_first=True))
    for form in (model, export(model, normal(2, 3, 4))):
        with pytest.raises(sw.SpikewrightError, match=r"layer 'attention' \(MultiheadAttention\)"):
            sw.convert(form, normal(9, 3, 4))


def test_a_recurrent_layer_is_named_whatever_the_data():
    model = Wired(lambda m, x: m.memory(x, torch.zeros(1, 2, 3))[0], memory=nn.GRU(4, 3))
    with pytest.raises(sw.SpikewrightError, match=r"gru in layer 'memory' \(GRU\)"):
        sw.convert(export(model, normal(5, 2, 4)), normal(9, 5, 4))


def test_a_constant_of_ones_is_followed():
    model, x = Wired(lambda m, x: m.dense(x) + torch.ones(2), dense=nn.Linear(4, 2)), normal(5, 4)
    assert relative_error(import_model(export(model, x), x).network.run(x), outputs(model, x)) < 1e-5


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_code_in_a_file_is_run(tmp_path):
    x, sprung = normal(300, 4), tmp_path / "sprung"
    torch.save(Trap(sprung), tmp_path / "checkpoint.pt")
    with pytest.raises(sw.SpikewrightError, match="pickles, which are never loaded"):
        sw.convert(tmp_path / "checkpoint.pt", x)

    torch.export.save(export(nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 2)), x[:2]), tmp_path / "good.pt2")
    with zipfile.ZipFile(tmp_path / "good.pt2") as good, zipfile.ZipFile(tmp_path / "bad.pt2", "w") as bad:
        for name in good.namelist():
            content = good.read(name)
            if name.endswith("models/model.json"):
                content = json.dumps(json.loads(content) | {"guards_code": [f"open({str(sprung)!r}, 'w')"]})
            bad.writestr(name, (tmp_path / "checkpoint.pt").read_bytes() if "sample_inputs" in name else content)
    assert sw.convert(tmp_path / "bad.pt2", x).input_shape == (4,)
    assert not sprung.exists()
