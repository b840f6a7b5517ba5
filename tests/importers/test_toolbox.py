import numpy as np
import pytest

from spikewright import SpikewrightError
from spikewright.importers.toolbox import is_config, read_job

CONFIG = """\ufeff# mine
[Paths]
dataset_path = %(path_wd)s/data
filename_ann = net

[simulation]
duration = 8   ; milliseconds
dt = 0.5
num_to_test = 3
simulator = INI
[normalization]
percentile = 99
[cell]
reset = Reset to zero
[output]
plot_vars = {__import__('os').remove('net.h5')}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "net.h5").touch()
    for name, count in (("x_test", 5), ("y_test", 5), ("x_norm", 7)):
        np.savez_compressed(tmp_path / "data" / name, np.zeros((count, 2)))
    return tmp_path


def test_settings_are_honoured_or_named(folder):
    (folder / "config").write_bytes(CONFIG.replace("\n", "\r\n").encode())
    job = read_job(folder / "config")
    assert is_config(folder / "config")
    assert not is_config(folder / "data/x_test.npz")
    assert job.options == {"timesteps": 16, "percentile": 99, "normalise": "layer", "reset": "hard"}
    assert job.ignored == ["output.plot_vars", "simulation.simulator"]
    assert (len(job.calibration), len(job.test[0]), job.model, job.notes) == (7, 3, folder / "net.h5", [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= net", "= other", "no .*other.h5"),
        ("= 8", "= eight", "simulation.duration must be a number"),
        ("to zero", "by modulo", "cell.reset"),
        ("[cell]", "[input]\nmodel_lib = pytorch\n[cell]", "model_lib is pytorch"),
        ("[cell]", "[conversion]\nspike_code = morse\n[cell]", "spike_code is 'morse'"),
        ("/data", "/none", "neither x_norm.npz"),
        ("[cell]", "cell", "no valid INI"),
    ],
)
def test_bad_settings_are_named(folder, old, new, message):
    (folder / "config").write_text(CONFIG.replace(old, new))
    with pytest.raises(SpikewrightError, match=message):
        read_job(folder / "config")


@pytest.mark.parametrize(
    ("setting", "code"), [("ttfs", "first-spike"), ("TTFS_dyn_thresh", "first-spike"), ("temporal_pattern", "radix")]
)
def test_a_temporal_spike_code_is_selected_and_the_rate_settings_are_named_as_ignored(folder, setting, code):
    (folder / "config").write_text(f"{CONFIG}[conversion]\nspike_code = {setting}\n")
    job = read_job(folder / "config")
    assert job.options == {"code": code}
    assert {"simulation.duration", "cell.reset"} <= set(job.ignored)
    assert read_job(folder / "config", "rate").options["timesteps"] == 16
