"""One event file, read whole by the fastest other Python reader of its format."""

import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import aedat
import evt3
import expelliarmus
import numpy as np
from timing import microseconds_each

path = Path(sys.argv[2])
# Only its file readers, without the audio and video libraries that the whole package loads.
tonic = runpy.run_path(str(Path(find_spec("tonic").origin).with_name("io.py")))


def aedat_of(x, y, p):
    words = tonic["get_aer_events_from_file"](path, *tonic["read_aedat_header_from_file"](path)[:2])
    address = words["address"]
    return tonic["make_structured_array"](address >> x & 127, address >> y & 127, words["timeStamp"], address >> p & 1)


name, read = {
    "dat": ("expelliarmus", lambda: expelliarmus.Wizard(encoding="dat").read(path)),
    "evt2": ("expelliarmus", lambda: expelliarmus.Wizard(encoding="evt2").read(path)),
    "evt3": ("evt3", lambda: evt3.decode_file(str(path))),
    "atis": ("tonic", lambda: tonic["read_mnist_file"](str(path), tonic["events_struct"])),
    "aedat2": ("tonic", lambda: aedat_of(1, 8, 0)),
    "aedat3": ("tonic", lambda: aedat_of(17, 2, 1)),
    "aedat4": ("aedat", lambda: np.concatenate([packet["events"] for packet in aedat.Decoder(path)])),
    "text": ("numpy.loadtxt", lambda: np.loadtxt(path)),
}[path.stem]
print(json.dumps({"name": name, "microseconds": microseconds_each(lambda _: read(), [0], 1, 0.01, 3)}))
