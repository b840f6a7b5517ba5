"""Filling in the templates of C and of its build files."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from spikewright.exporters.c import literals


def render(template: str, values: dict[str, Any]) -> str:
    """`template` is a path under `exporters/templates`, without its ".j2"."""
    return _environment().get_template(f"{template}.j2").render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"numbers": literals.numbers, "string": literals.string, "comment": literals.comment}
    return environment
