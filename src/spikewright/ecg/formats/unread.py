"""Formats that ECGs come in and that are not read, each with the way forward."""

import re
from pathlib import Path

_EXPORT = "export the recording as EDF or CSV"
_BIOSIG = "convert it to EDF, as BioSig's save2gdf can"
_NO_SAMPLES = "it has a picture of the trace, not its samples; export those as CSV or EDF"
# What a file starts with, what it is, and what to do.
_BY_CONTENT = (
    (rb".{128}DICM", "a DICOM file", "save its waveform as .npy or CSV, as pydicom's waveform_array gives it"),
    (rb"%PDF", "a PDF", _NO_SAMPLES),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*", "an image", _NO_SAMPLES),
    (rb".{16}SCPECG", "an SCP-ECG file", _BIOSIG),
    (rb"ISHNE1", "an ISHNE Holter file", _BIOSIG),
    (rb"@ MFR ", "an MFER file", _BIOSIG),
    (rb"GDF \d", "a GDF file", _BIOSIG),
    (rb"XDF:", "an XDF file", "save its ECG stream as .npy or CSV, as pyxdf reads it"),
    (rb".{8}\.FIT", "a FIT activity file", "it has heart rates, not an ECG; export the ECG's samples as CSV"),
    (rb"RIFF....WAVE", "a WAV file", "save its samples as .npy or CSV, or convert it with WFDB's wav2mit"),
    (rb"\x89HDF", "an HDF5 file", "save the ECG's array as .npy or CSV"),
    (rb"PAR1", "a Parquet file", "save the table as CSV"),
    (rb"SQLite format", "an SQLite database", "save the table of samples as CSV"),
    (rb"\x80[\x02-\x05]", "a Python pickle", "save the ECG's array as .npy"),
    (
        rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(\[Content_Types\]|_rels/|xl/|docProps/|opendocument)",
        "a workbook",
        "save it as CSV",
    ),
    (
        rb"PK\x03\x04|\x1f\x8b|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar",
        "an archive",
        "unpack it first",
    ),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|\w+ xmlns)", "XML (as HL7 aECG, GE MUSE and Philips write)", _EXPORT),
    (rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', "JSON", "save its samples as CSV, one a line"),
)
_BY_SUFFIX = {
    ".acq": ("a BIOPAC AcqKnowledge file", "export the recording as MATLAB, EDF or text"),
    ".adicht": ("a LabChart file", "export the recording as EDF or text"),
    ".vhdr": ("a BrainVision header", _EXPORT),
    ".fif": ("an MNE file", _EXPORT),
}


def unread_format(path: Path, start: bytes) -> str | None:
    """What to tell of a file that starts with these bytes, if its format is known and not read."""
    known = ((name, advice) for pattern, name, advice in _BY_CONTENT if re.match(pattern, start, re.DOTALL))
    if path.suffix.lower() in (".csv", ".tsv", ".txt") and start.lstrip()[:1] in (b"{", b"<"):
        return None  # A table's title may be a line of JSON.
    if found := next(known, _BY_SUFFIX.get(path.suffix.lower())):
        return f"it is {found[0]}, which is not read: {found[1]}"
    if path.suffix.lower() in (".dat", ".bin", ".raw") and re.search(rb"[\0-\x08]", start):
        return f"it holds binary samples, which need a WFDB header, {path.stem}.hea, to say their form and rate"
    return None
