"""Builds and runs an export's folder: natively, and on a Cortex-M4 under QEMU. The benchmarks share this."""

import re
import shutil
import struct
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"]
SANITISED = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
CORTEX_M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
# With shift=6 an instruction takes 64 ns of the board's time, and its timer ticks every 40 ns.
_QEMU = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-nic", "none", "-icount", "shift=6"]
INSTRUCTIONS_A_TICK = 40 / 64
COUNTING_INSTRUCTIONS = 4  # that board.c adds between its two readings of the timer
_LIBRARY_STACK = 128  # allowed for a function of the C library or libgcc, whose frame the compiler does not report


def run(*command, cwd, stdin=""):
    """Its output, once it has succeeded."""
    if shutil.which(str(command[0])) is None and "/" not in str(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def _library_sources(folder, program):
    return sorted(path.name for path in folder.glob("*.c") if path.name not in ("main.c", program))


def build_natively(folder, flags=SANITISED, program="main.c"):
    """Returns a function that runs the program in the folder, with arguments and `stdin`, and gives its output."""
    sources = [program, *_library_sources(folder, program)]
    run("cc", "-std=c99", *WARNINGS, *flags, "-I.", *sources, "-lm", "-o", "example", cwd=folder)
    return lambda *arguments, stdin="": run("./example", *arguments, cwd=folder, stdin=stdin)


@dataclass(frozen=True)
class Tally:
    """The calls of one function, and their instructions."""

    calls: int
    instructions: int
    most: int  # in one call

    @property
    def mean(self):
        return self.instructions / self.calls


class Board:
    """The folder built for a Cortex-M4 with its FPU. The library is every C file but `main.c` and `program`.

    Args:
        counted: The library's functions whose instructions `run` counts, where the program calls them.
        variables: The program's static variables that a user would need too, such as the state and the buffers.

    Attributes:
        flash: Bytes of the library, with what it takes from the C library and libgcc.
        undefined: The names that it takes from those, or from the program.
        stack: Bytes of its deepest chain of calls, by the compiler's call graph.
        static_ram: Bytes of its own variables and of `variables`.
        ram: The last two together.
    """

    def __init__(self, folder, counted=(), variables=(), flags=("-O2",), program="main.c", warnings=WARNINGS):
        self._folder, self._counted = folder, counted
        sources, compiler = _library_sources(folder, program), [*CORTEX_M4, "-std=c99", *flags, "-I."]
        objects = [f"{Path(each).stem}.o" for each in sources]
        run(*compiler, *warnings, "-fcallgraph-info=su", "-c", *sources, cwd=folder)
        run(*compiler, *warnings, "-c", program, "-o", "program.o", cwd=folder)
        alone = ["-nostartfiles", "-Wl,-e,0,--unresolved-symbols=ignore-all"]
        run(*compiler, *alone, *objects, "-lm", "-o", "library.elf", cwd=folder)
        self.flash = sum(self._sizes("library.elf")[:2])
        run("arm-none-eabi-ld", "-r", *objects, "-o", "library.o", cwd=folder)
        self.undefined = run("arm-none-eabi-nm", "-uj", "library.o", cwd=folder).split()
        graph = "".join((folder / each).with_suffix(".ci").read_text() for each in objects)
        self.stack = _deepest_stack(graph, run("arm-none-eabi-objdump", "-d", "library.o", cwd=folder))
        symbols = re.findall(r"(\w+) [bBdD] (\w+)", run("arm-none-eabi-nm", "-S", "program.o", cwd=folder))
        sizes = {name: int(size, 16) for size, name in symbols}
        self.static_ram = sum(self._sizes("library.o")[1:]) + sum(sizes[name] for name in variables)
        self.ram = self.static_ram + self.stack
        board = [Path(__file__).with_name("board.c"), "-DCOUNTED(each)=" + " ".join(f"each({it})" for it in counted)]
        linking = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0"]
        linking += [f"-Wl,--wrap={name}" for name in ("main", *counted)]
        run(*compiler, *board, *linking, "program.o", *objects, "-lm", "-o", "board.elf", cwd=folder)

    def _sizes(self, file):
        """Of code and constants, of variables with a starting value, and of those without."""
        return [int(each) for each in run("arm-none-eabi-size", file, cwd=self._folder).splitlines()[1].split()[:3]]

    def run(self, *arguments, stdin=""):
        """The program's output, and a `Tally` for each counted function. It can open the folder's files."""
        (self._folder / "board.in").write_text(stdin)
        semihosting = ",".join(["enable=on", *(f"arg={each}" for each in ("example", *arguments))])
        printed = run(*_QEMU, "-semihosting-config", semihosting, "-kernel", "board.elf", cwd=self._folder)
        records, tallies = struct.iter_unpack("<8xIIQ", (self._folder / "board.out").read_bytes()), {}
        for name, (calls, most, ticks) in zip(self._counted, records, strict=True):
            total, longest = (round(each * INSTRUCTIONS_A_TICK) for each in (ticks, most))
            tallies[name] = Tally(calls, total - calls * COUNTING_INSTRUCTIONS, longest - COUNTING_INSTRUCTIONS)
        return printed, tallies


def _deepest_stack(graph, listing):
    frames = {name: int(size) for name, size in re.findall(r'title: "([^"]+)" label: "[^"]*\\n(\d+) bytes', graph)}
    # The compiler reports no frame for a function that is all assembly.
    for function, registers in re.findall(r"<(\w+)>:\n(?:.*\n)?.*stmdb\tsp!, \{(.*)\}", listing):
        for name in (each for each in frames if each.split(":")[-1] == function):
            frames[name] = max(frames[name], 4 * len(registers.split(",")))
    calls = re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', graph)

    @cache
    def depth(name):
        deeper = (depth(callee) for caller, callee in calls if caller == name)
        return frames.get(name, _LIBRARY_STACK) + max(deeper, default=0)

    return max(map(depth, frames), default=0)
