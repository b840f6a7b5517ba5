import json

import numpy as np
import pytest
import torch
from helpers import normal, spikewright
from torch import nn

from spikewright import SpikewrightError
from spikewright.files.samples import read_samples

X = [[[0.5, 1], [2, 3]], [[4.5, 5], [6, 7]]]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0.5,1,2,3\n4.5,5,6,7\n", None),
        ("0.5,1,2,3,1\n4.5,5,6,7,0\n", [[1], [0]]),
        ("0,5;1;2;3;0;1\n4,5;5;6;7;1;0\n", [[0, 1], [1, 0]]),
        ("Label,a,b,c,d\n1,0.5,1,2,3\n0,4.5,5,6,7\n", [[1], [0]]),
        (",a,b,c,d,class_0,class_1\n0,0.5,1,2,3,0,1\n1,4.5,5,6,7,1,0\n", [[0, 1], [1, 0]]),
        (",0,1,2,3,4\n0,0.5,1,2,3,1\n1,4.5,5,6,7,0\n", [[1], [0]]),
        ("x,y,z,w\n0.5,1,2,3\n4.5,5,6,7\n", None),
    ],
)
def test_tables_of_samples(tmp_path, text, labels):
    (tmp_path / "a.csv").write_text(text)
    x, y = read_samples(tmp_path / "a.csv", lambda: (2, 2))
    assert (x.tolist(), y if y is None else y.tolist()) == (X, labels)


def test_a_first_feature_of_whole_numbers_is_no_index(tmp_path):
    rows = np.array([[40, 0.5, 1, 2, 1, 1, 0], [31, 0.25, 3, 4, 0, 0, 0], [40, 0.75, 5, 6, 0, 1, 1]])
    np.savetxt(tmp_path / "a.csv", rows, "%g", ",")
    x, y = read_samples(tmp_path / "a.csv", lambda: (4,))
    assert (x.tolist(), y.tolist()) == (rows[:, :4].tolist(), rows[:, 4:].tolist())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5,6\n", "has 3 values a row, but the network takes 4"),
        ("7,0,9,200,0\n2,0,5,255,0\n", "start each row with its label"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(SpikewrightError, match=message):
        read_samples(tmp_path / "a.csv", lambda: (2, 2))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_table_gives_what_its_arrays_give(tmp_path):
    model, x = nn.Sequential(nn.Conv1d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 3)), normal(60, 2, 5)
    torch.onnx.export(model, (torch.from_numpy(x[:1]),), tmp_path / "m.onnx", dynamo=False)
    y = np.arange(60) % 3
    np.savez(tmp_path / "a.npz", x=x, y=np.eye(3)[y])
    np.savetxt(tmp_path / "a.csv", np.column_stack([x.reshape(60, -1), y]), delimiter=",")
    results = []
    for name in ("a.npz", "a.csv"):
        spikewright("convert", "m.onnx", "--calibration", name, "-o", "snn", cwd=tmp_path)
        results.append(json.loads(spikewright("evaluate", "snn", name, "--json", cwd=tmp_path).stdout))
        (tmp_path / "snn").unlink()
    assert results[0] == results[1]
    assert "accuracy" in results[0]


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([print], object))
    with pytest.raises(SpikewrightError, match="not a whole"):
        read_samples(tmp_path / "a.npz")
