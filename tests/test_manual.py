"""The code blocks of the README and the tutorial run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import spikewright as sw

ROOT = Path(__file__).parent.parent


def code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)


def shell(script):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stderr
    return done.stdout


def without_figures(output):
    """Training differs a little between processors, and so do the numbers that follow from it."""
    return re.sub(r"\d[\d,.]*", "#", output)


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Does what a page says, in an empty folder. Returns the page's Python variables and what each block printed."""
    monkeypatch.chdir(tmp_path)

    def follow(page):
        variables, printed = {}, []
        for language, block in code_blocks(page):
            if language == "python":
                exec(block, variables)
                printed.append(capsys.readouterr().out)
            elif language == "sh":
                printed.append(shell(block))
            elif language == "c":  # Its first line names its file.
                Path(re.match(r"/\* (\S+) \*/", block)[1]).write_text(block)
            else:
                assert language == "text"
                assert without_figures(printed[-1]) == without_figures(block)
        return variables, printed

    return follow


def test_the_readme(follow):
    # We are inside the environment that `dev` sets up, and inside the tests.
    Path("dev").write_text('#!/bin/sh\n[ "$1" = pytest ] || exec "$@"\n')
    Path("dev").chmod(0o755)
    variables, (demo, _) = follow("README.md")
    assert "Agreement with the float network" in demo
    assert sw.evaluate("model.safetensors", variables["beats"]).agreement > 0.98


def test_the_readme_links_to_files_that_exist():
    for target in re.findall(r"\]\((?!http)([^)#]+)", (ROOT / "README.md").read_text("utf-8")):
        assert (ROOT / target).exists()


def test_the_tutorial(follow):
    variables, (*_, exported, watched) = follow("docs/tutorial.md")
    result = variables["result"]
    assert result.ann_confusion.accuracy > 0.9
    assert result.confusion.accuracy == pytest.approx(result.ann_confusion.accuracy, abs=0.005)
    integer, memory = (result.costs.energies[prices] for prices in ("integer", "memory"))
    assert integer.energy_nj < integer.int8_sparse_energy_nj
    assert memory.energy_nj > memory.int8_sparse_energy_nj
    assert exported.endswith(" 0 wrong outputs\n")
    assert watched.split() == [("healthy", "loose", "worn")[label] for label in result.labels[:5]]
