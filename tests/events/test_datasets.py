from spikewright.events.dataset import find_dataset, hold_out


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
