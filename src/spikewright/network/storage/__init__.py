"""The stored format: `records` turns dataclasses into JSON and tensors, `files` reads and writes those, and
`format1` brings in the files of that version."""
