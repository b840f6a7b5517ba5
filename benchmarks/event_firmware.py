"""An event model as C on N-Cars' test recordings: its logits against the stream's, its memory and its instructions."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import HERE

import spikewright as sw
from spikewright.events.dataset import find_dataset
from spikewright.events.firmware import export_stream
from spikewright.exporters.c.folder import write_folder
from spikewright.network.batches import evenly

sys.path.insert(0, str(HERE.parent / "tests"))
from event_helpers import as_text
from firmware import SANITISED, Board, build_natively

NAMES_A_RUN = 40  # which fit on the board's command line


def exact_count(printed, expected):
    found = np.float32([line.split("\t")[1:] for line in printed.splitlines()])
    return f"{(found == expected).all(axis=1).sum():,} of {len(expected):,} recordings have the stream's logits exactly"


def run_on_board(board, names):
    runs = [board.run(*names[start : start + NAMES_A_RUN]) for start in range(0, len(names), NAMES_A_RUN)]
    return "".join(printed for printed, _ in runs), [tallies for _, tallies in runs]


def instructions(runs, function):
    tallies = [each[function] for each in runs]
    mean = sum(each.instructions for each in tallies) / sum(each.calls for each in tallies)
    return f"{mean:,.0f} (at most {max(each.most for each in tallies):,})"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("ncars", type=Path)
parser.add_argument("--model", default="ncars")
parser.add_argument("--ram", type=int, help="in bytes")
parser.add_argument("--native", type=int, default=360, help="the most recordings to run natively")
parser.add_argument("--board", type=int, default=40, help="the most of those to run under QEMU")
parser.add_argument("--optimise", default="2", help="2 or s")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as place:
    folder, stream, expected = Path(place), sw.events.Stream(arguments.model), {}
    firmware = export_stream(stream, arguments.ram)
    made = firmware.export
    write_folder(folder, made)
    recordings = evenly(find_dataset(arguments.ncars).test, arguments.native)
    for number, recording in enumerate(recordings):
        (folder / str(number)).write_text(as_text(events := recording.events()))
        stream.reset()
        stream.push(events)
        expected[str(number)] = stream.predict().logits
    printed = build_natively(folder, [*SANITISED, "-O2"])(*expected)
    print(f"Natively, under the sanitisers: {exact_count(printed, list(expected.values()))}")

    board = Board(folder, ["snn_push", "snn_predict"], ["state", "logits"], [f"-O{arguments.optimise}"])
    names = evenly(list(expected), arguments.board)
    printed, runs = run_on_board(board, names)
    print(f"On a Cortex-M4 under QEMU: {exact_count(printed, [expected[name] for name in names])}")
    print(f"Flash {board.flash:,} B (bound {made.flash_bytes:,}); {firmware.most_nodes:,} nodes")
    print(f"RAM {board.static_ram:,} B and {board.stack} of stack (bounds {made.ram_bytes:,} and {made.stack_bytes})")
    print(f"Instructions an event: {instructions(runs, 'snn_push')}")
    print(f"Instructions a prediction, of a whole recording: {instructions(runs, 'snn_predict')}")

    clips = [each.events() for each in evenly(recordings, 10)]
    for number, clip in enumerate(clips):
        clip["t"] += number * stream.window - clip["t"][0]
    stream.reset()
    stream.push(joined := np.concatenate(clips))
    printed, tallies = board.run("--every", "10", "-", stdin=as_text(joined))
    last = printed.splitlines()[-1].partition("\t")[2]
    print(f"Ten recordings end to end, at the last event: {exact_count(last, [stream.predict().logits])}")
    print(f"    Instructions an event: {instructions([tallies], 'snn_push')}, for {len(joined):,} events")
    print(f"    Instructions a prediction, every 10 ms: {instructions([tallies], 'snn_predict')}")
