"""Event files, each read whole by the fastest other Python reader of its format."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import aedat
import evt3
import expelliarmus
import numpy as np
from peers.answering import answer
from timing import least_seconds

# Only its file readers, without the audio and video libraries that the whole package loads.
tonic = runpy.run_path(str(Path(find_spec("tonic").origin).with_name("io.py")))


def aedat_of(path, x, y, p):
    words = tonic["get_aer_events_from_file"](path, *tonic["read_aedat_header_from_file"](path)[:2])
    address = words["address"]
    return tonic["make_structured_array"](address >> x & 127, address >> y & 127, words["timeStamp"], address >> p & 1)


READERS = {
    "dat": ("expelliarmus", lambda path: expelliarmus.Wizard(encoding="dat").read(path)),
    "evt2": ("expelliarmus", lambda path: expelliarmus.Wizard(encoding="evt2").read(path)),
    "evt3": ("evt3", lambda path: evt3.decode_file(str(path))),
    "atis": ("tonic", lambda path: tonic["read_mnist_file"](str(path), tonic["events_struct"])),
    "aedat2": ("tonic", lambda path: aedat_of(path, 1, 8, 0)),
    "aedat3": ("tonic", lambda path: aedat_of(path, 17, 2, 1)),
    "aedat4": ("aedat", lambda path: np.concatenate([packet["events"] for packet in aedat.Decoder(path)])),
    "text": ("numpy.loadtxt", lambda path: np.loadtxt(path)),
}


def measure(path):
    name, read = READERS[path.stem]
    return {"name": name, "seconds": least_seconds([lambda: read(path)], 0.2)[0]}


answer(measure)
