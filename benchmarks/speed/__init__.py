"""The sections of `everything.py`. Each lists its `PARTS`, which are functions that take a `Bench`."""
