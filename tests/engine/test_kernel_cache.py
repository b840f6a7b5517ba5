"""A kernel is compiled again after an edit that can affect it, and after no other."""

import importlib
import json
import sys

import pytest
from helpers import python

SOURCES = {
    "__init__": "",
    "limits": "import numpy as np\nSTEP = 1\nOFFSET = 20\nTABLE = np.array([300, 0])\nUNUSED = 0\n",
    "parts": '''
from spikewright.engine.jit import called, inlined
from toy import limits
from toy.limits import STEP, TABLE
from toy.native import constant

@called
def deep(x, factor=1):
    """Scales."""
    return x * factor + 4000

@inlined
def part(x):
    return deep(x) + STEP + limits.OFFSET + TABLE[0] + constant()
''',
    "native": """
from numba import types
from numba.extending import intrinsic

def _value():
    return 50000

@intrinsic
def constant(_typing):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, _value())
""",
    "kernels": """
from spikewright.engine.jit import entry
from toy.parts import part

@entry
def whole(x):
    return part(x) + LATER

@entry
def apart(x):
    return x

def adding(amount):
    return entry(lambda x: x + amount)

LATER = 600000
""",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / f"toy/{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python's own cache goes by the second and the size.
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    return tmp_path / "toy"


def imported_afresh():
    for name in [each for each in sys.modules if each.partition(".")[0] == "toy"]:
        del sys.modules[name]
    return importlib.import_module("toy.kernels")


def result_and_compiled():
    kernels = imported_afresh()
    result = kernels.whole(0) + kernels.apart(0)
    return result, [name for name in ("whole", "apart") if getattr(kernels, name).stats.cache_misses]


@pytest.mark.parametrize(
    ("file", "old", "new", "result", "compiled"),
    [
        ("limits", "STEP = 1", "STEP = 2", 654322, ["whole"]),
        ("limits", "20", "30", 654331, ["whole"]),
        ("limits", "300", "400", 654421, ["whole"]),
        ("parts", "+ 4000", "- 4000", 646321, ["whole"]),
        ("parts", "factor=1", "factor=2", 654321, ["whole"]),
        ("parts", "@called", "@inlined", 654321, ["whole"]),
        ("native", "50000", "60000", 664321, ["whole"]),
        ("kernels", "600000", "700000", 754321, ["whole"]),
        ("limits", "UNUSED = 0", "UNUSED = 1", 654321, []),
        ("parts", "Scales.", "Multiplies,\n    then adds.", 654321, []),
        ("kernels", "@entry", "# A comment.\n@entry", 654321, []),
    ],
)
def test_an_edit_recompiles_just_what_it_can_affect(toy, file, old, new, result, compiled):
    assert result_and_compiled() == (654321, ["whole", "apart"])
    (toy / f"{file}.py").write_text(SOURCES[file].replace(old, new))
    assert result_and_compiled() == (result, compiled)
    assert len(list(toy.rglob("*.nb[ic]"))) == 4  # What is outdated does not pile up.


def test_a_process_that_missed_an_edit_leaves_nothing_stale(toy):
    operator = "\nimport operator\nfrom numba.extending import overload\n@overload(operator.matmul)\n"
    operator += "def _times(a, b):\n    return (lambda a, b: 1) if a == types.int64 else None\n"
    (toy / "native.py").write_text(SOURCES["native"] + operator)
    (toy / "kernels.py").write_text(SOURCES["kernels"].replace("LATER\n", "LATER + x @ x\n"))
    edit = "f = Path('toy/native.py'); f.write_text(f.read_text().replace('b: 1', 'b: 2'))"
    for step, expected in ((edit, "654322"), ("pass", "654323")):
        script = f"from pathlib import Path; from toy.kernels import whole; {step}; print(whole(0))"
        assert python("-B", "-c", script, cwd=toy.parent).stdout.strip() == expected


def test_the_kernels_of_one_factory_are_all_kept(toy):
    for is_cached in (False, True):
        kernels = [imported_afresh().adding(amount) for amount in (1, 2)]
        assert [(each(0), bool(each.stats.cache_hits)) for each in kernels] == [(1, is_cached), (2, is_cached)]


def test_every_process_finds_the_same_digest_for_each_real_kernel():
    script = """
import importlib, json, pathlib, spikewright
from spikewright.engine.kernel_cache import KernelCache, kernel_digest
root, digests = pathlib.Path(spikewright.__file__).parent, {}
for path in sorted(root.rglob("*.py"), reverse=REVERSED):
    if "\\n@entry" in path.read_text("utf-8"):
        module = importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
        kernels = [each for each in vars(module).values() if isinstance(getattr(each, "_cache", None), KernelCache)]
        digests |= {f"{each.__module__}.{each.__name__}": kernel_digest(each) for each in kernels}
print(json.dumps(digests))
"""
    first, second = (
        json.loads(python("-c", script.replace("REVERSED", seed), PYTHONHASHSEED=seed).stdout) for seed in "01"
    )
    assert first == second
    assert len(set(first.values())) == len(first) > 10
