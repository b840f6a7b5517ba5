"""Listing folders."""

import re
from pathlib import Path


def children(folder: Path) -> list[Path]:
    """Without hidden files, and with the numbers in names in their order: 2 before 10."""
    visible = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name))
