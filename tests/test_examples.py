import re
from pathlib import Path

import pytest
from helpers import python


@pytest.mark.parametrize(
    ("name", "printed", "least"),
    [
        ("convert_your_model", r"spiking ([\d.]+)%", 96),
        ("monitor_an_ecg", r"'V': (\d+)", 60),
        ("train_on_events", r"(\d+) of 24", 21),
    ],
)
def test_the_examples(name, printed, least, tmp_path):
    done = python(Path(__file__).parent.parent / "examples" / f"{name}.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert float(re.search(printed, done.stdout)[1]) >= least


@pytest.mark.parametrize("name", ["segment_with_a_unet", "detect_with_two_heads"])
def test_the_examples_that_keep_their_score_within_a_point(name, tmp_path):
    done = python(Path(__file__).parent.parent / "examples" / f"{name}.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    spiking, original = map(float, re.search(r"spiking ([\d.]+)%, float ([\d.]+)%", done.stdout).groups())
    assert original > 80
    assert abs(spiking - original) <= 1
