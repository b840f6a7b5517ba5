import hashlib
import json

import numpy as np
import pytest

import spikewright as sw
from spikewright.events.dataset import find_dataset, hold_out

DAT_HEADER = b"% Data file containing CD events.\n% Version 2\n\x0c\x08"


@pytest.mark.parametrize(
    "name",
    [
        *("nmnist_sample.bin", "ncars_obj_004397_td.dat", "mnist_0_scale04_0001.aedat", "dvs128_jaer_foam90.aedat"),
        *("davis240_IMU_translBoxes.aedat", "davis346_trimmed.aedat4"),
    ],
)
def test_real_files_give_their_known_events(data, name):
    expected = json.loads((data / "event-files/expected.json").read_text())[name]
    events = sw.events.read(data / "event-files" / name)
    columns = np.column_stack([events[field].astype("<i8") for field in "txyp"])
    assert hashlib.sha256(columns.tobytes()).hexdigest() == expected["sha256_int64le_txyp"]


def test_times_are_unwrapped_and_a_cut_off_event_is_reported(tmp_path):
    words = np.array([[2**32 - 5, 3 | 7 << 14 | 1 << 28], [2, 4 | 8 << 14]], "<u4")
    (tmp_path / "a.dat").write_bytes(DAT_HEADER + words.tobytes() + b"\1\2\3")
    with pytest.warns(sw.SpikewrightWarning, match="cut off"):
        assert sw.events.read(tmp_path / "a.dat").tolist() == [(2**32 - 5, 3, 7, 1), (2**32 + 2, 4, 8, 0)]


def test_atis_overflow_marks_are_no_events(tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes([1, 2, 128, 0, 9, 0, 240, 0, 0, 0, 3, 4, 0, 1, 0]))
    assert sw.events.read(tmp_path / "a.bin").tolist() == [(9, 1, 2, 1), (256 + 8192, 3, 4, 0)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.dat", b"", "empty"),
        ("a.dat", b"t,x,y,p\n", "none of the formats"),
        ("a.dat", DAT_HEADER[:-2], "not followed by"),
        ("a.bin", np.random.default_rng(0).bytes(5000), "not ATIS events"),
        ("a.npy", b"\x93NUMPY\1", "not a whole .npy"),
        ("a.aedat4", b"#!AER-DAT4.0\r\n\0", "a.aedat4"),
        ("a.aedat", b"#!AER-DAT2.0\r\n" + b"\x7f" * 8, "no DAVIS camera"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.events.read(tmp_path / name)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_the_real_data_sets_are_found(data):
    cars, digits = find_dataset(data / "ncars"), find_dataset(data / "nmnist")
    assert (len(cars.train), len(cars.test), cars.class_names) == (643, 360, ("background", "cars"))
    assert (len(digits.train), len(digits.test), digits.class_names) == (1000, 100, tuple("0123456789"))


def test_the_layout_of_n_caltech101(tmp_path):
    for label in ("accordion", "train_set"):
        touch(tmp_path, *(f"Caltech101/{label}/image_{number:04}.bin" for number in range(1, 11)))
        touch(tmp_path, f"Caltech101_annotations/{label}/annotation_0001.bin", f"Caltech101/{label}/.DS_Store")
    dataset = find_dataset(tmp_path)
    assert (dataset.class_names, len(dataset.train)) == (("accordion", "train_set"), 16)
    assert [each.path.name for each in dataset.test] == ["image_0009.bin", "image_0010.bin"] * 2


def test_the_layout_of_cifar10_dvs(tmp_path):
    touch(
        tmp_path,
        "README.txt",
        *(f"{label}/cifar10_{label}_{number}.aedat" for label in ("cat", "dog") for number in range(15)),
    )
    assert [each.path.stem[-2:] for each in find_dataset(tmp_path).test] == ["12", "13", "14"] * 2


def test_validation_is_held_out_in_blocks(tmp_path):
    touch(tmp_path, *(f"train/{label}/{number}.dat" for label in "ab" for number in range(100)))
    rest, held = hold_out(find_dataset(tmp_path).train, 0.1)
    assert [int(each.path.stem) for each in held] == [18, 19, 38, 39, 58, 59, 78, 79, 98, 99] * 2
    assert len(rest) == 180
