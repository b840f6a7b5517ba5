"""Coverage-guided fuzzing of the project's own parsers with Atheris (pip install atheris).

    python benchmarks/fuzz.py aedat CORPUS -max_total_time=60     with compilation off
    python benchmarks/fuzz.py aedat CORPUS --replay               compiled, with bounds checks

Anything but a result or a SpikewrightError is a finding. The targets are listed in TARGETS.
"""

import io
import os
import sys
import tempfile
import warnings
from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path

target, corpus, is_replay = sys.argv[1], Path(sys.argv[2]), "--replay" in sys.argv
scratch = Path(tempfile.mkdtemp())
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(scratch)} if is_replay else {"NUMBA_DISABLE_JIT": "1"}
sys.path.append(str(Path(__file__).parent.parent / "tests"))
import atheris  # noqa: E402

with nullcontext() if is_replay else atheris.instrument_imports(include=["spikewright"]):
    import event_files
    import numpy as np

    import spikewright as sw
    from spikewright.ecg.formats import recordings, stream
    from spikewright.events.arrays import make_events
    from spikewright.events.formats import ecf, open_events
    from spikewright.files.samples import read_samples
    from spikewright.hardware.power import read_log
    from spikewright.importers.toolbox import read_job

EVENTS = make_events(4000 + 700 * np.arange(7), np.arange(7) * 5, np.arange(7), np.arange(7) % 2)


def saved(save, *arrays, **named):
    save(content := io.BytesIO(), *arrays, **named)
    return content.getvalue()


def events(path):
    return list(open_events(path).blocks(5))


ROWS = b"".join(b"0.%03d,%d,%d,1\n" % (4 * n, n % 7, n % 5) for n in range(12))
TARGETS = {
    "prophesee": (
        events,
        [write(EVENTS) for write in (event_files.dat, event_files.evt2, event_files.evt21, event_files.evt3)],
    ),
    "ecf": (
        lambda path: ecf.decompress(path.read_bytes()),
        [event_files.ecf_chunk(EVENTS, flags) for flags in range(3)],
    ),
    "atis": (events, [event_files.atis(EVENTS)]),
    "aedat": (
        events,
        [
            event_files.aedat2(EVENTS),
            event_files.aedat3(EVENTS),
            *(event_files.aedat4(EVENTS, code) for code in (0, 1)),
        ],
    ),
    "event-columns": (
        events,
        [
            ROWS,
            b"t (s);x;y;p\n" + ROWS.replace(b",", b";"),
            saved(np.save, EVENTS),
            saved(np.savez, t=[1], x=[1], y=[1], p=[1]),
        ],
    ),
    "ecg-text": (
        lambda path: list(islice(recordings.open_recording(path, 250, None).chunks, 20)),
        [
            b"time,II,V5,x\n" + ROWS,
            b"Sample Rate,512 hertz\nUnit,uV\n\n1,5\n2,5\n",
            b"t;ecg\n2027-01-01T00:00:00.004;1\n0:00.008;2\n",
        ],
    ),
    "standard-input": (
        lambda path: list(stream.stream_samples(io.BytesIO(path.read_bytes()))),
        [b"ecg\n1.5\n\n2\n"],
    ),
    "samples": (
        lambda path: read_samples(path, lambda: (3,)),
        [b"a,b,c,label\n" + ROWS, saved(np.savez, x=np.eye(3), y=np.eye(3))],
    ),
    "meter": (read_log, [b"time,Power (mW)\n1800000000,5\n", b"time,V,A\n2027-01-01 10:00:00,5,1\n"]),
    "chip": (sw.hardware.load_chip, [(Path(sw.hardware.__file__).parent / "chips/loihi.toml").read_bytes()]),
    "toolbox": (read_job, [b"[paths]\nfilename_ann = a\n[simulation]\nduration = 30\ndt = 1\n[cell]\nreset = x\n"]),
}


def run(content):
    (path := scratch / "input.bin").write_bytes(content)
    with suppress(sw.SpikewrightError, OSError):
        TARGETS[target][0](path)


warnings.simplefilter("ignore")
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(TARGETS[target][1]):
    (corpus / f"seed{number}").write_bytes(seed)
if is_replay:
    print(f"{target}: {len([run(path.read_bytes()) for path in corpus.iterdir()])} inputs replayed")
else:
    atheris.Setup([sys.argv[0], *sys.argv[2:], "-timeout=10", "-max_len=3000"], run)
    atheris.Fuzz()
