"""MLPerf Tiny's models as C, converted and exported with default settings, beside CMSIS-NN on a Cortex-M4."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import HERE

import spikewright as sw
from spikewright.exporters.c.folder import write_folder
from spikewright.exporters.to_c import to_c

sys.path.insert(0, str(HERE.parent / "tests"))
from firmware import SANITISED, Board, build_natively
from peers import cmsis_nn
from tiny import FOR_FIRMWARE, PERSON_DETECTOR, photographs, samples


def ours(snn, x, folder):
    def exact(program, x):
        x.tofile(folder / "x")
        result, logits = program("x", "logits"), np.fromfile(folder / "logits", np.float32).reshape(len(x), -1)
        return f"{(logits == snn.run(x).logits).all(axis=1).sum()} of {len(x)} exact", result

    write_folder(folder, export := to_c(snn, x[:1]))
    print(f"  stated: flash {export.flash_bytes:,}, RAM {export.ram_bytes + export.stack_bytes:,}")
    print("  natively, under the sanitisers:", exact(build_natively(folder, [*SANITISED, "-O1"]), x)[0])
    for flags in (["-O2"], ["-Os"], ["-O2", "-DSNN_PORTABLE"]):
        board = Board(folder, ["snn_run"], ["state", "input", "output"], flags)
        verdict, (_, tallies) = exact(board.run, x)
        counts = f"{tallies['snn_run'].mean:,.0f} instructions, at most {tallies['snn_run'].most:,}"
        print(f"  {' '.join(flags)}: flash {board.flash:,}, RAM {board.ram:,}, {counts}, {verdict}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with tiny/ and models/")
parser.add_argument("photographs", type=Path, help="for the person detector: an .npz file with 8-bit RGB images as x")
parser.add_argument("--cmsis-nn", type=Path, help="a checkout of github.com/ARM-software/CMSIS-NN")
parser.add_argument("--samples", type=int, default=20, help="how many to run of those not calibrated on")
arguments = parser.parse_args()
for name in FOR_FIRMWARE:
    calibration, x = photographs(arguments.photographs) if name == PERSON_DETECTOR else samples(arguments.data, name)
    path, x = arguments.data / "tiny" / name, x[: arguments.samples].astype(np.float32)
    print(f"{name}, {path.stat().st_size:,} bytes")
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as peer:
        ours(sw.convert(path, calibration), x, Path(own))
        if arguments.cmsis_nn:
            count, gap = cmsis_nn.instructions(arguments.cmsis_nn, path, x[:4], Path(peer))
            print(f"  CMSIS-NN: {count:,.0f} instructions, logits within {gap:.0f} steps of LiteRT's")
