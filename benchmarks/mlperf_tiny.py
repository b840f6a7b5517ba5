"""MLPerf Tiny's models, converted with default settings: the table of docs/tflite.md."""

import argparse
import sys
from pathlib import Path

from harness import HERE

sys.path.insert(0, str(HERE.parent / "tests"))
from tiny import MODELS, PERSON_DETECTOR, measure, photographs, samples

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with tiny/ and models/")
parser.add_argument("photographs", type=Path, help="for the person detector: an .npz file with 8-bit RGB images as x")
arguments = parser.parse_args()
for name in MODELS:
    calibration, x = photographs(arguments.photographs) if name == PERSON_DETECTOR else samples(arguments.data, name)
    figures = measure(arguments.data / "tiny" / name, calibration, x)
    shown = (f"{key} {value if isinstance(value, str | int) else f'{value:.2%}'}" for key, value in figures.items())
    print(f"{name}, {len(calibration)} + {len(x)} samples:", ", ".join(shown), flush=True)
