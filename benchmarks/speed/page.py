"""Markdown tables, and their places in the page: from a line `<!-- section/table -->` to the next `<!-- end -->`."""

import os
import platform
import re
import subprocess
from importlib.metadata import distributions
from math import floor, log10
from pathlib import Path

BLOCK = re.compile(r"^<!-- (?P<name>[\w/-]+) -->\n(?P<body>.*?)^<!-- end -->$", re.MULTILINE | re.DOTALL)
LEAST_RATIO, MOST_GROWTH = 2, 11
OWN_PACKAGES = ("numba", "numpy", "torch", "onnxruntime", "ai-edge-litert", "openvino", "sleepecg")
PEER_PACKAGES = (
    "spikingjelly",
    "snntorch",
    "sinabs",
    "norse",
    "torch-geometric",
    "expelliarmus",
    "evt3",
    "tonic",
    "aedat",
)


def cell(value):
    """A measurement keeps three significant digits, and a count keeps all."""
    if isinstance(value, float) and value > 0:
        value = float(f"{value:.3g}")
        return f"{value:,.{max(2 - floor(log10(value)), 0)}f}"
    return "" if value is None else value if isinstance(value, str) else f"{value:,}"


def times(value):
    return f"{cell(value)}x"


def fastest(*theirs):
    """The least time. A peer that has none has a word of explanation instead."""
    return min((each for each in theirs if isinstance(each, float)), default=None)


def ratio(ours, *theirs):
    """How many times as long the fastest of the others takes. Under LEAST_RATIO, it is bold."""
    if (best := fastest(*theirs)) is None:
        return None
    value = best / ours
    return f"**{times(value)}**" if value < LEAST_RATIO else times(value)


def growth(small, large):
    return f"**{times(large / small)}**" if large > MOST_GROWTH * small else times(large / small)


def beside(ours, peers):
    """The cells for each peer's time, for Spikewright's, and for the ratio to the fastest."""
    return peers | {"Spikewright": ours, "Ratio": ratio(ours, *peers.values())}


def table(rows):
    titles = list(max(rows, key=len) | {title: None for row in rows for title in row})
    lines = [titles, ["---"] * len(titles), *([row.get(title, "") for title in titles] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def shortfalls(text):
    """Every bold ratio of the page's tables, so that the list is right whichever sections were measured last."""
    rows = []
    for block in BLOCK.finditer(text):
        lines = [line[2:-2].split(" | ") for line in block["body"].splitlines() if line.startswith("|")]
        heading = re.findall(r"^#+ (.*)", text[: block.start()], re.MULTILINE)[-1]
        for line in lines[2:]:
            case = ", ".join(each for each in line[:2] if not re.fullmatch(r"[\d,.]*", each))
            rows += [
                {"Table": heading, "Row": case, "Column": title, "Measured": value.strip("*")}
                for title, value in zip(lines[0], line, strict=True)
                if value.startswith("**")
            ]
    return rows


def fill(path, body_of):
    """`body_of(name)` gives a block's new text, or None to leave it."""

    def filled(block):
        body = body_of(block["name"])
        return block[0] if body is None else f"<!-- {block['name']} -->\n\n{body}\n\n<!-- end -->"

    path.write_text(BLOCK.sub(filled, path.read_text()))


def write_section(path, section, rows, own_occasion):
    """`own_occasion` dates a section that was measured apart from the others."""

    def body_of(name):
        if name.partition("/")[0] != section:
            return None
        if not (own := [cells for title, cells in rows if f"{section}/{title}" == name]):
            return "This table has not been measured."
        return table(own) + f"\n\nThis table comes from a separate run, {own_occasion}." * bool(own_occasion)

    fill(path, body_of)
    short = shortfalls(path.read_text())
    fill(path, {"shortfalls": table(short) if short else "No measured ratio misses its aim."}.get)


def occasion():
    def git(*arguments):
        return subprocess.run(
            ["git", *arguments], cwd=Path(__file__).parent, capture_output=True, text=True
        ).stdout.strip()

    if not (date := git("log", "-1", "--date=format-local:%Y-%m-%d %H:%M %Z", "--format=%cd")):
        return "on source that was not under Git"
    return f"on the commit of {date}" + ", with changes to its source" * bool(git("status", "--porcelain", ":/src"))


def versions(names, **where):
    found = {each.name.lower().replace("_", "-"): each.version for each in distributions(**where)}
    return ", ".join(f"{name} {found[name]}" for name in names if name in found)


def write_machine(path, when):
    from harness import PEER_PYTHON  # It loads NumPy, whose threads must be limited first.

    cpu = dict(re.findall(r"^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = cpu.get("flags", "").split()
    vectors = (
        "with AVX-512" if "avx512f" in flags else "with AVX2 but no AVX-512" if "avx2" in flags else "without AVX2"
    )
    processor = (
        f"{cpu.get('model name', platform.machine())} (family {cpu.get('cpu family')}, model {cpu.get('model')})"
    )
    peers = [str(each) for each in PEER_PYTHON.parents[1].glob("lib/*/site-packages")]
    facts = {
        "Measured": when[0].upper() + when[1:],
        "Processor": f"{processor}, {vectors}",
        "Cores": f"{len(os.sched_getaffinity(0))}" + ", virtual" * ("hypervisor" in flags),
        "Software": f"Python {platform.python_version()}, {versions(OWN_PACKAGES)}",
        "Peers": versions(("torch", *PEER_PACKAGES), path=peers),
    }
    fill(path, {"machine": table([{"This run": title, "Details": text} for title, text in facts.items()])}.get)
