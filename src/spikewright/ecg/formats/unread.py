"""Formats that ECGs come in and that are not read, each with the way forward."""

import re
from pathlib import Path

from spikewright.files.formats import CONTAINER_ADVICE, Format, format_of

_EXPORT = "export the recording as EDF or CSV"
_BIOSIG = "convert it to EDF, as BioSig's save2gdf can"
_NO_SAMPLES = "it has a picture of the trace, not its samples; export those as CSV or EDF"
_SAVE_SAMPLES = "save the ECG's samples as CSV or .npy"
# What a file starts with, what it is, and what to do.
_BY_CONTENT = (
    (rb".{128}DICM", "a DICOM file", "save its waveform as .npy or CSV, as pydicom's waveform_array gives it"),
    (rb"%PDF", "a PDF", _NO_SAMPLES),
    (rb".{16}SCPECG", "an SCP-ECG file", _BIOSIG),
    (rb"ISHNE1", "an ISHNE Holter file", _BIOSIG),
    (rb"@ MFR ", "an MFER file", _BIOSIG),
    (rb"GDF \d", "a GDF file", _BIOSIG),
    (rb"XDF:", "an XDF file", _SAVE_SAMPLES),
    (rb".{8}\.FIT", "a FIT activity file", _EXPORT),
    (rb"SQLite format", "an SQLite database", _SAVE_SAMPLES),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|\w+ xmlns)", "XML (as HL7 aECG, GE MUSE and Philips write)", _EXPORT),
)
_BY_SUFFIX = {
    ".acq": ("a BIOPAC AcqKnowledge file", "export the recording as MATLAB, EDF or text"),
    ".adicht": ("a LabChart file", "export the recording as EDF or text"),
    ".vhdr": ("a BrainVision header", _EXPORT),
    ".fif": ("an MNE file", _EXPORT),
}
_ADVICE = CONTAINER_ADVICE | {Format.IMAGE: _NO_SAMPLES, Format.SPREADSHEET: "save the sheet as CSV"}


def unread_format(path: Path, start: bytes) -> str | None:
    """What to tell of a file that starts with these bytes, if its format is known and not read."""
    known = ((name, advice) for pattern, name, advice in _BY_CONTENT if re.match(pattern, start, re.DOTALL))
    if found := next(known, _BY_SUFFIX.get(path.suffix.lower())):
        return f"it is {found[0]}, which is not read: {found[1]}"
    if path.suffix.lower() in (".dat", ".bin", ".raw") and re.search(rb"[\0-\x08]", start):
        return f"it holds binary samples, which need a WFDB header, {path.stem}.hea, to say their form and rate"
    kind = format_of(path)
    if kind is None or (kind == Format.JSON and re.fullmatch(rb"\[[-+.,\deE ]+\]?\s*", start)):  # one row of samples
        return None
    return f"it is {kind}: {_ADVICE.get(kind, _SAVE_SAMPLES)}"
