import re
import shlex
from dataclasses import replace

import pytest
from firmware import CORTEX_M4, Board, run

from spikewright.errors import SpikewrightError
from spikewright.exporters.c.folder import Export, file_names, write_folder

OPENING = "/* Exported by Spikewright. */\n"
HEADER = OPENING + "int twice(int a, int b, int c, int d, int e);\n"
LIBRARY = OPENING + '#include "tiny.h"\nint twice(int a, int b, int c, int d, int e) { return a + b + c + d + 2*e; }\n'
EXAMPLE = """/* An example. */
#include <stdio.h>
#include "tiny.h"
int main(void) { int n; while (scanf("%d", &n) == 1) printf("%d\\n", twice(0, 0, 0, 0, n)); return 0; }
"""
TINY = Export("tiny", {"tiny.h": HEADER, "tiny.c": LIBRARY}, EXAMPLE, 0, 0, 0, needs_libm=True)


def test_it_builds_with_make_here_and_for_a_cortex_m4(tmp_path):
    write_folder(tmp_path, TINY)
    run("make", cwd=tmp_path)
    assert run("./example", cwd=tmp_path, stdin="21") == "42\n"
    run(CORTEX_M4[0], "--version", cwd=tmp_path)
    (advised,) = re.findall("make .*CC=.*", (tmp_path / "Makefile").read_text())
    run(*shlex.split(advised), cwd=tmp_path)
    assert "VFP registers" in run("arm-none-eabi-readelf", "-A", "libtiny.a", cwd=tmp_path)
    run("make", "clean", cwd=tmp_path)
    assert not list(tmp_path.glob("*.[ao]"))


@pytest.mark.parametrize("is_alone", [True, False])
def test_it_builds_with_cmake_alone_and_inside_a_project(is_alone, tmp_path):
    write_folder(tmp_path / "net", TINY)
    (tmp_path / "mine.c").write_text(EXAMPLE)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(mine C)\nadd_subdirectory(net)\n"
        "add_executable(example mine.c)\ntarget_link_libraries(example PRIVATE spikewright::tiny)\n"
    )
    run("cmake", "-S", "net" if is_alone else ".", "-B", "build", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run("build/example", cwd=tmp_path, stdin="21") == "42\n"


def test_arduino_may_compile_every_file_beside_its_own_main(tmp_path):
    write_folder(tmp_path, TINY)
    (tmp_path / "core.c").write_text('#include "tiny.h"\nint main(void) { return twice(-2, 0, 0, 0, 1); }\n')
    run("cc", "-DARDUINO=10819", *tmp_path.glob("*.c"), "-o", "sketch", cwd=tmp_path)
    assert run("./sketch", cwd=tmp_path, stdin="21") == ""


def test_only_edited_and_foreign_files_are_kept(tmp_path):
    write_folder(tmp_path, TINY)
    makefile = (tmp_path / "Makefile").read_text().replace("-O2", "-Os")
    (tmp_path / "Makefile").write_text(makefile)
    (tmp_path / "CMakeLists.txt").write_bytes(b"# caf\xe9\n")
    written = write_folder(tmp_path, replace(TINY, name="other", example=EXAMPLE.replace("An example", "Another")))
    assert written.kept == ["Makefile", "CMakeLists.txt"]
    assert (tmp_path / "Makefile").read_text() == makefile
    assert (tmp_path / "CMakeLists.txt").read_bytes() == b"# caf\xe9\n"
    assert "Another" in (tmp_path / "main.c").read_text()
    assert "name=other" in (tmp_path / "library.properties").read_text()


def test_a_foreign_source_stops_every_file(tmp_path):
    (tmp_path / "tiny.c").write_text("mine")
    with pytest.raises(SpikewrightError, match=r"tiny\.c exists"):
        write_folder(tmp_path, TINY)
    assert [path.name for path in tmp_path.iterdir()] == ["tiny.c"]


def test_the_board_counts_each_instruction(tmp_path):
    write_folder(tmp_path, TINY)
    board = Board(tmp_path, ["twice"])
    printed, tallies = board.run(stdin="1 2 3")
    listed = run("arm-none-eabi-objdump", "-d", "tiny.o", cwd=tmp_path).split("<twice>:")[1].split("bx\t")[0]
    assert printed == "2\n4\n6\n"
    assert tallies["twice"].calls == 3
    assert tallies["twice"].mean == pytest.approx(listed.count("\n"), abs=0.7)
    assert 0 < board.flash < 32


@pytest.mark.parametrize("name", ["string", "features", "Arduino"])
def test_a_name_must_not_hide_a_system_header(name):
    with pytest.raises(SpikewrightError, match=f"{name}.h would hide the system's header"):
        file_names(name)
    assert file_names(f"{name}_snn")["network.h"] == f"{name}_snn.h"
