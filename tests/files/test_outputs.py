import errno
import os
import resource
import stat
import struct
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import spikewright as sw
from spikewright import SpikewrightError
from spikewright.files import kinds
from spikewright.files.atomic import unfinished
from spikewright.files.outputs import check_outputs, write_output, write_outputs

NOTE = kinds.Kind("a note", kinds.starting_with(b"note"))
KINDS = [each for each in vars(kinds).values() if isinstance(each, kinds.Kind)]


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"note 1")
    return tmp_path / "old"


@contextmanager
def room_for(size):
    """Writes past this size fail part of the way, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("alias", ["old", "soft", "hard", "folder/../old", "linked_folder/old"])
def test_an_input_is_known_under_every_name(old, tmp_path, monkeypatch, alias):
    monkeypatch.chdir(tmp_path)
    Path("soft").symlink_to("old")
    Path("hard").hardlink_to("old")
    Path("folder").mkdir()
    Path("linked_folder").symlink_to(".")
    check_outputs({Path(alias): NOTE}, ["missing", None, tmp_path])
    for output, source in ((Path(alias), old), (old, alias)):
        with pytest.raises(SpikewrightError, match="is an input"):
            check_outputs({output: NOTE}, [source])


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_no_kind_claims_a_users_file(old, kind):
    for content in (
        b"x",
        b"/* My driver for the Spikewright export. */\nint x;\n",
        b"<!doctype html><p>Notes on Spikewright</p>",
        b'{"spikewright": 1}',
        b"sample,value\n0,1\n",
        b"\x89HDF\r\n\x1a\n" + bytes(99),
        struct.pack("<I4s6HiI", 20, b"TFL3", 12, 8, 4, 0, 0, 0, 12, 3),  # a TFLite model without a description
        safetensors.numpy.save({"spikewright": np.zeros(1)}, {"format": "spikewright"}),
        np.random.default_rng(0).bytes(999),
    ):
        old.write_bytes(content)
        with pytest.raises(SpikewrightError, match="exists and is not"):
            write_output(old, kind, b"new")
        assert old.read_bytes() == content


@pytest.mark.parametrize("pattern", ["models/*.*", "tiny/*.tflite", "nir/*.nir", "ecg-files/*.csv", "mitdb/*.atr"])
def test_other_peoples_files_are_not_taken_for_outputs(data, pattern):
    paths = list(data.glob(pattern))
    assert paths
    for path in paths:
        for kind in KINDS:
            with pytest.raises(SpikewrightError, match="exists and is not"):
                check_outputs({path: kind})


def test_saving_a_model_replaces_only_a_model_or_an_empty_file(old):
    snn = sw.load("heartbeat-fast")
    with pytest.raises(SpikewrightError, match="not a Spikewright model"):
        snn.save(old)
    assert old.read_bytes() == b"note 1"
    stored = [path.read_bytes() for path in (Path(__file__).parents[1] / "stored").glob("*.safetensors")]
    for content in (b"", stored[0][:-9], *stored):
        old.write_bytes(content)
        snn.save(old)
        assert sw.load(old).timesteps == snn.timesteps


@pytest.mark.parametrize("target", ["old", "not yet"])
def test_a_link_stays_and_its_file_is_written(old, tmp_path, target):
    (tmp_path / "link").symlink_to(target)
    write_output(tmp_path / "link", NOTE, b"note 2")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / target).read_bytes() == b"note 2"


def test_a_circle_of_links_is_refused(tmp_path):
    (tmp_path / "link").symlink_to("link")
    with pytest.raises(SpikewrightError, match="circle"):
        write_output(tmp_path / "link", NOTE, b"note")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_permissions_and_owner_stay_and_the_time_moves_on(old, mode):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(old, *owner)
    old.chmod(mode)
    os.utime(old, (1, 1))
    write_output(old, NOTE, b"note 2")
    status = old.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert status.st_mtime > 1


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_output(pipe, NOTE, b"note")
    assert os.read(reader, 9) == b"note"
    os.close(reader)
    assert pipe.is_fifo()


def test_a_terminal_is_written_to():
    screen, terminal = os.openpty()
    write_output(device := Path(os.ttyname(terminal)), NOTE, b"note")
    assert os.read(screen, 9) == b"note"
    assert device.is_char_device()
    os.close(terminal)
    os.close(screen)


def test_a_full_disk_changes_none_of_several_files(old, tmp_path):
    large = tmp_path / "new/folder/large"
    outputs = {old: (NOTE, b"note 2"), tmp_path / "small": (NOTE, b"note"), large: (NOTE, bytes(2000))}
    with pytest.raises(OSError, match="new/folder/large"), room_for(1000):
        write_outputs(outputs, make_folders=True)
    assert (list(tmp_path.iterdir()), old.read_bytes(), unfinished) == ([old], b"note 1", set())
    write_outputs(outputs, make_folders=True)
    assert all(path.read_bytes() == content for path, (_, content) in outputs.items())


def test_no_room_for_a_new_name_changes_nothing(old, tmp_path, monkeypatch):
    def replace(source, target):
        if target.name == "second":
            raise OSError(errno.ENOSPC, "No space left on device")
        source.rename(target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(OSError, match="second"):
        write_outputs({tmp_path / name: (NOTE, b"note 2") for name in ("old", "first", "second")})
    assert (list(tmp_path.iterdir()), old.read_bytes()) == ([old], b"note 1")
