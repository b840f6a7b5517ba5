"""The folder that any C export becomes: its sources, an example, and files for make, CMake, Arduino and Zephyr."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from spikewright.errors import SpikewrightError
from spikewright.exporters.c.render import render
from spikewright.files.atomic import write_all_or_none
from spikewright.files.kinds import C_EXPORT
from spikewright.files.outputs import check_outputs

EXAMPLE = "main.c"
_BUILD_FILES = ("Makefile", "CMakeLists.txt", "library.properties", "zephyr/module.yml", "zephyr/CMakeLists.txt")
# Build files put the folder on the include path, where NAME.h would hide a header of that name: one of C's own, or one
# that the usual C libraries and boards' kits include by its bare name. Some file systems ignore case.
_SYSTEM_HEADERS = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar
wctype alloca arduino autoconf availability corecrt endian fcntl features getopt malloc memory newlib picolibc pthread
reent sal sched sdkconfig strings unistd vcruntime"""
_SEAL = "Exporting again replaces this file unless it was edited. Checksum: {:08x}"


@dataclass(frozen=True)
class Export:
    name: str  # of the library, whose header is NAME.h
    sources: dict[str, str]  # by file name; each opens with "/* Exported by Spikewright. "
    example: str  # a program with a `main`
    flash_bytes: int  # a bound for the sources
    ram_bytes: int  # all but the stack
    stack_bytes: int  # a bound
    needs_libm: bool = False

    @property
    def sizes(self) -> dict[str, int]:
        return {"flash_bytes": self.flash_bytes, "ram_bytes": self.ram_bytes, "stack_bytes": self.stack_bytes}


@dataclass(frozen=True)
class Written:
    files: list[str]
    kept: list[str]  # the user's own, or edited, example and build files

    def describe(self, folder: Path) -> str:
        kept = f" Kept what was there: {', '.join(self.kept)}." if self.kept else ""
        return f"Wrote {', '.join(self.files)} to {folder}.{kept}"


def file_names(name: str, stem: str = "network") -> dict[str, str]:
    """The source that each of the templates STEM.h, STEM.c and vectors.h becomes, in an export of this name."""
    if not re.fullmatch(r"[A-Za-z]\w{0,23}", name, re.ASCII) or name.lower() == "main":
        raise SpikewrightError(f"the name must be a C identifier of up to 24 characters other than main, not {name!r}")
    if name.lower() in _SYSTEM_HEADERS.split():
        raise SpikewrightError(
            f"{name}.h would hide the system's header of that name: choose another, such as {name}_snn"
        )
    return {f"{stem}.h": f"{name}.h", f"{stem}.c": f"{name}.c", "vectors.h": f"{name}_vectors.h"}


def check_folder(folder: Path, sources: Iterable[str], reads: Iterable[str | Path | None] = ()) -> None:
    """Raise unless sources of these names may be written. Call it before the long work, which `reads` files."""
    if folder.exists() and not folder.is_dir():
        raise SpikewrightError(f"C is several files, so -o must be a folder, and {folder} is a file")
    check_outputs({folder / name: C_EXPORT for name in sources}, reads, make_folders=True)


def write_folder(folder: Path, export: Export) -> Written:
    """Write all of it or nothing. The example and the build files are there to be edited, so edited ones stay."""
    check_folder(folder, export.sources)
    editable = {name: _sealed(name, text) for name, text in _editable_files(export).items()}
    kept = [name for name in editable if _is_users(folder, name)]
    files = export.sources | {name: text for name, text in editable.items() if name not in kept}
    write_all_or_none({folder / name: text.encode() for name, text in files.items()}, make_folders=True)
    return Written(list(files), kept)


def _editable_files(export: Export) -> dict[str, str]:
    values = {
        "name": export.name,
        "sources": [name for name in export.sources if name.endswith(".c")],
        "headers": [name for name in export.sources if name.endswith(".h")],
        "needs_libm": export.needs_libm,
    }
    example = f"#ifndef ARDUINO /* Arduino compiles every file here, and has its own main. */\n{export.example}#endif\n"
    return {EXAMPLE: example} | {name: render(f"project/{name}", values) for name in _BUILD_FILES}


def _sealed(name: str, text: str) -> str:
    seal = _SEAL.format(zlib.crc32(text.encode()))
    return f"{text}/* {seal} */\n" if name == EXAMPLE else f"{text}# {seal}\n"


def _is_users(folder: Path, name: str) -> bool:
    path = folder / name
    if path.parent != folder and path.parent.exists() and not path.parent.is_dir():
        return True
    if not path.is_file():
        return path.exists() or path.is_symlink()
    text = path.read_text("utf-8", errors="replace")
    return text != _sealed(name, text[: text.rfind("\n", 0, -1) + 1])
