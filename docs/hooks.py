"""A MkDocs hook that puts Typer's own documentation of the commands into the manual."""

import subprocess
import sys

MARKER = "<!-- commands -->"
TYPER = [sys.executable, "-m", "typer", "spikewright.cli.main", "utils", "docs", "--name", "spikewright"]


def on_page_markdown(markdown: str, **_: object) -> str:
    if MARKER not in markdown:
        return markdown
    _title, commands = subprocess.check_output(TYPER, text=True).split("\n", 1)
    return markdown.replace(MARKER, commands)
