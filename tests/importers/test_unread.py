"""Files that cannot be converted: a whole one is named with the way forward, and a damaged one is called that."""

import gzip
import pickle
import random
import re
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import torch
from helpers import normal, spikewright
from torch import nn

import spikewright as sw
from spikewright.files.samples import read_samples
from spikewright.importers.any_model import import_model, sample_shape

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def holding(content):
    return lambda path: path.write_bytes(content)


def zip_of(member):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(member, "")

    return write


def hdf5_of(dataset):
    def write(path):
        with h5py.File(path, "w") as file:
            file[dataset] = 1

    return write


def folder_of(member):
    def write(path):
        path.mkdir()
        (path / member).touch()

    return write


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("m", folder_of("saved_model.pb"), "a TensorFlow SavedModel.*tflite_convert"),
        ("m", folder_of("model.weights.h5"), "an unzipped Keras model"),
        ("m.pb", holding(b"\n\x04\n\x02in"), "a TensorFlow graph.*--graphdef"),
        ("m.mlmodel", holding(b"\x08\x04\x12\0"), "a Core ML model.*ONNX"),
        ("m.ckpt", lambda path: torch.save(nn.Linear(4, 2).state_dict(), path), "pickles.*torch.export"),
        ("m.bin", lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "torch.save"),
        ("m.pt", lambda path: torch.jit.script(nn.Linear(4, 2)).save(path), "TorchScript.*torch.jit.load"),
        ("m.sav", holding(pickle.dumps({})), "a Python pickle"),
        ("m.safetensors", lambda path: safetensors.numpy.save_file({"w": normal(2)}, path), "no architecture"),
        ("m.npz", lambda path: np.savez(path, w=normal(2)), "a NumPy file.*no architecture"),
        ("m.nir", hdf5_of("node/type"), "a NIR graph"),
        ("m.onnx", holding(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        ("m.h5", holding(b"\n\n<!DOCTYPE html>"), "a web page"),
        ("m.zip", zip_of("m.onnx"), "unpack it"),
        ("m.onnx", holding(b""), "is empty"),
    ],
)
def test_a_model_of_an_unread_format_is_named(name, write, message, tmp_path):
    write(tmp_path / name)
    for read in (sample_shape, lambda path: sw.convert(path, normal(20, 4))):
        with pytest.raises(sw.SpikewrightError, match=f"^{re.escape(str(tmp_path / name))}.*{message}"):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("x.pt", lambda path: torch.save(torch.ones(2), path), "torch.save.*numpy.savez"),
        ("x.mat", lambda path: scipy.io.savemat(path, {"x": normal(2)}), "a MATLAB file.*numpy.savez"),
        ("x", hdf5_of("x"), "an HDF5 file"),
        ("x.xlsx", zip_of("xl/workbook.xml"), "a spreadsheet.*CSV"),
        ("x.png", holding(b"\x89PNG\r\n"), "an image"),
        ("x.csv.gz", holding(gzip.compress(b"1,2\n")), "unpack it"),
    ],
)
def test_samples_of_an_unread_format_are_named(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(sw.SpikewrightError, match=message):
        read_samples(tmp_path / name)


@pytest.mark.parametrize("name", ["mlp_saved_model", "mlp_saved_model/saved_model.pb"])
def test_a_savedmodel_gets_the_command_that_turns_it_into_a_file(cases, name, tmp_path):
    folder = cases / "models"
    done = spikewright("convert", folder / name, "--calibration", folder / "mlp_calibration.npz", cwd=tmp_path)
    assert done.returncode == 1
    assert f"tflite_convert --saved_model_dir {folder / 'mlp_saved_model'} --output_file model.tflite" in done.stderr


@pytest.mark.parametrize("name", [*(f"a_{number}.onnx" for number in range(1, 6)), "a_2.h5", "c_1.npz"])
def test_damaged_files_are_refused_by_name(cases, name):
    path, (x, _) = cases / "damaged" / name, read_samples(cases / "damaged/cal.npz")
    with pytest.raises(sw.SpikewrightError, match=re.escape(str(path))):
        sw.convert(path, x)
    with pytest.raises(sw.SpikewrightError, match=re.escape(str(path))):
        read_samples(path)


@pytest.mark.filterwarnings("ignore::spikewright.errors.SpikewrightWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["m.onnx", "m.pt2", "x.npz"])
def test_changed_bytes_are_harmless_or_refused_by_name(name, tmp_path):
    model, x = nn.Sequential(nn.Linear(3, 2), nn.ReLU(), nn.Linear(2, 2)).eval(), normal(2, 3)
    path, example = tmp_path / name, (torch.from_numpy(x),)
    {
        "m.onnx": lambda: torch.onnx.export(model, example, path, dynamo=False),
        "m.pt2": lambda: torch.export.save(torch.export.export(model, example), path),
        "x.npz": lambda: np.savez_compressed(path, x=x, y=x),
    }[name]()
    whole, rng, refusals = path.read_bytes(), random.Random(0), []
    for _ in range(200):
        content = bytearray(whole)
        content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        try:
            read_samples(path) if name == "x.npz" else import_model(path, x)
        except sw.SpikewrightError as refusal:
            refusals.append(str(refusal))
    assert len(refusals) > 40
    assert all(each.startswith(str(path)) for each in refusals)


def test_a_heap_that_the_hdf5_library_would_never_leave_is_refused(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs["model_config"] = "12345678"
    content = bytearray((tmp_path / "m.h5").read_bytes())
    free_space = content.index(b"12345678") + 8
    content[free_space : free_space + 16] = bytes(16)
    (tmp_path / "m.h5").write_bytes(content)
    with pytest.raises(sw.SpikewrightError, match=r"not a whole Keras model.*heap of strings"):
        sw.convert(tmp_path / "m.h5", normal(20, 4))


def test_an_attribute_that_would_crash_the_hdf5_library_is_refused(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs.update(model_config="{}", keras_version="3")
    content, variable_string = (tmp_path / "m.h5").read_bytes(), b"\x19\x01\x01\0"
    (tmp_path / "m.h5").write_bytes(content.replace(variable_string, b"\x19\x05\x01\0"))
    np.save(tmp_path / "x.npy", normal(20, 4))
    done = spikewright("convert", "m.h5", "--calibration", "x.npy", cwd=tmp_path)
    assert done.returncode == 1
    assert "'keras_version' is not text" in done.stderr
