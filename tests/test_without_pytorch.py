"""PyTorch is an extra. One process that cannot import it runs all that should not need it."""

import json

import numpy as np
from helpers import python

SCRIPT = """
import contextlib, io, json, pydoc, sys

class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, NoTorch())
import spikewright as sw
from spikewright.cli.main import main

pydoc.render_doc(sw)
outcomes = []
for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            main()
        except SystemExit as end:
            outcomes.append(end.code or None)
snn = sw.load("heartbeat-fast")
training = lambda: sw.finetune(snn, []), lambda: sw.events.train([])
for call in (*training, snn.to_torch, lambda: snn.run([], engine="tensor")):
    try:
        call()
    except sw.SpikewrightError as error:
        outcomes.append(str(error))
print(json.dumps(outcomes))
"""


def test_only_training_and_the_tensor_engine_need_it(data, tmp_path):
    models, tiny = data / "models", data / "tiny"
    digits = np.load(models / "mnist_test.npz")["x"][:40] / 255
    np.save(tmp_path / "pictures.npy", digits)
    np.save(tmp_path / "digits.npy", digits.reshape(40, -1))
    np.save(tmp_path / "words.npy", np.load(tiny / "keyword_samples.npy")[:40])
    working = [
        ["demo"],
        ["convert", models / "mnist_mlp.onnx", "--calibration", "digits.npy", "-o", "a.safetensors"],
        ["convert", models / "mnist_allconv.h5", "--calibration", "pictures.npy", "-o", "b.safetensors"],
        ["convert", tiny / "kws_ref_model.tflite", "--calibration", "words.npy", "-o", "c.safetensors"],
        ["report", "a.safetensors", "digits.npy"],
        ["export", "a.safetensors", "--to", "c", "-o", "dense"],
        ["export", "ncars", "--to", "c", "-o", "stream"],
        ["ecg", "export", "--fs", "250", "-o", "monitor"],
        ["ecg", "classify", data / "ecg-files/data_101_6.hea"],
        ["events", "classify", next(data.glob("ncars/**/*.dat"))],
    ]
    refused = [["ecg", "train", "none"], ["finetune", "a.safetensors", "digits.npy", "-o", "d.safetensors"]]
    done = python("-c", SCRIPT, json.dumps(working + refused, default=str), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert outcomes[: len(working)] == [None] * len(working)
    assert ["pip install 'spikewright[torch]'" in each for each in outcomes[len(working) :]] == [True] * 6
